//! Resetting and deleting a job, in steps that can be interrupted anywhere and done again.
//!
//! 1. A notice goes to each stage's positions topic. From here on no copy starts or gets work.
//! 2. The groups are found empty once more, and what their dead members left open is aborted.
//! 3. The groups go, and then the topics. The job topic has the notice too, and goes after all that
//!    holds state, because the first release reads no positions and stops at that record.
//! 4. A deletion ends with the positions topics. A reset empties them, and changes the notice.

use super::description::{OwnTopic, TopicRole};
use super::survey::Survey;
use crate::actors::admin::Admin;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, ErrorCode, Result};
use crate::client::Client;
use crate::stream::engine::{Logbook, Notice, NoticeKind, PositionsTopic, abort_leftovers};

/// What becomes of a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemovalKind {
    /// It starts again from nothing.
    Reset,
    /// Nothing of it is left in the cluster.
    Delete,
}

/// The plan of a reset or a deletion. Nothing changes until it is [executed](Self::execute).
#[derive(Clone, Debug)]
#[must_use = "a plan changes nothing until it is executed"]
pub struct Removal {
    client: Client,
    job: String,
    kind: RemovalKind,
    groups: Vec<String>,
    deleted: Vec<OwnTopic>,
    emptied: Vec<OwnTopic>,
}

impl RemovalKind {
    fn verb(self) -> &'static str {
        match self {
            Self::Reset => "reset",
            Self::Delete => "delete",
        }
    }
}

impl Removal {
    pub(super) async fn plan(client: &Client, job: &str, kind: RemovalKind) -> Result<Self> {
        let survey = Survey::of(client, job).await?;
        let refused =
            |error: Error| error.context(format_args!("cannot {} job `{job}`", kind.verb()));
        if let Some(obstacle) = survey.obstacle(client, job).await? {
            return Err(refused(Error::usage(obstacle)));
        }
        let groups = survey.footprint.groups();
        refuse_members(client, &groups).await.map_err(refused)?;
        // This needs Kafka 3.0, which also has the topic ids that tell old local state from new.
        Admin::new(client)
            .ongoing_transactions()
            .await
            .map_err(refused)?;
        let positions = groups.iter().map(|group| OwnTopic {
            name: format!("{group}-positions"),
            role: TopicRole::Positions,
        });
        let (mut deleted, mut emptied) = (survey.topics, Vec::new());
        deleted.retain(|topic| topic.role != TopicRole::Positions);
        match kind {
            RemovalKind::Reset => emptied.extend(positions),
            RemovalKind::Delete => deleted.extend(positions),
        }
        Ok(Self {
            client: client.clone(),
            job: job.to_owned(),
            kind,
            groups,
            deleted,
            emptied,
        })
    }

    /// Whether it is a reset or a deletion.
    pub fn kind(&self) -> RemovalKind {
        self.kind
    }

    /// The groups that it deletes, with their offsets, if they exist.
    pub fn groups(&self) -> &[String] {
        &self.groups
    }

    /// The topics that it deletes, in order.
    pub fn deleted_topics(&self) -> &[OwnTopic] {
        &self.deleted
    }

    /// The topics that a reset leaves with nothing but a note of it. It creates those that are missing.
    pub fn emptied_topics(&self) -> &[OwnTopic] {
        &self.emptied
    }

    /// Carries the plan out.
    ///
    /// # Errors
    /// If a copy has started or the job has changed since the plan was made, or if the cluster refuses.
    ///
    /// # Cancel safety
    /// If it is cancelled or fails, the job is either untouched or refuses to start. A new plan then
    /// has what is left to do.
    pub async fn execute(self) -> Result<()> {
        let now = Box::pin(Self::plan(&self.client, &self.job, self.kind)).await?;
        let (verb, job) = (self.kind.verb(), &self.job);
        if (&now.groups, &now.deleted) != (&self.groups, &self.deleted) {
            return Err(Error::usage(format!(
                "job `{job}` has changed since the plan to {verb} it was made; plan again"
            )));
        }
        Box::pin(self.carry_out()).await.map_err(|error| {
            error.context(format_args!("could not finish the {verb} of job `{job}`")).advise(format_args!(
                "the job may refuse to start until you run `handover app {verb} --app {job} --execute` again"
            ))
        })
    }

    async fn carry_out(&self) -> Result<()> {
        let (client, admin) = (&self.client, Admin::new(&self.client));
        let entry = |topic: &OwnTopic| (topic.name.clone(), topic.role.to_string());
        let mut notice = Notice {
            kind: match self.kind {
                RemovalKind::Reset => NoticeKind::Resetting,
                RemovalKind::Delete => NoticeKind::Deleting,
            },
            job: self.job.clone(),
            time: epoch_millis(),
            groups: self.groups.clone(),
            topics: self.deleted.iter().map(entry).collect(),
        };
        let positions = |group| PositionsTopic::new(client, &format!("{group}-positions"));
        let positions = Vec::from_iter(self.groups.iter().map(positions));
        for topic in &positions {
            topic.ensure(None).await?;
            topic.post(&notice).await?;
        }
        refuse_members(client, &self.groups).await?;
        for topic in &self.deleted {
            if topic.role == TopicRole::Plan {
                Logbook::at(client, &topic.name)
                    .propose(&notice.encode())
                    .await?;
            }
        }
        for group in &self.groups {
            abort_leftovers(client, group).await?;
            unless_gone(
                admin.delete_group(group).await,
                ErrorCode::GROUP_ID_NOT_FOUND,
            )?;
        }
        for topic in &self.deleted {
            let deleted = admin.delete_topic(&topic.name).await;
            unless_gone(deleted, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        }
        if self.kind == RemovalKind::Reset {
            for topic in &positions {
                topic.clear().await?;
            }
            (notice.kind, notice.topics) = (NoticeKind::WasReset, Vec::new());
            // The sources come last, since they would write before any tasks could refuse.
            for topic in positions.iter().rev() {
                topic.post(&notice).await?;
            }
        }
        Ok(())
    }
}

async fn refuse_members(client: &Client, groups: &[String]) -> Result<()> {
    for group in groups {
        let found = Admin::new(client).find_group(group).await?;
        if let Some(members @ [first, ..]) = found.as_ref().map(|group| group.members()) {
            return Err(Error::usage(format!(
                "a copy is running: group `{group}` has {} of them, with one on host {:?}; stop every copy, \
                 and give one that was killed its session timeout",
                members.len(),
                first.host(),
            )));
        }
    }
    Ok(())
}

fn unless_gone(outcome: Result<()>, gone: ErrorCode) -> Result<()> {
    outcome.or_else(|error| {
        if error.code() == Some(gone) {
            Ok(())
        } else {
            Err(error)
        }
    })
}
