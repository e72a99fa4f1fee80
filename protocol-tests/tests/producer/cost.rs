//! Allocation counts, which guard the speed without timing anything.

use super::*;

/// The whole client runs on the measuring thread, so its sender and connections count too.
#[test]
fn allocations_are_per_batch_and_never_per_record() {
    const RECORDS: u64 = 100_000;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let bench = runtime.block_on(Bench::with(2, &[], |c| c.use_current_runtime(true)));
    let (producer, topic) = runtime.block_on(bench.start(patient));
    let round = async || {
        for number in 0..RECORDS {
            let key = number.to_be_bytes();
            topic
                .send(Message::new().key(&key).value(&[7; 100]))
                .await
                .unwrap();
        }
        flush(&producer).await;
    };
    runtime.block_on(round());
    let counted = allocation_counter::measure(|| runtime.block_on(round()));
    assert!(counted.count_total < RECORDS / 100, "{counted:?}");

    // A small batch would grow in many steps, through buffers that the pool may have just freed.
    let large = Message::new().partition(0).value(&[7; 16 << 10]);
    topic.try_send(large).unwrap();
    let counted = allocation_counter::measure(|| {
        for _ in 0..1000 {
            topic
                .try_send(Message::new().partition(0).value("x"))
                .unwrap();
        }
    });
    // Only the open batch's buffer may have to grow.
    assert!(counted.count_total <= 8, "{counted:?}");

    let by_name = async {
        for _ in 0..1000 {
            let message = Message::new().partition(0).header("trace", "4bf92f");
            producer.send(&bench.topic, message).await.unwrap();
        }
    };
    let counted = allocation_counter::measure(|| handover::block_on(by_name));
    assert!(counted.count_total <= 12, "{counted:?}");
}
