//! What the application writes.

use super::context::Context;
use super::timers::Timer;
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::Record;

/// The logic of one task.
///
/// Keep what must last in the [`Context`]'s stores. The processor itself is dropped, even in the
/// middle of a call, and made anew whenever its task is revoked or rewound. While one call waits,
/// other tasks go on. An error ends [`Tasks::run`](super::Tasks::run), with the record's
/// partition and offset added, and what was done since the last commit is abandoned.
///
/// To fail with your own error type, implement `Processor<YourError>`. It may be anything that turns
/// into a [`BoxError`](crate::BoxError), and stays the source of the error that `run` returns.
pub trait Processor<E = Error>: Send + 'static {
    /// Handles one record.
    ///
    /// # Cancel safety
    /// It need not be cancel safe: its writes and output are discarded with it.
    fn record(
        &mut self,
        input: Input<'_>,
        context: &mut Context,
    ) -> impl Future<Output = Result<(), E>> + Send;

    /// Handles a timer that was [set](Context::set_timer) and has come due. Each clock's timers come in
    /// order of time and then of key, and those of event time before the watermark that reaches them.
    /// The end of a bounded input fires all of those, and none of the wall clock's.
    ///
    /// # Cancel safety
    /// As for [`record`](Self::record).
    fn timer(
        &mut self,
        timer: Timer,
        context: &mut Context,
    ) -> impl Future<Output = Result<(), E>> + Send {
        let _ = (timer, context);
        async { Ok(()) }
    }

    /// Says that no further record at or before `watermark` is expected in this task, and gives
    /// `i64::MAX` at the end of a bounded input. The last watermark comes again after a rebalance or
    /// a rewind, and `i64::MIN` says that a shuffle's writers have begun a new run.
    ///
    /// All that one call writes goes into one transaction. If that can be a lot, as when a watermark
    /// closes a million windows, ask [`Context::should_yield`] as you go.
    ///
    /// # Cancel safety
    /// As for [`record`](Self::record).
    fn watermark(
        &mut self,
        watermark: i64,
        context: &mut Context,
    ) -> impl Future<Output = Result<(), E>> + Send {
        let _ = (watermark, context);
        async { Ok(()) }
    }
}

/// A record on its way into a [`Processor`], from a plain topic or a shuffle.
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub(super) partition: &'a TopicPartition,
    pub(super) record: Record<'a>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) time: Option<i64>,
    pub(super) late: bool,
}

impl<'a> Input<'a> {
    /// The partition that it comes from.
    pub fn partition(&self) -> &'a TopicPartition {
        self.partition
    }

    /// Its key.
    pub fn key(&self) -> Option<&'a [u8]> {
        self.record.key()
    }

    /// Its value; from a shuffle, the writer's payload.
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// Its event time in epoch milliseconds. For a record of a plain topic this is `None` if it has
    /// none, or one too far in the future.
    pub fn event_time(&self) -> Option<i64> {
        self.time
    }

    /// Whether its time is at or behind a watermark that this task has been given.
    pub fn is_late(&self) -> bool {
        self.late
    }

    /// The Kafka record, for its offset and headers.
    pub fn kafka_record(&self) -> Record<'a> {
        self.record
    }
}
