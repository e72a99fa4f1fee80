//! Configuring tasks, and all the slow preparation that must not wait for a rebalance.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::lifecycle::Shape;
use super::plain::SavedTime;
use super::processor::Processor;
use super::runner::{Factory, TaskRunner};
use super::store::{Engine, StateDir, StorePlan};
use super::tasks::Tasks;
use crate::base::error::{Error, Result};
use crate::base::types::{OffsetReset, TopicPartition};
use crate::client::Client;
use crate::config::Assignor;
use crate::read::time::END_OF_TIME;
use crate::stream::engine::{
    self, Agreement, EngineSettings, Goal, JobNeeds, MovePolicy, engine_setters,
};
use crate::stream::shuffle::{Layout, ShuffleTopic};

/// Configures [`Tasks`]. It starts from the client's properties, if it was given any.
#[must_use]
pub struct TasksBuilder<P> {
    client: Client,
    application: String,
    factory: Factory<P>,
    engine: EngineSettings,
    topics: Vec<String>,
    shuffle: Option<(ShuffleTopic, u64)>,
    stores: Vec<(String, Arc<dyn Engine>)>,
    state_dir: Option<PathBuf>,
    replication: Option<i16>,
    bounded: bool,
    suspend_timeout: Duration,
    lock_timeout: Duration,
    cleanup_delay: Duration,
}

impl<P: Processor> Tasks<P> {
    /// Starts configuring the tasks of `application`, which names its group, its topics and its
    /// directory. `make` gets a task's number each time that task starts or starts again. The
    /// consumer's assignor starts as [`Assignor::CoPartitioned`].
    pub fn builder(
        client: &Client,
        application: impl Into<String>,
        make: impl FnMut(i32) -> P + Send + 'static,
    ) -> TasksBuilder<P> {
        let application = application.into();
        TasksBuilder {
            client: client.clone(),
            engine: EngineSettings::new(client, application.clone()),
            application,
            factory: Box::new(make),
            topics: Vec::new(),
            shuffle: None,
            stores: Vec::new(),
            state_dir: None,
            replication: None,
            bounded: false,
            suspend_timeout: Duration::from_secs(30),
            lock_timeout: Duration::from_secs(20),
            cleanup_delay: Duration::from_secs(600),
        }
        .consumer(|consumer| consumer.assignors([Assignor::CoPartitioned]))
    }
}

impl<P: Processor> TasksBuilder<P> {
    engine_setters!(job);

    /// Reads these topics, which must have equally many partitions. For watermarks, set the
    /// [`consumer`](Self::consumer)'s event time: a task then takes its records in time order, and
    /// those of equal time in the order of these topics.
    pub fn topics(mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.topics = topics
            .into_iter()
            .map(|topic| topic.as_ref().to_owned())
            .collect();
        self
    }

    /// Reads a shuffle instead, from its run `run_number` on. The first run is 0.
    pub fn shuffle(mut self, topic: ShuffleTopic, run_number: u64) -> Self {
        self.shuffle = Some((topic, run_number));
        self
    }

    /// Gives each task a store, backed by the compacted topic `APPLICATION-NAME-changelog`.
    pub fn store(mut self, name: impl Into<String>, engine: impl Engine) -> Self {
        self.stores.push((name.into(), Arc::new(engine)));
        self
    }

    /// Where stores keep their files, under `APPLICATION/TASK/STORE`. Needed only if some store does.
    pub fn state_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.state_dir = Some(directory.into());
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
        let names = self.stores.iter().map(|(name, _)| name);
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
        };
        let shape = Shape {
            topics: topics.iter().map(|topic| topic.as_str().into()).collect(),
            count,
            layout: self.shuffle.as_ref().map(|&(_, run)| Layout {
                partitions: count.cast_unsigned(),
                lanes: 0,
                run,
            }),
            bounded: self.bounded,
        };

        let (mut settings, stateless) = (self.engine, stores.stores.is_empty());
        settings.exactly_once |= !stateless;
        settings.consumer = settings.consumer.topics(&topics);
        if self.shuffle.is_some() {
            // Every record and marker of a shuffle counts, whatever the client's default.
            settings.consumer = settings.consumer.offset_reset(OffsetReset::Earliest);
        }
        let needs = JobNeeds {
            positions_topic: format!("{}-positions", self.application),
            replication: self.replication,
            moves: MovePolicy {
                allows: Box::new(move |_| stateless),
                remedy: "start the job under a new name",
            },
            cuts_batches: true,
        };
        let mut engine = engine::Engine::start(settings, Some(needs)).await?;
        let setup = stores
            .prepare(&mut engine, count, shape.partitions())
            .await?;
        match (self.shuffle.zip(shape.layout), self.bounded) {
            (_, false) => {}
            (Some(((topic, _), layout)), true) => engine.set_goal(layout.goal(&topic)),
            (None, true) => {
                let agreement = Agreement {
                    client: self.client,
                    log: TopicPartition::new(format!("{}-job", self.application), 0),
                    replication: self.replication,
                    inputs: topics,
                    bounded: true,
                    isolation: engine.feed.settings().isolation,
                    run: 0,
                    most_lanes: usize::MAX,
                };
                engine.feed.stop_at(agreement.agree().await?.stops());
                engine.set_goal(Goal {
                    partitions: shape.partitions(),
                    is_done: Arc::new(|partition, at| {
                        SavedTime::read(partition, Some(at)).is_ok_and(|at| at.task == END_OF_TIME)
                    }),
                    is_input: |_| true,
                    remedy: "start the job under a new name",
                });
            }
        }
        let runner = TaskRunner::new(shape, setup, self.factory, self.suspend_timeout);
        Ok(Tasks { engine, runner })
    }

    /// The input topics and their common partition count. A shared borrow would not be `Send`.
    async fn inputs(&mut self) -> Result<(Vec<String>, i32)> {
        let (first, others) = match (&self.shuffle, self.topics.split_first()) {
            (Some((shuffle, _)), None) => {
                shuffle.ensure(&self.client).await?;
                return Ok((
                    vec![shuffle.name().to_owned()],
                    shuffle.key_groups().count().cast_signed(),
                ));
            }
            (None, Some(topics)) => topics,
            _ => {
                return Err(Error::config(
                    "tasks read either `topics` or a `shuffle`; set one of them, since a `pattern` cannot lay out state",
                ));
            }
        };
        let count = self.client.cluster().topic(first).await?.partitions.len();
        for other in others {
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
fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if name.is_empty() || name.starts_with('.') || !name.chars().all(is_plain) {
        return Err(Error::config(format!(
            "{name:?} cannot name an application or a store; use ASCII letters, digits, dots, dashes and underscores, with no dot first"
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
