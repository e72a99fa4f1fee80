//! Writers and readers on three real brokers under seeded faults, judged by the history checker.
//! [`jobs`] does the same to a stateful job.

pub mod jobs;
mod nemesis;
mod window_count;
mod workload;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use fastrand::Rng;
use handover::Isolation;
use tokio::task::JoinSet;

use self::nemesis::Nemesis;
pub use self::nemesis::Trouble;
pub use self::window_count::{HOUR, WindowCount};
use self::workload::Workload;
use crate::history::{Anomaly, Decision, History, Id, Outcome, Place};
use crate::{Cluster, ClusterBuilder, PATIENCE, Process, unique};

const PARTITIONS: i32 = 6;
/// How long the controller takes to give up on a broker.
const SESSION_TIMEOUT: Duration = Duration::from_secs(3);

/// What a run does.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    /// Decides the order, targets and lengths of the faults.
    pub seed: u64,
    /// Dealt like a deck of cards, which is shuffled again when it runs out.
    pub troubles: &'a [Trouble],
    /// How many faults.
    pub faults: usize,
    /// The least number of records to have acknowledged.
    pub records: usize,
    /// Whether the writers are idempotent.
    pub idempotence: bool,
}

/// What came of a run.
#[derive(Debug, Default)]
pub struct Report {
    /// The plan's seed.
    pub seed: u64,
    /// How often each kind of fault was caused.
    pub faults: BTreeMap<Trouble, usize>,
    /// Sends that were acknowledged.
    pub acknowledged: usize,
    /// Sends that failed for certain.
    pub failed: usize,
    /// Sends whose outcome was reported as unknown.
    pub unknown: usize,
    /// Transactions that were committed.
    pub committed: usize,
    /// Transactions that were aborted.
    pub aborted: usize,
    /// Records that librdkafka found in the topic afterwards.
    pub logged: usize,
    /// What the checker found.
    pub anomalies: Vec<Anomaly>,
    /// Hangs, resets and errors that no fault excuses.
    pub complaints: Vec<String>,
    /// How long it took.
    pub elapsed: Duration,
}

impl Report {
    /// Whether every promise was kept.
    pub fn is_clean(&self) -> bool {
        self.anomalies.is_empty() && self.complaints.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: usize = self.faults.values().sum();
        writeln!(f, "seed {}, {} s", self.seed, self.elapsed.as_secs())?;
        writeln!(f, "{faults} faults: {:?}", self.faults)?;
        let Self {
            acknowledged,
            failed,
            unknown,
            committed,
            aborted,
            logged,
            ..
        } = self;
        writeln!(
            f,
            "sends: {acknowledged} acknowledged, {failed} failed, {unknown} unknown"
        )?;
        writeln!(f, "transactions: {committed} committed, {aborted} aborted")?;
        writeln!(f, "{logged} records in the log")?;
        let first = &self.anomalies[..self.anomalies.len().min(10)];
        writeln!(f, "{} anomalies {first:?}", self.anomalies.len())?;
        let first = &self.complaints[..self.complaints.len().min(10)];
        write!(f, "{} complaints {first:?}", self.complaints.len())
    }
}

/// The cluster that [`run`] needs.
pub fn cluster(builder: ClusterBuilder) -> ClusterBuilder {
    builder
        .brokers(3)
        .racks()
        .property("min.insync.replicas", 2)
        .property("broker.session.timeout.ms", SESSION_TIMEOUT.as_millis())
}

