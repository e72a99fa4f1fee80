use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use handover::stream::{Binary, Stream, Windows};

use crate::bench::{Input, SEEDS, assert_same, by_key, driver, job, ms, out, run};

#[test]
fn values_are_mapped_filtered_split_and_merged_once_each() {
    for seed in 0..SEEDS {
        let (job, input) = (job(), Input::random("a", seed, 100));
        let values = input
            .stream(&job)
            .map(|(.., value)| value)
            .filter(|value| value % 7 != 0);
        let (even, odd) = values.clone().split(|value| value % 2 == 0);
        let odd = odd
            .key_by("odd", |value| value % 4)
            .map(|key, value| value * key)
            .values();
        out(even
            .flat_map(|value| [value, -value])
            .merge(odd)
            .merge(values.map(|_| 0)));
        let expected = input
            .events
            .iter()
            .map(|event| event.value)
            .filter(|value| value % 7 != 0);
        let expected = expected.flat_map(|v| {
            if v % 2 == 0 {
                vec![v, -v, 0]
            } else {
                vec![v * (v % 4), 0]
            }
        });
        assert_same(run(job, &[&input], seed, &[]).0, expected, seed);
    }
}

/// Later calls often end first. `peak` is the most that were under way.
fn slow<'j>(
    values: Stream<'j, (i32, i32)>,
    concurrency: usize,
    peak: &Arc<AtomicUsize>,
) -> Stream<'j, (i32, i32)> {
    let (running, peak) = (Arc::new(AtomicUsize::new(0)), peak.clone());
    values.map_async(concurrency, move |(key, value)| {
        let (running, peak) = (running.clone(), peak.clone());
        async move {
            peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(ms(i64::from(value * 7 % 11))).await;
            running.fetch_sub(1, SeqCst);
            Ok::<_, Infallible>((key, value))
        }
    })
}

#[tokio::test(start_paused = true)]
async fn async_maps_keep_order_and_their_bound_and_no_watermark_passes_them() {
    let peaks = [(); 3].map(|()| Arc::new(AtomicUsize::new(0)));
    for seed in (0..SEEDS).step_by(2) {
        let (job, input) = (job(), Input::random("a", seed, 100));
        let doubled = input
            .stream(&job)
            .flat_map(|(key, _, value)| [(key, value * 2), (key, value * 2 + 1)]);
        let before = slow(slow(doubled, 5, &peaks[0]), 2, &peaks[1]);
        let after = slow(before.keyed("first").pairs(), 4, &peaks[2]).keyed("second");
        out(after
            .window("w", Windows::tumbling(ms(20)))
            .aggregate(Vec::new, Vec::push)
            .map(|w| ((w.key, w.start), w.value)));
        let mut driver = driver(job, &[&input]).shaken(seed);
        input
            .events
            .iter()
            .for_each(|event| input.send(&mut driver, event));
        driver.finish().await.unwrap();
        let events = input.in_order().into_iter();
        let expected =
            by_key(events.flat_map(|e| {
                [0, 1].map(|n| ((e.key, e.time.div_euclid(20) * 20), e.value * 2 + n))
            }));
        assert_same(
            driver.take_values("out", Binary::new()).unwrap(),
            expected,
            seed,
        );
    }
    assert_eq!(peaks.map(|peak| peak.load(SeqCst)), [5, 2, 4]);
}
