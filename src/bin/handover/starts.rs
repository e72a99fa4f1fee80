//! Where `-o` puts each partition.

use std::collections::BTreeMap;

use handover::{Client, Consumer, Event, Isolation, Result, Start, Stop, TopicPartition};

use crate::args::Offset;

/// Looks each partition up on its own, so that one without a leader holds up no other.
pub struct Starts {
    offset: Option<Offset>,
    /// Reads nothing: its partitions are paused, and it reports where a seek puts them.
    scout: Consumer,
    /// A partition that is assigned again goes on from here. The group's offset would not do, since
    /// after a lost session it may be from before `-o` overrode it.
    positions: BTreeMap<TopicPartition, i64>,
    /// Those being looked up, with their first offsets once these are known.
    firsts: BTreeMap<TopicPartition, Option<i64>>,
    ready: Vec<(TopicPartition, Start)>,
}

impl Starts {
    pub fn new(client: &Client, offset: Option<Offset>) -> Result<Self> {
        let mut scout = Consumer::builder(client);
        // An offset behind an open transaction is in the log all the same.
        if let Some(Offset::At(_)) = offset {
            scout = scout.isolation(Isolation::ReadUncommitted);
        }
        Ok(Self {
            offset,
            scout: scout.build()?,
            positions: BTreeMap::new(),
            firsts: BTreeMap::new(),
            ready: Vec::new(),
        })
    }

    /// True if [`next`](Self::next) is going to give this partition a start.
    pub fn look_up(&mut self, partition: &TopicPartition) -> bool {
        if self.firsts.contains_key(partition) {
            return true;
        }
        let start = match self.offset {
            None | Some(Offset::Stored | Offset::StopTime(_)) => return false,
            _ if let Some(position) = self.positions.get(partition) => Start::Offset(*position),
            Some(Offset::Beginning) => Start::Earliest,
            Some(Offset::End) => Start::Latest,
            Some(Offset::StartTime(time)) => Start::Timestamp(time),
            Some(Offset::At(_) | Offset::BeforeEnd(_)) => {
                (self.scout).assign(partition.clone(), Start::Earliest, Stop::Never);
                self.firsts.insert(partition.clone(), None);
                return self.scout.pause(partition);
            }
        };
        self.ready.push((partition.clone(), start));
        true
    }

    /// Notes how far a partition has been printed.
    pub fn reached(&mut self, partition: &TopicPartition, position: i64) {
        if self.offset.is_some() && !self.firsts.contains_key(partition) {
            self.positions.insert(partition.clone(), position);
        }
    }

    pub fn is_looking(&self) -> bool {
        !self.ready.is_empty() || !self.firsts.is_empty()
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Result<(TopicPartition, Start)> {
        loop {
            if let Some(ready) = self.ready.pop() {
                return Ok(ready);
            }
            let Event::Progress {
                partition,
                position,
                ..
            } = self.scout.poll().await?
            else {
                continue;
            };
            let Some(first) = self.firsts.remove(&partition).flatten() else {
                self.scout.seek(&partition, Start::Latest)?;
                self.firsts.insert(partition, Some(position));
                continue;
            };
            self.scout.unassign(&partition);
            let start = match self.offset {
                Some(Offset::At(at)) if at <= position => Start::Offset(at.max(first)),
                Some(Offset::BeforeEnd(count)) => Start::Offset((position - count).max(first)),
                _ => Start::Latest,
            };
            return Ok((partition, start));
        }
    }
}
