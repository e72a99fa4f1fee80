//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use humantime::parse_duration;

/// An event with a longer key counts as malformed, since it might not fit in a Kafka record.
pub const LONGEST_KEY: usize = 64 << 10;

/// Counts JSON events per key in tumbling event-time windows, exactly once.
///
/// With no arguments it runs a demonstration on an in-memory cluster.
#[derive(Clone, Parser)]
#[command(name = "window_count")]
pub struct Args {
    /// Brokers, as HOST:PORT[,...]
    #[arg(long)]
    pub bootstrap: String,
    /// The job's name. Copies with the same name share the work
    #[arg(long)]
    pub app: String,
    /// The topic of JSON events
    #[arg(long)]
    pub input: String,
    /// The topic for results; created if it is missing
    #[arg(long)]
    pub output: String,
    /// Where this copy keeps its open windows
    #[arg(long)]
    pub state_dir: PathBuf,
    /// The field to count by
    #[arg(long, default_value = "carrier")]
    pub key_field: String,
    /// The field with the event time, in epoch milliseconds
    #[arg(long, default_value = "ts")]
    pub time_field: String,
    /// The length of a window
    #[arg(long, default_value = "1h", value_parser = window_millis)]
    pub window: i64,
    /// How far an event may trail the newest in its partition
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    pub disorder: Duration,
    /// How far one input partition may run ahead of the slowest
    #[arg(long, default_value = "6h", value_parser = parse_duration)]
    pub max_drift: Duration,
    /// How long a caught-up partition may be quiet before windows close without it
    #[arg(long, default_value = "10s", value_parser = parse_duration)]
    pub idle_timeout: Duration,
    /// Events further ahead of the clock than this are dropped
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    pub max_future: Duration,
    /// The shuffle's partitions, and so the most copies that can count; fixed for the job's life
    #[arg(long, default_value_t = 6)]
    pub partitions: u32,
    /// Stop at the input's end as of the job's first start, and close every window
    #[arg(long)]
    pub bounded: bool,
    /// Go on if input was deleted before it was read, though some counts will be too low
    #[arg(long)]
    pub accept_lost_input: bool,
}

fn window_millis(text: &str) -> Result<i64, String> {
    let millis = parse_duration(text)
        .map_err(|error| error.to_string())?
        .as_millis();
    let fits = i64::try_from(millis)
        .ok()
        .filter(|millis| (1..1 << 50).contains(millis));
    fits.ok_or_else(|| "a window lasts at least 1ms and less than 35,000 years".into())
}
