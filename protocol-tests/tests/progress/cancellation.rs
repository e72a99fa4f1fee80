//! Cancelling `run` and calling it again loses no work.

use std::time::Duration;

use protocol_tests::{PATIENCE, within};
use tokio::time::timeout;

use crate::bed::{Job, Kind, assert_numbers, each};

const COUNT: u32 = 2000;
const KINDS: [Kind; 3] = [Kind::Stage, Kind::Tasks, Kind::TasksWithStore];

async fn race_with_a_timer(mut job: Job) {
    (job.bounded, job.value_bytes) = (true, 500);
    job.feed(0..COUNT).await;
    let mut member = job.start("a").await;
    within(PATIENCE, async {
        loop {
            if let Ok(ended) = timeout(Duration::from_millis(1), member.run()).await {
                return ended.unwrap();
            }
            let calls = job.handler.calls.lock().len();
            assert!(calls <= COUNT as usize, "{calls} calls for {COUNT} records");
        }
    })
    .await;
    member.close().await.unwrap();
    assert_numbers(job.handler.calls(), 0..COUNT);
    job.verify(COUNT).await;
}

#[test]
fn a_run_that_is_cancelled_every_millisecond_handles_each_record_once() {
    each(KINDS, async |kind| {
        race_with_a_timer(Job::new(kind).await).await;
    });
}

#[test]
fn a_run_that_is_cancelled_while_its_sends_wait_handles_each_record_once() {
    each(KINDS, async |kind| {
        let mut job = Job::new(kind).await;
        job.producer = |producer| producer.buffer_bytes(32 << 10).max_request_bytes(8 << 10);
        race_with_a_timer(job).await;
    });
}
