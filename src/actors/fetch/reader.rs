//! The caller's half of the fetch loop. Everything here happens under `&mut self`, so a seek cannot race a delivery.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use tokio::sync::mpsc;
use tracing::Instrument;

use super::budget::Budget;
use super::driver::Driver;
use super::event::Event;
use super::message::{Assignment, Chunk, Command, Generation, Item};
use super::partition::{Hold, Partition, Status};
use super::wakeup::WakeupHandle;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::sync::{Ended, Handover, Receiver};
use crate::base::types::{Checkpoint, Start, TopicPartition};
use crate::client::Client;
use crate::config::ConsumerSettings;
use crate::protocol::record::Decoder;

/// Reads assigned partitions. Changes take effect here at once, and reach the driver together at
/// the next poll, so that one fetch covers them all. Dropping it stops the driver and its sockets.
pub(crate) struct Reader {
    client: Client,
    settings: ConsumerSettings,
    decoder: Decoder,
    budget: Arc<Budget>,
    generations: HashMap<TopicPartition, Generation>,
    partitions: HashMap<Generation, Partition>,
    last_generation: Generation,
    /// Partitions that may have something to deliver, in turn.
    rotation: VecDeque<Generation>,
    /// Held partitions that may pin frames.
    to_park: HashSet<Generation>,
    ended: usize,
    /// Whether `Finished` is owed once every partition has ended.
    finish_pending: bool,
    paced: bool,
    max_records: usize,
    /// Whether to return `Active` before delivering the next data that arrives.
    announce_data: bool,
    outbox: Vec<Command>,
    commands: mpsc::UnboundedSender<Vec<Command>>,
    slot: Receiver<Vec<Chunk>>,
    wakeup: WakeupHandle,
    driver: Task<()>,
}

impl Reader {
    pub fn new(client: &Client, settings: ConsumerSettings) -> Result<Self> {
        let settings = settings.checked(&client.settings().client)?;
        let budget = Budget::new(settings.buffer_bytes, client.counters().clone());
        let (commands, inbox) = mpsc::unbounded_channel();
        let (sender, slot) = Handover::new().split();
        let driver = Driver::new(client, settings.clone(), budget.clone()).run(inbox, sender);
        Ok(Self {
            client: client.clone(),
            decoder: Decoder::new(settings.isolation, settings.max_decompressed_bytes),
            max_records: settings.max_poll_records,
            settings,
            budget,
            generations: HashMap::new(),
            partitions: HashMap::new(),
            last_generation: 0,
            rotation: VecDeque::new(),
            to_park: HashSet::new(),
            ended: 0,
            finish_pending: false,
            paced: false,
            announce_data: false,
            outbox: Vec::new(),
            commands,
            slot,
            wakeup: WakeupHandle::new(),
            driver: client
                .runtime()
                .spawn(driver.instrument(tracing::debug_span!(parent: None, "fetch"))),
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn settings(&self) -> &ConsumerSettings {
        &self.settings
    }

    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.wakeup.clone()
    }

    /// Starts afresh, without holds, even if the partition was assigned already.
    pub fn assign(&mut self, partition: TopicPartition, assignment: Assignment) {
        let state = Partition::new(partition, assignment);
        self.client.counters().watch_lag(&state.name, &state.gauge);
        self.install(state);
    }

    /// False if it was not assigned.
    pub fn remove(&mut self, partition: &TopicPartition) -> bool {
        let generation = self.forget(partition);
        self.outbox
            .extend(generation.map(|generation| Command::Remove(generation, partition.clone())));
        generation.is_some()
    }

    /// Keeps the stop and the holds. Revives a partition that has ended or failed.
    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        self.install(self.get(partition)?.moved(to, None));
        Ok(())
    }

    /// As `seek`, and checks that the log still holds what came before the checkpoint.
    pub fn seek_checkpoint(&mut self, partition: &TopicPartition, to: &Checkpoint) -> Result<()> {
        self.install(
            self.get(partition)?
                .moved(Start::Offset(to.offset()), to.leader_epoch()),
        );
        Ok(())
    }

    /// Idempotent. Keeps prefetched data and the position. False if the partition is not assigned.
    pub fn hold(&mut self, partition: &TopicPartition, reason: Hold, on: bool) -> bool {
        let Some(&generation) = self.generations.get(partition) else {
            return false;
        };
        let Some(state) = self.partitions.get_mut(&generation) else {
            return false;
        };
        let was_paused = is_paused(state);
        state.holds = if on {
            state.holds | reason.bit()
        } else {
            state.holds & !reason.bit()
        };
        if is_paused(state) != was_paused {
            self.outbox.push(Command::Pause(generation, !was_paused));
        }
        if on && reason.bit() & Hold::BRIEF != 0 {
            self.pace();
        }
        self.enqueue(generation);
        true
    }

    /// Limits what each partition prefetches, so that all of them can be held without refetching.
    /// The first brief hold does this too, but by then a large fetch may be on its way.
    pub fn pace(&mut self) {
        if !std::mem::replace(&mut self.paced, true) {
            self.outbox.push(Command::Pace);
        }
    }

    /// Cuts the next batches to at most this many records, or to the setting if that is lower.
    pub fn limit_records(&mut self, records: usize) {
        self.max_records = records.min(self.settings.max_poll_records);
    }

    /// Makes a poll return `Active`, once, when data has arrived and before any of it is delivered.
    pub fn announce_data(&mut self, on: bool) {
        self.announce_data = on;
    }

    /// In no particular order.
    pub fn assigned(&self) -> impl Iterator<Item = &TopicPartition> {
        self.generations.keys()
    }

    pub fn status(&self, partition: &TopicPartition) -> Option<Status> {
        Some(
            self.get(partition)
                .ok()?
                .status(self.settings.fetch_max_wait),
        )
    }

    /// Offsets between the position and the end of what this reader may see, if both are known.
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        self.get(partition).ok()?.gauge.0.lock().lag().ok()
    }

