//! Putting golden files into a cluster and a state directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use handover::Isolation::ReadCommitted;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, OffsetCommitRequest};
use protocol_tests::raw::{text, topic_name};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, eventually, metadata_request, unique};
use redb::{Database, ReadableTable, TableDefinition};
use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::jobs::Job;

const RELEASE: &str = "4543d22";
/// The checkpoints keep the time of the recording, and must not grow too old to be trusted.
const A_CENTURY_MS: &str = "3155760000000";

/// Which of a store's two copies the job must resume from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The changelog's values are spoilt, so a job that rebuilds a store gets wrong results.
    OnDisk,
    /// The state directory is empty.
    InChangelog,
}

/// Loads the job's topics and offsets, and returns its state directory.
pub async fn load(kafka: &Cluster, job: Job, state: State) -> TempDir {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden");
    let folder = golden.join(RELEASE).join(job.0);
    for file in files(&folder.join("topics")) {
        load_topic(kafka, &file, state).await;
    }
    for line in lines(&folder.join("offsets.jsonl")) {
        commit(kafka, &line).await;
    }
    let state_dir = tempdir().unwrap();
    if state == State::OnDisk {
        unpack(kafka, job, &folder.join("state"), state_dir.path()).await;
    }
    state_dir
}

async fn load_topic(kafka: &Cluster, file: &Path, state: State) {
    let (topic, lines) = (file.file_stem().unwrap().to_str().unwrap(), lines(file));
    let is_changelog = topic.ends_with("-changelog");
    let config = lines[0]["config"].as_object().unwrap().iter();
    let mut config = Vec::from_iter(config.map(|(k, v)| (k.as_str(), v.as_str().unwrap())));
    if is_changelog {
        config.push(("delete.retention.ms", A_CENTURY_MS));
    }
    let ends = Vec::from_iter(lines[0]["ends"].as_array().unwrap().iter().map(number));
    kafka.create_topic(topic, ends.len() as i32, &config).await;

    for (partition, end) in (0..).zip(ends) {
        let mut log = BTreeMap::new();
        for line in lines[1..].iter().filter(|line| line["at"][0] == partition) {
            let mut record = record(line).partition(partition);
            if is_changelog && state == State::OnDisk {
                record.value.iter_mut().for_each(|value| value.fill(0x55));
            }
            log.insert(number(&line["at"][1]), (record, line["aborted"] == true));
        }
        replay(kafka, topic, partition, &log, end).await;
    }
}

/// Gives each record its old offset. An offset with no record held a transaction's marker, so the
/// records before it go in a transaction again, which commits or aborts as theirs did.
async fn replay(
    kafka: &Cluster,
    topic: &str,
    partition: i32,
    log: &BTreeMap<i64, (JavaRecord, bool)>,
    end: i64,
) {
    let (java, id) = (kafka.java().await, unique("golden"));
    let (mut transactional, mut next) = (None, 0);
    while next < end {
        let run = Vec::from_iter((next..).map_while(|offset| log.get(&offset)));
        let (_, aborted) = run.first().expect("one marker after each run of records");
        let records = Vec::from_iter(run.iter().map(|(record, _)| record.clone()));
        let (first, marker) = (next, next + run.len() as i64);
        let placed = if marker == end {
            next = end;
            java.produce(topic, &[], &records).await
        } else {
            let producer = match &mut transactional {
                Some(producer) => producer,
                none => none.insert(java.producer(&[("transactional.id", &id)]).await),
            };
            producer.begin().await;
            let placed = producer.send(topic, &records).await;
            match aborted {
                true => producer.abort().await,
                false => producer.commit().await,
            }
            next = marker + 1;
            placed
        };
        assert_eq!(placed[0], (partition, first), "in {topic}");
        eventually(PATIENCE, async || {
            kafka.end_offsets(topic, ReadCommitted).await[partition as usize] == next
        })
        .await;
    }
}

async fn commit(kafka: &Cluster, line: &Value) {
    let field = |name: &str| line[name].as_str().unwrap();
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(number(&line["partition"]) as i32)
        .with_committed_offset(number(&line["offset"]))
        .with_committed_metadata(Some(text(field("metadata"))));
    let topic = OffsetCommitRequestTopic::default()
        .with_name(topic_name(field("topic")))
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text(field("group"))))
        .with_topics(vec![topic]);
    // A new coordinator refuses commits while it loads.
    eventually(PATIENCE, async || {
        let coordinator = kafka.group_coordinator(field("group")).await;
        let reply = kafka.call(coordinator, 8, &request).await;
        reply.topics[0].partitions[0].error_code == 0
    })
    .await;
}

async fn unpack(kafka: &Cluster, job: Job, from: &Path, to: &Path) {
    for packed in files(from) {
        let file = to.join(packed.strip_prefix(from).unwrap().with_extension(""));
        let directory = file.parent().unwrap();
        fs::create_dir_all(directory).unwrap();
        let mut content = GzDecoder::new(File::open(&packed).unwrap());
        std::io::copy(&mut content, &mut File::create(&file).unwrap()).unwrap();
        if file.ends_with("store.redb") {
            let store = directory.file_name().unwrap().to_str().unwrap();
            let request = metadata_request(&[&job.name(&format!("{store}-changelog"))]);
            let changelog = &kafka.call(1, 12, &request).await.topics[0];
            set_topic_id(&file, changelog.topic_id.as_bytes());
        }
    }
}

/// Kafka chooses a topic's id, so the checkpoint has to follow. It ends with the id, an offset, a
/// time and a checksum, of which only the first and the last change.
fn set_topic_id(store: &Path, id: &[u8; 16]) {
    const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
    let database = Database::open(store).unwrap();
    let transaction = database.begin_write().unwrap();
    let mut meta = transaction.open_table(META).unwrap();
    let mut checkpoint = meta.get("checkpoint").unwrap().unwrap().value().to_vec();
    let (fields, checksum) = checkpoint.split_last_chunk_mut::<4>().unwrap();
    fields.last_chunk_mut::<32>().unwrap()[..16].copy_from_slice(id);
    *checksum = crc32c::crc32c(fields).to_be_bytes();
    meta.insert("checkpoint", &checkpoint[..]).unwrap();
    drop(meta);
    transaction.commit().unwrap();
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|e| e.unwrap().path());
    Vec::from_iter(entries.flat_map(|path| match path.is_dir() {
        true => files(&path),
        false => vec![path],
    }))
}

fn lines(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap();
    Vec::from_iter(text.lines().map(|line| serde_json::from_str(line).unwrap()))
}

fn record(line: &Value) -> JavaRecord {
    let headers = line["headers"].as_array().into_iter().flatten();
    JavaRecord {
        key: bytes(&line["key"]),
        value: bytes(&line["value"]),
        headers: Vec::from_iter(headers.map(|h| (h[0].as_str().unwrap().into(), bytes(&h[1])))),
        ..JavaRecord::default()
    }
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    let Some(hex) = value["hex"].as_str() else {
        return value.as_str().map(Vec::from);
    };
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    Some(Vec::from_iter((0..hex.len()).step_by(2).map(byte)))
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap()
}
