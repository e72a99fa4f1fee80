//! Event time and alignment over a fetch loop, for every kind of reader.

use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

use super::aligner::Aligner;
use super::report::Standing;
use super::table::Seat;
use crate::actors::fetch::{Assignment, Event, Hold, Reader};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Checkpoint, Start, TopicPartition};
use crate::read::time::{EventTime, NO_WATERMARK, Quiet, Signal, TimeProgress, Tracker};

#[derive(Clone, Debug, Default)]
pub(crate) struct TimeSettings {
    pub event_time: Option<EventTime>,
    pub aligner: Option<Aligner>,
}

/// Expands, inside a builder's `impl`, to setters for the `TimeSettings` at `self.$path`.
macro_rules! time_setters {
    ($($path:ident).+) => {
        /// Turns on event time: polls also return watermarks, and say when the reader is idle.
        pub fn event_time(mut self, event_time: $crate::read::time::EventTime) -> Self {
            self.$($path).+.event_time = Some(event_time);
            self
        }

        /// Holds partitions that run too far ahead of the slowest under `aligner`. Needs `event_time`.
        pub fn aligner(mut self, aligner: &$crate::read::align::Aligner) -> Self {
            self.$($path).+.aligner = Some(aligner.clone());
            self
        }
    };
}

pub(crate) use time_setters;

/// A [`Reader`] whose events include `Watermark`, `Idle` and `Active`, and whose fast partitions are held.
/// Without event time it adds nothing. It buffers no event, so the reader's positions stay the delivered ones.
pub(crate) struct TimedReader {
    reader: Reader,
    clock: Option<Box<Clock>>,
}

struct Clock {
    event_time: EventTime,
    tracker: Tracker,
    /// The aligner is kept so that its board outlives the application's handle.
    seat: Option<(Seat, Aligner)>,
    /// What to tell the aligner until the reader knows its partitions. Having none is not yet idleness.
    unsettled: Option<Standing>,
    /// The next look at the idle clocks, and the time between looks.
    sweep: Option<(Pin<Box<Sleep>>, Duration)>,
}

impl TimedReader {
    pub fn new(mut reader: Reader, settings: TimeSettings) -> Result<Self> {
        let TimeSettings {
            event_time,
            aligner,
        } = settings;
        if aligner.is_some() {
            if event_time.is_none() {
                return Err(Error::config(
                    "an `aligner` needs `event_time` to be set too",
                ));
            }
            reader.pace();
        }
        let clock = event_time.map(|event_time| {
            let sweep = event_time.idle_timeout.map(|timeout| {
                let gap =
                    (timeout / 4).clamp(Duration::from_millis(10), Duration::from_millis(200));
                (Box::pin(reader.client().runtime().sleep(gap)), gap)
            });
            Box::new(Clock {
                tracker: Tracker::new(event_time.idle_timeout),
                event_time,
                seat: aligner.map(|aligner| (aligner.seat(Standing::Joining), aligner)),
                unsettled: Some(Standing::Joining),
                sweep,
            })
        });
        Ok(Self { reader, clock })
    }

    /// Word of this reader's partitions is sure to come, so the aligner's other readers wait for it.
    pub fn expect_partitions(&mut self) {
        self.change(|clock| clock.unsettled = Some(Standing::Active(NO_WATERMARK, None)));
    }

    /// The reader has been told its partitions, even if there are none.
    pub fn settle(&mut self) {
        self.change(|clock| clock.unsettled = None);
    }

    /// No more partitions will come, so the last `End` is followed by the watermark `i64::MAX`.
    pub fn seal(&mut self) {
        self.change(|clock| clock.tracker.seal());
    }

    /// The partition holds time back from now on, until it delivers or idles.
    pub fn assign(&mut self, partition: TopicPartition, assignment: Assignment) {
        self.change(|clock| {
            clock.unsettled = None;
            clock.tracker.add(&partition);
        });
        self.reader.assign(partition, assignment);
    }

    pub fn remove(&mut self, partition: &TopicPartition) -> bool {
        self.change(|clock| clock.tracker.remove(partition));
        self.reader.remove(partition)
    }

