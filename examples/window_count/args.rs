//! The command line.

use std::time::Duration;

use clap::Parser;
use humantime::parse_duration;
use hyper::http::uri::Authority;

use crate::common::job::JobArgs;

/// An event with a longer key counts as malformed, since it might not fit in a Kafka record.
pub const LONGEST_KEY: usize = 64 << 10;

/// Counts JSON events per key in tumbling event-time windows, exactly once.
///
/// With no arguments it runs a demonstration on an in-memory cluster.
#[derive(Clone, Parser)]
#[command(name = "window_count")]
pub struct Args {
    /// The topic of JSON events
    #[arg(long)]
    pub input: String,
    /// The field to count by
    #[arg(long, default_value = "carrier")]
    pub key_field: String,
    /// The field with the event time, in epoch milliseconds
    #[arg(long, default_value = "ts")]
    pub time_field: String,
    /// The length of a window
    #[arg(long, default_value = "1h", value_parser = window_length)]
    pub window: Duration,
    /// How far an event may trail the newest in its partition
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    pub disorder: Duration,
    /// How far one input partition may run ahead of the slowest
    #[arg(long, default_value = "6h", value_parser = parse_duration)]
    pub max_drift: Duration,
    /// Events further ahead of the clock than this are dropped
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    pub max_future: Duration,
    /// Answer GET /open/KEY here, with the key's open windows
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,
    /// Where the other copies send callers for this copy's keys [default: as --listen]
    #[arg(long, value_name = "HOST:PORT", requires = "listen")]
    pub advertise: Option<Authority>,
    #[command(flatten)]
    pub job: JobArgs,
}

fn window_length(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text).map_err(|error| error.to_string())?;
    let fits = (1..1 << 50).contains(&length.as_millis()).then_some(length);
    fits.ok_or_else(|| "a window lasts at least 1ms and less than 35,000 years".into())
}
