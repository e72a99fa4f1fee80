//! Keeping an eye on partitions that no fetch brings word of. No I/O.

use std::time::{Duration, Instant};

use super::cursor::{Cursor, Need};
use crate::base::error::{Error, ErrorCode};
use crate::client::cluster::ClusterSnapshot;

const INTERVAL: Duration = Duration::from_secs(1);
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

/// No request can fail for a partition that has no leader, so this reports it, once for each spell.
pub(super) fn report_leaderless<'a>(
    cursors: impl Iterator<Item = &'a mut Cursor>,
    snapshot: &ClusterSnapshot,
    now: Instant,
) {
    let mut partitions = Vec::new();
    for cursor in cursors {
        let leaderless = cursor.leader.is_none()
            && cursor.need() != Need::Nothing
            && (snapshot.partition(&cursor.partition)).is_some_and(|p| p.leader.is_none());
        match (
            std::mem::replace(&mut cursor.leaderless, leaderless),
            leaderless,
        ) {
            (false, true) => {
                let partition = &cursor.partition;
                let cause = Error::broker(
                    ErrorCode::LEADER_NOT_AVAILABLE,
                    format_args!("reach {partition}"),
                );
                (cursor.backoff.trouble).holds(now, "read records", &cause.at(partition));
                partitions.push(partition);
            }
            (true, false) => cursor.backoff.trouble.clear(),
            _ => {}
        }
    }
    if let count @ 1.. = partitions.len() {
        partitions.truncate(MOST_NAMED);
        tracing::warn!(count, "waiting to read {partitions:?}: there is no leader");
    }
}
