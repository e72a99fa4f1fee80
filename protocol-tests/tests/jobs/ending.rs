//! Bounded jobs that stop and start again while their last windows close.

use std::time::Duration;

use handover::stream::{Job, Text, Windows};
use protocol_tests::{PATIENCE, within};

use crate::support::{Bed, await_results, ms, sorted};

/// Every window stays open until the input ends, and each of the last step's then outlasts a commit.
fn slow_to_end(bed: &Bed) -> Job {
    let job = bed.job().partitions(1).bounded(true).commit_interval(ms(1));
    let times = job.source_with(&bed.input, |record| {
        Ok(str::from_utf8(record.value().ok_or("null")?)?.parse::<i64>()?)
    });
    times
        .event_time(|time| *time, Duration::from_secs(3600))
        .key_by("parity", |time| time % 2)
        .window("halves", Windows::tumbling(ms(10)))
        .count()
        .map(|half| (0, half.value))
        .keyed("all")
        .window("sums", Windows::tumbling(ms(10)))
        .reduce(|a, b| a + b)
        .map(|sum| {
            std::thread::sleep(ms(500));
            format!("{} at {}", sum.value, sum.start)
        })
        .sink(&bed.output, Text);
    job
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bounded_job_that_stopped_among_its_last_windows_closes_the_rest() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..80).await;
    let mut first = slow_to_end(&bed).start(&bed.client).await.unwrap();
    bed.run_until(&mut first, 1).await;
    let before = first.close(PATIENCE).await.unwrap().written();

    let rest = within(PATIENCE, slow_to_end(&bed).run(&bed.client)).await;
    assert_eq!(before + rest.unwrap().written(), 8);
    let expected = Vec::from_iter((0..8).map(|window| format!("10 at {}", 10 * window)));
    assert_eq!(sorted(await_results(&bed.output, 8).await), expected);
}