    /// The partition's watermark starts over; the reader's does not fall.
    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        self.reader.seek(partition, to)?;
        self.restore_watermark(partition, NO_WATERMARK);
        Ok(())
    }

    pub fn seek_checkpoint(&mut self, partition: &TopicPartition, to: &Checkpoint) -> Result<()> {
        self.reader.seek_checkpoint(partition, to)?;
        self.restore_watermark(partition, NO_WATERMARK);
        Ok(())
    }

    /// Sets an assigned partition's watermark, up or down, to the one that goes with its position.
    /// False if there is none to set.
    pub fn restore_watermark(&mut self, partition: &TopicPartition, watermark: i64) -> bool {
        let open = self.clock.is_some()
            && self
                .reader
                .status(partition)
                .is_some_and(|status| !status.ended);
        if open {
            self.change(|clock| clock.tracker.restore(partition, watermark));
        }
        open
    }

    /// After a rewind that undid the effects of watermarks, lets the reader's watermark fall and rise again.
    pub fn rewind_watermark(&mut self) {
        self.change(|clock| clock.tracker.rewind());
    }

    /// As of the delivered position. `None` without event time, or if the partition is not assigned.
    pub fn time_progress(&self, partition: &TopicPartition) -> Option<TimeProgress> {
        self.clock.as_ref()?.tracker.get(partition)
    }

    pub fn hold(&mut self, partition: &TopicPartition, reason: Hold, on: bool) -> bool {
        if on {
            self.change(|clock| {
                clock
                    .tracker
                    .handle_status(partition, Quiet::No, Instant::now())
            });
        }
        self.reader.hold(partition, reason, on)
    }

    pub fn flush(&mut self) {
        self.reader.flush();
    }

    pub async fn stop(self) {
        drop(self.clock);
        self.reader.stop().await;
    }

    /// `stop`, within a time limit.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        let client = self.reader.client().clone();
        let stopped = client.runtime().timeout(timeout, self.stop()).await;
        stopped.ok_or_else(|| {
            Error::new(
                ErrorKind::Timeout,
                format!("the fetch loop did not stop within {timeout:?}"),
            )
        })
    }

    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        match &mut self.clock {
            Some(clock) => clock.poll_event(&mut self.reader, cx),
            None => self.reader.poll_event(cx),
        }
    }

    fn change(&mut self, change: impl FnOnce(&mut Clock)) {
        if let Some(clock) = &mut self.clock {
            change(clock);
            clock.publish();
        }
    }
}

/// For looking only: every change must pass through the clock.
impl Deref for TimedReader {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Clock {
    fn poll_event(&mut self, reader: &mut Reader, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        loop {
            // Not the timer's own readiness, which a busy I/O thread would deliver late.
            if self
                .sweep
                .as_ref()
                .is_some_and(|(timer, _)| timer.deadline() <= Instant::now().into())
            {
                self.sweep(reader);
            }
            // The last batch counts only now that the application is done with it.
            let limit = self.publish();
            self.tracker.set_limit(limit);
            while let Some((partition, on)) = self.tracker.poll_hold() {
                reader.hold(&partition, Hold::Align, on);
            }
            if let Some(signal) = self
                .unsettled
                .is_none()
                .then(|| self.tracker.poll_signal())
                .flatten()
            {
                reader.announce_data(signal == Signal::Idle);
                return Poll::Ready(Ok(match signal {
                    Signal::Watermark(watermark) => Event::Watermark(watermark),
                    Signal::Idle => Event::Idle,
                    Signal::Active => Event::Active,
                }));
            }
            match reader.poll_event(cx) {
                // The partition that has data shows lag now, which makes it active.
                Poll::Ready(Ok(Event::Active)) => self.sweep(reader),
                Poll::Ready(event) => return Poll::Ready(event.map(|event| self.observe(event))),
                Poll::Pending => {
                    if let (Some((seat, _)), Some(wanted)) =
                        (&self.seat, self.tracker.next_release())
                    {
                        seat.wake_at(wanted, cx.waker());
                    }
                    if self
                        .sweep
                        .as_mut()
                        .is_none_or(|(timer, _)| timer.as_mut().poll(cx).is_pending())
                    {
                        return Poll::Pending;
                    }
                    self.sweep(reader);
                }
            }
        }
    }

    fn observe(&mut self, mut event: Event) -> Event {
        match &mut event {
            Event::Records(batch) => {
                let watermark = self
                    .event_time
                    .stamp(batch, self.tracker.frontier().emitted());
                // Records with no believable time must not keep a partition from going idle.
                if watermark != NO_WATERMARK {
                    self.tracker.handle_records(batch.partition(), watermark);
                }
            }
            Event::End(partition) => self.tracker.handle_end(partition),
            _ => {}
        }
        event
    }

    fn sweep(&mut self, reader: &Reader) {
        let now = Instant::now();
        for partition in reader.assigned() {
            let Some(status) = reader.status(partition) else {
                continue;
            };
            let quiet = match status.heard_at {
                Some(at) if status.caught_up => Quiet::ConfirmedAt(at),
                Some(_) if !status.held && status.position >= status.high_watermark => {
                    Quiet::Unconfirmed
                }
                _ => Quiet::No,
            };
            self.tracker.handle_status(partition, quiet, now);
        }
        if let Some((timer, gap)) = &mut self.sweep {
            timer.as_mut().reset((now + *gap).into());
        }
    }

    /// Tells the aligner where this reader stands, and returns the limit.
    fn publish(&self) -> i64 {
        let Some((seat, _)) = &self.seat else {
            return i64::MAX;
        };
        seat.update(match self.tracker.frontier().laggard() {
            Some((partition, watermark)) => Standing::Active(watermark, Some(partition.clone())),
            None => self.unsettled.clone().unwrap_or(Standing::Idle),
        })
    }
}
