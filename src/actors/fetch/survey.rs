//! Keeping an eye on partitions that no fetch brings word of. No I/O.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::cursor::{Cursor, Need};
use crate::client::cluster::ClusterSnapshot;

const INTERVAL: Duration = Duration::from_secs(1);
/// Longer than it takes a cluster to replace a dead leader.
const WARN_AFTER: Duration = Duration::from_secs(15);
const MOST_NAMED: usize = 20;

/// A partition is not fetched while it is paused or its reader is behind, and that is when its lag
/// matters most. One clock for all of them makes that one lookup for each broker.
#[derive(Default)]
pub(super) struct Survey {
    last: Option<Instant>,
}

impl Survey {
    /// If a round begins now, the time of the last: what was not heard of since needs a lookup.
    pub fn begin(&mut self, now: Instant) -> Option<Instant> {
        let last = *self.last.get_or_insert(now);
        (now >= last + INTERVAL).then(|| self.last.replace(now))?
    }

    pub fn due(&self) -> Option<Instant> {
        Some(self.last? + INTERVAL)
    }
}

/// Names the partitions that cannot be read, once for each spell. Only a round looks for silence.
pub(super) fn warn_of_stalls<'a>(
    cursors: impl Iterator<Item = &'a mut Cursor>,
    snapshot: &ClusterSnapshot,
    in_round: bool,
    now: Instant,
) {
    let mut by_leader = BTreeMap::<_, Vec<_>>::new();
    for cursor in cursors {
        let stalled = match cursor.leader {
            None => (snapshot.partition(&cursor.partition)).is_some_and(|p| p.leader.is_none()),
            Some(_) if in_round => now >= cursor.gauge.0.lock().end_at + WARN_AFTER,
            Some(_) => continue,
        };
        let stalled = stalled && cursor.need() != Need::Nothing;
        if !std::mem::replace(&mut cursor.stalled, stalled) && stalled {
            let partitions = by_leader.entry(cursor.leader).or_default();
            partitions.push(&cursor.partition);
        }
    }
    for (leader, mut partitions) in by_leader {
        let count = partitions.len();
        partitions.truncate(MOST_NAMED);
        match leader {
            None => tracing::warn!(count, "waiting to read {partitions:?}: there is no leader"),
            Some(leader) => tracing::warn!(
                count,
                "waiting to read {partitions:?}: broker {leader} has not served them for {WARN_AFTER:?}"
            ),
        }
    }
}
