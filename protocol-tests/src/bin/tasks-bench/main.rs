//! What state and threads cost, against a real broker.
//!
//! `cargo run --release -p protocol-tests --bin tasks-bench -- --help`

mod memory;
mod rebalance;
mod threads;

use clap::Parser;
use handover::{Client, Result};
use protocol_tests::Cluster;

#[derive(Parser)]
enum Measure {
    /// What a rebalance costs a task with ten disk stores, beside reopening and restoring it
    Rebalance {
        /// The sizes of state to try, in MB
        #[arg(long, value_delimiter = ',', default_value = "10,1000")]
        megabytes: Vec<u32>,
    },
    /// The memory and threads of 200 disk stores with 800 MB of state
    Memory {
        /// The budget, in MiB
        #[arg(long, default_value_t = 256)]
        budget: usize,
    },
    /// A job whose functions take most of its time, on one thread and on two
    Threads,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (measure, kafka) = (
        Measure::parse(),
        Cluster::builder().full_jit().start().await,
    );
    let client = Client::connect(kafka.direct_bootstrap()).await?;
    match measure {
        Measure::Rebalance { megabytes } => rebalance::measure(&kafka, &client, megabytes).await,
        Measure::Memory { budget } => memory::measure(&kafka, &client, budget).await,
        Measure::Threads => threads::measure(&kafka, &client).await,
    }
}
