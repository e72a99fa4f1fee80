//! Creating a board, and catching up with it.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Board, Driver, LONGEST_TIMEOUT, TIMESTAMP_TYPE};
use crate::actors::admin::InternalTopic;
use crate::actors::fetch::{Assignment, Event, Reader};
use crate::actors::produce::Producer;
use crate::base::error::Result;
use crate::base::types::{Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::config::{ConsumerSettings, ProducerSettings};
use crate::read::align::peers::{Peers, Rules};
use crate::read::align::report::{Report, Standing};
use crate::read::align::table::Table;
use crate::read::time::millis;

fn board_topic(name: &str, replication: Option<i16>) -> InternalTopic {
    InternalTopic::new("alignment board", name, replication)
        .require(
            TIMESTAMP_TYPE,
            "LogAppendTime",
            "peers would not expire by one clock",
        )
        .prefer("cleanup.policy", "compact,delete")
        .prefer("retention.ms", millis(2 * LONGEST_TIMEOUT).to_string())
        .prefer("segment.ms", "600000")
}

impl Board {
    /// Whether a topic of this name exists, and is a board.
    pub async fn exists(client: &Client, topic: &str) -> Result<bool> {
        let telling = [TIMESTAMP_TYPE, "cleanup.policy", "segment.ms"];
        let found = board_topic(topic, None).recognise(client, &telling, |record| {
            Report::decode(record.value().unwrap_or_default()).is_ok()
        });
        Ok(found.await?.is_some())
    }

    pub(in crate::read::align) async fn join(
        client: Client,
        topic: String,
        replication: Option<i16>,
        rules: Rules,
        table: Arc<Mutex<Table>>,
    ) -> Result<Self> {
        // Where we may look first, a topic that was named by mistake is not written to.
        let board = board_topic(&topic, replication).unchecked_if_forbidden();
        board.ensure(&client).await?;
        let mut producer = Producer::builder(&client).ending_when_dropped();
        producer.settings = ProducerSettings {
            linger: Some(Duration::ZERO),
            batch_bytes: Some(1024),
            ..ProducerSettings::default()
        };

        let tail = ConsumerSettings {
            isolation: Isolation::ReadUncommitted,
            buffer_bytes: 1 << 20,
            ..ConsumerSettings::default()
        };
        let mut driver = Driver {
            topic: producer.build()?.topic(&topic).await?,
            reader: Reader::new(&client, tail)?,
            table,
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
        Ok(Self { client, leave })
    }
}
