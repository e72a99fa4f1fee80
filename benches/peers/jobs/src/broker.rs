//! The one Kafka broker, and what a run leaves on its disk.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use handover::Client;
use protocol_tests::Cluster;
use workload::Result;

pub struct Broker {
    pub kafka: Cluster,
    pub client: Client,
}

/// The greatest size seen of each log segment. Engines delete what they have read of their
/// shuffles, so the size of the logs at the end would be less than was written.
#[derive(Default)]
pub struct Segments(HashMap<PathBuf, u64>);

impl Broker {
    pub async fn start() -> Result<Self> {
        let kafka = Cluster::builder().full_jit().start().await;
        let client = Client::connect(kafka.direct_bootstrap()).await?;
        Ok(Self { kafka, client })
    }

    /// Deletes the topics whose names begin with `prefix`.
    pub async fn delete_topics(&self, prefix: &str) -> Result {
        let partitions = self.partitions(prefix)?;
        let topics = BTreeSet::from_iter(partitions.iter().map(|(topic, _)| topic));
        for topic in topics {
            self.kafka.delete_topic(topic).await;
        }
        Ok(())
    }

    /// Each partition's topic and directory.
    fn partitions(&self, prefix: &str) -> Result<Vec<(String, PathBuf)>> {
        let entries = self.kafka.data_dir(1).read_dir()?.flatten();
        let partitions = entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let (topic, number) = name.rsplit_once('-')?;
            let rest = topic.strip_prefix(prefix)?;
            let ours = rest.is_empty() || rest.starts_with('-');
            // A deleted partition's directory ends in a word instead.
            (ours && number.parse::<u32>().is_ok()).then(|| (topic.into(), entry.path()))
        });
        Ok(partitions.collect())
    }
}

impl Segments {
    /// A deleted segment stays for a minute under another ending, so looking more often misses nothing.
    pub fn look(&mut self, broker: &Broker, prefix: &str) -> Result {
        for (_, directory) in broker.partitions(prefix)? {
            for file in directory.read_dir()?.flatten() {
                let name = file.file_name().to_string_lossy().into_owned();
                if let Some((offset, "log" | "log.deleted")) = name.split_once('.')
                    && let Ok(metadata) = file.metadata()
                {
                    let size = self.0.entry(directory.join(offset)).or_default();
                    *size = metadata.len().max(*size);
                }
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().sum()
    }
}
