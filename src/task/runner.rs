//! Runs the assigned tasks on one transformer's cycle of commits and rewinds.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::builder::{Factory, TasksBuilder};
use super::context::Context;
use super::inputs::{Arrival, Inputs, SavedTime};
use super::lifecycle::{Roster, whole_tasks};
use super::monitor::Monitor;
use super::processor::Processor;
use super::shell::{Rest, Shell};
use super::store::{Released, StoreSetup, Stores};
use crate::admin::Admin;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Event, Hold};
use crate::produce::{Message, Topic};
use crate::runtime::{Task, after};
use crate::shuffle::Layout;
use crate::time::{Activity, END_OF_TIME, TimeProgress};
use crate::transform::{Step, Transformer};
use crate::types::{Start, TopicPartition};

/// How often suspended tasks, old directories and the end of a bounded job are looked at.
const CHORES_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct Job {
    pub application: String,
    pub topics: Vec<String>,
    pub count: i32,
    pub layout: Option<Layout>,
    pub bounded: bool,
    pub exactly_once: bool,
}

impl Job {
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        (0..self.count).flat_map(|task| self.partitions_of(task))
    }

    fn partitions_of(&self, task: i32) -> impl Iterator<Item = TopicPartition> {
        self.topics
            .iter()
            .map(move |topic| TopicPartition::new(topic.as_str(), task))
    }

    async fn check_done(self, client: Client) -> Result<bool> {
        let committed = match Admin::new(&client).group_offsets(&self.application).await {
            Err(error) if error.is_retriable() => return Ok(false),
            committed => committed?,
        };
        let is_done = |p| {
            committed
                .get(&p)
                .is_some_and(|at| Inputs::is_done_at(self.layout, &p, at))
        };
        Ok(self.partitions().all(is_done))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Processing,
    /// Staged work is being sent. If that is cancelled, only part of it is in the transaction.
    Sending,
    /// No task may move until the commit or rewind has ended.
    Settling,
}

/// This process's share of an application's tasks. Copies with the same application name share the work.
///
/// ```
/// use handover::task::{Context, InMemory, Input, Processor, Tasks};
/// use handover::{Message, Result};
///
/// /// Passes on the first record of each key.
/// struct Distinct;
///
/// impl Processor for Distinct {
///     async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
///         let key = input.key().unwrap_or_default();
///         let mut seen = context.store("seen").await?;
///         if seen.get(key)?.is_none() {
///             seen.put(key, "");
///             context.send("first-visits", Message::from(input.kafka_record()));
///         }
///         Ok(())
///     }
/// }
///
/// # async fn sample(client: handover::Client) -> Result<()> {
/// let tasks = Tasks::builder(&client, "distinct", |_task| Distinct).topics(["visits"]);
/// tasks.store("seen", InMemory::new()).build().await?.run().await
/// # }
/// # handover::unstable::sample::run_group("distinct", &["visits", "first-visits"], async |c| sample(c.clone()).await);
/// ```
pub struct Tasks<P> {
    job: Job,
    transformer: Transformer,
    setup: Arc<StoreSetup>,
    factory: Factory<P>,
    roster: Roster,
    shells: BTreeMap<i32, Shell<P>>,
    /// Tasks that may have input to process.
    busy: BTreeSet<i32>,
    /// Tasks whose input is held until they have got through what they have.
    held: BTreeSet<i32>,
    /// Closed tasks whose files may still be open.
    closing: HashMap<i32, Released>,
    topics: HashMap<Arc<str>, Topic>,
    phase: Phase,
    next_chores: Instant,
    audits: Vec<Task<Result<()>>>,
    done_check: Option<Task<Result<bool>>>,
}

impl<P: Processor> Tasks<P> {
    /// Starts configuring the tasks of `application`, which names its group, its changelogs and its
    /// directory. `make` gets a task's number each time that task starts or starts again.
    pub fn builder(
        client: &Client,
        application: impl Into<String>,
        make: impl FnMut(i32) -> P + Send + 'static,
    ) -> TasksBuilder<P> {
        TasksBuilder::new(client, application.into(), Box::new(make))
    }

    pub(super) fn new(
        job: Job,
        transformer: Transformer,
        setup: StoreSetup,
        factory: Factory<P>,
        suspend_timeout: Duration,
    ) -> Self {
        Self {
            job,
            transformer,
            setup: Arc::new(setup),
            factory,
            roster: Roster::new(suspend_timeout),
            shells: BTreeMap::new(),
            busy: BTreeSet::new(),
            held: BTreeSet::new(),
            closing: HashMap::new(),
            topics: HashMap::new(),
            phase: Phase::Processing,
            next_chores: Instant::now(),
            audits: Vec::new(),
            done_check: None,
        }
    }

