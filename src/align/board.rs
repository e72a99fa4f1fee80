//! Alignment across processes: each writes its own standing to one partition, and tails it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::aligner::Aligner;
use super::peers::{Peers, Rules};
use super::report::{Report, Standing};
use super::table::Table;
use crate::admin::{Admin, NewTopic};
use crate::client::Client;
use crate::config::{ConsumerSettings, ProducerSettings};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Assignment, Event, Reader};
use crate::produce::{Message, Producer, Topic};
use crate::record::Batch;
use crate::time::millis;
use crate::types::{Isolation, Start, Stop, TopicPartition};

const TIMESTAMP_TYPE: &str = "message.timestamp.type";
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// Where the board's driver answers a request to leave.
type Farewell = oneshot::Sender<Result<()>>;
type Sending = Pin<Box<dyn Future<Output = Result<i64>> + Send>>;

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
    pub(super) fn new(client: &Client, topic: String, max_drift: Duration) -> Self {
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

fn wrong_timestamp_type() -> Error {
    Error::config(format!(
        "the topic must have {TIMESTAMP_TYPE}=LogAppendTime; name a new one for the board"
    ))
}

/// Keeps the driver running. When the last clone goes, the driver takes its leave in the background.
#[derive(Clone)]
pub(super) struct Board {
    client: Client,
    leave: mpsc::UnboundedSender<Farewell>,
}

impl Board {
    pub async fn leave(self, timeout: Duration) -> Result<()> {
        let (farewell, left) = oneshot::channel();
        // Either half fails only if another clone has left already.
        let _ = self.leave.send(farewell);
        match self.client.runtime().timeout(timeout, left).await {
            Some(left) => left.unwrap_or(Ok(())),
            None => Err(Error::new(
                ErrorKind::Timeout,
                format!(
                    "could not leave the alignment board within {timeout:?}; peers will expire this member"
                ),
            )),
        }
    }
}

struct Driver {
    topic: Topic,
    reader: Reader,
    table: Arc<Mutex<Table>>,
    peers: Peers,
    rules: Rules,
}

impl Driver {
    async fn run(mut self, mut leaving: mpsc::UnboundedReceiver<Farewell>) {
        // One report at a time: what changes meanwhile goes into the next.
        let mut sending: Option<Sending> = None;
        let farewell = loop {
            self.share_view();
            let (local, now) = (self.table.lock().local().clone(), Instant::now());
            if sending.is_none() && self.peers.is_due(&local, now) {
                sending = Some(self.send(local));
            }
            let (reported, due) = self.peers.last_report();
            // With a report stuck on its way, the timer is there to notice that the board is gone.
            let wake = if sending.is_some() {
                now + self.rules.report_interval
            } else {
                due
            };
            let idle = sending.is_none();
            tokio::select! {
                farewell = leaving.recv() => break farewell,
                event = poll_fn(|cx| self.reader.poll_event(cx)) => match event {
                    Ok(Event::Records(batch)) => self.read(&batch),
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!(%error, "could not read the alignment board");
                        if error.is_fatal() {
                            break None;
                        }
                    }
                },
                Some(sent) = async { Some(sending.as_mut()?.await) } => {
                    sending = None;
                    if let Err(error) = sent {
                        tracing::warn!(%error, "could not write to the alignment board");
                    }
                }
                () = poll_fn(|cx| self.table.lock().poll_news(&reported, cx)), if idle => {}
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        };
        Table::change(&self.table, |table| table.view = Default::default());
        drop(sending);
        let left = tokio::time::timeout(self.rules.peer_timeout, self.send(Standing::Left)).await;
        // Past the timeout, peers have expired this member anyway.
        let left = left.map_or(Ok(()), |sent| sent.map(drop));
        farewell.map(|farewell| farewell.send(left));
    }

    /// Resolves to the report's append time.
    fn send(&mut self, standing: Standing) -> Sending {
        let (topic, report) = (
            self.topic.clone(),
            self.peers.report(standing, Instant::now()),
        );
        Box::pin(async move {
            let value = report.encode();
            // The broker replaces the zero, unless the topic has the wrong timestamp type.
            let message = Message::new()
                .partition(0)
                .timestamp(0)
                .key(&report.member)
                .value(&value);
            let appended = topic.send(message).await?.await?.timestamp();
            Some(appended)
                .filter(|time| *time > 0)
                .ok_or_else(wrong_timestamp_type)
        })
    }

    fn read(&mut self, batch: &Batch) {
        let now = Instant::now();
        for record in batch {
            match record.value().map(Report::decode) {
                Some(Ok(report)) => self.peers.handle_report(report, record.timestamp(), now),
                Some(Err(error)) => {
                    tracing::warn!(%error, offset = record.offset(), "skipping a record on the alignment board")
                }
                None => {}
            }
        }
    }

    fn share_view(&mut self) {
        let view = self.peers.view(Instant::now());
        Table::change(&self.table, |table| {
            match (table.view.cut_off, view.cut_off) {
                (false, true) => tracing::warn!(
                    "the alignment board is out of reach; aligning this process alone"
                ),
                (true, false) => tracing::info!("the alignment board is back"),
                _ => {}
            }
            table.view = view;
        });
    }
}
