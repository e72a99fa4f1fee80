//! The coordinator's side of a source: runs the ledger and its workers.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::time::Sleep;

use super::discovery::Discovery;
use super::ledger::{EnumeratorEvent, Ledger, Listing, Work};
use super::snapshot::{ReaderSnapshot, Snapshot};
use super::split::Split;
use crate::actors::admin::Admin;
use crate::base::error::{Error, Result};
use crate::base::runtime::{Task, after};
use crate::client::backoff::Backoff;

/// The pause after a failure that only a person can mend.
const AFTER_REFUSAL: Duration = Duration::from_secs(10);

enum Answer {
    Listed(Listing),
    Resolved(Vec<Split>),
}

/// Discovers partitions and hands them to readers, for an engine that carries the messages itself.
///
/// Make it with [`SourceBuilder::build_enumerator`](super::SourceBuilder::build_enumerator),
/// [`register`](Self::register) each reader, and keep calling [`poll`](Self::poll).
pub struct Enumerator {
    ledger: Ledger,
    discovery: Arc<Discovery>,
    worker: Option<Task<Result<Answer>>>,
    timer: Pin<Box<Sleep>>,
    backoff: Backoff,
}

impl Enumerator {
    pub(super) fn new(ledger: Ledger, discovery: Discovery) -> Self {
        Self {
            ledger,
            worker: None,
            timer: Box::pin(discovery.client.runtime().sleep(Duration::ZERO)),
            backoff: discovery.client.cluster().backoff(),
            discovery: Arc::new(discovery),
        }
    }

    /// Says that a reader is up. It is sent its splits, or word that it has none, once discovery is done.
    pub fn register(&mut self, reader: usize) -> Result<()> {
        self.ledger.register(reader)
    }

    /// Takes back the splits of a reader that failed, to send again when a fresh one registers in its place.
    ///
    /// They resume from `checkpoint`, the reader's last completed snapshot. Those that it was given
    /// since then start where they did before. Drop any update still on its way to the failed reader.
    pub fn reader_failed(
        &mut self,
        reader: usize,
        checkpoint: Option<&ReaderSnapshot>,
    ) -> Result<()> {
        self.ledger.take_back(reader, checkpoint)
    }

    /// Runs discovery until there is something to pass on.
    ///
    /// # Errors
    /// Failures that waiting can mend are logged and retried. Others, such as a topic that does not exist,
    /// are returned; polling on tries again after ten seconds.
    ///
    /// # Cancel safety
    /// Cancel safe: a discovery under way goes on, and no event is lost.
    pub async fn poll(&mut self) -> Result<EnumeratorEvent> {
        poll_fn(|cx| self.poll_event(cx)).await
    }

    /// Every split, at the offset that it was handed out with. [`Snapshot::merge`] adds the readers' progress.
    pub fn snapshot(&self) -> Snapshot {
        self.ledger.snapshot()
    }

    /// Commits a completed checkpoint's offsets under the `group_id`, so that lag monitors see them.
    /// A restore does not use them, so a failure need not stop the job.
    ///
    /// # Cancel safety
    /// Some or all of the offsets may be committed even so.
    pub fn commit(&self, snapshot: &Snapshot) -> impl Future<Output = Result<()>> + Send + use<> {
        let offsets: Vec<_> = snapshot
            .splits()
            .map(|s| (s.partition.clone(), s.checkpoint()))
            .collect();
        let discovery = self.discovery.clone();
        async move {
            let Some(group) = &discovery.group_id else {
                return Err(Error::config(
                    "to commit offsets, give the source a `group_id`",
                ));
            };
            Admin::new(&discovery.client)
                .set_group_offsets(group, offsets)
                .await
        }
    }

    pub(super) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<EnumeratorEvent>> {
        loop {
            if let Some(event) = self.ledger.poll_event() {
                match &event {
                    EnumeratorEvent::Send { .. } => {}
                    EnumeratorEvent::TopicRemoved(topic) => {
                        tracing::warn!(topic, "a source's topic was deleted")
                    }
                    EnumeratorEvent::TopicRecreated(topic) => {
                        tracing::warn!(topic, "a source's topic was re-created")
                    }
                }
                return Poll::Ready(Ok(event));
            }
            if let Some(worker) = &mut self.worker {
                let answer = ready!(Pin::new(worker).poll(cx));
                self.worker = None;
                if let Err(error) = answer.flatten().and_then(|answer| self.take_in(answer)) {
                    self.retry_after(error)?;
                }
            } else if let Some(work) = self.ledger.poll_work(Instant::now()) {
                self.worker = Some(self.spawn(work));
            } else if let Some(deadline) = self.ledger.deadline() {
                // The timer would overflow on an instant that is centuries away.
                self.timer
                    .as_mut()
                    .reset(deadline.min(after(Duration::MAX)).into());
                ready!(self.timer.as_mut().poll(cx));
            } else {
                return Poll::Pending;
            }
        }
    }

    fn spawn(&self, work: Work) -> Task<Result<Answer>> {
        let discovery = self.discovery.clone();
        self.discovery.client.runtime().spawn(async move {
            Ok(match work {
                Work::List { known } => Answer::Listed(discovery.list(known).await?),
                Work::Resolve { partitions, first } => {
                    Answer::Resolved(discovery.resolve(partitions, first).await?)
                }
            })
        })
    }

    fn take_in(&mut self, answer: Answer) -> Result<()> {
        match answer {
            Answer::Listed(listing) => self.ledger.handle_listing(listing, Instant::now())?,
            Answer::Resolved(splits) => self.ledger.handle_resolved(splits, Instant::now()),
        }
        if self.ledger.deadline().is_some() {
            self.backoff.reset();
        }
        Ok(())
    }

    fn retry_after(&mut self, error: Error) -> Result<()> {
        if error.is_retriable() {
            let pause = self.backoff.failed("discover partitions", &error);
            self.ledger.handle_failure(after(pause));
            return Ok(());
        }
        self.ledger.handle_failure(after(AFTER_REFUSAL));
        Err(error)
    }
}

impl fmt::Debug for Enumerator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enumerator")
            .field("subscription", &self.discovery.subscription)
            .finish_non_exhaustive()
    }
}
