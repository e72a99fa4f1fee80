//! Configuring an aligner that spans processes.

use std::time::Duration;

use super::aligner::Aligner;
use super::board::{Board, LONGEST_TIMEOUT};
use super::peers::Rules;
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::Client;
use crate::read::time::millis;

/// Configures an [`Aligner`] that spans processes.
#[derive(Clone, Debug)]
#[must_use]
pub struct AlignerBuilder {
    client: Client,
    topic: String,
    max_drift: Duration,
    rules: Rules,
    replication: Option<i16>,
}

impl Aligner {
    /// Starts configuring an aligner that also keeps pace with every other process that names the same
    /// `topic`. That topic is the board, to which each reports its slowest partition.
    pub fn builder(
        client: &Client,
        topic: impl Into<String>,
        max_drift: Duration,
    ) -> AlignerBuilder {
        let rules = Rules {
            member: format!("process-{}-{:08x}", std::process::id(), fastrand::u32(..)),
            drift: millis(max_drift),
            report_interval: Duration::from_secs(1),
            peer_timeout: Duration::from_secs(10),
            expected_members: 1,
        };
        AlignerBuilder {
            client: client.clone(),
            topic: topic.into(),
            max_drift,
            rules,
            replication: None,
        }
    }
}

impl AlignerBuilder {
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

    /// For the topic, if it has to be created. `None` leaves it to the broker.
    pub(crate) fn replication(mut self, factor: Option<i16>) -> Self {
        self.replication = factor;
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
        client.cluster().contacted().await;
        let limit = client.settings().client.api_timeout;
        let mut aligner = Aligner::new(self.max_drift);
        let join = Board::join(
            self.client,
            self.topic,
            self.replication,
            self.rules,
            aligner.table.clone(),
        );
        let joined = client.runtime().timeout(limit, join).await;
        let timed_out = || Error::new(ErrorKind::Timeout, format!("no answer within {limit:?}"));
        let board = joined
            .unwrap_or_else(|| Err(timed_out()))
            .map_err(|error| {
                error.context(format_args!("could not join the alignment board `{topic}`"))
            })?;
        aligner.board = Some(board);
        Ok(aligner)
    }
}
