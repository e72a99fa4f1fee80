//! Read, process and write as one unit: the engine's steps, handed to the application.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::future::poll_fn;
use std::time::{Duration, Instant};

use super::engine::{Engine, EngineSettings, Step, engine_setters};
use crate::actors::fetch::{Event, Hold, WakeupHandle, resolve};
use crate::actors::group::{Topics, not_assigned};
use crate::actors::produce::{Message, OwnedMessage, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Checkpoint, Isolation, Start, TopicPartition};
use crate::client::Client;
use crate::client::cluster::OffsetQuery;

/// A group member and a producer that commit together: each input record affects the output
/// exactly once. It aborts and rewinds by itself after a rebalance, a failure or being fenced.
///
/// ```
/// use handover::{Event, Message, Step, Transformer};
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let mut stage = Transformer::builder(&client, "shout").topics(["words"]).build().await?;
/// let output = stage.topic("loud-words").await?;
/// loop {
///     if let Step::Input(Event::Records(batch)) = stage.poll().await? {
///         for record in &batch {
///             let loud = record.value().unwrap_or_default().to_ascii_uppercase();
///             stage.send(&output, Message::new().value(&loud)).await?;
///         }
///     }
/// }
/// # }
/// ```
///
/// Dropping it commits nothing more.
pub struct Transformer {
    engine: Engine,
    /// Seeks that are not committed yet and that no rewind should undo: from which committed offset, to where.
    seeks: HashMap<TopicPartition, (Option<i64>, i64)>,
    /// The partitions that have delivered records to the open transaction.
    touched: HashSet<TopicPartition>,
}

/// Configures a [`Transformer`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct TransformerBuilder {
    engine: EngineSettings,
}

impl TransformerBuilder {
    /// The topics to read.
    pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.consumer(|consumer| consumer.topics(topics))
    }

    engine_setters!();

    /// Checks the settings and registers the transactional id. The member joins at the first poll.
    ///
    /// # Cancel safety
    /// Cancel safe: nothing has been read or written.
    pub async fn build(self) -> Result<Transformer> {
        let engine = Engine::start(self.engine, None).await?;
        Ok(Transformer {
            engine,
            seeks: HashMap::new(),
            touched: HashSet::new(),
        })
    }
}

impl Transformer {
    /// Starts configuring a transformer that is a member of `group`.
    pub fn builder(client: &Client, group: impl Into<String>) -> TransformerBuilder {
        TransformerBuilder {
            engine: EngineSettings::new(client, group.into()),
        }
    }

