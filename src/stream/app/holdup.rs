//! Why a stage's event time is where it is, and what would move it. No I/O.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use super::description::{InputProgress, StageDescription, StageKind};
use crate::base::types::TopicPartition;
use crate::read::time::Activity;
use crate::stream::engine::start_again;

/// Something that a job waits for. `Display` gives the reason and the remedy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Holdup {
    /// What kind of thing it is.
    pub cause: HoldupCause,
    /// The group of the stage that waits.
    pub group: String,
    /// The partition that holds it, if one does.
    pub partition: Option<TopicPartition>,
    /// That partition's lane or, if it is a shuffle's, the first of its lanes that is waited for.
    pub lane: Option<u32>,
    /// What is the matter, in words.
    pub reason: String,
    /// What to do about it.
    pub remedy: String,
}

/// What a job can wait for. `Display` gives a word such as `empty-partition`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HoldupCause {
    /// No copy is in the stage's group.
    NotRunning,
    /// The slowest partition has records that are not committed yet.
    Behind,
    /// The slowest partition is read up to a transaction that its writer has left open.
    OpenTransaction,
    /// A partition has no records, and is not idle.
    EmptyPartition,
    /// The slowest partition is read to its end, and is not idle.
    QuietPartition,
    /// Another program's shuffle has a lane that says nothing newer.
    SilentLane,
    /// Every partition is idle, so there is no newer time to move to.
    AllIdle,
    /// Input was deleted before it was read.
    LostInput,
    /// Event time has ended, and more input has come.
    UnreadInput,
    /// A reset or a deletion has not finished.
    UnfinishedRemoval,
}

/// What the stage's own figures do not say.
pub(super) struct Setting<'a> {
    pub job: &'a str,
    /// Input topics that do not exist.
    pub missing: &'a [String],
    /// If so, the stage before it explains what those wait for.
    pub reads_own_shuffles: bool,
    pub has_event_time: bool,
}

type Finding = (HoldupCause, String, String);

const IDLE_REMEDY: &str =
    "set `idle_timeout`, or wait for it if it is set, or write newer records to that partition";

pub(super) fn holdups(stage: &StageDescription, setting: &Setting<'_>) -> Vec<Holdup> {
    let (group, mut found) = (&stage.group, Vec::new());
    let mut add = |input: Option<&InputProgress>, (cause, reason, remedy): Finding| {
        let waited = |input: &InputProgress| input.waiting_for.first().copied();
        found.push(Holdup {
            cause,
            group: group.clone(),
            partition: input.map(|input| input.partition.clone()),
            lane: input.and_then(|input| match cause {
                HoldupCause::SilentLane => waited(input),
                _ => input.lane,
            }),
            reason,
            remedy,
        })
    };
    let lost_remedy = || format!("set `accept_lost_input`, or {}", start_again(setting.job));
    for topic in setting.missing {
        let reason = format!("topic `{topic}` does not exist");
        add(
            None,
            (
                HoldupCause::LostInput,
                reason,
                format!("create it and {}", lost_remedy()),
            ),
        );
    }
    let is_done = |input: &InputProgress| input.activity == Activity::Done;
    if !stage.inputs.is_empty() && stage.inputs.iter().all(is_done) {
        // Beyond the end of its own shuffles lie only transaction markers.
        let is_unread = |input: &&InputProgress| input.lag() > 0 && !setting.reads_own_shuffles;
        for input in stage.inputs.iter().filter(is_unread) {
            let reason = format!(
                "event time has ended, and {} has {} more offsets that will give no results",
                name(input),
                input.lag()
            );
            add(
                Some(input),
                (HoldupCause::UnreadInput, reason, start_again(setting.job)),
            );
        }
        return found;
    }
    if stage.members.is_empty() {
        let reason = format!("no copy is running in group `{group}`");
        add(None, (HoldupCause::NotRunning, reason, "start one".into()));
    }
    let is_lost = |input: &InputProgress| input.committed.is_some_and(|at| at < input.start);
    for input in stage.inputs.iter().filter(|input| is_lost(input)) {
        let reason = format!(
            "{} starts at offset {}, past what was read",
            name(input),
            input.start
        );
        add(Some(input), (HoldupCause::LostInput, reason, lost_remedy()));
    }
    let slowest = slowest(stage, setting);
    for &input in slowest.iter().filter(|input| !is_lost(input)) {
        if let Some(finding) = explain(input, stage, setting) {
            add(Some(input), finding);
        }
    }
    if slowest.is_empty() && setting.has_event_time && !stage.inputs.is_empty() {
        let reason =
            "every input partition is idle, so time stands at the newest record less the disorder";
        let remedy = "write newer records, or use a bounded job for input that has an end";
        add(None, (HoldupCause::AllIdle, reason.into(), remedy.into()));
    }
    found
}

