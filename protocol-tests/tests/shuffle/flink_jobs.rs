//! Tasks and typed jobs on a shuffle of Flink's.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use handover::app::{App, HoldupCause};
use handover::shuffle::{ShuffleTopic, flink};
use handover::stream::{BadRecords, Flink, Job, Text, Windows};
use handover::task::{Context, InMemory, Input, Processor, Tasks};
use handover::{Client, GroupConsumerBuilder, Isolation, Message, Result};
use kafka_protocol::messages::{EndTxnRequest, TxnOffsetCommitRequest};
use protocol_tests::proxy::{ApiKey, Fault};
use protocol_tests::{JavaRecord, PATIENCE, eventually, eventually_some, kafka, unique, within};

use crate::support::{assert_mentions, client};

pub const WINDOW: i64 = 1000;
const HEIR: &str = "heir";

/// Only the life that is killed needs tiny transactions. Hundreds of them outlast a test on a busy machine.
fn commit_interval(id: &str) -> Duration {
    Duration::from_millis(if id == HEIR { 100 } else { 1 })
}

/// Small batches make many transactions, and a short session lets the next life take over soon.
fn in_small_steps(member: GroupConsumerBuilder) -> GroupConsumerBuilder {
    (member.max_poll_records(10))
        .session_timeout(Duration::from_secs(2))
        .heartbeat_interval(Duration::from_millis(200))
}

/// To the broker this is a kill: a transaction stays open, and nothing more comes from the client.
/// It happens once `group` has committed some of `topic`, and before it has all.
async fn kill_halfway(group: &str, topic: &str, life: impl AsyncFnOnce(&Client, &str)) {
    let (kafka, id) = (kafka().await, unique("victim"));
    let client = Client::builder(kafka.bootstrap()).client_id(&id);
    let client = client.connect().await.unwrap();
    // The kill goes by offsets, since the number of transactions depends on the clock. It comes in the
    // first transaction that adds to 100 committed records.
    let (own, sent) = (group.to_owned(), Mutex::new(HashMap::new()));
    let is_due = AtomicBool::new(false);
    let stuck = kafka.proxy().on(&id).filter(move |seen| {
        if seen.api == ApiKey::TxnOffsetCommit
            && let request = seen.request::<TxnOffsetCommitRequest>()
            && request.group_id.as_str() == own
        {
            let mut sent = sent.lock().unwrap();
            let before: i64 = sent.values().sum();
            let offsets = request.topics.iter().flat_map(|topic| &topic.partitions);
            sent.extend(offsets.map(|it| (it.partition_index, it.committed_offset)));
            is_due.fetch_or(before >= 100 && sent.values().sum::<i64>() > before, SeqCst);
        }
        seen.api == ApiKey::EndTxn
            && is_due.load(SeqCst)
            && (seen.request::<EndTxnRequest>().transactional_id).contains(&own)
    });
    let stuck = stuck.inject(Fault::DropRequest);
    let mut life = Box::pin(life(&client, &id));
    tokio::select! {
        () = &mut life => panic!("it ended before the kill"),
        () = stuck.await_hits(1) => {}
    }
    std::mem::forget(kafka.proxy().on(&id).inject(Fault::DropRequest));
    drop(life);
    let read: i64 = kafka
        .committed(group, topic)
        .await
        .values()
        .map(|(offset, _)| offset)
        .sum();
    let all: i64 = kafka
        .end_offsets(topic, Isolation::ReadCommitted)
        .await
        .iter()
        .sum();
    assert!((1..all).contains(&read), "killed at {read} of {all}");
}

async fn results(output: &str, count: usize) -> Vec<String> {
    let java = kafka().await.java().await;
    let records = eventually_some(PATIENCE, async || {
        let records = java.dump(output, Isolation::ReadCommitted).await;
        (records.len() >= count).then_some(records)
    });
    let mut lines = Vec::from_iter(records.await.iter().map(|record| record.text().to_owned()));
    lines.sort();
    lines
}

/// Each line is a key, a window's start and its count.
async fn check_windows(output: &str, expected: &[String]) {
    assert_eq!(results(output, expected.len()).await, expected);
}

struct Count {
    topic: ShuffleTopic,
    output: String,
}

impl Processor for Count {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let (key, time): (String, i64) = flink::from_slice(input.value().unwrap())?;
        assert_eq!(self.topic.partition_of(&key), context.task());
        assert_eq!((input.event_time(), input.is_late()), (Some(time), false));
        let window = flink::to_vec(&(time - time % WINDOW, key));
        let mut counts = context.store("counts").await?;
        let count = counts
            .get(&window)?
            .map_or(Ok(0), |count| flink::from_slice(&count))?;
        counts.put(&window, flink::to_vec(&(count + 1_i64)));
        Ok(())
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        let open_from = watermark.saturating_sub(WINDOW - 2).max(0).to_be_bytes();
        let counts = context.store("counts").await?;
        for (window, count) in counts.range(..open_from).collect::<Result<Vec<_>>>()? {
            let (start, key): (i64, String) = flink::from_slice(&window)?;
            let line = format!("{key} {start} {}", flink::from_slice::<i64>(&count)?);
            context.send(&self.output, Message::new().value(&line));
            context.store("counts").await?.delete(&window);
        }
        Ok(())
    }
}

