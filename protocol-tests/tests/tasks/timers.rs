//! Timers, stores that expire, a processor's own errors, and several shuffles.

use std::error::Error as _;
use std::num::ParseIntError;
use std::time::{Duration, SystemTime};

use handover::shuffle::{ShuffleTopic, ShuffleWriter};
use handover::task::{Context, InMemory, Input, Processor, Tasks, TasksBuilder, TimeDomain, Timer};
use handover::time::EventTime;
use handover::{BoxError, Client, ErrorKind, Isolation, Message};
use protocol_tests::{JavaRecord, PATIENCE, eventually, eventually_some, kafka, unique, within};

use crate::counter::Copy;

/// Obeys records of the form `TIME VERB NUMBER`, and writes down what happens.
struct Puppet(String);

impl Puppet {
    fn say(&self, line: String, context: &mut Context) {
        context.send(&self.0, Message::new().value(&line));
    }
}

impl Processor<BoxError> for Puppet {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<(), BoxError> {
        let words = Vec::from_iter(str::from_utf8(input.value().unwrap())?.split(' '));
        let number: i64 = words[2].parse()?;
        match words[1] {
            "set" => context.set_timer(TimeDomain::Event, number, "event")?,
            "cancel" => context.cancel_timer(TimeDomain::Event, number, "event")?,
            "many" => (0..number).try_for_each(|n| {
                context.set_timer(TimeDomain::Event, 1000, format!("{n:0>200}"))
            })?,
            "wait" => context.set_timer(
                TimeDomain::Wall,
                SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64 + number,
                "wall",
            )?,
            "put" => context.store("recent").await?.put(words[2], ""),
            "list" => {
                let keys = Vec::from_iter(
                    context
                        .store("recent")
                        .await?
                        .iter()
                        .flatten()
                        .map(|(key, _)| key.escape_ascii().to_string()),
                );
                self.say(format!("has [{}]", keys.join(" ")), context);
            }
            _ => self.say(
                format!("{} at watermark {}", words[1], context.watermark()),
                context,
            ),
        }
        Ok(())
    }

    async fn timer(&mut self, timer: Timer, context: &mut Context) -> Result<(), BoxError> {
        let time = if timer.domain() == TimeDomain::Event {
            timer.time()
        } else {
            0
        };
        self.say(format!("{} {time}", timer.key().escape_ascii()), context);
        Ok(())
    }
}

struct Stage {
    client: Client,
    app: String,
    input: String,
    output: String,
}

impl Stage {
    async fn new() -> Self {
        let kafka = kafka().await;
        Self {
            client: Client::connect(kafka.bootstrap()).await.unwrap(),
            app: unique("puppet"),
            input: kafka.topic(1).await,
            output: kafka.topic(1).await,
        }
    }

    fn bare(&self) -> TasksBuilder<Puppet> {
        let output = self.output.clone();
        Tasks::builder(&self.client, &self.app, move |_| Puppet(output.clone()))
    }

    fn tasks(&self) -> TasksBuilder<Puppet> {
        let time = EventTime::extract(|_, record| {
            str::from_utf8(record.value()?)
                .ok()?
                .split(' ')
                .next()?
                .parse()
                .ok()
        });
        self.bare()
            .topics([&self.input])
            .consumer(|consumer| consumer.event_time(time))
    }

    /// Each is a batch, and so is followed by its watermark.
    async fn write(&self, lines: &[&str]) {
        let records = Vec::from_iter(lines.iter().map(|line| JavaRecord::value(*line)));
        kafka()
            .await
            .java()
            .await
            .produce(&self.input, &[("batch.size", "1")], &records)
            .await;
    }

    async fn diary(&self, count: usize) -> Vec<String> {
        eventually_some(PATIENCE, async || {
            let records = kafka()
                .await
                .java()
                .await
                .dump(&self.output, Isolation::ReadCommitted)
                .await;
            (records.len() >= count).then(|| {
                records
                    .iter()
                    .map(|record| record.text().to_owned())
                    .collect()
            })
        })
        .await
    }

    async fn live_entries(&self, store: &str) -> usize {
        let changelog = format!("{}-{store}-changelog", self.app);
        let changes = kafka()
            .await
            .java()
            .await
            .dump(&changelog, Isolation::ReadCommitted)
            .await;
        std::collections::BTreeMap::from_iter(changes.into_iter().map(|c| (c.key, c.value)))
            .values()
            .flatten()
            .count()
    }
}

#[tokio::test]
async fn timers_fire_once_in_order_with_no_further_input_and_move_with_their_task() {
    let stage = Stage::new().await;
    let start =
        async |bounded| Copy::start(stage.tasks().timers(InMemory::new()).bounded(bounded)).await;
    let first = start(false).await;
    stage
        .write(&[
            "1 set 30",
            "2 set 20",
            "3 set 20",
            "4 set 25",
            "5 cancel 25",
            "6 set 500",
            "7 set 900",
            "31 wait 200",
        ])
        .await;
    // The two clocks have no order between them.
    let mut fired = stage.diary(3).await;
    fired.sort_by_key(|line| line.starts_with("wall"));
    assert_eq!(fired, ["event 20", "event 30", "wall 0"]);
    stage.write(&["31 set 10"]).await;
    stage.diary(4).await;
    stage.write(&["31 wait 2500"]).await;
    let kafka = kafka().await;
    kafka.await_offset(&stage.app, &stage.input, 0, 10).await;
    first.close().await;

    let second = start(false).await;
    stage.diary(5).await;
    stage.write(&["501 cancel 0"]).await;
    stage.diary(6).await;
    second.close().await;
    start(true).await.ended().await.unwrap();
    assert_eq!(
        stage.diary(7).await[3..],
        ["event 10", "wall 0", "event 500", "event 900"]
    );
    assert_eq!(stage.live_entries("timers").await, 0);
}

