//! One member of a transactional stage, for tests to kill and freeze.
//!
//! It copies each record and adds a header that names this send. For each transaction it prints
//! `offered N` before the commit and then `committed N`, `aborted N` or `unknown N`, where N counts
//! its sends so far. It stops in order when its standard input ends.

use std::time::Duration;

use clap::Parser;
use handover::{Client, Event, GroupProtocol, Header, Message, Step, Transformer};
use protocol_tests::history::Id;

#[derive(Parser)]
struct Args {
    bootstrap: String,
    group: String,
    input: String,
    output: String,
    /// Tells this member's sends from all others.
    writer: u32,
    #[arg(long)]
    kip848: bool,
    #[arg(long)]
    session_ms: u64,
    /// Aborts about one transaction in this many.
    #[arg(long)]
    abort_one_in: Option<u32>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> handover::Result<()> {
    protocol_tests::init_tracing();
    let args = Args::parse();
    let protocol = if args.kip848 {
        GroupProtocol::Consumer
    } else {
        GroupProtocol::Classic
    };
    let client =
        Client::builder(args.bootstrap).client_id(format!("writer-{}.{}", args.writer, args.group));
    let mut stage = Transformer::builder(&client.connect().await?, args.group)
        .topics([args.input])
        .consumer(|consumer| {
            consumer
                .protocol(protocol)
                .session_timeout(Duration::from_millis(args.session_ms))
                .heartbeat_interval(Duration::from_millis(300))
                .max_poll_records(500)
        })
        // Only a successor's fencing can end a dead member's transaction within a test.
        .producer(|producer| producer.transaction_timeout(Duration::from_secs(900)))
        .build()
        .await?;
    let output = stage.topic(&args.output).await?;
    let wakeup = stage.wakeup_handle();
    std::thread::spawn(move || {
        std::io::stdin().lines().for_each(drop);
        wakeup.wakeup();
    });

    let mut rng = fastrand::Rng::with_seed(args.writer.into());
    let (mut sent, mut decided) = (0, 0);
    loop {
        let verdict = match stage.poll().await? {
            Step::Input(Event::Records(batch)) => {
                for record in &batch {
                    let id = Id::new(args.writer, sent).to_string();
                    let headers = [Header::new("id", &id)];
                    let message = Message::new()
                        .optional_key(record.key())
                        .optional_value(record.value());
                    stage.send(&output, message.headers(&headers)).await?;
                    sent += 1;
                }
                continue;
            }
            Step::Input(Event::Assigned(_) | Event::Lost(_)) => {
                println!("holds {}", stage.assignment().len());
                continue;
            }
            Step::Input(Event::Wakeup) => break,
            Step::Committing if sent > decided => {
                println!("offered {sent}");
                if args.abort_one_in.is_some_and(|n| rng.u32(..n) == 0) {
                    stage.abort();
                }
                continue;
            }
            Step::Committed => "committed",
            Step::Rewound(why) if why.may_be_written() => "unknown",
            Step::Rewound(_) => "aborted",
            _ => continue,
        };
        if sent > std::mem::replace(&mut decided, sent) {
            println!("{verdict} {sent}");
        }
    }
    println!("offered {sent}");
    // A rebalance or an outage can refuse the last commit, which leaves that work to a successor.
    if let Err(error) = stage.close(Duration::from_secs(30)).await {
        eprintln!("{error}");
    }
    Ok(())
}
