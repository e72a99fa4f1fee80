//! The `shuffle` example, run as its documentation says.

use protocol_tests::{JavaRecord, PATIENCE, Process, example, kafka, unique};

#[tokio::test]
async fn the_example_counts_words_in_two_processes() {
    let (kafka, app) = (kafka().await, unique("words"));
    let input = kafka.topic(2).await;
    let start = 60_000 * (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 / 60 - 5);
    let lines = [
        (0, 0, "to be or"),
        (1, 1, "not to be"),
        (0, 60_000, "to do"),
    ];
    let lines = lines.map(|(partition, time, line)| JavaRecord {
        timestamp: Some(start + time),
        ..JavaRecord::value(line).partition(partition)
    });
    kafka.java().await.produce(&input, &[], &lines).await;

    let common = ["--bootstrap", &kafka.bootstrap(), "--app", &app];
    let reader = Process::spawn(example("shuffle").await.args(common).arg("read"));
    let mut writer = example("shuffle").await;
    Process::run(writer.args(common).args(["write", &input, "--bounded"]), "")
        .await
        .success();

    let printed = reader.wait(PATIENCE).await.success();
    let mut counts = Vec::from_iter(printed.lines());
    counts.sort_unstable();
    let expected = [
        (0, "be 2"),
        (0, "not 1"),
        (0, "or 1"),
        (0, "to 2"),
        (60_000, "do 1"),
        (60_000, "to 1"),
    ];
    assert_eq!(
        counts,
        expected.map(|(time, count)| format!("{} {count}", start + time))
    );
}
