//! Configuring tasks, and all the slow preparation that must not wait for a rebalance.

use std::fmt;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::calls::Calls;
use super::handler::Factory;
use super::lifecycle::Shape;
use super::plain::SavedTime;
use super::processor::Processor;
use super::queries::Queries;
use super::runner::TaskRunner;
use super::store::{Engine, Expiry, MemoryBudget, StateDir, StorePlan, StoreSpec, TimeDomain, Use};
use super::tasks::Tasks;
use crate::actors::group::Mailbox;
use crate::base::error::{BoxError, Error, Result};
use crate::base::types::{OffsetReset, TopicPartition};
use crate::client::Client;
use crate::config::{Assignor, GroupProtocol};
use crate::read::time::{END_OF_TIME, millis};
use crate::stream::engine::{
    self, Agreement, EngineSettings, Goal, JobNeeds, MovePolicy, Workers, engine_setters,
};
use crate::stream::shuffle::{Announcer, Layout, ShuffleTopic, ShuffleWriter};

/// Configures [`Tasks`]. It starts from the client's properties, if it was given any.
#[must_use]
pub struct TasksBuilder<P> {
    client: Client,
    application: String,
    factory: Factory,
    processor: PhantomData<fn() -> P>,
    pub(crate) engine: EngineSettings,
    topics: Vec<String>,
    shuffles: Vec<(ShuffleTopic, u64)>,
    /// Shuffles in which each task is a lane, in the order of a context's promises.
    pub(crate) written: Vec<ShuffleTopic>,
    stores: Vec<StoreSpec>,
    state_dir: Option<PathBuf>,
    pub(crate) replication: Option<i16>,
    bounded: bool,
    budget: MemoryBudget,
    threads: usize,
    standbys: u8,
    address: String,
    /// In place of threads of its own.
    pub(crate) workers: Option<Workers>,
    suspend_timeout: Duration,
    lock_timeout: Duration,
    cleanup_delay: Duration,
}

impl<P> Tasks<P> {
    /// Starts configuring the tasks of `application`, which names its group, its topics and its
    /// directory. `make` gets a task's number each time that task starts or starts again. The
    /// consumer's assignor starts as [`Assignor::CoPartitioned`].
    pub fn builder<E: Into<BoxError> + 'static>(
        client: &Client,
        application: impl Into<String>,
        mut make: impl FnMut(i32) -> P + Send + 'static,
    ) -> TasksBuilder<P>
    where
        P: Processor<E>,
    {
        let factory: Factory = Box::new(move |task| Box::new(Calls::new(make(task))));
        Self::with_handlers(client, application.into(), factory)
    }

    pub(crate) fn with_handlers(
        client: &Client,
        application: String,
        factory: Factory,
    ) -> TasksBuilder<P> {
        TasksBuilder {
            client: client.clone(),
            engine: EngineSettings::new(client, application.clone()),
            application,
            factory,
            processor: PhantomData,
            topics: Vec::new(),
            shuffles: Vec::new(),
            written: Vec::new(),
            stores: Vec::new(),
            state_dir: None,
            replication: None,
            bounded: false,
            budget: MemoryBudget::default(),
            threads: 1,
            standbys: 0,
            address: String::new(),
            workers: None,
            suspend_timeout: Duration::from_secs(30),
            lock_timeout: Duration::from_secs(20),
            cleanup_delay: Duration::from_secs(600),
        }
        .consumer(|consumer| consumer.assignors([Assignor::CoPartitioned]))
    }
}

impl<P> TasksBuilder<P> {
    engine_setters!(job);

