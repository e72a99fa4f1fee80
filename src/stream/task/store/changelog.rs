//! A store's changelog topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use uuid::Uuid;

use super::budget::MemoryBudget;
use super::directory::StateDir;
use super::engine::Engine;
use super::expiry::Expiry;
use super::shelf::Shelf;
use crate::actors::admin::InternalTopic;
use crate::actors::fetch::{Assignment, Replay};
use crate::actors::group::Mailbox;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, Start, Stop, TopicPartition};
use crate::client::Client;
use crate::client::cluster::{Interest, OffsetQuery, TopicMetadata};
use crate::stream::engine;
use crate::stream::task::monitor::Monitor;

const STOCK_TOMBSTONE_RETENTION_MS: u64 = 86_400_000;

/// One store that an application has asked for.
pub(crate) struct StoreSpec {
    pub name: String,
    pub engine: Arc<dyn Engine>,
    pub used: Use,
}

/// What a store holds, which decides how its bytes are laid out.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Plain,
    Expiring(Expiry),
    Timers,
}

impl Use {
    /// As noted with the changelog. The number is the layout's version.
    fn layout(self) -> &'static str {
        match self {
            Self::Plain => "",
            Self::Expiring(_) => "expiring/1",
            Self::Timers => "timers/1",
        }
    }
}

/// The stores that an application has asked for.
pub(crate) struct StorePlan {
    pub stores: Vec<StoreSpec>,
    pub state_dir: Option<StateDir>,
    pub replication: Option<i16>,
    pub budget: MemoryBudget,
    pub mailbox: Arc<Mailbox>,
}

/// What the stores of all tasks share.
pub(crate) struct StoreSetup {
    pub client: Client,
    pub kinds: Vec<StoreKind>,
    pub state_dir: Option<StateDir>,
    pub monitor: Monitor,
    pub shelf: Shelf,
    pub mailbox: Arc<Mailbox>,
    pub(super) own_turn: Arc<Semaphore>,
    pub budget: MemoryBudget,
}

/// One named store, of which each task has its own.
pub(crate) struct StoreKind {
    pub(super) name: String,
    pub(super) changelog: Arc<str>,
    pub(super) engine: Arc<dyn Engine>,
    pub(super) used: Use,
    pub(super) tombstone_retention: Duration,
    topic_id: Uuid,
    _interest: Interest,
}

impl StorePlan {
    /// Creates the changelogs of new stores, and checks that the others still hold their state.
    /// The engine is borrowed exclusively because a shared borrow would not be `Send`.
    pub async fn prepare(
        self,
        job: &mut engine::Engine,
        tasks: i32,
        inputs: Vec<TopicPartition>,
    ) -> Result<StoreSetup> {
        let (client, mut kinds) = (job.feed.client().clone(), Vec::new());
        let application = job.feed.group_id().unwrap_or_default().to_owned();
        for StoreSpec { name, engine, used } in self.stores {
            let changelog = format!("{application}-{name}-changelog");
            let positions = job
                .positions
                .clone()
                .ok_or_else(|| Error::usage("stores need transactions"))?;
            let noted = positions.changelog(&changelog).await?;
            if let Some((_, layout)) = noted.as_ref().filter(|(_, layout)| layout != used.layout())
            {
                return Err(other_layout(&name, layout, used));
            }
            let noted = noted.map(|(id, _)| id);
            let (before, after) = (
                job.feed.starts_of(inputs.clone()),
                job.feed.starts_of(inputs.clone()),
            );
            let on_disk = self
                .state_dir
                .as_ref()
                .is_some_and(|dir| dir.has_store(&name, tasks));
            if noted.is_some() || (on_disk && !before.await?.placed().is_empty()) {
                let found = client.cluster().fresh_topic(&changelog).await;
                found.map_err(|error| match error.kind() {
                    ErrorKind::UnknownTopic => lost(&changelog, "has been deleted"),
                    _ => error,
                })?;
            }
            let (topic, config) = InternalTopic::new("changelog", &changelog, self.replication)
                .partitions(
                    tasks,
                    format!(
                        "it needs as many as the input, and {}",
                        engine::keys_have_moved(&application)
                    ),
                )
                .require("cleanup.policy", "compact", "state would be deleted")
                .roomy()
                .ensure(&client)
                .await?;
            if noted != Some(topic.id) {
                let written = first_records(&client, &topic).await?;
                if noted.is_some() && written.is_empty() {
                    return Err(lost(&changelog, "has been deleted and made again empty"));
                }
                if noted.is_none() && !written.is_empty() && !used.layout().is_empty() {
                    return Err(other_layout(&name, "", used));
                }
                // Positions are read second: they were committed together with those records.
                if noted.is_none() && written.values().any(|by_job| *by_job) {
                    let placed = after.await?.placed();
                    let orphan = written
                        .iter()
                        .find(|(task, by_job)| **by_job && !placed.contains(task));
                    if let Some((task, _)) = orphan {
                        return Err(Error::config(format!(
                            "changelog `{changelog}` holds state of task {task}, and group `{application}` \
                             has no offset to say what input that covers; set the group's offsets, or \
                             delete that topic, {}",
                            engine::start_again(&application)
                        )));
                    }
                }
                positions
                    .note_changelog(&changelog, topic.id, used.layout())
                    .await?;
            }
            let retention =
                config.and_then(|config| config.get("delete.retention.ms")?.parse().ok());
            kinds.push(StoreKind {
                name,
                engine,
                used,
                tombstone_retention: Duration::from_millis(
                    retention.unwrap_or(STOCK_TOMBSTONE_RETENTION_MS),
                ),
                topic_id: topic.id,
                _interest: client.cluster().track(&changelog),
                changelog: changelog.into(),
            });
        }
        Ok(StoreSetup {
            client,
            kinds,
            state_dir: self.state_dir,
            monitor: Monitor::default(),
            own_turn: Arc::new(Semaphore::new(1)),
            budget: self.budget,
            shelf: Shelf::default(),
            mailbox: self.mailbox,
        })
    }
}

