//! Event time in tasks that read plain topics.

use std::time::Duration;

use handover::task::{Context, Input, Processor, Tasks};
use handover::time::EventTime;
use handover::{Client, Isolation, Message, Result};
use protocol_tests::{JavaRecord, PATIENCE, eventually, eventually_some, kafka, unique};
use tempfile::tempdir;

use crate::counter::{Copy, Gated, Rebalancing};

crate::under_each_protocol!(
    a_tasks_event_time_survives_a_move_and_ends_with_a_bounded_input,
    a_restoring_tasks_partitions_are_not_taken_as_idle,
);

/// Writes down all that it is given.
struct Diary(String);

impl Diary {
    fn write(&self, line: &str, context: &mut Context) {
        let message = Message::new().partition(context.task()).value(line);
        context.send(&self.0, message);
    }
}

impl Processor for Diary {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        // A handler that always waits must still get its work committed.
        tokio::task::yield_now().await;
        let line = format!(
            "{}{}",
            input.event_time().unwrap(),
            if input.is_late() { " late" } else { "" }
        );
        self.write(&line, context);
        Ok(())
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        self.write(&format!("watermark {watermark}"), context);
        Ok(())
    }
}

/// A diary that needs its store for every record.
struct Stateful(Diary);

impl Processor for Stateful {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        context.store("state").await?;
        self.0.record(input, context).await
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        self.0.watermark(watermark, context).await
    }
}

fn time_in_value() -> EventTime {
    EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok())
}

async fn a_tasks_event_time_survives_a_move_and_ends_with_a_bounded_input(how: Rebalancing) {
    let kafka = kafka().await;
    let (input, output, app, java) = (
        kafka.topic(1).await,
        kafka.topic(1).await,
        unique("diary"),
        kafka.java().await,
    );
    let client = Client::connect(kafka.bootstrap()).await.unwrap();
    let start = async |bounded| {
        let output = output.clone();
        let builder =
            Tasks::builder(&client, &app, move |_| Diary(output.clone())).topics([&input]);
        Copy::start(
            builder
                .bounded(bounded)
                .consumer(|consumer| how.configure(consumer).event_time(time_in_value())),
        )
        .await
    };
    let diary = async || {
        Vec::from_iter(
            java.dump(&output, Isolation::ReadCommitted)
                .await
                .iter()
                .map(|r| r.text().to_owned()),
        )
    };

    java.produce(&input, &[], &[JavaRecord::value("100")]).await;
    let first = start(false).await;
    eventually(PATIENCE, async || diary().await.len() == 2).await;
    first.close().await;

    java.produce(&input, &[], &[JavaRecord::value("50")]).await;
    start(true).await.ended().await.unwrap();
    eventually(PATIENCE, async || diary().await.len() >= 5).await;
    assert_eq!(
        diary().await,
        [
            "100",
            "watermark 99",
            "watermark 99",
            "50 late",
            &format!("watermark {}", i64::MAX)
        ]
    );
}

async fn a_restoring_tasks_partitions_are_not_taken_as_idle(how: Rebalancing) {
    let (kafka, directory, gate) = (kafka().await, tempdir().unwrap(), Gated::shut(&[0]));
    let (busy, quiet) = (kafka.topic(2).await, kafka.topic(2).await);
    let (output, java) = (kafka.topic(2).await, kafka.java().await);
    let write = async |topic: &str, task, time: &str| {
        java.produce(topic, &[], &[JavaRecord::value(time).partition(task)])
            .await;
    };
    let diary_up_to = async |task, last: &str| {
        eventually_some(PATIENCE, async || {
            let mut records = java.dump(&output, Isolation::ReadCommitted).await;
            records.retain(|record| record.partition == Some(task));
            let lines = Vec::from_iter(records.iter().map(|record| record.text().to_owned()));
            lines.iter().any(|line| line == last).then_some(lines)
        })
        .await
    };
    write(&busy, 0, "100").await;
    write(&busy, 1, "100").await;

    let (client, topic) = (
        Client::connect(kafka.bootstrap()).await.unwrap(),
        output.clone(),
    );
    let time = time_in_value().idle_timeout(Duration::from_millis(700));
    let builder = Tasks::builder(&client, unique("diary"), move |_| {
        Stateful(Diary(topic.clone()))
    })
    .topics([&busy, &quiet])
    .store("state", gate.clone())
    .state_dir(directory.path())
    .consumer(|consumer| {
        how.configure(consumer)
            .event_time(time)
            .fetch_max_wait(Duration::from_millis(100))
    });
    let _copy = Copy::start(builder).await;

    // Task 1 is the clock: each of these watermarks takes an idle timeout of its quiet partition.
    diary_up_to(1, "watermark 99").await;
    write(&quiet, 1, "150").await;
    diary_up_to(1, "150").await;
    write(&busy, 1, "200").await;
    diary_up_to(1, "watermark 199").await;
    assert_eq!(gate.waiting(), 1);

    write(&quiet, 0, "50").await;
    gate.release();
    let diary = diary_up_to(0, "watermark 99").await;
    assert_eq!(diary[..2], ["100", "50"]);
}