    /// Reads these topics, which must be distinct and have equally many partitions. For watermarks, set
    /// the [`consumer`](Self::consumer)'s event time: a task then merges its partitions by time, and
    /// takes records of equal time in the order of these topics.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.topics = topics
            .into_iter()
            .map(|topic| topic.as_ref().to_owned())
            .collect();
        self
    }

    /// Reads a shuffle instead, from its run `run_number` on. The first run is 0.
    ///
    /// Each call adds one. They must have equally many partitions and [place keys
    /// alike](ShuffleTopic::placed_like). A task's watermark is the lowest of theirs.
    pub fn shuffle(mut self, topic: ShuffleTopic, run_number: u64) -> Self {
        self.shuffles.push((topic, run_number));
        self
    }

    /// Gives each task a store, backed by the compacted topic `APPLICATION-NAME-changelog`.
    pub fn store(self, name: impl Into<String>, engine: impl Engine) -> Self {
        self.add_store(name.into(), Arc::new(engine), Use::Plain)
    }

    /// Gives each task a store whose entries vanish `lifetime` after they were last put. In event
    /// time that counts from the time of the record or timer in hand, or from the watermark if it is later.
    pub fn expiring_store(
        self,
        name: impl Into<String>,
        engine: impl Engine,
        domain: TimeDomain,
        lifetime: Duration,
    ) -> Self {
        let lifetime = millis(lifetime).max(1);
        self.add_store(
            name.into(),
            Arc::new(engine),
            Use::Expiring(Expiry { domain, lifetime }),
        )
    }

    /// Lets processors [set timers](super::Context::set_timer), which are kept in a store named
    /// `timers`. It is opened as soon as its task is assigned.
    pub fn timers(self, engine: impl Engine) -> Self {
        self.add_store("timers".into(), Arc::new(engine), Use::Timers)
    }

    fn add_store(mut self, name: String, engine: Arc<dyn Engine>, used: Use) -> Self {
        self.stores.push(StoreSpec { name, engine, used });
        self
    }

    /// Where stores keep their files, under `APPLICATION/TASK/STORE`. Needed only if some store does.
    pub fn state_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(directory.into());
        self
    }

    /// The limit on the memory that state takes. Default: the process's one budget of 256 MiB.
    pub fn memory(mut self, budget: MemoryBudget) -> Self {
        self.budget = budget;
        self
    }

    /// How many tasks' processors may run at once, each on a thread. Default 1, with which all run on
    /// the task that calls [`Tasks::run`]. 0 counts as 1.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = count;
        self
    }

    /// How many other copies keep each task's stores up to date, so that they can take it over with no
    /// restore. Where copies differ, the highest count holds. Default 0.
    pub fn standbys(mut self, count: u8) -> Self {
        self.standbys = count;
        self
    }

    /// Where this copy answers [queries](Tasks::queries), such as `host:port`. The other copies give it as it
    /// is in [`Answer::Elsewhere`](super::Answer::Elsewhere). It must be this copy's alone, and at most 1,024 bytes.
    pub fn address(mut self, address: impl Into<String>) -> Self {
        self.address = address.into();
        self
    }

    /// The replication factor of the job's own topics, if they have to be created. Default: the broker's.
    pub fn replication(mut self, factor: i16) -> Self {
        self.replication = Some(factor);
        self
    }

    /// Makes [`Tasks::run`] return once every task, here or elsewhere, has committed the end of its
    /// input. A shuffle ends when all its lanes have; plain topics end where they did at the job's
    /// first bounded `build`. The end of time is final for this application. Default false.
    pub fn bounded(mut self, bounded: bool) -> Self {
        self.bounded = bounded;
        self
    }

    /// How long a revoked task keeps its stores open in case it comes back. Default 30 s.
    pub fn suspend_timeout(mut self, timeout: Duration) -> Self {
        self.suspend_timeout = timeout;
        self
    }

    /// How long to wait for another process to let go of a task's directory. Default 20 s.
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.lock_timeout = timeout;
        self
    }

    /// How long the directory of a task that has left is kept. Default 10 minutes.
    pub fn cleanup_delay(mut self, delay: Duration) -> Self {
        self.cleanup_delay = delay;
        self
    }

    /// Checks the input, and creates or checks the job's own topics. The member joins when it is run.
    ///
    /// # Cancel safety
    /// Topics may be created even so.
    pub async fn build(mut self) -> Result<Tasks<P>> {
        let names = self.stores.iter().map(|store| &store.name);
        for (index, name) in names.clone().enumerate() {
            check_name(name)?;
            if names
                .clone()
                .take(index)
                .any(|earlier| earlier.eq_ignore_ascii_case(name))
            {
                return Err(Error::config(format!("two stores are named `{name}`")));
            }
        }
        check_name(&self.application)?;
        let mailbox = Arc::new(self.mailbox()?);
        let (topics, count) = self.inputs().await?;
        let root = self
            .state_dir
            .as_ref()
            .map(|dir| dir.join(&self.application));
        let state_dir =
            root.map(|root| StateDir::create(root, self.lock_timeout, self.cleanup_delay));
        let stores = StorePlan {
            state_dir: state_dir.transpose()?,
            stores: self.stores,
            replication: self.replication,
            budget: self.budget,
            mailbox: mailbox.clone(),
        };
        let shape = Shape {
            topics: topics.iter().map(|topic| topic.as_str().into()).collect(),
            count,
            layouts: Vec::from_iter(self.shuffles.iter().map(|(topic, run)| Layout {
                partitions: count.cast_unsigned(),
                lanes: topic.flink_lanes,
                run: *run,
            })),
            bounded: self.bounded,
        };

        let (mut settings, stateless) = (self.engine, stores.stores.is_empty());
        settings.exactly_once |= !stateless;
        settings.mailbox = (!stateless).then_some(mailbox);
        settings.consumer = settings.consumer.topics(&topics);
        if !self.shuffles.is_empty() {
            // Every record and marker of a shuffle counts, whatever the client's default.
            settings.consumer = settings.consumer.offset_reset(OffsetReset::Earliest);
        }
        let needs = JobNeeds {
            positions_topic: format!("{}-positions", self.application),
            replication: self.replication,
            moves: MovePolicy {
                allows: Box::new(move |_| stateless),
                remedy: engine::start_again(&self.application),
            },
            cuts_batches: true,
        };
        let mut engine = engine::Engine::start(settings, Some(needs)).await?;
        if !stateless && !self.bounded && self.shuffles.is_empty() {
            engine.refuse_growth(&topics, count);
        }
        let setup = stores
            .prepare(&mut engine, count, shape.partitions())
            .await?;
        if self.standbys > 0 {
            // Or a standby would be warmer than its task, and be given it.
            setup.shelf.put_in_use();
        }
        let mut announcers = Vec::new();
        for topic in self.written {
            let writer = ShuffleWriter::builder(&self.client, topic, count.cast_unsigned());
            let writer = writer.producer(engine.producer()).build().await?;
            announcers.push(Announcer::new(vec![writer]));
        }
        if !self.shuffles.is_empty() {
            engine.follow_bursts();
        }
        let shuffles = self.shuffles.into_iter().map(|(topic, _)| topic);
        match (shape.layouts.is_empty(), self.bounded) {
            (_, false) => {}
            (false, true) => {
                engine.set_goal(Layout::goal(shuffles.zip(shape.layouts.clone()).collect()))
            }
            (true, true) => {
                let agreement = Agreement {
                    client: self.client,
                    log: TopicPartition::new(format!("{}-job", self.application), 0),
                    replication: self.replication,
                    inputs: topics,
                    bounded: true,
                    isolation: engine.feed.settings().isolation,
                    run: 0,
                    most_lanes: usize::MAX,
                    remedy: engine::start_again(&self.application),
                };
                engine.feed.stop_at(agreement.agree().await?.stops());
                engine.set_goal(Goal {
                    partitions: shape.partitions(),
                    is_done: Arc::new(|partition, at| {
                        SavedTime::read(partition, Some(at)).is_ok_and(|at| at.task == END_OF_TIME)
                    }),
                    is_input: |_| true,
                    remedy: engine::start_again(&self.application),
                });
            }
        }
        let workers = self
            .workers
            .map_or_else(|| Workers::new(self.threads), Ok)?;
        let runner = TaskRunner::new(
            shape,
            setup,
            self.factory,
            announcers,
            workers,
            self.suspend_timeout,
        );
        Ok(Tasks {
            #[cfg(feature = "metrics")]
            _exporter: {
                let monitor = runner.setup.monitor.clone();
                (runner.setup.client)
                    .export(move |figures| monitor.export(&self.application, figures))
            },
            queries: Queries::new(&runner.setup, count),
            engine,
            runner,
            processor: PhantomData,
        })
    }

    fn mailbox(&self) -> Result<Mailbox> {
        let group = &self.engine.consumer.group;
        let is_placed = group.protocol == GroupProtocol::Classic
            && group.assignors.first() == Some(&Assignor::CoPartitioned);
        let problem = if self.address.len() > 1024 {
            "an `address` can have at most 1,024 bytes"
        } else if !is_placed && (self.standbys > 0 || !self.address.is_empty()) {
            "`standbys` and `address` need the classic group protocol and the assignor CoPartitioned, since no other carries \
             them; remove the settings that choose another"
        } else {
            return Ok(Mailbox::new(self.standbys, self.address.clone()));
        };
        Err(Error::config(problem))
    }

    /// The input topics and their common partition count. A shared borrow would not be `Send`.
    async fn inputs(&mut self) -> Result<(Vec<String>, i32)> {
        let (first, others) = match (self.shuffles.first(), self.topics.split_first()) {
            (Some((first, _)), None) => {
                let mut names = Vec::new();
                for (shuffle, _) in &self.shuffles {
                    let (name, like) = (shuffle.name().to_owned(), first.name());
                    if names.contains(&name) {
                        return Err(Error::config(format!("shuffle `{name}` is named twice")));
                    }
                    if (shuffle.key_groups(), shuffle.group_in(0))
                        != (first.key_groups(), first.group_in(0))
                    {
                        return Err(Error::config(format!(
                            "shuffles `{like}` and `{name}` put a key in different partitions; give them \
                             the same count, and write and read `{name}` with `placed_like({like:?})`"
                        )));
                    }
                    shuffle.ensure(&self.client).await?;
                    names.push(name);
                }
                return Ok((names, first.key_groups().count().cast_signed()));
            }
            (None, Some(topics)) => topics,
            _ => {
                return Err(Error::config(
                    "tasks read either `topics` or a `shuffle`; set one of them, since a `pattern` cannot lay out state",
                ));
            }
        };
        let count = self.client.cluster().topic(first).await?.partitions.len();
        for (index, other) in others.iter().enumerate() {
            if self.topics[..=index].contains(other) {
                return Err(Error::config(format!("topic `{other}` is named twice")));
            }
            let found = self.client.cluster().topic(other).await?.partitions.len();
            if found != count {
                return Err(Error::config(format!(
                    "topic `{first}` has {count} partitions and `{other}` has {found}; tasks need equal counts, so repartition one of them"
                )));
            }
        }
        Ok((self.topics.clone(), count as i32))
    }
}

/// These names become parts of topic names and of paths.
pub(crate) fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.is_empty() || name.starts_with('.') || !name.chars().all(is_plain) {
        return Err(Error::config(format!(
            "{name:?} cannot name an application, a store or a step; use ASCII letters, digits, dots, dashes and underscores, with no dot first"
        )));
    }
    Ok(())
}

impl<P> fmt::Debug for TasksBuilder<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TasksBuilder")
            .field("application", &self.application)
            .finish_non_exhaustive()
    }
}
