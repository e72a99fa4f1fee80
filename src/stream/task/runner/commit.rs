//! Puts the tasks' work into a commit, and into their stores after it.

use super::TaskRunner;
use crate::actors::produce::Message;
use crate::base::error::Result;
use crate::stream::engine::Engine;

/// Readers can save this many lanes' watermarks with an offset, when none of them is ever idle.
const LANES_SAVED_WHOLE: i32 = 150;

impl TaskRunner {
    /// Puts into the transaction the work of every task that is between two units. What has been
    /// sent is struck off as it goes, so a second call carries on from a cancelled one.
    pub(super) async fn send_staged(&mut self, engine: &mut Engine) -> Result<()> {
        self.setup.check_changelogs()?;
        for (&task, shell) in &mut self.shells {
            let (context, Some(running)) = (shell.at_rest(), &mut shell.running) else {
                continue;
            };
            (running.committing, running.owes_commit) = (context.is_some(), context.is_none());
            let Some(mut context) = context else { continue };
            for (partition, checkpoint) in running.inputs.checkpoints(running.unfinished.is_none())
            {
                engine.mark(&partition, checkpoint)?;
            }
            let records = context.output.records();
            context.output.send(engine).await?;
            for (lanes, watermark) in self.announcers.iter_mut().zip(&context.promises) {
                lanes.count(records);
                lanes.advance(task.cast_unsigned(), *watermark);
            }
            for (changelog, changes, sent) in context.stores.uncommitted() {
                let topic = engine.topic(changelog).await?;
                for (number, (key, value)) in changes.unsorted(*sent) {
                    let message = Message::new()
                        .partition(task)
                        .key(key)
                        .optional_value(value);
                    engine.send(&topic, message).await?;
                    *sent = number + 1;
                }
            }
        }
        for lanes in &mut self.announcers {
            if lanes.is_due(engine.cycle().is_closing()) {
                lanes.announce(|| self.shape.count <= LANES_SAVED_WHOLE);
            }
            lanes.send().await?;
        }
        Ok(())
    }

    /// Only now, with Kafka's commit done, may the stores' own storage have the writes.
    pub(super) fn persist(&mut self, engine: &Engine) -> Result<()> {
        for (task, shell) in &mut self.shells {
            let (Some(mut context), Some(running)) = (shell.at_rest(), &mut shell.running) else {
                continue;
            };
            if std::mem::take(&mut running.committing) {
                let records = std::mem::take(&mut running.uncommitted_records);
                self.setup
                    .monitor
                    .update(|stats| stats.committed_records += records);
                context
                    .stores
                    .persist(|changelog| engine.last_offset(changelog, *task))?;
                drop(context);
                shell.committed();
                self.setup.shelf.set_watermark(*task, shell.watermark);
            }
        }
        Ok(())
    }
}
