//! The handle that records are sent through.

use std::fmt;
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use super::layout::{TopicState, missing_partition};
use super::message::{Message, SINGLE_HEADERS};
use super::owned::OwnedMessage;
use super::partitioner::{PartitionContext, place};
use super::producer::Producer;
use super::receipt::{BatchOutcome, Delivery, Receipt};
use super::shared::Shared;
use super::tray::{Rejection, Tray};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::protocol::record::BatchHeader;

/// A producer's way into one topic. Cheap to clone, and it keeps the producer alive.
///
/// Records reach a partition in the order in which their sends returned. Once the last handle is
/// dropped and its records are resolved, the producer forgets the topic.
#[derive(Clone)]
pub struct Topic {
    state: Arc<TopicState>,
    /// Dropped after `state`, so that the sweep which it asks for finds this handle gone.
    producer: Tenant,
}

/// A topic handle's hold on its producer.
#[derive(Clone)]
struct Tenant(Producer);

impl Tenant {
    #[inline]
    fn shared(&self) -> &Shared {
        self.0.shared()
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        if self.shared().topics.ask_for_sweep() {
            self.shared().wake.notify_one();
        }
    }
}

impl Producer {
    /// The handle for sending to a topic. It fails if the topic is missing or forbidden. While a
    /// handle is alive the producer follows the topic's metadata, and further calls return at once.
    /// Calls for different topics that run at the same time share their requests.
    ///
    /// A topic counts as missing only after the client's `missing_topic_timeout`, since a broker may
    /// not have heard of a new one yet. For that long after a miss, the next missing topic gets a
    /// twentieth of the wait, unless `auto_create_topics` is on.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn topic(&self, name: &str) -> Result<Topic> {
        let shared = self.shared();
        let state = match shared.topics.get(name, false) {
            Some(state) => state,
            None => Box::pin(self.open(name, false)).await?,
        };
        Ok(self.handle(state))
    }

    /// As [`Topic::send`], for a topic given by name. The first send to a topic waits for its
    /// metadata, which is kept until nothing has been sent there for `metadata_max_age`.
    ///
    /// # Cancel safety
    /// Cancel safe: the record is taken in the same step that returns its receipt.
    pub async fn send(&self, topic: &str, message: Message<'_>) -> Result<Receipt> {
        let topic = match self.shared().topics.get(topic, true) {
            Some(state) => self.handle(state),
            None => Box::pin(self.open_for_a_send(topic)).await?,
        };
        topic.send(message).await
    }

    /// As [`Topic::send_and_wait`], for a topic given by name.
    ///
    /// # Cancel safety
    /// If cancelled, the record may be written even so.
    pub async fn send_and_wait(&self, topic: &str, message: Message<'_>) -> Result<Delivery> {
        self.send(topic, message).await?.await
    }

    async fn open(&self, name: &str, for_a_send: bool) -> Result<Arc<TopicState>> {
        let (shared, what) = (self.shared(), || format!("the metadata of topic `{name}`"));
        let opening = shared.topics.open(&shared.cluster, name, for_a_send);
        let state = shared.block_for(what, opening).await??;
        self.wake_session();
        Ok(state)
    }

    /// A failure here is a failed send. Unlike a service that is starting, a record cannot wait for
    /// the cluster for ever.
    async fn open_for_a_send(&self, name: &str) -> Result<Topic> {
        let (shared, limit) = (self.shared(), self.shared().limits.delivery_timeout);
        shared.inbox.lock().gate.admit()?;
        let opening = self.open(name, true);
        let late = || {
            let message =
                format!("no metadata for topic `{name}` within delivery.timeout.ms ({limit:?})");
            Err(Error::new(ErrorKind::Timeout, message))
        };
        let opened = shared.cluster.runtime().timeout(limit, opening).await;
        let state = opened.unwrap_or_else(late).map_err(|e| shared.fail(e))?;
        Ok(self.handle(state))
    }

    fn handle(&self, state: Arc<TopicState>) -> Topic {
        let producer = Tenant(self.clone());
        Topic { state, producer }
    }
}

impl Topic {
    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// How many partitions the topic has, as of the last metadata refresh.
    #[inline]
    pub fn partition_count(&self) -> i32 {
        self.state.trays().len() as i32
    }

