//! Jobs off the happy path: bad records, slow and cancelled steps, quiet spells, and topics that change.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use handover::stream::{BadRecords, Job, Stream, Text, TimeDomain, Trigger, Windows};
use handover::{Admin, ErrorKind, Isolation};
use protocol_tests::{CapturedLog, JavaRecord, PATIENCE, eventually, kafka, unique, within};

use crate::support::{Bed, await_results, ms, records, sorted, write};

/// Values are their own event times.
pub fn times<'j>(job: &'j Job, topic: &str) -> Stream<'j, i64> {
    let times = job.source_with(topic, |record| {
        Ok(str::from_utf8(record.value().ok_or("null")?)?.parse()?)
    });
    times.event_time(|time| *time, ms(0))
}

/// Counts by parity in windows of 10 ms, and adds those up after a second shuffle.
fn count_twice(times: Stream<'_, i64>, output: &str) {
    let counts = times
        .key_by("parity", |time| time % 2)
        .window("halves", Windows::tumbling(ms(10)))
        .count();
    let sums = counts
        .map(|half| (0, half.value))
        .keyed("all")
        .window("sums", Windows::tumbling(ms(10)))
        .reduce(|a, b| a + b);
    sums.map(|sum| format!("{} at {}", sum.value, sum.start))
        .sink(output, Text);
}

