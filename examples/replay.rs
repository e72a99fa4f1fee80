//! Prints the records of a time range, one per line, and exits.
//!
//!     cargo run --example replay [-- --bootstrap HOST:PORT --topic TOPIC --from MILLIS --to MILLIS]
//!
//! On the sample records, try `--from 1704067260000 --to 1704067320000`.

mod common;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;
use handover::Event;
use handover::source::{Offsets, Source, Subscription};

/// Prints the records of a time range, one per line, and exits.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// A topic to read; may be repeated
    #[arg(long, default_value = "orders")]
    topic: Vec<String>,
    /// Each partition starts at its first record at or after this time, in epoch milliseconds
    #[arg(long)]
    from: Option<i64>,
    /// And stops before its first record at or after this time
    #[arg(long)]
    to: Option<i64>,
}

async fn replay(mut args: Args) -> Result<(), Box<dyn std::error::Error>> {
    if args.from.zip(args.to).is_some_and(|(from, to)| from > to) {
        return Err("--from is after --to".into());
    }
    let client = args.kafka.connect().await?;
    let (_, mut readers) = Source::builder(&client, Subscription::topics(args.topic))
        .start(args.from.map_or(Offsets::Earliest, Offsets::Timestamp))
        .stop(args.to.map_or(Offsets::Latest, Offsets::Timestamp))
        .build()
        .await?;
    let mut out = BufWriter::new(io::stdout());
    loop {
        match readers[0].poll().await? {
            Event::Records(batch) => {
                for record in &batch {
                    write!(out, "{}\t{}\t", batch.partition(), record.timestamp())?;
                    out.write_all(record.value().unwrap_or_default())?;
                    writeln!(out)?;
                }
            }
            Event::Finished => return Ok(out.flush()?),
            _ => {}
        }
    }
}

fn main() -> ExitCode {
    let closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match handover::block_on(replay(Args::parse())) {
        Err(error) if !error.downcast_ref().is_some_and(closed) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
