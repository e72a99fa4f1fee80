//! The example that uses every layer, as separate processes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use handover::{Admin, Client, Isolation};
use kafka_protocol::messages::EndTxnRequest;
use protocol_tests::chaos::{HOUR, WindowCount};
use protocol_tests::proxy::Fault;
use protocol_tests::{
    Cluster, JavaRecord, PATIENCE, Process, eventually, eventually_some, example, kafka, unique,
    within,
};
use serde_json::json;
use tempfile::tempdir;

struct Job<'a> {
    kafka: &'a Cluster,
    app: String,
    input: String,
    expected: BTreeMap<(String, i64), u32>,
}

impl<'a> Job<'a> {
    async fn empty(kafka: &'a Cluster) -> Self {
        Self {
            kafka,
            app: unique("windows"),
            input: kafka.topic(4).await,
            expected: BTreeMap::new(),
        }
    }

    /// The last of four partitions stays empty.
    async fn new(kafka: &'a Cluster, events: i64) -> Self {
        let mut job = Self::empty(kafka).await;
        let (mut rng, mut records) = (fastrand::Rng::with_seed(8), Vec::new());
        for event in 0..events {
            let time = -50 * HOUR + event * 400 * HOUR / events - rng.i64(0..2 * HOUR);
            let key = ["UA", "AA", "B6", "say \"é\"\n", ""][rng.usize(..5)];
            *job.expected
                .entry((key.into(), time.div_euclid(HOUR) * HOUR))
                .or_default() += 1;
            records.push(
                JavaRecord::value(json!({ "carrier": key, "ts": time }).to_string())
                    .partition(rng.i32(0..3)),
            );
        }
        let bad = [
            "not json",
            "[]",
            r#"{"ts":1}"#,
            r#"{"carrier":"UA","ts":"soon"}"#,
            r#"{"carrier":"UA","ts":9223372036854775807}"#,
        ];
        records.splice(
            10..10,
            bad.map(|value| JavaRecord::value(value).partition(0)),
        );
        kafka
            .java()
            .await
            .produce(&job.input, &[("batch.size", "2000")], &records)
            .await;
        job
    }

    /// Writes an event for each key to each of the four partitions.
    async fn send(&self, keys: &[impl AsRef<str>], time: i64) {
        let events = keys.iter().flat_map(|key| {
            let event = json!({ "carrier": key.as_ref(), "ts": time }).to_string();
            (0..4).map(move |partition| JavaRecord::value(event.clone()).partition(partition))
        });
        let java = self.kafka.java().await;
        java.produce(&self.input, &[], &Vec::from_iter(events))
            .await;
    }

    /// The client ids in the groups of both halves, once each half is shared among `copies`.
    async fn members(&self, copies: usize) -> Vec<String> {
        let admin = Admin::new(&Client::connect(self.kafka.bootstrap()).await.unwrap());
        let mut ids = Vec::new();
        for group in [self.app.clone(), format!("{}-source", self.app)] {
            let shared = eventually_some(PATIENCE, async || {
                let group = admin.describe_group(&group).await.ok()?;
                let working = group
                    .members()
                    .iter()
                    .filter(|m| !m.assignment().is_empty());
                let ids = Vec::from_iter(working.map(|member| member.client_id().to_owned()));
                (ids.len() == copies).then_some(ids)
            });
            ids.extend(shared.await);
        }
        ids
    }

    fn output(&self) -> String {
        format!("{}-out", self.app)
    }

    async fn start(&self, directory: &Path, more: &[&str]) -> Process {
        let mut command = example("window_count").await;
        command.args([
            "--bootstrap",
            &self.kafka.bootstrap(),
            "--app",
            &self.app,
            "--input",
            &self.input,
        ]);
        command
            .args([
                "--output",
                &self.output(),
                "--disorder",
                "2h",
                "--state-dir",
            ])
            .arg(directory);
        Process::spawn(command.args(more))
    }

