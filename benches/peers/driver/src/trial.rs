//! One scenario: its data, its interleaved rounds and the check of every run.

use std::path::Path;
use std::time::{Duration, Instant};

use handover::Isolation;
use protocol_tests::unique;
use workload::{Corpus, Fields, Result, Tally};

use crate::contender::{Client, Contender, Programs, Sample};
use crate::corpus;
use crate::kafka::Kafka;
use crate::scenario::{self, Kind, Route, Scenario};

/// How long a JVM repeats the job before it is measured, at scale 1.
const WARM_UP: Duration = Duration::from_millis(2500);
/// Batches in the topics that consumers read: about a thousand small records.
const FILL_BATCH_BYTES: usize = 120_000;
/// Well under what a broker accepts.
const FILL_REQUEST_BYTES: usize = 32 << 20;
/// A topic with more partitions takes too long to make afresh for every run.
const MAX_FRESH_PARTITIONS: usize = 100;

/// One client's runs of a scenario. It stops at its first failure.
pub struct Row {
    pub client: Client,
    pub samples: Vec<Sample>,
    pub failure: Option<String>,
}

pub struct Trial<'a> {
    kafka: &'a Kafka,
    programs: &'a Programs,
    scenario: &'a Scenario,
    job: Fields,
    corpus: Corpus,
    expected: Tally,
    /// The topic that outlives a run, if there is one.
    topic: Option<String>,
}

/// Gives the broker's compiler the produce and fetch paths before anyone is measured.
pub async fn warm_up(kafka: &Kafka, programs: &Programs, scale: f64) -> Result {
    let name = if kafka.suits(Route::Plain) {
        "consume-100b"
    } else {
        "consume-idle-broker"
    };
    for scenario in &scenario::select(&[name.into()], scale)? {
        for _ in 0..3 {
            Trial::prepare(kafka, programs, scenario)
                .await?
                .run(&[Client::Floor], 3, None)
                .await;
        }
    }
    Ok(())
}

impl<'a> Trial<'a> {
    pub async fn prepare(
        kafka: &'a Kafka,
        programs: &'a Programs,
        scenario: &'a Scenario,
    ) -> Result<Self> {
        // Where only each reader's first record is checked, all records are alike.
        let values = if scenario.kind == Kind::Stalled {
            1
        } else {
            corpus::BYTES / scenario.size
        };
        std::fs::write(
            kafka.file("corpus"),
            corpus::generate(scenario.size, values),
        )?;
        let job = scenario
            .job()
            .with("corpus", kafka.file("corpus").display());
        let corpus = Corpus::of(&job)?;
        let mut trial = Self {
            kafka,
            programs,
            scenario,
            job,
            corpus,
            expected: Tally::default(),
            topic: None,
        };
        if matches!(scenario.kind, Kind::Produce | Kind::Latency | Kind::Idle) {
            trial.expected = trial.tally(scenario.count, 1);
            if scenario.partitions > MAX_FRESH_PARTITIONS {
                trial.topic = Some(kafka.topic(scenario.partitions).await);
            }
        } else {
            trial.fill().await?;
        }
        Ok(trial)
    }

    /// Writes the topic that every run reads. Of several brokers, the last gets nothing.
    async fn fill(&mut self) -> Result {
        let topic = self.kafka.topic(self.scenario.partitions).await;
        let busy = (self.kafka.brokers - 1).max(1);
        let (count, partitions) = (
            self.scenario.count / busy,
            self.scenario.partitions / self.kafka.brokers,
        );
        for broker in 0..busy {
            let job = (self.job.clone())
                .with("mode", "produce")
                .with(
                    "bootstrap",
                    self.kafka.cluster.address(broker as i32 + 1, "DIRECT"),
                )
                .with("topic", &topic)
                .with("first", broker * partitions)
                .with("partitions", partitions)
                .with("count", count)
                .with("batch", FILL_BATCH_BYTES)
                .with(
                    "request",
                    (FILL_BATCH_BYTES * partitions).min(FILL_REQUEST_BYTES),
                );
            self.floor(&job).await?;
        }
        (self.expected, self.topic) = (self.tally(count, busy), Some(topic));
        Ok(())
    }

    pub async fn run(self, clients: &[Client], rounds: u16, profile: Option<&Path>) -> Vec<Row> {
        let entered = clients
            .iter()
            .filter(|client| self.scenario.is_run_by(**client));
        let mut rows: Vec<_> = entered
            .map(|&client| Row {
                client,
                samples: Vec::new(),
                failure: None,
            })
            .collect();
        let mut jvm = None;
        // Whoever came first would otherwise wait for the broker to compile this scenario's paths.
        // For small requests that takes some 30 s, in which the broker's compiler makes the latency's tail.
        // A failure here shows again in the rounds.
        let turns = if self.scenario.kind == Kind::Latency {
            20
        } else {
            1
        };
        for row in rows.iter().cycle().take(turns) {
            let _ = self.take_turn(row.client, &mut jvm, None).await;
        }
        for round in 0..usize::from(rounds) {
            // Each round starts with another client, so that none always follows the same one.
            for turn in 0..rows.len() {
                let index = (round + turn) % rows.len();
                let row = &mut rows[index];
                if row.failure.is_none() {
                    match self.take_turn(row.client, &mut jvm, profile).await {
                        Ok(sample) => row.samples.push(sample),
                        Err(error) => {
                            eprintln!("         {} failed: {error}", row.client.name());
                            row.failure = Some(error.to_string());
                        }
                    }
                }
            }
        }
        if let Some(topic) = &self.topic {
            self.kafka.cluster.delete_topic(topic).await;
        }
        rows
    }

