//! Noticing that an input has gained partitions.
//!
//! A record that was placed by the new count was written after the topic grew. So one look at the
//! metadata, after reading some records and before committing what came of them, is enough.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::notice::start_again;
use crate::base::error::{Error, Result};
use crate::base::runtime::Task;
use crate::base::types::TopicPartition;
use crate::client::Client;

/// With no records, only a new partition's own could go unnoticed.
const WHEN_QUIET: Duration = Duration::from_secs(5);

/// The last partition of each topic, as a broker has it now. A topic that is missing or forbidden is
/// left out, since its reader reports that.
pub(crate) async fn last_partitions(
    client: &Client,
    topics: &[String],
) -> Result<Vec<TopicPartition>> {
    let topics = Vec::from_iter(topics.iter().map(|topic| Arc::from(&**topic)));
    let found = client.cluster().describe(Some(&topics)).await?;
    let each = found.topics().iter();
    Ok(each
        .filter_map(|topic| topic.topic_partitions().last())
        .collect())
}

/// Why tasks with state cannot go on with an input that has grown, and what to do.
pub(crate) fn keys_have_moved(job: &str) -> String {
    format!(
        "added partitions move keys away from the tasks that hold their state; read the topic through a \
         shuffle, as a typed job does, or from a topic that has placed all its keys alike, and to do \
         either, {}",
        start_again(job)
    )
}

/// The inputs of a job whose state goes by their partitions.
pub(super) struct FixedInputs {
    client: Client,
    job: String,
    topics: Vec<String>,
    count: i32,
    /// When the next look is needed.
    due: Instant,
    look: Option<Task<Result<Vec<TopicPartition>>>>,
}

impl FixedInputs {
    pub fn new(client: &Client, job: &str, topics: &[String], count: i32) -> Self {
        Self {
            client: client.clone(),
            job: job.to_owned(),
            topics: topics.to_vec(),
            count,
            due: Instant::now() + WHEN_QUIET,
            look: None,
        }
    }

    /// A look that began before them says nothing about these records.
    pub fn handle_records(&mut self) {
        (self.due, self.look) = (self.due.min(Instant::now()), None);
    }

    /// Begins a look, if one is needed.
    pub fn ask(&mut self) {
        if self.look.is_none() && self.due <= Instant::now() {
            let (client, topics) = (self.client.clone(), self.topics.clone());
            let look = async move {
                let attempt = || last_partitions(&client, &topics);
                client.cluster().insist(attempt).await
            };
            self.look = Some(self.client.runtime().spawn(look));
        }
    }

    /// Waits out an outage, as the commit would. A second call carries on from a cancelled one.
    pub async fn confirm(&mut self) -> Result<()> {
        let Some(look) = &mut self.look else {
            return Ok(());
        };
        let found = look.await.flatten();
        self.look = None;
        if let Some(last) = found?.iter().find(|last| last.partition() >= self.count) {
            let message = format!(
                "topic `{}` has grown from {} to {} partitions; {}",
                last.topic(),
                self.count,
                last.partition() + 1,
                keys_have_moved(&self.job)
            );
            return Err(Error::config(message).at(last));
        }
        self.due = Instant::now() + WHEN_QUIET;
        Ok(())
    }
}
