//! What a kept record costs.

use handover::{Start, Stop};

use super::*;

#[tokio::test]
async fn a_kept_record_is_one_small_allocation_that_pins_no_reply() {
    let scene = Scene::new(1).await;
    scene.fill(0..1, 0..50).await;
    let mut consumer = scene.consumer().await;
    consumer.assign(scene.partition(0), Start::Earliest, Stop::Never);
    let batch = loop {
        if let Event::Records(batch) = next(&mut consumer).await {
            break batch;
        }
    };
    let record = batch.iter().nth(3).unwrap();
    let mut kept = None;
    let cost = allocation_counter::measure(|| kept = Some(batch.own(record)));
    let (key, value) = kept.unwrap().into_key_value();
    let value = value.unwrap();
    assert_eq!((key, Some(&*value)), (None, record.value()));
    assert!(value.is_unique(), "the value shares its buffer");
    assert_eq!(cost.count_total, 1);
    assert!(cost.bytes_total < 2 * value.len() as u64);
}
