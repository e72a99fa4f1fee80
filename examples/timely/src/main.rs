//! Numbers each key's records in order of their timestamps, exactly once, in timely dataflow.
//!
//! Timely moves the data and says when an epoch is over. handover's enumerator, aligned source and
//! two-phase sink do the rest. `README.md` says how to run it.

mod args;
mod checkpoint;
mod dataflow;
mod mail;
mod numbering;
mod worker;

use std::fmt::Display;
use std::{panic, process};

use clap::Parser;
use handover::align::Aligner;
use handover::{BoxError, Client, block_on};
use timely::{CommunicationConfig, Config, WorkerConfig};

use self::args::Args;
use self::checkpoint::Store;
use self::worker::Job;

type Result<T> = std::result::Result<T, BoxError>;

/// Every failure ends the process at once, and with it the others. A worker that merely returned
/// would close its inputs, and timely would take its unfinished epoch for complete.
fn fail(error: impl Display) -> ! {
    eprintln!("error: {error}");
    process::exit(1)
}

fn run(args: Args) -> Result<()> {
    let processes = args.peers.len();
    if args.process >= processes {
        return Err(format!("--process must be below {processes}, the number of --peers").into());
    }
    let store = (args.process == 0).then(|| Store::open(&args.state_dir));
    let store = store.transpose()?;
    let member = format!("{}-{}", args.app, args.process);
    let client = Client::builder(&args.bootstrap).client_id(&member);
    let client = block_on(client.connect())?;
    let aligner = Aligner::builder(&client, format!("{}-alignment", args.app), args.max_drift)
        .member(member)
        .expected_members(processes);
    let config = Config {
        communication: CommunicationConfig::Cluster {
            threads: args.workers.get(),
            process: args.process,
            addresses: args.peers.clone(),
            report: false,
            zerocopy: false,
        },
        worker: WorkerConfig::default(),
    };
    let job = Job {
        aligner: block_on(aligner.build())?,
        args,
        client,
        store,
    };
    let workers = timely::execute(config, move |worker| {
        let Err(error) = job.work(worker);
        fail(error)
    })?;
    workers.join();
    Ok(())
}

fn main() {
    // Timely reports a lost peer by a panic in one of its threads.
    panic::set_hook(Box::new(|panic| fail(panic)));
    run(Args::parse()).unwrap_or_else(|error| fail(error));
}
