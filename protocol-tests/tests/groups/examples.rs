//! The examples, run as their users would.

use std::collections::BTreeSet;

use handover::{GroupProtocol, Isolation};
use protocol_tests::{PATIENCE, Process, eventually, example};

use crate::bed::Bed;

async fn start(bed: &Bed<'_>, name: &str, more: &[&str]) -> Process {
    Process::spawn(
        example(name)
            .await
            .args(["--bootstrap", &bed.kafka.bootstrap(), "--group", &bed.group])
            .args(more),
    )
}

async fn stop(process: &Process) {
    process.signal("TERM");
    process.wait(PATIENCE).await.success();
}

#[tokio::test]
async fn the_workers_commit_all_they_handled_when_told_to_stop() {
    for name in ["worker", "concurrent_handlers"] {
        let bed = Bed::new(GroupProtocol::Classic, 2).await;
        bed.write(0..2, 50).await;
        let process = start(&bed, name, &["--topic", &bed.topic]).await;
        eventually(PATIENCE, async || process.lines().len() == 100).await;
        stop(&process).await;
        assert_eq!(
            process.lines().into_iter().collect::<BTreeSet<_>>().len(),
            100
        );
        assert_eq!(
            (bed.committed(0).await, bed.committed(1).await),
            (Some(50), Some(50))
        );
    }
}

#[tokio::test]
async fn the_transform_writes_each_record_once() {
    let bed = Bed::new(GroupProtocol::Classic, 2).await;
    let output = bed.kafka.topic(1).await;
    bed.write(0..2, 1).await;
    let topics = ["--input", &bed.topic, "--output", &output];
    let process = start(&bed, "exactly_once", &topics).await;
    bed.await_committed(0, 1).await;
    bed.await_committed(1, 1).await;
    stop(&process).await;
    let java = bed.kafka.java().await;
    eventually(PATIENCE, async || {
        let written = java.dump(&output, Isolation::ReadCommitted).await;
        let mut values: Vec<_> = written.iter().map(|record| record.text()).collect();
        values.sort_unstable();
        values == ["RECORD/0", "RECORD/1"]
    })
    .await;
}

#[tokio::test]
async fn a_worker_that_is_killed_has_committed_only_what_it_handled() {
    let bed = Bed::new(GroupProtocol::Classic, 1).await;
    bed.write([0], 50_000).await;
    let process = start(&bed, "concurrent_handlers", &["--topic", &bed.topic]).await;
    eventually(PATIENCE, async || bed.committed(0).await > Some(0)).await;
    process.kill();
    process.wait(PATIENCE).await;
    let handled: BTreeSet<_> = process.lines().into_iter().collect();
    let committed = bed.committed(0).await.unwrap();
    assert!(
        (0..committed)
            .all(|offset| handled.contains(&format!("{}@{offset} handled", bed.partition(0))))
    );
}
