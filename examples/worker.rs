//! An at-least-once worker that stops cleanly on Ctrl-C or SIGTERM.
//!
//!     cargo run --example worker [-- --bootstrap HOST:PORT --group GROUP --topic TOPIC]
//!
//! Start several on one cluster to see them share the partitions. With `--probe 127.0.0.1:8080` it
//! starts even while the cluster is down, and answers a readiness probe at that address.

mod common;

use std::net::SocketAddr;

use clap::Parser;
use handover::{Client, Error, Event, GroupConsumer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// Prints the records of a topic, as a member of a group.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// Copies in the same group share the partitions
    #[arg(long, default_value = "worker")]
    group: String,
    /// The topic to read
    #[arg(long, default_value = "orders")]
    topic: String,
    /// Where to answer HTTP requests with 200 while Kafka works, and otherwise with 503 and the reason
    #[arg(long, requires = "bootstrap")]
    probe: Option<SocketAddr>,
}

#[tokio::main]
async fn main() -> handover::Result<()> {
    let mut args = Args::parse();
    let client = match (args.probe, &args.kafka.bootstrap) {
        (Some(address), Some(bootstrap)) => {
            let client = Client::builder(bootstrap).connect_in_background().await?;
            let listener = TcpListener::bind(address)
                .await
                .map_err(Error::application)?;
            tokio::spawn(answer_probes(listener, client.clone()));
            client
        }
        _ => args.kafka.connect().await?,
    };
    let mut consumer = GroupConsumer::builder(&client, args.group)
        .topics([args.topic])
        .stop(args.kafka.stop())
        .build()?;
    common::wake_on_signal(consumer.wakeup_handle());

    loop {
        // Asking for more is what marks the last batch as processed. A crash before then repeats it.
        match consumer.poll().await? {
            Event::Records(batch) => {
                for record in &batch {
                    let value = String::from_utf8_lossy(record.value().unwrap_or_default());
                    println!("{}@{} {value}", batch.partition(), record.offset());
                }
            }
            Event::Assigned(partitions) => eprintln!("assigned {partitions:?}"),
            Event::Revoking(partitions) => eprintln!("handing on {partitions:?}"),
            Event::Lost(partitions) => eprintln!("lost {partitions:?}"),
            Event::Wakeup | Event::Finished => break,
            _ => {}
        }
    }
    consumer.close(common::CLOSE_TIMEOUT).await
}

/// A real service would add a route to the HTTP server that it has anyway.
async fn answer_probes(listener: TcpListener, client: Client) {
    while let Ok((mut socket, _)) = listener.accept().await {
        let health = client.health();
        let status = match health.is_working() {
            true => "200 OK",
            false => "503 Service Unavailable",
        };
        let reply = format!("HTTP/1.0 {status}\r\n\r\n{health}\n");
        tokio::spawn(async move {
            let _request = socket.read(&mut [0; 4096]).await?;
            socket.write_all(reply.as_bytes()).await
        });
    }
}