#[tokio::test]
async fn a_bad_record_fails_the_job_at_its_offset_until_a_policy_takes_it() {
    let (bed, letters) = (Bed::new(2).await, unique("letters"));
    let large = "x".repeat(1_048_000);
    bed.write(0, ["1", "13", "21"]).await;
    bed.write(1, ["2", &large, "22"]).await;
    let run = async |policy| {
        let job = bed.job().bounded(true).bad_records(policy);
        let shuffled = times(&job, &bed.input).key_by("first", |_| 0).values();
        count_twice(
            shuffled.try_map(|time| if time == 13 { Err("unlucky") } else { Ok(time) }),
            &bed.output,
        );
        job.run(&bed.client).await
    };
    let error = run(BadRecords::Fail).await.unwrap_err();
    let place = format!(
        "`source {0}` failed on the record at offset 1 of {0}-1: invalid digit",
        bed.input
    );
    // Whichever of the two bad records comes first.
    assert!(
        error.to_string().contains(&place) || error.to_string().contains("unlucky"),
        "{error}"
    );
    assert_eq!(
        (
            error.kind(),
            error.partition().unwrap().topic(),
            error.offset()
        ),
        (ErrorKind::Application, &*bed.input, Some(1))
    );

    run(BadRecords::DeadLetters(letters.clone())).await.unwrap();
    assert_eq!(
        sorted(await_results(&bed.output, 2).await),
        ["2 at 0", "2 at 20"]
    );
    await_results(&letters, 2).await;
    let letters = records(&letters).await;
    assert_eq!(letters.len(), 2);
    assert!(letters.iter().any(|letter| letter.text() == large));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn slow_calls_overlap_across_small_batches_and_cancelling_or_closing_loses_nothing() {
    let (bed, peak, running) = (
        Bed::new(1).await,
        Arc::new(AtomicUsize::new(0)),
        Arc::new(AtomicUsize::new(0)),
    );
    let singles = Vec::from_iter((0..600).map(|time| JavaRecord::value(time.to_string())));
    kafka()
        .await
        .java()
        .await
        .produce(&bed.input, &[("batch.size", "1")], &singles)
        .await;
    let start = async || {
        let (job, peak, running) = (bed.job().bounded(true), peak.clone(), running.clone());
        let slow = times(&job, &bed.input).map_async(20, move |time| {
            let (peak, running) = (peak.clone(), running.clone());
            async move {
                peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                tokio::time::sleep(ms(20 + time as u64 % 7 * 10)).await;
                running.fetch_sub(1, SeqCst);
                Ok::<_, Infallible>(time)
            }
        });
        slow.clone()
            .map(|time| time.to_string())
            .sink(&bed.output, Text);
        let again = slow
            .key_by("keys", |time| time % 3)
            .values()
            .map_async(4, async |time| {
                tokio::time::sleep(ms(2)).await;
                Ok::<_, Infallible>(time)
            });
        count_twice(again, &format!("{}-sums", bed.name));
        job.start(&bed.client).await.unwrap()
    };
    let mut first = start().await;
    while first.monitor().stats().read() < 100 {
        tokio::time::timeout(ms(7), first.run()).await.ok();
    }
    assert_eq!(peak.load(SeqCst), 20);
    first.close(PATIENCE).await.unwrap();
    let mut second = start().await;
    within(2 * PATIENCE, async {
        while tokio::time::timeout(ms(13), second.run())
            .await
            .map(Result::unwrap)
            .is_err()
        {}
    })
    .await;
    second.close(PATIENCE).await.unwrap();

    assert_eq!(
        await_results(&bed.output, 600).await,
        Vec::from_iter((0..600).map(|time| time.to_string()))
    );
    let sums = await_results(&format!("{}-sums", bed.name), 60).await;
    assert_eq!(
        sorted(sums),
        sorted((0..60).map(|n| format!("10 at {}", n * 10)).collect())
    );
}

#[tokio::test]
async fn time_passes_idle_partitions_through_every_shuffle_and_a_topic_can_grow() {
    let bed = Bed::new(2).await;
    let job = bed.job().idle_timeout(ms(500));
    count_twice(times(&job, &bed.input), &bed.output);
    let mut job = job.start(&bed.client).await.unwrap();
    bed.write(0, [1, 2, 10]).await;
    assert_eq!(bed.run_until(&mut job, 1).await, ["2 at 0"]);

    // In order for its own partition, but its window has closed.
    bed.write(1, [5]).await;
    kafka().await.add_partitions(&bed.input, 3).await;
    bed.write(2, [11, 12, 20]).await;
    assert_eq!(bed.run_until(&mut job, 2).await, ["2 at 0", "3 at 10"]);
    assert_eq!(job.close(PATIENCE).await.unwrap().late(), 1);
}

#[tokio::test]
async fn an_idle_source_keeps_its_disorder_beside_one_that_has_less() {
    let (bed, quiet) = (Bed::new(1).await, kafka().await.topic(1).await);
    let job = bed.job().idle_timeout(ms(500));
    let straggling = job.source_with(&quiet, |_| Ok(900));
    let straggling = straggling.event_time(|time| *time, ms(1000));
    count_twice(times(&job, &bed.input).merge(straggling), &bed.output);
    let mut job = job.start(&bed.client).await.unwrap();
    bed.write(0, [1, 2, 1500]).await;
    assert_eq!(bed.run_until(&mut job, 1).await, ["2 at 0"]);

    write(&quiet, [JavaRecord::value("900")]).await;
    bed.write(0, [3000, 5000]).await;
    let results = bed.run_until(&mut job, 3).await;
    assert!(results.contains(&"1 at 900".into()), "{results:?}");
    assert_eq!(job.close(PATIENCE).await.unwrap().late(), 0);
}

#[tokio::test]
async fn a_timer_of_the_wall_clock_that_came_due_during_downtime_fires_once_at_the_next_start() {
    let bed = Bed::new(1).await;
    let start = async || {
        let job = bed.job();
        let keyed = job.source(&bed.input, Text).key_by("keys", String::clone);
        let calls = keyed.process("reminders", |trigger, _: &mut Option<()>, key| {
            if let Trigger::Value(delay) = &trigger {
                key.set_timer(TimeDomain::Wall, key.wall_clock() + delay.parse::<i64>()?);
            }
            key.emit(format!(
                "{} {}",
                if matches!(trigger, Trigger::Value(_)) {
                    "set"
                } else {
                    "rang"
                },
                key.key()
            ));
            Ok(())
        });
        calls
            .key_by("onward", |_| 0)
            .values()
            .sink(&bed.output, Text);
        job.start(&bed.client).await.unwrap()
    };
    let mut first = start().await;
    bed.write(0, ["300"]).await;
    bed.run_until(&mut first, 2).await;
    bed.write(0, ["3000"]).await;
    bed.run_until(&mut first, 3).await;
    first.close(PATIENCE).await.unwrap();
    for group in [bed.name.clone(), format!("{}-source", bed.name)] {
        kafka().await.delete_group(&group).await;
    }
    let mut second = start().await;
    bed.run_until(&mut second, 4).await;
    second.close(PATIENCE).await.unwrap();
    assert_eq!(
        await_results(&bed.output, 4).await,
        ["set 300", "rang 300", "set 3000", "rang 3000"]
    );
}

#[tokio::test]
async fn an_input_that_is_missing_or_made_again_is_named() {
    let bed = Bed::new(1).await;
    let start = async |topic: &str| {
        let job = bed.job();
        count_twice(times(&job, topic), &bed.output);
        job.start(&bed.client).await
    };
    let error = start("no-such-topic").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::UnknownTopic && error.to_string().contains("no-such-topic"),
        "{error}"
    );

    let mut job = start(&bed.input).await.unwrap();
    bed.write(0, [1, 10]).await;
    bed.run_until(&mut job, 1).await;
    kafka().await.delete_topic(&bed.input).await;
    kafka().await.create_topic(&bed.input, 1, &[]).await;
    bed.write(0, [20]).await;
    let error = within(PATIENCE, job.run()).await.unwrap_err();
    assert!(error.to_string().contains(&bed.input), "{error}");
}

