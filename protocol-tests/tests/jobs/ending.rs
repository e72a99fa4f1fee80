//! The last windows and timers of bounded jobs and tasks, which may stop and start again among them.

use std::time::Duration;

use handover::stream::{Job, Stream, Text, TimeDomain, Trigger, Windows};
use handover::task::{Context, InMemory, Input, Processor, Tasks, Timer};
use handover::time::EventTime;
use handover::{ErrorKind, Message, Result};
use protocol_tests::{JavaRecord, PATIENCE, within};

use crate::support::{Bed, await_results, ms, sorted, write};

fn times<'a>(job: &'a Job, bed: &Bed, disorder: Duration) -> Stream<'a, i64> {
    let times = job.source_with(&bed.input, |record| {
        Ok(str::from_utf8(record.value().ok_or("null")?)?.parse::<i64>()?)
    });
    times.event_time(|time| *time, disorder)
}

/// Every window stays open until the input ends, and each of the last step's then outlasts a commit.
fn slow_to_end(bed: &Bed) -> Job {
    let job = bed.job().partitions(1).bounded(true).commit_interval(ms(1));
    times(&job, bed, Duration::from_secs(3600))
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

/// Keys 0 to 5 have one early value each, and key 6 has all others. Each key ticks every 3 s, behind
/// a second shuffle, until the input has ended.
fn ticking(bed: &Bed, pause: Duration) -> Job {
    let job = bed.job().partitions(3).threads(2).bounded(true);
    times(&job, bed, ms(7000))
        .key_by("thirds", |time| time % 3)
        .process("pass", |trigger, _: &mut Option<()>, key| {
            if let Trigger::Value(time) = trigger {
                key.emit((time.min(6), ()));
            }
            Ok(())
        })
        .keyed("keys")
        .process("ticks", move |trigger, seen: &mut Option<()>, key| {
            match trigger {
                Trigger::Value(()) if seen.replace(()).is_some() => {}
                Trigger::Value(()) => key.set_timer(TimeDomain::Event, 3000),
                Trigger::Timer(_, time) => {
                    std::thread::sleep(pause);
                    key.emit(format!("{} at {time}", key.key()));
                    if !key.has_ended() {
                        key.set_timer(TimeDomain::Event, time + 3000);
                    }
                }
            }
            Ok(())
        })
        .sink(&bed.output, Text);
    job
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_repeating_timer_runs_up_to_the_last_value_of_the_whole_job() {
    let ticks = (0..7).flat_map(|key| (1..=20).map(move |n| format!("{key} at {}", 3000 * n)));
    let expected = sorted(ticks.collect());
    for (step, is_stopped) in [(1000, false), (1000, true), (1, false)] {
        let bed = Bed::new(2).await;
        bed.write(0, 0..6).await;
        bed.write(1, (1000..=60_000).step_by(step)).await;
        let mut written = 0;
        if is_stopped {
            let mut first = ticking(&bed, ms(100)).start(&bed.client).await.unwrap();
            bed.run_until(&mut first, 1).await;
            written = first.close(PATIENCE).await.unwrap().written();
        }
        let rest = within(PATIENCE, ticking(&bed, ms(0)).run(&bed.client)).await;
        assert_eq!(written + rest.unwrap().written(), 140, "every {step} ms");
        assert_eq!(sorted(await_results(&bed.output, 140).await), expected);
    }
}

/// Each key ticks every 100 ms until event time has ended, and pauses in its last tick.
struct Ticker(String, Duration);

impl Processor for Ticker {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        (input.key()).map_or(Ok(()), |key| context.set_timer(TimeDomain::Event, 100, key))
    }

    async fn timer(&mut self, timer: Timer, context: &mut Context) -> Result<()> {
        assert!(timer.time() <= 300, "a timer has outlived the input");
        let line = format!("{} at {}", timer.key().escape_ascii(), timer.time());
        context.send(&self.0, Message::new().value(&line));
        if context.watermark() < i64::MAX {
            return context.set_timer(TimeDomain::Event, timer.time() + 100, timer.key());
        }
        tokio::time::sleep(self.1).await;
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn bounded_tasks_that_stopped_among_their_last_timers_know_that_time_has_ended() {
    let bed = Bed::new(1).await;
    let at = |time| JavaRecord {
        timestamp: Some(time),
        ..JavaRecord::value("")
    };
    let keyed = (0..20).map(|key| at(1).key(key.to_string()));
    write(&bed.input, keyed.chain([at(300)])).await;
    let start = async |bounded, pause| {
        let output = bed.output.clone();
        let tasks = Tasks::builder(&bed.client, &bed.name, move |_| {
            Ticker(output.clone(), pause)
        })
        .topics([&bed.input])
        .consumer(|consumer| consumer.event_time(EventTime::kafka_timestamp()))
        .timers(InMemory::new());
        tasks.bounded(bounded).build().await.unwrap()
    };
    let mut first = start(true, ms(1000)).await;
    tokio::select! {
        ended = first.run() => panic!("the tasks ended: {ended:?}"),
        _ = await_results(&bed.output, 41) => first.close(PATIENCE).await.unwrap(),
    }

    let mut unbounded = start(false, ms(0)).await;
    let refusal = within(PATIENCE, unbounded.run()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnreadInput, "{refusal}");
    unbounded.close(PATIENCE).await.ok();

    within(PATIENCE, start(true, ms(0)).await.run())
        .await
        .unwrap();
    let ticks = (0..20).flat_map(|key| [100, 200, 300].map(|time| format!("{key} at {time}")));
    assert_eq!(
        sorted(await_results(&bed.output, 60).await),
        sorted(ticks.collect())
    );
}
