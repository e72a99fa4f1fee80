//! What the typed jobs share: their flags, running until a signal, and reporting on standard error.

use std::io::{IsTerminal, stderr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use handover::stream::{BadRecords, Job, JobMonitor, RunningJob};
use handover::{Client, ClientBuilder, Consumer, Error, Event, Properties, Result, Start, Stop};
use humantime::parse_duration;
use serde_json::Value;

use super::{CLOSE_TIMEOUT, signal};

#[derive(Clone, clap::Args)]
pub struct JobArgs {
    /// Brokers, as HOST:PORT[,...]
    #[arg(long, required_unless_present = "properties")]
    pub bootstrap: Option<String>,
    /// A properties file, with the Java client's names or librdkafka's
    #[arg(short = 'F', long, value_name = "FILE")]
    pub properties: Option<PathBuf>,
    /// The job's name. Copies with the same name share the work
    #[arg(long)]
    pub app: String,
    /// The topic for results; created if it is missing
    #[arg(long)]
    pub output: String,
    /// Where this copy keeps its state
    #[arg(long)]
    pub state_dir: PathBuf,
    /// A topic for events that are left out, with headers for their origin and the reason
    #[arg(long, value_name = "TOPIC")]
    pub dead_letters: Option<String>,
    /// How long a caught-up partition may be quiet before time moves on without it
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub idle_timeout: Duration,
    /// The most copies that can hold state; fixed for the job's life
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..=32_768))]
    pub partitions: u32,
    /// How many threads may work at once [default: one for each core]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub threads: Option<u16>,
    /// How many other copies keep each task's state warm
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub standbys: u8,
    /// Stop at the input's end as of the job's first start, and close every window
    #[arg(long)]
    pub bounded: bool,
    /// Go on if input was deleted before it was read, though some results will be wrong
    #[arg(long)]
    pub accept_lost_input: bool,
}

impl JobArgs {
    /// An empty job, with this policy unless there are dead letters.
    pub fn job(&self, policy: BadRecords) -> Job {
        let mut job = Job::new(&self.app);
        if let Some(threads) = self.threads {
            job = job.threads(threads.into());
        }
        job.state_dir(&self.state_dir)
            .partitions(self.partitions)
            .standbys(self.standbys)
            .idle_timeout(self.idle_timeout)
            .bounded(self.bounded)
            .accept_lost_input(self.accept_lost_input)
            .bad_records(
                self.dead_letters
                    .clone()
                    .map_or(policy, BadRecords::DeadLetters),
            )
    }

    /// Until the job ends, or until Ctrl-C or SIGTERM. `started` sees it before it runs.
    pub async fn run(
        &self,
        job: Job,
        started: impl FnOnce(&RunningJob) -> Result<()>,
    ) -> Result<()> {
        let mut stop = tokio::spawn(signal());
        let start = async { job.start(&self.connect().await?).await };
        let mut job = tokio::select! {
            started = start => started?,
            _ = &mut stop => return Ok(()),
        };
        started(&job)?;
        let monitor = job.monitor();
        let ended = tokio::select! {
            ended = job.run() => ended,
            _ = stop => Ok(()),
            () = show_progress(&monitor) => Ok(()),
        };
        if stderr().is_terminal() {
            eprint!("\x1b[K");
        }
        let closed = job.close(CLOSE_TIMEOUT).await;
        ended?;
        // This loses nothing: the next owner redoes whatever a last commit left out.
        if let Err(error) = closed {
            eprintln!("while stopping: {error}");
        }
        let stats = monitor.stats();
        let (read, malformed) = (stats.read(), stats.malformed() + stats.failed());
        let (far_future, late) = (stats.far_future(), stats.late());
        eprintln!(
            "this copy read {read} events: {malformed} malformed, {far_future} far-future, {late} late"
        );
        Ok(())
    }

    async fn connect(&self) -> Result<Client> {
        let mut properties = self
            .properties
            .as_ref()
            .map_or(Ok(Properties::new()), Properties::load)?;
        if let Some(bootstrap) = &self.bootstrap {
            properties.set("bootstrap.servers", bootstrap);
        }
        // A short session moves a killed copy's work within seconds.
        if properties.get("session.timeout.ms").is_none() {
            properties.set("session.timeout.ms", "6000");
        }
        ClientBuilder::from_properties(&properties)?.connect().await
    }
}

/// Keeps a line up to date on a terminal. Never ends.
async fn show_progress(monitor: &JobMonitor) {
    while stderr().is_terminal() {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let (stats, tasks) = (monitor.stats(), monitor.tasks());
        let (read, written) = (stats.read(), stats.written());
        let (active, left) = (tasks.active(), tasks.restore_remaining());
        eprint!(
            "\x1b[K{read} events, {written} results; tasks {active:?}, {left} left to restore\r"
        );
    }
    std::future::pending().await
}

/// Runs the job, or with no arguments its demonstration. Warnings are on, and an error becomes a
/// message and a status.
pub async fn main<A: clap::Parser>(
    name: &str,
    demo: impl Future<Output = Result<()>>,
    run: impl AsyncFnOnce(&A) -> Result<()>,
) -> ExitCode {
    let logger = tracing_subscriber::fmt().with_writer(stderr);
    logger.with_max_level(tracing::Level::WARN).init();
    let ended = match std::env::args_os().len() {
        1 => demo.await,
        _ => run(&A::parse()).await,
    };
    let Err(error) = ended else {
        return ExitCode::SUCCESS;
    };
    eprintln!("{name}: {error}");
    ExitCode::FAILURE
}

/// All of a topic's JSON values.
pub async fn read_results(client: &Client, topic: &str) -> Result<Vec<Value>> {
    let mut consumer = Consumer::builder(client).build()?;
    consumer
        .assign_topic(topic, Start::Earliest, Stop::Latest)
        .await?;
    let mut results = Vec::new();
    loop {
        match consumer.poll().await? {
            Event::Records(batch) => {
                for record in &batch {
                    let value = serde_json::from_slice(record.value().unwrap_or_default());
                    results.push(value.map_err(Error::application)?);
                }
            }
            Event::Finished => return Ok(results),
            _ => {}
        }
    }
}
