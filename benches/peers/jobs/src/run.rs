//! One process of one engine, watched from outside.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use handover::{Batch, Consumer, Event, Start, Stop};
use nix::time::ClockId;
use nix::unistd::Pid;
use protocol_tests::{PATIENCE, Process, unique};
use tempfile::TempDir;
use workload::Result;

use crate::broker::{Broker, Segments};
use crate::engines::{Places, Program, Settings};
use crate::works::Work;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// What to run, and how.
pub struct Plan<'a> {
    pub broker: &'a Broker,
    pub program: &'a Program,
    pub work: Work,
    pub settings: Settings,
    pub limit: Duration,
    pub profile: Option<PathBuf>,
}

/// The time limit passed, with no wrong result so far.
#[derive(Debug)]
pub struct Overtime {
    pub seconds: u64,
    seen: usize,
    due: usize,
}

impl fmt::Display for Overtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, seen, due } = self;
        write!(f, "over {seconds} s, with {seen} of {due} results")
    }
}

impl std::error::Error for Overtime {}

/// Since the start of the process.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_rss_bytes: f64,
    /// In all the job's topics, the results included.
    pub kafka_bytes: f64,
}

/// Results, and when the reader got them.
pub struct Seen {
    pub batch: Batch,
    pub at: Instant,
}

pub struct Run<'a> {
    plan: &'a Plan<'a>,
    app: String,
    process: Process,
    perf: Option<Process>,
    _state: TempDir,
    reader: Consumer,
    began: Instant,
    looked: Instant,
    segments: Segments,
    /// They are checked afterwards, so that the reader takes no core from the engine.
    results: Vec<Seen>,
    count: usize,
}

impl<'a> Run<'a> {
    pub async fn start(plan: &'a Plan<'a>, input: &str) -> Result<Self> {
        let Broker { kafka, client } = plan.broker;
        let (app, state) = (unique("job"), tempfile::tempdir()?);
        let output = format!("{app}-results");
        kafka.create_topic(&output, 1, &[]).await;
        let mut reader = Consumer::builder(client).build()?;
        reader
            .assign_topic(&output, Start::Earliest, Stop::Never)
            .await?;
        let places = Places {
            bootstrap: &kafka.direct_bootstrap(),
            app: &app,
            input,
            output: &output,
            state: state.path(),
        };
        let began = Instant::now();
        let process = Process::spawn(&plan.program.command(plan.work, plan.settings, &places));
        let perf = plan.profile.as_ref().map(|file| {
            let mut perf = Command::new("perf");
            perf.args([
                "record",
                "-g",
                "--quiet",
                "--pid",
                &process.id().to_string(),
            ]);
            Process::spawn(perf.arg("--output").arg(file))
        });
        Ok(Self {
            plan,
            app,
            process,
            perf,
            _state: state,
            reader,
            began,
            looked: began,
            segments: Segments::default(),
            results: Vec::new(),
            count: 0,
        })
    }

    /// Reads until so many results are committed.
    pub async fn await_results(&mut self, due: usize) -> Result {
        while self.count < due {
            self.read(LOOK_EVERY).await?;
            if self.count < due && self.began.elapsed() > self.plan.limit {
                let (seconds, seen) = (self.plan.limit.as_secs(), self.count);
                return Err(Overtime { seconds, seen, due }.into());
            }
            if self.looked.elapsed() >= LOOK_EVERY {
                self.look()?;
            }
        }
        Ok(())
    }

    async fn read(&mut self, wait: Duration) -> Result {
        let event = tokio::time::timeout(wait, self.reader.poll()).await;
        if let Some(Event::Records(batch)) = event.ok().transpose()? {
            self.count += batch.len();
            let at = Instant::now();
            self.results.push(Seen { batch, at });
        }
        Ok(())
    }

    fn look(&mut self) -> Result {
        if let Some(status) = self.process.status() {
            return Err(format!("it ended with {status}: {}", self.process.stderr()).into());
        }
        self.looked = Instant::now();
        self.segments.look(self.plan.broker, &self.app)
    }

    pub fn cost(&mut self) -> Result<Cost> {
        let (wall, id) = (self.began.elapsed(), self.process.id());
        let cpu = ClockId::pid_cpu_clock_id(Pid::from_raw(id as i32))?.now()?;
        self.look()?;
        Ok(Cost {
            wall_seconds: wall.as_secs_f64(),
            cpu_seconds: Duration::from(cpu).as_secs_f64(),
            peak_rss_bytes: 1024.0
                * workload::number_after("VmHWM:", &format!("/proc/{id}/status"))?,
            kafka_bytes: self.segments.bytes() as f64,
        })
    }

    /// Ends the process, deletes its topics, and returns what it committed.
    pub async fn finish(mut self) -> Result<Vec<Seen>> {
        // A result too many may come with the next commit.
        let end = Instant::now()
            + self.plan.program.engine.commit_interval(self.plan.work)
            + LOOK_EVERY / 4;
        while let Some(wait) = end.checked_duration_since(Instant::now()) {
            self.read(wait).await?;
        }
        self.process.kill();
        drop(self.reader);
        self.plan.broker.delete_topics(&self.app).await?;
        if let Some(perf) = self.perf {
            // It ends by itself when the process does.
            let ended = perf.wait(PATIENCE).await;
            if !ended.status.success() {
                return Err(format!("perf failed: {}", ended.stderr).into());
            }
        }
        Ok(self.results)
    }
}