    async fn results(&self) -> Vec<String> {
        if self.kafka.partitions(&self.output()).await.is_empty() {
            return Vec::new();
        }
        let records = self
            .kafka
            .java()
            .await
            .dump(&self.output(), Isolation::ReadCommitted)
            .await;
        let mut results: Vec<_> = records
            .iter()
            .map(|record| record.text().to_owned())
            .collect();
        results.sort();
        results
    }

    fn expected(&self) -> Vec<String> {
        let line = |((key, start), count): (&(String, i64), _)| {
            format!(
                r#"{{"key":{},"window_start":{start},"count":{count}}}"#,
                json!(key)
            )
        };
        let mut lines: Vec<_> = self.expected.iter().map(line).collect();
        lines.sort();
        lines
    }

    async fn check(&self) {
        eventually(PATIENCE, async || {
            self.results().await.len() >= self.expected.len()
        })
        .await;
        assert_eq!(self.results().await, self.expected());
    }
}

#[tokio::test]
async fn one_copy_counts_exactly_and_reports_bad_events() {
    let (job, directory) = (Job::new(kafka().await, 5000).await, tempdir().unwrap());
    let copy = job.start(directory.path(), &["--bounded"]).await;
    copy.wait(3 * PATIENCE).await.success();
    assert!(
        copy.stderr()
            .contains("read 5005 events: 4 malformed, 1 far-future, 0 late"),
        "{}",
        copy.stderr()
    );
    job.check().await;

    job.start(directory.path(), &["--bounded"])
        .await
        .wait(3 * PATIENCE)
        .await
        .success();
    job.check().await;
}

#[tokio::test]
async fn an_empty_partition_does_not_stop_an_unbounded_job_and_a_signal_ends_it() {
    let (job, directory) = (Job::new(kafka().await, 2000).await, tempdir().unwrap());
    let copy = job.start(directory.path(), &["--idle-timeout", "1s"]).await;
    eventually(2 * PATIENCE, async || {
        job.results().await.len() > job.expected.len() / 10 * 9
    })
    .await;
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
    let expected = job.expected();
    assert!(
        job.results()
            .await
            .iter()
            .all(|result| expected.contains(result))
    );
}

#[tokio::test]
async fn three_copies_count_exactly_through_kills_lost_state_and_a_broker_restart() {
    let kafka = Cluster::builder().start().await;
    let job = Job::new(&kafka, 30_000).await;
    let directories = [(); 3].map(|()| tempdir().unwrap());
    // Slow fetches keep the job running for long enough to be disturbed.
    let delay = Fault::DelayReply(Duration::from_millis(30));
    let slow = kafka
        .proxy()
        .on("handover")
        .api(kafka_protocol::messages::ApiKey::Fetch)
        .inject(delay);
    let start = async |copy: usize| {
        job.start(
            directories[copy].path(),
            &["--bounded", "--max-drift", "1h"],
        )
        .await
    };
    let mut copies = [start(0).await, start(1).await, start(2).await];
    let mut done = 0;
    for victim in 0..2 {
        eventually(3 * PATIENCE, async || {
            job.results().await.len() > done || done == job.expected.len()
        })
        .await;
        copies[victim].kill();
        done = job.results().await.len();
        assert!(
            victim > 0 || done < job.expected.len(),
            "the job ended before the first kill"
        );
        if victim == 0 {
            std::fs::remove_dir_all(directories[victim].path()).unwrap();
        } else {
            kafka.kill(1);
            kafka.restart(1).await;
        }
        copies[victim] = start(victim).await;
    }
    drop(slow);
    for copy in &copies {
        copy.wait(4 * PATIENCE).await.success();
    }
    job.check().await;
}

