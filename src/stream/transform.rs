//! Read, process and write as one unit: the engine's steps, handed to the application.

use std::fmt;
use std::future::poll_fn;
use std::time::Duration;

use super::engine::{Engine, EngineSettings, Step, engine_setters};
use crate::actors::fetch::WakeupHandle;
use crate::actors::produce::{Message, Topic};
use crate::base::error::{Error, Result};
use crate::base::types::{Checkpoint, TopicPartition};
use crate::client::Client;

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
/// # handover::unstable::sample::run_group("shout", &["words", "loud-words"], async |c| sample(c.clone()).await);
/// ```
///
/// Dropping it commits nothing more.
pub struct Transformer {
    engine: Engine,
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
        Ok(Transformer { engine })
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
        poll_fn(|cx| self.engine.poll_step(cx)).await
    }

    /// Adds a record to the open transaction. A failure that a rewind cures is not an error here:
    /// the next poll deals with it.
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
        if !self.engine.cycle().takes_output() {
            return Err(Error::usage(
                "cannot send: an interrupted poll is still committing; poll again first",
            ));
        }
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
}

impl fmt::Debug for Transformer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transformer")
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}
