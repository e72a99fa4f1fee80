//! What members that keep state tell their leader, and what it tells them, in the classic protocol's
//! user data. A *task* here is a partition number.

use std::collections::BTreeMap;
use std::fmt;

use bytes::BufMut;
use parking_lot::Mutex;

use crate::base::stored::{Fields, Format, put_count, put_text};

const REPORT: Format = Format {
    name: "member's report",
    tag: *b"HOMR",
    version: 1,
};
const PLACEMENT: Format = Format {
    name: "leader's placement",
    tag: *b"HOPL",
    version: 1,
};

/// How much of a task's state a member has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Warmth {
    /// The changelog offsets that it lacks. At 0 it could take the task over with no pause.
    pub lag: u64,
    /// Whether restoring that state from nothing would be a pause worth avoiding.
    pub is_heavy: bool,
}

impl Warmth {
    /// Of files that have not been opened, and of a restore that is still running.
    pub const UNKNOWN: Self = Self {
        lag: u64::MAX - 1,
        is_heavy: true,
    };
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Report {
    /// How many it wants for each task.
    pub standbys: u8,
    /// Where it answers queries, or empty.
    pub address: String,
    pub tasks: BTreeMap<i32, Warmth>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    /// The tasks whose changelogs this member is to follow. True if a move waits until it has caught up.
    pub follow: BTreeMap<i32, bool>,
    /// The tasks of each member that has an address.
    pub owners: Vec<(String, Vec<i32>)>,
}

fn task(fields: &mut Fields<'_>) -> Option<i32> {
    fields.array().map(i32::from_be_bytes)
}

impl Report {
    pub fn encode(&self) -> Vec<u8> {
        REPORT.encode(|out| {
            out.put_u8(self.standbys);
            put_text(out, &self.address);
            put_count(out, self.tasks.len());
            for (task, warmth) in &self.tasks {
                out.put_i32(*task);
                out.put_u64(warmth.lag);
                out.put_u8(warmth.is_heavy.into());
            }
        })
    }

    /// `None` for what a newer release wrote. Its member is then given tasks without warming them.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let entry = |fields: &mut Fields<'_>| {
            let (task, lag) = (task(fields)?, u64::from_be_bytes(fields.array()?));
            let (lag, is_heavy) = (lag.min(Warmth::UNKNOWN.lag), fields.flag()?);
            Some((task, Warmth { lag, is_heavy }))
        };
        let read = |fields: &mut Fields<'_>| {
            Some(Self {
                standbys: fields.u8()?,
                address: fields.text()?.to_owned(),
                tasks: BTreeMap::from_iter(fields.list(entry)?),
            })
        };
        REPORT.decode(bytes, read).ok()
    }

    fn is_ready_for(&self, task: i32) -> bool {
        self.tasks.get(&task).is_some_and(|warmth| warmth.lag == 0)
    }
}

impl Placement {
    /// No bytes if it says nothing, since any would keep the broker from moving the group to KIP-848.
    pub fn encode(&self) -> Vec<u8> {
        if *self == Self::default() {
            return Vec::new();
        }
        PLACEMENT.encode(|out| {
            put_count(out, self.follow.len());
            for (task, is_awaited) in &self.follow {
                out.put_i32(*task);
                out.put_u8((*is_awaited).into());
            }
            put_count(out, self.owners.len());
            for (address, tasks) in &self.owners {
                put_text(out, address);
                put_count(out, tasks.len());
                tasks.iter().for_each(|task| out.put_i32(*task));
            }
        })
    }

    /// What cannot be read says nothing.
    pub fn decode(bytes: &[u8]) -> Self {
        let read = |fields: &mut Fields<'_>| {
            Some(Self {
                follow: BTreeMap::from_iter(fields.list(|f| Some((task(f)?, f.flag()?)))?),
                owners: fields.list(|f| Some((f.text()?.to_owned(), f.list(task)?)))?,
            })
        };
        PLACEMENT.decode(bytes, read).unwrap_or_default()
    }

    fn address_of(&self, task: i32) -> Option<&str> {
        let owner = self.owners.iter().find(|(_, tasks)| tasks.contains(&task));
        owner.map(|(address, _)| address.as_str())
    }
}

