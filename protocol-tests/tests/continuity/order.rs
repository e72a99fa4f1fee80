//! With event time, a task takes the earliest record among its inputs.

use std::time::Duration;

use handover::align::Aligner;
use handover::task::TasksBuilder;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{Cluster, PATIENCE, within};

use crate::support::*;

const TASKS: usize = 2;

/// A dense and a sparse topic, in many batches. No two of a task's records have the same time.
struct Backlog {
    topics: [String; 2],
    diary: Diary,
    /// What each task should see.
    merged: Vec<i64>,
}

impl Backlog {
    /// The sparse topic is on the last broker. Each record trails its place by less than `disorder`.
    async fn new(kafka: &'static Cluster, names: [&str; 2], disorder: i64) -> Self {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut times = |step, odd| {
            let places = (0..6000).step_by(step);
            Vec::from_iter(places.map(|place| (place - rng.i64(0..=disorder / 2)) / 2 * 2 + odd))
        };
        let (dense, sparse) = (times(10, 0), times(46, 1));
        let topics = [
            topic_on(kafka, 1, names[0], TASKS).await,
            topic_on(kafka, *kafka.brokers().end(), names[1], TASKS).await,
        ];
        for (topic, times) in topics.iter().zip([&dense, &sparse]) {
            let records = (0..TASKS as i32).flat_map(|task| timed(task, times.clone()));
            let (java, records) = (kafka.java().await, Vec::from_iter(records));
            java.produce(topic, &[("batch.size", "400")], &records)
                .await;
        }
        let mut rests = [dense, sparse].map(|times| times.into_iter().peekable());
        let earliest = || {
            let heads = rests
                .iter_mut()
                .filter_map(|rest| Some((*rest.peek()?, rest)));
            heads.min_by_key(|(head, _)| *head)?.1.next()
        };
        Self {
            merged: std::iter::from_fn(earliest).collect(),
            diary: Diary::new(kafka, TASKS).await,
            topics,
        }
    }

    async fn tasks(&self) -> TasksBuilder<Diary> {
        let tasks = self.diary.tasks(&self.topics).await;
        tasks.consumer(|consumer| consumer.event_time(time_in_value()))
    }

    async fn check(&self) {
        let entries = self.diary.entries(TASKS * self.merged.len()).await;
        for (task, times) in entries.times {
            let wrong = times
                .iter()
                .zip(&self.merged)
                .find(|(seen, due)| seen != due);
            assert_eq!(wrong, None, "task {task} saw one time in place of another");
            assert_eq!(times.len(), self.merged.len());
        }
        assert_eq!(entries.late, 0);
    }
}

#[tokio::test]
async fn a_task_sees_two_backlogs_in_time_order_whatever_their_names() {
    for names in [["a", "z"], ["z", "a"]] {
        let backlog = Backlog::new(kafka().await, names, 0).await;
        let mut tasks = backlog.tasks().await.build().await.unwrap();
        during(tasks.run(), backlog.check()).await;
    }
}

#[tokio::test]
async fn a_task_waits_for_an_input_whose_fetches_are_slow() {
    let kafka = two_brokers().await;
    let backlog = Backlog::new(kafka, ["a", "z"], 0).await;
    let fetches = kafka.proxy().on(backlog.diary.id()).api(ApiKey::Fetch);
    let delay = Fault::DelayReply(Duration::from_millis(1500));
    let slow = fetches.broker(2).inject(delay);
    let mut tasks = backlog.tasks().await.build().await.unwrap();
    during(tasks.run(), backlog.check()).await;
    assert!(slow.hits() > 0);
}

#[tokio::test]
async fn time_order_and_an_aligner_with_less_drift_than_the_disorder_do_not_block_each_other() {
    for bounded in [true, false] {
        let backlog = Backlog::new(kafka().await, ["a", "z"], 1000).await;
        let aligner = Aligner::new(Duration::from_millis(20));
        let time = time_in_value()
            .disorder(Duration::from_secs(1))
            .idle_timeout(IDLE_TIMEOUT);
        let tasks = backlog.tasks().await.bounded(bounded);
        let tasks = tasks.consumer(|consumer| consumer.event_time(time).aligner(&aligner));
        let mut tasks = tasks.build().await.unwrap();
        if bounded {
            within(PATIENCE, tasks.run()).await.unwrap();
            backlog.check().await;
        } else {
            during(tasks.run(), backlog.check()).await;
        }
    }
}
