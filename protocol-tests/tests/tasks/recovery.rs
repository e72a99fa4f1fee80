//! Aborts, restarts, and local state that cannot be trusted.

use std::fs;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::time::Duration;

use handover::task::{Changes, Engine, Entry, Location, OnDisk, Storage};
use handover::{Error, ErrorCode, ErrorKind, Isolation, Result};
use kafka_protocol::messages::ApiKey;
use protocol_tests::proxy::Fault;
use protocol_tests::{JavaRecord, PATIENCE, eventually};
use tempfile::tempdir;

use crate::counter::{Copy, Guarantee, Job, Rebalancing};

crate::under_each_protocol!(
    failed_commits_discard_writes_and_keep_the_stores_open,
    a_restart_catches_up_from_its_checkpoint_in_either_mode,
    a_restore_waits_for_what_an_open_transaction_hides,
    unusable_local_state_is_rebuilt_from_the_changelog,
    a_stalled_restore_holds_up_no_other_task,
);

crate::under_each_protocol_and_guarantee!(
    data_without_a_checkpoint_is_wiped_and_not_replayed_over,
    state_is_rebuilt_when_the_changelog_has_lost_what_would_bring_it_up_to_date,
);

/// A store that has been closed once has one table.
fn file(job: &Job, directory: &Path, task: i32) -> PathBuf {
    directory
        .join(&job.app)
        .join(task.to_string())
        .join("counts/tables-1/tables/0")
}

async fn failed_commits_discard_writes_and_keep_the_stores_open(how: Rebalancing) {
    let (mut job, directory) = (Job::new(how, 2).await, tempdir().unwrap());
    let copy = job.start("a", directory.path()).await;
    job.round().await;
    for (api, fault) in [
        (
            ApiKey::TxnOffsetCommit,
            Fault::Reject(ErrorCode::ILLEGAL_GENERATION),
        ),
        (
            ApiKey::Produce,
            Fault::RejectAfter(ErrorCode::TRANSACTION_ABORTABLE),
        ),
        (
            ApiKey::EndTxn,
            Fault::RejectAfter(ErrorCode::UNKNOWN_SERVER_ERROR),
        ),
        (ApiKey::EndTxn, Fault::CutAfter),
    ] {
        let rule = job
            .kafka
            .proxy()
            .on(&job.client_id("a"))
            .api(api)
            .times(1)
            .inject(fault);
        job.round().await;
        rule.await_hits(1).await;
    }
    job.round().await;
    let stats = copy.close().await;
    assert_eq!((stats.opens(), stats.rebuilds()), (2, 0));
}

async fn a_restart_catches_up_from_its_checkpoint_in_either_mode(how: Rebalancing) {
    for exactly_once in [true, false] {
        let (mut job, directories) = (
            Job::new(how, 2).await,
            [tempdir().unwrap(), tempdir().unwrap()],
        );
        // For each directory and task, how much of the changelog it has.
        let (mut known, mut written, mut lives) = ([[0; 2]; 2], [0; 2], Vec::new());
        // In the third life, task 1 has no input. Its store stays shut, and keeps its checkpoint.
        for (directory, tasks) in [(0, 0..2), (1, 0..2), (0, 0..1), (0, 0..2), (0, 0..2)] {
            let builder = job
                .builder("a", directories[directory].path(), OnDisk::new())
                .await;
            let copy = Copy::start(builder.exactly_once(exactly_once)).await;
            job.send(tasks.clone()).await;
            job.check(0..2).await;
            let stats = copy.close().await;
            assert_eq!((stats.opens(), stats.rebuilds()), (tasks.len() as u64, 0));
            let lacking = tasks
                .clone()
                .map(|t| written[t as usize] - known[directory][t as usize]);
            assert_eq!(stats.restored_bytes(), lacking.sum::<u64>());
            lives.push(stats.restored_bytes() > 0);

            // How many records a round writes depends on where its commits fall.
            let java = job.kafka.java().await;
            written = [0; 2];
            for change in java
                .dump(&job.changelog(), Isolation::ReadUncommitted)
                .await
            {
                let size = change.key.unwrap().len() + change.value.unwrap().len();
                written[change.partition.unwrap() as usize] += size as u64;
            }
            tasks.for_each(|task| known[directory][task as usize] = written[task as usize]);
        }
        assert_eq!(lives, [false, true, true, true, false]);
    }
}

async fn a_restore_waits_for_what_an_open_transaction_hides(how: Rebalancing) {
    let (mut job, directories) = (
        Job::new(how, 1).await,
        [tempdir().unwrap(), tempdir().unwrap()],
    );
    let first = job.start("a", directories[0].path()).await;
    job.round().await;
    let mut straggler = job
        .kafka
        .java()
        .await
        .producer(&[("transactional.id", &job.client_id("java"))])
        .await;
    straggler.begin().await;
    straggler
        .send(
            &job.changelog(),
            &[JavaRecord::value("999").key("key-0").partition(0)],
        )
        .await;
    job.round().await;
    first.close().await;

    let second = job.start("b", directories[1].path()).await;
    job.send([0]).await;
    eventually(PATIENCE, async || {
        second.stats().restored_bytes() > 0 && second.stats().restore_remaining() > 0
    })
    .await;
    straggler.abort().await;
    job.check(0..1).await;
    assert_eq!(second.close().await.restore_remaining(), 0);
}

