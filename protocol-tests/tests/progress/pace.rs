//! Slow handlers and slow brokers make progress, and a job that makes none says why.

use std::time::Duration;

use handover::ErrorCode;
use protocol_tests::CapturedLog;
use protocol_tests::proxy::{ApiKey, Fault};

use self::Limit::{PollInterval, TransactionTimeout};
use self::Wait::{Awaits, Blocks};
use crate::bed::{Job, Kind, each};

const LIMIT: Duration = Duration::from_secs(3);
const PER_RECORD: Duration = Duration::from_millis(10);
/// Together they take twice the limit.
const SLOW_RECORDS: u32 = 600;

#[derive(Clone, Copy, Debug)]
enum Limit {
    PollInterval,
    TransactionTimeout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wait {
    Blocks,
    Awaits,
}

/// One producer batch holds `fast` records and then the slow ones.
async fn gets_through(fast: u32, (kind, wait, limit): (Kind, Wait, Limit)) {
    let mut job = Job::new(kind).await;
    match limit {
        PollInterval => job.consumer = |consumer| consumer.max_poll_interval(LIMIT),
        TransactionTimeout => job.producer = |producer| producer.transaction_timeout(LIMIT),
    }
    job.handler.delay = PER_RECORD;
    job.handler.slow_from = fast;
    job.handler.blocks = wait == Blocks;
    let count = fast + SLOW_RECORDS;
    job.feed(0..count).await;
    job.finish(job.start("a").await, count).await;
    job.verify(count).await;
}

#[test]
fn a_slow_handler_gets_through_a_batch_that_outlasts_the_poll_interval() {
    let cases = [
        (Kind::Consumer, Blocks, PollInterval),
        (Kind::Consumer, Awaits, PollInterval),
        (Kind::Transformer, Blocks, PollInterval),
        (Kind::Transformer, Awaits, PollInterval),
        (Kind::Stage, Blocks, PollInterval),
        (Kind::Tasks, Blocks, PollInterval),
        (Kind::Tasks, Awaits, PollInterval),
    ];
    each(cases, async |case| gets_through(0, case).await);
}

#[test]
fn a_slow_handler_gets_through_a_batch_that_outlasts_the_transaction_timeout() {
    let cases = [
        (Kind::Transformer, Blocks, TransactionTimeout),
        (Kind::Transformer, Awaits, TransactionTimeout),
        (Kind::Stage, Blocks, TransactionTimeout),
        (Kind::Tasks, Blocks, TransactionTimeout),
        (Kind::Tasks, Awaits, TransactionTimeout),
    ];
    each(cases, async |case| gets_through(0, case).await);
}

#[test]
fn a_handler_that_turns_slow_after_thousands_of_records_gets_through_the_rest() {
    let cases = [
        (Kind::Consumer, Awaits, PollInterval),
        (Kind::Transformer, Awaits, PollInterval),
        (Kind::Transformer, Awaits, TransactionTimeout),
        (Kind::Stage, Blocks, PollInterval),
        (Kind::Stage, Blocks, TransactionTimeout),
        (Kind::Tasks, Blocks, PollInterval),
        (Kind::Tasks, Awaits, TransactionTimeout),
    ];
    each(cases, async |case| gets_through(3000, case).await);
}

#[test]
fn a_backlog_gets_through_a_produce_quota() {
    // Brokers average over ten seconds, so the first 500 kB are free and the rest takes 14 s.
    const COUNT: u32 = 1200;
    each(
        [Kind::Transformer, Kind::Stage, Kind::Tasks],
        async |kind| {
            let mut job = Job::new(kind).await;
            job.value_bytes = 1000;
            // Requests shrink with the timeout, or the throttle after a single one would outlast it.
            job.producer = |producer| {
                producer
                    .transaction_timeout(Duration::from_secs(5))
                    .max_request_bytes(32 << 10)
            };
            let (kafka, id) = (job.kafka, job.id("a"));
            kafka.set_quota(&id, "producer_byte_rate", 51_200.0).await;
            // A broker that knows of a later topic knows of the quota.
            kafka.topic(1).await;
            job.feed(0..COUNT).await;
            job.finish(job.start("a").await, COUNT).await;
            job.verify(COUNT).await;
        },
    );
}

#[test]
fn rewinds_in_a_row_are_logged_as_a_warning_with_their_cause() {
    each(
        [Kind::Transformer, Kind::Stage, Kind::Tasks],
        async |kind| {
            let job = Job::new(kind).await;
            job.feed(0..10).await;
            let log = CapturedLog::start();
            let client = job.client_builder("a").use_current_runtime(true);
            let mut member = job.start_on(&client.connect().await.unwrap(), "a").await;
            let commits = job.kafka.proxy().on(&job.id("a"));
            let refused = commits
                .api(ApiKey::TxnOffsetCommit)
                .inject(Fault::Reject(ErrorCode::ILLEGAL_GENERATION));
            // The third attempt comes after the second rewind.
            member.run_during(refused.await_hits(3)).await;
            drop(refused);

            let text = log.text();
            let warnings: Vec<_> = text.lines().filter(|line| line.contains("WARN")).collect();
            let reports =
                |line: &&str| line.contains("rewound") && line.contains("ILLEGAL_GENERATION");
            assert!(warnings.iter().any(reports), "the warnings: {warnings:?}");
            job.finish(member, 10).await;
            job.verify(10).await;
        },
    );
}
