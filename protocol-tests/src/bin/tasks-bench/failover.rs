//! How long a job with much state pauses when a copy joins, and when one is killed, beside Kafka Streams.
//!
//! Probes keep asking for rows of every task. A phase's pause is the longest that one of its probes took.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use handover::stream::{Job, Raw, Text, Trigger};
use handover::{Admin, Client, Consumer, Event, Message, Producer, Result, Start, Stop, Topic};
use parking_lot::Mutex;
use protocol_tests::{Cluster, Process, compile_java, eventually, maven_classpath, unique};
use tokio::time::sleep;

use crate::rebalance::LONG;

const TASKS: usize = 6;
const SESSION: Duration = Duration::from_secs(6);
const ROW_BYTES: usize = 1000;
/// Enough to reach every partition, under either engine's hash.
const PROBED_KEYS: usize = 60;
/// How long things are watched after a change has taken effect.
const AFTERMATH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Copy {
    bootstrap: String,
    app: String,
    state_dir: PathBuf,
    standbys: u8,
}

impl Copy {
    /// It stores long values, and answers a short one with its key's length.
    pub async fn run(self) -> Result<()> {
        let job = Job::new(&self.app)
            .state_dir(self.state_dir)
            .standbys(self.standbys);
        let job = job.consumer(|consumer| consumer.session_timeout(SESSION));
        job.keyed_source(&format!("{}-in", self.app), Text, Raw)
            .flat_map(|(key, value)| Some((key, value?)))
            .keyed("keys")
            .process("rows", |trigger, row, key| {
                match trigger {
                    Trigger::Value(value) if value.len() > 100 => *row = Some(value),
                    Trigger::Value(probe) => {
                        let length = row.as_ref().map_or(0, |row| row.len());
                        key.emit(format!("{} {length}", str::from_utf8(&probe)?));
                    }
                    Trigger::Timer(..) => {}
                }
                Ok(())
            })
            .sink(&format!("{}-out", self.app), Text);
        job.run(&Client::connect(self.bootstrap).await?)
            .await
            .map(drop)
    }
}

/// When each was sent, and how long it took.
#[derive(Default)]
struct Probes(Mutex<Vec<(Instant, Option<Duration>)>>);

impl Probes {
    async fn send(&self, input: &Topic) -> Result<()> {
        let mut ticks = tokio::time::interval(Duration::from_millis(20));
        loop {
            ticks.tick().await;
            for key in 0..PROBED_KEYS {
                let number = self.0.lock().len().to_string();
                self.0.lock().push((Instant::now(), None));
                input
                    .send(Message::new().key(&key.to_string()).value(&number))
                    .await?;
            }
        }
    }

    async fn receive(&self, client: &Client, output: &str) -> Result<()> {
        let mut reader = Consumer::builder(client).build()?;
        reader
            .assign_topic(output, Start::Earliest, Stop::Never)
            .await?;
        loop {
            let Event::Records(batch) = reader.poll().await? else {
                continue;
            };
            for record in &batch {
                let text = String::from_utf8_lossy(record.value().unwrap_or_default());
                let number = text
                    .strip_suffix(&format!(" {ROW_BYTES}"))
                    .and_then(|n| n.parse::<usize>().ok());
                let (sent, took) = &mut self.0.lock()[number.expect("a probe finds its row")];
                assert!(took.replace(sent.elapsed()).is_none(), "{text} came twice");
            }
        }
    }

    /// Waits for all that were sent from `since` until now, and gives the longest time.
    async fn pause(&self, since: Instant) -> Duration {
        let first = self.0.lock().partition_point(|(sent, _)| *sent < since);
        let last = self.0.lock().len();
        let times = || Option::<Vec<_>>::from_iter(self.0.lock()[first..last].iter().map(|p| p.1));
        eventually(LONG, async || times().is_some()).await;
        times().into_iter().flatten().max().unwrap_or_default()
    }
}

pub async fn measure(
    kafka: &Cluster,
    client: &Client,
    megabytes: usize,
    standbys: u8,
) -> Result<()> {
    let jars = [
        "org.apache.kafka:kafka-streams:4.4.0",
        "org.slf4j:slf4j-nop:1.7.36",
    ];
    let jars = maven_classpath(&jars).await;
    let classes = compile_java(
        &[("Rows.java", include_str!("../../../java/Rows.java"))],
        &jars,
    )
    .await;
    println!(
        "| Engine | At rest | Scaling out | Until the work is shared | After a kill |\n|---|---|---|---|---|"
    );
    for is_peer in [false, true] {
        let app = unique("bench");
        let start = |state: &Path| {
            let mut command = Command::new(std::env::current_exe().expect("this program"));
            command.arg("copy");
            if is_peer {
                command = Command::new("java");
                command.arg(format!("-Djava.io.tmpdir={}", state.display()));
                let classpath = format!("{jars}:{}", classes.display());
                command.args(["-XX:+UseParallelGC", "-Xmx2g", "-cp", &classpath, "Rows"]);
            }
            command
                .args([&kafka.direct_bootstrap(), &app])
                .arg(state)
                .arg(standbys.to_string());
            Process::spawn(command.args(is_peer.then(|| SESSION.as_millis().to_string())))
        };
        let [rest, joining, shared, killed] = run(kafka, client, &app, megabytes, start).await?;
        let engine = if is_peer { "Kafka Streams" } else { "handover" };
        println!("| {engine} | {rest:.2?} | {joining:.2?} | {shared:.0?} | {killed:.2?} |");
    }
    Ok(())
}

async fn run(
    kafka: &Cluster,
    client: &Client,
    app: &str,
    megabytes: usize,
    start: impl Fn(&Path) -> Process,
) -> Result<[Duration; 4]> {
    let (input, output) = (format!("{app}-in"), format!("{app}-out"));
    kafka.create_topic(&input, TASKS as i32, &[]).await;
    kafka.create_topic(&output, 1, &[]).await;
    let (producer, admin) = (Producer::builder(client).build()?, Admin::new(client));
    let (input, mut row) = (producer.topic(&input).await?, [0; ROW_BYTES]);
    for key in 0..megabytes * 1_000_000 / ROW_BYTES {
        fastrand::fill(&mut row);
        input
            .send(Message::new().key(&key.to_string()).value(&row))
            .await?;
    }
    let states = [(); 2].map(|()| tempfile::tempdir().expect("a temporary directory"));
    let (first, probes) = (start(states[0].path()), Probes::default());
    let settle = async |since| {
        sleep(AFTERMATH).await;
        probes.pause(since).await
    };
    let phases = async {
        // The probes stand behind the rows in the input.
        while settle(Instant::now()).await > AFTERMATH / 2 {}
        let rest = settle(Instant::now()).await;

        let (began, second) = (Instant::now(), start(states[1].path()));
        eventually(LONG, async || {
            let group = admin.describe_group(app).await;
            let members = group.iter().flat_map(|group| group.members());
            members
                .filter(|member| member.assignment().len() == TASKS / 2)
                .count()
                == 2
        })
        .await;
        let shared = began.elapsed();
        let joining = settle(began).await;

        sleep(AFTERMATH).await;
        let began = Instant::now() - Duration::from_secs(1);
        first.kill();
        sleep(SESSION).await;
        let killed = settle(began).await;
        drop(second);
        [rest, joining, shared, killed]
    };
    tokio::select! {
        pauses = phases => Ok(pauses),
        Err(error) = probes.send(&input) => Err(error),
        Err(error) = probes.receive(client, &output) => Err(error),
    }
}
