//! One partition's batches, in order, from their first attempt to their result. No I/O.
//!
//! 1. A batch keeps its stamp over retries, so the broker recognises a duplicate.
//! 2. Batches overlap only once the broker has shown that it knows this producer. Until then it
//!    would take any sequence, and a second batch could overtake a failed first.
//! 3. After any failure, batches go one at a time until every stamped one is resolved.
//! 4. A stamped batch that fails leaves a gap, which only a new epoch closes. Brokers keep epochs per
//!    partition, so outside transactions each partition bumps its own and disturbs no other.
//! 5. A batch that may have been written is never stamped again. If its stamp stops working, its
//!    outcome is unknown.
//! 6. Brokers check records before sequences, so a refusal does not show that an earlier attempt
//!    failed too. What is left of such a batch keeps its first sequence, which the broker takes only
//!    if the whole was never written.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::base::room::enqueue;
use crate::protocol::record::Stamp;

#[cfg(test)]
mod tests;

/// How many of a producer's batches a broker remembers for each partition.
pub(super) const WINDOW: usize = 5;
/// After this long without an acknowledgement, the broker may have forgotten the producer.
const TRUST: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Plain,
    Idempotent,
    Transactional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ProducerEpoch {
    pub id: i64,
    pub epoch: i16,
}

impl ProducerEpoch {
    /// This or a later epoch, under which a partition that has written as `used` may start from
    /// zero. `None` if that takes a new producer id.
    pub fn past(self, used: Self) -> Option<Self> {
        if used.id != self.id {
            return Some(self);
        }
        let epoch = self.epoch.max(used.epoch.checked_add(1)?);
        Some(Self { epoch, ..self })
    }
}

/// Where a partition starts under its first producer id: zero, except in tests.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Origin {
    pub epoch: i16,
    pub sequence: i32,
    /// Whether the sequences of dropped topics are forgotten at once, as if there were too many.
    pub forgetful: bool,
}

/// Sequences count records modulo 2^31.
fn advance(sequence: i32, records: i32) -> i32 {
    sequence.wrapping_add(records) & i32::MAX
}

/// Names one batch of one pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ticket(u64);

/// A batch that will not be tried again.
#[derive(Debug)]
pub(super) struct Lost<T> {
    pub batch: T,
    pub maybe_written: bool,
}

#[derive(Debug)]
struct Entry<T> {
    ticket: Ticket,
    batch: T,
    records: i32,
    sequence: Option<i32>,
    in_flight: bool,
    /// An earlier attempt ended without a definite answer.
    maybe_written: bool,
    /// The broker refused its sequence with nothing ahead of it.
    misplaced: bool,
    /// It has lost records since it was stamped, so a gap follows it.
    shortened: bool,
}

#[derive(Debug)]
pub(super) struct Pipeline<T> {
    mode: Mode,
    queue: VecDeque<Entry<T>>,
    tickets: u64,
    /// Includes batches that expired while they were out.
    in_flight: usize,
    identity: Option<ProducerEpoch>,
    /// The producer id whose epochs this partition has used up.
    spent: Option<i64>,
    origin: Origin,
    next_sequence: i32,
    gap: bool,
    trusted_since: Option<Instant>,
}

impl<T> Pipeline<T> {
    pub fn new(mode: Mode, origin: Origin) -> Self {
        Self {
            mode,
            queue: VecDeque::new(),
            tickets: 0,
            in_flight: 0,
            identity: None,
            spent: None,
            origin,
            next_sequence: 0,
            gap: false,
            trusted_since: None,
        }
    }

    pub fn push(&mut self, records: i32, batch: T) -> Ticket {
        let ticket = self.ticket();
        let entry = Entry {
            ticket,
            batch,
            records,
            sequence: None,
            in_flight: false,
            maybe_written: false,
            misplaced: false,
            shortened: false,
        };
        enqueue(&mut self.queue, entry);
        ticket
    }

    pub fn oldest(&self) -> Option<&T> {
        self.queue.front().map(|entry| &entry.batch)
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        let at = self.position(ticket)?;
        Some(&mut self.queue[at].batch)
    }

