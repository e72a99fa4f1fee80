//! Gives the tasks their turns, on the spot or on the workers.

use std::future::poll_fn;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::TaskRunner;
use crate::actors::fetch::Hold;
use crate::base::clock::coarse_millis;
use crate::base::error::Result;
use crate::stream::engine::Engine;
use crate::stream::task::inputs::Inputs;
use crate::stream::task::shell::{Halt, Shell};

/// The longest that tasks work before the group and the input get a turn.
const SLICE: Duration = Duration::from_millis(100);

impl TaskRunner {
    /// Lets the busy tasks work for one slice between them. True if one is waiting for an input.
    pub(super) fn take_turns(
        &mut self,
        engine: &mut Engine,
        now: Instant,
        cx: &mut task::Context<'_>,
    ) -> Result<bool> {
        self.take_back(engine, cx)?;
        let slice = engine
            .cycle()
            .due()
            .saturating_duration_since(now)
            .min(SLICE);
        let (until, mut waiting) = (coarse_millis() + slice.as_millis() as i64, false);
        for _ in 0..self.busy.len() {
            // Whoever is next stays first in line for the next transaction.
            let has_room = engine.cycle().room() > 0 && self.away.len() < self.workers.count();
            let Some(task) = self.busy.pop_front_if(|_| has_room) else {
                break;
            };
            let Some(shell) = self.shells.get_mut(&task) else {
                continue;
            };
            shell.queued = false;
            let alarm = |shell: &Shell| Some((shell.running.as_ref()?.alarm?, task));
            alarm(shell).map(|old| self.alarms.remove(&old));
            let halt = shell.poll(engine, &self.workers, until, cx)?;
            if halt == Poll::Ready(Halt::Away) {
                shell.queued = true;
                self.away.push(task);
                // Only a poll arranges to be woken when it is back.
                cx.waker().wake_by_ref();
            }
            self.alarms
                .extend(alarm(shell).filter(|_| halt == Poll::Ready(Halt::OutOfInput)));
            let awaits = self.hold_backlog(engine, task, halt == Poll::Ready(Halt::OutOfInput));
            self.to_check.insert(task);
            waiting |= awaits;
            if awaits || halt != Poll::Ready(Halt::OutOfInput) {
                self.wake(task);
            }
            match halt {
                Poll::Ready(Halt::NeedsCommit) => engine.hurry(),
                Poll::Ready(Halt::OutOfTime) => {
                    cx.waker().wake_by_ref();
                    break;
                }
                _ => {}
            }
        }
        Ok(waiting)
    }

    /// Holds the partitions that have records waiting. True if the task, being `at_a_loss`, is waiting for one.
    pub(super) fn hold_backlog(&mut self, engine: &mut Engine, task: i32, at_a_loss: bool) -> bool {
        let inputs = self
            .shells
            .get(&task)
            .and_then(|shell| Some(&shell.running.as_ref()?.inputs));
        let awaited = inputs.and_then(Inputs::awaited).filter(|_| at_a_loss);
        // Alignment lets that one go only when the others have been read further.
        let is_aligning = |p| {
            engine
                .feed
                .status(p)
                .is_some_and(|status| status.held_by_alignment)
        };
        let must_read_on = awaited.is_some_and(is_aligning);
        for partition in self.shape.partitions_of(task) {
            let on = !must_read_on && inputs.is_some_and(|inputs| inputs.has_backlog(&partition));
            let changed = match on {
                true => self.held.insert(partition.clone()),
                false => self.held.remove(&partition),
            };
            if changed {
                engine.feed.hold(&partition, Hold::Backlog, on);
            }
        }
        awaited.is_some()
    }

    /// Comes before a commit, which takes only whole units. Those on workers end by the time it is due.
    pub(super) async fn await_workers(&mut self, engine: &mut Engine) -> Result<()> {
        let _computing = engine.computing();
        poll_fn(|cx| {
            self.take_back(engine, cx)?;
            match self.away.is_empty() {
                true => Poll::Ready(Ok(())),
                false => Poll::Pending,
            }
        })
        .await
    }

    /// A task that is back goes to the end of the line, or the first few would keep the workers.
    fn take_back(&mut self, engine: &mut Engine, cx: &mut task::Context<'_>) -> Result<()> {
        let mut next = 0;
        while let Some(&task) = self.away.get(next) {
            let shell = self.shells.get_mut(&task);
            let back = shell.map_or(Poll::Ready(Ok(())), |shell| shell.poll_return(engine, cx));
            if let Poll::Ready(back) = back {
                self.busy.push_back(self.away.remove(next));
                back?;
            } else {
                next += 1;
            }
        }
        Ok(())
    }
}
