//! A ready writing side: input topics in, one lane for each of their partitions.

mod builder;
mod emitter;
mod routing;
mod stats;

use std::fmt;
use std::time::Duration;

pub use self::builder::ShuffleStageBuilder;
pub use self::emitter::Emitter;
use self::routing::{Router, Routing};
pub use self::stats::StageStats;
use crate::actors::fetch::WakeupHandle;
use crate::base::error::Result;
use crate::base::types::TopicPartition;
use crate::protocol::record::Record;
use crate::stream::engine::Engine;

/// Reads topics as a member of a group and writes them to a shuffle, exactly once by default.
///
/// Copies with the same group share the input, and may be started, stopped or killed at any time.
/// Each lane's watermark is committed with its input offset, and moves with the partition.
///
/// ```
/// use std::time::Duration;
/// use handover::Client;
/// use handover::shuffle::{ShuffleStage, ShuffleTopic};
/// use handover::time::EventTime;
///
/// async fn write(client: &Client) -> handover::Result<()> {
///     let mut stage = ShuffleStage::builder(client, "clicks-write", ShuffleTopic::new("clicks-shuffle", 12)?)
///         .topics(["clicks"])
///         .event_time(EventTime::kafka_timestamp().disorder(Duration::from_secs(5)))
///         .bounded(true)
///         .build()
///         .await?;
///     stage.run(|click, out| out.emit(click.value().unwrap_or_default(), b"")).await?;
///     let stats = stage.close(Duration::from_secs(30)).await?;
///     println!("{} late, {} far in the future, {} skipped", stats.late(), stats.far_future(), stats.skipped());
///     Ok(())
/// }
/// ```
pub struct ShuffleStage {
    engine: Engine,
    router: Router,
}

impl ShuffleStage {
    /// Calls `route` with each input record that has an event time, and shuffles what it emits. It
    /// must emit the same for the same record, since input is read again after a failure. If you have
    /// set [`max_future`](crate::time::EventTime::max_future), records beyond it are left out too.
    ///
    /// Returns true when a bounded run has been committed by all copies, and false at a
    /// [wakeup](Self::wakeup_handle). Rebalances, outages and fencing are dealt with.
    ///
    /// # Errors
    /// If input is gone before it was read, if the group's offsets were moved within a run, or if a
    /// bounded run has ended before and more input has come since.
    ///
    /// # Cancel safety
    /// Cancel safe: the next call goes on from the same record.
    pub async fn run(&mut self, route: impl FnMut(Record<'_>, &mut Emitter)) -> Result<bool> {
        self.engine.run(&mut Routing(&mut self.router, route)).await
    }

    /// What this copy has committed since it was built.
    pub fn stats(&self) -> StageStats {
        self.router.counts
    }

    /// The run that the copies agreed on, for [`ShuffleReaderBuilder::run_number`](super::ShuffleReaderBuilder::run_number).
    pub fn run_number(&self) -> u64 {
        self.router.lanes.plan.run
    }

    /// The input partition that a lane reads, such as one that a reader is
    /// [waiting for](super::ShuffleReader::waiting_for).
    pub fn input_of(&self, lane: u32) -> Option<&TopicPartition> {
        self.router
            .lanes
            .plan
            .lanes
            .get(lane as usize)
            .map(|(input, _)| input)
    }

    /// A handle with which any thread can make [`run`](Self::run) return.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.engine.feed.wakeup_handle()
    }

    /// Commits and leaves the group, and returns the final statistics. The lanes stay open, for
    /// whichever copy takes them over. If `run` stopped halfway through a batch, the work since the
    /// last commit is left to that copy too.
    ///
    /// # Cancel safety
    /// If cancelled, the last commit happens wholly or not at all, and the member leaves.
    pub async fn close(mut self, timeout: Duration) -> Result<StageStats> {
        // Closing reads no more input.
        let mut routing = Routing(&mut self.router, |_: Record<'_>, _: &mut Emitter| {});
        self.engine.close(&mut routing, timeout).await?;
        Ok(self.router.counts)
    }
}

impl fmt::Debug for ShuffleStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShuffleStage")
            .field("group_id", &self.engine.feed.group_id())
            .field("inputs", &self.router.lanes.held.keys())
            .finish_non_exhaustive()
    }
}
