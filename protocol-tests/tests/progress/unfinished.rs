//! A handler that stops halfway through a batch loses nothing.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;

use handover::shuffle::{ShuffleEvent, ShuffleReader};
use handover::{Checkpoint, Event, GroupConsumer, Message, Step, Topic, Transformer};
use protocol_tests::{PATIENCE, within};

use crate::bed::Guarantee::{AtLeastOnce, ExactlyOnce};
use crate::bed::{Guarantee, Job, Kind, Member, assert_numbers, each, number};

const COUNT: u32 = 1000;
/// The number of the record that the handler does not get through.
const FAILS_AT: u32 = 20;

async fn job(kind: Kind, guarantee: Guarantee) -> Job {
    let mut job = Job::new(kind).await;
    job.guarantee = guarantee;
    job.feed(0..COUNT).await;
    job
}

async fn assert_failed_record_is_not_committed(job: &Job) {
    let committed = job.committed().await;
    assert!(
        committed <= i64::from(FAILS_AT),
        "{committed} are committed"
    );
}

/// Reads until it comes to the record that fails.
async fn read_until_failure(consumer: &mut GroupConsumer, marks: bool) {
    loop {
        if let Event::Records(batch) = consumer.poll().await.unwrap() {
            for record in &batch {
                if number(record.value()) == FAILS_AT {
                    return;
                }
                if marks {
                    let next = Checkpoint::new(record.offset() + 1);
                    consumer.mark(batch.partition(), next).unwrap();
                }
            }
        }
    }
}

#[tokio::test]
async fn closing_a_consumer_halfway_through_a_batch_leaves_the_rest_to_its_successor() {
    let job = job(Kind::Consumer, AtLeastOnce).await;
    let mut consumer = job.group_consumer(&job.client("a").await).build().unwrap();
    within(PATIENCE, read_until_failure(&mut consumer, false)).await;
    consumer.close(PATIENCE).await.unwrap();
    assert_failed_record_is_not_committed(&job).await;

    let committed = job.committed().await as u32;
    job.finish(job.start("b").await, COUNT).await;
    assert_numbers(job.handler.calls(), committed..COUNT);
}

#[tokio::test]
async fn closing_a_consumer_commits_as_far_as_it_has_marked() {
    let job = job(Kind::Consumer, AtLeastOnce).await;
    let mut consumer = job.group_consumer(&job.client("a").await).build().unwrap();
    within(PATIENCE, read_until_failure(&mut consumer, true)).await;
    consumer.close(PATIENCE).await.unwrap();

    job.finish(job.start("b").await, COUNT).await;
    assert_numbers(job.handler.calls(), FAILS_AT..COUNT);
}

#[tokio::test]
async fn closing_a_shuffle_reader_halfway_through_a_batch_leaves_the_rest_to_its_successor() {
    let job = Job::new(Kind::Consumer).await;
    let client = job.client("a").await;
    job.feed_shuffle(&client, 0..COUNT).await;
    let read_and_close = async |fails_at: Option<u32>| {
        let reader = ShuffleReader::builder(&client, job.shuffle.clone())
            .group(GroupConsumer::builder(&client, &job.group));
        let (mut reader, mut seen) = (reader.build().await.unwrap(), Vec::new());
        'reading: loop {
            match reader.poll().await.unwrap() {
                ShuffleEvent::Records(batch) => {
                    for record in batch.iter() {
                        let number = number(Some(record.payload()));
                        if Some(number) == fails_at {
                            break 'reading;
                        }
                        seen.push(number);
                    }
                }
                ShuffleEvent::Finished => break,
                _ => {}
            }
        }
        reader.close(PATIENCE).await.unwrap();
        seen
    };
    let first = within(PATIENCE, read_and_close(Some(FAILS_AT))).await;
    assert_numbers(first, 0..FAILS_AT);

    let second = within(PATIENCE, read_and_close(None)).await;
    let resumed = second.first().copied().unwrap_or(COUNT);
    assert!(resumed <= FAILS_AT, "the successor began at {resumed}");
    assert_numbers(second, resumed..COUNT);
}

async fn transformer(job: &Job, name: &str) -> (Transformer, Topic) {
    let transformer = job.transformer(&job.client(name).await, name);
    let transformer = transformer.build().await.unwrap();
    let output = transformer.topic(&job.output).await.unwrap();
    (transformer, output)
}

async fn send(transformer: &mut Transformer, output: &Topic, number: u32) {
    let value = number.to_string();
    let sent = transformer.send(output, Message::new().value(&value)).await;
    sent.unwrap();
}

