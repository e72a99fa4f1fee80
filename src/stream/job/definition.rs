//! A job's name and settings, and the graph that its streams add to.

use std::fmt;
#[cfg(feature = "disk-store")]
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::graph::Graph;
use super::run::BadRecords;
use crate::actors::produce::ProducerBuilder;
use crate::read::consumer::GroupConsumerBuilder;
use crate::stream::engine::Workers;
use crate::stream::task::MemoryBudget;

type Configure<B> = Arc<dyn Fn(B) -> B + Send + Sync>;

/// A typed stream job. Give it [sources](Self::source), chain steps to them, and [run](Self::run)
/// it. Copies with the same name share the work. `Display` prints its graph.
///
/// ```
/// use std::time::Duration;
/// use handover::stream::{Binary, Job, Text, Windows};
///
/// # async fn sample(client: &handover::Client) -> handover::Result<()> {
/// let job = Job::new("popular").bounded(true);
/// job.source("orders", Text)
///     .kafka_time(Duration::from_secs(5))
///     .key_by("by-item", |item| item.clone())
///     .window("minutes", Windows::tumbling(Duration::from_secs(60)))
///     .count()
///     .map(|window| (window.key, window.value))
///     .sink_keyed("orders-per-minute", Text, Binary::new());
/// let stats = job.run(client).await?;
/// # assert_eq!(stats.read(), 3);
/// # Ok(())
/// # }
/// ```
///
/// A mistake in the graph, such as a name used twice, is reported when the job starts.
#[must_use]
pub struct Job {
    pub(super) settings: Settings,
    pub(super) graph: Mutex<Graph>,
}

pub(super) struct Settings {
    pub name: String,
    pub partitions: u32,
    pub bad_records: BadRecords,
    pub retired: Vec<String>,
    #[cfg(feature = "disk-store")]
    pub state_dir: Option<PathBuf>,
    pub threads: usize,
    pub standbys: u8,
    pub address: String,
    pub budget: MemoryBudget,
    pub idle_timeout: Option<Duration>,
    pub max_future: Option<Duration>,
    pub max_drift: Duration,
    pub shuffle_retention: Duration,
    pub bounded: bool,
    pub accept_lost_input: bool,
    pub commit_interval: Option<Duration>,
    pub replication: Option<i16>,
    pub consumer: Vec<Configure<GroupConsumerBuilder>>,
    pub producer: Vec<Configure<ProducerBuilder>>,
}

impl Job {
    /// `name` names its groups, its topics and its directory.
    pub fn new(name: impl Into<String>) -> Self {
        let settings = Settings {
            name: name.into(),
            partitions: 6,
            bad_records: BadRecords::Fail,
            retired: Vec::new(),
            #[cfg(feature = "disk-store")]
            state_dir: None,
            threads: Workers::cores(),
            standbys: 0,
            address: String::new(),
            budget: MemoryBudget::default(),
            idle_timeout: None,
            max_future: None,
            max_drift: Duration::from_secs(600),
            shuffle_retention: Duration::from_secs(7 * 24 * 3600),
            bounded: false,
            accept_lost_input: false,
            commit_interval: None,
            replication: None,
            consumer: Vec::new(),
            producer: Vec::new(),
        };
        Self {
            settings,
            graph: Mutex::default(),
        }
    }