    /// Copies the record into a batch, waiting only if the producer's buffer is full. It is written
    /// in the background: await the receipt, or drop it and [`flush`](Producer::flush) later.
    ///
    /// # Cancel safety
    /// Cancel safe: the record is taken in the same step that returns its receipt.
    #[inline]
    pub fn send<'a>(
        &'a self,
        message: Message<'a>,
    ) -> impl Future<Output = Result<Receipt>> + Send + 'a {
        let traced = message.traced().map(|message| -> SlowSend<'a> {
            Box::pin(async move { self.send_untraced(message.as_message()).await })
        });
        Sending {
            topic: self,
            message,
            slow: traced,
        }
    }

    /// For the crate's own records, which belong to no trace that the application happens to be in.
    #[inline]
    pub(crate) fn send_untraced<'a>(
        &'a self,
        message: Message<'a>,
    ) -> impl Future<Output = Result<Receipt>> + Send + 'a {
        Sending {
            topic: self,
            message,
            slow: None,
        }
    }

    /// Sends a record and waits until it is acknowledged, which takes the linger time and a round
    /// trip. Tasks that do so at the same time share batches; one task with many records should
    /// [`send`](Self::send) them all and wait afterwards.
    ///
    /// # Cancel safety
    /// If cancelled, the record may be written even so.
    pub async fn send_and_wait(&self, message: Message<'_>) -> Result<Delivery> {
        self.send(message).await?.await
    }

    /// As [`send`](Self::send), but a full buffer gives [`ErrorKind::BufferFull`] at once. That is
    /// the one failure that leaves a transaction intact.
    #[inline]
    pub fn try_send(&self, message: Message<'_>) -> Result<Receipt> {
        let traced = message.traced();
        let mut message = traced.as_ref().map_or(message, OwnedMessage::as_message);
        match self.append_if_room(&mut message) {
            Some(receipt) => Ok(receipt),
            None => self.offer(message).map_err(|refusal| self.explain(refusal)),
        }
    }

    pub(crate) fn belongs_to(&self, producer: &Producer) -> bool {
        std::ptr::eq(self.producer.shared(), producer.shared())
    }

    /// The offset of the last record that this producer had acknowledged in `partition`.
    pub(crate) fn last_offset(&self, partition: i32) -> Option<i64> {
        let tray = self.state.trays().get(usize::try_from(partition).ok()?)?;
        Some(tray.last_offset.load(Relaxed)).filter(|offset| *offset >= 0)
    }

    /// The usual case. It also settles the message's partition, so a partitioner is asked only once.
    #[inline(always)]
    fn append_if_room(&self, message: &mut Message<'_>) -> Option<Receipt> {
        let (outcome, index) = self.place_if_room(message)?;
        Some(Receipt::new(
            outcome,
            index,
            message.timestamp.unwrap_or(-1),
        ))
    }

    /// Gives the record's batch and its index there, which fit in two registers, and leaves its time
    /// in the message. No batch has room for an oversized record, so that needs no check here.
    #[inline(never)]
    fn place_if_room(&self, message: &mut Message<'_>) -> Option<(Arc<BatchOutcome>, i32)> {
        let trays = self.state.trays();
        message.partition = self.choose(message, trays.len());
        if !self.producer.shared().is_accepting()
            || message.timestamp.is_some_and(|at| at < -1)
            || message.has_lost_headers()
        {
            return None;
        }
        let number = match message.partition {
            Some(number) => number as usize,
            None => self.state.sticky().load(Relaxed),
        };
        let receipt = trays.get(number)?.append_if_room(message, message.size())?;
        let (outcome, index, timestamp) = receipt.into_parts()?;
        message.timestamp = Some(timestamp);
        Some((outcome, index))
    }

    /// Takes a message whose partition is settled, or says why not.
    #[cold]
    fn offer(&self, message: Message<'_>) -> Result<Receipt, Rejection> {
        let (shared, trays, size) = (self.producer.shared(), self.state.trays(), message.size());
        self.check(&message, size)?;
        match message.partition {
            Some(number) => {
                let tray = trays
                    .get(number as usize)
                    .ok_or(Rejection::NoPartition(number))?;
                tray.append(shared, &message, size, None)
            }
            None => {
                let tray = trays.get(self.state.sticky().load(Relaxed));
                self.move_on(tray.unwrap_or(&trays[0]), &message, size)
            }
        }
    }

    #[inline(always)]
    fn choose(&self, message: &Message<'_>, partition_count: usize) -> Option<i32> {
        let shared = self.producer.shared();
        let custom = || {
            shared.partitioner.as_ref()?.partition(&PartitionContext {
                topic: self.name(),
                key: message.fields.key,
                value: message.fields.value,
                partition_count: partition_count as i32,
            })
        };
        message.partition.or_else(custom).or_else(|| {
            let key = message.fields.key;
            place(shared.settings.key_hash, key, partition_count as u32).map(|n| n as i32)
        })
    }

    /// Keyless records stay with one partition for a batch, then take the next healthy one.
    #[cold]
    fn move_on(
        &self,
        tray: &Arc<Tray>,
        message: &Message<'_>,
        size: usize,
    ) -> Result<Receipt, Rejection> {
        let (shared, trays) = (self.producer.shared(), self.state.trays());
        let last_size = match tray.extend(shared, message, size)? {
            Ok(receipt) => return Ok(receipt),
            Err(last_size) => last_size,
        };
        let first = self.state.rotation.load(Relaxed) % trays.len();
        let mut order = (first..trays.len()).chain(0..first);
        let next = order.find(|n| trays[*n].is_healthy()).unwrap_or(first);
        let receipt = trays[next].append(shared, message, size, Some(last_size))?;
        // Only now: turns lost to a full buffer would skip the same partitions in every round.
        self.state.rotation.store(next + 1, Relaxed);
        self.state.sticky().store(next, Relaxed);
        Ok(receipt)
    }

    #[cold]
    fn check(&self, message: &Message<'_>, size: usize) -> Result<(), Rejection> {
        let (shared, name) = (self.producer.shared(), self.name());
        if !shared.is_accepting() {
            shared.inbox.lock().gate.admit().map_err(Rejection::Shut)?;
        }
        if size > shared.largest_record {
            let limit = shared.limits.record_bytes;
            let setting = match shared.settings.buffer_bytes == Some(limit) {
                true => "buffer_bytes (buffer.memory)",
                false => "max_request_bytes (max.request.size) and the topic's max.message.bytes",
            };
            let message = format!(
                "a record for topic `{name}` is too large: {} bytes with its framing, over the \
                 limit of {limit}; send smaller records, or raise {setting}",
                size + BatchHeader::SIZE,
            );
            return Err(Rejection::Invalid(Error::new(ErrorKind::TooLarge, message)));
        }
        if message.has_lost_headers() {
            return Err(Rejection::Invalid(Error::usage(format!(
                "a record for topic `{name}` was given more than {SINGLE_HEADERS} headers one by \
                 one; pass them to `Message::headers` as a slice"
            ))));
        }
        match message.timestamp {
            Some(millis @ ..-1) => Err(Rejection::Invalid(Error::usage(format!(
                "a record for topic `{name}` has timestamp {millis}, but Kafka's start at 1970"
            )))),
            _ => Ok(()),
        }
    }

    async fn insist(&self, message: Message<'_>) -> Result<Receipt> {
        let shared = self.producer.shared();
        let what = || {
            format!(
                "room in the buffer, or a partition, of topic `{}`",
                self.name()
            )
        };
        let taken = shared.block_for(what, self.wait_for_room(message)).await;
        taken.map_err(|late| shared.fail(late))?
    }

    async fn wait_for_room(&self, message: Message<'_>) -> Result<Receipt> {
        let shared = self.producer.shared();
        let mut looked_up = false;
        loop {
            let freed = shared.pool.freed();
            match self.offer(message) {
                Ok(receipt) => return Ok(receipt),
                Err(Rejection::Full) => freed.await,
                // It may have been added since the last refresh.
                Err(Rejection::NoPartition(number @ 0..)) if !looked_up => {
                    let partition = TopicPartition::new(self.state.name.clone(), number);
                    let found = Box::pin(shared.cluster.require_partition(&partition)).await;
                    found.map_err(|error| shared.fail(error))?;
                    self.state.follow(&shared.cluster);
                    looked_up = true;
                }
                Err(refusal) => return Err(self.explain(refusal)),
            }
        }
    }

    #[cold]
    fn explain(&self, refusal: Rejection) -> Error {
        let shared = self.producer.shared();
        match refusal {
            Rejection::Full => shared.full.clone(),
            Rejection::Shut(error) => error,
            Rejection::Invalid(error) => shared.fail(error),
            Rejection::NoPartition(number) => {
                shared.cluster.refresh();
                let partition = TopicPartition::new(self.state.name.clone(), number);
                shared.fail(missing_partition(&partition, self.state.trays().len()))
            }
        }
    }
}

