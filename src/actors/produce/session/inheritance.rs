//! Ending what an id's earlier holders left hanging, before it takes the outcome of this one's work.
//!
//! They confirm their own markers if they live long enough. A successor does not know where they
//! wrote, so it looks at each partition before its first write there. By then its own transaction
//! may be open, so it writes the marker itself.

use std::collections::HashSet;
use std::time::Duration;

use super::call::is_ending;
use super::markers::may_skip_markers;
use super::{TxnSession, has_epoch_per_transaction};
use crate::actors::admin::{Admin, ProducerState};
use crate::actors::produce::errand::Enrolment;
use crate::actors::produce::legacy::{Fate, Legacy, fate};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::client::net::Connection;

/// Topics come and go, and a second look at a partition does no harm.
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub(super) struct Inheritance {
    pub legacies: Vec<Legacy>,
    partitions: HashSet<TopicPartition>,
    groups: HashSet<String>,
}

/// Ends the transaction of whoever holds `transactional_id`, and stops them from writing.
/// `timeout` must be a transaction timeout that the broker allows.
pub(crate) async fn fence(
    client: &Client,
    transactional_id: &str,
    timeout: Duration,
) -> Result<Vec<Legacy>> {
    let mut session = TxnSession::new(client, transactional_id, timeout);
    session.take_over().await?;
    Ok(session.into_legacies())
}

/// `None` for an id without a past, and where markers are never skipped.
pub(crate) async fn legacy(client: &Client, transactional_id: &str) -> Result<Option<Legacy>> {
    let session = TxnSession::for_ending(client, transactional_id);
    session.legacy("describe the last transaction").await
}

/// Ends the open transaction of `producer` in `partition`, if one of `legacies` left it.
pub(crate) async fn end_hanging(
    admin: &Admin,
    legacies: &[Legacy],
    partition: &TopicPartition,
    producer: &ProducerState,
) -> Result<()> {
    let (Some(fate), Some(offset)) = (fate(legacies, producer), producer.open_since) else {
        return Ok(());
    };
    let remedy = |verb| {
        let (topic, number) = (partition.topic(), partition.partition());
        format!(
            "`handover transaction {verb} -t {topic}:{number} --start-offset {offset} --hanging`"
        )
    };
    let hangs =
        format!("Kafka left an earlier transaction hanging at offset {offset} of {partition}");
    let (commit, verb) = match fate {
        Fate::Committed => (true, "commit"),
        Fate::Aborted => (false, "abort"),
        Fate::Forgotten => {
            let message = format!(
                "{hangs}, and can no longer tell whether it was committed; end it with {} or with `abort`",
                remedy("commit"),
            );
            let error = Error::new(ErrorKind::TransactionForgotten, message);
            return Err(error.at_offset(partition, offset).fatal());
        }
    };
    tracing::info!(%partition, offset, commit, "ending a transaction that Kafka left hanging");
    let written = admin.write_marker(partition, producer, commit).await;
    written.map_err(|error| match error.kind() {
        ErrorKind::Authorization => (error.context(hangs))
            .advise(format_args!("or have an operator run {}", remedy(verb)))
            .at_offset(partition, offset)
            .fatal(),
        _ => error.context(hangs),
    })
}

impl TxnSession {
    /// Initialises the id, whoever has it now.
    pub async fn take_over(&mut self) -> Result<Enrolment> {
        if self.current.is_none()
            && let Some(legacy) = self.legacy("initialise transactions").await?
            && !self.inheritance.legacies.contains(&legacy.taken())
        {
            self.inheritance.legacies.push(legacy.taken());
        }
        self.initialise(None).await
    }

    pub fn into_legacies(self) -> Vec<Legacy> {
        self.inheritance.legacies
    }

    async fn legacy(&self, action: &str) -> Result<Option<Legacy>> {
        let (mut may_skip, mut epoch_per_transaction) = (false, false);
        let note = |coordinator: &Connection| {
            may_skip = may_skip_markers(coordinator);
            epoch_per_transaction = has_epoch_per_transaction(coordinator);
        };
        match self.describe_noting(action, is_ending, note).await {
            Ok(found) => Ok((found.filter(|_| may_skip))
                .map(|found| Legacy::new(&found, epoch_per_transaction))),
            Err(error) if error.is_retriable() => Err(error),
            // The broker is too old to tell, or will refuse the id's use too, and say why then.
            Err(_) => Ok(None),
        }
    }

    pub(super) async fn clear_partitions(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        if self.inheritance.legacies.is_empty() {
            return Ok(());
        }
        let (admin, inheritance) = (Admin::new(&self.client), &mut self.inheritance);
        let mut new = partitions.to_vec();
        new.retain(|partition| !inheritance.partitions.contains(partition));
        for (partition, producers) in new.iter().zip(admin.describe_producers(&new).await) {
            let producers = match producers {
                Ok(producers) => producers,
                Err(error) if error.is_retriable() => return Err(error),
                // Looking takes Read, which a writer need not have. Any other refusal awaits the write too.
                Err(_) => continue,
            };
            for producer in &producers {
                end_hanging(&admin, &inheritance.legacies, partition, producer).await?;
            }
        }
        if inheritance.partitions.len() >= MOST_REMEMBERED {
            inheritance.partitions.clear();
        }
        inheritance.partitions.extend(new);
        Ok(())
    }

    pub(super) async fn clear_group(&mut self, group: &str) -> Result<()> {
        if !self.inheritance.legacies.is_empty() && !self.inheritance.groups.contains(group) {
            let partition = Admin::new(&self.client).offsets_partition(group).await?;
            self.clear_partitions(partition.as_slice()).await?;
            self.inheritance.groups.insert(group.to_owned());
        }
        Ok(())
    }
}