#[tokio::test]
async fn a_global_table_is_loaded_before_the_first_record_and_then_followed() {
    let (bed, prices) = (Bed::new(1).await, kafka().await.topic(3).await);
    let row = |key: &str, price: &str| JavaRecord::value(price).key(key);
    let filler = (0..5000).map(|n| row(&n.to_string(), "0"));
    write(
        &prices,
        filler.chain([
            row("tea", "3"),
            row("rice", "4"),
            JavaRecord {
                value: None,
                ..row("rice", "")
            },
        ]),
    )
    .await;
    bed.write(0, ["tea", "rice"]).await;
    let job = bed.job();
    let table = job.global_table(&prices, Text, Text);
    let priced = job
        .source(&bed.input, Text)
        .lookup(&table, String::clone, |item, price| {
            format!("{item} {price:?}")
        });
    priced.sink(&bed.output, Text);
    let mut job = job.start(&bed.client).await.unwrap();
    assert_eq!(
        bed.run_until(&mut job, 2).await,
        ["tea Some(\"3\")", "rice None"]
    );

    kafka().await.add_partitions(&prices, 4).await;
    write(&prices, [row("beans", "5").partition(3)]).await;
    let seen = eventually(PATIENCE, async || {
        bed.write(0, ["beans"]).await;
        await_results(&bed.output, 3)
            .await
            .contains(&"beans Some(\"5\")".into())
    });
    tokio::select! {
        ended = job.run() => panic!("{ended:?}"),
        () = seen => {}
    }
}

#[tokio::test]
async fn a_sink_gets_event_time_only_if_its_topic_keeps_old_records() {
    let (bed, kafka) = (Bed::new(1).await, kafka().await);
    let for_a_week = [("retention.ms", "604800000")];
    let (usual, lasting) = (kafka.topic_with(1, &for_a_week).await, kafka.topic(1).await);
    let only_recent = [("message.timestamp.before.max.ms", "60000")];
    let strict = kafka.topic_with(1, &only_recent).await;
    bed.write(0, [-5, 7, 1_i64 << 50]).await;
    let job = bed.job().bounded(true);
    let texts = times(&job, &bed.input).map(|time| time.to_string());
    [&usual, &lasting, &strict]
        .into_iter()
        .for_each(|topic| texts.clone().sink(topic, Text));
    job.run(&bed.client).await.unwrap();
    for (topic, expected) in [
        (&usual, [false; 3]),
        (&lasting, [false, true, false]),
        (&strict, [false; 3]),
    ] {
        await_results(topic, 3).await;
        let is_event_time = records(topic)
            .await
            .into_iter()
            .map(|r| r.timestamp.unwrap().to_string() == r.text());
        assert_eq!(Vec::from_iter(is_event_time), expected);
    }
}