async fn a_stalled_restore_holds_up_no_other_task(how: Rebalancing) {
    let (mut job, directory) = (Job::new(how, 2).await, tempdir().unwrap());
    let copy = job.start("a", directory.path()).await;
    let java = job.kafka.java().await;
    let mut straggler = java
        .producer(&[("transactional.id", &job.client_id("java"))])
        .await;
    straggler.begin().await;
    let undecided = JavaRecord::value("999").key("key-0").partition(0);
    straggler.send(&job.changelog(), &[undecided]).await;
    job.send([0]).await;
    eventually(PATIENCE, async || copy.stats().restore_remaining() > 0).await;

    job.send([1]).await;
    job.check(1..2).await;
    assert_eq!((job.handled(), copy.stats().restore_remaining()), (10, 1));
    straggler.abort().await;
    job.check(0..2).await;
}

async fn data_without_a_checkpoint_is_wiped_and_not_replayed_over(
    how: Rebalancing,
    guarantee: Guarantee,
) {
    let mut other = Job::with(how, guarantee, 1).await;
    let (mut job, directory) = (Job::with(how, guarantee, 1).await, tempdir().unwrap());
    let copy = other.start("a", directory.path()).await;
    other.round().await;
    copy.close().await;
    // The changelog has nothing to overwrite these counts with, so only a wipe gets rid of them.
    let root = |job: &Job| directory.path().join(&job.app);
    fs::rename(root(&other), root(&job)).unwrap();

    let copy = Copy::start(job.builder("a", directory.path(), Flaw::NoCheckpoint).await).await;
    job.round().await;
    assert_eq!(copy.close().await.rebuilds(), 1);
}

async fn unusable_local_state_is_rebuilt_from_the_changelog(how: Rebalancing) {
    let (mut job, directory) = (Job::new(how, 6).await, tempdir().unwrap());
    let copy = job.start("a", directory.path()).await;
    job.round().await;
    copy.close().await;

    let path = |task| file(&job, directory.path(), task);
    let good = fs::read(path(0)).unwrap();
    fs::write(path(1), &good).unwrap();
    fs::write(path(2), "not a database").unwrap();
    fs::write(path(3), &fs::read(path(3)).unwrap()[..good.len() / 2]).unwrap();
    let mut flipped = fs::read(path(4)).unwrap();
    for at in Vec::from_iter((0..flipped.len()).filter(|at| flipped[*at..].starts_with(b"key-0"))) {
        flipped[at] = b'j';
    }
    fs::write(path(4), flipped).unwrap();
    fs::remove_file(path(5)).unwrap();

    let copy = job.start("a", directory.path()).await;
    job.round().await;
    assert_eq!(copy.close().await.rebuilds(), 5);
}

