//! Feeds the group's events to the tasks, and starts and suspends them.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Tasks;
use crate::actors::fetch::Event;
use crate::base::error::Result;
use crate::base::types::{Start, TopicPartition};
use crate::read::time::{Activity, END_OF_TIME, TimeProgress};
use crate::stream::task::context::Context;
use crate::stream::task::inputs::{Arrival, Inputs, SavedTime};
use crate::stream::task::lifecycle::whole_tasks;
use crate::stream::task::processor::Processor;
use crate::stream::task::shell::Shell;
use crate::stream::task::store::Stores;

impl<P: Processor> Tasks<P> {
    pub(super) fn handle_event(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Records(batch) => {
                let partition = batch.partition().clone();
                self.feed(&partition, Arrival::Records(batch));
                self.feed_time(&partition);
            }
            Event::Progress {
                partition,
                position,
            } => self.feed(&partition, Arrival::Position(position)),
            Event::Reset {
                partition,
                position,
                ..
            } => match self.inputs(partition.partition()) {
                Some(Inputs::Shuffle(_, inbox)) => return Err(inbox.reset(position)),
                _ => self.feed(&partition, Arrival::Position(position)),
            },
            Event::End(partition) => {
                self.feed(
                    &partition,
                    Arrival::Time(TimeProgress {
                        watermark: END_OF_TIME,
                        activity: Activity::Done,
                    }),
                );
            }
            Event::Assigned(partitions) => {
                for task in whole_tasks(&partitions, &self.job.topics, self.job.count)? {
                    self.start(task)?;
                }
            }
            Event::Revoking(partitions) | Event::Lost(partitions) => {
                partitions
                    .iter()
                    .for_each(|partition| self.suspend(partition.partition()));
                whole_tasks(&partitions, &self.job.topics, self.job.count)?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn inputs(&mut self, task: i32) -> Option<&mut Inputs> {
        Some(&mut self.shells.get_mut(&task)?.running.as_mut()?.inputs)
    }

    fn feed(&mut self, partition: &TopicPartition, arrival: Arrival) {
        if let Some(inputs) = self.inputs(partition.partition()) {
            inputs.push(partition, arrival);
            self.busy.insert(partition.partition());
        }
    }

    pub(super) fn feed_time(&mut self, partition: &TopicPartition) {
        if let Some(time) = self.transformer.reader().time_progress(partition) {
            self.feed(partition, Arrival::Time(time));
        }
    }

    /// Opens nothing and waits for nothing.
    pub(super) fn start(&mut self, task: i32) -> Result<()> {
        let committed: BTreeMap<_, _> = self
            .job
            .partitions_of(task)
            .map(|p| (p.clone(), self.transformer.committed(&p)))
            .collect();
        let inputs = Inputs::new(self.job.layout, committed.clone())?;
        for (partition, at) in &committed {
            match &inputs {
                Inputs::Shuffle(_, inbox) if inbox.is_rescanning() => {
                    self.transformer.seek(partition, Start::Earliest)?
                }
                Inputs::Shuffle(..) => {}
                Inputs::Plain(_) => {
                    let watermark = SavedTime::read(partition, at.as_ref())?.partition;
                    self.transformer
                        .reader()
                        .restore_watermark(partition, watermark);
                }
            }
        }
        let shell = self.shells.entry(task).or_insert_with(|| {
            Shell::new(Context::new(
                task,
                Stores::new(&self.setup, task, self.closing.remove(&task)),
            ))
        });
        shell.resume((self.factory)(task), inputs);
        self.roster.assign(task);
        self.busy.insert(task);
        self.publish();
        Ok(())
    }

    pub(super) fn suspend(&mut self, task: i32) {
        if let Some(shell) = self.shells.get_mut(&task) {
            shell.suspend();
        }
        self.hold(task, false);
        self.roster.suspend(task, Instant::now());
        self.publish();
    }

    pub(super) fn close_task(&mut self, task: i32) {
        if let Some(mut shell) = self.shells.remove(&task) {
            shell.suspend();
            self.closing.extend(
                shell
                    .at_rest()
                    .map(|context| (task, context.stores.released())),
            );
        }
    }
}