#[tokio::test]
async fn changelogs_hold_no_more_after_ten_times_the_span() {
    let bed = Bed::new(1).await;
    let job = bed.job();
    count_twice(times(&job, &bed.input), &bed.output);
    let (mut job, mut sizes) = (job.start(&bed.client).await.unwrap(), Vec::new());
    for (from, to) in [(0, 1000), (1001, 10_000)] {
        bed.write(0, from..=to).await;
        bed.run_until(&mut job, to / 10).await;
        let mut live = BTreeMap::new();
        for step in ["halves", "sums"] {
            let changes = kafka()
                .await
                .java()
                .await
                .dump(
                    &format!("{}-{step}-changelog", bed.name),
                    Isolation::ReadCommitted,
                )
                .await;
            live.extend(
                changes
                    .into_iter()
                    .map(|change| ((step, change.partition, change.key), change.value)),
            );
        }
        sizes.push(live.values().flatten().count());
    }
    assert!(sizes.iter().all(|size| (1..=4).contains(size)), "{sizes:?}");
}

#[tokio::test]
async fn a_bounded_job_whose_tasks_outlast_its_sources_by_far_ends_well() {
    let bed = Bed::new(1).await;
    bed.write(0, 0..60).await;
    let job = bed
        .job()
        .bounded(true)
        .consumer(|member| member.max_poll_interval(ms(6000)));
    let slow = times(&job, &bed.input)
        .key_by("keys", |_| 0)
        .values()
        .map_async(1, async |time| {
            tokio::time::sleep(ms(200)).await;
            Ok::<_, Infallible>(time.to_string())
        });
    slow.sink(&bed.output, Text);
    assert_eq!(job.run(&bed.client).await.unwrap().written(), 60);
}

#[tokio::test]
async fn without_event_time_an_empty_partition_keeps_no_timer_from_firing() {
    let (bed, at) = (Bed::new(2).await, |time| JavaRecord {
        timestamp: Some(time),
        ..JavaRecord::value("a").partition(0)
    });
    let job = bed.job();
    let calls = job
        .source(&bed.input, Text)
        .key_by("keys", String::clone)
        .process("p", |trigger, _: &mut Option<()>, key| {
            match trigger {
                Trigger::Value(_) => key.set_timer(TimeDomain::Event, key.time() + 10),
                Trigger::Timer(_, time) => key.emit((time % 100).to_string()),
            }
            Ok(())
        });
    calls.sink(&bed.output, Text);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 * 1000;
    write(&bed.input, [at(now), at(now + 50)]).await;
    let mut job = job.start(&bed.client).await.unwrap();
    assert_eq!(
        within(PATIENCE / 2, bed.run_until(&mut job, 1)).await,
        ["10"]
    );
}

#[tokio::test]
async fn a_shuffle_keeps_what_is_unread_for_any_time_and_loses_what_is_read() {
    let (bed, open) = (Bed::new(1).await, Arc::new(tokio::sync::Semaphore::new(10)));
    let start = async || {
        let (job, open) = (
            bed.job().partitions(1).shuffle_retention(ms(1)),
            open.clone(),
        );
        let gated = times(&job, &bed.input)
            .key_by("keys", |_| 0)
            .values()
            .map_async(1, move |time| {
                let open = open.clone();
                async move {
                    open.acquire()
                        .await
                        .map(|permit| permit.forget())
                        .map(|()| time.to_string())
                }
            });
        gated.sink(&bed.output, Text);
        job.start(&bed.client).await.unwrap()
    };
    let (mut job, shuffle) = (start().await, format!("{}-keys", bed.name));
    let config = Admin::new(&bed.client)
        .topic_config(&shuffle)
        .await
        .unwrap();
    assert_eq!(config.get("retention.ms"), Some("-1"));
    let data = async || {
        records(&shuffle)
            .await
            .iter()
            .filter(|record| record.key.is_some())
            .count()
    };
    let script = async {
        bed.write(0, 0..10).await;
        await_results(&bed.output, 10).await;
        bed.write(0, 10..15).await;
        eventually(PATIENCE, async || {
            kafka()
                .await
                .committed(&format!("{}-source", bed.name), &bed.input)
                .await[&0]
                .0
                == 15
                && data().await == 5
        })
        .await;
    };
    tokio::select! {
        ended = job.run() => panic!("{ended:?}"),
        () = script => {}
    }
    job.close(PATIENCE).await.unwrap();
    open.add_permits(5);
    let results = bed.run_until(&mut start().await, 15).await;
    assert_eq!(
        results,
        Vec::from_iter((0..15).map(|time| time.to_string()))
    );
}

