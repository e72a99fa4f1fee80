//! Reading ends where it was told to, and closing when it was told to.

use std::time::{Duration, Instant};

use handover::shuffle::{KeyedReader, Placement, ShuffleStage, ShuffleTopic};
use handover::{Assignor, ErrorCode, Event, Stop};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, unique, within};
use tokio::sync::Notify;

use crate::bed::{Job, Kind, assert_numbers, each, number};

#[test]
fn a_stop_time_holds_after_the_partition_has_left_and_come_back() {
    const STOP: u32 = 50;
    each([1, STOP], async |read_before| {
        let mut job = Job::new(Kind::Consumer).await;
        // With an eager assignor, every rebalance takes the partition away.
        job.consumer = |consumer| consumer.assignors([Assignor::Range]).max_poll_records(1);
        job.feed(0..2 * STOP).await;
        let client = job.client("a").await;
        let stop = Stop::Timestamp(job.epoch + i64::from(STOP));
        let mut consumer = job.group_consumer(&client).stop(stop).build().unwrap();
        let mut newcomer = job.reading(job.group_consumer(&client).topics([&job.output]));
        let mut seen = Vec::new();
        within(PATIENCE, async {
            while seen.len() < read_before as usize {
                if let Event::Records(batch) = consumer.poll().await.unwrap() {
                    seen.extend(batch.iter().map(|record| number(record.value())));
                }
            }
        })
        .await;
        let partition = consumer.assignment().remove(0);
        consumer.pause(&partition);

        let read_on = async {
            while !matches!(consumer.poll().await.unwrap(), Event::Assigned(_)) {}
            consumer.resume(&partition);
            loop {
                match consumer.poll().await.unwrap() {
                    Event::Records(batch) => {
                        seen.extend(batch.iter().map(|record| number(record.value())));
                    }
                    Event::Finished => return,
                    _ => {}
                }
            }
        };
        within(PATIENCE, newcomer.run_during(read_on)).await;
        assert_numbers(seen, 0..STOP);
    });
}

#[test]
fn a_later_copy_of_bounded_tasks_stops_where_the_input_ended_for_the_first() {
    each([Kind::Tasks, Kind::TasksWithStore], async |kind| {
        let mut job = Job::new(kind).await;
        job.bounded = true;
        job.feed(0..100).await;
        // It never joins, so all the work falls to the later one.
        let _first = job.start("a").await;
        job.feed(100..200).await;
        let mut later = job.start("b").await;
        within(PATIENCE, later.run()).await.unwrap();
        later.close().await.unwrap();
        job.verify(100).await;
    });
}

#[test]
fn a_keyed_reader_that_has_finished_says_so_at_every_poll() {
    // The second share has no records.
    each([0, 1], async |share| {
        let job = Job::with_partitions(Kind::Consumer, 2).await;
        job.feed(0..10).await;
        let reader = KeyedReader::builder(&job.client("a").await, &job.input, Placement::Murmur2);
        let reader = reader.share(share, 2).stop(Stop::Latest);
        let mut reader = reader.build().await.unwrap();
        let mut next = async || within(PATIENCE, reader.poll()).await.unwrap();
        while !matches!(next().await, Event::Finished) {}
        for _ in 0..3 {
            let event = within(PATIENCE / 2, next()).await;
            assert!(matches!(event, Event::Finished), "{event:?}");
        }
    });
}

#[tokio::test]
async fn closing_a_shuffle_stage_keeps_its_deadline_when_no_broker_answers() {
    const TIMEOUT: Duration = Duration::from_secs(16);
    const GRACE: Duration = Duration::from_secs(2);
    let job = Job::new(Kind::Stage).await;
    job.feed(0..1).await;
    // The buffer cannot hold a marker for each partition, so the last markers wait for the broker.
    let topic = ShuffleTopic::new(unique("shuffle"), 32).unwrap();
    let stage = ShuffleStage::builder(&job.client("a").await, &job.group, topic)
        .topics([&job.input])
        .commit_interval(2 * PATIENCE)
        .producer(|producer| producer.transactional_id(job.id("a")))
        .producer(|producer| producer.buffer_bytes(2048).max_request_bytes(1024));
    let (mut stage, routed) = (stage.build().await.unwrap(), Notify::new());
    tokio::select! {
        ended = stage.run(|_, _| routed.notify_one()) => panic!("it ended with {ended:?}"),
        () = within(PATIENCE, routed.notified()) => {}
    }

    let _silence = job.kafka.proxy().on(&job.id("a")).inject(Fault::BlackHole);
    let began = Instant::now();
    let closed = within(PATIENCE, stage.close(TIMEOUT)).await;
    let took = began.elapsed();
    assert!(took < TIMEOUT + GRACE, "{closed:?} took {took:?}");
}

#[test]
fn a_bounded_job_with_an_empty_partition_ends_though_its_first_commits_and_a_handover_were_refused()
{
    let cases = [Kind::Stage, Kind::Tasks].map(|kind| [(kind, 1), (kind, 2)]);
    each(cases.concat(), async |(kind, copies)| {
        let mut job = Job::with_partitions(kind, 2).await;
        job.bounded = true;
        job.feed(0..10).await;
        let commits = job
            .kafka
            .proxy()
            .on(&job.id("a"))
            .api(ApiKey::TxnOffsetCommit);
        let refused = commits.inject(Fault::Reject(ErrorCode::ILLEGAL_GENERATION));
        let mut first = job.start("a").await;
        first.run_during(refused.await_hits(1)).await;
        let mut second = job.start("b").await;
        let commits = job.kafka.proxy().on(&job.id("b")).api(ApiKey::EndTxn);
        let committed = commits.inject(Fault::None);
        let lift = async {
            if copies == 2 {
                committed.await_hits(1).await;
            }
            drop(refused);
        };
        let others = async {
            if copies == 2 {
                second.run().await.unwrap();
            }
        };
        within(PATIENCE, async {
            tokio::join!(first.run(), others, lift).0
        })
        .await
        .unwrap();
        job.verify(10).await;
    });
}
