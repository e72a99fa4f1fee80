//! Where event time comes from, and how watermarks follow from it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::NO_WATERMARK;
use crate::base::clock::epoch_millis;
use crate::base::types::TopicPartition;
use crate::protocol::record::{Batch, Record, Stamps};

type Extractor = dyn Fn(&TopicPartition, Record<'_>) -> Option<i64> + Send + Sync;

/// Makes a reader deliver watermarks in order with its records.
///
/// A partition's watermark is its highest event time, less the disorder, less one. The reader's
/// watermark is the lowest among its active partitions, and never falls.
///
/// ```
/// use std::time::Duration;
/// use handover::time::EventTime;
///
/// let event_time = EventTime::extract(|_partition, record| {
///     let millis = record.value()?.first_chunk()?;
///     Some(i64::from_be_bytes(*millis))
/// })
/// .disorder(Duration::from_secs(5))
/// .idle_timeout(Duration::from_secs(10));
/// ```
#[derive(Clone)]
pub struct EventTime {
    extractor: Option<Arc<Extractor>>,
    disorder: Duration,
    pub(crate) idle_timeout: Option<Duration>,
    max_future: Option<Duration>,
    /// Whoever decodes the records finds their times, and tells the feed.
    is_reported: bool,
}

impl EventTime {
    /// Event time is each record's Kafka timestamp.
    pub fn kafka_timestamp() -> Self {
        Self {
            extractor: None,
            disorder: Duration::ZERO,
            idle_timeout: None,
            max_future: None,
            is_reported: false,
        }
    }

    /// For a reader whose caller works out each partition's watermark as it decodes the records.
    pub(crate) fn reported(idle_timeout: Option<Duration>) -> Self {
        Self {
            idle_timeout,
            is_reported: true,
            ..Self::kafka_timestamp()
        }
    }

    /// Event time, in epoch milliseconds, is what `extractor` returns. It runs once per record inside
    /// `poll`, and [`Batch::timed`] has its results. A record without a time is still delivered.
    pub fn extract(
        extractor: impl Fn(&TopicPartition, Record<'_>) -> Option<i64> + Send + Sync + 'static,
    ) -> Self {
        Self {
            extractor: Some(Arc::new(extractor)),
            ..Self::kafka_timestamp()
        }
    }

    /// How far a record may trail the newest in its partition without being late. Default: zero.
    #[must_use]
    pub fn disorder(mut self, disorder: Duration) -> Self {
        self.disorder = disorder;
        self
    }

    /// How long a partition must be caught up and quiet before it stops holding time back.
    ///
    /// Default: never, so that one quiet partition stops the watermark and, under alignment, the reading.
    #[must_use]
    pub fn idle_timeout(mut self, idle_timeout: Duration) -> Self {
        self.idle_timeout = Some(idle_timeout);
        self
    }

    /// Keeps times that are more than this ahead of the wall clock from moving a watermark.
    ///
    /// Default one hour, as for a topic in Kafka 4, so that a bad timestamp does not make every later
    /// record late. A shuffle stage drops such records only if the bound is set here.
    #[must_use]
    pub fn max_future(mut self, max_future: Duration) -> Self {
        self.max_future = Some(max_future);
        self
    }

    /// Whether the application has said that times past the bound are not to be believed.
    pub(crate) fn refuses_far_future(&self) -> bool {
        self.max_future.is_some()
    }

    /// Gives `batch` its times, judged against the reader's `watermark`, and returns the watermark that
    /// they justify for its partition.
    pub(crate) fn stamp(&self, batch: &mut Batch, watermark: i64) -> i64 {
        if self.is_reported {
            return NO_WATERMARK;
        }
        let ceiling = ceiling(epoch_millis(), self.max_future);
        let extracted: Option<Arc<[_]>> = self.extractor.as_ref().map(|extract| {
            let records = batch.iter();
            records.map(|r| extract(batch.partition(), r)).collect()
        });
        let newest = match &extracted {
            Some(extracted) => extracted
                .iter()
                .flatten()
                .copied()
                .filter(|time| *time <= ceiling)
                .max(),
            None => Some(batch.max_timestamp()).filter(|time| (0..=ceiling).contains(time)),
        };
        batch.set_stamps(Stamps {
            extracted,
            first: 0,
            watermark,
            ceiling,
        });
        newest
            .or_else(|| batch.timed().filter_map(|(_, time)| time.millis()).max())
            .map_or(NO_WATERMARK, |time| {
                time.saturating_sub(millis(self.disorder)).saturating_sub(1)
            })
    }
}

impl fmt::Debug for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventTime")
            .field("extractor", &self.extractor.is_some())
            .field("disorder", &self.disorder)
            .field("idle_timeout", &self.idle_timeout)
            .field("max_future", &self.max_future)
            .finish()
    }
}

