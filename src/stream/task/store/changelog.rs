//! A store's changelog topic.

use std::sync::Arc;
use std::time::Duration;

use super::directory::StateDir;
use super::engine::Engine;
use crate::actors::admin::{Admin, NewTopic};
use crate::base::error::{Error, Result};
use crate::client::Client;
use crate::client::cluster::Interest;
use crate::stream::task::monitor::Monitor;

/// What the stores of all tasks share.
pub(crate) struct StoreSetup {
    pub client: Client,
    pub kinds: Vec<StoreKind>,
    pub state_dir: Option<StateDir>,
    pub monitor: Monitor,
}

/// One named store, of which each task has its own.
pub(crate) struct StoreKind {
    pub(super) name: String,
    pub(super) changelog: Arc<str>,
    pub(super) engine: Arc<dyn Engine>,
    pub(super) tombstone_retention: Duration,
    _interest: Interest,
}

impl StoreKind {
    /// Creates the changelog, or checks that the one that exists will keep the state.
    pub async fn prepare(
        client: &Client,
        application: &str,
        name: String,
        engine: Arc<dyn Engine>,
        tasks: i32,
        replication: Option<i16>,
    ) -> Result<Self> {
        const STOCK_TOMBSTONE_RETENTION_MS: u64 = 86_400_000;
        let (admin, changelog) = (
            Admin::new(client),
            format!("{application}-{name}-changelog"),
        );
        let mut topic = NewTopic::new(&changelog)
            .partitions(tasks)
            .config("cleanup.policy", "compact");
        if let Some(factor) = replication {
            topic = topic.replication(factor);
        }
        let partitions = admin.ensure_topic(topic).await?.partitions.len();
        if partitions != tasks as usize {
            return Err(Error::config(format!(
                "changelog `{changelog}` has {partitions} partitions and the input has {tasks}; state cannot be repartitioned, so start a new application"
            )));
        }
        let config = admin.topic_config(&changelog).await?;
        if let Some(policy) = config
            .get("cleanup.policy")
            .filter(|policy| policy.trim() != "compact")
        {
            return Err(Error::config(format!(
                "changelog `{changelog}` has cleanup.policy={policy}, which would delete state; set it to compact"
            )));
        }
        let retention = config
            .get("delete.retention.ms")
            .and_then(|ms| ms.parse().ok());
        Ok(Self {
            name,
            engine,
            tombstone_retention: Duration::from_millis(
                retention.unwrap_or(STOCK_TOMBSTONE_RETENTION_MS),
            ),
            _interest: client.cluster().track(&changelog),
            changelog: changelog.into(),
        })
    }
}
