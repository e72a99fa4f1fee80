use handover::Isolation::ReadCommitted;
use handover::{Message, Producer};
use kafka_protocol::messages::AddPartitionsToTxnRequest;
use protocol_tests::JavaRecord;
use protocol_tests::proxy::ApiKey;

use crate::*;

async fn committed(topic: &str) -> Vec<String> {
    let records = kafka().await.java().await.dump(topic, ReadCommitted).await;
    Vec::from_iter(records.iter().map(|record| record.text().to_owned()))
}

#[tokio::test]
async fn javas_open_transaction_is_found_from_one_partition_and_aborted_in_all() {
    let ((kafka, admin, _), id) = (admin().await, unique("txn"));
    let (topic, java) = (kafka.topic(2).await, kafka.java().await);
    let records = |value| [0, 1].map(|n| JavaRecord::value(value).partition(n));
    // It stays open while several tools run, the first of which may have to be built.
    let settings = [
        ("transactional.id", &*id),
        ("transaction.timeout.ms", "600000"),
    ];
    let mut open = java.producer(&settings).await;
    let partitions = [0, 1].map(|n| TopicPartition::new(&*topic, n));
    open.begin().await;
    open.send(&topic, &records("first")).await;
    let stale = admin.open_transactions(&partitions).await.unwrap();
    open.commit().await;
    open.begin().await;
    open.send(&topic, &records("aborted")).await;
    java.produce(&topic, &[], &records("behind")).await;
    let refused = admin.abort_transactions(&stale).await;
    assert!(refused.len() == 2 && refused.iter().all(Result::is_err));
    let live = admin.open_transactions(&partitions).await.unwrap();
    let refused = admin.commit_hanging_transactions(&live).await;
    assert!(refused.len() == 2 && refused.iter().all(Result::is_err));
    let commit = format!("transaction commit -t {topic} --hanging --execute");
    assert_refused(&commit, 1, "no such transaction is hanging").await;
    let only_hanging = format!("transaction abort -t {topic} --hanging --execute");
    assert_refused(&only_hanging, 1, "no such transaction is hanging").await;
    // What hangs has no transactional id.
    let by_id = format!("transaction commit --transactional-id {id} --hanging");
    assert_refused(&by_id, 2, "unexpected argument '--transactional-id'").await;

    let ours = rows(&format!("transaction describe --transactional-id {id}"))
        .await
        .remove(0);
    let theirs = kafkas(
        "TransactionsCommand",
        &format!("describe --transactional-id {id}"),
    )
    .await;
    let (producer, epoch, timeout) = (&ours["producer_id"], &ours["epoch"], &ours["timeout_ms"]);
    assert!(
        theirs.contains(&format!("{id} {producer} {epoch} Ongoing {timeout} ")),
        "{theirs}"
    );
    let listed = json!({ "transactional_id": id, "producer_id": producer, "state": "Ongoing" });
    assert!(rows("transaction list").await.contains(&listed));
    let holder = [json!({
        "topic": topic, "partition": 1, "start_offset": 2, "producer_id": producer, "transactional_id": id, "state": "open",
    })];
    assert_eq!(
        rows(&format!("transaction abort -t {topic}:1")).await,
        holder
    );
    assert_eq!(
        rows(&format!("transaction describe -t {topic}:1")).await,
        holder
    );
    let plan = tool(&format!("transaction abort -t {topic}:1")).await;
    let elsewhere = format!("`{id}` also aborts it in {topic}-0.");
    assert!(plan.stderr.contains(&elsewhere), "{}", plan.stderr);
    let table = tool(&format!("transaction describe --transactional-id {id}")).await;
    let (table, both) = (table.success(), format!("  {topic}-0,{topic}-1\n"));
    assert!(table.ends_with(&both), "{table}");
    let abort = format!("transaction abort -t {topic}:1 --execute");
    assert_refused(
        &format!("{abort} --start-offset 0"),
        1,
        "no such transaction",
    )
    .await;

    tool(&abort).await.success();
    assert_eq!(admin.open_transactions(&partitions).await.unwrap(), []);
    let mut read = committed(&topic).await;
    read.sort();
    assert_eq!(read, ["behind", "behind", "first", "first"]);
    let unknown = admin.describe_transactions(&[&unique("none"), &id]).await;
    let kept = unknown[1].as_ref().unwrap().timeout;
    assert_eq!(Some(kept.as_millis() as u64), timeout.as_u64());
    assert_eq!(
        codes(unknown),
        [ErrorCode::TRANSACTIONAL_ID_NOT_FOUND, DONE]
    );
}

#[tokio::test]
async fn a_hanging_transaction_is_told_apart_and_aborted_only_when_asked_for() {
    assert_eq!(after_hanging_is_ended("abort").await, ["behind"]);
}

#[tokio::test]
async fn a_hanging_transaction_is_committed_only_when_asked_for() {
    assert_eq!(
        after_hanging_is_ended("commit").await,
        ["hanging", "behind"]
    );
}

async fn after_hanging_is_ended(verb: &str) -> Vec<String> {
    let (kafka, id) = (kafka().await, unique("txn"));
    let topic = kafka.topic(1).await;
    // Under the first protocol of transactions, the coordinator learns of a partition only so.
    kafka
        .proxy()
        .offer(&id, &[(ApiKey::Produce, 11), (ApiKey::EndTxn, 4)]);
    let _unheard = kafka
        .proxy()
        .on(&id)
        .answer(|request: &AddPartitionsToTxnRequest| {
            use kafka_protocol::messages::add_partitions_to_txn_response::*;
            let added = AddPartitionsToTxnTopicResult::default()
                .with_name(request.v3_and_below_topics[0].name.clone())
                .with_results_by_partition(vec![AddPartitionsToTxnPartitionResult::default()]);
            AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(vec![added])
        });
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .connect()
        .await
        .unwrap();
    let producer = Producer::builder(&client)
        .transactional_id(&id)
        .build()
        .unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    producer
        .send_and_wait(&topic, Message::new().value("hanging"))
        .await
        .unwrap();
    kafka
        .java()
        .await
        .produce(&topic, &[], &[JavaRecord::value("behind")])
        .await;

    let found = rows(&format!("transaction describe -t {topic}"))
        .await
        .remove(0);
    assert_eq!(
        (&found["state"], &found["start_offset"]),
        (&json!("hanging"), &json!(0))
    );
    let theirs = kafkas(
        "TransactionsCommand",
        &format!("describe-producers --topic {topic} --partition 0"),
    )
    .await;
    assert!(
        theirs.contains(&format!(" {} 0 -1 0 ", found["producer_id"])),
        "{theirs}"
    );
    let end = format!("transaction {verb} -t {topic} --execute");
    assert_refused(&end, 1, "--hanging").await;
    assert_eq!(kafka.end_offsets(&topic, ReadCommitted).await, [0]);
    tool(&format!("{end} --hanging")).await.success();
    committed(&topic).await
}
