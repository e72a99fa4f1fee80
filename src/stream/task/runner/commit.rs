//! Puts the tasks' work into a commit, and into their stores after it.

use std::sync::Arc;

use super::Tasks;
use crate::actors::produce::Message;
use crate::base::error::Result;
use crate::stream::task::processor::Processor;

impl<P: Processor> Tasks<P> {
    /// Puts into the transaction the work of every task that is between two units.
    pub(super) async fn send_staged(&mut self) -> Result<()> {
        let mut contexts = Vec::new();
        for shell in self.shells.values_mut() {
            let (context, Some(running)) = (shell.at_rest(), &mut shell.running) else {
                continue;
            };
            (running.committing, running.owes_commit) = (context.is_some(), context.is_none());
            if running.committing {
                for (partition, checkpoint) in running.inputs.checkpoints() {
                    self.transformer.mark(&partition, checkpoint)?;
                }
            }
            contexts.extend(context);
        }
        for context in &mut contexts {
            for (topic, message) in &context.output {
                self.send(topic, message.message()).await?;
            }
            context.clear_output();
        }
        // Without a transaction, state that says "done" must not be written before the output is.
        if !self.job.exactly_once {
            let flushed = self.transformer.producer().flush().await;
            // The flush may have outlasted the session, and old state would overwrite the new owner's.
            if let Err(error) = flushed.and_then(|()| self.transformer.check_membership()) {
                return self.transformer.absorb(Err(error));
            }
        }
        for context in &mut contexts {
            let task = context.task();
            for (changelog, changes) in context.stores.uncommitted() {
                for (key, value) in changes.iter() {
                    self.send(
                        changelog,
                        Message::new()
                            .partition(task)
                            .key(key)
                            .optional_value(value),
                    )
                    .await?;
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, topic: &Arc<str>, message: Message<'_>) -> Result<()> {
        if !self.topics.contains_key(topic) {
            match self.transformer.topic(topic).await {
                Ok(handle) => self.topics.insert(topic.clone(), handle),
                Err(error) => return self.transformer.absorb(Err(error)),
            };
        }
        self.transformer.send(&self.topics[topic], message).await
    }

    /// Only now, with Kafka's commit done, may the stores' own storage have the writes.
    pub(super) fn persist(&mut self) -> Result<()> {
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
                    .persist(|changelog| self.topics.get(changelog)?.last_offset(*task))?;
            }
        }
        Ok(())
    }
}