/// Carries out the plan on a new topic, and prints each fault as it begins.
pub async fn run(kafka: &Cluster, plan: Plan<'_>) -> Report {
    println!("seed {}", plan.seed);
    let began = Instant::now();
    let (topic, clients) = (kafka.topic(PARTITIONS).await, unique("chaos"));
    let mut tasks = JoinSet::new();
    let workload = Workload::start(kafka, plan, &topic, &clients, &mut tasks).await;
    let mut report = Report {
        seed: plan.seed,
        ..Report::default()
    };

    let rng = Rng::with_seed(plan.seed);
    let mut nemesis = Nemesis {
        kafka,
        topic: &topic,
        clients: &clients,
        rng,
    };
    let mut deck = Vec::new();
    for number in 1..=plan.faults {
        let trouble = deal(&mut deck, plan.troubles, &mut nemesis.rng);
        let (second, acknowledged) = (
            began.elapsed().as_secs(),
            workload.acknowledged.load(SeqCst),
        );
        println!("{second:4} s {acknowledged:9} records, fault {number}: {trouble:?}");
        workload.faults_begun.store(number, SeqCst);
        nemesis.cause(trouble).await;
        *report.faults.entry(trouble).or_default() += 1;
    }

    workload.healed.store(true, SeqCst);
    if !finish(kafka, &workload, tasks).await {
        workload.complain("the clients hung");
    }
    let mut history = std::mem::take(&mut *workload.history.lock());
    report.logged = read_back(kafka, &topic, &mut history).await;
    for (_, outcome) in history.outcomes() {
        report.acknowledged += usize::from(matches!(outcome, Outcome::Acknowledged(_)));
        report.failed += usize::from(outcome == Outcome::Failed);
        report.unknown += usize::from(outcome == Outcome::Unknown);
    }
    report.committed = history
        .decisions()
        .filter(|d| *d == Decision::Committed)
        .count();
    report.aborted = history
        .decisions()
        .filter(|d| *d == Decision::Aborted)
        .count();
    report.anomalies = history.check();
    report.complaints = workload.complaints.lock().clone();
    report.elapsed = began.elapsed();
    report
}

/// The deck's next card. An empty deck is first filled with all the cards, and shuffled.
fn deal<T: Copy>(deck: &mut Vec<T>, cards: &[T], rng: &mut Rng) -> T {
    if deck.is_empty() {
        deck.extend(cards);
        rng.shuffle(deck);
    }
    deck.pop().expect("at least one kind of trouble")
}

/// Lets the writers end and the readers catch up. False if they stop making progress first.
async fn finish(kafka: &Cluster, workload: &Arc<Workload>, mut tasks: JoinSet<()>) -> bool {
    let mut progress = (0, Instant::now());
    while !tasks.is_empty() {
        while let Some(ended) = tasks.try_join_next() {
            ended.expect("a client task panicked");
        }
        if workload.writing.load(SeqCst) == 0 && workload.ends.get().is_none() {
            let ends = kafka
                .end_offsets(&workload.topic, Isolation::ReadUncommitted)
                .await;
            // Until they agree, a transaction's markers are still on their way.
            if ends
                == kafka
                    .end_offsets(&workload.topic, Isolation::ReadCommitted)
                    .await
            {
                workload.ends.get_or_init(|| ends);
            }
        }
        let done = workload.acknowledged.load(SeqCst) + workload.read.load(SeqCst);
        if done > progress.0 {
            progress = (done, Instant::now());
        } else if progress.1.elapsed() > PATIENCE {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    true
}

/// Asks librdkafka what the topic holds, so that the client under test is not its own witness.
async fn read_back(kafka: &Cluster, topic: &str, history: &mut History) -> usize {
    let mut count = 0;
    for partition in 0..PARTITIONS {
        let mut kcat = kafka.kcat();
        kcat.args(["-C", "-e", "-t", topic, "-p", &partition.to_string()]);
        kcat.args(["-f", "%o %s\n", "-X", "isolation.level=read_committed"]);
        kcat.args([
            "-X",
            "fetch.wait.max.ms=10",
            "-X",
            "queued.min.messages=5000000",
        ]);
        for line in Process::run_tool(&kcat).await.lines() {
            let (offset, value) = line.split_once(' ').expect("an offset and a value");
            let place = Place::new(partition, offset.parse().expect("an offset"));
            history.logged(
                place,
                Id::parse(value.as_bytes()).expect("a record of this run"),
            );
            count += 1;
        }
    }
    count
}
