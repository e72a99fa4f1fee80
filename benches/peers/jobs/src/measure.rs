//! One run of one engine, watched from outside.

use std::time::{Duration, Instant};

use handover::{Client, Consumer, Event, Start, Stop};
use nix::time::ClockId;
use nix::unistd::Pid;
use protocol_tests::{Cluster, unique};
use workload::Result;

use crate::engines::{Places, Program};
use crate::events::Events;

const DEADLINE: Duration = Duration::from_secs(1800);

/// From the start of the process until a `read_committed` reader has every result.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_rss_bytes: f64,
    /// In all the job's topics, the results included.
    pub kafka_bytes: f64,
}

pub async fn measure(
    kafka: &Cluster,
    client: &Client,
    program: &Program,
    events: &Events,
) -> Result<Cost> {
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
        input: &events.topic,
        output: &output,
        state: state.path(),
    };
    let (began, process) = (Instant::now(), program.start(&places));
    // The results are checked afterwards, so that the reader takes no core from the engine.
    let (mut results, mut count) = (Vec::new(), 0);
    while count < events.windows() {
        match tokio::time::timeout(Duration::from_secs(1), reader.poll())
            .await
            .ok()
            .transpose()?
        {
            Some(Event::Records(batch)) => {
                count += batch.len();
                results.push(batch);
            }
            None if process.status().is_some() || began.elapsed() > DEADLINE => {
                return Err(format!(
                    "it ended or ran out of time after {count} results: {}",
                    process.stderr()
                )
                .into());
            }
            _ => {}
        }
    }
    let cost = Cost {
        wall_seconds: began.elapsed().as_secs_f64(),
        cpu_seconds: Duration::from(
            ClockId::pid_cpu_clock_id(Pid::from_raw(process.id() as i32))?.now()?,
        )
        .as_secs_f64(),
        peak_rss_bytes: 1024.0
            * workload::number_after("VmHWM:", &format!("/proc/{}/status", process.id()))?,
        kafka_bytes: log_bytes(kafka, &app)?,
    };
    process.kill();
    events.check(&results).map(|()| cost)
}

fn log_bytes(kafka: &Cluster, app: &str) -> Result<f64> {
    let mut bytes = 0;
    for partition in kafka.data_dir(1).read_dir()?.flatten() {
        if partition.file_name().to_string_lossy().starts_with(app) {
            let files = partition.path().read_dir()?.flatten();
            let segments = files.filter(|file| {
                file.path()
                    .extension()
                    .is_some_and(|ending| ending == "log")
            });
            bytes += segments
                .filter_map(|file| Some(file.metadata().ok()?.len()))
                .sum::<u64>();
        }
    }
    Ok(bytes as f64)
}
