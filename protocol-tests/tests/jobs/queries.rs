//! Typed queries, and the metrics of a job.

use handover::stream::{Answer, BadRecords, Job, RunningJob, Text, Window, Windows};
use protocol_tests::{PATIENCE, Series, eventually};

use crate::support::{Bed, ms};

/// A value is `KEY TIME`.
fn job(bed: &Bed, address: &str) -> Job {
    let job = bed
        .job()
        .address(address)
        .standbys(1)
        .bad_records(BadRecords::Skip);
    let events = job.source_with(&bed.input, |record| {
        let (key, time) = str::from_utf8(record.value().unwrap())?
            .split_once(' ')
            .ok_or("no time")?;
        Ok((key.parse::<i64>()?, time.parse::<i64>()?))
    });
    let keyed = events.event_time(|(_, time)| *time, ms(0)).keyed("keys");
    let text = |window: Window<i64, u64>| format!("{window:?}");
    let windows = [
        ("hops", Windows::hopping(ms(200), ms(100))),
        ("visits", Windows::sessions(ms(500))),
    ];
    for (name, windows) in windows {
        keyed
            .clone()
            .window(name, windows)
            .count()
            .map(text)
            .sink(&bed.output, Text);
    }
    drop(keyed.clone().reduce("sums", |a, b| a + b));
    drop(keyed.deduplicate("once", ms(1)));
    job
}

async fn beside(jobs: [&mut RunningJob; 2], work: impl Future<Output = ()>) {
    let [first, second] = jobs;
    tokio::select! {
        ended = first.run() => panic!("{ended:?}"),
        ended = second.run() => panic!("{ended:?}"),
        () = work => {}
    }
}

/// The answer of the one copy that has it, if the other points there.
fn routed<T>(answers: [handover::Result<Answer<T>>; 2]) -> Option<T> {
    match answers.map(Result::unwrap) {
        [Answer::Here(found), Answer::Elsewhere(to)] if to == "first" => Some(found),
        [Answer::Elsewhere(to), Answer::Here(found)] if to == "second" => Some(found),
        _ => None,
    }
}

#[tokio::test]
async fn two_copies_answer_for_rows_ranges_windows_and_sessions_and_export_their_figures() {
    let series = Series::default();
    let _recording = metrics::set_default_local_recorder(&series);
    let mut bed = Bed::new(1).await;
    // The recorder is this thread's alone.
    let client = handover::Client::builder(protocol_tests::kafka().await.bootstrap());
    bed.client = client.use_current_runtime(true).connect().await.unwrap();
    let events = [-150, 10, 120].map(|time| (-5..5).map(move |key| format!("{key} {time}")));
    let events = events
        .into_iter()
        .flatten()
        .chain(["9 -999", "junk", "9 150"].map(String::from));
    bed.write(0, events).await;
    let mut first = job(&bed, "first").start(&bed.client).await.unwrap();
    let mut second = job(&bed, "second").start(&bed.client).await.unwrap();

    for (error, cause) in [
        (
            first.rows::<i64, i64>("none").unwrap_err(),
            "no stateful step",
        ),
        (
            first.rows::<String, i64>("sums").unwrap_err(),
            "keys i64 and values i64",
        ),
        (first.rows::<i64, u64>("hops").unwrap_err(), "`windows`"),
        (first.windows::<i64, i64>("sums").unwrap_err(), "`rows`"),
        (first.rows::<i64, i64>("once").unwrap_err(), "query a table"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    let copies = [&first, &second];
    let [sums, other] = copies.map(|job| job.rows::<i64, i64>("sums").unwrap());
    let open =
        ["hops", "visits"].map(|name| copies.map(|job| job.windows::<i64, u64>(name).unwrap()));
    let (name, monitor) = (&bed.name, first.monitor());
    let figure =
        |metric: &str, more: &str| series.get(&format!("handover_{metric} handover {name}{more}"));

    let checks = async {
        // First, since nobody answers for a task while it moves to the second copy.
        eventually(PATIENCE, async || {
            let level = |metric| figure(metric, "").map(f64::from_bits);
            figure("job_records_read_total", "") == Some(33)
                && figure("job_bad_records_total", " malformed") == Some(1)
                && figure("job_records_written_total", "") == Some(30)
                && figure("job_late_records_total", "") == Some(3)
                && figure("job_restored_bytes_total", "") > Some(0)
                && level("job_state_bytes") > Some(0.0)
                && level("job_watermark_lag_seconds") > Some(1e9)
                && [level("job_active_tasks"), level("job_standby_tasks")] == [Some(1.0); 2]
                && [level("job_standby_lag"), level("job_restore_remaining")] == [Some(0.0); 2]
        })
        .await;
        for key in -5..5 {
            let sum = async || routed([sums.get(&key).await, other.get(&key).await]);
            eventually(PATIENCE, async || sum().await == Some(Some(-20))).await;
        }
        assert_eq!(
            routed([sums.get(&7).await, other.get(&7).await]),
            Some(None)
        );
        let mut rows = Vec::new();
        for task in 0..sums.tasks() {
            let page = [
                sums.range(task, -3..=2, 9).await,
                other.range(task, -3..=2, 9).await,
            ];
            let page = routed(page).unwrap();
            let short = [
                sums.range(task, -3.., 1).await,
                other.range(task, -3.., 1).await,
            ];
            assert!(
                page.is_sorted() && routed(short).unwrap() == page[..1],
                "{page:?}"
            );
            rows.extend(page);
        }
        rows.sort_unstable();
        assert_eq!(rows, Vec::from_iter((-3..=2).map(|key| (key, -20))));

        let spans = async |step: usize, from: i64| {
            let [a, b] = &open[step];
            let windows = routed([a.get(&-2, from..).await, b.get(&-2, from..).await]).unwrap();
            Vec::from_iter(windows.iter().map(|w| (w.key, w.start, w.end, w.value)))
        };
        assert_eq!(
            spans(0, i64::MIN).await,
            [(-2, 0, 200, 2), (-2, 100, 300, 1)]
        );
        assert_eq!(spans(0, 1).await, [(-2, 100, 300, 1)]);
        assert_eq!(spans(1, i64::MIN).await, [(-2, -150, 620, 3)]);
        assert_eq!(spans(1, 0).await, []);
    };
    beside([&mut first, &mut second], checks).await;
    assert_eq!(monitor.tasks().watermark(), Some(149));
    assert!(bed.client.stats().commits()[name].count() > 0);
    assert!(
        series
            .get(&format!("handover_commit_seconds {name}"))
            .is_some()
    );

    let closed = tokio::join!(first.close(PATIENCE), second.close(PATIENCE));
    closed.0.and(closed.1).unwrap();
    assert_eq!(sums.get(&0).await.unwrap(), Answer::Unavailable);
    eventually(PATIENCE, async || figure("job_active_tasks", "") == Some(0)).await;
}

#[tokio::test]
async fn a_job_is_refused_while_members_that_stored_no_outline_are_in_its_group() {
    let bed = Bed::new(1).await;
    let member = handover::GroupConsumer::builder(&bed.client, &bed.name);
    let mut member = member.topics([&bed.input]).build().unwrap();
    while !matches!(member.poll().await.unwrap(), handover::Event::Assigned(_)) {}
    let error = job(&bed, "a").start(&bed.client).await.unwrap_err();
    assert!(error.to_string().contains("stop them all"), "{error}");
    member.close(PATIENCE).await.unwrap();
    job(&bed, "a").start(&bed.client).await.unwrap();
}
