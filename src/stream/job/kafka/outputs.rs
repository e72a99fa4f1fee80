//! Making sure of a job's sinks and its dead-letter topic.

use crate::actors::admin::{Admin, InternalTopic, NewTopic, TopicConfig};
use crate::base::error::{ErrorKind, Result};
use crate::client::Client;
use crate::stream::job::run::{BadRecords, Rules};

/// Creates those that are missing, and finds out what each can take.
pub(super) async fn prepare(
    client: &Client,
    rules: &mut Rules,
    replication: Option<i16>,
    is_compressed: bool,
) -> Result<()> {
    let admin = Admin::new(client);
    for sink in &mut rules.sinks {
        let mut topic = replication
            .into_iter()
            .fold(NewTopic::new(&sink.topic), NewTopic::replication);
        if sink.is_table {
            topic = topic.config("cleanup.policy", "compact");
        }
        admin.ensure_topic(topic).await?;
        let config = match admin.topic_config(&sink.topic).await {
            Err(error) if error.kind() == ErrorKind::Authorization => continue,
            config => config?,
        };
        sink.takes_event_time = takes_event_time(&config);
        let largest = config.get("max.message.bytes").filter(|_| !is_compressed);
        sink.largest = largest.and_then(|bytes| bytes.parse().ok());
    }
    if let BadRecords::DeadLetters(topic) = &rules.bad_records {
        let topic = InternalTopic::new("dead-letter topic", topic, replication);
        topic
            .roomy()
            .unchecked_if_forbidden()
            .ensure(client)
            .await?;
    }
    Ok(())
}

/// A topic that deletes by age would drop a backfill's results as soon as they were written.
fn takes_event_time(config: &TopicConfig) -> Option<i64> {
    let number = |name| config.get(name).and_then(|value| value.parse::<i64>().ok());
    let limit = |name| {
        number(name)
            .or(number("message.timestamp.difference.max.ms"))
            .unwrap_or(i64::MAX)
    };
    let keeps_all =
        config.get("cleanup.policy") == Some("compact") || number("retention.ms") == Some(-1);
    (keeps_all && limit("message.timestamp.before.max.ms") == i64::MAX)
        .then(|| limit("message.timestamp.after.max.ms"))
}
