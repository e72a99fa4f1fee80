//! A standby's stores, which take their writes from the changelogs.

use super::Stores;
use crate::actors::fetch::Assignment;
use crate::base::clock::epoch_millis;
use crate::base::error::Result;
use crate::base::types::{Start, Stop, TopicPartition};
use crate::protocol::record::Batch;
use crate::stream::task::store::mark::Mark;

impl Stores {
    /// Locks the task's directory. False if another process has it.
    pub fn try_lock(&self) -> Result<bool> {
        // An earlier life of the task here is about to let go, and the restore waits for that.
        Ok(!self.predecessors.have_ended() || self.lease.try_lock()?)
    }

    /// What each open store has yet to read.
    pub fn unread(&self) -> impl Iterator<Item = (TopicPartition, Assignment)> {
        let marks = (self.slots.iter()).filter_map(|slot| slot.open.as_ref()?.mark.as_ref());
        marks.map(|mark| {
            let rest = mark.stretch(Start::Offset(mark.offset), Stop::Never);
            (mark.changelog.clone(), rest)
        })
    }

    /// Applies the changelog up to the offset `next`. False if the store needs a restore instead.
    pub fn follow(&mut self, changelog: &str, batch: Option<&Batch>, next: i64) -> Result<bool> {
        let Some(index) = self.of_changelog(changelog) else {
            return Ok(false);
        };
        let (slot, retention) = (
            &mut self.slots[index],
            self.setup.kinds[index].tombstone_retention,
        );
        let Some((mark, open)) = (slot.open.as_mut()).and_then(|o| Some((o.mark.clone()?, o)))
        else {
            return Ok(false);
        };
        // After a long stop, deletions that it has not read may have been cleaned away.
        let behind = epoch_millis().saturating_sub(mark.synced_at).max(0);
        if behind as u128 >= retention.as_millis() {
            return Ok(false);
        }
        let mark = Mark {
            offset: next,
            ..mark
        };
        let Some(batch) = batch else {
            open.mark = Some(mark);
            return Ok(true);
        };
        let bytes = slot.changes.set_all(batch) as u64;
        self.setup
            .monitor
            .update(|stats| stats.restored_bytes += bytes);
        match open.write(&slot.changes.take(), mark, false) {
            Ok(()) => Ok(true),
            Err(error) => slot.fail(error).map(|()| false),
        }
    }

    /// The store has all that its changelog has now.
    pub fn has_caught_up(&mut self, changelog: &str) {
        let slot = self
            .of_changelog(changelog)
            .map(|index| &mut self.slots[index]);
        if let Some(mark) = slot.and_then(|slot| slot.open.as_mut()?.mark.as_mut()) {
            mark.synced_at = epoch_millis();
        }
    }

    fn of_changelog(&self, changelog: &str) -> Option<usize> {
        (self.setup.kinds.iter()).position(|kind| *kind.changelog == *changelog)
    }
}
