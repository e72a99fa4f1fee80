//! Tells a lane that has not started yet from one whose markers the topic no longer has.

use std::time::{Duration, Instant};

use super::Inbox;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::Isolation;
use crate::client::Client;
use crate::client::cluster::OffsetQuery;

/// Writers that are starting get this long to introduce all their lanes.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub(super) enum Audit {
    NotDue,
    Due(Instant),
    Over,
}

impl Inbox {
    /// Call this now and then while the partition is caught up. If a lane stays unheard, it starts,
    /// once, a check that fails if the start of the log has been deleted: that lane's markers may
    /// have gone with it, and then the watermark would wait for ever.
    pub fn audit(&mut self, client: &Client, now: Instant) -> Option<Task<Result<()>>> {
        let partition = self.partition.clone();
        let problem = match (&self.rescan_to, self.merge.first_unheard()) {
            (Some(at), _) => format!("ends before its checkpoint at offset {}", at.offset()),
            (None, Some(lane)) => format!("has no marker of lane {lane}"),
            (None, None) if self.resumed && !self.merge.has_heard_all() => "has no marker".into(),
            // A lane that is added from here on has all its markers ahead.
            (None, None) if self.merge.has_heard_all() => {
                self.audit = Audit::Over;
                return None;
            }
            (None, None) => return None,
        };
        match self.audit {
            Audit::NotDue => self.audit = Audit::Due(now + GRACE),
            Audit::Due(due) if due <= now => {
                self.audit = Audit::Over;
                let (cluster, rescanning) = (client.cluster().clone(), self.is_rescanning());
                return Some(client.runtime().spawn(async move {
                    let query = [(partition.clone(), OffsetQuery::Earliest)];
                    let starts = cluster
                        .list_offsets(query, Isolation::ReadUncommitted)
                        .await?;
                    let start = starts[&partition];
                    if start == 0 && !rescanning {
                        return Ok(());
                    }
                    let message = format!(
                        "shuffle partition {partition} starts at offset {start} and {problem}, so \
                         its watermark cannot move; restart the writers, which announces their \
                         lanes again, or reset the reader and start a new run; a job does both after \
                         `handover app reset`"
                    );
                    Err(Error::new(ErrorKind::OffsetOutOfRange, message).at(&partition))
                }));
            }
            Audit::Due(_) | Audit::Over => {}
        }
        None
    }
}
