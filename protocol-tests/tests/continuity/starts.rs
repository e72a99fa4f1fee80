//! A job that starts at the end of its input does so once.

use std::future::pending;

use handover::shuffle::{Emitter, ShuffleStage, ShuffleTopic};
use handover::task::{Context, Input, Processor, Tasks};
use handover::{Isolation, OffsetReset, Record, Result};
use protocol_tests::{PATIENCE, unique};
use tokio::sync::mpsc;

use crate::support::{connect, during, kafka, time_in_value, timed};

/// Reports its first record, and never finishes it.
struct Stuck(mpsc::UnboundedSender<i64>);

impl Processor for Stuck {
    async fn record(&mut self, input: Input<'_>, _: &mut Context) -> Result<()> {
        self.0.send(input.kafka_record().offset()).unwrap();
        pending().await
    }
}

async fn has_committed_its_start_by_its_first_record(is_stage: bool, exactly_once: bool) {
    let (kafka, name) = (kafka().await, unique("job"));
    let (input, client) = (kafka.topic(1).await, connect(kafka, &name).await);
    let java = kafka.java().await;
    java.produce(&input, &[], &timed(0, 0..5)).await;
    let (seen, mut offsets) = mpsc::unbounded_channel();
    let run = async {
        if is_stage {
            let output = kafka.topic(1).await;
            let shuffle = ShuffleTopic::new(output, 1)?;
            let stage = ShuffleStage::builder(&client, &name, shuffle)
                .topics([&input])
                .event_time(time_in_value())
                .consumer(|c| c.offset_reset(OffsetReset::Latest))
                .commit_interval(PATIENCE)
                .exactly_once(exactly_once);
            let route = |record: Record<'_>, _: &mut Emitter| seen.send(record.offset()).unwrap();
            return Box::pin(stage.build()).await?.run(route).await.map(drop);
        }
        let tasks = Tasks::builder(&client, &name, move |_| Stuck(seen.clone()))
            .topics([&input])
            .consumer(|c| c.offset_reset(OffsetReset::Latest))
            .commit_interval(PATIENCE)
            .exactly_once(exactly_once);
        Box::pin(tasks.build()).await?.run().await
    };
    let first = during(run, async {
        loop {
            java.produce(&input, &[], &timed(0, [5])).await;
            if let Ok(first) = offsets.try_recv() {
                return first;
            }
        }
    });
    let first = first.await;
    assert!(first >= 5);
    // The job is gone, so only a commit that it has made already can show.
    kafka.await_offset(&name, &input, 0, first).await;
    if exactly_once {
        let positions = format!("{name}-positions");
        let saved = java.dump(&positions, Isolation::ReadUncommitted).await;
        let offset = &saved.last().unwrap().value.as_ref().unwrap()[21..29];
        assert_eq!(offset, first.to_be_bytes());
    }
}

#[tokio::test]
async fn tasks_have_committed_their_start_by_their_first_record() {
    for exactly_once in [true, false] {
        has_committed_its_start_by_its_first_record(false, exactly_once).await;
    }
}

#[tokio::test]
async fn a_stage_has_committed_its_start_by_its_first_record() {
    for exactly_once in [true, false] {
        has_committed_its_start_by_its_first_record(true, exactly_once).await;
    }
}
