//! Nothing is left after a client. One test alone, because it counts this process's threads and sockets.

use std::fs;
use std::time::Duration;

use handover::{Client, Consumer, Event, Message, Producer, Start, Stop, TopicPartition};
use protocol_tests::proxy::Fault;
use protocol_tests::{Cluster, JavaRecord, PATIENCE, eventually, kafka, unique, within};

fn count(directory: &str, matches: impl Fn(&std::path::Path) -> bool) -> usize {
    fs::read_dir(directory)
        .unwrap()
        .flatten()
        .filter(|entry| matches(&entry.path()))
        .count()
}

/// Client threads, sockets, and tasks on the test's runtime.
fn resources() -> (usize, usize, usize) {
    (
        count("/proc/self/task", |task| {
            fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("handover"))
        }),
        count("/proc/self/fd", |fd| {
            fs::read_link(fd).is_ok_and(|to| to.to_string_lossy().starts_with("socket:"))
        }),
        tokio::runtime::Handle::current()
            .metrics()
            .num_alive_tasks(),
    )
}

/// Opens a client, a consumer and a producer, takes them `stage` steps far, and closes or drops them.
async fn cycle(kafka: &Cluster, topic: &str, number: usize) {
    let (stage, close, own_thread, silent) = (
        number % 5,
        number.is_multiple_of(2),
        !number.is_multiple_of(3),
        number.is_multiple_of(7),
    );
    let id = unique("cycle");
    let connecting = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .use_current_runtime(!own_thread)
        .connect();
    if stage == 0 {
        return drop(tokio::time::timeout(Duration::ZERO, connecting).await);
    }
    let client = connecting.await.unwrap();
    let mut consumer = Consumer::builder(&client).build().unwrap();
    let producer = Producer::builder(&client).build().unwrap();
    let output = producer.topic(topic).await.unwrap();
    consumer.assign(TopicPartition::new(topic, 0), Start::Offset(0), Stop::Never);
    if stage >= 3 {
        while !matches!(consumer.poll().await.unwrap(), Event::Records(_)) {}
        output
            .send(Message::new().value("early").partition(1))
            .await
            .unwrap()
            .await
            .unwrap();
    }
    let _silence = silent.then(|| kafka.proxy().on(&id).inject(Fault::BlackHole));
    let _ = tokio::time::timeout(Duration::ZERO, consumer.poll()).await;
    let receipt = match stage % 2 {
        0 => Some(
            output
                .send(Message::new().value("late").partition(1))
                .await
                .unwrap(),
        ),
        _ => None,
    };
    drop(output);
    if close {
        consumer.close(PATIENCE).await.unwrap();
        let closed = producer
            .close(if silent {
                Duration::from_millis(5)
            } else {
                PATIENCE
            })
            .await;
        assert_eq!(closed.is_err(), silent && receipt.is_some());
    } else {
        drop((consumer, producer, client));
    }
    if let Some(receipt) = receipt {
        let outcome = receipt.await;
        assert!(if silent {
            outcome.is_err()
        } else {
            outcome.is_ok() || !close
        });
    }
}

#[tokio::test(flavor = "current_thread")]
async fn a_thousand_closes_and_drops_in_every_state_leave_no_task_thread_or_socket() {
    let kafka = kafka().await;
    let topic = kafka.topic(2).await;
    kafka
        .java()
        .await
        .produce(&topic, &[], &[JavaRecord::value("v").partition(0)])
        .await;
    let before = resources();
    for number in 0..1000 {
        within(PATIENCE, cycle(kafka, &topic, number)).await;
    }
    eventually(PATIENCE, async || {
        let (threads, sockets, tasks) = resources();
        threads == 0 && sockets <= before.1 && tasks <= before.2
    })
    .await;
}