/// The future of [`Topic::send`]. An `async fn` would move the message once more, and a poll that is
/// not inlined would move the receipt. Reading either back so soon after it was written stalls the
/// processor.
struct Sending<'a> {
    topic: &'a Topic,
    message: Message<'a>,
    slow: Option<SlowSend<'a>>,
}

type SlowSend<'a> = Pin<Box<dyn Future<Output = Result<Receipt>> + Send + 'a>>;

impl Sending<'_> {
    #[cold]
    fn poll_slowly(&mut self, cx: &mut Context<'_>) -> Poll<Result<Receipt>> {
        (self.slow)
            .get_or_insert_with(|| Box::pin(self.topic.insist(self.message)))
            .as_mut()
            .poll(cx)
    }
}

impl Future for Sending<'_> {
    type Output = Result<Receipt>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.slow.is_none()
            && let Some(receipt) = this.topic.append_if_room(&mut this.message)
        {
            return Poll::Ready(Ok(receipt));
        }
        // Taken apart, or both paths would share one place in memory for the result.
        match this.poll_slowly(cx) {
            Poll::Ready(Ok(receipt)) => Poll::Ready(Ok(receipt)),
            Poll::Ready(Err(error)) => Poll::Ready(Err(error)),
            Poll::Pending => Poll::Pending,
        }
    }
}

impl fmt::Debug for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name()).finish()
    }
}
