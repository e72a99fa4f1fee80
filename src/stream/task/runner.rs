//! Runs the assigned tasks on one transformer's cycle of commits and rewinds.

mod commit;
mod input;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use super::builder::{Factory, TasksBuilder};
use super::inputs::Inputs;
use super::job::Job;
use super::lifecycle::Roster;
use super::monitor::Monitor;
use super::processor::Processor;
use super::shell::{Rest, Shell};
use super::store::{Released, StoreSetup};
use crate::actors::fetch::Hold;
use crate::actors::produce::Topic;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::{Task, after};
use crate::client::Client;
use crate::read::time::END_OF_TIME;
use crate::stream::transform::{Step, Transformer};

/// How often suspended tasks, old directories and the end of a bounded job are looked at.
const CHORES_EVERY: Duration = Duration::from_millis(250);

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
    done_check: Option<Task<Result<()>>>,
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
                done??;
                return Poll::Ready(Ok(None));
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
        let changed = match on {
            true => self.held.insert(task),
            false => self.held.remove(&task),
        };
        if changed {
            for partition in self.job.partitions_of(task) {
                self.transformer
                    .reader()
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

    fn publish(&self) {
        self.setup.monitor.update(|stats| {
            (stats.active, stats.suspended) = (self.roster.active(), self.roster.suspended())
        });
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
                .reader()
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
            self.done_check = Some(self.job.all_done(&setup.client));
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
