//! One watermark that closes more windows than a transaction has time for.

use std::time::Duration;

use handover::Isolation::ReadCommitted;
use handover::task::{Context, InMemory, Input, Processor};
use handover::{Message, Result};
use protocol_tests::{PATIENCE, eventually, within};

use crate::bed::{Job, Kind, each};

const WINDOWS: u32 = 1000;

/// Opens a window for each record, and closes them all at the end of time.
#[derive(Clone)]
struct Windows {
    output: String,
    yields: bool,
}

impl Processor for Windows {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let mut open = context.store("open").await?;
        open.put(
            input.kafka_record().offset().to_be_bytes(),
            input.value().unwrap(),
        );
        Ok(())
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        while watermark == i64::MAX && !(self.yields && context.should_yield()) {
            let mut open = context.store("open").await?;
            let Some((key, value)) = open.iter().next().transpose()? else {
                break;
            };
            open.delete(key);
            let padded = format!("{:<1200}", str::from_utf8(&value).unwrap());
            context.send(&self.output, Message::new().value(&padded));
        }
        Ok(())
    }
}

/// At 50 kB/s, after the first 500 kB, the results take more than twice the transaction timeout.
async fn throttled_job(input: &str) -> Job {
    let mut job = Job::new(Kind::Tasks).await;
    job.bounded = true;
    job.producer = |producer| {
        let producer = producer.transaction_timeout(Duration::from_secs(5));
        producer.max_request_bytes(32 << 10)
    };
    for name in ["a", "b"] {
        job.kafka
            .set_quota(&job.id(name), "producer_byte_rate", 51_200.0)
            .await;
    }
    // A broker that knows of a later topic knows of the quota.
    job.kafka.topic(1).await;
    match input {
        "topic" => job.feed(0..WINDOWS).await,
        _ => {
            job.feed_shuffle(&job.client("feeder").await, 0..WINDOWS)
                .await
        }
    }
    job
}

async fn start(job: &Job, name: &str, input: &str, yields: bool) -> handover::task::Tasks<Windows> {
    let output = job.output.clone();
    let tasks = job.tasks(&job.client(name).await, name, Windows { output, yields });
    let tasks = match input {
        "topic" => tasks.topics([&job.input]),
        _ => tasks.shuffle(job.shuffle.clone(), 0),
    };
    tasks.store("open", InMemory::new()).build().await.unwrap()
}

#[test]
fn firing_stops_between_two_windows_and_a_successor_fires_the_rest() {
    each(["topic", "shuffle"], async |input| {
        let job = throttled_job(input).await;
        let mut first = start(&job, "a", input, true).await;
        // `written` waits for a moment without an open transaction, and there may be none.
        let java = job.kafka.java().await;
        let some_written = eventually(PATIENCE, async || {
            !java.dump(&job.output, ReadCommitted).await.is_empty()
        });
        tokio::select! {
            ended = first.run() => panic!("it ended before its first results were out: {ended:?}"),
            () = some_written => {}
        }
        // The quota may take a transaction past its timeout, which leaves its windows open.
        first.close(PATIENCE).await.ok();
        assert!(job.written().await.len() < WINDOWS as usize);

        let mut second = start(&job, "b", input, true).await;
        within(2 * PATIENCE, second.run()).await.unwrap();
        second.close(PATIENCE).await.unwrap();
        job.verify(WINDOWS).await;
    });
}

#[test]
fn a_firing_that_cannot_stop_is_given_a_longer_transaction() {
    each(["topic"], async |input| {
        let job = throttled_job(input).await;
        let mut tasks = start(&job, "a", input, false).await;
        within(2 * PATIENCE, tasks.run()).await.unwrap();
        tasks.close(PATIENCE).await.unwrap();
        job.verify(WINDOWS).await;
    });
}
