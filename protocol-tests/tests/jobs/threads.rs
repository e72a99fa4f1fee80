//! Functions on a job's threads: the same results, also when they fail, panic, hang or are cancelled.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use handover::stream::{Job, Text, Windows};
use protocol_tests::{PATIENCE, eventually, within};

use crate::running::times;
use crate::support::{Bed, await_results, ms, sorted};

/// Makes a function slow enough for the threads, and notes how many ran it at once.
#[derive(Clone, Default)]
struct Load(Arc<[AtomicUsize; 2]>);

impl Load {
    fn step(&self) -> impl Fn(i64) -> i64 + use<> {
        let load = self.clone();
        move |time| {
            let [running, peak] = &*load.0;
            peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(Duration::from_micros(200));
            running.fetch_sub(1, SeqCst);
            time
        }
    }

    fn peak(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

#[tokio::test]
async fn one_partition_keeps_its_order_and_its_late_records_on_any_number_of_threads() {
    let mut rng = fastrand::Rng::with_seed(1);
    // A leap makes the next few hundred records late, across the stretches of several threads.
    let input = Vec::from_iter((0..3000).map(|n| match n % 700 {
        350 => n + 300,
        _ => n - rng.i64(0..8).pow(2) / 36 * 40,
    }));
    let (mut counts, mut newest, mut late) = (BTreeMap::new(), i64::MIN, 0);
    for time in &input {
        newest = newest.max(*time);
        match time.div_euclid(10) == newest.div_euclid(10) {
            true => {
                *counts
                    .entry((time.div_euclid(10) * 10, time.rem_euclid(4)))
                    .or_insert(0) += 1
            }
            false => late += 1,
        }
    }
    let counts = Vec::from_iter(
        counts
            .iter()
            .map(|((start, key), n)| format!("{start} {key} {n}")),
    );
    for threads in [1, 3] {
        let (bed, loads) = (Bed::new(1).await, [(); 2].map(|()| Load::default()));
        bed.write(0, &input).await;
        let (job, copied) = (bed.job().partitions(6), format!("{}-copied", bed.name));
        let job = job.bounded(true).threads(threads);
        let before = times(&job, &bed.input).map(loads[0].step());
        before
            .clone()
            .map(|time| time.to_string())
            .sink(&copied, Text);
        let after = before.clone().key_by("spread", |time| *time).values();
        drop(after.map(loads[1].step()));
        (before.key_by("keys", |time| time.rem_euclid(4)))
            .window("tens", Windows::tumbling(ms(10)))
            .count()
            .map(|ten| format!("{} {} {}", ten.start, ten.key, ten.value))
            .sink(&bed.output, Text);
        let mut job = job.start(&bed.client).await.unwrap();
        within(2 * PATIENCE, async {
            while (tokio::time::timeout(ms(3), job.run()).await)
                .map(Result::unwrap)
                .is_err()
            {}
        })
        .await;
        assert_eq!(job.close(PATIENCE).await.unwrap().late(), late);
        let results = await_results(&bed.output, counts.len()).await;
        assert_eq!(sorted(results), sorted(counts.clone()));
        let in_order = Vec::from_iter(input.iter().map(i64::to_string));
        assert_eq!(await_results(&copied, input.len()).await, in_order);
        let peaks = loads.map(|load| load.peak());
        let expected = threads.min(2)..=threads;
        assert!(
            peaks.iter().all(|peak| expected.contains(peak)),
            "{peaks:?} of {threads}"
        );
    }
}

/// Copies its input through a shuffle, and gives each value to `visit` before or after that.
fn copy(
    bed: &Bed,
    is_before: bool,
    visit: impl Fn(i64) -> Result<(), &'static str> + Clone + Send + Sync + 'static,
) -> Job {
    let job =
        bed.job().bounded(true).threads(2).consumer(|consumer| {
            (consumer.max_poll_interval(ms(3000))).heartbeat_interval(ms(200))
        });
    let step = |is_here: bool| {
        let (visit, slow) = (visit.clone(), Load::default().step());
        move |time| {
            if is_here {
                visit(slow(time)).map(|()| time)
            } else {
                Ok(time)
            }
        }
    };
    let before = times(&job, &bed.input).try_map(step(is_before));
    let after = before
        .key_by("one", |_| 0)
        .values()
        .try_map(step(!is_before));
    after.map(|time| time.to_string()).sink(&bed.output, Text);
    job
}

async fn finish(bed: &Bed) {
    copy(bed, true, |_| Ok(())).run(&bed.client).await.unwrap();
    let all = Vec::from_iter((0..600).map(|time| time.to_string()));
    assert_eq!(await_results(&bed.output, 600).await, all);
}

#[tokio::test]
async fn an_error_names_the_first_bad_record_and_a_panic_reaches_the_caller() {
    let test = async |is_before| {
        let bed = Bed::new(1).await;
        bed.write(0, 0..600).await;
        let failing = copy(
            &bed,
            is_before,
            |time| if time < 300 { Ok(()) } else { Err("no") },
        );
        assert_eq!(
            failing.run(&bed.client).await.unwrap_err().offset(),
            Some(300)
        );

        let panicking = copy(&bed, is_before, |time| {
            if time < 400 { Ok(()) } else { panic!("boom") }
        });
        let mut job = panicking.start(&bed.client).await.unwrap();
        let run = futures_util::FutureExt::catch_unwind(AssertUnwindSafe(job.run()));
        assert_eq!(run.await.unwrap_err().downcast_ref(), Some(&"boom"));
        job.close(PATIENCE).await.unwrap();
        finish(&bed).await;
    };
    tokio::join!(test(true), test(false));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_function_that_hangs_loses_its_work_to_another_copy_and_repeats_none_when_it_wakes() {
    let test = async |is_before| {
        let (bed, hangs) = (Bed::new(1).await, Arc::new(AtomicBool::new(false)));
        bed.write(0, 0..600).await;
        let own = hangs.clone();
        let stuck = copy(&bed, is_before, move |time| {
            own.fetch_or(time == 500, SeqCst);
            while time == 500 && own.load(SeqCst) {
                std::thread::sleep(ms(10));
            }
            Ok(())
        });
        let client = bed.client.clone();
        let stuck = tokio::spawn(async move { stuck.run(&client).await });
        eventually(PATIENCE, async || hangs.load(SeqCst)).await;
        within(2 * PATIENCE, finish(&bed)).await;
        hangs.store(false, SeqCst);
        within(PATIENCE, stuck).await.unwrap().unwrap();
        assert_eq!(await_results(&bed.output, 600).await.len(), 600);
    };
    tokio::join!(test(true), test(false));
}
