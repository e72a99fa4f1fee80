//! Transactions.

use std::time::Duration;

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{ErrorKind, Event, Message, Producer, Start, Step, Topic, Transformer};
use protocol_tests::{PATIENCE, eventually, unique};

use crate::bed::{Bed, on_both, write, write_all};

on_both! {
    each_transaction_has_its_own_epoch_and_enlists_by_writing,
    read_committed_hides_aborted_records_and_waits_for_open_ones,
    a_successor_aborts_and_fences_its_predecessor,
    a_transaction_that_times_out_is_aborted,
    a_transformer_copies_its_input_after_an_idle_commit,
}

/// A producer inside its first transaction.
pub async fn begin(bed: &Bed, id: &str, topic: &str, timeout: Duration) -> (Producer, Topic) {
    let builder = Producer::builder(&bed.client)
        .transactional_id(id)
        .transaction_timeout(timeout);
    let producer = builder.build().unwrap();
    let topic = producer.topic(topic).await.unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    (producer, topic)
}

async fn read_committed_hides_aborted_records_and_waits_for_open_ones(bed: Bed) {
    let (name, id) = (bed.topic(1, &[]).await, unique("transaction"));
    let (producer, topic) = begin(&bed, &id, &name, 2 * PATIENCE).await;
    write_all(&topic, 0, &["aborted"]).await;
    producer.abort_transaction().await.unwrap();
    producer.begin_transaction().unwrap();
    write_all(&topic, 0, &["committed"]).await;
    write_all(&bed.writer(&name).await, 0, &["plain"]).await;

    bed.await_stable_end(&name, 2).await;
    assert_eq!(bed.offset(&name, Start::Latest, ReadUncommitted).await, 4);
    assert!(
        bed.admin
            .ongoing_transactions()
            .await
            .unwrap()
            .contains(&id)
    );

    producer.commit_transaction().await.unwrap();
    bed.await_stable_end(&name, 5).await;
    assert_eq!(
        bed.values(&name, ReadCommitted).await,
        ["committed", "plain"]
    );
    assert_eq!(
        bed.values(&name, ReadUncommitted).await,
        ["aborted", "committed", "plain"]
    );
    eventually(PATIENCE, async || {
        !bed.admin
            .ongoing_transactions()
            .await
            .unwrap()
            .contains(&id)
    })
    .await;
}

async fn a_successor_aborts_and_fences_its_predecessor(bed: Bed) {
    let (name, id) = (bed.topic(1, &[]).await, unique("transaction"));
    let (zombie, zombie_topic) = begin(&bed, &id, &name, 2 * PATIENCE).await;
    write_all(&zombie_topic, 0, &["zombie"]).await;
    let (successor, topic) = begin(&bed, &id, &name, 2 * PATIENCE).await;
    assert_eq!(
        zombie.commit_transaction().await.unwrap_err().kind(),
        ErrorKind::Fenced
    );
    assert_eq!(
        write(&topic, Message::new().value("successor"))
            .await
            .unwrap(),
        2
    );
    successor.commit_transaction().await.unwrap();
    bed.await_stable_end(&name, 4).await;
    assert_eq!(bed.values(&name, ReadCommitted).await, ["successor"]);
}

async fn a_transaction_that_times_out_is_aborted(bed: Bed) {
    let name = bed.topic(1, &[]).await;
    let (producer, topic) =
        begin(&bed, &unique("transaction"), &name, Duration::from_secs(8)).await;
    write_all(&topic, 0, &["late"]).await;
    bed.await_stable_end(&name, 2).await;
    producer.commit_transaction().await.unwrap_err();
    assert_eq!(bed.values(&name, ReadCommitted).await, [""; 0]);
}

async fn a_transformer_copies_its_input_after_an_idle_commit(bed: Bed) {
    let (input, output) = (bed.topic(1, &[]).await, bed.topic(1, &[]).await);
    let builder = Transformer::builder(&bed.client, unique("group")).topics([&input]);
    let mut stage = builder.build().await.unwrap();
    let copies = stage.topic(&output).await.unwrap();
    while !matches!(stage.poll().await.unwrap(), Step::Committed) {}

    write_all(&bed.writer(&input).await, 0, &["only"]).await;
    let mut copied = false;
    loop {
        match stage.poll().await.unwrap() {
            Step::Input(Event::Records(batch)) => {
                for record in &batch {
                    stage
                        .send(&copies, Message::new().optional_value(record.value()))
                        .await
                        .unwrap();
                }
                copied = true;
            }
            Step::Committed if copied => break,
            _ => {}
        }
    }
    bed.await_stable_end(&output, 2).await;
    assert_eq!(bed.values(&output, ReadCommitted).await, ["only"]);
}

async fn each_transaction_has_its_own_epoch_and_enlists_by_writing(bed: Bed) {
    let (topic, id) = (bed.topic(1, &[]).await, unique("transaction"));
    let (producer, writer) = begin(&bed, &id, &topic, PATIENCE).await;
    let mut epochs = Vec::new();
    for _ in 0..3 {
        write(&writer, Message::new().value("a")).await.unwrap();
        let described = bed.admin.describe_transactions(&[&id]).await.remove(0);
        epochs.push(described.unwrap().producer_epoch);
        producer.commit_transaction().await.unwrap();
        producer.begin_transaction().unwrap();
    }
    assert_eq!(epochs, [0, 1, 2]);
    assert!(
        !bed.client
            .stats()
            .latency()
            .contains_key("AddPartitionsToTxn")
    );
}
