//! Prints the records of a time range, one per line, and exits.
//!
//!     cargo run --example replay -- --bootstrap HOST:PORT --topic orders \
//!         --from 1700000000000 --to 1700003600000

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;
use handover::source::{Offsets, Source, Subscription};
use handover::{Client, Event};

/// Prints the records of a time range, one per line, and exits.
#[derive(Parser)]
struct Args {
    /// Brokers, as HOST:PORT[,...]
    #[arg(long)]
    bootstrap: String,
    /// A topic to read; may be repeated
    #[arg(long, required = true)]
    topic: Vec<String>,
    /// Each partition starts at its first record at or after this time, in epoch milliseconds
    #[arg(long)]
    from: i64,
    /// And stops before its first record at or after this time
    #[arg(long)]
    to: i64,
}

async fn replay(args: Args) -> Result<(), Box<dyn std::error::Error>> {
    if args.from > args.to {
        return Err("--from is after --to".into());
    }
    let client = Client::connect(args.bootstrap).await?;
    let (_, mut readers) = Source::builder(&client, Subscription::topics(args.topic))
        .start(Offsets::Timestamp(args.from))
        .stop(Offsets::Timestamp(args.to))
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
