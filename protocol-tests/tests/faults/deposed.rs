//! A leader that has been replaced, and does not know it, must reset nobody.

use std::time::{Duration, Instant};

use handover::{Client, Consumer, ErrorCode, Event, ResetCause, Start, Stop};
use kafka_protocol::messages::MetadataRequest;
use protocol_tests::proxy::{ApiKey, Fault, OLD_VERSIONS};
use protocol_tests::{PATIENCE, eventually_some, unique, within};

use crate::support::{Subject, expect, first, steady_cluster, write};

#[tokio::test]
async fn out_of_range_counts_only_from_the_current_leader() {
    let (kafka, _turn) = steady_cluster().await;
    for versions in [OLD_VERSIONS, &[]] {
        let (topic, id) = (kafka.topic(1).await, unique("misled"));
        kafka.move_leader(&topic, 0, 1).await;
        let producer = Subject::of(kafka).await.producer();
        write(&producer, &topic, 0..10).await;
        kafka.proxy().offer(&id, versions);
        let bootstrap = kafka.bootstrap();
        let broker_1 = bootstrap.split(',').next().unwrap();
        // After two seconds of silence, it would turn to a broker that tells the truth.
        let client = eventually_some(PATIENCE, async || {
            let client = Client::builder(broker_1).client_id(&id).connect().await;
            let (client, began) = (client.unwrap(), Instant::now());
            client.metadata(&[&topic]).await.unwrap();
            (began.elapsed() < Duration::from_secs(2)).then_some(client)
        })
        .await;
        let seen = kafka.proxy().requests(&id, ApiKey::Metadata);
        let mut replies = seen.iter().filter_map(|s| s.reply::<MetadataRequest>());
        let old = replies.find(|reply| !reply.topics.is_empty()).unwrap();

        // Broker 1 still calls itself the leader, and its log is shorter than the reader's position.
        let deposed = || kafka.proxy().on(&id).broker(1);
        let _view = deposed().answer(move |_: &MetadataRequest| old.clone());
        let short = Fault::Reject(ErrorCode::OFFSET_OUT_OF_RANGE);
        let short = deposed().api(ApiKey::Fetch).inject(short);
        kafka.move_leader(&topic, 0, 2).await;
        let mut consumer = Consumer::builder(&client).build().unwrap();
        consumer.assign(first(&topic), Start::Offset(7), Stop::Never);
        expect(&mut consumer, 7..10).await;
        assert!(short.hits() > 0);

        consumer.seek(&first(&topic), Start::Offset(99)).unwrap();
        let event = within(PATIENCE, consumer.poll()).await.unwrap();
        let out_of_range = ResetCause::OutOfRange;
        assert!(
            matches!(event, Event::Reset { position: 0, cause, .. } if cause == out_of_range),
            "{event:?}"
        );
    }
}
