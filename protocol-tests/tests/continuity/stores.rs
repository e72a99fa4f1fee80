//! Local state is kept while it is good, and not trusted when it is another's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use handover::Isolation;
use protocol_tests::proxy::ApiKey;
use protocol_tests::unique;
use tempfile::tempdir;

use crate::job::{BOTH, Job, Kind};
use crate::support::{assert_mentions, kafka, two_brokers};

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

crate::for_kinds!([plain_tasks, shuffle_tasks]:
    a_deleted_changelog_is_refused_and_not_created_again,
    a_changelog_created_again_empty_is_refused,
);

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(&path));
        } else {
            found.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    found
}

async fn without_its_changelog(kind: Kind) -> Job {
    let mut job = Job::new(kind).await;
    job.round(BOTH).await;
    job.kafka.delete_topic(&job.changelog()).await;
    job
}

async fn refuses_and_touches_no_file(job: &Job) {
    let before = files(job.state_dir.path());
    for _ in 0..2 {
        let error = job.build().await.err().expect("the job was built");
        assert_mentions(&error, &[&job.changelog()]);
    }
    assert!(files(job.state_dir.path()) == before, "local state changed");
}

async fn a_deleted_changelog_is_refused_and_not_created_again(kind: Kind) {
    let job = without_its_changelog(kind).await;
    refuses_and_touches_no_file(&job).await;
    assert_eq!(job.kafka.partitions(&job.changelog()).await, []);
}

async fn a_changelog_created_again_empty_is_refused(kind: Kind) {
    let job = without_its_changelog(kind).await;
    let changelog = job.changelog();
    job.kafka.create_topic(&changelog, 2, &[COMPACT]).await;
    refuses_and_touches_no_file(&job).await;
}

#[tokio::test]
async fn a_deleted_changelog_is_refused_by_a_copy_with_no_local_state() {
    let mut job = without_its_changelog(Kind::PlainTasks).await;
    job.state_dir = tempdir().unwrap();
    refuses_and_touches_no_file(&job).await;
    assert_eq!(job.kafka.partitions(&job.changelog()).await, []);
}

#[tokio::test]
async fn a_store_that_is_up_to_date_is_kept_however_old_it_is() {
    let mut job = Job::new(Kind::PlainTasks).await;
    let configs = [COMPACT, ("delete.retention.ms", "1")];
    job.kafka.create_topic(&job.changelog(), 2, &configs).await;
    for _ in 0..3 {
        assert_eq!(job.round(BOTH).await, 0, "rebuilds");
    }
}

#[tokio::test]
async fn without_topic_ids_a_store_from_another_cluster_is_rebuilt_and_ones_own_is_kept() {
    let name = unique("job");
    let job_on = async |kafka| {
        let job = Job::on(kafka, Kind::PlainTasks, &name).await;
        // Version 10 brought topic ids.
        job.kafka.proxy().offer(&name, &[(ApiKey::Metadata, 9)]);
        job
    };
    let mut there = job_on(two_brokers().await).await;
    let mut here = job_on(kafka().await).await;
    there.round(BOTH).await;
    let ends = async |job: &Job| {
        let (changelog, all) = (job.changelog(), Isolation::ReadUncommitted);
        job.kafka.end_offsets(&changelog, all).await
    };
    // The stranger's offsets must lie within this changelog, or they would give it away.
    let furthest = ends(&there).await.into_iter().max();
    here.round(BOTH).await;
    while ends(&here).await.into_iter().min() <= furthest {
        assert_eq!(here.round(BOTH).await, 0, "rebuilds of its own stores");
    }

    here.state_dir = there.state_dir;
    assert_eq!(here.round(BOTH).await, 2, "rebuilds of the strangers");
}