/// Where the tasks of a process and its group member leave notes for each other.
pub(crate) struct Mailbox(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    report: Report,
    /// As of the last join.
    sent: Report,
    placement: Placement,
}

impl Mailbox {
    pub fn new(standbys: u8, address: String) -> Self {
        let mut notes = Notes::default();
        (notes.report.standbys, notes.report.address) = (standbys, address);
        Self(Mutex::new(notes))
    }

    pub fn report(&self, tasks: BTreeMap<i32, Warmth>) {
        self.0.lock().report.tasks = tasks;
    }

    pub fn to_follow(&self) -> Vec<i32> {
        self.0.lock().placement.follow.keys().copied().collect()
    }

    /// The address of the member that has the task, unless that is this one.
    pub fn other_owner(&self, task: i32) -> Option<String> {
        let notes = self.0.lock();
        let address = notes.placement.address_of(task)?;
        (address != notes.report.address).then(|| address.to_owned())
    }

    pub(super) fn take_report(&self) -> Vec<u8> {
        let notes = &mut *self.0.lock();
        notes.sent = notes.report.clone();
        notes.sent.encode()
    }

    /// False if the leader has not heard this member's address, as when a static one is handed the
    /// `share` of its last life.
    pub(super) fn deliver(&self, placement: Placement, share: Option<i32>) -> bool {
        let notes = &mut *self.0.lock();
        let is_known = share.is_none_or(|task| {
            placement.address_of(task).unwrap_or_default() == notes.report.address
        });
        notes.placement = placement;
        is_known
    }

    /// Whether it has caught up on a task that the leader waits for, since it last reported.
    pub(super) fn has_news(&self) -> bool {
        let notes = self.0.lock();
        (notes.placement.follow.iter()).any(|(task, is_awaited)| {
            *is_awaited && notes.report.is_ready_for(*task) && !notes.sent.is_ready_for(*task)
        })
    }

    /// A member that is out of its group cannot know who has what. It follows on, to come back warm.
    pub(super) fn forget_owners(&self) {
        self.0.lock().placement.owners.clear();
    }
}

impl fmt::Debug for Mailbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    fn warm(lag: u64) -> BTreeMap<i32, Warmth> {
        let is_heavy = true;
        [(2, Warmth { lag, is_heavy })].into()
    }

    fn placement() -> Placement {
        Placement {
            follow: [(2, true)].into(),
            owners: vec![("a".into(), vec![1]), ("b".into(), vec![2])],
        }
    }

    #[test]
    fn a_report_and_a_placement_keep_their_bytes() {
        let report = Report {
            standbys: 1,
            address: "a".into(),
            tasks: warm(7),
        };
        let body = |bytes: &[u8]| hex(&bytes[..bytes.len() - 4]);
        let fields = "484f4d5201 01 0000000161 00000001 00000002 0000000000000007 01";
        assert_eq!(body(&report.encode()), fields.replace(' ', ""));
        assert_eq!(Report::decode(&report.encode()), Some(report));
        let fields = "484f504c01 00000001 0000000201 00000002 \
                      0000000161 00000001 00000001 0000000162 00000001 00000002";
        assert_eq!(body(&placement().encode()), fields.replace(' ', ""));
        assert_eq!(Placement::decode(&placement().encode()), placement());
        assert!(Placement::default().encode().is_empty());
    }

    #[test]
    fn catching_up_is_news_until_it_has_been_reported() {
        let mailbox = Mailbox::new(0, "a".into());
        assert!(mailbox.deliver(placement(), Some(1)));
        mailbox.report(warm(7));
        assert!(!mailbox.has_news());
        mailbox.report(warm(0));
        assert!(mailbox.has_news());
        mailbox.take_report();
        assert!(!mailbox.has_news());
        assert_eq!(
            [1, 2].map(|t| mailbox.other_owner(t)),
            [None, Some("b".into())]
        );
        assert!(!mailbox.deliver(placement(), Some(2)));
    }
}