    /// Every run gets a new process, except that one warm JVM serves all rounds.
    async fn take_turn(
        &self,
        client: Client,
        jvm: &mut Option<Contender>,
        profile: Option<&Path>,
    ) -> Result<Sample> {
        if client != Client::Java {
            let profile = profile.filter(|_| client == Client::Handover);
            return self
                .run_once(&mut self.programs.start(client)?, profile)
                .await;
        }
        let mut java = match jvm.take() {
            Some(warm) => warm,
            None => {
                let (mut cold, began) = (self.programs.start(client)?, Instant::now());
                while began.elapsed() < WARM_UP.mul_f64(self.scenario.scale.min(1.0)) {
                    self.run_once(&mut cold, None).await?;
                }
                cold
            }
        };
        let sample = self.run_once(&mut java, None).await?;
        *jvm = Some(java);
        Ok(sample)
    }

    async fn run_once(&self, contender: &mut Contender, profile: Option<&Path>) -> Result<Sample> {
        let Scenario {
            kind,
            route,
            partitions,
            ..
        } = *self.scenario;
        let fresh = if self.topic.is_none() || kind == Kind::Transform {
            Some(self.kafka.topic(partitions).await)
        } else {
            None
        };
        let topic = self.topic.as_ref().or(fresh.as_ref()).ok_or("no topic")?;
        let written = fresh.as_ref().unwrap_or(topic);
        let mut job = self
            .kafka
            .aim(self.job.clone(), route)
            .with("topic", topic)
            .with("output", written);
        if matches!(kind, Kind::Group | Kind::Transform) {
            job = job.with("group", unique("bench"));
        }
        if kind == Kind::Queue {
            job = job.with("group", self.kafka.share_group().await?);
        }
        let checked = async {
            let before = self
                .kafka
                .cluster
                .end_offsets(written, Isolation::ReadUncommitted)
                .await;
            let mut sample = contender.run(&job, self.deadline(), profile).await?;
            if route == Route::Far {
                // The relay makes every byte cross loopback twice.
                sample.wire_bytes /= 2.0;
            }
            self.check(&sample.findings, written, &before)
                .await
                .map(|()| sample)
        };
        let checked = checked.await;
        if let Some(topic) = &fresh {
            self.kafka.cluster.delete_topic(topic).await;
        }
        checked
    }

    /// Holds what a client read, and what the broker has of what it wrote, against the corpus.
    async fn check(&self, findings: &Fields, written: &str, from: &[i64]) -> Result {
        match self.scenario.kind {
            Kind::Produce => {}
            Kind::Stalled | Kind::LongPoll => compare(
                "read",
                findings,
                self.tally(1, findings.list::<u64>("first").len().max(1)),
            )?,
            _ => compare("read", findings, self.expected)?,
        }
        if matches!(self.scenario.kind, Kind::Produce | Kind::Transform) {
            let job = self
                .kafka
                .aim(self.job.clone(), Route::Plain)
                .with("mode", "consume")
                .with("topic", written)
                .with_list("offsets", from);
            let read_back = self.floor(&job).await;
            let read_back =
                read_back.map_err(|error| format!("reading its output back: {error}"))?;
            compare("wrote", &read_back.findings, self.expected)?;
        }
        Ok(())
    }

    async fn floor(&self, job: &Fields) -> Result<Sample> {
        self.programs
            .start(Client::Floor)?
            .run(job, 3 * self.deadline(), None)
            .await
    }

    fn deadline(&self) -> Duration {
        Duration::from_secs(45).mul_f64(self.scenario.scale.max(1.0))
    }

    /// The corpus's first `count` records, `times` over.
    fn tally(&self, count: usize, times: usize) -> Tally {
        let mut tally = Tally::default();
        for (key, value) in (0..times).flat_map(|_| self.corpus.records(0..count)) {
            tally.add(key, value);
        }
        tally
    }
}

fn compare(verb: &str, findings: &Fields, expected: Tally) -> Result {
    match (findings.get("count"), findings.get("checksum")) {
        (count, checksum) if Tally { count, checksum } == expected => Ok(()),
        (count, _) if count == expected.count => {
            Err(format!("it {verb} records with the wrong checksum").into())
        }
        (count, _) => {
            Err(format!("it {verb} {count} records instead of {}", expected.count).into())
        }
    }
}
