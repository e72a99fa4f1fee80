//! An error about the input says where it is, and holds up no other input.

use std::cell::Cell;
use std::error::Error as _;
use std::fmt;

use handover::task::{Context, Input, Processor};
use handover::{Error, ErrorKind, Result, TopicPartition};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, within};

use crate::bed::Guarantee::{AtLeastOnce, ExactlyOnce};
use crate::bed::{Job, Kind, assert_numbers, each, number};

#[test]
fn a_deleted_input_topic_is_reported_once_and_the_other_goes_on() {
    let cases = [
        (Kind::Consumer, AtLeastOnce),
        (Kind::Transformer, ExactlyOnce),
        (Kind::Transformer, AtLeastOnce),
    ];
    each(cases, async |(kind, guarantee)| {
        let mut job = Job::new(kind).await;
        job.guarantee = guarantee;
        let doomed = job.kafka.topic(2).await;
        // A commit that waited for the topic to come back would outlast the test.
        let client = job.client_builder("a").api_timeout(5 * PATIENCE);
        let (client, topics) = (client.connect().await.unwrap(), [&job.input, &doomed]);
        let mut member = match kind {
            Kind::Consumer => job.reading(job.group_consumer(&client).topics(topics)),
            _ => {
                let transformer = job.transformer(&client, "a").topics(topics);
                job.copying(transformer).await
            }
        };
        // This record is handled and not yet committed when its topic goes.
        job.feed_to(&doomed, 0, 1000..1001).await;
        within(PATIENCE, async {
            while member.step().await.unwrap().is_none() {}
        })
        .await;
        job.kafka.delete_topic(&doomed).await;

        let reported = Cell::new(false);
        let poll = async {
            loop {
                if let Err(error) = member.step().await {
                    let expected = error.kind() == ErrorKind::UnknownTopic && !error.is_fatal();
                    assert!(expected && error.to_string().contains(&doomed), "{error:?}");
                    assert!(!reported.replace(true), "reported again: {error}");
                }
            }
        };
        let feed = async {
            job.feed(0..100).await;
            job.await_committed(100).await;
            eventually(PATIENCE, async || reported.get()).await;
            // These take longer than a client needs to give a topic up once more.
            let beats = job.kafka.proxy().on(&job.id("a")).api(ApiKey::Heartbeat);
            beats.inject(Fault::None).await_hits(20).await;
            job.feed(100..200).await;
            job.await_committed(200).await;
        };
        tokio::select! {
            () = poll => {}
            () = feed => {}
        }
        member.close().await.unwrap();
        let mut written = job.written().await;
        written.retain(|number| *number != 1000);
        if guarantee == AtLeastOnce {
            written.sort_unstable();
            written.dedup();
        }
        assert_numbers(written, 0..200);
    });
}

/// The application's own error. Its message gives nothing away.
#[derive(Debug)]
struct Indigestible {
    offset: i64,
}

impl fmt::Display for Indigestible {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("indigestible")
    }
}

impl std::error::Error for Indigestible {}

#[derive(Clone)]
struct Fussy;

impl Processor for Fussy {
    async fn record(&mut self, input: Input<'_>, _: &mut Context) -> Result<()> {
        let offset = input.kafka_record().offset();
        match number(input.value()) {
            37 => Err(Error::application(Indigestible { offset })),
            _ => Ok(()),
        }
    }
}

#[test]
fn a_processors_error_names_its_record_and_keeps_its_source() {
    each(["topic", "shuffle"], async |input| {
        let job = Job::with_partitions(Kind::Tasks, 2).await;
        let client = job.client("a").await;
        let tasks = job.tasks(&client, "a", Fussy);
        let (tasks, partition) = if input == "topic" {
            job.feed_to(&job.input, 1, 0..100).await;
            let partition = TopicPartition::new(job.input.as_str(), 1);
            (tasks.topics([&job.input]), partition)
        } else {
            job.feed_shuffle(&client, 0..100).await;
            let partition = TopicPartition::new(job.shuffle.name(), 0);
            (tasks.shuffle(job.shuffle.clone(), 0), partition)
        };
        let mut tasks = tasks.build().await.unwrap();
        let error = within(PATIENCE, tasks.run()).await.unwrap_err();

        let source = error.source().and_then(|source| source.downcast_ref());
        let Indigestible { offset } = source.expect("the source is the processor's error");
        assert_eq!(error.kind(), ErrorKind::Application);
        assert_eq!(error.partition(), Some(&partition), "{error}");
        assert_eq!(error.offset(), Some(*offset));
        let (message, offset) = (error.to_string(), format!("offset {offset}"));
        for part in [&offset, &partition.to_string(), "indigestible"] {
            assert!(message.contains(part), "{part:?} is not in {message:?}");
        }
    });
}
