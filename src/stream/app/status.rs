//! Looking up where each stage of a job stands.

use std::collections::BTreeMap;

use super::description::{InputProgress, OwnTopic, StageDescription, StageKind, TopicRole};
use super::footprint::Stage;
use super::holdup::{Holdup, Setting, holdups};
use super::removal::RemovalKind;
use super::survey::Survey;
use crate::actors::admin::Admin;
use crate::base::error::Result;
use crate::base::types::{Checkpoint, Isolation, Start, TopicPartition};
use crate::client::Client;
use crate::read::time::{Activity, END_OF_TIME, NO_WATERMARK};
use crate::stream::engine::NoticeKind;
use crate::stream::shuffle::SavedProgress;
use crate::stream::task::SavedTime;

/// A job as of its last commits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AppDescription {
    /// The job's name.
    pub name: String,
    /// Its sources, its tasks, or both in that order.
    pub stages: Vec<StageDescription>,
    /// Its own topics that exist.
    pub topics: Vec<OwnTopic>,
    /// What it waits for. Even a healthy job waits for something, so a holdup is a fault only if the
    /// watermark stays where it is.
    pub holdups: Vec<Holdup>,
    /// A reset or a deletion that has begun and not finished.
    pub unfinished: Option<RemovalKind>,
}

impl AppDescription {
    /// That of its last stage, in epoch milliseconds. `i64::MAX` is the end of time.
    pub fn watermark(&self) -> Option<i64> {
        self.stages.last()?.watermark()
    }
}

pub(super) async fn describe(client: &Client, name: &str) -> Result<AppDescription> {
    let survey = Survey::of(client, name).await?;
    survey.refuse_part(client, name).await?;
    let (footprint, topics) = (survey.footprint, survey.topics);
    let (mut stages, mut found) = (Vec::new(), Vec::new());
    for stage in &footprint.stages {
        let (described, missing) = describe_stage(client, stage).await?;
        let is_own = |topic: &String| footprint.topics.get(topic) == Some(&TopicRole::Shuffle);
        let setting = Setting {
            job: name,
            missing: &missing,
            reads_own_shuffles: stage.inputs.iter().any(is_own),
            has_event_time: (footprint.has_event_time).unwrap_or_else(|| {
                described
                    .inputs
                    .iter()
                    .any(|i| i.watermark.is_some() || !i.waiting_for.is_empty())
            }),
        };
        found.extend(holdups(&described, &setting));
        stages.push(described);
    }
    let unfinished = footprint.unfinished.as_ref();
    if let Some((notice, Err(refusal))) = unfinished.map(|notice| (notice, notice.check())) {
        found = vec![Holdup::unfinished(&notice.job, refusal.to_string())];
    }
    Ok(AppDescription {
        name: name.to_owned(),
        stages,
        topics,
        holdups: found,
        unfinished: unfinished.map(|notice| match notice.kind {
            NoticeKind::Deleting => RemovalKind::Delete,
            _ => RemovalKind::Reset,
        }),
    })
}

/// With those of its input topics that do not exist.
async fn describe_stage(client: &Client, stage: &Stage) -> Result<(StageDescription, Vec<String>)> {
    let (admin, traces) = (Admin::new(client), &stage.traces);
    let group = admin.find_group(&traces.group).await?;
    let members = Vec::from_iter(group.iter().flat_map(|group| group.members()).cloned());
    let mut owners = BTreeMap::new();
    for member in &members {
        owners.extend(member.assignment().iter().map(|p| (p, member.member_id())));
    }
    let mut topics = stage.inputs.clone();
    topics.extend(owners.keys().map(|partition| partition.topic().to_owned()));
    let (mut partitions, mut missing) = (Vec::new(), Vec::new());
    for name in topics {
        match admin.find_topic(&name).await? {
            Some(topic) => partitions.extend(topic.topic_partitions()),
            None => missing.push(name),
        }
    }
    // The checkpoints were read first, so none can have passed these ends.
    let look_up = |start, isolation| admin.list_offsets(partitions.clone(), start, isolation);
    let starts = look_up(Start::Earliest, Isolation::ReadUncommitted).await?;
    let written = look_up(Start::Latest, Isolation::ReadUncommitted).await?;
    let ends = look_up(Start::Latest, Isolation::ReadCommitted).await?;
    let (checkpoints, plan) = (traces.checkpoints(), traces.plan.as_ref());
    let mut inputs = Vec::new();
    for (partition, end) in ends {
        let (at, lane) = (
            checkpoints.get(&partition).copied(),
            plan.and_then(|plan| plan.lane_of(&partition)),
        );
        let (mut watermark, mut activity, waiting_for) = saved_time(&partition, at);
        // A partition that was added after a bounded run began is no part of it.
        if lane.is_none() && plan.is_some_and(|plan| plan.is_bounded()) {
            (watermark, activity) = (END_OF_TIME, Activity::Done);
        }
        inputs.push(InputProgress {
            lane: lane.filter(|_| stage.kind == StageKind::Sources),
            member: owners.get(&partition).map(|id| (*id).to_owned()),
            committed: at.map(Checkpoint::offset),
            start: starts.get(&partition).copied().unwrap_or(0),
            has_open_transaction: written
                .get(&partition)
                .is_some_and(|written| *written > end),
            watermark: Some(watermark).filter(|watermark| *watermark != NO_WATERMARK),
            end,
            activity,
            waiting_for,
            partition,
        });
    }
    let described = StageDescription {
        group: traces.group.clone(),
        kind: stage.kind,
        state: group.map(|group| group.state().to_owned()),
        members,
        inputs,
    };
    Ok((described, missing))
}

fn saved_time(partition: &TopicPartition, at: Option<&Checkpoint>) -> (i64, Activity, Vec<u32>) {
    match (
        at.and_then(SavedProgress::of),
        SavedTime::read(partition, at),
    ) {
        (Some(saved), _) => (saved.watermark, saved.activity, saved.waiting_for),
        (None, Ok(saved)) if saved.task == END_OF_TIME => (END_OF_TIME, Activity::Done, Vec::new()),
        // Only idleness lets a task's time pass one of its partitions.
        (None, Ok(saved)) if saved.partition < saved.task => {
            (saved.partition, Activity::Idle, Vec::new())
        }
        (None, Ok(saved)) => (saved.partition, Activity::Active, Vec::new()),
        (None, Err(_)) => (NO_WATERMARK, Activity::Active, Vec::new()),
    }
}
