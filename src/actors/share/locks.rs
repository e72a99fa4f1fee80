//! The records that brokers have locked to this member, and what is to be said of each. No I/O and no clock.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::base::error::{Error, ErrorCode, ErrorKind};
use crate::base::types::TopicPartition;

/// A partition of one incarnation of its topic. The order is that of requests.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub topic_id: Uuid,
    pub partition: TopicPartition,
}

impl Place {
    pub fn key(&self) -> (Uuid, i32) {
        (self.topic_id, self.partition.partition())
    }
}

/// What a member can say of an offset, with Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    /// There is no record there.
    Gap = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

impl Word {
    /// Whether the application is done with the record. A lock that ends does what the others do.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Accept | Self::Reject)
    }
}

pub(super) type Span = (Range<i64>, Word);
/// What one request says, in order of offset.
pub(super) type Words = BTreeMap<Place, Vec<Span>>;
pub(super) type GrantId = u64;

/// Records that the application was done with, and that may be delivered again.
#[derive(Debug)]
pub(super) struct Loss {
    pub partition: TopicPartition,
    pub offsets: Range<i64>,
    pub cause: Error,
}

/// When a lock began, and how long it lasts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term {
    pub began: Instant,
    pub lasts: Duration,
}

impl Term {
    /// A broker starts a lock just before it replies, however long it has held the request.
    pub fn new(millis: i32, sent: Instant, received: Instant) -> Self {
        let lasts = Duration::from_millis(millis.max(0) as u64);
        let began = sent + (received - sent).saturating_sub(lasts / 10);
        Self { began, lasts }
    }

    fn ends(&self) -> Instant {
        self.began + self.lasts
    }
}

/// One run of offsets that a broker has locked. Each is open, due, sent or done with.
struct Grant {
    place: Place,
    broker: i32,
    offsets: Range<i64>,
    /// The end of each run that the application has not settled, by its start.
    open: BTreeMap<i64, i64>,
    /// With the number of the first settlement among them.
    due: Option<(u64, Vec<Span>)>,
    sent: Option<(u64, Vec<Span>)>,
    term: Term,
    /// When the application last settled or renewed any of it, or else when it arrived.
    touched: Instant,
    renewal: Renewal,
    /// Why the lock is gone. The grant stays until all of it is settled, to report what is lost.
    lost: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Renewal {
    Possible,
    Asked,
    Impossible,
}

pub(super) struct Locks {
    max_hold: Duration,
    grants: BTreeMap<GrantId, Grant>,
    last_grant: GrantId,
    settlements: u64,
    pub losses: VecDeque<Loss>,
}

impl Locks {
    /// Locks are renewed until `max_hold` has passed with no progress.
    pub fn new(max_hold: Duration) -> Self {
        Self {
            max_hold,
            grants: BTreeMap::new(),
            last_grant: 0,
            settlements: 0,
            losses: VecDeque::new(),
        }
    }

    pub fn grant(
        &mut self,
        (place, broker): (&Place, i32),
        offsets: Range<i64>,
        term: Term,
        is_renewable: bool,
    ) -> GrantId {
        // What is said under the old lock must not be taken for a word on the new one.
        let overlaps = |old: &Grant| {
            let unsaid = old.due.iter().flat_map(|(_, due)| due);
            let open = old.open.iter().map(|(start, end)| *start..*end);
            old.offsets.start < offsets.end
                && offsets.start < old.offsets.end
                && old.place == *place
                && (open.chain(unsaid.map(|(run, _)| run.clone())))
                    .any(|run| run.start < offsets.end && offsets.start < run.end)
        };
        self.lose_if(|old| overlaps(old).then(|| lock_ended("the broker has ended its lock")));
        let grant = Grant {
            place: place.clone(),
            broker,
            open: BTreeMap::from([(offsets.start, offsets.end)]),
            offsets,
            due: None,
            sent: None,
            term,
            touched: term.began,
            renewal: match is_renewable {
                true => Renewal::Possible,
                false => Renewal::Impossible,
            },
            lost: None,
        };
        self.last_grant += 1;
        self.grants.insert(self.last_grant, grant);
        self.last_grant
    }

    /// Settles those of `offsets` that are still open, and counts them.
    pub fn settle(&mut self, id: GrantId, offsets: Range<i64>, word: Word, now: Instant) -> usize {
        let Some(grant) = self.grants.get_mut(&id) else {
            return 0;
        };
        let mut count = 0;
        self.settlements += 1;
        while let Some(run) = take_first(&mut grant.open, &offsets) {
            count += (run.end - run.start) as usize;
            grant.touch(now);
            match &grant.lost {
                Some(cause) => report(&mut self.losses, &grant.place, (run, word), cause),
                None => {
                    let (_, due) = (grant.due).get_or_insert((self.settlements, Vec::new()));
                    append(due, (run, word));
                }
            }
        }
        if grant.is_over() {
            self.grants.remove(&id);
        }
        count
    }

