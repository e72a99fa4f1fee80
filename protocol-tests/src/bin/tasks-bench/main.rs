//! What state and threads cost, against a real broker.
//!
//! `cargo run --release -p protocol-tests --bin tasks-bench -- --help`

mod failover;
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
    /// The pause of a job when a copy joins and when one is killed, beside Kafka Streams
    Failover {
        /// The size of the state, in MB
        #[arg(long, default_value_t = 1000)]
        megabytes: usize,
        #[arg(long, default_value_t = 1)]
        standbys: u8,
    },
    /// One copy of that job
    #[command(hide = true)]
    Copy(failover::Copy),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let start = async || {
        let kafka = Cluster::builder().full_jit().start().await;
        Client::connect(kafka.direct_bootstrap())
            .await
            .map(|client| (kafka, client))
    };
    let (measure, (kafka, client)) = match Measure::parse() {
        Measure::Copy(copy) => return copy.run().await,
        measure => (measure, start().await?),
    };
    match measure {
        Measure::Rebalance { megabytes } => rebalance::measure(&kafka, &client, megabytes).await,
        Measure::Memory { budget } => memory::measure(&kafka, &client, budget).await,
        Measure::Failover {
            megabytes,
            standbys,
        } => failover::measure(&kafka, &client, megabytes, standbys).await,
        Measure::Threads => threads::measure(&kafka, &client).await,
        Measure::Copy(_) => unreachable!("it needs no broker of its own"),
    }
}
