//! The ready writing stage, over input topics.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use handover::align::Aligner;
use handover::shuffle::{Emitter, ShuffleReader, ShuffleStage, ShuffleStageBuilder, ShuffleTopic};
use handover::time::EventTime;
use handover::{
    Admin, Checkpoint, Client, ErrorCode, ErrorKind, Isolation, Message, OffsetReset, Producer,
    Record, TopicPartition,
};
use kafka_protocol::messages::MetadataRequest;
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{PATIENCE, eventually, eventually_some, kafka, unique, within};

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

    /// Gives the stages built from now on a client id of their own, for proxy rules.
    async fn rename_client(&mut self) -> String {
        let id = unique("writer");
        let client = Client::builder(kafka().await.bootstrap()).client_id(&id);
        self.client = client.connect().await.unwrap();
        id
    }

    async fn await_committed(&self, offset: i64) {
        let kafka = kafka().await;
        kafka
            .await_offset(&self.group, &self.input, 0, offset)
            .await;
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
    run_during(stage, read_to(reader, last)).await
}

async fn run_during<T>(stage: &mut ShuffleStage, work: impl Future<Output = T>) -> T {
    tokio::select! {
        ended = stage.run(route) => panic!("the stage ended with {ended:?}"),
        outcome = work => outcome,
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
        let unread = within(PATIENCE, again.run(route)).await.unwrap_err();
        assert_eq!(
            (unread.kind(), unread.offset()),
            (ErrorKind::UnreadInput, Some(7))
        );
        assert_eq!(again.close(PATIENCE).await.unwrap().read(), 0);
        let unlike = job.stage().build().await.unwrap_err().to_string();
        assert_mentions(&unlike, &["run 0", "is bounded"]);

        let mut next_run = stage().run_number(1).build().await.unwrap();
        assert!(within(PATIENCE, next_run.run(route)).await.unwrap());
        let words = read_to(&mut job.reader(1).await, "finished").await;
        assert_eq!(records(&words).last(), Some(&"40"));
        next_run.close(PATIENCE).await.unwrap();

        let mut again = stage().run_number(1).build().await.unwrap();
        assert!(within(PATIENCE, again.run(route)).await.unwrap());
        assert_eq!(again.close(PATIENCE).await.unwrap().read(), 0);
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
async fn taking_over_a_lane_does_not_carry_time_past_an_added_partition() {
    let mut job = Job::new(2).await;
    let id = job.rename_client().await;
    // Nothing is committed, and so nothing checked, until a copy closes.
    let copy = || {
        let stage = job.stage().commit_interval(PATIENCE);
        stage.consumer(|member| member.heartbeat_interval(Duration::from_millis(100)))
    };
    let mut stayer = copy().build().await.unwrap();
    let mut leaver = copy()
        .producer(|p| p.transactional_id("leaver"))
        .build()
        .await
        .unwrap();
    // Writing to the new partition must not be what tells the stages' client of it.
    job.client = client().await;
    let (admin, routed) = (Admin::new(&job.client), AtomicUsize::new(0));
    let counting = |record: Record<'_>, out: &mut Emitter| {
        routed.fetch_add(1, SeqCst);
        route(record, out);
    };
    let feed = async |partition, time| {
        let before = routed.load(SeqCst);
        job.feed(partition, &[time]).await;
        eventually(PATIENCE, async || routed.load(SeqCst) > before).await;
    };
    let share = eventually_some(PATIENCE, async || {
        let group = admin.describe_group(&job.group).await.ok()?;
        let shares = group.members().iter().filter(|m| m.assignment().len() == 1);
        let mut shares = Vec::from_iter(shares);
        shares.sort_by_key(|member| member.client_id().starts_with("leaver"));
        (shares.len() == 2).then(|| [0, 1].map(|n| shares[n].assignment()[0].partition()))
    });
    let story = async {
        let first = async {
            let [own, other] = share.await;
            feed(other, "500").await;
            feed(own, "100").await;
            // Each has then sent a marker and a record, so the leaver has no batch in hand.
            let sent = async || {
                let ends = kafka()
                    .await
                    .end_offsets(job.topic.name(), Isolation::ReadUncommitted);
                ends.await[0] >= 4
            };
            eventually(PATIENCE, sent).await;
            (own, other)
        };
        let (own, other) = tokio::select! {
            ended = leaver.run(counting) => panic!("{ended:?}"),
            lanes = first => lanes,
        };
        // Opening a lane begins with a look at the job topic, and no record is routed until it ends.
        let log = format!("{}-job", job.group);
        let opening = kafka().await.proxy().on(&id).when(move |request: &MetadataRequest| {
            matches!(request.topics.as_deref(), Some([only]) if only.name.as_ref().is_some_and(|name| ***name == *log))
        });
        leaver.close(PATIENCE).await.unwrap();
        opening.inject(Fault::None).await_hits(1).await;
        feed(own, "101").await;

        kafka().await.add_partitions(&job.input, 3).await;
        job.feed(2, &["150"]).await;
        feed(own, "300").await;
        feed(other, "600").await;
    };
    tokio::select! {
        ended = stayer.run(counting) => panic!("{ended:?}"),
        () = Box::pin(story) => {}
    }
    stayer.close(PATIENCE).await.unwrap();
    let (mut stage, mut reader) = (job.stage().build().await.unwrap(), job.reader(0).await);
    job.feed(2, &["700"]).await;
    let words = run_to(&mut stage, &mut reader, "700").await;
    assert!(words.split(' ').any(|word| word == "150"), "{words}");
}

#[tokio::test]
async fn an_added_partition_is_read_whole_even_if_new_jobs_start_at_the_end() {
    let job = Job::new(1).await;
    let stage = || {
        job.stage()
            .consumer(|member| member.offset_reset(OffsetReset::Latest))
    };
    let mut first = stage().build().await.unwrap();
    run_during(&mut first, job.await_committed(0)).await;
    first.close(PATIENCE).await.unwrap();

    kafka().await.add_partitions(&job.input, 3).await;
    job.feed(1, &["150"]).await;
    // As a copy would that had got the last partition, while the one with the other was killed.
    let last = [(TopicPartition::new(&*job.input, 2), Checkpoint::new(0))];
    Admin::new(&job.client)
        .set_group_offsets(&job.group, last)
        .await
        .unwrap();
    let (mut second, mut reader) = (stage().build().await.unwrap(), job.reader(0).await);
    assert_eq!(run_to(&mut second, &mut reader, "150").await, "150");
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

#[tokio::test]
async fn a_stage_whose_input_is_all_held_still_sends_its_watermark_and_commits() {
    let (behind, ahead) = (Job::new(1).await, Job::new(1).await);
    behind.feed(0, &["10"]).await;
    ahead.feed(0, &["1000", "2000"]).await;
    let aligner = Aligner::new(Duration::from_millis(5));
    let start = async |job: &Job| {
        let stage = job
            .stage()
            .aligner(&aligner)
            .consumer(|c| c.max_poll_records(1));
        (stage.build().await.unwrap(), job.reader(0).await)
    };
    let (mut laggard, mut laggards_reader) = start(&behind).await;
    run_to(&mut laggard, &mut laggards_reader, "w9").await;

    let (mut held, mut reader) = start(&ahead).await;
    run_during(&mut laggard, async {
        assert_eq!(run_to(&mut held, &mut reader, "w999").await, "1000 w999");
        run_during(&mut held, ahead.await_committed(1)).await;
        behind.feed(0, &["5000"]).await;
        assert_eq!(run_to(&mut held, &mut reader, "w1999").await, "2000 w1999");
    })
    .await;
}

#[tokio::test]
async fn for_flink_markers_keep_rising_across_a_close_and_a_crash() {
    let run = async |exactly_once| {
        let (kafka, mut job) = (kafka().await, Job::new(1).await);
        let start = async |job: &Job| {
            let stage = job.stage().flink_readers(true).exactly_once(exactly_once);
            stage.build().await.unwrap()
        };
        job.feed(0, &["100"]).await;
        let mut stage = start(&job).await;
        run_during(&mut stage, job.await_committed(1)).await;
        stage.close(PATIENCE).await.unwrap();

        // This life repeats no marker for a late record, and then sends one that it never commits.
        let id = job.rename_client().await;
        job.feed(0, &["50"]).await;
        let mut stage = start(&job).await;
        run_during(&mut stage, job.await_committed(2)).await;
        let commits = kafka.proxy().on(&id);
        let refused = commits
            .filter(|seen| matches!(seen.api, ApiKey::OffsetCommit | ApiKey::TxnOffsetCommit))
            .inject(Fault::Reject(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
        job.rename_client().await;
        job.feed(0, &["200"]).await;
        run_during(&mut stage, refused.await_hits(1)).await;
        drop(stage);

        let mut stage = start(&job).await;
        run_during(&mut stage, job.await_committed(3)).await;
        job.feed(0, &["300"]).await;
        run_to(&mut stage, &mut job.reader(0).await, "w299").await;
        let log = kafka
            .java()
            .await
            .dump(job.topic.name(), Isolation::ReadCommitted)
            .await;
        let markers = log
            .iter()
            .filter_map(|record| match record.value.as_deref()? {
                [0, 2, _, _, _, _, time @ ..] => Some(i64::from_be_bytes(time.try_into().unwrap())),
                _ => None,
            });
        assert_eq!(
            Vec::from_iter(markers),
            [99, 199, 299],
            "exactly once: {exactly_once}"
        );
    };
    tokio::join!(run(true), run(false));
}

#[tokio::test]
async fn at_least_once_faults_may_repeat_a_record_but_no_watermark_passes_its_first_copy() {
    let mut job = Job::new(1).await;
    let mut reader = job.reader(0).await;
    let id = job.rename_client().await;
    let mut stage = job.stage().exactly_once(false).build().await.unwrap();
    job.client = client().await;
    let faults = [
        (ApiKey::Produce, Fault::CutBefore),
        (ApiKey::Produce, Fault::CutAfter),
        (
            ApiKey::Produce,
            Fault::Reject(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        ),
        (
            ApiKey::OffsetCommit,
            Fault::Reject(ErrorCode::UNKNOWN_MEMBER_ID),
        ),
        (ApiKey::OffsetCommit, Fault::CutAfter),
    ];
    job.feed(0, &["1"]).await;
    run_to(&mut stage, &mut reader, "w0").await;
    run_during(&mut stage, job.await_committed(1)).await;
    for (step, (api, fault)) in (1..).zip(faults) {
        let rule = kafka()
            .await
            .proxy()
            .on(&id)
            .api(api)
            .times(1)
            .inject(fault);
        let time = (100 * step).to_string();
        job.feed(0, &[&time]).await;
        let words = run_to(&mut stage, &mut reader, &format!("w{}", 100 * step - 1)).await;
        assert!(
            words.split(' ').any(|word| word == time),
            "{fault:?}: {words}"
        );
        run_during(&mut stage, job.await_committed(step + 1)).await;
        run_during(&mut stage, rule.await_hits(1)).await;
    }

    // A record that fails for good ends the stage, so that its marker cannot follow it.
    let writes = kafka().await.proxy().on(&id).api(ApiKey::Produce);
    let _refused = writes
        .times(1)
        .inject(Fault::Reject(ErrorCode::POLICY_VIOLATION));
    job.feed(0, &["1000"]).await;
    within(PATIENCE, stage.run(route)).await.unwrap_err();
    drop(stage);
    let mut successor = job.stage().exactly_once(false).build().await.unwrap();
    let words = run_to(&mut successor, &mut reader, "w999").await;
    assert!(words.ends_with("1000 w999"), "{words}");
}

#[tokio::test]
async fn a_copy_that_joins_a_later_run_follows_its_rewind_even_in_a_group_that_cannot_name_a_topic()
{
    let mut job = Job::new(1).await;
    let job_topic = unique("plans");
    job.group = format!("team/{}", job.group);
    job.feed(0, &["100"]).await;
    let stage = || job.stage().job_topic(&job_topic);
    let mut first = stage().build().await.unwrap();
    run_during(&mut first, job.await_committed(1)).await;
    first.close(PATIENCE).await.unwrap();

    let start = [(TopicPartition::new(&*job.input, 0), Checkpoint::new(0))];
    Admin::new(&job.client)
        .set_group_offsets(&job.group, start)
        .await
        .unwrap();
    drop(stage().run_number(1).build().await.unwrap());
    let mut joiner = stage().build().await.unwrap();
    run_during(&mut joiner, job.await_committed(1)).await;
    assert_eq!(joiner.close(PATIENCE).await.unwrap().read(), 1);
}

#[tokio::test]
async fn by_default_a_far_future_time_makes_no_record_late_and_is_not_dropped() {
    let job = Job::new(1).await;
    job.feed(0, &["10", "99999999999999"]).await;
    job.feed(0, &["20", "30"]).await;
    let time = EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok());
    let stage = job.stage().event_time(time).bounded(true);
    let mut stage = stage.build().await.unwrap();
    assert!(within(PATIENCE, stage.run(route)).await.unwrap());
    let stats = stage.close(PATIENCE).await.unwrap();
    assert_eq!(
        [stats.written(), stats.late(), stats.far_future()],
        [4, 0, 1]
    );
}
