//! What the examples share: a cluster to run on, and stopping at a signal.

#![allow(dead_code, reason = "each example uses a part")]

pub mod job;

use std::time::Duration;

use handover::testing::Cluster;
use handover::{Client, Message, Producer, Result, Stop, WakeupHandle};

pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

// Where an example runs.
#[derive(clap::Args)]
pub struct Kafka {
    /// Brokers, as HOST:PORT[,...]. Without it, an in-memory cluster with sample records in `orders`
    #[arg(long)]
    pub bootstrap: Option<String>,
    #[arg(skip)]
    cluster: Option<Cluster>,
}

impl Kafka {
    /// The in-memory cluster, if there is one, lasts as long as `self`.
    pub async fn connect(&mut self) -> Result<Client> {
        if let Some(bootstrap) = &self.bootstrap {
            return Client::connect(bootstrap).await;
        }
        let cluster = self.cluster.insert(Cluster::start()?);
        cluster.create_topic("orders", 3)?;
        let client = Client::connect(cluster.bootstrap()).await?;
        write_orders(&client).await?;
        Ok(client)
    }

    pub fn is_in_memory(&self) -> bool {
        self.bootstrap.is_none()
    }

    /// Nobody else can write to the in-memory cluster, so there reading ends with the samples.
    pub fn stop(&self) -> Stop {
        match self.is_in_memory() {
            true => Stop::Latest,
            false => Stop::Never,
        }
    }
}

/// Nine orders, 20 seconds apart from the start of 2024.
async fn write_orders(client: &Client) -> Result<()> {
    let producer = Producer::builder(client).build()?;
    let topic = producer.topic("orders").await?;
    let mut time = 1_704_067_200_000;
    for order in ["green tea", "fried rice", "green beans"] {
        for customer in ["ada", "lin", "omar"] {
            let message = Message::new().key(customer).value(order).timestamp(time);
            topic.send(message).await?;
            time += 20_000;
        }
    }
    producer.close(CLOSE_TIMEOUT).await
}

/// Turns Ctrl-C and SIGTERM into an event, so that a loop stops between two batches.
pub fn wake_on_signal(wakeup: WakeupHandle) {
    tokio::spawn(async move {
        signal().await;
        wakeup.wakeup();
    });
}

/// Resolves at Ctrl-C or SIGTERM.
pub async fn signal() {
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminate() => {}
        else => std::future::pending().await,
    }
}

#[cfg(unix)]
async fn terminate() -> Option<()> {
    use tokio::signal::unix::{SignalKind, signal};
    signal(SignalKind::terminate()).ok()?.recv().await
}

#[cfg(not(unix))]
async fn terminate() -> Option<()> {
    None
}