#[tokio::test]
async fn late_events_are_reported_and_count_only_while_their_window_is_open() {
    let (mut job, directory) = (Job::empty(kafka().await).await, tempdir().unwrap());
    job.send(&["UA"], 7 * HOUR).await;
    // With two hours of disorder, this takes the watermark to the middle of hour 8.
    job.send(&["UA"], 10 * HOUR + HOUR / 2).await;
    let copy = job.start(directory.path(), &["--idle-timeout", "1h"]).await;
    job.expected.insert(("UA".into(), 7 * HOUR), 4);
    job.check().await;

    job.send(&["UA"], 7 * HOUR + 1).await;
    job.send(&["UA", "AA"], 8 * HOUR).await;
    job.send(&["UA"], 12 * HOUR).await;
    job.expected
        .extend(["UA", "AA"].map(|key| ((key.into(), 8 * HOUR), 4)));
    job.check().await;
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
    let report = "read 24 events: 0 malformed, 0 far-future, 4 late";
    assert!(copy.stderr().contains(report), "{}", copy.stderr());
}

#[tokio::test]
async fn each_event_that_is_left_out_is_one_dead_letter_and_the_cluster_comes_from_a_file() {
    let (job, directory, letters) = (
        Job::empty(kafka().await).await,
        tempdir().unwrap(),
        unique("letters"),
    );
    let event = |time: i64| json!({ "carrier": "UA", "ts": time }).to_string();
    let record = |value: String, partition| {
        JavaRecord::value(value)
            .key("as it was")
            .partition(partition)
    };
    let values = [
        event(0),
        "{".into(),
        event(i64::MAX),
        event(9 * HOUR),
        event(1),
    ];
    let java = job.kafka.java().await;
    java.produce(
        &job.input,
        &[],
        &values.clone().map(|value| record(value, 0)),
    )
    .await;
    let file = directory.path().join("client.properties");
    std::fs::write(
        &file,
        format!("\u{feff}bootstrap.servers = {}\r\n", job.kafka.bootstrap()),
    )
    .unwrap();
    let mut command = example("window_count").await;
    command.args([
        "--app",
        &job.app,
        "--input",
        &job.input,
        "--output",
        &job.output(),
    ]);
    command.args([
        "--disorder",
        "2h",
        "--idle-timeout",
        "1s",
        "--dead-letters",
        &letters,
    ]);
    let copy = Process::spawn(
        command
            .arg("-F")
            .arg(file)
            .arg("--state-dir")
            .arg(directory.path()),
    );
    eventually(PATIENCE, async || job.results().await.len() == 1).await;

    // This one is late only because its partition was idle, which its reader cannot know.
    java.produce(&job.input, &[], &[record(event(2), 1)]).await;
    let dump = async || java.dump(&letters, Isolation::ReadCommitted).await;
    eventually(PATIENCE, async || dump().await.len() >= 4).await;
    copy.signal("TERM");
    copy.wait(PATIENCE).await.success();
    let mut found = Vec::from_iter(dump().await.iter().map(|letter| {
        let header = |name: &str| {
            let (_, value) = letter
                .headers
                .iter()
                .find(|(own, _)| *own == format!("dead-letter.{name}"))
                .unwrap();
            String::from_utf8(value.clone().unwrap()).unwrap()
        };
        assert_eq!(
            (letter.key.as_deref(), header("topic")),
            (Some(&b"as it was"[..]), job.input.clone())
        );
        (
            ["partition", "offset", "reason"].map(header).join(" "),
            letter.text().to_owned(),
        )
    }));
    found.sort();
    let expected = [
        ("0 1 malformed", &values[1]),
        ("0 2 far-future", &values[2]),
        ("0 4 late", &values[4]),
        ("1 0 late", &event(2)),
    ];
    assert_eq!(
        found,
        expected.map(|(place, value)| (place.to_owned(), value.clone()))
    );
}

#[tokio::test]
async fn a_damaged_store_is_rebuilt_with_a_warning_that_names_its_file() {
    let (job, directory) = (Job::new(kafka().await, 20).await, tempdir().unwrap());
    let file = directory.path().join(&job.app).join("0/windows/store.redb");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(&file, "not a database").unwrap();
    let copy = job
        .start(directory.path(), &["--bounded", "--partitions", "1"])
        .await;
    copy.wait(PATIENCE).await.success();
    job.check().await;
    let warning = format!(
        "rebuilding local state from the changelog: {} is damaged",
        file.display()
    );
    let log = copy.stderr();
    assert!(
        log.lines()
            .any(|line| line.contains("WARN") && line.contains(&warning)),
        "{log}"
    );
}

