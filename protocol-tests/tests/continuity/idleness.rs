//! A partition with unread records is not idle, whichever input is read first.

use std::time::Duration;

use handover::time::{EventTime, RecordTime};
use handover::{Consumer, Event, GroupConsumer, Message, Producer, Result, Start, Stop};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{Cluster, PATIENCE, unique, within};
use tokio::time::sleep;

use crate::support::*;

/// How two idle inputs come to have the same hundred times.
#[derive(Clone, Copy, PartialEq)]
enum Waking {
    /// In one request to one broker.
    AtOnce,
    /// On two brokers, one of which is slow to answer fetches.
    BehindASlowLeader,
}

struct Inputs {
    kafka: &'static Cluster,
    waking: Waking,
    topics: [String; 2],
}

impl Inputs {
    /// Each starts with one record.
    async fn new(waking: Waking) -> Self {
        let (kafka, second) = match waking {
            Waking::AtOnce => (kafka().await, 1),
            Waking::BehindASlowLeader => (two_brokers().await, 2),
        };
        let topics = [
            topic_on(kafka, 1, "a", 1).await,
            topic_on(kafka, second, "b", 1).await,
        ];
        for topic in &topics {
            kafka.java().await.produce(topic, &[], &timed(0, [0])).await;
        }
        Self {
            kafka,
            waking,
            topics,
        }
    }

    async fn wake(&self, reader_id: &str) {
        let producer = Producer::builder(&connect(self.kafka, "waker").await);
        let producer = producer.linger(PATIENCE).build().unwrap();
        let mut topics = Vec::new();
        for topic in self.topics.iter().rev() {
            topics.push(producer.topic(topic).await.unwrap());
        }
        let fetches = self.kafka.proxy().on(reader_id).api(ApiKey::Fetch);
        let delay = Fault::DelayReply(Duration::from_millis(1500));
        let slow = fetches.broker(2).times(1).inject(delay);
        if self.waking == Waking::BehindASlowLeader {
            slow.await_hits(1).await;
        }
        for topic in topics {
            for time in 1..=100 {
                let time = time.to_string();
                drop(topic.send(Message::new().value(&time)).await.unwrap());
            }
            // The slow input has its records first, so none of them is late in truth.
            if self.waking == Waking::BehindASlowLeader {
                producer.flush().await.unwrap();
            }
        }
        producer.flush().await.unwrap();
    }

    /// Polls until both inputs are idle, wakes them, and counts the late among their records.
    async fn late(&self, reader_id: &str, mut poll: impl AsyncFnMut() -> Result<Event>) -> usize {
        while !matches!(within(PATIENCE, poll()).await.unwrap(), Event::Idle) {}
        let read = async {
            let mut times = Vec::new();
            while times.len() < 200 {
                if let Event::Records(batch) = within(PATIENCE, poll()).await.unwrap() {
                    times.extend(batch.timed().map(|(_, time)| time));
                }
            }
            times.retain(|time| !matches!(time, RecordTime::OnTime(_)));
            times.len()
        };
        tokio::join!(read, self.wake(reader_id)).0
    }
}

fn idling() -> EventTime {
    time_in_value().idle_timeout(IDLE_TIMEOUT)
}

async fn late_in_a_task(waking: Waking) -> usize {
    let inputs = Inputs::new(waking).await;
    let diary = Diary::new(inputs.kafka, 1).await;
    let tasks = diary.tasks(&inputs.topics).await;
    let tasks = tasks.consumer(|consumer| consumer.event_time(idling()));
    let mut tasks = tasks.build().await.unwrap();
    during(tasks.run(), async {
        diary.entries(2).await;
        sleep(5 * IDLE_TIMEOUT).await;
        inputs.wake(diary.id()).await;
        diary.entries(202).await.late
    })
    .await
}

async fn late_in_a_consumer(waking: Waking) -> usize {
    let (inputs, id) = (Inputs::new(waking).await, unique("reader"));
    let consumer = Consumer::builder(&connect(inputs.kafka, &id).await);
    let mut consumer = consumer.event_time(idling()).build().unwrap();
    for topic in &inputs.topics {
        let assigned = consumer.assign_topic(topic, Start::Earliest, Stop::Never);
        assigned.await.unwrap();
    }
    inputs.late(&id, async || consumer.poll().await).await
}

#[tokio::test]
async fn a_task_finds_no_record_late_when_its_idle_inputs_wake_at_once() {
    assert_eq!(late_in_a_task(Waking::AtOnce).await, 0);
}

#[tokio::test]
async fn a_task_finds_no_record_late_when_an_idle_input_wakes_behind_a_slow_leader() {
    assert_eq!(late_in_a_task(Waking::BehindASlowLeader).await, 0);
}

#[tokio::test]
async fn a_consumer_finds_no_record_late_when_its_idle_inputs_wake_at_once() {
    assert_eq!(late_in_a_consumer(Waking::AtOnce).await, 0);
}

#[tokio::test]
async fn a_consumer_finds_no_record_late_when_an_idle_input_wakes_behind_a_slow_leader() {
    assert_eq!(late_in_a_consumer(Waking::BehindASlowLeader).await, 0);
}

#[tokio::test]
async fn a_group_member_finds_no_record_late_when_an_idle_input_wakes_behind_a_slow_leader() {
    let (inputs, id) = (
        Inputs::new(Waking::BehindASlowLeader).await,
        unique("reader"),
    );
    let member = GroupConsumer::builder(&connect(inputs.kafka, &id).await, &id);
    let member = member.topics(&inputs.topics).event_time(idling());
    let mut member = member.build().unwrap();
    assert_eq!(inputs.late(&id, async || member.poll().await).await, 0);
}
