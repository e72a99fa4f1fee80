use handover::Isolation::{ReadCommitted, ReadUncommitted};
use protocol_tests::{JavaRecord, PATIENCE, Process, eventually, kafka, unique};

#[tokio::test]
async fn java_and_kcat_see_each_others_records() {
    let kafka = kafka().await;
    let (topic, java) = (kafka.topic(2).await, kafka.java().await);
    let odd = JavaRecord {
        partition: Some(1),
        timestamp: Some(1_700_000_000_000),
        key: Some(Vec::new()),
        headers: vec![("a".into(), None), ("a".into(), Some(vec![0, 255]))],
        ..JavaRecord::default()
    };
    let records = [odd.clone(), JavaRecord::value("java").partition(0)];
    let sent = java.produce(&topic, &[], &records).await;
    assert_eq!(sent, [(1, 0), (0, 0)]);
    let arguments = ["-t", &topic, "-p", "0"];
    let wrote = Process::run(kafka.kcat().arg("-P").args(arguments), "kcat\n").await;
    wrote.success();

    let read = Process::run(kafka.kcat().args(["-C", "-e"]).args(arguments), "").await;
    assert_eq!(read.success(), "java\nkcat\n");
    let dumped = java.dump(&topic, ReadCommitted).await;
    assert_eq!((dumped[1].text(), &dumped[2]), ("kcat", &odd));
}

#[tokio::test]
async fn a_dump_honours_its_isolation_level() {
    let kafka = kafka().await;
    let (topic, java) = (kafka.topic(1).await, kafka.java().await);
    let mut producer = java.producer(&[("transactional.id", &unique("tx"))]).await;
    producer.begin().await;
    producer.send(&topic, &[JavaRecord::value("no")]).await;
    producer.abort().await;
    producer.begin().await;
    producer.send(&topic, &[JavaRecord::value("yes")]).await;
    producer.commit().await;
    eventually(PATIENCE, async || {
        kafka.end_offsets(&topic, ReadCommitted).await == [4]
    })
    .await;

    assert_eq!(java.dump(&topic, ReadUncommitted).await.len(), 2);
    let committed = java.dump(&topic, ReadCommitted).await;
    assert_eq!((committed.len(), committed[0].text()), (1, "yes"));
}

#[tokio::test]
async fn admin_actions_have_taken_effect_on_return() {
    let kafka = kafka().await;
    let topic = kafka.topic(1).await;
    kafka.add_partitions(&topic, 3).await;
    assert_eq!(kafka.end_offsets(&topic, ReadCommitted).await, [0; 3]);
    assert!(kafka.committed(&unique("group"), &topic).await.is_empty());
    kafka.delete_topic(&topic).await;
    assert!(kafka.partitions(&topic).await.is_empty());
}

#[tokio::test]
async fn a_child_outlives_the_thread_that_started_it() {
    let spawn = || Process::spawn(&std::process::Command::new("cat"));
    let cat = std::thread::spawn(spawn).join().unwrap();
    cat.write("still here\n");
    assert_eq!(cat.line_with("here").await, "still here");
    cat.freeze();
    cat.kill();
    assert!(!cat.wait(PATIENCE).await.status.success());
}
