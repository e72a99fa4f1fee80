//! A feed's event time: its watermarks, its partitions' idleness, and their alignment.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

use super::idle::IdleCheck;
use crate::actors::fetch::{Event, Hold, Reader};
use crate::base::error::{Error, Result};
use crate::read::align::{Aligner, Seat, Standing};
use crate::read::time::{EventTime, NO_WATERMARK, Quiet, Signal, Tracker};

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

/// Adds `Watermark`, `Idle` and `Active` to a reader's events, and holds its fast partitions.
pub(super) struct Clock {
    pub tracker: Tracker,
    event_time: EventTime,
    idle_check: Option<IdleCheck>,
    /// The aligner is kept so that its board outlives the application's handle.
    seat: Option<(Seat, Aligner)>,
    /// What to tell the aligner until the reader knows its partitions. Having none is not yet idleness.
    unsettled: Option<Standing>,
    /// The next look at the idle clocks, and the time between looks.
    sweep: Option<(Pin<Box<Sleep>>, Duration)>,
}

impl Clock {
    /// `None` without event time.
    pub fn new(reader: &mut Reader, settings: TimeSettings) -> Result<Option<Self>> {
        let (event_time, aligner) = match (settings.event_time, settings.aligner) {
            (Some(event_time), aligner) => (event_time, aligner),
            (None, None) => return Ok(None),
            (None, Some(_)) => {
                return Err(Error::config(
                    "an `aligner` needs `event_time` to be set too",
                ));
            }
        };
        if aligner.is_some() {
            reader.pace();
        }
        let sweep = event_time.idle_timeout.map(|timeout| {
            let gap = (timeout / 4).clamp(Duration::from_millis(10), Duration::from_millis(200));
            (Box::pin(reader.client().runtime().sleep(gap)), gap)
        });
        Ok(Some(Self {
            tracker: Tracker::new(event_time.idle_timeout),
            idle_check: sweep.is_some().then(|| IdleCheck::new(reader.client())),
            event_time,
            seat: aligner.map(|aligner| (aligner.seat(Standing::Joining), aligner)),
            unsettled: Some(Standing::Joining),
            sweep,
        }))
    }

    pub fn expect_partitions(&mut self) {
        self.unsettled = Some(Standing::Active(NO_WATERMARK, None));
    }

    pub fn settle(&mut self) {
        self.unsettled = None;
    }

    pub fn stop_idle_checks(&mut self) {
        self.idle_check = None;
    }

    pub fn poll_event(&mut self, reader: &mut Reader, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        loop {
            // Not the timer's own readiness, which a busy I/O thread would deliver late.
            if self
                .sweep
                .as_ref()
                .is_some_and(|(timer, _)| timer.deadline() <= Instant::now().into())
            {
                self.sweep(reader);
            }
            while let Some(check) = &mut self.idle_check
                && let Poll::Ready(ends) = check.poll(cx, || self.tracker.begin_check())?
            {
                self.tracker.handle_ends(&ends);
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
            let quiet = match (status.heard_at, status.position) {
                (Some(at), Some(position)) if status.caught_up => Quiet::ConfirmedAt(at, position),
                (Some(_), _) if !status.held && status.position >= status.high_watermark => {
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
    pub fn publish(&self) -> i64 {
        let Some((seat, _)) = &self.seat else {
            return i64::MAX;
        };
        seat.update(match self.tracker.frontier().laggard() {
            Some((partition, watermark)) => Standing::Active(watermark, Some(partition.clone())),
            None => self.unsettled.clone().unwrap_or(Standing::Idle),
        })
    }
}
