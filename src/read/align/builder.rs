//! Configuring an aligner that spans processes, and joining its board.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::{Board, Driver, TIMESTAMP_TYPE, wrong_timestamp_type};
use crate::actors::admin::{Admin, NewTopic};
use crate::actors::fetch::{Assignment, Event, Reader};
use crate::actors::produce::Producer;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::config::{ConsumerSettings, ProducerSettings};
use crate::read::align::aligner::Aligner;
use crate::read::align::peers::{Peers, Rules};
use crate::read::align::report::Standing;
use crate::read::time::millis;

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Configures an [`Aligner`] that spans processes.
#[derive(Clone, Debug)]
#[must_use]
pub struct AlignerBuilder {
    client: Client,
    topic: String,
    max_drift: Duration,
    rules: Rules,
}

impl AlignerBuilder {
    pub(in crate::read::align) fn new(client: &Client, topic: String, max_drift: Duration) -> Self {
        let rules = Rules {
            member: format!("process-{}-{:08x}", std::process::id(), fastrand::u32(..)),
            drift: millis(max_drift),
            report_interval: Duration::from_secs(1),
            peer_timeout: Duration::from_secs(10),
            expected_members: 1,
        };
        Self {
            client: client.clone(),
            topic,
            max_drift,
            rules,
        }
    }

    /// This process's name, which peers show when it is the laggard. With a name that is unique and
    /// survives restarts, peers need not wait for a crashed predecessor to expire. Default: a random one.
    pub fn member(mut self, member: impl Into<String>) -> Self {
        self.rules.member = member.into();
        self
    }

    /// The longest time between reports. Progress is reported without waiting for it. Default 1 s.
    pub fn report_interval(mut self, interval: Duration) -> Self {
        self.rules.report_interval = interval;
        self
    }

    /// How long a silent peer goes on holding this process back, and how long the board may be out of
    /// reach before it is ignored. From twice the report interval to an hour. Default 10 s.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.rules.peer_timeout = timeout;
        self
    }

    /// Holds this process at the start, for at most the peer timeout, until so many have readers,
    /// itself included. Otherwise the first to start runs ahead alone. Default 1.
    pub fn expected_members(mut self, members: usize) -> Self {
        self.rules.expected_members = members;
        self
    }

    /// Creates the topic if it is missing, joins the board, and reads where the others stand.
    ///
    /// # Errors
    /// If a setting is wrong, if the topic exists without `LogAppendTime`, or if the board cannot be
    /// written and read within the client's API timeout.
    ///
    /// # Cancel safety
    /// The topic may be created even so.
    pub async fn build(self) -> Result<Aligner> {
        let Rules {
            report_interval,
            peer_timeout,
            ..
        } = self.rules;
        if report_interval.is_zero()
            || !(report_interval.saturating_mul(2)..=LONGEST_TIMEOUT).contains(&peer_timeout)
        {
            return Err(Error::config(format!(
                "`report_interval` ({report_interval:?}) must be above zero, and `peer_timeout` \
                 ({peer_timeout:?}) from twice that to an hour"
            )));
        }
        let (client, topic) = (self.client.clone(), self.topic.clone());
        let limit = client.settings().client.api_timeout;
        let joined = client.runtime().timeout(limit, self.join()).await;
        let timed_out = || Error::new(ErrorKind::Timeout, format!("no answer within {limit:?}"));
        (joined.unwrap_or_else(|| Err(timed_out()))).map_err(|error| {
            error.context(format_args!("could not join the alignment board `{topic}`"))
        })
    }

    async fn join(self) -> Result<Aligner> {
        let Self {
            client,
            topic,
            max_drift,
            rules,
        } = self;
        let wanted = NewTopic::new(&topic)
            .partitions(1)
            .config(TIMESTAMP_TYPE, "LogAppendTime")
            .config("cleanup.policy", "compact,delete")
            .config("retention.ms", millis(2 * LONGEST_TIMEOUT).to_string())
            .config("segment.ms", "600000");
        let admin = Admin::new(&client);
        admin.ensure_topic(wanted).await?;
        // Where we may look first, a topic that was named by mistake is not written to.
        if let Ok(config) = admin.topic_config(&topic).await
            && config.get(TIMESTAMP_TYPE) == Some("CreateTime")
        {
            return Err(wrong_timestamp_type());
        }
        let mut producer = Producer::builder(&client);
        producer.settings = ProducerSettings {
            linger: Duration::ZERO,
            batch_bytes: 1024,
            ..ProducerSettings::default()
        };

        let mut aligner = Aligner::new(max_drift);
        let tail = ConsumerSettings {
            isolation: Isolation::ReadUncommitted,
            buffer_bytes: 1 << 20,
            ..ConsumerSettings::default()
        };
        let mut driver = Driver {
            topic: producer.build()?.topic(&topic).await?,
            reader: Reader::new(&client, tail)?,
            table: aligner.table.clone(),
            peers: Peers::new(rules.clone(), fastrand::u64(..), Instant::now()),
            rules,
        };
        // What was written a peer timeout before our first report, by the broker's clock, has expired.
        let appended = driver.send(Standing::Joining).await?;
        let since = Start::Timestamp(appended.saturating_sub(millis(driver.rules.peer_timeout)));
        driver.reader.assign(
            TopicPartition::new(topic, 0),
            Assignment::new(since, Stop::Never),
        );
        while !driver.peers.joined() {
            if let Event::Records(batch) = poll_fn(|cx| driver.reader.poll_event(cx)).await? {
                driver.read(&batch);
            }
        }
        driver.share_view();

        let (leave, leaving) = mpsc::unbounded_channel();
        client.runtime().spawn(driver.run(leaving)).detach();
        aligner.board = Some(Board { client, leave });
        Ok(aligner)
    }
}
