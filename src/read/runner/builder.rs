//! Configuring a runner.

use std::time::Duration;

use super::attempt::{Policy, RetryIf};
use super::dead_letters::DeadLetters;
use super::input::{Input, Queue};
use super::room::Room;
use super::run::Runner;
use super::schedule::Order;
use crate::actors::group::Topics;
use crate::actors::produce::Producer;
use crate::actors::share::ShareReader;
use crate::base::error::{Error, Result};
use crate::base::types::Stop;
use crate::client::Client;
use crate::config::{FOR_EVER, GroupSettings};
use crate::read::consumer::{GroupConsumer, GroupConsumerBuilder, Overrides, ShareConsumer};

/// Configures a [`Runner`]. It starts from the client's properties, if it was given any.
#[derive(Clone, Debug)]
#[must_use]
pub struct RunnerBuilder {
    consumer: GroupConsumerBuilder,
    concurrency: usize,
    order: Option<Order>,
    is_share_group: bool,
    retries: u32,
    retry_if: RetryIf,
    backoff: (Duration, Duration),
    dead_letters: Option<String>,
}

impl Runner {
    /// Starts configuring a runner that is a member of `group`.
    pub fn builder(client: &Client, group: impl Into<String>) -> RunnerBuilder {
        RunnerBuilder {
            consumer: GroupConsumer::builder(client, group),
            concurrency: 16,
            order: None,
            is_share_group: false,
            retries: 7,
            retry_if: |_| true,
            backoff: (Duration::from_millis(100), Duration::from_secs(10)),
            dead_letters: None,
        }
    }
}

impl RunnerBuilder {
    /// The topics to read.
    pub fn topics(self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.consumer(|consumer| consumer.topics(topics))
    }

    /// Configures the group member. Automatic commits are always on, and `max_unacked` defaults to
    /// 32 records for each handler, and at least 1,024.
    pub fn consumer(
        mut self,
        configure: impl FnOnce(GroupConsumerBuilder) -> GroupConsumerBuilder,
    ) -> Self {
        self.consumer = configure(self.consumer);
        self
    }

    /// Makes the group a share group, as a [`ShareConsumer`] has, so that several runners can work on
    /// one partition. A record is accepted when it is handled or is a dead letter.
    ///
    /// Of the [`consumer`](Self::consumer)'s settings it takes those that a [`ShareConsumer`] has,
    /// and `drain_timeout` and `max_unacked`.
    pub fn share_group(mut self) -> Self {
        self.is_share_group = true;
        self
    }

    /// How many calls of the handler may be under way. Default 16, and at least 1.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers.max(1);
        self
    }

    /// Default [`Order::Key`]. A share group keeps no order, and takes only [`Order::Unordered`].
    pub fn order(mut self, order: Order) -> Self {
        self.order = Some(order);
        self
    }

    /// How often a record is tried again after its first failure. Default 7; `u32::MAX` never gives up.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Says which of the handler's errors are worth another attempt. After any other, the attempt was
    /// the record's last. By default all are.
    ///
    /// ```
    /// # fn sample(runner: handover::RunnerBuilder) -> handover::RunnerBuilder {
    /// runner.retry_if(|error| !error.is::<std::str::Utf8Error>())
    /// # }
    /// ```
    pub fn retry_if(mut self, may_pass: fn(&(dyn std::error::Error + 'static)) -> bool) -> Self {
        self.retry_if = may_pass;
        self
    }

    /// The pause before the first retry, which doubles up to `max`. Default 100 ms and 10 s. Each
    /// pause is shortened at random by up to a quarter.
    pub fn retry_backoff(mut self, first: Duration, max: Duration) -> Self {
        self.backoff = (first, max.max(first));
        self
    }

    /// The topic for records whose last attempt failed. It must exist. Without one, such a record
    /// ends [`run`](Runner::run) with an error.
    pub fn dead_letters(mut self, topic: impl Into<String>) -> Self {
        self.dead_letters = Some(topic.into());
        self
    }

    /// Checks the settings. The member joins its group in [`run`](Runner::run).
    pub fn build(self) -> Result<Runner> {
        let mut consumer = self.consumer.auto_commit(true).explicit_marks(false);
        // librdkafka's way to turn the timer off, for an application that commits by hand. A runner's cannot.
        if consumer.group.auto_commit_interval >= FOR_EVER {
            consumer.group.auto_commit_interval = GroupSettings::default().auto_commit_interval;
        }
        let client = consumer.client.clone();
        let topics = Topics::new(&consumer.topics, consumer.pattern.as_deref())?;
        let dead_letters = match self.dead_letters {
            Some(topic) if topics.covers(&topic) => {
                return Err(Error::config(format!(
                    "the runner would read its own dead letters from `{topic}`; name another topic"
                )));
            }
            Some(topic) => Some(DeadLetters {
                producer: {
                    // Whatever could be read can be a dead letter, if that topic takes it.
                    let producer = Producer::builder(&client).for_internal_use();
                    producer.max_request_bytes(usize::MAX).build()?
                },
                client: client.clone(),
                topic,
            }),
            None => None,
        };
        let enough = self.concurrency.saturating_mul(32).max(1024);
        let max_unacked = *consumer.max_unacked.get_or_insert(enough);
        let (drain_timeout, max_bytes) =
            (consumer.group.drain_timeout, consumer.settings.buffer_bytes);
        let (input, order) = if self.is_share_group {
            let queue = Queue {
                reader: share_reader(consumer, self.order)?,
                concurrency: self.concurrency,
                max_records: max_unacked,
                max_bytes,
                records: 0,
                bytes: 0,
            };
            (Input::Queue(Box::new(queue)), Order::Unordered)
        } else {
            let feed = consumer.build_feed(Overrides {
                whole_batches: true,
                lists_finished: true,
                ..Overrides::default()
            })?;
            (
                Input::Group(Box::new(feed), Room::new(max_unacked, max_bytes)),
                Order::Key,
            )
        };
        Ok(Runner {
            input,
            drain_timeout,
            concurrency: self.concurrency,
            order: self.order.unwrap_or(order),
            policy: Policy {
                retries: self.retries,
                retry_if: self.retry_if,
                backoff: self.backoff,
                dead_letters,
            },
        })
    }
}

fn share_reader(member: GroupConsumerBuilder, order: Option<Order>) -> Result<ShareReader> {
    // Records that waited behind a stuck one would also use up their attempts with it, unseen.
    if order.is_some_and(|order| order != Order::Unordered) {
        return Err(Error::config(
            "a share group keeps no order; leave `order` out, or use a consumer group",
        ));
    }
    if member.stop != Stop::Never {
        return Err(Error::config(
            "a share group has no position at which to `stop`; end the run with its wakeup handle",
        ));
    }
    let mut builder = ShareConsumer::builder(&member.client, member.group_id)
        .topics(member.topics)
        .max_poll_interval(member.group.max_poll_interval);
    builder.settings = member.settings;
    // Whatever it holds is in a call or waits for a retry, and to give that up would cost an attempt.
    (member.pattern.into_iter())
        .fold(builder, |builder, pattern| builder.pattern(pattern))
        .build_reader(Duration::MAX)
}
