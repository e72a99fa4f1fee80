//! Opening a store and bringing it up to the end of its changelog. This runs on a blocking thread.

use std::ops::Bound;
use std::sync::Arc;

use super::changelog::{StoreKind, StoreSetup};
use super::changes::Changes;
use super::directory::Lease;
use super::engine::{Location, Storage};
use super::mark::Mark;
use super::view::Damage;
use crate::actors::fetch::Replay;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, OffsetReset, Start, Stop, TopicPartition};
use crate::client::cluster::OffsetQuery;
use crate::config::ConsumerSettings;
use crate::stream::task::monitor::Monitor;

/// Less than this is written as a commit's changes are, so that a task's move does not wait for the disk.
const LEAST_LOAD: usize = 256 << 10;

/// Committed state, open.
pub(super) struct Opened {
    pub storage: Box<dyn Storage>,
    /// `None` if it is empty.
    pub mark: Option<Mark>,
    pub damage: Damage,
    /// The bytes that have gone into it since it was opened, which its changelog may still hold.
    pub written: u64,
    // After `storage`, whose files must close before the directory is unlocked.
    _lease: Arc<Lease>,
}

pub(super) struct Restore {
    pub setup: Arc<StoreSetup>,
    pub kind: usize,
    pub task: i32,
    pub lease: Arc<Lease>,
}

impl Restore {
    /// Opens the store unless it is open, and applies what it lacks. A damaged one starts from nothing.
    pub async fn run(&self, open: Option<Opened>) -> Result<Opened> {
        let damage = open.as_ref().and_then(|open| open.damage.0.get().cloned());
        let open = open.filter(|_| damage.is_none());
        let open = damage.map_or_else(|| open.map_or_else(|| self.open(false), Ok), Err);
        let mut store = match open {
            Err(why) if why.kind() == ErrorKind::Corrupt => self.rebuild(why)?,
            store => store?,
        };
        loop {
            let mark = store.mark.as_ref();
            let flaw = || async {
                let log = self.log_end().await?;
                Ok((self.flaw(mark, &log).await?, log))
            };
            let (flaw, log) = self.setup.client.cluster().insist(flaw).await?;
            let had_data = mark.is_some();
            let why = match flaw {
                Some(flaw) => flaw,
                None => match self.replay(&mut store, log).await {
                    Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => {
                        self.setup.client.cluster().refreshed().await;
                        "its offset is no longer in the changelog".into()
                    }
                    // Only what was there before can be blamed on the store, and cured by a rebuild.
                    Err(why) if had_data && store.damage.0.get().is_some() => why.to_string(),
                    replayed => return replayed.map(|()| store),
                },
            };
            drop(store);
            store = self.rebuild(why)?;
        }
    }

    fn kind(&self) -> &StoreKind {
        &self.setup.kinds[self.kind]
    }

    fn open(&self, wipe: bool) -> Result<Opened> {
        let StoreKind { name, engine, .. } = self.kind();
        let directory = self.lease.directory(name, wipe)?;
        self.setup.monitor.update(|stats| stats.opens += 1);
        let storage = engine.open(&Location {
            name,
            task: self.task,
            directory: directory.as_deref(),
            budget: &self.setup.budget,
        })?;
        let mark = storage
            .checkpoint()?
            .as_deref()
            .map(Mark::decode)
            .transpose()?;
        if wipe && mark.is_some() {
            return Err(Error::usage(
                "its engine keeps state outside its directory, so it cannot be rebuilt; delete that state, and run again",
            ));
        }
        if mark.is_none()
            && !storage
                .scan(Bound::Unbounded, Bound::Unbounded, 1)?
                .is_empty()
        {
            return Err(Error::corrupt("it has data but no checkpoint"));
        }
        Ok(Opened {
            storage,
            mark,
            damage: Damage::default(),
            written: 0,
            _lease: self.lease.clone(),
        })
    }

    /// Replaying over old data would keep keys whose tombstones are gone, so it starts from nothing.
    fn rebuild(&self, why: impl std::fmt::Display) -> Result<Opened> {
        tracing::warn!(
            store = self.kind().name,
            task = self.task,
            "rebuilding local state from the changelog: {why}"
        );
        self.setup.monitor.update(|stats| stats.rebuilds += 1);
        self.open(true)
    }