#[tokio::test]
async fn time_waits_for_a_partition_from_the_moment_that_it_is_added() {
    let bed = Bed::new(1).await;
    let job = bed.job();
    count_twice(times(&job, &bed.input), &bed.output);
    let mut job = job.start(&bed.client).await.unwrap();
    bed.write(0, [1, 10]).await;
    bed.run_until(&mut job, 1).await;
    kafka().await.add_partitions(&bed.input, 2).await;
    for partition in [1, 0] {
        bed.write(partition, [11, 21, 30]).await;
    }
    assert_eq!(
        bed.run_until(&mut job, 3).await,
        ["1 at 0", "3 at 10", "2 at 20"]
    );
}

#[tokio::test]
async fn whatever_holds_a_job_up_is_named_in_a_warning() {
    let (log, beds) = (
        CapturedLog::start(),
        [Bed::new(1).await, Bed::new(1).await, Bed::new(2).await],
    );
    let jobs = beds.each_ref().map(Bed::job);
    let hang = async |_| std::future::pending::<Result<i64, Infallible>>().await;
    drop(times(&jobs[0], &beds[0].input).map_async(1, hang));
    drop(
        times(&jobs[1], &beds[1].input)
            .key_by("keys", |_| 0)
            .values()
            .map_async(1, hang),
    );
    count_twice(times(&jobs[2], &beds[2].input), &beds[2].output);
    for bed in &beds {
        bed.write(0, [1]).await;
    }
    let named = eventually(PATIENCE, async || {
        let (text, call) = (log.text(), |bed: &Bed| {
            format!("call on the record at offset 0 of {}-0", bed.input)
        });
        let is_quiet = |line: &str| {
            line.contains("`Job::idle_timeout`") && line.contains(&format!("{}-1", beds[2].input))
        };
        text.contains(&call(&beds[0]))
            && text.contains(&call(&beds[1]))
            && text.lines().any(is_quiet)
    });
    let [first, second, third] = jobs.map(|job| job.run(&beds[0].client));
    tokio::select! {
        ended = async { tokio::try_join!(first, second, third) } => panic!("{ended:?}"),
        () = named => {}
    }
}

#[tokio::test]
async fn a_count_shuffles_far_fewer_records_than_it_reads_and_counts_each_late_one() {
    let bed = Bed::new(2).await;
    let job = bed.job().idle_timeout(ms(500));
    count_twice(times(&job, &bed.input), &bed.output);
    let mut job = job.start(&bed.client).await.unwrap();
    bed.write(0, [[1; 5000], [10; 5000]].concat()).await;
    assert_eq!(bed.run_until(&mut job, 1).await, ["5000 at 0"]);
    let shuffled = records(&format!("{}-parity", bed.name)).await;
    assert!(
        shuffled
            .iter()
            .filter(|record| record.key.is_some())
            .count()
            < 500
    );

    bed.write(1, [[2; 100], [20; 100]].concat()).await;
    assert_eq!(bed.run_until(&mut job, 2).await[1], "5000 at 10");
    assert_eq!(job.close(PATIENCE).await.unwrap().late(), 100);
}
