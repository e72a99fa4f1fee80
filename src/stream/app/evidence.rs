//! Reading all that the cluster has under the names which a job would use.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::actors::admin::Admin;
use crate::base::error::Result;
use crate::base::types::{Checkpoint, TopicPartition};
use crate::client::Client;
use crate::client::cluster::TopicMetadata;
use crate::read::align::Board;
use crate::stream::engine::{Ledger, Notice, Plan, PositionsTopic, stored_plan};
use crate::stream::job::StoredOutline;
use crate::stream::shuffle::ShuffleTopic;

/// Every topic that this user may see.
pub(super) type Listing = BTreeMap<String, TopicMetadata>;

#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    pub name: String,
    pub outline: Option<StoredOutline>,
    /// Under the job's name, and under that with `-source`.
    pub tasks: Traces,
    pub sources: Traces,
    pub has_board: bool,
    /// Which of `NAME-shuffle` and the retired shuffles' topics are shuffles.
    pub shuffles: BTreeSet<String>,
    /// The topics `NAME-*-changelog`.
    pub changelogs: BTreeMap<String, Candidate>,
}

/// What there is under the name of one group.
#[derive(Clone, Debug, Default)]
pub(super) struct Traces {
    pub group: String,
    pub offsets: BTreeMap<TopicPartition, Checkpoint>,
    /// If `GROUP-positions` is a positions topic.
    pub ledger: Option<Ledger>,
    /// Whether `GROUP-job` is a job topic, and its plan.
    pub has_job_topic: bool,
    pub plan: Option<Plan>,
}

/// A topic that is named like a changelog.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub id: Uuid,
    pub partitions: usize,
}

impl Evidence {
    pub async fn gather(client: &Client, name: &str, listing: &Listing) -> Result<Self> {
        let outline = StoredOutline::read(client, name).await?;
        let tasks = Traces::gather(client, name.to_owned()).await?;
        let group = format!("{name}-source");
        let is_listed = |suffix| listing.contains_key(&format!("{group}-{suffix}"));
        // Tasks on their own are described with no right to that group.
        let has_sources = outline.is_some() || is_listed("job") || is_listed("positions");
        let (mut sources, mut has_board, mut shuffles) = Default::default();
        if has_sources {
            sources = Traces::gather(client, group).await?;
            has_board = Board::exists(client, &format!("{name}-align")).await?;
            shuffles = recognise_shuffles(client, name, outline.as_ref()).await?;
        }
        let is_named = |topic: &str| {
            let store = topic
                .strip_prefix(name)
                .and_then(|rest| rest.strip_prefix('-'));
            store.is_some_and(|store| store.ends_with("-changelog"))
        };
        let candidate = |topic: &TopicMetadata| Candidate {
            id: topic.id,
            partitions: topic.partitions().len(),
        };
        let named = listing.iter().filter(|(topic, _)| is_named(topic));
        Ok(Self {
            name: name.to_owned(),
            outline,
            tasks,
            sources,
            has_board,
            shuffles,
            changelogs: named
                .map(|(name, topic)| (name.clone(), candidate(topic)))
                .collect(),
        })
    }
}

async fn recognise_shuffles(
    client: &Client,
    name: &str,
    outline: Option<&StoredOutline>,
) -> Result<BTreeSet<String>> {
    let all = outline
        .into_iter()
        .flat_map(|outline| outline.names("shuffle"));
    let retired = all.filter_map(|(shuffle, is_retired)| is_retired.then_some(shuffle));
    let topics = Vec::from_iter(
        retired
            .chain(["shuffle"])
            .map(|own| format!("{name}-{own}")),
    );
    let mut found = BTreeSet::new();
    for topic in topics {
        if ShuffleTopic::exists(client, &topic).await? {
            found.insert(topic);
        }
    }
    Ok(found)
}

impl Traces {
    async fn gather(client: &Client, group: String) -> Result<Self> {
        let offsets = Admin::new(client).group_offsets(&group).await?;
        let positions = PositionsTopic::new(client, &format!("{group}-positions"));
        let ledger = match positions.exists().await? {
            true => Some(positions.ledger().await?),
            false => None,
        };
        let plan = stored_plan(client, &format!("{group}-job")).await?;
        Ok(Self {
            group,
            offsets,
            ledger,
            has_job_topic: plan.is_some(),
            plan: plan.flatten(),
        })
    }

    pub fn notice(&self) -> Option<&Notice> {
        self.ledger.as_ref()?.notice.as_ref()
    }

    /// Where its state stands. The group's offsets are a copy, unless a member keeps no positions, as in the
    /// first release.
    pub fn checkpoints(&self) -> BTreeMap<&TopicPartition, &Checkpoint> {
        let saved = self.ledger.iter().flat_map(|ledger| &ledger.inputs);
        let is_current = |(input, at): &(&TopicPartition, &Checkpoint)| {
            (self.offsets.get(*input)).is_none_or(|copy| copy.offset() <= at.offset())
        };
        self.offsets
            .iter()
            .chain(saved.filter(is_current))
            .collect()
    }

    /// The topics that it is known to read.
    pub fn inputs(&self) -> BTreeSet<&str> {
        let planned = self.plan.iter().flat_map(|plan| &plan.lanes);
        let partitions = (self.checkpoints().into_keys()).chain(planned.map(|(input, _)| input));
        partitions.map(TopicPartition::topic).collect()
    }
}