    /// The high watermark: the last stable offset could hide committed writes behind an open transaction.
    async fn log_end(&self) -> Result<Mark> {
        let (cluster, synced_at) = (self.setup.client.cluster(), epoch_millis());
        let changelog = TopicPartition::new(self.kind().changelog.clone(), self.task);
        let ends = cluster
            .list_offsets(
                [(changelog.clone(), OffsetQuery::Latest)],
                Isolation::ReadUncommitted,
            )
            .await?;
        let topic_id = cluster.topic(changelog.topic()).await?.id.into_bytes();
        self.setup.check_changelogs()?;
        Ok(Mark {
            cluster: cluster.snapshot().cluster_id.clone().unwrap_or_default(),
            offset: ends[&changelog],
            changelog,
            topic_id,
            synced_at,
        })
    }

    /// Why replaying the log from the store's mark would not give the right state.
    async fn flaw(&self, mark: Option<&Mark>, log: &Mark) -> Result<Option<String>> {
        let Some(mark) = mark else { return Ok(None) };
        let (flaw, retention) = (mark.flaw(log), self.kind().tombstone_retention);
        if flaw.is_some() || !mark.may_lack_deletions(log, retention, None) {
            return Ok(flaw);
        }
        let mut lacking = self.read(Some(mark.offset), log, Isolation::ReadUncommitted)?;
        let next = match lacking.next().await {
            Err(error) if error.kind() == ErrorKind::OffsetOutOfRange => None,
            batch => batch?.and_then(|b| b.iter().next().map(|r| (r.offset(), r.timestamp()))),
        };
        let why =
            "it is older than delete.retention.ms, so deletions may be gone from the changelog";
        Ok(mark
            .may_lack_deletions(log, retention, next)
            .then(|| why.into()))
    }

    fn read(&self, from: Option<i64>, log: &Mark, isolation: Isolation) -> Result<Replay> {
        let settings = ConsumerSettings {
            offset_reset: OffsetReset::Error,
            isolation,
            buffer_bytes: (self.setup.budget.restore_share() / 3).max(1 << 20),
            ..Replay::settings(&self.setup.client)
        };
        let mut replay = Replay::new(&self.setup.client, settings)?;
        let stretch = log.stretch(
            from.map_or(Start::Earliest, Start::Offset),
            Stop::Offset(log.offset),
        );
        replay.add(log.changelog.clone(), stretch);
        Ok(replay)
    }

    async fn replay(&self, store: &mut Opened, log: Mark) -> Result<()> {
        let from = store.mark.as_ref().map(|mark| mark.offset);
        if from.unwrap_or(0) == log.offset {
            store.mark = Some(log);
            return Ok(());
        }
        let mut replay = self.read(from, &log, Isolation::ReadCommitted)?;
        let mut remaining = Remaining(&self.setup.monitor, 0);
        remaining.set(log.offset - from.unwrap_or(0), 0);
        // Until it has caught up, the store is only as fresh as it was before.
        let synced_at = store
            .mark
            .as_ref()
            .map_or(log.synced_at, |mark| mark.synced_at);
        let (mut changes, mut restored) = (Changes::default(), 0);
        while let Some(batch) = replay.next().await? {
            let (bytes, offset) = (changes.set_all(&batch), batch.next_offset());
            restored += bytes;
            remaining.set(log.offset - offset, bytes);
            let room = self.setup.budget.restore_share() / 2;
            if changes.bytes() >= room.max(LEAST_LOAD) {
                store.write(
                    &changes,
                    Mark {
                        offset,
                        synced_at,
                        ..log.clone()
                    },
                    true,
                )?;
                changes.clear(2 * room);
            }
        }
        if restored > 0 {
            tracing::info!(
                store = self.kind().name,
                task = self.task,
                bytes = restored,
                "restored"
            );
        }
        store.write(&changes, log, changes.bytes() >= LEAST_LOAD)
    }
}

impl Opened {
    pub fn write(&mut self, changes: &Changes, mark: Mark, is_load: bool) -> Result<()> {
        let written = match is_load {
            true => self.storage.load(changes, &mark.encode()),
            false => self.storage.write(changes, &mark.encode()),
        };
        self.written += changes.bytes() as u64;
        self.damage.watch(written).map_err(|error| {
            error.advise(
                "the changelog has everything, so make room or mend what failed, and run again",
            )
        })?;
        self.mark = Some(mark);
        Ok(())
    }
}

/// One restore's part of the monitor's total, taken back however the restore ends.
struct Remaining<'a>(&'a Monitor, u64);

impl Remaining<'_> {
    fn set(&mut self, offsets: i64, bytes_read: usize) {
        let before = std::mem::replace(&mut self.1, offsets.max(0) as u64);
        self.0.update(|stats| {
            stats.restore_remaining = stats.restore_remaining - before + self.1;
            stats.restored_bytes += bytes_read as u64;
        });
    }
}

impl Drop for Remaining<'_> {
    fn drop(&mut self) {
        self.set(0, 0);
    }
}
