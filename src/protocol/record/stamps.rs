//! The event times that travel with a batch.

use std::sync::Arc;

/// A record's event time in epoch milliseconds, and how it stands to the reader's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecordTime {
    /// After every watermark that the reader has delivered.
    OnTime(i64),
    /// At or before a watermark that the reader has delivered.
    Late(i64),
    /// Beyond [`EventTime::max_future`](crate::time::EventTime::max_future). It moved no watermark.
    FarFuture(i64),
    /// The record has no timestamp, or the extractor found none.
    Missing,
}

impl RecordTime {
    /// The time if there is one to believe, whether late or not.
    pub fn millis(self) -> Option<i64> {
        match self {
            Self::OnTime(time) | Self::Late(time) => Some(time),
            Self::FarFuture(_) | Self::Missing => None,
        }
    }
}

/// Whether a record is late. `i64::MIN` stands for no watermark yet.
#[inline]
pub(crate) fn is_behind(time: i64, watermark: i64) -> bool {
    time <= watermark && watermark != i64::MIN
}

#[derive(Clone)]
pub(crate) struct Stamps {
    /// `None` if event time is Kafka's timestamp. Shared, so that a split copies nothing.
    pub extracted: Option<Arc<[Option<i64>]>>,
    /// Where the batch's first record is in `extracted`.
    pub first: usize,
    /// The reader's watermark when it delivered the batch.
    pub watermark: i64,
    /// The latest time that is not far in the future.
    pub ceiling: i64,
}

impl Stamps {
    pub const NONE: Self = Self {
        extracted: None,
        first: 0,
        watermark: i64::MIN,
        ceiling: i64::MAX,
    };

    pub(super) fn split_off(&self, n: usize) -> Self {
        Self {
            extracted: self.extracted.clone(),
            first: self.first + n,
            ..*self
        }
    }
}
