//! The records beyond a committed offset that are finished already. No I/O.
//!
//! An offset cannot pass an unfinished record. So that the next owner need not repeat what was
//! finished behind it, the commit's metadata lists that.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::types::Checkpoint;

/// What the lists of all versions begin with.
const TAG: &str = "handover-finished:";

/// A stock broker takes 4,096 characters, and an origin stamp may come first.
const MAX_CHARS: usize = 4000;

/// Five bits of a number each, lowest first. The second half says that more follow.
const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// Stretches of offsets whose records need no handling.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Finished {
    /// None of them was written in a later leader epoch.
    epoch: Option<i32>,
    /// In order, and apart.
    stretches: Vec<Range<i64>>,
}

impl Finished {
    /// How many gaps between stretches a list is sure to have room for, unless a stretch and the
    /// gap before it are both very long.
    pub const MAX_GAPS: usize = 768;

    /// Whether the metadata is a list of any version, and nothing else.
    pub fn is_list(metadata: &str) -> bool {
        metadata.starts_with(TAG)
    }

    /// A list that is newer, damaged or made for another offset is passed over, which only repeats records.
    pub fn read(committed: &Checkpoint) -> Option<Self> {
        let list = committed.metadata().rsplit(';').next()?;
        let mut fields = list.strip_prefix(TAG)?.strip_prefix("1:")?.splitn(3, ':');
        let mut at = (fields.next()?.parse().ok()).filter(|at| *at == committed.offset())?;
        let epoch = Some(fields.next()?.parse().ok()?).filter(|epoch| *epoch >= 0);
        let (mut digits, mut stretches) = (fields.next()?.bytes(), Vec::new());
        while digits.len() > 0 {
            let start = i64::checked_add(at, read_number(&mut digits)?)?;
            at = start.checked_add(read_number(&mut digits)?)?;
            stretches.push(start..at);
        }
        Some(Self { epoch, stretches })
    }

    /// The metadata for a commit of `offset`. Stretches that do not fit are left out.
    fn write(&self, offset: i64) -> String {
        if self.stretches.is_empty() {
            return String::new();
        }
        let (mut at, epoch) = (offset, self.epoch.unwrap_or(-1));
        let mut text = format!("{TAG}1:{offset}:{epoch}:");
        for stretch in &self.stretches {
            let fitting = text.len();
            write_number(&mut text, stretch.start - at);
            write_number(&mut text, stretch.end - stretch.start);
            if text.len() > MAX_CHARS {
                text.truncate(fitting);
                break;
            }
            at = stretch.end;
        }
        text
    }

    fn contains(&self, offset: i64) -> bool {
        let next = self.stretches.partition_point(|s| s.end <= offset);
        self.stretches.get(next).is_some_and(|s| s.start <= offset)
    }

    fn push(&mut self, stretch: Range<i64>) {
        match self.stretches.last_mut() {
            _ if stretch.is_empty() => {}
            Some(last) if last.end == stretch.start => last.end = stretch.end,
            _ => self.stretches.push(stretch),
        }
    }
}

fn write_number(text: &mut String, mut number: i64) {
    while number >= 32 {
        text.push(DIGITS[32 + number as usize % 32].into());
        number /= 32;
    }
    text.push(DIGITS[number as usize].into());
}

fn read_number(digits: &mut impl Iterator<Item = u8>) -> Option<i64> {
    let mut number = 0;
    for shift in (0..60).step_by(5) {
        let next = digits.next()?;
        let digit = DIGITS.iter().position(|digit| *digit == next)? as i64;
        number |= (digit % 32) << shift;
        if digit < 32 {
            return Some(number);
        }
    }
    None
}

/// What a tenure must know, besides its outstanding records, to say which are finished.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    /// By earlier owners.
    inherited: Finished,
    /// The offset after the last record that was delivered, and that record's leader epoch.
    horizon: Option<(i64, Option<i32>)>,
    /// Delivered, and never to be finished in this tenure.
    left: BTreeSet<i64>,
}

impl Ledger {
    pub fn new(inherited: Finished) -> Self {
        Self {
            inherited,
            ..Self::default()
        }
    }

    /// Takes the next record that is delivered. False if an earlier owner has finished it.
    pub fn admit(&mut self, offset: i64, epoch: Option<i32>) -> bool {
        // After an unclean election, other records can have the offsets of those that were finished.
        if epoch > self.inherited.epoch {
            self.inherited.stretches.clear();
        }
        self.horizon = Some((offset + 1, epoch));
        !self.inherited.contains(offset)
    }

