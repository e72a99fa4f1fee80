//! The job topic, where the copies of a job agree on their run, lanes and stop offsets.

use super::logbook::Logbook;
use super::notice::Notice;
use super::plan::Plan;
use crate::base::error::{Error, Result};
use crate::base::types::{Isolation, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;

/// What one copy asks for.
#[derive(Clone, Debug)]
pub(crate) struct Agreement {
    pub client: Client,
    /// The job topic, which has this one partition.
    pub log: TopicPartition,
    pub replication: Option<i16>,
    pub inputs: Vec<String>,
    pub bounded: bool,
    /// The input reader's, which decides where the inputs end.
    pub isolation: Isolation,
    /// A later run that other copies have begun is joined instead.
    pub run: u64,
    pub most_lanes: usize,
    /// How to start again with other inputs.
    pub remedy: String,
}

impl Agreement {
    /// The plan that stands, once it covers every input partition that it is ever going to.
    pub async fn agree(&self) -> Result<Plan> {
        let log = Logbook::open(
            &self.client,
            "job topic",
            self.log.topic(),
            self.replication,
        )
        .await?;
        loop {
            let standing = standing_plan(&log, refuse)
                .await?
                .filter(|plan| plan.run >= self.run);
            if let Some(plan) = &standing {
                self.check(plan)?;
                if plan.is_bounded() {
                    return Ok(plan.clone());
                }
            }
            let wanted = self.extend(standing.clone()).await?;
            if standing.as_ref() == Some(&wanted) {
                return Ok(wanted);
            }
            log.propose(wanted.encode().as_bytes()).await?;
        }
    }

    /// How many lanes the run began with. Those after them were added to it.
    pub async fn first_lanes(&self, run: u64) -> Result<usize> {
        let (log, mut first) = (Logbook::at(&self.client, self.log.topic()), None);
        let take = |value: &[u8]| {
            let plan = Plan::decode(value).filter(|plan| plan.run == run);
            first = first.or(plan.map(|plan| plan.lanes.len()));
            Ok(())
        };
        log.read(take).await.map(|()| first.unwrap_or(0))
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        let topics = plan.lanes.iter().map(|(input, _)| input.topic());
        let problem = if plan.is_bounded() != self.bounded {
            let kind = if self.bounded { "unbounded" } else { "bounded" };
            format!("is {kind}, and this copy is not")
        } else if let Some(topic) = topics
            .clone()
            .find(|topic| !self.inputs.iter().any(|own| own == topic))
        {
            format!("reads topic `{topic}`, and this copy does not")
        } else if let Some(topic) = (self.inputs.iter())
            .find(|own| self.bounded && !topics.clone().any(|topic| topic == *own))
        {
            format!("does not read topic `{topic}`, and this copy does")
        } else {
            return Ok(());
        };
        Err(Error::config(format!(
            "run {} in job topic `{}` {problem}; start all copies alike, or {}",
            plan.run,
            self.log.topic(),
            self.remedy
        )))
    }

    /// Adds a lane for each input partition that has none.
    async fn extend(&self, standing: Option<Plan>) -> Result<Plan> {
        let mut plan = standing.unwrap_or(Plan {
            run: self.run,
            lanes: Vec::new(),
        });
        let cluster = self.client.cluster();
        for name in &self.inputs {
            let (topic, _interest) = cluster.fresh_topic(name).await?;
            let new = Vec::from_iter(
                topic
                    .topic_partitions()
                    .filter(|input| plan.lane_of(input).is_none()),
            );
            let ends = new
                .iter()
                .filter(|_| self.bounded)
                .map(|input| (input.clone(), OffsetQuery::Stop));
            let ends = cluster
                .list_offsets(Vec::from_iter(ends), self.isolation)
                .await?;
            plan.lanes.extend(
                new.iter()
                    .map(|input| (input.clone(), ends.get(input).copied())),
            );
        }
        if plan.lanes.len() > self.most_lanes {
            return Err(Error::config(format!(
                "a shuffle can have 1 to {} lanes, not {}; each input partition is a lane, so share the input among several jobs",
                self.most_lanes,
                plan.lanes.len()
            )));
        }
        Ok(plan)
    }
}

/// `None` unless the topic exists and is a job topic, and then the plan that stands, if any.
pub(crate) async fn stored_plan(client: &Client, topic: &str) -> Result<Option<Option<Plan>>> {
    let found = Logbook::existing(client, topic, |record| {
        let value = record.value().unwrap_or_default();
        Plan::decode(value).is_some() || Notice::is_one(value)
    });
    match found.await? {
        Some(log) => standing_plan(&log, |_| Ok(())).await.map(Some),
        None => Ok(None),
    }
}

fn refuse(value: &[u8]) -> Result<()> {
    match Notice::is_one(value) {
        true => Notice::decode(value)?.check(),
        false => Err(Error::corrupt(
            "it is foreign or from a newer release; upgrade, or start again with `handover app reset`",
        )),
    }
}

/// `other` gets each record that is no plan.
async fn standing_plan(log: &Logbook, other: fn(&[u8]) -> Result<()>) -> Result<Option<Plan>> {
    let mut standing: Option<Plan> = None;
    let take = |value: &[u8]| {
        let Some(plan) = Plan::decode(value) else {
            return other(value);
        };
        if standing
            .as_ref()
            .is_none_or(|earlier| plan.replaces(earlier))
        {
            standing = Some(plan);
        }
        Ok(())
    };
    log.read(take).await.map(|()| standing)
}