#[tokio::test]
async fn more_timers_than_fit_in_a_transaction_all_fire_before_a_bounded_job_ends() {
    let stage = Stage::new().await;
    stage.write(&["1 many 20000"]).await;
    Copy::start(stage.tasks().timers(InMemory::new()).bounded(true))
        .await
        .ended()
        .await
        .unwrap();
    assert!(
        stage
            .diary(20_000)
            .await
            .into_iter()
            .eq((0..20_000).map(|n| format!("{n:0>200} 1000")))
    );
}

#[tokio::test]
async fn entries_expire_by_either_clock_and_leave_the_changelog() {
    let (event, wall) = (Stage::new().await, Stage::new().await);
    let expiring = |stage: &Stage, domain, millis| {
        stage.tasks().expiring_store(
            "recent",
            InMemory::new(),
            domain,
            Duration::from_millis(millis),
        )
    };
    let copy = Copy::start(expiring(&event, TimeDomain::Event, 1000)).await;
    event
        .write(&[
            "0 put 1",
            "0 put 2",
            "500 put 2",
            "1000 list 0",
            "1001 list 0",
            "1001 list 0",
        ])
        .await;
    assert_eq!(event.diary(3).await, ["has [1 2]", "has [1 2]", "has [2]"]);
    event.write(&["9000 note 0"]).await;
    eventually(PATIENCE, async || event.live_entries("recent").await == 0).await;
    copy.close().await;
    let error = event
        .tasks()
        .store("recent", InMemory::new())
        .build()
        .await
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("was written as expiring/1 and is now declared as plain"),
        "{error}"
    );

    // The entry must outlast a slow commit between these two records.
    let copy = Copy::start(expiring(&wall, TimeDomain::Wall, 8000)).await;
    wall.write(&["0 put 1", "0 list 0"]).await;
    assert_eq!(wall.diary(1).await, ["has [1]"]);
    copy.close().await;
    let _next = Copy::start(expiring(&wall, TimeDomain::Wall, 8000)).await;
    eventually(PATIENCE, async || wall.live_entries("recent").await == 0).await;
}

#[tokio::test]
async fn a_processors_own_error_is_the_source_and_ours_keep_their_kind() {
    let fail = async |line| {
        let stage = Stage::new().await;
        stage.write(&[line]).await;
        within(PATIENCE, stage.tasks().build().await.unwrap().run())
            .await
            .unwrap_err()
    };
    let own = fail("1 set never").await;
    assert_eq!(
        (own.kind(), own.offset()),
        (ErrorKind::Application, Some(0))
    );
    assert!(own.source().unwrap().is::<ParseIntError>());
    let ours = fail("1 set 5").await;
    assert!(
        ours.kind() == ErrorKind::Usage && ours.to_string().contains("TasksBuilder::timers"),
        "{ours}"
    );
}

#[tokio::test]
async fn several_shuffles_meet_by_key_under_the_lowest_watermark() {
    let stage = Stage::new().await;
    let first = ShuffleTopic::new(unique("first"), 5).unwrap();
    let mut names = std::iter::repeat_with(|| ShuffleTopic::new(unique("second"), 5).unwrap());
    let unlike = names
        .find(|topic| topic.group_in(0) != first.group_in(0))
        .unwrap();
    let both = |second: &ShuffleTopic| {
        stage
            .bare()
            .shuffle(first.clone(), 0)
            .shuffle(second.clone(), 0)
            .timers(InMemory::new())
    };
    let error = both(&unlike).build().await.unwrap_err();
    assert!(error.to_string().contains("placed_like"), "{error}");

    let second = unlike.placed_like(first.name());
    let mut lanes = Vec::new();
    for topic in [&first, &second] {
        let writer = ShuffleWriter::builder(&stage.client, topic.clone(), 1)
            .build()
            .await
            .unwrap();
        lanes.push(writer.lane(0, None).await.unwrap());
    }
    for (payload, watermark) in [("1 set 10", 5), ("6 set 20", 100)] {
        lanes[0].send("key", 6, payload.as_bytes()).await.unwrap();
        lanes[0].advance(watermark).await.unwrap();
    }
    lanes[1].advance(15).await.unwrap();
    let copy = Copy::start(both(&second)).await;
    assert_eq!(stage.diary(1).await, ["event 10"]);
    copy.close().await;

    // Only in the same task can this cancel the other shuffle's timer.
    lanes[1].send("key", 16, b"16 cancel 20").await.unwrap();
    lanes[1].send("key", 16, b"16 note 0").await.unwrap();
    for lane in &mut lanes {
        lane.finish().await.unwrap();
    }
    Copy::start(both(&second).bounded(true))
        .await
        .ended()
        .await
        .unwrap();
    assert_eq!(stage.diary(2).await, ["event 10", "note at watermark 15"]);
}