    /// Notes that work on a grant goes on.
    pub fn touch(&mut self, id: GrantId, now: Instant) {
        if let Some(grant) = self.grants.get_mut(&id) {
            grant.touch(now);
        }
    }

    /// Releases all that is open, and gives the first of it.
    pub fn release_all(&mut self, now: Instant) -> Option<(TopicPartition, i64)> {
        let first = (self.grants.values())
            .find_map(|grant| Some((grant.place.partition.clone(), *grant.open.keys().next()?)));
        for id in Vec::from_iter(self.grants.keys().copied()) {
            self.settle(id, 0..i64::MAX, Word::Release, now);
        }
        first
    }

    pub fn is_locked(&self, id: GrantId, now: Instant) -> bool {
        (self.grants.get(&id)).is_some_and(|grant| grant.lost.is_none() && now < grant.term.ends())
    }

    /// A mark for [`is_answered`](Self::is_answered).
    pub fn settlements(&self) -> u64 {
        self.settlements
    }

    /// Whether every settlement up to the mark has been confirmed or lost.
    pub fn is_answered(&self, mark: u64) -> bool {
        let waiting = self.grants.values().flat_map(|it| [&it.due, &it.sent]);
        waiting.flatten().all(|(first, _)| *first > mark)
    }

    pub fn is_held_by(&self, broker: i32) -> bool {
        self.held_by(broker).next().is_some()
    }

    /// The term of a broker's newest lock on a record that has no verdict.
    pub fn newest_open(&self, broker: i32) -> Option<Term> {
        let newest = self.held_by(broker).rfind(|grant| !grant.open.is_empty());
        newest.map(|grant| grant.term)
    }

    /// The partitions of which a broker has yet to be told something.
    pub fn due(&self, broker: i32) -> impl Iterator<Item = &Place> {
        let due = self.held_by(broker).filter(|grant| grant.due.is_some());
        due.map(|grant| &grant.place)
    }

    /// All that is due to a broker, which has no other request under way.
    pub fn send(&mut self, broker: i32) -> Words {
        let mut words = Words::new();
        for grant in self.grants.values_mut().filter(|it| it.broker == broker) {
            grant.sent = grant.due.take();
            if let Some((_, sent)) = &grant.sent {
                let spans = words.entry(grant.place.clone()).or_default();
                spans.extend_from_slice(sent);
            }
        }
        in_order(words)
    }

    /// Empty until some lock is a third over. Those that are halfway there go along.
    pub fn renew(&mut self, broker: i32, now: Instant) -> Words {
        let max_hold = self.max_hold;
        let is_ripe = |grant: &Grant, part: u32| {
            (grant.broker, grant.renewal) == (broker, Renewal::Possible)
                && !grant.open.is_empty()
                && grant.lost.is_none()
                && now >= grant.term.began + grant.term.lasts / part
                && now - grant.touched < max_hold
        };
        let mut words = Words::new();
        if self.grants.values().any(|grant| is_ripe(grant, 3)) {
            for grant in self.grants.values_mut().filter(|grant| is_ripe(grant, 6)) {
                grant.renewal = Renewal::Asked;
                let open = grant.open.iter().map(|(a, z)| (*a..*z, Word::Renew));
                words.entry(grant.place.clone()).or_default().extend(open);
            }
        }
        in_order(words)
    }

    /// Takes a broker's answer to its last request. It takes all of a partition's words or none.
    /// Gives the cause if some are to be said again.
    pub fn handle_answer(
        &mut self,
        broker: i32,
        term: Term,
        refusal: impl Fn(&Place) -> Option<Error>,
    ) -> Option<Error> {
        let mut again = None;
        for grant in self.grants.values_mut().filter(|it| it.broker == broker) {
            let (sent, was_renewal) = (grant.sent.take(), grant.renewal == Renewal::Asked);
            if was_renewal {
                grant.renewal = Renewal::Possible;
            } else if sent.is_none() {
                continue;
            }
            let Some(cause) = refusal(&grant.place) else {
                grant.term = if was_renewal { term } else { grant.term };
                continue;
            };
            if cause.is_retriable() && !ends_locks(&cause) {
                again = Some(cause);
                if let Some((first, mut spans)) = sent {
                    spans.extend(grant.due.take().into_iter().flat_map(|(_, due)| due));
                    grant.due = Some((first, spans));
                }
                continue;
            }
            for span in sent.into_iter().flat_map(|(_, spans)| spans) {
                report(&mut self.losses, &grant.place, span, &cause);
            }
            if ends_locks(&cause) {
                grant.lose(cause, &mut self.losses);
            } else if was_renewal {
                // A group may forbid renewals, and its locks are good until they end.
                grant.renewal = Renewal::Impossible;
            }
        }
        self.grants.retain(|_, grant| !grant.is_over());
        again
    }