impl StoreSetup {
    /// The number of the application's store with this name.
    pub fn find(&self, name: &str) -> Result<usize> {
        let is_it = |kind: &StoreKind| kind.name == name && !matches!(kind.used, Use::Timers);
        self.kinds.iter().position(is_it).ok_or_else(|| {
            Error::usage(format!(
                "there is no store `{name}`; add it with `TasksBuilder::store`"
            ))
        })
    }

    pub fn changelogs(&self, task: i32) -> impl Iterator<Item = TopicPartition> {
        (self.kinds.iter()).map(move |kind| TopicPartition::new(kind.changelog.clone(), task))
    }

    /// Fails if a changelog has been replaced while the job was running.
    pub fn check_changelogs(&self) -> Result<()> {
        let snapshot = self.client.cluster().snapshot();
        let is_replaced = |kind: &&StoreKind| {
            let now = snapshot.topic(&kind.changelog).map(|topic| topic.id);
            now.is_some_and(|id| id != kind.topic_id && !id.is_nil() && !kind.topic_id.is_nil())
        };
        let replaced = self.kinds.iter().find(is_replaced);
        replaced.map_or(Ok(()), |kind| {
            Err(lost(&kind.changelog, "has been deleted and made again"))
        })
    }
}

/// For each partition that has a committed record, whether the first came in a transaction. State that
/// a job wrote did, unlike state that was loaded for it beforehand.
async fn first_records(client: &Client, topic: &TopicMetadata) -> Result<BTreeMap<i32, bool>> {
    let queries = Vec::from_iter(topic.topic_partitions().map(|p| (p, OffsetQuery::Latest)));
    let mut replay = Replay::new(client, Replay::settings(client))?;
    for (partition, end) in client
        .cluster()
        .list_offsets(queries, Isolation::ReadCommitted)
        .await?
    {
        replay.add(
            partition,
            Assignment::new(Start::Earliest, Stop::Offset(end)),
        );
    }
    let mut found = BTreeMap::new();
    while let Some(batch) = replay.next().await? {
        found.insert(batch.partition().partition(), batch.is_transactional());
        replay.remove(batch.partition());
    }
    Ok(found)
}

fn other_layout(store: &str, stored: &str, used: Use) -> Error {
    let [stored, wanted] = [stored, used.layout()].map(|l| if l.is_empty() { "plain" } else { l });
    Error::config(format!(
        "store `{store}` was written as {stored} and is now declared as {wanted}, whose bytes differ; \
         declare it as it was, or give it a new name, or start again with `handover app reset`"
    ))
}

fn lost(changelog: &str, how: &str) -> Error {
    Error::config(format!(
        "changelog `{changelog}` {how}, and the job cannot go on without its state; local state is \
         untouched; restore the topic from a copy, or start again with `handover app reset`"
    ))
}
