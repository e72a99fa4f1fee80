//! Configuring tasks, and all the slow preparation that must not wait for a rebalance.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::job::Job;
use super::monitor::Monitor;
use super::processor::Processor;
use super::runner::Tasks;
use super::store::{Engine, StateDir, StoreKind, StoreSetup};
use crate::actors::produce::ProducerBuilder;
use crate::base::error::{Error, Result};
use crate::base::types::{Isolation, OffsetReset, Stop};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;
use crate::config::Assignor;
use crate::read::consumer::GroupConsumerBuilder;
use crate::stream::shuffle::{Layout, ShuffleTopic};
use crate::stream::transform::{Transformer, TransformerBuilder};

pub(super) type Factory<P> = Box<dyn FnMut(i32) -> P + Send>;

/// Configures [`Tasks`]. It starts from the client's properties, if it was given any.
#[must_use]
pub struct TasksBuilder<P> {
    client: Client,
    application: String,
    factory: Factory<P>,
    transformer: TransformerBuilder,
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

impl<P: Processor> TasksBuilder<P> {
    pub(super) fn new(client: &Client, application: String, factory: Factory<P>) -> Self {
        let transformer = Transformer::builder(client, &application);
        Self {
            client: client.clone(),
            application,
            factory,
            transformer: transformer
                .consumer(|consumer| consumer.assignors([Assignor::CoPartitioned])),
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
    }

    /// Reads these topics, which must have equally many partitions. For watermarks, set the
    /// [`consumer`](Self::consumer)'s event time.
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

    /// The replication factor of changelogs that have to be created. Default: the broker's.
    pub fn replication(mut self, factor: i16) -> Self {
        self.replication = Some(factor);
        self
    }

    /// Makes [`Tasks::run`] return once every task, here or elsewhere, has committed the end of its
    /// input. A shuffle ends when all its lanes have; plain topics end where they do at `build`. The
    /// end of time is final for this application. Default false.
    pub fn bounded(mut self, bounded: bool) -> Self {
        self.bounded = bounded;
        self
    }

    /// Default true. Without it there are no transactions, and a failure can apply a record twice.
    pub fn exactly_once(mut self, on: bool) -> Self {
        self.transformer = self.transformer.exactly_once(on);
        self
    }

    /// How long work is gathered before it is written and committed. Default 100 ms.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.transformer = self.transformer.commit_interval(interval);
        self
    }

    /// Configures the reading side. The assignor starts as [`Assignor::CoPartitioned`].
    pub fn consumer(
        mut self,
        configure: impl FnOnce(GroupConsumerBuilder) -> GroupConsumerBuilder,
    ) -> Self {
        self.transformer = self.transformer.consumer(configure);
        self
    }

    /// Configures the writing of output and changelogs.
    pub fn producer(mut self, configure: impl FnOnce(ProducerBuilder) -> ProducerBuilder) -> Self {
        self.transformer = self.transformer.producer(configure);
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

    /// Checks the input, and creates or checks the changelogs. The member joins when it is run.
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
        let client = &self.client;
        let root = self
            .state_dir
            .as_ref()
            .map(|directory| directory.join(&self.application));
        let state_dir = root
            .map(|root| StateDir::create(root, self.lock_timeout, self.cleanup_delay))
            .transpose()?;
        let mut kinds = Vec::new();
        for (name, engine) in self.stores {
            kinds.push(
                StoreKind::prepare(
                    client,
                    &self.application,
                    name,
                    engine,
                    count,
                    self.replication,
                )
                .await?,
            );
        }

        let exactly_once = self.transformer.exactly_once;
        let transformer = self
            .transformer
            .topics(&topics)
            .consumer(|consumer| consumer.explicit_marks(true))
            // Every record and marker of a shuffle counts, whatever the client's default.
            .consumer(|consumer| match self.shuffle {
                Some(_) => consumer.offset_reset(OffsetReset::Earliest),
                None => consumer,
            });
        let mut transformer = transformer.build().await?;
        let layout = self.shuffle.map(|(_, run)| Layout {
            partitions: count.cast_unsigned(),
            lanes: 0,
            run,
        });
        let job = Job {
            application: self.application,
            topics,
            count,
            layout,
            bounded: self.bounded,
            exactly_once,
        };
        if job.bounded && layout.is_none() {
            let queries: Vec<_> = job
                .partitions()
                .map(|partition| (partition, OffsetQuery::Latest))
                .collect();
            let ends = client
                .cluster()
                .list_offsets(queries, Isolation::ReadUncommitted)
                .await?;
            transformer.stop_at(
                ends.into_iter()
                    .map(|(partition, end)| (partition, Stop::Offset(end))),
            );
        }
        let setup = StoreSetup {
            client: client.clone(),
            kinds,
            state_dir,
            monitor: Monitor::default(),
        };
        Ok(Tasks::new(
            job,
            transformer,
            setup,
            self.factory,
            self.suspend_timeout,
        ))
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
                    "tasks read either `topics` or a `shuffle`; set one of them",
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