    pub fn leave(&mut self, offset: i64) {
        self.left.insert(offset);
    }

    /// The log has changed, so offsets that are yet to be delivered say nothing of their records.
    pub fn handle_reset(&mut self) {
        (self.inherited, self.horizon) = (Finished::default(), None);
    }

    /// The metadata for a commit of `offset` while these records are outstanding.
    pub fn list(&self, offset: i64, outstanding: impl Iterator<Item = i64>) -> String {
        let (horizon, epoch) = self.horizon.unwrap_or((offset, None));
        let mut open = Vec::from_iter(outstanding.chain(self.left.iter().copied()));
        open.retain(|open| (offset..horizon).contains(open));
        open.sort();
        let mut finished = Finished {
            epoch: epoch.max(self.inherited.epoch),
            stretches: Vec::new(),
        };
        let mut at = offset;
        for open in open {
            finished.push(at..open);
            at = open + 1;
        }
        finished.push(at..horizon);
        for stretch in &self.inherited.stretches {
            finished.push(stretch.start.max(horizon).max(offset)..stretch.end);
        }
        finished.write(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(offset: i64, text: &str) -> Option<Finished> {
        Finished::read(&Checkpoint::new(offset).with_metadata(text))
    }

    #[test]
    fn a_list_keeps_its_text() {
        let finished = Finished {
            epoch: Some(7),
            stretches: vec![101..110, 112..1112],
        };
        let text = "handover-finished:1:100:7:BJCof";
        assert_eq!(finished.write(100), text);
        let stamped = format!("handover-origin:1:0000beef:1700000000000:12;{text}");
        for text in [text, &stamped] {
            assert_eq!(read(100, text).as_ref(), Some(&finished));
        }
        assert_eq!(read(99, text), None);
        assert_eq!(read(100, &text.replace(":1:", ":2:")), None);
        for damage in ["B", "B!", "Bg", &"_".repeat(40)] {
            assert_eq!(read(100, &format!("{text}{damage}")), None);
        }
    }

    #[test]
    fn a_record_of_a_later_epoch_is_not_the_one_that_was_finished() {
        let mut ledger = Ledger::new(read(0, "handover-finished:1:0:7:BJ").unwrap());
        let epochs = [6, 7, 7, 8, 8].map(Some);
        let admitted = Vec::from_iter((0..).zip(epochs).map(|(at, e)| ledger.admit(at, e)));
        assert_eq!(admitted, [true, false, false, true, true]);
    }

    #[test]
    fn the_most_gaps_fit_and_more_are_cut_off_whole() {
        let spaced = |count: i64, step: i64| Finished {
            epoch: Some(i32::MAX),
            stretches: (0..count).map(|n| n * step + 1..(n + 1) * step).collect(),
        };
        let most = spaced(Finished::MAX_GAPS as i64, 1 << 20);
        assert_eq!(read(0, &most.write(0)), Some(most));
        let text = spaced(5000, 10).write(0);
        let kept = read(0, &text).unwrap();
        assert!(text.len() <= MAX_CHARS);
        assert_eq!(kept, spaced(kept.stretches.len() as i64, 10));
    }

    #[test]
    fn owners_in_turn_finish_each_record_once() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Compaction and markers leave offsets without a record.
            let log = Vec::from_iter((0..200).filter(|_| rng.u8(0..4) > 0));
            let (mut committed, mut done) = (Checkpoint::new(0), BTreeSet::new());
            while done.len() < log.len() {
                let mut ledger = Ledger::new(Finished::read(&committed).unwrap_or_default());
                let (mut next, mut outstanding) = (committed.offset(), Vec::new());
                let unread = log.iter().filter(|at| **at >= committed.offset());
                for &offset in unread.take(rng.usize(0..200)) {
                    next = offset + 1;
                    let is_admitted = ledger.admit(offset, Some(3));
                    assert_eq!(is_admitted, !done.contains(&offset), "seed {seed}");
                    match rng.u8(0..4) {
                        _ if !is_admitted => {}
                        0 => outstanding.push(offset),
                        1 => ledger.leave(offset),
                        _ => drop(done.insert(offset)),
                    }
                }
                let first_open = log.iter().find(|at| !done.contains(at));
                let offset = first_open.map_or(next, |open| next.min(*open));
                let list = ledger.list(offset, outstanding.into_iter());
                committed = Checkpoint::new(offset).with_metadata(list);
            }
        }
    }
}