    /// Gives up the locks that have ended, unless an answer about them is on its way.
    pub fn expire(&mut self, now: Instant) {
        let max_hold = self.max_hold;
        self.lose_if(|grant| {
            let Term { began, lasts } = grant.term;
            let is_asked = grant.sent.is_some() || grant.renewal == Renewal::Asked;
            (now >= began + lasts && !is_asked).then(|| {
                lock_ended(match grant.renewal {
                    Renewal::Impossible => format!(
                        "its lock of {lasts:?} ended and could not be renewed, which takes Kafka 4.2 and the \
                         group's share.renew.acknowledge.enable; raise the group's share.record.lock.duration.ms"
                    ),
                    _ if now - grant.touched >= max_hold => format!(
                        "its lock ended after max_poll_interval ({max_hold:?}) with no progress; raise that, or call `renew`"
                    ),
                    _ => format!("its lock of {lasts:?} ended before the broker could be reached"),
                })
            })
        });
    }

    /// A broker has dropped its session, and with it the locks. `None` is every broker.
    pub fn lose(&mut self, broker: Option<i32>, cause: &Error) {
        let is_hit = |grant: &Grant| broker.is_none_or(|broker| broker == grant.broker);
        self.lose_if(|grant| is_hit(grant).then(|| cause.clone()));
    }

    fn lose_if(&mut self, cause: impl Fn(&Grant) -> Option<Error>) {
        self.grants.retain(|_, grant| {
            if grant.lost.is_none()
                && let Some(cause) = cause(grant)
            {
                grant.lose(cause, &mut self.losses);
            }
            !grant.is_over()
        });
    }

    fn held_by(&self, broker: i32) -> impl DoubleEndedIterator<Item = &Grant> {
        (self.grants.values()).filter(move |grant| grant.broker == broker && grant.lost.is_none())
    }
}

impl Grant {
    fn touch(&mut self, now: Instant) {
        if now < self.term.ends() {
            self.touched = now;
        }
    }

    fn is_over(&self) -> bool {
        self.open.is_empty() && self.due.is_none() && self.sent.is_none()
    }

    fn lose(&mut self, cause: Error, losses: &mut VecDeque<Loss>) {
        let unconfirmed = [self.sent.take(), self.due.take()].into_iter().flatten();
        for span in unconfirmed.flat_map(|(_, spans)| spans) {
            report(losses, &self.place, span, &cause);
        }
        (self.lost, self.renewal) = (Some(cause), Renewal::Impossible);
    }
}

/// Whether the broker has forgotten the partition's locks.
fn ends_locks(refusal: &Error) -> bool {
    matches!(
        refusal.code(),
        Some(
            ErrorCode::NOT_LEADER_OR_FOLLOWER
                | ErrorCode::FENCED_LEADER_EPOCH
                | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID
        )
    )
}

fn lock_ended(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Timeout, why)
}

fn report(losses: &mut VecDeque<Loss>, place: &Place, (offsets, word): Span, cause: &Error) {
    match losses.back_mut() {
        _ if !word.is_final() => {}
        Some(last) if (&last.partition, last.offsets.end) == (&place.partition, offsets.start) => {
            last.offsets.end = offsets.end;
        }
        _ => losses.push_back(Loss {
            partition: place.partition.clone(),
            offsets,
            cause: cause.clone(),
        }),
    }
}

/// Takes out the first run that lies within `offsets`.
fn take_first(runs: &mut BTreeMap<i64, i64>, offsets: &Range<i64>) -> Option<Range<i64>> {
    let around = runs.range(..=offsets.start).next_back();
    let around = around.filter(|(_, end)| **end > offsets.start);
    let (&start, &end) = around.or_else(|| runs.range(offsets.start..).next())?;
    let taken = Some(start.max(offsets.start)..end.min(offsets.end)).filter(|it| !it.is_empty())?;
    runs.remove(&start);
    let rests = [(start, taken.start), (taken.end, end)];
    runs.extend(rests.into_iter().filter(|(start, end)| start < end));
    Some(taken)
}

fn append(spans: &mut Vec<Span>, (offsets, word): Span) {
    match spans.last_mut() {
        Some((last, same)) if (last.end, *same) == (offsets.start, word) => last.end = offsets.end,
        _ => spans.push((offsets, word)),
    }
}

fn in_order(mut words: Words) -> Words {
    for spans in words.values_mut() {
        spans.sort_unstable_by_key(|(offsets, _)| offsets.start);
        for span in std::mem::take(spans) {
            append(spans, span);
        }
    }
    words
}
