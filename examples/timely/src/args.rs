//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use humantime::parse_duration;

/// Copies records, each with a header `number`: its place among those of its key, by timestamp.
#[derive(Parser)]
pub struct Args {
    /// The brokers, as HOST:PORT
    #[arg(long)]
    pub bootstrap: String,
    /// Names the job's transactional ids and its topic APP-alignment
    #[arg(long)]
    pub app: String,
    /// The topics to read
    #[arg(long, required = true, value_delimiter = ',')]
    pub input: Vec<String>,
    /// The topic to write
    #[arg(long)]
    pub output: String,
    /// Where process 0 keeps the checkpoint
    #[arg(long)]
    pub state_dir: PathBuf,
    /// Where each process listens for the others, in order
    #[arg(long, required = true, value_delimiter = ',')]
    pub peers: Vec<String>,
    /// Which of those this process is, from 0
    #[arg(long)]
    pub process: usize,
    /// Threads in each process, the same in all
    #[arg(long, default_value = "1")]
    pub workers: NonZeroUsize,
    /// The time between checkpoints
    #[arg(long, default_value = "1s", value_parser = parse_duration)]
    pub interval: Duration,
    /// How far a record may trail the newest in its partition
    #[arg(long, default_value = "0s", value_parser = parse_duration)]
    pub disorder: Duration,
    /// How far a partition may run ahead of the slowest
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    pub max_drift: Duration,
    /// How long a quiet partition holds time back
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub idle_timeout: Duration,
    /// Start even if part of the checkpoint's output is lost, or the broker has forgotten it
    #[arg(long)]
    pub accept_lost_output: bool,
}
