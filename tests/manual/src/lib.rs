//! Runs the manual's samples on the in-memory cluster.

use std::time::Duration;

use handover::testing::Cluster;
use handover::{Admin, Client, ClientBuilder, Message, Producer, Properties, Result};

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));

const PARTITIONS: i32 = 3;
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `sample` to its end, with a record in each partition of `topics`. Panics if it fails.
pub fn run<T>(topics: &[&str], sample: impl AsyncFnOnce(&Client) -> Result<T>) {
    let cluster = Cluster::start().unwrap();
    let work = async {
        let properties = Properties::from_iter([
            ("bootstrap.servers", cluster.bootstrap()),
            ("auto.commit.interval.ms", "20"),
        ]);
        let client = ClientBuilder::from_properties(&properties)?;
        let client = client.connect().await?;
        let producer = Producer::builder(&client).build()?;
        for name in topics {
            cluster.create_topic(name, PARTITIONS)?;
            let topic = producer.topic(name).await?;
            for partition in 0..PARTITIONS {
                let message = Message::new().key("ada").value("tea");
                topic.send(message.partition(partition)).await?;
            }
        }
        producer.close(PATIENCE).await?;
        sample(&client).await
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    let ended = runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await });
    ended.expect("the sample ends in time").unwrap();
}

/// As [`run`], for a sample that never ends: it is stopped once `group` has committed its input.
pub fn run_group(group: &str, topics: &[&str], sample: impl AsyncFnOnce(&Client) -> Result<()>) {
    run(topics, async |client| {
        tokio::select! {
            ended = sample(client) => ended.map(|()| panic!("the sample ended early")),
            committed = committed(client, group) => committed,
        }
    });
}

async fn committed(client: &Client, group: &str) -> Result<()> {
    loop {
        let offsets = Admin::new(client).group_offsets(group).await?;
        if offsets.values().filter(|at| at.offset() > 0).count() >= PARTITIONS as usize {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
