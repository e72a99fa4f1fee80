//! Event time in tasks that read plain topics.

use handover::task::{Context, Input, Processor, Tasks};
use handover::time::EventTime;
use handover::{Client, Isolation, Message, Result};
use protocol_tests::{JavaRecord, PATIENCE, eventually, kafka, unique};

use crate::counter::Copy;

/// Writes down all that it is given.
struct Diary(String);

impl Processor for Diary {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        // A handler that always waits must still get its work committed.
        tokio::task::yield_now().await;
        let line = format!(
            "{}{}",
            input.event_time().unwrap(),
            if input.is_late() { " late" } else { "" }
        );
        context.send(&self.0, Message::new().value(&line));
        Ok(())
    }

    async fn watermark(&mut self, watermark: i64, context: &mut Context) -> Result<()> {
        context.send(
            &self.0,
            Message::new().value(&format!("watermark {watermark}")),
        );
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tasks_event_time_survives_a_move_and_ends_with_a_bounded_input() {
    let kafka = kafka().await;
    let (input, output, app, java) = (
        kafka.topic(1).await,
        kafka.topic(1).await,
        unique("diary"),
        kafka.java().await,
    );
    let client = Client::connect(kafka.bootstrap()).await.unwrap();
    let start = async |bounded| {
        let time =
            EventTime::extract(|_, record| str::from_utf8(record.value()?).ok()?.parse().ok());
        let output = output.clone();
        let builder =
            Tasks::builder(&client, &app, move |_| Diary(output.clone())).topics([&input]);
        Copy::start(
            builder
                .bounded(bounded)
                .consumer(|consumer| consumer.event_time(time)),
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