    /// The handle for an output topic.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        self.engine.producer().topic(name).await
    }

    /// Waits for the next step. Calling it says that the last step is finished and its output sent.
    ///
    /// A failure that reading the input again would only repeat, such as an oversized record, comes
    /// as an error straight after its [`Step::Rewound`].
    ///
    /// # Cancel safety
    /// Cancel safe. A commit goes on in the background, and nothing can be sent until a later poll
    /// has returned.
    pub async fn poll(&mut self) -> Result<Step> {
        self.engine.hurry_starts();
        let step = poll_fn(|cx| self.engine.poll_step(cx)).await?;
        self.follow_seeks(&step)?;
        Ok(step)
    }

    /// Adds a record to the open transaction. A failure that a rewind cures is not an error here:
    /// the next poll deals with it. One that would only repeat, such as an oversized record, is.
    ///
    /// # Cancel safety
    /// Cancel safe: the record is taken in the step that returns.
    pub async fn send(&mut self, topic: &Topic, message: Message<'_>) -> Result<()> {
        if !topic.belongs_to(self.engine.producer()) {
            return Err(Error::usage(format!(
                "the handle for `{}` is not from this transformer's `topic`",
                topic.name()
            )));
        }
        self.check_open("send")?;
        let traced = message.traced();
        let message = traced.as_ref().map_or(message, OwnedMessage::as_message);
        self.engine.count(message.size());
        let sent = self.engine.send(topic, message).await;
        self.engine.absorb(sent)
    }

    /// Sets the checkpoint, with its metadata, that the next commit stores for an input partition.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> Result<()> {
        self.engine.mark(partition, checkpoint)
    }

    /// What the next commit would store for an input partition.
    pub fn processed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.engine.feed.progress.processed(partition)
    }

    /// What is committed for an input partition, as of its assignment or the last commit or rewind.
    pub fn committed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.engine.feed.progress.committed(partition)
    }

    /// The input partitions held, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.engine.feed.progress.assignment()
    }

    /// The next offset of an input partition to be delivered, once it is known.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.engine.feed.status(partition)?.position
    }

    /// As [`GroupConsumer::lag`](crate::GroupConsumer::lag), for an input partition.
    pub fn lag(&self, partition: &TopicPartition) -> Option<u64> {
        self.engine.feed.lag(partition)
    }

    /// As [`GroupConsumer::lag_unknown_since`](crate::GroupConsumer::lag_unknown_since).
    pub fn lag_unknown_since(&self, partition: &TopicPartition) -> Option<Instant> {
        self.engine.feed.lag_unknown_since(partition)
    }

    /// Stops delivering an input partition until it is resumed or revoked. Commits go on, and a rewind
    /// leaves it paused. False if it is not assigned.
    pub fn pause(&mut self, partition: &TopicPartition) -> bool {
        self.engine.feed.hold(partition, Hold::User, true)
    }

    /// Undoes [`pause`](Self::pause). False if the partition is not assigned.
    pub fn resume(&mut self, partition: &TopicPartition) -> bool {
        self.engine.feed.hold(partition, Hold::User, false)
    }

    /// Moves an input partition, and returns its new offset. The next poll commits that together with
    /// the output so far; output is never taken back. An offset outside the log is refused with
    /// [`ErrorKind::OffsetOutOfRange`].
    ///
    /// A rewind keeps the move, unless it goes forward from records whose output the rewind undid.
    /// Those are read again instead, since keeping it would lose them.
    ///
    /// # Cancel safety
    /// Cancel safe: the position moves in the step that returns.
    pub async fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<i64> {
        self.check_open("seek")?;
        let feed = &self.engine.feed;
        if !self.assignment().contains(partition) {
            return Err(not_assigned(partition));
        }
        let (settings, one) = (feed.settings().clone(), vec![partition.clone()]);
        let offset = resolve(feed.client(), settings, one, to).await?[partition];
        if matches!(to, Start::Offset(_)) {
            check_in_log(feed.client(), partition, offset).await?;
        }
        let committed = self.committed(partition).map(|at| at.offset());
        let start = self.seeks.get(partition).map(|(_, to)| *to).or(committed);
        let untouched = !self.touched.contains(partition);
        self.jump(partition, offset)?;
        if untouched || start >= Some(offset) {
            self.seeks.insert(partition.clone(), (committed, offset));
        }
        Ok(offset)
    }

    /// As [`GroupConsumer::subscribe`](crate::GroupConsumer::subscribe).
    pub fn subscribe(&mut self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        Topics::new(topics, None).map(|topics| self.engine.feed.subscribe(topics))
    }

    /// As [`GroupConsumer::subscribe_pattern`](crate::GroupConsumer::subscribe_pattern).
    pub fn subscribe_pattern(&mut self, pattern: &str) -> Result<()> {
        Topics::new([""; 0], Some(pattern)).map(|topics| self.engine.feed.subscribe(topics))
    }

    /// Makes the next poll return [`Step::Committing`] without waiting for the interval.
    pub fn commit_soon(&mut self) {
        self.engine.commit_soon();
    }

    /// Makes the next poll abandon the work since the last commit, and return [`Step::Rewound`].
    pub fn abort(&mut self) {
        self.engine.abandon();
    }

    /// A handle with which any thread can end a poll. A commit that is under way goes on, as
    /// it does when a poll is cancelled.
    pub fn wakeup_handle(&self) -> WakeupHandle {
        self.engine.feed.wakeup_handle()
    }

    /// Commits what is finished and leaves the group. After an error, the next owner redoes what was
    /// not committed.
    ///
    /// A batch, a watermark, `Committing` or `Revoking` from the last poll is not finished, since its
    /// handler may have failed. The open transaction is then aborted, and the next owner redoes it. To
    /// have a batch count, [`mark`](Self::mark) it after its last `send`.
    ///
    /// # Cancel safety
    /// If cancelled, the last commit happens wholly or not at all, and the member leaves.
    pub async fn close(self, timeout: Duration) -> Result<()> {
        self.engine.close(&mut (), timeout).await
    }

    #[inline]
    fn check_open(&self, action: &str) -> Result<()> {
        match self.engine.cycle().takes_output() {
            true => Ok(()),
            false => Err(Error::usage(format!(
                "cannot {action}: an interrupted poll is still committing; poll again first"
            ))),
        }
    }

    fn jump(&mut self, partition: &TopicPartition, offset: i64) -> Result<()> {
        self.engine.mark(partition, Checkpoint::new(offset))?;
        self.engine.commit_soon();
        self.engine.feed.seek(partition, Start::Offset(offset))
    }

    fn follow_seeks(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Input(Event::Records(batch)) => {
                self.touched.insert(batch.partition().clone());
            }
            Step::Committed => {
                self.touched.clear();
                self.seeks.clear();
            }
            Step::Rewound(_) => {
                self.touched.clear();
                let held = self.assignment();
                for (partition, (from, to)) in std::mem::take(&mut self.seeks) {
                    // Another offset means that a commit whose answer was lost went through.
                    let committed = self.committed(&partition).map(|at| at.offset());
                    if committed == from && held.contains(&partition) {
                        self.jump(&partition, to)?;
                        self.seeks.insert(partition, (from, to));
                    }
                }
            }
            Step::Input(Event::Lost(gone)) => self.seeks.retain(|p, _| !gone.contains(p)),
            _ => {}
        }
        Ok(())
    }
}

/// An offset outside the log would be committed, and `offset_reset` would then repeat or skip all the input.
async fn check_in_log(client: &Client, partition: &TopicPartition, offset: i64) -> Result<()> {
    let find = |query| {
        let query = [(partition.clone(), query)];
        client
            .cluster()
            .list_offsets(query, Isolation::ReadUncommitted)
    };
    let (first, end) = tokio::try_join!(find(OffsetQuery::Earliest), find(OffsetQuery::Latest))?;
    let (first, end) = (first[partition], end[partition]);
    if (first..=end).contains(&offset) {
        return Ok(());
    }
    let message = format!(
        "cannot seek to offset {offset} of {partition}: its log runs from {first} to {end}; \
         choose an offset in that range, `Start::Earliest` or `Start::Latest`"
    );
    Err(Error::new(ErrorKind::OffsetOutOfRange, message).at_offset(partition, offset))
}

impl fmt::Debug for Transformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformer")
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}