async fn state_is_rebuilt_when_the_changelog_has_lost_what_would_bring_it_up_to_date(
    how: Rebalancing,
    guarantee: Guarantee,
) {
    for loss in ["tombstones", "head", "topic"] {
        let (mut job, directories) = (
            Job::with(how, guarantee, 1).await,
            [tempdir().unwrap(), tempdir().unwrap()],
        );
        let (kafka, changelog) = (job.kafka, job.changelog());
        let retention = if loss == "tombstones" {
            "1"
        } else {
            "86400000"
        };
        let configs = [
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", retention),
        ];
        kafka.create_topic(&changelog, 1, &configs).await;
        for directory in [0, 1] {
            let copy = job.start("a", directories[directory].path()).await;
            for _ in 0..=directory {
                job.round().await;
            }
            copy.close().await;
        }
        let java = kafka.java().await;
        let log = java.dump(&changelog, Isolation::ReadCommitted).await;
        if loss == "head" {
            let client = handover::Client::connect(kafka.bootstrap()).await.unwrap();
            let admin = handover::Admin::new(&client);
            let partition = handover::TopicPartition::new(&*changelog, 0);
            kafka
                .set_topic_config(&changelog, "cleanup.policy", "compact,delete")
                .await;
            eventually(PATIENCE, async || {
                admin
                    .delete_records(&partition, log[log.len() - 2].offset)
                    .await
                    .is_ok()
            })
            .await;
            kafka
                .set_topic_config(&changelog, "cleanup.policy", "compact")
                .await;
            eventually(PATIENCE, async || {
                admin
                    .topic_config(&changelog)
                    .await
                    .unwrap()
                    .get("cleanup.policy")
                    == Some("compact")
            })
            .await;
        } else if loss == "topic" {
            kafka.delete_topic(&changelog).await;
            kafka.create_topic(&changelog, 1, &configs).await;
            java.produce(&changelog, &[], &log).await;
        }
        let copy = job.start("a", directories[0].path()).await;
        job.round().await;
        assert_eq!(copy.close().await.rebuilds(), 1, "{loss}, {guarantee:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_locked_directory_or_a_full_disk_is_named_and_loses_nothing() {
    let (mut job, directory) = (
        Job::new(Rebalancing::Cooperative, 1).await,
        tempdir().unwrap(),
    );
    let copy = job.start("a", directory.path()).await;
    job.round().await;
    copy.close().await;

    let lock = fs::File::open(directory.path().join(&job.app).join("0.lock")).unwrap();
    lock.try_lock().unwrap();
    job.send([0]).await;
    let builder = job.builder("a", directory.path(), OnDisk::new()).await;
    let error = Copy::start(builder.lock_timeout(Duration::from_millis(100)))
        .await
        .ended()
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Storage);
    assert!(
        error.to_string().contains("locked by another process"),
        "{error}"
    );
    drop(lock);

    let error = Copy::start(job.builder("a", directory.path(), Flaw::FullDisk).await)
        .await
        .ended()
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("No space left") && error.to_string().contains("make room"),
        "{error}"
    );

    let copy = job.start("a", directory.path()).await;
    job.round().await;
    assert_eq!(copy.close().await.rebuilds(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn damage_that_a_read_meets_is_rebuilt_whatever_the_processor_makes_of_it_but_only_once() {
    let (mut job, directory) = (
        Job::new(Rebalancing::Cooperative, 2).await,
        tempdir().unwrap(),
    );
    for rebuilds in [0, 2] {
        let copy = Copy::start(job.builder("a", directory.path(), Flaw::Damaged).await).await;
        job.round().await;
        assert_eq!(copy.close().await.rebuilds(), rebuilds);
    }
    job.send([0]).await;
    let copy = Copy::start(
        job.builder("a", directory.path(), Flaw::AlwaysDamaged)
            .await,
    )
    .await;
    let error = copy.ended().await.unwrap_err().to_string();
    assert!(
        error.contains("a block is damaged") && error.contains("check the disk"),
        "{error}"
    );
    let _copy = job.start("a", directory.path()).await;
    job.check(0..2).await;
}

#[tokio::test]
async fn a_changelog_or_a_name_that_would_lose_state_is_refused() {
    let (job, directory) = (
        Job::new(Rebalancing::Cooperative, 2).await,
        tempdir().unwrap(),
    );
    let refusal = async |store: &str| {
        let builder = job
            .builder("a", directory.path(), OnDisk::new())
            .await
            .store(store, OnDisk::new());
        builder.build().await.unwrap_err().to_string()
    };
    job.kafka
        .create_topic(
            &format!("{}-small-changelog", job.app),
            1,
            &[("cleanup.policy", "compact")],
        )
        .await;
    job.kafka
        .create_topic(&format!("{}-timed-changelog", job.app), 2, &[])
        .await;
    assert!(refusal("small").await.contains("has 1 partitions"));
    assert!(refusal("timed").await.contains("cleanup.policy=delete"));
    assert!(refusal("../up").await.contains("cannot name"));
    assert!(refusal("counts").await.contains("two stores"));
}

/// The disk engine, with something wrong.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// Every write of data goes to the device that is always full.
    FullDisk,
    NoCheckpoint,
    /// Reads meet damage until the store is rebuilt, or even then.
    Damaged,
    AlwaysDamaged,
}

struct Flawed(Box<dyn Storage>, Flaw);

impl Engine for Flaw {
    fn open(&self, location: &Location<'_>) -> Result<Box<dyn Storage>> {
        let storage = OnDisk::new().open(location)?;
        if *self == Flaw::Damaged && storage.checkpoint()?.is_none() {
            return Ok(storage);
        }
        Ok(Box::new(Flawed(storage, *self)))
    }
}

impl Storage for Flawed {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.1 {
            Flaw::Damaged | Flaw::AlwaysDamaged => Err(Error::corrupt("a block is damaged")),
            _ => self.0.get(key),
        }
    }

    fn scan(&self, from: Bound<&[u8]>, to: Bound<&[u8]>, limit: usize) -> Result<Vec<Entry>> {
        self.0.scan(from, to, limit)
    }

    fn write(&mut self, changes: &Changes, checkpoint: &[u8]) -> Result<()> {
        changes
            .iter()
            .filter(|_| self.1 == Flaw::FullDisk)
            .try_for_each(|(key, _)| fs::write("/dev/full", key))
            .map_err(Error::application)?;
        self.0.write(changes, checkpoint)
    }

    fn checkpoint(&self) -> Result<Option<Vec<u8>>> {
        Ok(self
            .0
            .checkpoint()?
            .filter(|_| self.1 != Flaw::NoCheckpoint))
    }
}