/// The latest time that is not far in the future.
pub(crate) fn ceiling(now: i64, max_future: Option<Duration>) -> i64 {
    now.saturating_add(millis(max_future.unwrap_or(Duration::from_secs(3600))))
}

/// A duration in event-time units, saturating.
pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::base::types::Isolation;
    use crate::protocol::record::RecordTime::{self, FarFuture, Late, Missing, OnTime};
    use crate::protocol::record::{BatchEncoder, RecordFields, Stamp};
    use crate::unstable::record::Decoder;

    fn batch(records: &[(i64, &str)]) -> Batch {
        let mut encoder = BatchEncoder::default();
        for (timestamp, value) in records {
            let value = Some(value.as_bytes());
            encoder.append(
                *timestamp,
                &RecordFields {
                    value,
                    ..RecordFields::default()
                },
            );
        }
        let (wire, mut found) = (encoder.seal().to_wire(Stamp::NONE), None);
        Decoder::new(Isolation::ReadCommitted, 1 << 20)
            .decode(wire.into(), Vec::new(), 0..i64::MAX, |batch| {
                found = Some(batch)
            })
            .unwrap();
        found.unwrap()
    }

    fn times(batch: &Batch) -> Vec<RecordTime> {
        batch.timed().map(|(_, time)| time).collect()
    }

    fn parse(_: &TopicPartition, record: Record<'_>) -> Option<i64> {
        str::from_utf8(record.value()?).ok()?.parse().ok()
    }

    #[test]
    fn the_watermark_trails_the_newest_record_by_the_disorder_and_one() {
        let mut batch = batch(&[(900, ""), (50, ""), (51, ""), (-1, "")]);
        let event_time = EventTime::kafka_timestamp().disorder(Duration::from_millis(100));
        assert_eq!(event_time.stamp(&mut batch, 50), 799);
        assert_eq!(times(&batch), [OnTime(900), Late(50), OnTime(51), Missing]);
    }

    #[test]
    fn a_far_future_time_is_flagged_and_moves_no_watermark() {
        let far = i64::MAX / 2;
        for event_time in [EventTime::kafka_timestamp(), EventTime::extract(parse)] {
            let mut batch = batch(&[(10, "10"), (far, &far.to_string())]);
            let bounded = event_time.max_future(Duration::from_secs(3600));
            assert_eq!(bounded.stamp(&mut batch, NO_WATERMARK), 9);
            assert_eq!(times(&batch), [OnTime(10), FarFuture(far)]);
        }
    }

    #[test]
    fn extreme_times_and_settings_saturate_and_never_end_time() {
        let stamp = |event_time: EventTime, time: i64| {
            event_time.stamp(&mut batch(&[(0, &time.to_string())]), NO_WATERMARK)
        };
        let unbounded = EventTime::extract(parse).max_future(Duration::MAX);
        assert_eq!(stamp(unbounded, i64::MAX), i64::MAX - 1);
        let endless = EventTime::extract(parse).disorder(Duration::MAX);
        assert_eq!(stamp(endless.max_future(Duration::MAX), -5), NO_WATERMARK);
    }

    #[test]
    fn the_extractor_runs_once_per_record_and_its_times_survive_a_split() {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let event_time = EventTime::extract(move |partition, record| {
            counted.fetch_add(1, Ordering::Relaxed);
            parse(partition, record)
        });
        let mut batch = batch(&[(1, "-7"), (2, "junk"), (3, "-9")]);
        assert_eq!(event_time.stamp(&mut batch, NO_WATERMARK), -8);
        let rest = batch.split_off(1).unwrap();
        assert_eq!(
            (times(&batch), times(&rest)),
            (vec![OnTime(-7)], vec![Missing, OnTime(-9)])
        );
        assert_eq!(calls.load(Ordering::Relaxed), 3);
    }
}
