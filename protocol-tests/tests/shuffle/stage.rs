//! The ready writing stage, over input topics.

use std::time::Duration;

use handover::align::Aligner;
use handover::shuffle::{Emitter, ShuffleReader, ShuffleStage, ShuffleStageBuilder, ShuffleTopic};
use handover::time::EventTime;
use handover::{Client, Message, Producer, Record};
use protocol_tests::{PATIENCE, kafka, unique, within};

use crate::support::{assert_mentions, client, new_topic, read_to};

struct Job {
    client: Client,
    group: String,
    input: String,
    topic: ShuffleTopic,
}

impl Job {
    async fn new(input_partitions: i32) -> Self {
        Self {
            client: client().await,
            group: unique("stage"),
            input: kafka().await.topic(input_partitions).await,
            topic: new_topic(1),
        }
    }

    /// Each value, which is its record's event time, goes in a batch of its own.
    async fn feed(&self, partition: i32, values: &[&str]) {
        let producer = Producer::builder(&self.client).build().unwrap();
        let input = producer.topic(&self.input).await.unwrap();
        for value in values {
            let message = Message::new().partition(partition).value(value);
            input.send(message).await.unwrap().await.unwrap();
        }
    }

    fn stage(&self) -> ShuffleStageBuilder {
        ShuffleStage::builder(&self.client, &self.group, self.topic.clone())
            .topics([&self.input])
            .event_time(event_time())
    }

    async fn reader(&self, run: u64) -> ShuffleReader {
        ShuffleReader::builder(&self.client, self.topic.clone())
            .run_number(run)
            .build()
            .await
            .unwrap()
    }
}

fn event_time() -> EventTime {
    EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok())
        .max_future(Duration::from_secs(3600))
}

fn route(record: Record<'_>, out: &mut Emitter) {
    if out.event_time() != 13 {
        out.emit("key", record.value().unwrap());
    }
}

/// Runs the stage until the reader has come to the word `last`.
async fn run_to(stage: &mut ShuffleStage, reader: &mut ShuffleReader, last: &str) -> String {
    tokio::select! {
        ended = stage.run(route) => panic!("the stage ended with {ended:?}"),
        words = read_to(reader, last) => words,
    }
}

fn records(words: &str) -> Vec<&str> {
    let is_record = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
    words
        .split(' ')
        .filter(is_record)
        .map(|word| word.trim_end_matches('!'))
        .collect()
}

#[tokio::test]
async fn a_bounded_run_counts_odd_events_and_ends_despite_an_empty_partition() {
    for exactly_once in [true, false] {
        let job = Job::new(2).await;
        job.feed(0, &["10", "junk", "13", "99999999999999", "20", "5", "30"])
            .await;
        let stage = || job.stage().bounded(true).exactly_once(exactly_once);
        let aligner = Aligner::new(Duration::from_millis(5));
        drop(stage().build().await.unwrap());
        // The first start fixed the stop offsets, though it read nothing.
        job.feed(0, &["40"]).await;

        let mut first = stage().aligner(&aligner).build().await.unwrap();
        assert!(within(PATIENCE, first.run(route)).await.unwrap());
        let stats = first.close(PATIENCE).await.unwrap();
        assert_eq!(
            [
                stats.read(),
                stats.written(),
                stats.late(),
                stats.far_future(),
                stats.skipped()
            ],
            [7, 4, 1, 1, 2]
        );
        let words = read_to(&mut job.reader(0).await, "finished").await;
        assert_eq!(records(&words), ["10", "20", "5", "30"]);

        let mut again = stage().build().await.unwrap();
        assert!(within(PATIENCE, again.run(route)).await.unwrap());
        assert_eq!(again.close(PATIENCE).await.unwrap().read(), 0);
        let unlike = job.stage().build().await.unwrap_err().to_string();
        assert_mentions(&unlike, &["run 0", "is bounded"]);

        let mut next_run = stage().run_number(1).build().await.unwrap();
        assert!(within(PATIENCE, next_run.run(route)).await.unwrap());
        let words = read_to(&mut job.reader(1).await, "finished").await;
        assert_eq!(records(&words).last(), Some(&"40"));
    }
}

#[tokio::test]
async fn watermarks_follow_with_no_further_record_past_an_idle_partition_and_across_a_restart() {
    let job = Job::new(2).await;
    let idling = || {
        job.stage()
            .event_time(event_time().idle_timeout(Duration::from_millis(200)))
    };
    job.feed(0, &["100"]).await;
    let (mut stage, mut reader) = (idling().build().await.unwrap(), job.reader(0).await);
    assert_eq!(run_to(&mut stage, &mut reader, "w99").await, "100 w99");
    stage.close(PATIENCE).await.unwrap();

    job.feed(0, &["50", "200"]).await;
    let mut stage = idling().build().await.unwrap();
    assert_eq!(
        run_to(&mut stage, &mut reader, "w199").await,
        "50! 200 w199"
    );
    // Only the committed watermark could have told the new copy that the first record is late.
    assert_eq!(stage.close(PATIENCE).await.unwrap().late(), 1);
}

#[tokio::test]
async fn a_partition_added_to_the_input_becomes_a_lane() {
    let mut job = Job::new(1).await;
    let client =
        Client::builder(kafka().await.bootstrap()).metadata_max_age(Duration::from_millis(200));
    job.client = client.connect().await.unwrap();
    job.feed(0, &["100"]).await;
    let (mut stage, mut reader) = (job.stage().build().await.unwrap(), job.reader(0).await);
    run_to(&mut stage, &mut reader, "w99").await;

    kafka().await.add_partitions(&job.input, 2).await;
    job.feed(1, &["150"]).await;
    run_to(&mut stage, &mut reader, "150").await;
    job.feed(0, &["300"]).await;
    assert_eq!(run_to(&mut stage, &mut reader, "w149").await, "300 w149");
    assert_eq!(reader.waiting_for(), [1]);
    assert_eq!(stage.input_of(1).unwrap().partition(), 1);
}

#[tokio::test]
async fn copies_on_tasks_of_their_own_share_a_bounded_run_and_all_end() {
    let job = Job::new(3).await;
    for partition in 0..3 {
        job.feed(partition, &["1", "2"]).await;
    }
    let copy = || {
        let quick = |member: handover::GroupConsumerBuilder| {
            member.heartbeat_interval(Duration::from_millis(100))
        };
        let stage = job.stage().bounded(true).consumer(quick);
        tokio::spawn(async move {
            let mut stage = stage.build().await?;
            assert!(stage.run(route).await?);
            stage.close(PATIENCE).await
        })
    };
    let reader = ShuffleReader::builder(&job.client, job.topic.clone());
    let reader =
        tokio::spawn(async { read_to(&mut reader.build().await.unwrap(), "finished").await });
    let mut written = 0;
    for copy in [copy(), copy()] {
        written += within(PATIENCE, copy).await.unwrap().unwrap().written();
    }
    assert_eq!((written, records(&reader.await.unwrap()).len()), (6, 6));
}