    /// Whether it has no batch, and awaits no reply.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.in_flight == 0
    }

    /// What it has written under, if anything. A producer id that is used up has the last epoch.
    pub fn last_identity(&self) -> Option<ProducerEpoch> {
        let epoch = i16::MAX;
        let spent = self.spent.map(|id| ProducerEpoch { id, epoch });
        self.identity.or(spent)
    }

    pub fn needs_identity(&self) -> bool {
        self.mode != Mode::Plain && self.identity.is_none()
    }

    /// Writes under `identity` from now on; nothing may be stamped. False if this partition has
    /// used that producer id up.
    pub fn adopt(&mut self, identity: ProducerEpoch) -> bool {
        if self.spent == Some(identity.id) {
            return false;
        }
        if self.identity != Some(identity) {
            let origin = std::mem::take(&mut self.origin);
            let epoch = identity.epoch.max(origin.epoch);
            self.identity = Some(ProducerEpoch { epoch, ..identity });
            self.next_sequence = origin.sequence;
        }
        (self.gap, self.trusted_since) = (false, None);
        true
    }

    /// The leader changed, and has yet to show that it knows this producer.
    pub fn distrust(&mut self) {
        self.trusted_since = None;
    }

    /// The topic was re-created, so its log has never seen our sequence.
    pub fn start_over(&mut self) {
        self.distrust();
        self.gap |= self.mode == Mode::Idempotent && self.identity.is_some();
    }

    /// Closes a gap once nothing more can be learned under the old epoch. Call it until `None`
    /// before each `launch`; it returns the batches whose outcome stays unknown.
    pub fn mend(&mut self) -> Option<Lost<T>> {
        let worth_asking = |head: &Entry<T>| head.maybe_written && !head.misplaced;
        if !self.gap
            || self.mode != Mode::Idempotent
            || self.in_flight > 0
            || self.queue.front().is_some_and(worth_asking)
        {
            return None;
        }
        if let Some(at) = self.queue.iter().rposition(|entry| entry.maybe_written) {
            return self.remove(at);
        }
        for entry in &mut self.queue {
            (entry.sequence, entry.misplaced, entry.shortened) = (None, false, false);
        }
        let old = self.identity.take()?;
        match old.epoch.checked_add(1) {
            Some(epoch) => self.identity = Some(ProducerEpoch { epoch, ..old }),
            None => self.spent = Some(old.id),
        }
        (self.next_sequence, self.gap, self.trusted_since) = (0, false, None);
        None
    }

    /// The batch that would be launched next.
    pub fn waiting(&self) -> Option<&T> {
        self.next_entry().map(|entry| &entry.batch)
    }

    /// Whether the waiting batch, or a new one if none waits, may go out now.
    pub fn has_room(&self) -> bool {
        let may_overlap = || {
            self.mode != Mode::Plain
                && self.in_flight < WINDOW
                && self.trusted_since.is_some()
                && !self.gap
        };
        !self.needs_identity() && (self.in_flight == 0 || may_overlap())
    }

    /// Stamps the waiting batch and counts it as in flight. Exactly one of `acknowledge`, `retry`,
    /// `misplace`, `reject`, `shorten` and `split` must follow for its ticket.
    pub fn launch(&mut self, now: Instant) -> Option<(Ticket, Stamp, &T)> {
        if !self.has_room() {
            return None;
        }
        let entry = self.queue.iter_mut().find(|entry| !entry.in_flight)?;
        if self.in_flight == 0 {
            self.trusted_since.take_if(|since| now - *since > TRUST);
        }
        self.in_flight += 1;
        entry.in_flight = true;
        let stamp = self.identity.map_or(Stamp::NONE, |identity| Stamp {
            producer_id: identity.id,
            producer_epoch: identity.epoch,
            base_sequence: *entry.sequence.get_or_insert_with(|| {
                let next = advance(self.next_sequence, entry.records);
                std::mem::replace(&mut self.next_sequence, next)
            }),
            transactional: self.mode == Mode::Transactional,
        });
        Some((entry.ticket, stamp, &entry.batch))
    }

    /// `None` if the batch had expired meanwhile.
    pub fn acknowledge(&mut self, ticket: Ticket, now: Instant) -> Option<T> {
        let at = self.land(ticket)?;
        let entry = self.queue.remove(at)?;
        if entry.shortened {
            // The broker cannot have taken anything from beyond the gap.
            (self.queue.range_mut(at..)).for_each(|later| later.maybe_written = false);
        }
        // New batches must not push one that awaits a retry out of the broker's window.
        let none_to_retry = self.next_entry().is_none_or(|next| next.sequence.is_none());
        self.trusted_since = (at == 0 && none_to_retry).then_some(now);
        Some(entry.batch)
    }

    pub fn retry(&mut self, ticket: Ticket, maybe_written: bool) {
        self.distrust();
        if let Some(at) = self.land(ticket) {
            self.queue[at].maybe_written |= maybe_written;
        }
    }

    /// The broker refused the sequence. Behind an unresolved batch that is only to be expected.
    /// Otherwise it takes a new epoch, which a transaction cannot have, so there the batch is lost.
    pub fn misplace(&mut self, ticket: Ticket) -> Option<Lost<T>> {
        self.distrust();
        if self.land(ticket)? > 0 {
            return None;
        }
        if self.mode != Mode::Idempotent {
            return self.remove(0);
        }
        (self.gap, self.queue[0].misplaced) = (true, true);
        None
    }

    pub fn reject(&mut self, ticket: Ticket) -> Option<Lost<T>> {
        let at = self.land(ticket)?;
        self.remove(at)
    }

    /// Replaces a batch by the `records` of it that the broker did not refuse, and gives it back.
    pub fn shorten(&mut self, ticket: Ticket, records: i32, rest: T) -> Option<Lost<T>> {
        self.distrust();
        let at = self.land(ticket)?;
        let entry = &mut self.queue[at];
        (entry.records, entry.shortened) = (records, entry.sequence.is_some());
        self.gap |= entry.shortened;
        Some(Lost {
            batch: std::mem::replace(&mut entry.batch, rest),
            maybe_written: entry.maybe_written,
        })
    }

    /// Replaces a batch by its two halves, each with its count of records. They
    /// share out its sequences, so the batches behind them stay valid.
    pub fn split(&mut self, ticket: Ticket, halves: [(i32, T); 2]) -> Option<[Ticket; 2]> {
        self.distrust();
        let at = self.land(ticket)?;
        let whole = self.queue.remove(at)?;
        let (mut at, last, mut sequence) = (at, at + 1, whole.sequence);
        Some(halves.map(|(records, batch)| {
            let ticket = self.ticket();
            let half = Entry {
                ticket,
                batch,
                records,
                sequence,
                in_flight: false,
                maybe_written: whole.maybe_written,
                misplaced: false,
                shortened: whole.shortened && at == last,
            };
            self.queue.insert(at, half);
            (at, sequence) = (at + 1, sequence.map(|first| advance(first, records)));
            ticket
        }))
    }

    /// Gives up on the oldest batch, even if it is in flight.
    pub fn expire(&mut self) -> Option<Lost<T>> {
        self.remove(0)
    }

    /// Gives up on the first batch that is not in flight.
    pub fn withdraw(&mut self) -> Option<Lost<T>> {
        self.remove(self.queue.iter().position(|entry| !entry.in_flight)?)
    }

    fn next_entry(&self) -> Option<&Entry<T>> {
        self.queue.iter().find(|entry| !entry.in_flight)
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    fn position(&self, ticket: Ticket) -> Option<usize> {
        self.queue.iter().position(|entry| entry.ticket == ticket)
    }

    fn land(&mut self, ticket: Ticket) -> Option<usize> {
        self.in_flight -= 1;
        let at = self.position(ticket)?;
        self.queue[at].in_flight = false;
        Some(at)
    }

    fn remove(&mut self, at: usize) -> Option<Lost<T>> {
        let entry = self.queue.remove(at)?;
        self.gap |= entry.sequence.is_some();
        Some(Lost {
            batch: entry.batch,
            maybe_written: entry.maybe_written || entry.in_flight,
        })
    }
}
