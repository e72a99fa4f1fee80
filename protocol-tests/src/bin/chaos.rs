//! The long chaos run.

use std::process::ExitCode;

use clap::Parser;
use protocol_tests::Cluster;
use protocol_tests::chaos::{self, Plan, Trouble};

/// Produces and consumes on three real brokers under random faults, then checks the history.
#[derive(Parser)]
struct Options {
    /// Repeats an earlier run's faults. Their timing against the clients still varies.
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults.
    #[arg(long, default_value_t = 100)]
    faults: usize,
    /// The least number of records to have acknowledged.
    #[arg(long, default_value_t = 10_000_000)]
    records: usize,
    /// Turns idempotence off, after which the check should fail.
    #[arg(long)]
    no_idempotence: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    // A restart takes as long as many other faults, so those come up twice as often.
    let restarts = [Trouble::Kill, Trouble::Readdress];
    let mut troubles = Trouble::ALL.to_vec();
    troubles.extend(Trouble::ALL.iter().filter(|kind| !restarts.contains(kind)));
    let plan = Plan {
        seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
        troubles: &troubles,
        faults: options.faults,
        records: options.records,
        idempotence: !options.no_idempotence,
    };
    let kafka = chaos::cluster(Cluster::builder()).start().await;
    let report = chaos::run(&kafka, plan).await;
    println!("{report}");
    ExitCode::from(u8::from(!report.is_clean()))
}
