//! Carries out the cycle's commits and rewinds. Each runs as a task, so that a poll can be cancelled.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::cycle::{Answer, is_permanent};
use super::positions::Positions;
use crate::actors::group::Offsets;
use crate::actors::produce::{Producer, Topic};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::read::feed::{Feed, Starts};

/// The most that a stock broker allows.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(900);

pub(super) struct Committer {
    pub producer: Producer,
    /// Where positions are written, if they are.
    positions: Option<Topic>,
    /// The transaction timeout as configured, and as it is now.
    timeouts: (Duration, Duration),
    running: Option<Task<Result<Ending>>>,
    /// When the last commit began.
    began: Instant,
}

/// How a task ended, unless it was fatal.
enum Ending {
    /// With the offsets that the member's own commit queue does not know of.
    Committed(Offsets),
    /// Without transactions: the output is written, so the input may be committed.
    Written,
    Flushed,
    Refused(Error),
    /// No transaction is open or in doubt any more.
    Recovered {
        starts: Starts,
        /// Why this member should join afresh.
        fenced: Option<Error>,
        timeout: Duration,
    },
}

impl Committer {
    pub fn new(producer: Producer, positions: Option<Topic>, timeout: Duration) -> Result<Self> {
        let committer = Self {
            producer,
            positions,
            timeouts: (timeout, timeout),
            running: None,
            began: Instant::now(),
        };
        committer.begin().map(|()| committer)
    }

    /// Whether transactions have been given more time than was configured.
    #[inline]
    pub fn is_stretched(&self) -> bool {
        self.timeouts.1 > self.timeouts.0
    }

    pub fn is_dirty(&self, feed: &Feed) -> bool {
        self.producer.has_written() || !feed.progress.offsets(false).is_empty()
    }

    pub fn flush(&mut self, feed: &Feed) {
        let producer = self.producer.clone();
        let flush = async move { Ok(ending(producer.flush().await, Ending::Flushed)) };
        self.running = Some(feed.client().runtime().spawn(flush));
    }

    /// Starts a commit, unless the answer is known at once.
    pub fn commit(&mut self, feed: &Feed) -> Option<Answer> {
        let member = match feed.membership() {
            Ok(member) => member,
            Err(why) => return Some(Answer::Refused(why)),
        };
        // A deleted topic takes no offsets, and must not keep the others from being committed.
        let live = |all| {
            let mut offsets = feed.progress.offsets(all);
            offsets.retain(|(tenure, _)| !feed.is_deleted(tenure.partition()));
            offsets
        };
        let mut offsets = live(false);
        if offsets.is_empty() && !self.producer.has_written() {
            // The transaction is still empty, so it serves for the next cycle too.
            return Some(Answer::Committed);
        }
        self.began = Instant::now();
        let (producer, runtime) = (self.producer.clone(), feed.client().runtime());
        if !producer.is_transactional() {
            producer.forget_written();
            let flush = async move { Ok(ending(producer.flush().await, Ending::Written)) };
            self.running = Some(runtime.spawn(flush));
            return None;
        }
        let changed = offsets.iter().filter(|_| self.positions.is_some());
        let records =
            Vec::from_iter(changed.map(|(t, at)| Positions::record(feed, t.partition(), at)));
        // The group fences a former member only through offsets, so output never goes without some.
        if offsets.is_empty() {
            offsets = live(true);
        }
        let positions = self.positions.clone();
        self.running = Some(runtime.spawn(async move {
            let commit = async {
                if let Some(topic) = &positions {
                    Positions::write(topic, &records).await?;
                }
                producer.forget_written();
                if let Some(member) = &member {
                    let offsets = offsets
                        .iter()
                        .map(|(t, at)| (t.partition().clone(), t.stamped(at)));
                    // A failure of the output is not the input's.
                    producer.failure().map_or(Ok(()), Err)?;
                    let sent = producer.send_offsets(member, Vec::from_iter(offsets)).await;
                    sent.map_err(excuse_deleted_input)?;
                }
                producer.commit_transaction().await
            };
            let committed = commit.await;
            Ok(ending(committed, Ending::Committed(offsets)))
        }));
        None
    }

