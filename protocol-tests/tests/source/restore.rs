use handover::source::{Offsets, ReaderSnapshot, Snapshot, Source, SplitReader};
use protocol_tests::kafka;

use crate::support::*;

fn stored(source: &Source, readers: &[SplitReader]) -> Snapshot {
    let snapshot = source
        .snapshot(readers.iter().map(SplitReader::snapshot))
        .unwrap();
    Snapshot::from_bytes(&snapshot.to_bytes()).unwrap()
}

#[tokio::test]
async fn partitions_added_while_running_and_while_stopped_lose_no_record() {
    let kafka = kafka().await;
    let ((client, id), topic) = (connect(kafka).await, kafka.topic(1).await);
    write(kafka, &topic, 0, 900..910).await;
    let builder = source(&client, &topic)
        .start(Offsets::Latest)
        .discovery_interval(SOON)
        .readers(2);
    let (source, mut readers) = builder.clone().build().await.unwrap();

    let blind = blindfold(kafka, &id).await;
    kafka.add_partitions(&topic, 2).await;
    write(kafka, &topic, 1, 0..10).await;
    drop(blind);
    let mut log = Log::default();
    log.count(&mut readers, 10).await;
    let snapshot = stored(&source, &readers);
    drop((source, readers));

    // Partition 0 has delivered nothing, so only a number in the snapshot can save these.
    write(kafka, &topic, 0, 10..20).await;
    kafka.add_partitions(&topic, 3).await;
    write(kafka, &topic, 2, 20..30).await;
    let (_, mut readers) = builder.restore(snapshot).build().await.unwrap();
    log.count(&mut readers, 30).await;
    assert_eq!(log.sorted(), Vec::from_iter(0..30));
}

#[tokio::test]
async fn a_bounded_source_restored_at_parallelism_one_three_and_two_yields_each_record_once() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(5).await);
    for (partition, values) in (0..).zip([0..1, 1..400, 400..1000, 1000..2000]) {
        write(kafka, &topic, partition, values).await;
    }
    let mut builder = source(&client, &topic)
        .stop(Offsets::Latest)
        .max_poll_records(7);
    let mut kept = Vec::new();
    for parallelism in [1, 3] {
        let (source, mut readers) = builder.clone().readers(parallelism).build().await.unwrap();
        let mut log = Log::default();
        log.count(&mut readers, 300).await;
        builder = builder.restore(stored(&source, &readers));
        kept.extend_from_slice(&log.values);
        assert!(source.snapshot([]).is_err(), "a reader's part is missing");
        // What is read past the checkpoint dies with the job, and what is written past the stop is not read.
        log.count(&mut readers, 350).await;
        write(kafka, &topic, 4, [5000]).await;
    }
    kept.extend(read_all(builder.readers(2)).await);
    kept.sort_unstable();
    assert_eq!(kept, Vec::from_iter(0..2000));
}

#[tokio::test]
async fn an_engine_carries_updates_as_bytes_and_replaces_a_failed_reader() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(1).await);
    write(kafka, &topic, 0, 0..100).await;
    let builder = source(&client, &topic)
        .stop(Offsets::Latest)
        .max_poll_records(10);
    let mut enumerator = builder.clone().build_enumerator().unwrap();
    enumerator.register(0).unwrap();
    let update = next_update(&mut enumerator).await;
    let mut readers = [builder.build_reader().unwrap()];
    let mut log = Log::default();
    for count in [10, 20] {
        // The second time, the RPC has repeated itself.
        readers[0].apply(update.clone());
        log.count(&mut readers, count).await;
    }
    let checkpoint = ReaderSnapshot::from_bytes(&readers[0].snapshot().to_bytes()).unwrap();
    Log::default().count(&mut readers, 10).await;
    drop(readers);

    enumerator.reader_failed(0, Some(&checkpoint)).unwrap();
    enumerator.register(0).unwrap();
    let mut successor = builder.build_reader().unwrap();
    successor.apply(next_update(&mut enumerator).await);
    log.values
        .extend(drain(vec![successor], |_| {}).await.values);
    assert_eq!(log.values, Vec::from_iter(0..100));
}

#[tokio::test]
async fn splits_in_transit_or_unassigned_survive_a_crash_and_a_crash_during_recovery() {
    let kafka = kafka().await;
    let ((client, _), topic) = (connect(kafka).await, kafka.topic(2).await);
    let builder = source(&client, &topic).start(Offsets::Latest).readers(2);
    let mut enumerator = builder.clone().build_enumerator().unwrap();
    enumerator.register(0).unwrap();
    let in_transit = next_update(&mut enumerator).await;
    assert_eq!(in_transit.added().len(), 1);
    let mut snapshot = enumerator.snapshot();
    snapshot.merge(&builder.build_reader().unwrap().snapshot());
    drop(enumerator);

    write(kafka, &topic, 0, 0..5).await;
    write(kafka, &topic, 1, 5..10).await;
    let during_recovery = builder
        .clone()
        .restore(snapshot)
        .build_enumerator()
        .unwrap()
        .snapshot();
    let mut log = Log::default();
    log.count(&mut readers(builder.restore(during_recovery)).await, 10)
        .await;
    assert_eq!(log.sorted(), Vec::from_iter(0..10));
}