    pub fn lag_unknown_since(&self, partition: &TopicPartition) -> Option<Instant> {
        self.get(partition).ok()?.gauge.0.lock().lag().err()
    }

    /// Whether there are partitions, and all have delivered `End`.
    pub fn is_finished(&self) -> bool {
        self.ended > 0 && self.ended == self.partitions.len()
    }

    /// Gives `Records`, `Progress`, `Reset`, `End`, `Wakeup`, and `Finished` once each time the last
    /// partition ends. After an error that is not fatal, the other partitions go on.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        if self.wakeup.take() {
            return Poll::Ready(Ok(Event::Wakeup));
        }
        loop {
            self.flush();
            if let Some(event) = self.deliver().transpose() {
                return Poll::Ready(event);
            }
            if self.is_finished() && std::mem::take(&mut self.finish_pending) {
                return Poll::Ready(Ok(Event::Finished));
            }
            self.park();
            self.flush();
            // Taking from the slot only when nothing is deliverable is the backpressure.
            match self.slot.poll_take(cx) {
                Poll::Ready(Ok(chunks)) => {
                    let announce = self.announce_data
                        && chunks
                            .iter()
                            .any(|chunk| matches!(chunk.item, Item::Data(_)));
                    chunks.into_iter().for_each(|chunk| self.accept(chunk));
                    if announce {
                        self.announce_data = false;
                        return Poll::Ready(Ok(Event::Active));
                    }
                }
                Poll::Ready(Err(Ended::Failed(error))) => return Poll::Ready(Err(error)),
                Poll::Ready(Err(_)) => return Poll::Ready(Err(Error::closed("fetch loop"))),
                Poll::Pending if self.wakeup.take_or_register(cx) => {
                    return Poll::Ready(Ok(Event::Wakeup));
                }
                Poll::Pending => return Poll::Pending,
            }
        }
    }

    /// Sends pending changes to the driver without polling, so that it starts fetching.
    pub fn flush(&mut self) {
        if !self.outbox.is_empty() {
            // If the driver is gone, the slot says why.
            let _ = self.commands.send(std::mem::take(&mut self.outbox));
        }
    }

    /// Stops the driver, and waits until it has. That needs nothing from any broker.
    pub async fn stop(self) {
        drop(self.commands);
        let _ = self.driver.await;
    }

    fn deliver(&mut self) -> Result<Option<Event>> {
        while let Some(generation) = self.rotation.pop_front() {
            let Some(state) = self.partitions.get_mut(&generation) else {
                continue;
            };
            let next = state.next(&mut self.decoder, self.max_records);
            state.publish_position();
            match &next {
                Ok(None) => {
                    state.queued = false;
                    if state.holds != 0 {
                        self.to_park.insert(generation);
                    }
                    continue;
                }
                Ok(Some(Event::Records(batch))) => {
                    self.client.counters().records_consumed.add(batch.len())
                }
                Ok(Some(Event::End(_))) => self.ended += 1,
                _ => {}
            }
            if state.ended || state.failed {
                self.outbox
                    .push(Command::Remove(generation, state.name.clone()));
                state.queued = false;
            } else if state.has_rest() {
                // Finishing one batch before the next keeps just one of them inflated.
                self.rotation.push_front(generation);
            } else {
                self.rotation.push_back(generation);
            }
            return next;
        }
        Ok(None)
    }

    fn accept(&mut self, Chunk { generation, item }: Chunk) {
        let Some(state) = self.partitions.get_mut(&generation) else {
            return;
        };
        if state.accept(item) {
            self.enqueue(generation);
        } else {
            let again = state.refetched();
            self.install(again);
        }
    }

    fn park(&mut self) {
        // The copies only make room for partitions that can move.
        let is_still = |state: &Partition| state.holds & Hold::BRIEF != 0 || state.ended;
        if self.to_park.is_empty() || self.partitions.values().all(is_still) {
            return;
        }
        for generation in std::mem::take(&mut self.to_park) {
            if let Some(state) = self.partitions.get_mut(&generation)
                && !state.park(&self.budget)
            {
                tracing::debug!(partition = %state.name, "held data is over its budget and will be fetched again");
                let mut again = state.refetched();
                again.overflowed = true;
                self.install(again);
            }
        }
    }

    fn enqueue(&mut self, generation: Generation) {
        if self
            .partitions
            .get_mut(&generation)
            .is_some_and(|state| !std::mem::replace(&mut state.queued, true))
        {
            self.rotation.push_back(generation);
        }
    }

    fn install(&mut self, state: Partition) {
        let replaces = self.forget(&state.name);
        state.publish_position();
        self.last_generation += 1;
        let (generation, partition) = (self.last_generation, state.name.clone());
        let (assignment, gauge) = (state.assignment(), state.gauge.clone());
        self.generations.insert(partition.clone(), generation);
        self.outbox.push(Command::Add {
            generation,
            replaces,
            partition,
            assignment,
            gauge,
        });
        if is_paused(&state) {
            self.outbox.push(Command::Pause(generation, true));
        }
        self.partitions.insert(generation, state);
        self.finish_pending = true;
    }

    fn forget(&mut self, partition: &TopicPartition) -> Option<Generation> {
        let generation = self.generations.remove(partition)?;
        let state = self.partitions.remove(&generation)?;
        state.gauge.0.lock().open = false;
        self.ended -= usize::from(state.ended);
        Some(generation)
    }

    fn get(&self, partition: &TopicPartition) -> Result<&Partition> {
        let state = self
            .generations
            .get(partition)
            .and_then(|generation| self.partitions.get(generation));
        state.ok_or_else(|| {
            Error::new(
                ErrorKind::NotAssigned,
                format!("{partition} is not assigned to this reader"),
            )
            .at(partition)
        })
    }
}

/// Whether the driver should stop fetching it.
fn is_paused(state: &Partition) -> bool {
    let prefetching = if state.overflowed { 0 } else { Hold::BRIEF };
    state.holds & !prefetching != 0
}