/// The partitions that must move before time can. Without event time, those that are behind.
fn slowest<'a>(stage: &'a StageDescription, setting: &Setting<'_>) -> Vec<&'a InputProgress> {
    // Time does not pass an idle partition that has got more, or is about to.
    let counts = |input: &&InputProgress| match input.activity {
        Activity::Active => true,
        Activity::Idle => input.lag() > 0 || input.has_open_transaction,
        Activity::Done => false,
    };
    let mut counted = Vec::from_iter(stage.inputs.iter().filter(counts));
    // A shuffle that tasks write trails the one that they read, so each has a slowest of its own.
    let family =
        |input: &'a InputProgress| setting.reads_own_shuffles.then(|| input.partition.topic());
    let mut lowest = BTreeMap::new();
    for &input in &counted {
        let so_far = lowest.entry(family(input)).or_insert(input.watermark);
        *so_far = input.watermark.min(*so_far);
    }
    counted.retain(|input| !setting.has_event_time || input.watermark == lowest[&family(input)]);
    counted
}

fn explain(
    input: &InputProgress,
    stage: &StageDescription,
    setting: &Setting<'_>,
) -> Option<Finding> {
    let (name, lag) = (name(input), input.lag());
    let (cause, reason, remedy) = if lag > 0 {
        let remedy = match (&input.member, stage.members.is_empty(), stage.kind) {
            (None, true, _) => "start a copy",
            (None, false, _) => "no member has it yet, so wait for the group to rebalance",
            (Some(_), _, StageKind::Sources) => {
                "wait; if its offset does not move, see its member's log"
            }
            (Some(_), _, StageKind::Tasks) => {
                "wait, since its task may be restoring; if its offset does not move, see its member's log"
            }
        };
        (
            HoldupCause::Behind,
            format!("{name} has {lag} offsets left to read"),
            remedy,
        )
    } else if setting.reads_own_shuffles {
        return None;
    } else if input.has_open_transaction {
        let reason = format!("{name} has an open transaction at offset {}", input.end);
        let remedy = "have its writer commit or abort, or wait for its transaction.timeout.ms";
        (HoldupCause::OpenTransaction, reason, remedy)
    } else if !setting.has_event_time {
        return None;
    } else if let lanes @ [_, ..] = &input.waiting_for[..] {
        let reason = format!(
            "shuffle partition {} waits for the writers of its lanes {lanes:?}",
            input.partition
        );
        let remedy =
            "see that those writers run and send watermarks, and that their count is the one given";
        (HoldupCause::SilentLane, reason, remedy)
    } else if input.watermark.is_none() && input.start == input.end {
        (
            HoldupCause::EmptyPartition,
            format!("{name} is empty, and time waits for it"),
            IDLE_REMEDY,
        )
    } else {
        let reason = match input.watermark {
            Some(time) => format!("{name} is read to its end, and time waits for it at {time}"),
            None => format!("{name} has had no record with a usable time, and time waits for it"),
        };
        (HoldupCause::QuietPartition, reason, IDLE_REMEDY)
    };
    Some((cause, reason, remedy.into()))
}

fn name(input: &InputProgress) -> String {
    match input.lane {
        Some(lane) => format!("partition {} (lane {lane})", input.partition),
        None => format!("partition {}", input.partition),
    }
}

impl Holdup {
    pub(super) fn unfinished(job: &str, refusal: String) -> Self {
        let (reason, remedy) = refusal.split_once("; ").unwrap_or((&refusal, ""));
        Self {
            cause: HoldupCause::UnfinishedRemoval,
            group: job.to_owned(),
            partition: None,
            lane: None,
            reason: reason.to_owned(),
            remedy: remedy.to_owned(),
        }
    }
}

impl fmt::Display for Holdup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; {}", self.reason, self.remedy)
    }
}

impl fmt::Display for HoldupCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotRunning => "not-running",
            Self::Behind => "behind",
            Self::OpenTransaction => "open-transaction",
            Self::EmptyPartition => "empty-partition",
            Self::QuietPartition => "quiet-partition",
            Self::SilentLane => "silent-lane",
            Self::AllIdle => "all-idle",
            Self::LostInput => "lost-input",
            Self::UnreadInput => "unread-input",
            Self::UnfinishedRemoval => "unfinished-removal",
        })
    }
}
