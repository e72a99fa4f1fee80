//! `handover topic`.

use std::io;

use handover::{Admin, Client, NewTopic};
use serde_json::Value;

use crate::args::Topic;
use crate::console::Exit;
use crate::table::write_listing;

pub async fn run(client: &Client, args: &Topic) -> Result<(), Exit> {
    let admin = Admin::new(client);
    match args {
        Topic::Create {
            topic,
            partitions,
            replication,
            configs,
            ..
        } => {
            let mut new = NewTopic::new(topic);
            if let Some(count) = *partitions {
                new = new.partitions(count);
            }
            if let Some(factor) = *replication {
                new = new.replication(factor);
            }
            for (name, value) in configs {
                new = new.config(name, value);
            }
            admin.create_topic(new).await?;
        }
        Topic::List(listing) => {
            let topics = admin.list_topics().await?;
            let rows = topics.iter().map(|topic| {
                let replicas = topic.partitions().first().map(|it| it.replicas().len());
                [
                    topic.name().into(),
                    topic.partitions().len().into(),
                    replicas.into(),
                    topic.is_internal().into(),
                ]
            });
            let columns = ["topic", "partitions", "replication", "internal"];
            write_listing(&mut io::stdout(), listing.json, columns, rows)?;
        }
        Topic::Describe { topic, listing } => {
            let topic = admin.describe_topic(topic).await?;
            let rows = topic.partitions().iter().map(|partition| {
                [
                    Value::from(topic.name()),
                    partition.id().into(),
                    partition.leader().into(),
                    partition.replicas().into(),
                    partition.in_sync_replicas().into(),
                ]
            });
            let columns = ["topic", "partition", "leader", "replicas", "in_sync"];
            write_listing(&mut io::stdout(), listing.json, columns, rows)?;
        }
        Topic::Alter {
            topic, partitions, ..
        } => drop(admin.add_partitions(topic, *partitions).await?),
        Topic::Delete { topic, .. } => admin.delete_topic(topic).await?,
    }
    Ok(())
}
