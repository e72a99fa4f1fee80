//! The long chaos run for stateful jobs.

use std::process::ExitCode;

use clap::Parser;
use protocol_tests::Cluster;
use protocol_tests::chaos::jobs::{self, Plan, Trouble};

/// Runs three copies of `window_count` on three real brokers under random faults, then checks every window.
#[derive(Parser)]
struct Options {
    /// Repeats an earlier run's faults. Their timing against the job still varies.
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults.
    #[arg(long, default_value_t = 100)]
    faults: usize,
    /// Kinds of fault to leave out, separated by commas.
    #[arg(long, value_delimiter = ',')]
    without: Vec<Trouble>,
}

#[tokio::main]
async fn main() -> ExitCode {
    let options = Options::parse();
    // These wait for no session to end and no restart, so they come up twice as often.
    let brief = [
        Trouble::Quiet,
        Trouble::QuietThenFreeze,
        Trouble::ShortFreeze,
        Trouble::Quota,
        Trouble::MoveLeaders,
    ];
    let mut troubles = [Trouble::ALL, &brief].concat();
    troubles.retain(|kind| !options.without.contains(kind));
    let plan = Plan {
        seed: options.seed.unwrap_or_else(|| fastrand::u64(..)),
        troubles: &troubles,
        faults: options.faults,
    };
    let kafka = jobs::cluster(Cluster::builder()).start().await;
    let report = jobs::run(&kafka, plan).await;
    println!("{report}");
    ExitCode::from(u8::from(!report.is_clean()))
}
