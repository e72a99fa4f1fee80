//! Allocation counts, which guard the speed without timing anything.

use handover::{Compression, Message, Producer, Start, Stop};

use super::*;

const RECORDS: u64 = 100_000;

async fn fill(scene: &Scene, codec: Compression) {
    let producer = Producer::builder(&scene.client().await).compression(codec);
    let producer = producer.linger(PATIENCE).build().unwrap();
    let topic = producer.topic(&scene.topic).await.unwrap();
    for number in 0..RECORDS {
        let key = number.to_be_bytes();
        let message = Message::new().key(&key).value(&[7; 100]);
        topic.send(message).await.unwrap();
    }
    producer.close(PATIENCE).await.unwrap();
}

async fn read_all(consumer: &mut Consumer, topic: &str) {
    let assigned = consumer.assign_topic(topic, Start::Earliest, Stop::Never);
    assigned.await.unwrap();
    let mut read = 0;
    while read < RECORDS {
        if let Event::Records(batch) = consumer.poll().await.unwrap() {
            read += batch
                .iter()
                .filter(|r| r.value() == Some(&[7; 100]))
                .count() as u64;
        }
    }
}

/// The whole client runs on the measuring thread, so its fetch driver and connections count too.
#[test]
fn allocations_are_per_fetch_and_never_per_record() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().unwrap();
    for codec in [Compression::None, Compression::Lz4] {
        let scene = runtime.block_on(Scene::new(2));
        runtime.block_on(fill(&scene, codec));
        let client = runtime.block_on(scene.builder().use_current_runtime(true).connect());
        let mut consumer = Consumer::builder(&client.unwrap()).build().unwrap();
        let counted = allocation_counter::measure(|| {
            runtime.block_on(within(PATIENCE, read_all(&mut consumer, &scene.topic)));
        });
        assert!(counted.count_total < RECORDS / 50, "{codec:?}: {counted:?}");
    }
}
