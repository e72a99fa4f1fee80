//! Nothing is left after a client. One test alone, because it counts this process's threads and sockets.

use std::fs;
use std::time::Duration;

use handover::{
    Client, Consumer, Event, GroupConsumer, GroupProtocol, Message, Producer, Start, Step, Stop,
    TopicPartition, Transformer,
};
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
    // A dropped producer goes on until its records are written or out of time.
    let hopeless = silent && !close && stage == 2;
    let limit = if hopeless {
        Duration::from_millis(20)
    } else {
        PATIENCE / 2
    };
    let producer = Producer::builder(&client).delivery_timeout(limit);
    let producer = producer.build().unwrap();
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
    if let Some(receipt) = receipt.filter(|_| !silent || close || hopeless) {
        assert_eq!(receipt.await.is_err(), silent);
    }
}

/// The same for a group consumer or a transformer. The bits of `number` choose the case.
async fn member_cycle(kafka: &Cluster, topic: &str, number: usize) {
    let [transforms, kip_848, working, silent, close] =
        [0, 1, 2, 3, 4].map(|bit| number >> bit & 1 == 1);
    let protocol = if kip_848 {
        GroupProtocol::Consumer
    } else {
        GroupProtocol::Classic
    };
    // A transformer's member takes its client id from the group's name.
    let id = unique("member");
    let client = Client::builder(kafka.bootstrap())
        .client_id(&id)
        .use_current_runtime(number.is_multiple_of(3));
    let client = client.connect().await.unwrap();
    let fall_silent = || silent.then(|| kafka.proxy().on(&id).inject(Fault::BlackHole));
    let timeout = if silent {
        Duration::from_millis(20)
    } else {
        PATIENCE
    };
    let closed = if transforms {
        let builder = Transformer::builder(&client, &id).topics([topic]);
        let mut stage = builder
            .consumer(|c| c.protocol(protocol))
            .build()
            .await
            .unwrap();
        let _ = tokio::time::timeout(Duration::ZERO, stage.poll()).await;
        if working {
            while !matches!(stage.poll().await.unwrap(), Step::Input(Event::Records(_))) {}
            let output = stage.topic(topic).await.unwrap();
            stage
                .send(&output, Message::new().value("open").partition(1))
                .await
                .unwrap();
        }
        let _silence = fall_silent();
        if !close {
            return drop(stage);
        }
        stage.close(timeout).await
    } else {
        let builder = GroupConsumer::builder(&client, &id).topics([topic]);
        let mut member = builder.protocol(protocol).build().unwrap();
        let _ = tokio::time::timeout(Duration::ZERO, member.poll()).await;
        while working && !matches!(member.poll().await.unwrap(), Event::Records(_)) {}
        let _silence = fall_silent();
        if !close {
            return drop(member);
        }
        member.close(timeout).await
    };
    assert!(silent || closed.is_ok(), "case {number}: {closed:?}");
}

#[tokio::test(flavor = "current_thread")]
async fn a_thousand_closes_and_drops_in_every_state_leave_no_task_thread_or_socket() {
    let kafka = kafka().await;
    let (topic, members_topic) = (kafka.topic(2).await, kafka.topic(2).await);
    for topic in [&topic, &members_topic] {
        let java = kafka.java().await;
        java.produce(topic, &[], &[JavaRecord::value("v").partition(0)])
            .await;
    }
    let before = resources();
    let plain = async {
        for number in 0..1000 {
            within(PATIENCE, cycle(kafka, &topic, number)).await;
        }
    };
    let members = async {
        for number in 0..32 {
            within(PATIENCE, member_cycle(kafka, &members_topic, number)).await;
        }
    };
    tokio::join!(plain, members);
    eventually(PATIENCE, async || {
        let (threads, sockets, tasks) = resources();
        threads == 0 && sockets <= before.1 && tasks <= before.2
    })
    .await;
}
