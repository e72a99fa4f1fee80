//! Ending the transactions that dead members left open.
//!
//! Such a transaction stalls its input offsets and every partition it wrote to until it times out.
//! Each member's client id is its transactional id, so a successor can tell which open
//! transactions have no member any more, and take their ids over.

mod hanging;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::ListTransactionsRequest;
use sha2::{Digest, Sha256};
use tokio::sync::{Notify, watch};

use crate::actors::admin::Admin;
use crate::actors::group::unique_id;
use crate::actors::produce::{self, Legacies};
use crate::base::error::{Error, Result};
use crate::base::runtime::Task;
use crate::client::Client;
use crate::protocol::wire;

/// A member that has just died is in the group until its session ends, so one sweep is not enough.
const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Dead members whose last outcome is kept. Each life has a new id, so there is no end to them.
const REMEMBERED: usize = 4096;

pub(super) struct Fencer {
    family: Arc<Family>,
    wanted: watch::Sender<()>,
    _tasks: [Task<()>; 2],
}

/// The transactional ids of one group's members.
struct Family {
    client: Client,
    group_id: String,
    /// Marks the group's ids whatever their prefix, which may differ from copy to copy. The group's
    /// name cannot: `a-b` reads as group `b` with prefix `a`.
    badge: String,
    own_id: String,
    /// A transaction timeout that the brokers allow.
    timeout: Duration,
    /// What dead members have left.
    of_others: Legacies,
    /// What a static member's producer found when it took its id back.
    of_earlier_lives: Legacies,
    /// A broker that may skip markers has been swept.
    suspicion: Notify,
}

/// Sixteen hex digits.
fn digest(text: &str) -> String {
    let bytes = Sha256::digest(text);
    bytes[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn badge(group_id: &str) -> String {
    format!("{group_id}-{}", digest(group_id))
}

/// Aborts the open transactions of all who have left the group, so that none can commit later.
pub(crate) async fn abort_leftovers(client: &Client, group_id: &str) -> Result<()> {
    let family = Family::new(client, group_id, String::new(), Duration::from_secs(1));
    for &broker in client.cluster().refreshed().await.brokers.keys() {
        family.sweep(broker).await?;
    }
    Ok(())
}

impl Fencer {
    pub fn start(
        client: &Client,
        prefix: Option<String>,
        group_id: &str,
        instance: Option<&str>,
        timeout: Duration,
    ) -> Self {
        // A static member's is the same in every life, because the broker keeps the client id of its first.
        let own = instance.map_or_else(|| digest(&unique_id()), digest);
        let prefix = prefix.map(|prefix| prefix + "-").unwrap_or_default();
        let own_id = format!("{prefix}{}{own}", badge(group_id));
        let family = Arc::new(Family::new(client, group_id, own_id, timeout));
        let (wanted, requests) = watch::channel(());
        let _tasks = [
            client.runtime().spawn(family.clone().serve(requests)),
            client.runtime().spawn(hanging::mend(family.clone())),
        ];
        Self {
            family,
            wanted,
            _tasks,
        }
    }

    /// For the member's producer to fill.
    pub fn of_earlier_lives(&self) -> Legacies {
        self.family.of_earlier_lives.clone()
    }

    pub fn own_id(&self) -> &str {
        &self.family.own_id
    }

    /// A sweep that has begun goes on when this is dropped.
    pub async fn keep_sweeping(&self) -> Infallible {
        loop {
            self.wanted.send_replace(());
            tokio::time::sleep(SWEEP_EVERY).await;
        }
    }
}

impl Family {
    fn new(client: &Client, group_id: &str, own_id: String, timeout: Duration) -> Self {
        Self {
            client: client.clone(),
            group_id: group_id.to_owned(),
            badge: badge(group_id),
            own_id,
            timeout,
            of_others: Legacies::default(),
            of_earlier_lives: Legacies::default(),
            suspicion: Notify::new(),
        }
    }

    /// Those of `used` whose transactional id is of this group, and whose member has left it.
    async fn dead_among<T>(&self, mut used: Vec<T>, id: fn(&T) -> &str) -> Result<Vec<T>> {
        used.retain(|it| self.member_of(id(it)).is_some() && id(it) != self.own_id);
        if used.is_empty() {
            return Ok(used);
        }
        // Members are listed second: whoever used one of these had joined by then.
        let group = Admin::new(&self.client).find_group(&self.group_id).await?;
        used.retain(|it| {
            let owner = self.member_of(id(it));
            let mut members = group.iter().flat_map(|group| group.members());
            // Under another prefix, our own is that of a life that has ended.
            owner == self.member_of(&self.own_id)
                || !members.any(|m| self.member_of(m.client_id()) == owner)
        });
        Ok(used)
    }

    /// Which member an id of this group belongs to. The prefix is no part of that: a static member
    /// may have changed it since the group noted its client id.
    fn member_of<'a>(&self, id: &'a str) -> Option<&'a str> {
        let (shared, own) = id.split_at_checked(id.len().checked_sub(16)?)?;
        (shared.ends_with(&self.badge) && own.bytes().all(|b| b.is_ascii_hexdigit())).then_some(own)
    }

    /// Brokers are asked apart, so one that is down holds up no other.
    async fn serve(self: Arc<Self>, mut requests: watch::Receiver<()>) {
        let mut sweepers = HashMap::new();
        while requests.changed().await.is_ok() {
            let snapshot = self.client.cluster().snapshot();
            sweepers.retain(|broker, _| snapshot.brokers.contains_key(broker));
            for &broker in snapshot.brokers.keys() {
                sweepers.entry(broker).or_insert_with(|| {
                    let sweeper = self.clone().serve_broker(broker, requests.clone());
                    self.client.runtime().spawn(sweeper)
                });
            }
        }
    }

    async fn serve_broker(self: Arc<Self>, broker: i32, mut requests: watch::Receiver<()>) {
        let (mut failing, mut snapshots) = (false, self.client.cluster().watch());
        requests.mark_changed();
        while requests.changed().await.is_ok() {
            let has_left = async {
                let left = snapshots.wait_for(|known| !known.brokers.contains_key(&broker));
                drop(left.await);
            };
            let failure = tokio::select! {
                swept = self.sweep(broker) => swept.err(),
                // Its transactions go to other coordinators, which are swept too.
                () = has_left => continue,
            };
            if let Some(error) = failure.as_ref().filter(|_| !failing) {
                tracing::warn!(%error, broker, "dead members' transactions are left to time out");
            }
            failing = failure.is_some();
        }
    }

    async fn sweep(&self, broker: i32) -> Result<()> {
        const ACTION: &str = "list open transactions";
        let cluster = self.client.cluster();
        let link = cluster.general_link(broker);
        let list = || async {
            let request =
                ListTransactionsRequest::default().with_state_filters(vec![wire::text("Ongoing")]);
            let reply = link.call(|_| request).await?;
            Error::check(reply.error_code, ACTION).map(|()| reply.transaction_states)
        };
        let open = cluster.retry(ACTION, list).await?;
        for dead in self
            .dead_among(open, |it| it.transactional_id.as_str())
            .await?
        {
            let id = dead.transactional_id.as_str();
            tracing::info!(
                transactional_id = id,
                "aborting a dead member's transaction"
            );
            produce::fence(&self.client, id, self.timeout, &self.of_others).await?;
        }
        self.of_others.keep_latest(REMEMBERED);
        if produce::may_skip_markers(&link.connection().await?) {
            self.suspicion.notify_one();
        }
        Ok(())
    }
}
