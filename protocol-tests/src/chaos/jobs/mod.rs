//! Three copies of `window_count` on three real brokers under seeded faults, judged by an independent count.

mod copies;
mod events;
mod nemesis;
mod queries;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use fastrand::Rng;
use handover::Isolation;

use self::copies::{COPIES, Copies};
use self::events::Events;
use self::nemesis::Nemesis;
pub use self::nemesis::Trouble;
use self::queries::Queries;
use super::{PARTITIONS, WindowCount, deal};
use crate::wait::Pace;
use crate::{Cluster, ClusterBuilder, PATIENCE};

/// What a run does.
#[derive(Clone, Copy, Debug)]
pub struct Plan<'a> {
    /// Decides the events, and the order, targets and lengths of the faults.
    pub seed: u64,
    /// Dealt like a deck of cards, which is shuffled again when it runs out.
    pub troubles: &'a [Trouble],
    /// How many faults.
    pub faults: usize,
}

/// What came of a run.
#[derive(Debug, Default)]
pub struct Report {
    /// The plan's seed.
    pub seed: u64,
    /// How often each kind of fault was caused.
    pub faults: BTreeMap<Trouble, usize>,
    /// Events that were written.
    pub events: u64,
    /// The windows that they fall in.
    pub windows: usize,
    /// Queries that were answered.
    pub answers: usize,
    /// Windows that came with the wrong count, more than once, too soon or never.
    pub wrong: Vec<String>,
    /// Copies that exited by themselves or stopped badly, wrong answers to queries, and hangs.
    pub anomalies: Vec<String>,
    /// How long it took.
    pub elapsed: Duration,
}

impl Report {
    /// Whether every promise was kept.
    pub fn is_clean(&self) -> bool {
        self.wrong.is_empty() && self.anomalies.is_empty()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: usize = self.faults.values().sum();
        writeln!(f, "seed {}, {} s", self.seed, self.elapsed.as_secs())?;
        writeln!(f, "{faults} faults: {:?}", self.faults)?;
        writeln!(f, "{} events in {} windows", self.events, self.windows)?;
        writeln!(f, "{} queries answered", self.answers)?;
        let first = &self.wrong[..self.wrong.len().min(10)];
        writeln!(f, "{} wrong windows {first:?}", self.wrong.len())?;
        write!(f, "{} anomalies", self.anomalies.len())?;
        self.anomalies.iter().try_for_each(|a| write!(f, "\n{a}"))
    }
}

/// The cluster that [`run`] needs.
pub fn cluster(builder: ClusterBuilder) -> ClusterBuilder {
    super::cluster(builder)
        .property("default.replication.factor", 3)
        .property("offsets.retention.check.interval.ms", 300)
        // A quota is measured over two seconds, not eleven, so it bites and lets go within one fault.
        .property("quota.window.num", 2)
}

/// Carries out the plan on a new application, and prints each fault as it begins.
/// It stops at the first anomaly.
pub async fn run(kafka: &Cluster, plan: Plan<'_>) -> Report {
    println!("seed {}", plan.seed);
    let mut rng = Rng::with_seed(plan.seed);
    let job = WindowCount::new(kafka, PARTITIONS).await;
    let (events, copies) = (Events::new(&job, rng.fork()), Copies::start(&job).await);
    let (queries, asking, began) = (Queries::new(&job, &copies), rng.fork(), Instant::now());
    let mut report = Report {
        seed: plan.seed,
        ..Report::default()
    };
    let mut nemesis = Nemesis {
        kafka,
        job: &job,
        events: &events,
        copies: &copies,
        rng,
    };

    let faults = async {
        recover(kafka, &job, &queries).await?;
        let mut deck = Vec::new();
        for number in 1..=plan.faults {
            let trouble = deal(&mut deck, plan.troubles, &mut nemesis.rng);
            let (second, hour) = (began.elapsed().as_secs(), events.hour());
            println!("{second:4} s, hour {hour:5}, fault {number}: {trouble:?}");
            *report.faults.entry(trouble).or_default() += 1;
            nemesis.cause(trouble).await?;
            recover(kafka, &job, &queries).await?;
        }
        let end = events.finish().await;
        let closed = job.closes_before(end).await;
        copies.stop_all().await?;
        report.wrong = job.differences(end).await;
        (closed.then_some(())).ok_or_else(|| "the last windows did not close".to_owned())
    };
    let outcome = tokio::select! {
        outcome = faults => outcome,
        exit = copies.unbidden_exit() => Err(exit),
        wrong = queries.flow(asking) => Err(wrong),
        never = events.flow() => match never {},
    };
    if let Err(anomaly) = outcome {
        report.anomalies.push(anomaly + &copies.last_words());
    }
    (report.events, report.windows) = job.written();
    (report.answers, report.elapsed) = (queries.answers(), began.elapsed());
    report
}

/// Waits until each half has committed the input that it has now, and every copy has work and answers,
/// so that the next fault meets a job in full flow.
async fn recover(
    kafka: &Cluster,
    job: &WindowCount<'_>,
    queries: &Queries<'_>,
) -> Result<(), String> {
    let mut awaited = String::new();
    let recovered = async {
        for (group, topic) in job.groups() {
            awaited = format!("group {group} did not catch up");
            let ends = kafka.end_offsets(&topic, Isolation::ReadUncommitted).await;
            let mut pace = Pace::new(Duration::MAX);
            loop {
                let committed = kafka.committed(&group, &topic).await;
                let at = |partition| committed.get(&partition).map_or(0, |(at, _)| *at);
                if (0..)
                    .zip(&ends)
                    .all(|(partition, end)| at(partition) >= *end)
                {
                    break;
                }
                pace.wait("a commit").await;
            }
        }
        awaited = "the copies did not share the work".into();
        job.await_shared(COPIES).await;
        awaited = "some key had no answer".into();
        queries.await_answers().await
    };
    let outcome = tokio::time::timeout(PATIENCE, recovered).await;
    outcome.map_err(|_| format!("after {PATIENCE:?}, {awaited}"))?
}