    /// Keeps state on disk, under this directory. Without it, state is kept in memory and restored
    /// from Kafka at each start.
    #[cfg(feature = "disk-store")]
    pub fn state_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.settings.state_dir = Some(directory.into());
        self
    }

    /// How many threads may run the job's functions at once. With 1, or 0, they all run on the task that
    /// calls `run`. It changes no result, and may differ between copies. Default: one for each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.settings.threads = count;
        self
    }

    /// The limit on the memory that state takes. Default: the process's one budget of 256 MiB.
    pub fn memory(mut self, budget: MemoryBudget) -> Self {
        self.settings.budget = budget;
        self
    }

    /// How many other copies keep each task's state up to date, so that they can take it over with no
    /// restore. Where copies differ, the highest count holds. Default 0.
    pub fn standbys(mut self, count: u8) -> Self {
        self.settings.standbys = count;
        self
    }

    /// Where this copy answers [queries](super::RunningJob::rows), such as `host:port`. The other copies give it
    /// as it is in [`Answer::Elsewhere`](crate::stream::Answer::Elsewhere). It must be this copy's alone, and at most 1,024 bytes.
    pub fn address(mut self, address: impl Into<String>) -> Self {
        self.settings.address = address.into();
        self
    }

    /// The partitions of every shuffle, and so the most copies that can hold state. It is fixed for
    /// the job's life. Default 6.
    pub fn partitions(mut self, count: u32) -> Self {
        self.settings.partitions = count;
        self
    }

    /// What to do with a record that cannot be decoded, or that a step fails on. Default: fail.
    pub fn bad_records(mut self, policy: BadRecords) -> Self {
        self.settings.bad_records = policy;
        self
    }

    /// Lets event time pass a partition that has been caught up and quiet for this long. A record that
    /// it gets afterwards is late if it trails the job's other partitions by more than the disorder,
    /// which is then the largest that any source states.
    ///
    /// Default: never, so results wait for every partition; or 5 s in a job without event time, where
    /// nothing is late.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.settings.idle_timeout = Some(timeout);
        self
    }

    /// Makes a record whose time is further than this ahead of the wall clock a bad one. By default
    /// one that is over an hour ahead is kept, and moves no watermark.
    pub fn max_future(mut self, bound: Duration) -> Self {
        self.settings.max_future = Some(bound);
        self
    }

    /// How far in event time one partition may be read ahead of the slowest, in any source and any
    /// copy. It bounds the state of a backfill. Default 10 minutes.
    pub fn max_drift(mut self, drift: Duration) -> Self {
        self.settings.max_drift = drift;
        self
    }

    /// Whether to stop at the sources' ends as of the job's first start, and close every window.
    /// That end is final for this name. Default false.
    pub fn bounded(mut self, bounded: bool) -> Self {
        self.settings.bounded = bounded;
        self
    }

    /// How long records stay in a shuffle, if they have been read by then. Those that have not stay
    /// until they are, however long the job is down. Default 7 days.
    pub fn shuffle_retention(mut self, retention: Duration) -> Self {
        self.settings.shuffle_retention = retention;
        self
    }

    /// Gives up the stored state of a step or a shuffle that is no longer in the graph. Without this
    /// the job is refused. The name cannot be used again, and its topic can be deleted.
    pub fn retire(mut self, name: impl Into<String>) -> Self {
        self.settings.retired.push(name.into());
        self
    }

    /// Whether to go on, with a warning, when input that the job has not read is gone. Default false.
    pub fn accept_lost_input(mut self, accept: bool) -> Self {
        self.settings.accept_lost_input = accept;
        self
    }

    /// How long a transaction gathers work, which readers of the output see as delay. After a shuffle it
    /// ends once the tasks have caught up, though not before half of this. Default 100 ms.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.commit_interval = Some(interval);
        self
    }

    /// The replication factor of the topics that the job creates. Default: the broker's.
    pub fn replication(mut self, factor: i16) -> Self {
        self.settings.replication = Some(factor);
        self
    }

    /// Configures the job's two group members: the one that reads the sources, and the one that reads
    /// the shuffles, if there are any.
    pub fn consumer(
        mut self,
        configure: impl Fn(GroupConsumerBuilder) -> GroupConsumerBuilder + Send + Sync + 'static,
    ) -> Self {
        self.settings.consumer.push(Arc::new(configure));
        self
    }

    /// Configures the producers of those two members.
    pub fn producer(
        mut self,
        configure: impl Fn(ProducerBuilder) -> ProducerBuilder + Send + Sync + 'static,
    ) -> Self {
        self.settings.producer.push(Arc::new(configure));
        self
    }

    /// The graph as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        self.graph.lock().mermaid()
    }
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.graph.lock().text())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("name", &self.settings.name)
            .finish_non_exhaustive()
    }
}
