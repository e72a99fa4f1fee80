//! What is told about a job's stages and topics. No I/O.

use std::collections::BTreeMap;
use std::fmt;

use crate::actors::admin::MemberDescription;
use crate::base::types::TopicPartition;
use crate::read::time::{Activity, END_OF_TIME};

/// The readers of one group. Event times here are epoch milliseconds, and `i64::MAX` is the end of time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageDescription {
    /// Its consumer group.
    pub group: String,
    /// What it does.
    pub kind: StageKind,
    /// The broker's word for the group's state, or `None` if there is no such group now.
    pub state: Option<String>,
    /// One for each copy that runs, or whose session has not yet timed out.
    pub members: Vec<MemberDescription>,
    /// The partitions that it reads, sorted.
    pub inputs: Vec<InputProgress>,
}

/// What a stage does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StageKind {
    /// It reads the input, with one lane for each partition.
    Sources,
    /// It runs one task for each partition number.
    Tasks,
}

/// How far a stage has committed one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputProgress {
    /// The partition.
    pub partition: TopicPartition,
    /// Its lane, if the sources read it and have given it one.
    pub lane: Option<u32>,
    /// The id of the member that has it.
    pub member: Option<String>,
    /// The next offset to read, if one is committed.
    pub committed: Option<i64>,
    /// Its first offset.
    pub start: i64,
    /// Where it ends for a reader of committed records.
    pub end: i64,
    /// Whether a transaction is open at that end.
    pub has_open_transaction: bool,
    /// Its watermark, once it has one.
    pub watermark: Option<i64>,
    /// Whether it holds time back.
    pub activity: Activity,
    /// If it is a shuffle's: the lanes of that shuffle which must move before its watermark can.
    pub waiting_for: Vec<u32>,
}

/// One task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TaskDescription {
    /// The number of its partitions.
    pub number: i32,
    /// The id of the member that runs it.
    pub member: Option<String>,
    /// The sum over its partitions.
    pub lag: u64,
    /// The lowest of its partitions'.
    pub watermark: Option<i64>,
}

/// A topic that a job keeps for itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnTopic {
    /// Its name.
    pub name: String,
    /// What it is for.
    pub role: TopicRole,
}

/// What a job keeps a topic for. `Display` gives one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum TopicRole {
    // They are deleted in this order.
    /// A store's state.
    Changelog,
    /// Records on their way to the task of their key.
    Shuffle,
    /// Where the copies keep abreast in event time.
    Board,
    /// What a typed job has stored.
    Outline,
    /// The lanes and the stops that the copies have agreed on.
    Plan,
    /// Where a stage stands in its input.
    Positions,
}

impl InputProgress {
    /// The offsets that are left to read. Transaction markers count too.
    pub fn lag(&self) -> u64 {
        let next = self.committed.unwrap_or(self.start).max(self.start);
        self.end.saturating_sub(next).max(0).cast_unsigned()
    }
}

impl StageDescription {
    /// The sum over its partitions.
    pub fn lag(&self) -> u64 {
        total_lag(&self.inputs)
    }

    /// For sources, the lowest of the active partitions' or else the highest. For tasks, the lowest of theirs.
    pub fn watermark(&self) -> Option<i64> {
        match self.kind {
            StageKind::Sources => merged(&Vec::from_iter(&self.inputs)),
            StageKind::Tasks => self.tasks().iter().map(|task| task.watermark).min()?,
        }
    }

    /// Its tasks by number. Sources have none.
    pub fn tasks(&self) -> Vec<TaskDescription> {
        let mut tasks = BTreeMap::<_, Vec<_>>::new();
        for input in self.inputs.iter().filter(|_| self.kind == StageKind::Tasks) {
            tasks
                .entry(input.partition.partition())
                .or_default()
                .push(input);
        }
        let describe = |(number, inputs): (i32, Vec<&InputProgress>)| TaskDescription {
            number,
            member: inputs.iter().find_map(|input| input.member.clone()),
            lag: total_lag(inputs.iter().copied()),
            watermark: merged(&inputs),
        };
        tasks.into_iter().map(describe).collect()
    }
}

fn total_lag<'a>(inputs: impl IntoIterator<Item = &'a InputProgress>) -> u64 {
    (inputs.into_iter().map(InputProgress::lag)).fold(0, u64::saturating_add)
}

fn merged(inputs: &[&InputProgress]) -> Option<i64> {
    let with = |activity| {
        let alike = inputs
            .iter()
            .filter(move |input| input.activity == activity);
        alike.map(|input| input.watermark)
    };
    let lowest = with(Activity::Active).min().or(with(Activity::Idle).max());
    lowest.unwrap_or((!inputs.is_empty()).then_some(END_OF_TIME))
}

impl TopicRole {
    /// These words are stored in a removal's notice.
    const WORDS: [(Self, &str); 6] = [
        (Self::Changelog, "changelog"),
        (Self::Shuffle, "shuffle"),
        (Self::Board, "board"),
        (Self::Outline, "outline"),
        (Self::Plan, "plan"),
        (Self::Positions, "positions"),
    ];

    pub(super) fn from_word(word: &str) -> Option<Self> {
        let found = Self::WORDS.iter().find(|(_, own)| *own == word);
        found.map(|(role, _)| *role)
    }
}

impl fmt::Display for TopicRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = Self::WORDS.iter().find(|(role, _)| role == self);
        f.pad(found.map_or("", |(_, word)| word))
    }
}
