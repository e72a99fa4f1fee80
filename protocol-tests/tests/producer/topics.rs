//! Many topics, missing topics, and topics that are no longer used.

use handover::ErrorKind;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use protocol_tests::eventually;

use super::*;

impl Bench {
    pub fn metadata_requests(&self) -> Vec<protocol_tests::proxy::Seen> {
        self.kafka.proxy().requests(&self.id, ApiKey::Metadata)
    }

    /// Waits until the client has refreshed its metadata without naming any topic.
    pub async fn await_no_topics(&self) {
        let before = self.metadata_requests().len();
        eventually(PATIENCE / 2, async || {
            let later = self.metadata_requests().split_off(before);
            let mut small = later.iter().filter(|seen| seen.request_bytes < 1000);
            small.any(|seen| seen.request::<MetadataRequest>().topics == Some(Vec::new()))
        })
        .await;
    }
}

#[tokio::test]
async fn opening_two_thousand_topics_asks_for_each_once_and_in_batches() {
    let bench = Bench::with(1, &[], |c| c.metadata_max_age(Duration::from_secs(600))).await;
    // A broker takes minutes to create so many, so the proxy describes each as a copy of one.
    let model = MetadataResponseTopic::default();
    let model = model.with_partitions(bench.kafka.partitions(&bench.topic).await);
    let scope = bench.kafka.proxy().on(&bench.id);
    let _many = scope.rewrite(move |_: &MetadataRequest, reply| {
        for topic in &mut reply.topics {
            *topic = model.clone().with_name(topic.name.clone());
        }
    });
    let producer = Producer::builder(&bench.client).build().unwrap();
    let mut handles = Vec::new();
    for number in 0..200 {
        handles.push(producer.topic(&format!("t{number}")).await.unwrap());
    }
    let in_turn = bench.metadata_requests();
    let bytes: usize = in_turn.iter().map(|seen| seen.request_bytes).sum();
    assert!(bytes < 200 * 200, "{bytes} bytes of requests");

    let open = |number| {
        let producer = producer.clone();
        async move { producer.topic(&format!("t{number}")).await.unwrap() }
    };
    let together = tokio::task::JoinSet::from_iter((200..2000).map(open));
    handles.extend(together.join_all().await);
    assert!(bench.metadata_requests().len() < in_turn.len() + 500);
}

#[tokio::test]
async fn missing_topics_share_one_wait() {
    const WAIT: Duration = Duration::from_secs(3);
    let bench = Bench::with(1, &[], |c| c.missing_topic_timeout(WAIT)).await;
    let producer = Producer::builder(&bench.client).build().unwrap();
    let (first, all) = (unique("missing"), (0..20).map(|_| unique("missing")));
    let in_turn = async {
        for name in [first.clone(), first.clone()].into_iter().chain(all) {
            let error = producer.topic(&name).await.unwrap_err();
            let named = error.to_string().contains(&name);
            assert!(named && error.kind() == ErrorKind::UnknownTopic, "{error}");
        }
    };
    within(WAIT * 10, in_turn).await;
    bench.kafka.create_topic(&first, 1, &[]).await;
    producer.topic(&first).await.unwrap();
}

#[tokio::test]
async fn a_topic_goes_with_its_last_handle_and_comes_back_with_nothing_lost() {
    for (transactional, forgets) in [(false, false), (false, true), (true, false), (true, true)] {
        let bench = Bench::with(1, &[], |c| c.metadata_max_age(Duration::from_millis(100))).await;
        let mut builder = Producer::builder(&bench.client);
        if forgets {
            builder = handover::unstable::produce::forgetful(builder);
        }
        if transactional {
            bench.kafka.transaction_coordinator(&bench.id).await;
            builder = builder.transactional_id(&bench.id);
        }
        let producer = builder.build().unwrap();
        if transactional {
            producer.init_transactions().await.unwrap();
        }
        // Were the sequence to start again, the broker would drop the next record as a duplicate.
        for numbers in [0..2, 2..3] {
            if transactional {
                producer.begin_transaction().unwrap();
            }
            for number in numbers {
                let topic = producer.topic(&bench.topic).await.unwrap();
                let receipt = send(&topic, 0, [number]).await.remove(0);
                drop(topic);
                within(PATIENCE, receipt).await.unwrap();
                bench.await_no_topics().await;
            }
            if transactional {
                producer.commit_transaction().await.unwrap();
            }
        }
        assert_eq!(
            bench.numbers(0).await,
            up_to(3),
            "{transactional}, {forgets}"
        );
    }
}