#[test]
fn closing_a_transformer_halfway_through_a_batch_leaves_the_rest_to_its_successor() {
    each([ExactlyOnce, AtLeastOnce], async |guarantee| {
        let job = job(Kind::Transformer, guarantee).await;
        let (mut first, output) = transformer(&job, "a").await;
        within(PATIENCE, async {
            loop {
                if let Step::Input(Event::Records(batch)) = first.poll().await.unwrap() {
                    for record in &batch {
                        match number(record.value()) {
                            FAILS_AT => return,
                            number => send(&mut first, &output, number).await,
                        }
                    }
                }
            }
        })
        .await;
        first.close(PATIENCE).await.unwrap();
        assert_failed_record_is_not_committed(&job).await;

        job.finish(job.start("b").await, COUNT).await;
        job.verify(COUNT).await;
    });
}

#[tokio::test]
async fn a_transformer_that_marks_each_record_and_fails_within_one_repeats_nothing() {
    /// Writes 2n and 2n + 1 for each n, and fails between the two.
    async fn double(transformer: &mut Transformer, output: &Topic, fails_at: Option<u32>) {
        loop {
            if let Step::Input(Event::Records(batch)) = transformer.poll().await.unwrap() {
                for record in &batch {
                    let number = number(record.value());
                    send(transformer, output, 2 * number).await;
                    if Some(number) == fails_at {
                        return;
                    }
                    send(transformer, output, 2 * number + 1).await;
                    let next = Checkpoint::new(record.offset() + 1);
                    transformer.mark(batch.partition(), next).unwrap();
                }
            }
        }
    }

    let job = job(Kind::Transformer, ExactlyOnce).await;
    let (mut first, output) = transformer(&job, "a").await;
    within(PATIENCE, double(&mut first, &output, Some(FAILS_AT))).await;
    first.close(PATIENCE).await.unwrap();
    assert_failed_record_is_not_committed(&job).await;

    let (mut second, output) = transformer(&job, "b").await;
    tokio::select! {
        () = double(&mut second, &output, None) => {}
        () = job.await_committed(COUNT) => {}
    }
    second.close(PATIENCE).await.unwrap();
    job.verify(2 * COUNT).await;
}

#[test]
fn a_transformer_that_fails_halfway_through_sending_its_buffer_loses_nothing() {
    each([ExactlyOnce, AtLeastOnce], async |guarantee| {
        let job = job(Kind::Transformer, guarantee).await;
        let (mut first, output) = transformer(&job, "a").await;
        within(PATIENCE, async {
            let mut buffer = Vec::new();
            loop {
                match first.poll().await.unwrap() {
                    Step::Input(Event::Records(batch)) => {
                        buffer.extend(batch.iter().map(|record| number(record.value())));
                    }
                    Step::Committing => {
                        for number in buffer.drain(..) {
                            if number == FAILS_AT {
                                return;
                            }
                            send(&mut first, &output, number).await;
                        }
                    }
                    Step::Rewound(_) => buffer.clear(),
                    _ => {}
                }
            }
        })
        .await;
        first.close(PATIENCE).await.unwrap();
        assert_failed_record_is_not_committed(&job).await;

        job.finish(job.start("b").await, COUNT).await;
        job.verify(COUNT).await;
    });
}

const CALLED_BACK: [(Kind, Guarantee); 5] = [
    (Kind::Tasks, ExactlyOnce),
    (Kind::Tasks, AtLeastOnce),
    (Kind::TasksWithStore, ExactlyOnce),
    (Kind::Stage, ExactlyOnce),
    (Kind::Stage, AtLeastOnce),
];

/// A job, and its member whose handler has just panicked.
async fn after_a_caught_panic(kind: Kind, guarantee: Guarantee) -> (Job, Member) {
    let mut job = job(kind, guarantee).await;
    job.handler.panics_at = Some(FAILS_AT);
    let mut member = job.start("a").await;
    {
        let mut run = pin!(member.run());
        let caught = poll_fn(
            |cx| match catch_unwind(AssertUnwindSafe(|| run.as_mut().poll(cx))) {
                Ok(Poll::Pending) => Poll::Pending,
                Ok(Poll::Ready(ended)) => panic!("it ended with {ended:?}"),
                Err(_) => Poll::Ready(()),
            },
        );
        within(PATIENCE, caught).await;
    }
    assert_eq!(job.handler.calls().last(), Some(&FAILS_AT));
    (job, member)
}

#[test]
fn closing_after_a_caught_panic_leaves_the_rest_of_the_batch_to_a_successor() {
    each(CALLED_BACK, async |(kind, guarantee)| {
        let (job, member) = after_a_caught_panic(kind, guarantee).await;
        member.close().await.unwrap();
        assert_failed_record_is_not_committed(&job).await;

        job.finish(job.start("b").await, COUNT).await;
        job.verify(COUNT).await;
    });
}

#[test]
fn running_again_after_a_caught_panic_redoes_the_batch() {
    each(CALLED_BACK, async |(kind, guarantee)| {
        let (job, member) = after_a_caught_panic(kind, guarantee).await;
        job.finish(member, COUNT).await;
        job.verify(COUNT).await;
    });
}
