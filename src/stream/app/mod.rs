//! Looking at a job from outside, starting it again, and deleting it.
//!
//! [`App`] serves a typed [`Job`](crate::stream::Job), [`Tasks`](crate::task::Tasks), and tasks `NAME` that
//! read `NAME-shuffle` from a stage `NAME-source`. It needs neither their code nor a running copy.
//! `docs/operating.md` is the guide.

mod description;
mod evidence;
mod footprint;
mod holdup;
mod removal;
mod status;
mod survey;

pub use self::description::{
    InputProgress, OwnTopic, StageDescription, StageKind, TaskDescription, TopicRole,
};
pub use self::holdup::{Holdup, HoldupCause};
pub use self::removal::{Removal, RemovalKind};
pub use self::status::AppDescription;
use crate::base::error::Result;
use crate::client::Client;
use crate::stream::task::check_name;

/// A job as the cluster has it. Cheap to make and to clone.
///
/// A topic or a group counts as the job's only if the job's own records say so, or if it has both the
/// name and the content that the job would give it.
///
/// ```
/// use handover::app::App;
/// # use handover::stream::{Job, Text};
///
/// # async fn sample(client: &handover::Client) -> handover::Result<()> {
/// # let job = Job::new("popular").bounded(true);
/// # job.source("orders", Text).key_by("by-item", String::clone).values().sink("items", Text);
/// # job.run(client).await?;
/// let app = App::new(client, "popular")?;
/// for holdup in app.describe().await?.holdups {
///     println!("{holdup}");
/// }
///
/// let reset = app.plan_reset().await?;
/// assert_eq!(reset.groups(), ["popular-source", "popular"]);
/// reset.execute().await
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct App {
    client: Client,
    name: String,
}

impl App {
    /// Fails if no job could have this name. It asks the cluster nothing.
    pub fn new(client: &Client, name: impl Into<String>) -> Result<Self> {
        let (client, name) = (client.clone(), name.into());
        check_name(&name).map(|()| Self { client, name })
    }

    /// Where the job stands as of its last commits, and what its event time waits for.
    ///
    /// # Errors
    /// If there is no such job. If the name is that of the group which reads a job's sources, the
    /// error names that job.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn describe(&self) -> Result<AppDescription> {
        Box::pin(status::describe(&self.client, &self.name)).await
    }

    /// Plans to have the next start read the input from its beginning with empty state, whatever lies
    /// in state directories. The output stays, so results are written again.
    ///
    /// # Errors
    /// If there is no such job, if a copy of it runs, or if it is not clear what belongs to it.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn plan_reset(&self) -> Result<Removal> {
        Box::pin(Removal::plan(&self.client, &self.name, RemovalKind::Reset)).await
    }

    /// Plans to delete the job's groups and its own topics. Input, output and state directories stay.
    ///
    /// # Errors
    /// As for [`plan_reset`](Self::plan_reset).
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn plan_delete(&self) -> Result<Removal> {
        Box::pin(Removal::plan(&self.client, &self.name, RemovalKind::Delete)).await
    }
}