pub async fn check_tasks(topic: &ShuffleTopic, lanes: u32, expected: &[String]) {
    let (name, output) = (unique("tasks"), kafka().await.topic(1).await);
    let life = async |client: &Client, id: &str| {
        let (own, output) = (topic.clone(), output.clone());
        let count = move |_| Count {
            topic: own.clone(),
            output: output.clone(),
        };
        let tasks = Tasks::builder(client, &name, count)
            .shuffle(topic.clone().written_by_flink(lanes).unwrap(), 0)
            .store("counts", InMemory::new())
            .bounded(true)
            .commit_interval(commit_interval(id))
            .consumer(in_small_steps)
            .producer(|producer| producer.transactional_id(id));
        tasks.build().await.unwrap().run().await.unwrap();
    };
    kill_halfway(&name, topic.name(), life).await;
    within(PATIENCE, life(&client().await, HEIR)).await;
    check_windows(&output, expected).await;
}

fn counting(job: Job, topic: &str, lanes: u32, output: &str) -> Job {
    job.flink_source(topic, lanes, Flink::<(String, i64)>::new())
        .keyed("keys")
        .window(
            "counts",
            Windows::tumbling(Duration::from_millis(WINDOW as u64)),
        )
        .aggregate(|| 0_i64, |count, _| *count += 1)
        .map(|window| format!("{} {} {}", window.key, window.start, window.value))
        .sink(output, Text);
    job
}

/// It is not bounded, so only Flink's own watermarks can close its windows.
pub async fn check_typed_job(topic: &ShuffleTopic, lanes: u32, expected: &[String]) {
    let (name, output) = (unique("typed"), kafka().await.topic(1).await);
    let job = |id: &str| {
        let (job, id) = (Job::new(&name).partitions(2), id.to_owned());
        let job = (job
            .commit_interval(commit_interval(&id))
            .consumer(in_small_steps))
        .producer(move |producer| producer.transactional_id(&id));
        counting(job, topic.name(), lanes, &output)
    };
    let life = async |client: &Client, id: &str| {
        job(id).run(client).await.unwrap();
    };
    kill_halfway(&format!("{name}-source"), topic.name(), life).await;
    let mut heir = job(HEIR).start(&client().await).await.unwrap();
    tokio::select! {
        ended = heir.run() => panic!("it ended with {ended:?}"),
        () = check_windows(&output, expected) => {}
    }
    assert_eq!(heir.close(PATIENCE).await.unwrap().late(), 0);
    check_windows(&output, expected).await;
}

fn element(time: i64) -> JavaRecord {
    JavaRecord::value(
        [
            &[0, 0],
            &time.to_be_bytes()[..],
            &flink::to_vec(&("k", 0_i64)),
        ]
        .concat(),
    )
}

fn watermark(lane: u32, time: i64) -> JavaRecord {
    JavaRecord::value([&[0, 2], &lane.to_be_bytes()[..], &time.to_be_bytes()].concat())
}

#[tokio::test]
async fn a_typed_job_goes_by_flinks_slowest_subtask_and_remembers_one_that_has_finished() {
    let (kafka, client, name) = (kafka().await, client().await, unique("typed"));
    let (input, output, java) = (
        kafka.topic(1).await,
        kafka.topic(1).await,
        kafka.java().await,
    );
    let start = async |records: &[JavaRecord]| {
        java.produce(&input, &[], records).await;
        let job = Job::new(&name).partitions(1).bad_records(BadRecords::Skip);
        counting(job, &input, 2, &output)
            .start(&client)
            .await
            .unwrap()
    };
    let app = App::new(&client, &name).unwrap();

    let ended = watermark(0, i64::MAX);
    let mut job = start(&[
        element(5000),
        element(100),
        ended,
        element(200),
        watermark(1, 999),
    ])
    .await;
    let waits_for_lane_1 = eventually(PATIENCE, async || {
        let described = app.describe().await.unwrap();
        let holdups = Vec::from_iter(described.holdups.iter().map(|it| (it.cause, it.lane)));
        described.watermark() == Some(999) && holdups == [(HoldupCause::SilentLane, Some(1))]
    });
    tokio::select! {
        ended = job.run() => panic!("it ended with {ended:?}"),
        () = waits_for_lane_1 => {}
    }
    job.close(PATIENCE).await.unwrap();
    assert_eq!(results(&output, 1).await, ["k 0 2"]);

    let foreign = JavaRecord::value("{}");
    let mut job = start(&[element(300), foreign, element(1500), watermark(1, 1999)]).await;
    tokio::select! {
        ended = job.run() => panic!("it ended with {ended:?}"),
        lines = results(&output, 2) => assert_eq!(lines, ["k 0 2", "k 1000 1"]),
    }
    let stats = job.close(PATIENCE).await.unwrap();
    assert_eq!((stats.read(), stats.late(), stats.malformed()), (3, 1, 1));

    let mut job = start(&[watermark(2, 3000)]).await;
    let error = within(PATIENCE, job.run()).await.unwrap_err().to_string();
    assert_mentions(&error, &[&input, "offset 9", "lane 2"]);
}
