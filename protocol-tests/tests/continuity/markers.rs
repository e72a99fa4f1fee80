//! What a wide shuffle spends on markers.

use std::time::{Duration, Instant};

use handover::shuffle::{
    Emitter, ShuffleEvent, ShuffleReader, ShuffleStage, ShuffleStageBuilder, ShuffleTopic,
};
use handover::{Isolation, Record};
use protocol_tests::proxy::ApiKey;
use protocol_tests::{Cluster, JavaRecord, PATIENCE, eventually, unique, within};
use tokio::time::sleep;

use crate::support::*;

/// Lanes, and partitions.
const WIDTH: i32 = 64;
const MARKERS_A_SECOND: u64 = 64;

struct Wide {
    kafka: &'static Cluster,
    /// The group, and what the ids of the stage's clients start with.
    name: String,
    input: String,
    shuffle: ShuffleTopic,
}

fn route(record: Record<'_>, out: &mut Emitter) {
    out.emit(record.value().unwrap(), b"");
}

fn in_every_lane(time: i64) -> Vec<JavaRecord> {
    (0..WIDTH).flat_map(|lane| timed(lane, [time])).collect()
}

impl Wide {
    async fn new() -> Self {
        let kafka = kafka().await;
        let shuffle = kafka.topic(WIDTH).await;
        Self {
            kafka,
            name: unique("wide"),
            input: kafka.topic(WIDTH).await,
            shuffle: ShuffleTopic::new(shuffle, WIDTH as u32).unwrap(),
        }
    }

    async fn stage(&self) -> ShuffleStageBuilder {
        let client = connect(self.kafka, &self.name).await;
        ShuffleStage::builder(&client, &self.name, self.shuffle.clone())
            .topics([&self.input])
            .event_time(time_in_value())
            .producer(|producer| producer.transactional_id(&self.name))
    }

    /// Waits until a reader of every partition has this watermark.
    async fn await_watermark(&self, due: i64) {
        let client = connect(self.kafka, "reader").await;
        let reader = ShuffleReader::builder(&client, self.shuffle.clone());
        let mut reader = reader.build().await.unwrap();
        within(PATIENCE, async {
            while !matches!(reader.poll().await.unwrap(), ShuffleEvent::Watermark(w) if w == due) {}
        })
        .await;
    }

    /// Opening lanes, finishing and closing are each an `occasion` for a marker in every partition.
    async fn assert_within_budget(&self, life: Duration, occasions: u64) {
        let (java, all) = (self.kafka.java().await, Isolation::ReadUncommitted);
        let records = java.dump(self.shuffle.name(), all).await;
        let is_marker = |record: &&JavaRecord| record.value.as_ref().unwrap().starts_with(&[0, 2]);
        let markers = records.iter().filter(is_marker).count() as u64;
        let data = records.len() as u64 - markers;
        let paced = (MARKERS_A_SECOND * (life.as_secs() + 1)).max(data / 20);
        let budget = paced + occasions * WIDTH as u64;
        assert!(
            markers <= budget,
            "{markers} markers for {data} records in {life:?}; {budget} are allowed"
        );
    }
}

#[tokio::test]
async fn a_trickle_through_a_wide_shuffle_costs_few_markers_and_still_moves_time() {
    let wide = Wide::new().await;
    let mut producer = wide.kafka.java().await.producer(&[]).await;
    let mut stage = wide.stage().await.build().await.unwrap();
    let began = Instant::now();
    during(stage.run(route), async {
        let mut pace = tokio::time::interval(Duration::from_millis(100));
        for time in 1..=40 {
            pace.tick().await;
            producer.send(&wide.input, &in_every_lane(time)).await;
        }
        wide.await_watermark(39).await;
    })
    .await;
    stage.close(PATIENCE).await.unwrap();
    wide.assert_within_budget(began.elapsed(), 2).await;

    // The same lanes in a bounded run, which has to tell every partition that they have ended.
    let wide = Wide {
        name: unique("wide"),
        shuffle: ShuffleTopic::new(unique("shuffle"), WIDTH as u32).unwrap(),
        ..wide
    };
    let mut stage = wide.stage().await.bounded(true).build().await.unwrap();
    let began = Instant::now();
    assert!(within(PATIENCE, stage.run(route)).await.unwrap());
    stage.close(PATIENCE).await.unwrap();
    wide.assert_within_budget(began.elapsed(), 3).await;
    wide.await_watermark(i64::MAX).await;
}

#[tokio::test]
async fn a_quiet_stage_announces_its_idleness_in_few_markers_and_then_writes_nothing() {
    let wide = Wide::new().await;
    let java = wide.kafka.java().await;
    java.produce(&wide.input, &[], &timed(0, [100])).await;
    let stage = wide.stage().await;
    let stage = stage.event_time(time_in_value().idle_timeout(IDLE_TIMEOUT));
    let (mut stage, began) = (stage.build().await.unwrap(), Instant::now());
    let writes_within = async |spell| {
        let writes = || wide.kafka.proxy().requests(&wide.name, ApiKey::Produce);
        let before = writes().len();
        sleep(spell).await;
        writes().len() - before
    };
    during(stage.run(route), async {
        wide.await_watermark(99).await;
        // The lane with the record may not have announced its own idleness yet.
        eventually(PATIENCE, async || {
            writes_within(11 * IDLE_TIMEOUT).await == 0
        })
        .await;
    })
    .await;
    wide.assert_within_budget(began.elapsed(), 1).await;
}
