//! Topics that other clients have already partitioned by key.

use std::collections::BTreeSet;

use handover::shuffle::{KeyGroups, KeyedReader, KeyedReaderBuilder, Placement, ShuffleTopic};
use handover::time::EventTime;
use handover::{Event, Result, Stop};
use protocol_tests::{JavaRecord, PATIENCE, kafka, within};

use crate::support::{assert_mentions, client};

/// The keys read, and the last watermark.
async fn read(reader: KeyedReaderBuilder) -> Result<(Vec<String>, i64)> {
    let reader = reader
        .stop(Stop::Latest)
        .event_time(EventTime::kafka_timestamp());
    let mut reader = reader.build().await?;
    let (mut keys, mut watermark) = (Vec::new(), i64::MIN);
    loop {
        match within(PATIENCE, reader.poll()).await? {
            Event::Records(batch) => {
                for record in &batch {
                    let key = str::from_utf8(record.key().unwrap()).unwrap();
                    keys.extend(reader.owns(key).then(|| key.to_owned()));
                }
            }
            Event::Watermark(new) => watermark = new,
            Event::Finished => return Ok((keys, watermark)),
            _ => {}
        }
    }
}

#[tokio::test]
async fn each_key_is_read_by_its_one_owner_and_another_placement_is_refused() {
    let (client, kafka) = (client().await, kafka().await);
    let groups = KeyGroups::new(128).unwrap();
    let placements = [
        Placement::Murmur2,
        Placement::FlinkShuffle,
        Placement::FlinkKeyGroups(groups),
    ];
    let keys = BTreeSet::from_iter((0..60).map(|n| format!("key-é{n}")));
    for (n, placement) in placements.into_iter().enumerate() {
        let topic = kafka.topic(5).await;
        let records = keys.iter().map(|key| {
            let record = JavaRecord::value("v").key(key.as_str());
            match placement {
                Placement::Murmur2 => record,
                Placement::FlinkShuffle => {
                    record.partition(ShuffleTopic::new(&topic, 5).unwrap().partition_of(key))
                }
                _ => record.partition(groups.owner(groups.group_of(key), 5).unwrap() as i32),
            }
        });
        kafka
            .java()
            .await
            .produce(&topic, &[], &Vec::from_iter(records))
            .await;

        let mut seen = Vec::new();
        for index in 0..2 {
            let reader = KeyedReader::builder(&client, &topic, placement).share(index, 2);
            let (own, watermark) = read(reader.check_keys(true)).await.unwrap();
            assert!(!own.is_empty() && watermark == i64::MAX);
            seen.extend(own);
        }
        seen.sort();
        assert_eq!(seen, Vec::from_iter(keys.clone()), "{placement:?}");

        let wrong = KeyedReader::builder(&client, &topic, placements[(n + 1) % 3]);
        read(wrong.clone().check_keys(false)).await.unwrap();
        // Only under Kafka's own rule is the Kafka key sure to be the one that placed the record.
        let is_checked = placements[(n + 1) % 3] == Placement::Murmur2;
        assert_eq!(read(wrong.clone()).await.is_err(), is_checked);
        let refusal = read(wrong.check_keys(true)).await.unwrap_err().to_string();
        assert_mentions(&refusal, &["at offset", &topic, "belongs in partition"]);
    }
}
