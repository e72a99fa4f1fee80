//! Writers and readers as processes that are added, and removed with kill -9, while input flows.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use handover::shuffle::{ShuffleEvent, ShuffleReader, ShuffleWriter};
use handover::{Admin, Client, GroupConsumer, Isolation, Message, Producer};
use protocol_tests::{PATIENCE, Process, eventually, kafka, unique};

use crate::support::{client, new_topic, next};

const LANES: i32 = 4;
const PARTITIONS: u32 = 4;

/// The processes of one side, in one group.
struct Side {
    client: Client,
    group: String,
    /// The role, the topic that it reads and the topic that it writes.
    job: [String; 3],
    running: Vec<(Process, String)>,
}

impl Side {
    /// Kills the oldest process, which is sure to have work, and then as many as it takes.
    async fn rescale(&mut self, count: usize) {
        let kept = self.running.len().saturating_sub(1).min(count);
        for (process, id) in self.running.drain(..self.running.len() - kept) {
            assert_eq!(process.status(), None, "{}", process.stderr());
            process.kill();
            // Stages fence their dead by themselves. A reader's transactions are its program's affair.
            let successor = Producer::builder(&self.client)
                .transactional_id(id)
                .build()
                .unwrap();
            successor.init_transactions().await.unwrap();
        }
        while self.running.len() < count {
            let (mut node, id) = (
                Command::new(env!("CARGO_BIN_EXE_shuffle-node")),
                unique("node"),
            );
            node.args(&self.job)
                .args([&kafka().await.bootstrap(), &self.group, &id]);
            self.running.push((Process::spawn(&node), id));
        }
    }

    async fn offsets(&self) -> BTreeMap<i32, i64> {
        let committed = kafka().await.committed(&self.group, &self.job[1]).await;
        committed
            .into_iter()
            .map(|(partition, (offset, _))| (partition, offset))
            .collect()
    }

    /// Waits until each process has work, and every partition has then been committed further.
    async fn await_work(&self) {
        let admin = Admin::new(&self.client);
        eventually(PATIENCE, async || {
            let Ok(group) = admin.describe_group(&self.group).await else {
                return false;
            };
            let busy = group
                .members()
                .iter()
                .filter(|member| !member.assignment().is_empty());
            (busy.count(), group.members().len()) == (self.running.len(), self.running.len())
        })
        .await;
        let before = self.offsets().await;
        eventually(PATIENCE, async || {
            let now = self.offsets().await;
            (0..4).all(|partition| now.get(&partition) > before.get(&partition))
        })
        .await;
    }
}

#[tokio::test]
async fn each_record_arrives_once_and_watermarks_only_rise_through_rescaling_and_kills() {
    let (client, kafka, topic) = (client().await, kafka().await, new_topic(PARTITIONS));
    topic.ensure(&client).await.unwrap();
    let (input, output) = (
        kafka.topic(LANES).await,
        kafka.topic(PARTITIONS as i32).await,
    );
    let side = |job: [&str; 3]| Side {
        client: client.clone(),
        group: unique(job[0]),
        job: job.map(String::from),
        running: Vec::new(),
    };
    let mut writers = side(["write", &input, topic.name()]);
    let mut readers = side(["read", topic.name(), &output]);

    // A record's value is its event time, which is unique.
    let fed = AtomicI64::new(0);
    let feed = async {
        let producer = Producer::builder(&client).build().unwrap();
        let input = producer.topic(&input).await.unwrap();
        loop {
            for _ in 0..20 {
                let time = fed.load(SeqCst);
                let value = time.to_string();
                let message = Message::new().partition(time as i32 % LANES).value(&value);
                input.send(message).await.unwrap();
                fed.store(time + 1, SeqCst);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let upheaval = async {
        for (writing, reading) in [(1, 2), (3, 1), (2, 0), (2, 4)] {
            // With no reader at all, the same writers must simply go on.
            if writing != writers.running.len() {
                writers.rescale(writing).await;
            }
            readers.rescale(reading).await;
            writers.await_work().await;
            if reading > 0 {
                readers.await_work().await;
            }
        }
        let last = fed.load(SeqCst);
        eventually(PATIENCE, async || {
            let committed = kafka.committed(&readers.group, topic.name()).await;
            let floor = |state: &str| state.split(';').nth(4)?.parse::<i64>().ok();
            committed
                .values()
                .all(|(_, state)| floor(state) >= Some(last))
        })
        .await;
        writers.rescale(0).await;
        readers.rescale(0).await;
        last
    };
    let last = tokio::select! {
        () = feed => unreachable!(),
        last = upheaval => last,
    };

    let (mut watermarks, mut times) = ([i64::MIN; PARTITIONS as usize], Vec::new());
    for record in kafka
        .java()
        .await
        .dump(&output, Isolation::ReadCommitted)
        .await
    {
        let (partition, text) = (record.partition.unwrap(), record.text());
        let (kind, time) = text.split_once(' ').unwrap();
        let (time, watermark) = (
            time.parse::<i64>().unwrap(),
            &mut watermarks[partition as usize],
        );
        if kind == "watermark" {
            assert!(time >= *watermark, "{time} after {watermark}");
            *watermark = time;
        } else {
            assert!(time > *watermark, "record {time} behind {watermark}");
            assert_eq!(topic.partition_of(&time), partition);
            times.push(time);
        }
    }
    times.sort_unstable();
    assert!(times.is_sorted_by(|a, b| a < b), "a record came twice");
    times.retain(|time| *time <= last);
    assert_eq!(times, Vec::from_iter(0..=last));
}

#[tokio::test]
async fn a_reader_that_closes_leaves_the_offsets_of_its_transactions_alone() {
    let (client, topic, group) = (client().await, new_topic(1), unique("readers"));
    let writer = ShuffleWriter::builder(&client, topic.clone(), 1)
        .build()
        .await
        .unwrap();
    let mut lane = writer.lane(0, None).await.unwrap();
    let producer = Producer::builder(&client)
        .transactional_id(&group)
        .build()
        .unwrap();
    producer.init_transactions().await.unwrap();
    // The second finds an offset when it joins, which a renewal would put back.
    for time in [1, 2] {
        lane.send("key", time, b"").await.unwrap();
        let member = GroupConsumer::builder(&client, &group).auto_commit(false);
        let mut reader = ShuffleReader::builder(&client, topic.clone())
            .group(member)
            .build()
            .await
            .unwrap();
        while !matches!(next(&mut reader).await, ShuffleEvent::Records(_)) {}
        let checkpoints = reader.checkpoints();
        let offset = checkpoints.values().next().unwrap().offset();
        producer.begin_transaction().unwrap();
        producer
            .send_offsets(&reader.membership().unwrap(), checkpoints)
            .await
            .unwrap();
        producer.commit_transaction().await.unwrap();
        reader.close(PATIENCE).await.unwrap();
        let kafka = kafka().await;
        kafka.await_offset(&group, topic.name(), 0, offset).await;
    }
}