    /// A view of the tasks and their restores, for another thread or task.
    pub fn monitor(&self) -> Monitor {
        self.setup.monitor.clone()
    }

    /// Processes until a [bounded](TasksBuilder::bounded) job is done, and otherwise for ever.
    /// Outages, rebalances and aborted transactions are dealt with here. After an error, what was
    /// done since the last commit is abandoned.
    ///
    /// # Cancel safety
    /// Cancel safe, which is how to stop: race it with a signal, then [`close`](Self::close).
    pub async fn run(&mut self) -> Result<()> {
        loop {
            let turn = match poll_fn(|cx| self.poll_step(cx)).await {
                Ok(Some(step)) => self.handle(step).await,
                Ok(None) => return Ok(()),
                Err(error) => Err(error),
            };
            turn.inspect_err(|_| self.abandon())?;
        }
    }

    /// Commits what is processed, leaves the group, and closes the stores.
    ///
    /// # Cancel safety
    /// If cancelled, the last commit happens wholly or not at all, and the rest goes on in the background.
    pub async fn close(mut self, timeout: Duration) -> Result<()> {
        let (client, deadline) = (self.setup.client.clone(), after(timeout));
        let left = || deadline.saturating_duration_since(Instant::now());
        let late =
            |what: &str| Error::new(ErrorKind::Timeout, format!("{what} within {timeout:?}"));
        let committed = client
            .runtime()
            .timeout(timeout / 2, self.commit_last())
            .await;
        let committed = committed
            .unwrap_or_else(|| Err(late("the last commit did not end").maybe_written(true)));
        if committed.is_err() {
            self.transformer.abort();
        }
        for task in Vec::from_iter(self.shells.keys().copied()) {
            self.close_task(task);
        }
        let gone = self.transformer.close(left()).await;
        let released = async {
            for released in self.closing.values_mut() {
                released.wait().await;
            }
        };
        let released = client.runtime().timeout(left(), released).await;
        committed
            .and(gone)
            .and(released.ok_or_else(|| late("the stores did not close")))
    }

    async fn commit_last(&mut self) -> Result<()> {
        let mut announced = false;
        loop {
            self.abandon_if_cut_short();
            self.transformer.commit_soon();
            let step = self.transformer.poll().await?;
            let outcome = match &step {
                Step::Committed => announced.then_some(Ok(())),
                Step::Rewound(why) => announced.then(|| Err(why.clone())),
                _ => None,
            };
            announced |= matches!(step, Step::Committing);
            self.handle(step).await?;
            if let Some(outcome) = outcome {
                return outcome;
            }
        }
    }

    fn abandon(&mut self) {
        self.transformer.abort();
        self.phase = Phase::Settling;
    }

    fn abandon_if_cut_short(&mut self) {
        if self.phase == Phase::Sending {
            self.abandon();
        }
    }