#[tokio::test]
async fn a_copy_killed_in_a_transaction_is_taken_over_within_15_seconds_on_a_stock_broker() {
    // The bound is a promise about timeouts: a session takes 6 s to expire, and a transaction 60.
    const TAKEOVER: Duration = Duration::from_secs(15);
    let kafka = Cluster::builder().stock().start().await;
    let (mut job, directories) = (
        Job::empty(&kafka).await,
        [(); 2].map(|()| tempdir().unwrap()),
    );
    let never_idle = ["--idle-timeout", "1h"];
    let victim = job.start(directories[0].path(), &never_idle).await;
    // A member's client id is its transactional id.
    let ids = job.members(1).await;
    let _survivor = job.start(directories[1].path(), &never_idle).await;
    job.members(2).await;
    let keys = Vec::from_iter((0..24).map(|key| format!("key-{key}")));
    let window = |start| keys.iter().map(move |key| ((key.clone(), start), 4));
    job.send(&keys, 0).await;
    job.send(&keys, 3 * HOUR).await;
    job.expected.extend(window(0));
    job.check().await;

    let its_own =
        move |end: &EndTxnRequest| ids.iter().any(|id| id == end.transactional_id.as_str());
    let unended = kafka
        .proxy()
        .on("")
        .when(its_own)
        .inject(Fault::DropRequest);
    job.send(&keys, 6 * HOUR).await;
    unended.await_hits(1).await;
    victim.kill();
    job.expected.extend(window(3 * HOUR));
    within(TAKEOVER, job.check()).await;
}

#[tokio::test]
async fn any_copy_leads_to_the_open_windows_of_any_key_also_after_a_kill() {
    let (job, states) = (
        WindowCount::new(kafka().await, 1).await,
        [(); 2].map(|()| tempdir().unwrap()),
    );
    let keys = [
        ("UA", "UA"),
        ("", ""),
        ("a/b?c#d", "a%2Fb%3Fc%23d"),
        ("..", "%2E%2E"),
        ("a+b c", "a+b%20c"),
        ("100%41", "100%2541"),
        ("é\r\nSet-Cookie: x", "%C3%A9%0D%0ASet-Cookie:%20x"),
    ];
    for (count, (key, _)) in (1..).zip(keys) {
        job.write((0..count).flat_map(|_| [-1, HOUR].map(|time| (0, key.to_owned(), time))))
            .await;
    }
    let flags = [
        "--listen",
        "127.0.0.1:0",
        "--standbys",
        "1",
        "--idle-timeout",
        "1h",
    ];
    let copies = [
        job.start(states[0].path(), &flags).await,
        job.start(states[1].path(), &flags).await,
    ];
    let admin = Admin::new(&Client::connect(kafka().await.bootstrap()).await.unwrap());
    eventually(PATIENCE, async || {
        let group = admin.describe_group(&job.app).await;
        let members = group.iter().flat_map(|group| group.members());
        members
            .filter(|member| !member.assignment().is_empty())
            .count()
            == 2
    })
    .await;
    let check = async |copy: &Process| {
        let address = WindowCount::address(copy).unwrap();
        let ask = async |key| WindowCount::open_windows(&address, key).await;
        for (count, (_, escaped)) in (1..).zip(keys) {
            let due = Some(vec![(-HOUR, count), (HOUR, count)]);
            eventually(PATIENCE, async || ask(escaped).await.unwrap() == due).await;
        }
        eventually(PATIENCE, async || {
            ask("none").await.unwrap() == Some(Vec::new())
        })
        .await;
        assert!(ask("%FF").await.unwrap_err().contains("400"));
    };
    check(&copies[0]).await;
    check(&copies[1]).await;
    copies[0].kill();
    check(&copies[1]).await;

    let everywhere = job
        .start(states[0].path(), &["--listen", "0.0.0.0:0"])
        .await;
    let refused = everywhere.wait(PATIENCE).await;
    assert!(refused.stderr.contains("--advertise"), "{}", refused.stderr);
}
