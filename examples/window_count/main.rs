//! Counts JSON events per key in tumbling event-time windows, exactly once.

mod args;
#[path = "../common/mod.rs"]
mod common;
mod demo;
mod event;
mod http;

use std::net::SocketAddr;
use std::process::ExitCode;

use args::Args;
use event::key_and_time;
use handover::Error;
use handover::stream::{BadRecords, Job, Json, RunningJob, Text, Windows};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

#[derive(Serialize, Deserialize)]
struct Count {
    key: String,
    window_start: i64,
    count: u64,
}

fn window_count(args: &Args) -> Job {
    let job = args.job.job(BadRecords::Skip);
    let job = job.max_drift(args.max_drift).max_future(args.max_future);
    let fields = args.clone();
    job.source_with(&args.input, move |record| {
        key_and_time(record.value(), &fields)
    })
    .event_time(|(_, time)| *time, args.disorder)
    .map(|(key, _)| (key, ()))
    .keyed("shuffle")
    .window("windows", Windows::tumbling(args.window))
    .count()
    .map(|window| {
        let (key, window_start, count) = (window.key, window.start, window.value);
        (
            key.clone(),
            Count {
                key,
                window_start,
                count,
            },
        )
    })
    .sink_keyed(&args.job.output, Text, Json::new());
    job
}

async fn run(args: &Args) -> handover::Result<()> {
    let Some(listen) = &args.listen else {
        return args.job.run(window_count(args), |_| Ok(())).await;
    };
    let refuse = |why: String| Error::application(format!("cannot listen on {listen}: {why}"));
    let is_everywhere = listen
        .parse()
        .is_ok_and(|at: SocketAddr| at.ip().is_unspecified());
    if is_everywhere && args.advertise.is_none() {
        return Err(refuse(
            "the other copies could send nobody there; add --advertise HOST:PORT".into(),
        ));
    }
    let bound = TcpListener::bind(listen)
        .await
        .and_then(|to| Ok((to.local_addr()?, to)));
    let (bound, listener) = bound.map_err(|cause| refuse(cause.to_string()))?;
    let (host, _) = listen.rsplit_once(':').unwrap_or_default();
    let own = || format!("{host}:{}", bound.port());
    let address = args
        .advertise
        .as_ref()
        .map_or_else(own, ToString::to_string);
    eprintln!("listening on http://{address}/open/KEY");
    let serve = |job: &RunningJob| {
        tokio::spawn(http::serve(listener, job.windows("windows")?));
        Ok(())
    };
    args.job
        .run(window_count(args).address(address), serve)
        .await
}

#[tokio::main]
async fn main() -> ExitCode {
    common::job::main("window_count", demo::run(), run).await
}