    /// `None` when a bounded job is done.
    fn poll_step(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<Option<Step>>> {
        self.abandon_if_cut_short();
        if self.phase == Phase::Processing && self.transformer.is_open() {
            for task in Vec::from_iter(self.busy.iter().copied()) {
                self.drive(task, cx)?;
            }
            while let Some(Poll::Ready(audit)) =
                self.audits.last_mut().map(|audit| Pin::new(audit).poll(cx))
            {
                self.audits.pop();
                audit??;
            }
            if let Some(Poll::Ready(done)) = self
                .done_check
                .as_mut()
                .map(|check| Pin::new(check).poll(cx))
            {
                self.done_check = None;
                if done?? {
                    return Poll::Ready(Ok(None));
                }
            }
        }
        self.transformer.poll_step(cx).map_ok(Some)
    }

    fn drive(&mut self, task: i32, cx: &mut task::Context<'_>) -> Result<()> {
        let rest = self
            .shells
            .get_mut(&task)
            .map_or(Poll::Ready(Ok(Rest::OutOfInput)), |shell| shell.poll(cx))?;
        match rest {
            Poll::Ready(Rest::OutOfInput) => drop(self.busy.remove(&task)),
            Poll::Ready(Rest::NeedsCommit) => self.transformer.commit_soon(),
            Poll::Pending => {}
        }
        self.hold(task, rest != Poll::Ready(Rest::OutOfInput));
        Ok(())
    }

    fn hold(&mut self, task: i32, on: bool) {
        if if on {
            self.held.insert(task)
        } else {
            self.held.remove(&task)
        } {
            for partition in self.job.partitions_of(task) {
                self.transformer
                    .consumer
                    .group
                    .reader
                    .hold(&partition, Hold::Restore, on);
            }
        }
    }

    async fn handle(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Input(event) => return self.handle_event(event),
            Step::Committing => {
                self.phase = Phase::Sending;
                self.send_staged().await?;
                self.phase = Phase::Settling;
            }
            Step::Committed => {
                self.phase = Phase::Processing;
                self.persist()?;
                self.do_chores();
            }
            Step::Rewound(_) => {
                self.phase = Phase::Processing;
                let assigned = self.transformer.assignment();
                for task in self.roster.active() {
                    self.suspend(task);
                    // After a loss, the rewind comes when the partitions are already gone.
                    if assigned
                        .iter()
                        .any(|partition| partition.partition() == task)
                    {
                        self.start(task)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn handle_event(&mut self, event: Event) -> Result<()> {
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

    fn inputs(&mut self, task: i32) -> Option<&mut Inputs> {
        Some(&mut self.shells.get_mut(&task)?.running.as_mut()?.inputs)
    }

    fn feed(&mut self, partition: &TopicPartition, arrival: Arrival) {
        if let Some(inputs) = self.inputs(partition.partition()) {
            inputs.push(partition, arrival);
            self.busy.insert(partition.partition());
        }
    }

    fn feed_time(&mut self, partition: &TopicPartition) {
        if let Some(time) = self
            .transformer
            .consumer
            .group
            .reader
            .time_progress(partition)
        {
            self.feed(partition, Arrival::Time(time));
        }
    }

    /// Opens nothing and waits for nothing.
    fn start(&mut self, task: i32) -> Result<()> {
        let committed: BTreeMap<_, _> = self
            .job
            .partitions_of(task)
            .map(|p| (p.clone(), self.transformer.committed(&p)))
            .collect();
        let inputs = Inputs::new(self.job.layout, committed.clone())?;
        for (partition, at) in &committed {
            match &inputs {
                Inputs::Shuffle(_, inbox) if inbox.is_rescanning() => {
                    self.transformer.consumer.seek(partition, Start::Earliest)?
                }
                Inputs::Shuffle(..) => {}
                Inputs::Plain(_) => {
                    let watermark = SavedTime::read(partition, at.as_ref())?.partition;
                    self.transformer
                        .consumer
                        .group
                        .reader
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

    fn suspend(&mut self, task: i32) {
        if let Some(shell) = self.shells.get_mut(&task) {
            shell.suspend();
        }
        self.hold(task, false);
        self.roster.suspend(task, Instant::now());
        self.publish();
    }

    fn close_task(&mut self, task: i32) {
        if let Some(mut shell) = self.shells.remove(&task) {
            shell.suspend();
            self.closing.extend(
                shell
                    .at_rest()
                    .map(|context| (task, context.stores.released())),
            );
        }
    }

    fn publish(&self) {
        self.setup.monitor.update(|stats| {
            (stats.active, stats.suspended) = (self.roster.active(), self.roster.suspended())
        });
    }

    /// Puts into the transaction the work of every task that is between two units.
    async fn send_staged(&mut self) -> Result<()> {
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
            let owned = flushed.and_then(|()| self.transformer.consumer.group.membership());
            if let Err(error) = owned {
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
    fn persist(&mut self) -> Result<()> {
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

    fn do_chores(&mut self) {
        let (now, setup) = (Instant::now(), self.setup.clone());
        if now < self.next_chores {
            return;
        }
        self.next_chores = now + CHORES_EVERY;
        let is_wanted = |task| {
            setup
                .state_dir
                .as_ref()
                .is_some_and(|directory| directory.is_wanted(task))
        };
        while let Some(task) = self.roster.next_to_close(now, is_wanted) {
            self.close_task(task);
            self.publish();
        }
        if let Some(directory) = &setup.state_dir {
            directory.clean_up(
                setup.client.runtime(),
                self.shells.keys().copied().collect(),
            );
        }

        let mut all_ended = true;
        for partition in self.transformer.assignment() {
            self.feed_time(&partition);
            let caught_up = self
                .transformer
                .consumer
                .group
                .reader
                .status(&partition)
                .is_some_and(|status| status.caught_up);
            let Some(inputs) = self.inputs(partition.partition()) else {
                continue;
            };
            all_ended &= inputs.watermark() == END_OF_TIME;
            if let (Inputs::Shuffle(_, inbox), true) = (inputs, caught_up) {
                let audit = inbox.audit(&setup.client, now);
                self.audits.extend(audit);
            }
        }
        if self.job.bounded && all_ended && self.done_check.is_none() {
            self.done_check = Some(
                setup
                    .client
                    .runtime()
                    .spawn(self.job.clone().check_done(setup.client.clone())),
            );
        }
    }
}

impl<P> fmt::Debug for Tasks<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks")
            .field("application", &self.job.application)
            .field("roster", &self.roster)
            .finish_non_exhaustive()
    }
}
