//! Sending by name, waiting, owned messages and single headers.

use handover::{Consumer, ErrorKind, Event, Header, OwnedMessage, Start, Stop};

use super::*;

fn headers(record: &JavaRecord) -> String {
    let text = |(name, value): &(String, Option<Vec<u8>>)| {
        let value = value.as_deref().unwrap_or(b"null");
        format!("{name}={}", str::from_utf8(value).unwrap())
    };
    Vec::from_iter(record.headers.iter().map(text)).join(" ")
}

#[tokio::test]
async fn sends_by_name_share_one_lookup() {
    let bench = Bench::with(1, &[], |c| c.metadata_max_age(Duration::from_secs(600))).await;
    let producer = Producer::builder(&bench.client).build().unwrap();
    // Spread over several sweeps for unused topics.
    for number in 0..10 {
        let value = number.to_string();
        let sent = producer.send_and_wait(&bench.topic, Message::new().value(&value));
        assert_eq!(sent.await.unwrap().offset(), Some(number));
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let requests = bench.metadata_requests().into_iter();
    let topics = requests.map(|seen| {
        seen.request::<kafka_protocol::messages::MetadataRequest>()
            .topics
    });
    // A slow broker earns a refresh or two.
    assert!(topics.filter(|topics| *topics != Some(Vec::new())).count() <= 3);
    assert_eq!(bench.numbers(0).await, up_to(10));
}

#[tokio::test]
async fn a_name_is_forgotten_when_unused_and_a_missing_one_fails_the_transaction() {
    let brief = Duration::from_millis(200);
    let bench = Bench::with(1, &[], |c| {
        c.metadata_max_age(brief).missing_topic_timeout(brief)
    })
    .await;
    bench.kafka.transaction_coordinator(&bench.id).await;
    let producer = Producer::builder(&bench.client).transactional_id(&bench.id);
    let producer = producer.build().unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    producer
        .send_and_wait(&bench.topic, Message::new())
        .await
        .unwrap();
    bench.await_no_topics().await;
    let error = producer.send("absent", Message::new()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    assert!(
        producer
            .commit_transaction()
            .await
            .unwrap_err()
            .must_abort()
    );
}

#[tokio::test]
async fn single_headers_follow_the_others_in_borrowed_owned_and_forwarded_messages() {
    let bench = Bench::new(1).await;
    let (_producer, topic) = bench.start(|p| p).await;
    let given = [Header::null("a")];
    let one = Message::new().header("b", "1");
    let full = one
        .headers(&given)
        .header("b", "")
        .header("c", "3")
        .header("d", "4");
    topic.send(one).await.unwrap();

    let (queue, mut queued) = tokio::sync::mpsc::channel::<OwnedMessage>(1);
    queue
        .send(full.key("k").timestamp(5).into_owned())
        .await
        .unwrap();
    let clone = topic.clone();
    let task = async move {
        clone
            .send_and_wait(queued.recv().await.unwrap().as_message())
            .await
    };
    assert_eq!(tokio::spawn(task).await.unwrap().unwrap().timestamp(), 5);

    let mut consumer = Consumer::builder(&bench.client).build().unwrap();
    let assigned = consumer.assign_topic(&bench.topic, Start::Offset(1), Stop::Latest);
    assigned.await.unwrap();
    loop {
        if let Event::Records(batch) = within(PATIENCE, consumer.poll()).await.unwrap() {
            let letter = Message::from(batch.iter().next().unwrap()).header("error", "why");
            topic.send_and_wait(letter).await.unwrap();
            break;
        }
    }

    let overfull = full.header("e", "5");
    for message in [overfull, overfull.into_owned().as_message()] {
        let error = topic.try_send(message).unwrap_err();
        assert!(error.to_string().contains("Message::headers"), "{error}");
    }
    let records = bench.records().await;
    let all = "a=null b=1 b= c=3 d=4";
    let read = Vec::from_iter(records.iter().map(headers));
    assert_eq!(read, ["b=1", all, &format!("{all} error=why")]);
    assert_eq!(records[2].key.as_deref(), Some(&b"k"[..]));
}
