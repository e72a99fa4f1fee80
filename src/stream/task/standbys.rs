//! Keeps the stores of tasks that run elsewhere up to date, so that one can move here with no restore.
//!
//! A standby is a suspended task that restores its stores, and then follows their changelogs through
//! one reader that all standbys share. Whatever is amiss there sends it back to the restore, which
//! knows the causes and the cures.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use tokio::sync::OwnedMutexGuard;

use super::context::Context;
use super::store::{Heft, StoreSetup};
use crate::actors::fetch::{Event, Reader, Replay};
use crate::actors::group::Warmth;
use crate::base::error::Result;
use crate::base::types::{OffsetReset, TopicPartition};
use crate::config::ConsumerSettings;

/// Their restores leave most turns, and most of the disk, to those of active tasks.
const MOST_RESTORING: usize = 2;
/// A busy changelog is seldom read to its end at any one moment, so having been there lately counts.
const LATELY: Duration = Duration::from_secs(1);
/// The longest that they work before the active tasks get a turn.
const SLICE: Duration = Duration::from_millis(25);

type Loan = OwnedMutexGuard<Context>;

pub(super) struct Standbys {
    setup: Arc<StoreSetup>,
    tasks: BTreeMap<i32, Standby>,
    reader: Option<Reader>,
}

#[derive(Default)]
struct Standby {
    phase: Phase,
    caught_up_at: Option<Instant>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Waiting,
    /// Another process keeps the task's files, in this very directory.
    Shared,
    Restoring(Pin<Box<dyn Future<Output = Result<Loan>> + Send>>),
    Following(Loan),
}

impl Standbys {
    pub fn new(setup: &Arc<StoreSetup>) -> Self {
        Self {
            setup: setup.clone(),
            tasks: BTreeMap::new(),
            reader: None,
        }
    }

    /// Gives the task's context back. A restore under way goes on in its store.
    pub fn stop(&mut self, task: i32) {
        if self.tasks.remove(&task).is_some() {
            self.unfollow(task);
        }
        self.reader.take_if(|_| self.tasks.is_empty());
    }

    /// Starts the task's restore if that is due, and its context is free.
    pub fn start(&mut self, task: i32, context: Option<Loan>) -> Result<()> {
        let is_restoring = |standby: &&Standby| matches!(standby.phase, Phase::Restoring(_));
        let restoring = self.tasks.values().filter(is_restoring).count();
        let phase = &mut self.tasks.entry(task).or_default().phase;
        let is_due = matches!(phase, Phase::Waiting | Phase::Shared) && restoring < MOST_RESTORING;
        let Some(mut context) = context.filter(|_| is_due) else {
            return Ok(());
        };
        *phase = match context.stores.try_lock()? {
            false => Phase::Shared,
            true => Phase::Restoring(Box::pin(async move {
                context.stores.distrust();
                context.stores.open_all(false).await?;
                Ok(context)
            })),
        };
        Ok(())
    }

    /// Goes on with the restores, and applies what the changelogs have brought.
    pub fn poll(&mut self, cx: &mut task::Context<'_>) -> Result<()> {
        for standby in self.tasks.values_mut() {
            let Phase::Restoring(restore) = &mut standby.phase else {
                continue;
            };
            let Poll::Ready(restored) = restore.as_mut().poll(cx) else {
                continue;
            };
            standby.phase = Phase::Waiting;
            let (context, reader) = match &mut self.reader {
                Some(reader) => (restored?, reader),
                none => (restored?, none.insert(reader(&self.setup)?)),
            };
            for (changelog, rest) in context.stores.unread() {
                reader.assign(changelog, rest);
            }
            standby.phase = Phase::Following(context);
        }
        let began = Instant::now();
        while let Some(Poll::Ready(event)) = self.reader.as_mut().map(|r| r.poll_event(cx)) {
            self.handle(event)?;
            if began.elapsed() >= SLICE {
                cx.waker().wake_by_ref();
                break;
            }
        }
        Ok(())
    }

    /// How far behind the task is, if that is known, and its size if its stores are open.
    pub fn measure(&mut self, task: i32) -> Option<(u64, Option<Heft>)> {
        let standby = self.tasks.get_mut(&task)?;
        let (context, reader) = match (&mut standby.phase, &self.reader) {
            (Phase::Following(context), Some(reader)) => (context, reader),
            (Phase::Shared, _) => return Some((0, None)),
            (Phase::Restoring(_), _) => return Some((Warmth::UNKNOWN.lag, None)),
            _ => return None,
        };
        let mut lag = 0_u64;
        for (changelog, _) in Vec::from_iter(context.stores.unread()) {
            let behind = reader.lag(&changelog).unwrap_or(u64::MAX);
            if behind == 0 {
                context.stores.has_caught_up(changelog.topic());
            }
            lag = lag.saturating_add(behind).min(Warmth::UNKNOWN.lag);
        }
        standby.caught_up_at = (lag == 0).then(Instant::now).or(standby.caught_up_at);
        let is_ready = standby.caught_up_at.is_some_and(|at| at.elapsed() < LATELY);
        Some((if is_ready { 0 } else { lag }, Some(context.stores.heft())))
    }

    fn handle(&mut self, event: Result<Event>) -> Result<()> {
        let (changelog, batch, next) = match &event {
            Ok(Event::Records(batch)) => (batch.partition(), Some(batch), batch.next_offset()),
            Ok(Event::Progress {
                partition,
                position,
            }) => (partition, None, *position),
            Ok(Event::Reset { partition, .. }) => {
                self.restore_again(partition);
                return Ok(());
            }
            Ok(_) => return Ok(()),
            Err(error) => {
                let partition = error.partition().filter(|_| !error.is_fatal());
                self.restore_again(partition.ok_or_else(|| error.clone())?);
                return Ok(());
            }
        };
        let task = changelog.partition();
        let Some(Standby {
            phase: Phase::Following(context),
            ..
        }) = self.tasks.get_mut(&task)
        else {
            return Ok(());
        };
        if !context.stores.follow(changelog.topic(), batch, next)? {
            self.restore_again(changelog);
        } else if self.reader.as_ref().and_then(|r| r.lag(changelog)) == Some(0) {
            self.measure(task);
        }
        Ok(())
    }

    fn restore_again(&mut self, changelog: &TopicPartition) {
        if let Some(standby) = self.tasks.get_mut(&changelog.partition()) {
            *standby = Standby::default();
        }
        self.unfollow(changelog.partition());
    }

    fn unfollow(&mut self, task: i32) {
        if let Some(reader) = &mut self.reader {
            (self.setup.changelogs(task)).for_each(|changelog| _ = reader.remove(&changelog));
        }
    }
}

fn reader(setup: &StoreSetup) -> Result<Reader> {
    let settings = ConsumerSettings {
        offset_reset: OffsetReset::Error,
        ..Replay::settings(&setup.client)
    };
    Reader::new(&setup.client, settings)
}
