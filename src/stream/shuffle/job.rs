//! The job topic, where the copies of a writing stage agree on their run, lanes and stop offsets.

mod plan;

use std::future::poll_fn;
use std::time::Duration;

use super::writer::check_lanes;
use crate::actors::admin::{Admin, NewTopic};
use crate::actors::fetch::{Assignment, Event, Reader};
use crate::actors::produce::{Message, Producer};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, OffsetReset, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
pub(crate) use plan::Plan;

/// What one copy asks for.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub client: Client,
    /// The job topic, which has this one partition.
    pub log: TopicPartition,
    pub replication: Option<i16>,
    pub inputs: Vec<String>,
    pub bounded: bool,
    /// A later run that other copies have begun is joined instead.
    pub run: u64,
}

impl Job {
    /// The plan that stands, once it covers every input partition that it is ever going to.
    pub async fn agree(&self) -> Result<Plan> {
        self.ensure_topic().await?;
        loop {
            let standing = self.read().await?.filter(|plan| plan.run >= self.run);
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
            self.propose(&wanted).await?;
        }
    }

    async fn ensure_topic(&self) -> Result<()> {
        const KEPT: [(&str, &str); 3] = [
            ("cleanup.policy", "delete"),
            ("retention.ms", "-1"),
            ("retention.bytes", "-1"),
        ];
        let name = self.log.topic();
        let mut topic = NewTopic::new(name).partitions(1);
        if let Some(factor) = self.replication {
            topic = topic.replication(factor);
        }
        let admin = Admin::new(&self.client);
        let topic = KEPT
            .iter()
            .fold(topic, |topic, (key, value)| topic.config(*key, *value));
        admin.ensure_topic(topic).await?;
        let config = admin.topic_config(name).await?;
        match KEPT
            .iter()
            .find(|(key, value)| config.get(key).is_some_and(|set| set != *value))
        {
            Some((key, value)) => Err(Error::config(format!(
                "job topic `{name}` must keep its records for ever; set its {key} to {value}"
            ))),
            None => Ok(()),
        }
    }

    async fn read(&self) -> Result<Option<Plan>> {
        let mut settings = self.client.settings().consumer.clone();
        settings.offset_reset = OffsetReset::Earliest;
        let mut reader = Reader::new(&self.client, settings)?;
        reader.assign(
            self.log.clone(),
            Assignment::new(Start::Earliest, Stop::Latest),
        );
        let mut standing: Option<Plan> = None;
        while !reader.is_finished() {
            let Event::Records(batch) = poll_fn(|cx| reader.poll_event(cx)).await? else {
                continue;
            };
            for record in &batch {
                let plan = record.value().and_then(Plan::decode).ok_or_else(|| {
                    let message = format!(
                        "the record at offset {} of job topic partition {} is foreign or from a newer release",
                        record.offset(),
                        self.log
                    );
                    Error::new(ErrorKind::Corrupt, message).at(&self.log)
                })?;
                if standing
                    .as_ref()
                    .is_none_or(|earlier| plan.replaces(earlier))
                {
                    standing = Some(plan);
                }
            }
        }
        Ok(standing)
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
            "run {} in job topic `{}` {problem}; start all copies alike, or begin a new run",
            plan.run,
            self.log.topic()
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
                .map(|input| (input.clone(), OffsetQuery::Latest));
            let ends = cluster
                .list_offsets(Vec::from_iter(ends), Isolation::ReadUncommitted)
                .await?;
            plan.lanes.extend(
                new.iter()
                    .map(|input| (input.clone(), ends.get(input).copied())),
            );
        }
        check_lanes(plan.lanes.len() as u32)
            .map_err(|error| error.advise("each input partition is a lane"))?;
        Ok(plan)
    }

    async fn propose(&self, plan: &Plan) -> Result<()> {
        let producer = Producer::builder(&self.client).build()?;
        let (topic, text) = (producer.topic(self.log.topic()).await?, plan.encode());
        topic
            .send(Message::new().partition(0).value(&text))
            .await?
            .await?;
        producer.close(Duration::from_secs(10)).await
    }
}