    /// Settles the open transaction, whatever state it is in, and finds out where that leaves the input.
    pub fn abort(&mut self, feed: &Feed, why: Error, needs_more_time: bool) {
        let (producer, starts) = (self.producer.clone(), feed.look_up_starts());
        let (mut backoff, present) = (feed.client().cluster().backoff(), self.timeouts.1);
        let mut timeout = match needs_more_time {
            true => present.max((present * 4).min(LONGEST_TRANSACTION)),
            false => present,
        };
        self.running = Some(feed.client().runtime().spawn(async move {
            producer.forget_written();
            let mut fenced = None;
            if producer.is_transactional() {
                let refusal = producer.abort_transaction().await.err();
                // Under the older protocol, a transaction that timed out looks just like fencing.
                let is_fencing = |refusal: &Error| refusal.kind() == ErrorKind::Fenced;
                fenced = refusal.as_ref().is_some_and(is_fencing).then_some(why);
                while (refusal.is_some() || timeout > present || producer.failure().is_some())
                    && let Err(error) = producer.reinitialise(timeout).await
                {
                    let too_long = error.code() == Some(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
                    if too_long && timeout > present {
                        timeout = present;
                    } else if is_permanent(&error) {
                        return Err(error);
                    }
                    tokio::time::sleep(backoff.failed("abort a transaction", &error)).await;
                }
                backoff.reset();
            } else {
                // Old output must not land behind what is sent for the same input next time.
                let failure = producer.flush().await.err();
                failure.filter(Error::is_fatal).map_or(Ok(()), Err)?;
            }
            let starts = starts.await?;
            Ok(Ending::Recovered {
                starts,
                fenced,
                timeout,
            })
        }));
    }

    /// Waits for the commit or rewind under way, and brings the feed up to date with it.
    pub fn poll_answer(&mut self, feed: &mut Feed, cx: &mut Context<'_>) -> Poll<Answer> {
        while let Some(task) = &mut self.running {
            let ended = ready!(Pin::new(task).poll(cx)).flatten();
            self.running = None;
            let answer = match ended {
                Ok(Ending::Committed(offsets)) => {
                    for (tenure, checkpoint) in offsets {
                        tenure.set_submitted(&checkpoint);
                        tenure.set_committed(checkpoint);
                    }
                    let group = feed.group_id().unwrap_or_default();
                    (feed.client().counters()).record_commit(group, self.began.elapsed());
                    Answer::Committed
                }
                Ok(Ending::Flushed) => return Poll::Ready(Answer::Flushed),
                Ok(Ending::Written) => {
                    let commit = feed.commit(&|_| true);
                    let commit = async {
                        let committed = commit.await.map_err(excuse_deleted_input);
                        Ok(ending(committed, Ending::Committed(Offsets::new())))
                    };
                    self.running = Some(feed.client().runtime().spawn(commit));
                    continue;
                }
                Ok(Ending::Recovered {
                    starts,
                    fenced,
                    timeout,
                }) => {
                    let is_member = !starts.committed.is_empty() && feed.membership().is_ok();
                    if let Some(why) = fenced.filter(|_| is_member) {
                        feed.rejoin(why);
                    }
                    self.timeouts.1 = timeout;
                    feed.rewind_to(starts);
                    Answer::Rewound
                }
                Ok(Ending::Refused(why)) => return Poll::Ready(Answer::Refused(why)),
                Err(error) => return Poll::Ready(Answer::Failed(error)),
            };
            return Poll::Ready(self.begin().map_or_else(Answer::Failed, |()| answer));
        }
        Poll::Pending
    }

    /// A transaction is always open between commits. It costs nothing until it is written to.
    fn begin(&self) -> Result<()> {
        match self.producer.is_transactional() {
            true => self.producer.begin_transaction(),
            false => Ok(()),
        }
    }
}

fn ending(result: Result<()>, success: Ending) -> Ending {
    result.map_or_else(Ending::Refused, |()| success)
}

/// An input topic that has just been deleted is cured by a rewind, after which it has no offsets to
/// commit. The group reports it.
fn excuse_deleted_input(error: Error) -> Error {
    match error.kind() {
        ErrorKind::UnknownTopic => Error::new(ErrorKind::NotAssigned, error.to_string()),
        _ => error,
    }
}
