//! Finding what there is of a job, and whether all of that is the job's alone.

use std::collections::BTreeSet;

use super::description::OwnTopic;
use super::evidence::{Evidence, Listing};
use super::footprint::Footprint;
use crate::actors::admin::Admin;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::{Isolation, Start};
use crate::client::Client;

pub(super) struct Survey {
    pub footprint: Footprint,
    /// Those that exist, in the order in which they would be deleted.
    pub topics: Vec<OwnTopic>,
    listing: Listing,
}

impl Survey {
    pub async fn of(client: &Client, name: &str) -> Result<Self> {
        let admin = Admin::new(client);
        let all = admin.list_topics().await?.into_iter();
        let listing = Listing::from_iter(all.map(|topic| (topic.name().to_owned(), topic)));
        let mut footprint = Footprint::of(&Evidence::gather(client, name, &listing).await?);
        if footprint.stages.is_empty() && footprint.topics.is_empty() {
            return Err(Error::usage(format!(
                "the cluster has no job named `{name}`; check the name, or it was deleted or never started"
            )));
        }
        for topic in footprint.doubts.clone() {
            let is_compacted =
                admin.topic_config(&topic).await?.get("cleanup.policy") == Some("compact");
            let partitions = Vec::from_iter(
                listing
                    .get(&topic)
                    .into_iter()
                    .flat_map(|t| t.topic_partitions()),
            );
            let ends = admin.list_offsets(partitions, Start::Latest, Isolation::ReadUncommitted);
            // A job would refuse the one, and find no state in the other.
            if !is_compacted || ends.await?.values().all(|end| *end == 0) {
                footprint.doubts.remove(&topic);
            }
        }
        let mut topics = Vec::new();
        for (name, &role) in &footprint.topics {
            // The listing leaves forbidden topics out, and one of those must not pass for deleted.
            if listing.contains_key(name) || admin.find_topic(name).await?.is_some() {
                let name = name.clone();
                topics.push(OwnTopic { name, role });
            }
        }
        topics.sort_by_key(|topic| topic.role);
        Ok(Self {
            footprint,
            topics,
            listing,
        })
    }

    /// Fails if all that has this name is the group that reads another job's sources.
    pub async fn refuse_part(&self, client: &Client, name: &str) -> Result<()> {
        let owner = (name.strip_suffix("-source")).filter(|owner| {
            self.footprint.groups() == [name] && self.neighbours(name).contains(*owner)
        });
        let Some(owner) = owner else {
            return Ok(());
        };
        let evidence = self.evidence_of(client, owner).await?;
        match evidence.is_some_and(|it| Footprint::of(&it).groups().iter().any(|g| g == name)) {
            true => Err(Error::usage(part_of(name, owner))),
            false => Ok(()),
        }
    }

    /// Why the job cannot be removed without harm to something else, or without leaving state behind.
    pub async fn obstacle(&self, client: &Client, name: &str) -> Result<Option<String>> {
        let (own, groups) = (&self.footprint, self.footprint.groups());
        let mut doubts = own.doubts.clone();
        for other in self.neighbours(name) {
            let Some(evidence) = self.evidence_of(client, &other).await? else {
                continue;
            };
            // Seen on their own, this job's sources look like another job.
            if groups.contains(&other) && evidence.outline.as_ref().is_none_or(|it| it.is_empty()) {
                continue;
            }
            let theirs = Footprint::of(&evidence);
            doubts.retain(|topic| !theirs.topics.contains_key(topic));
            if let Some(group) = theirs.groups().iter().find(|group| groups.contains(group)) {
                return Ok(Some(part_of(group, &other)));
            }
            if let Some(topic) = self
                .topics
                .iter()
                .find(|t| theirs.topics.contains_key(&t.name))
            {
                return Ok(Some(format!(
                    "job `{other}` has topic `{}` too; if neither needs it, delete it with `handover topic delete`",
                    topic.name
                )));
            }
        }
        let elsewhere = format!("{name}-source-job-positions");
        if own
            .stages
            .first()
            .is_some_and(|stage| stage.traces.ledger.is_none())
            && self.listing.contains_key(&elsewhere)
        {
            return Ok(Some(format!(
                "its stage was given a `job_topic`, and keeps its positions in `{elsewhere}`; delete that topic first"
            )));
        }
        let mut positions = groups.iter().map(|group| format!("{group}-positions"));
        let taken = positions.find(|t| self.listing.contains_key(t) && !own.topics.contains_key(t));
        let taken = taken.map(|topic| {
            format!("topic `{topic}` is not the job's, which needs that name; move that topic's records elsewhere and delete it")
        });
        let doubt = doubts.first().map(|topic| {
            format!(
                "nothing says whether topic `{topic}` is one of its changelogs; start the job once with this \
                 release, which notes them, or if it is one, delete it with `handover topic delete`"
            )
        });
        Ok(own.obstacle.clone().or(taken).or(doubt))
    }

    /// `None` if this user may not look at that job.
    async fn evidence_of(&self, client: &Client, other: &str) -> Result<Option<Evidence>> {
        match Evidence::gather(client, other, &self.listing).await {
            Err(error) if error.kind() == ErrorKind::Authorization => Ok(None),
            evidence => evidence.map(Some),
        }
    }

    /// The other jobs that could have given their own topics or groups one of these names.
    fn neighbours(&self, name: &str) -> BTreeSet<String> {
        let (own, groups) = (&self.footprint, self.footprint.groups());
        let names = (self.topics.iter().map(|topic| &topic.name))
            .chain(&own.doubts)
            .chain(&groups);
        let prefixes = names.flat_map(|full| full.match_indices('-').map(|(at, _)| &full[..at]));
        let has_traces = |other: &&str| {
            let has = |suffix| self.listing.contains_key(&format!("{other}-{suffix}"));
            *other != name && ["outline", "positions", "source-job"].into_iter().any(has)
        };
        prefixes.filter(has_traces).map(str::to_owned).collect()
    }
}

fn part_of(group: &str, job: &str) -> String {
    format!("group `{group}` is part of job `{job}`; if you mean that job, use `--app {job}`")
}
