//! Ending the transactions that dead members left open.
//!
//! Such a transaction stalls its input offsets and every partition it wrote to until it times out.
//! Each member's client id is its transactional id, so a successor can tell which open
//! transactions have no member any more, and take their ids over.

use std::sync::Arc;

use kafka_protocol::messages::ListTransactionsRequest;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use crate::actors::admin::Admin;
use crate::actors::group::unique_id;
use crate::actors::produce;
use crate::base::error::{Error, Result};
use crate::client::Client;
use crate::protocol::wire;

/// The transactional ids of one group's members.
#[derive(Clone)]
pub(super) struct Family {
    client: Client,
    group_id: String,
    prefix: String,
    /// Marks the group's ids whatever their prefix, which may differ from copy to copy. The group's
    /// name cannot: `a-b` reads as group `b` with prefix `a`.
    badge: String,
}

/// Sixteen hex digits.
fn digest(text: &str) -> String {
    let bytes = Sha256::digest(text);
    bytes[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl Family {
    pub fn new(client: &Client, prefix: &str, group_id: &str) -> Self {
        Self {
            client: client.clone(),
            group_id: group_id.to_owned(),
            prefix: prefix.to_owned(),
            badge: format!("{group_id}-{}", digest(group_id)),
        }
    }

    /// A static member's is the same in every life, because the broker keeps the client id of its first.
    pub fn new_id(&self, instance: Option<&str>) -> String {
        let own = instance.map_or_else(|| digest(&unique_id()), digest);
        format!("{}{}{own}", self.prefix, self.badge)
    }

    fn includes(&self, id: &str) -> bool {
        let shared = id.get(..id.len().saturating_sub(16));
        shared.is_some_and(|shared| shared.ends_with(&self.badge))
    }

    /// Sweeps each time partitions arrive. Brokers are asked apart, so one that is down holds up no other.
    pub async fn watch(self, own_id: String, gained: Arc<Notify>) {
        let mut sweeps = Vec::new();
        loop {
            gained.notified().await;
            sweeps.clear();
            for &broker in self.client.cluster().snapshot().brokers.keys() {
                let (family, own_id) = (self.clone(), own_id.clone());
                sweeps.push(self.client.runtime().spawn(async move {
                    if let Err(error) = family.sweep(broker, &own_id).await {
                        tracing::warn!(%error, broker, "dead members' transactions are left to time out");
                    }
                }));
            }
        }
    }

    async fn sweep(&self, broker: i32, own_id: &str) -> Result<()> {
        const ACTION: &str = "list open transactions";
        let cluster = self.client.cluster();
        let link = cluster.general_link(broker);
        let list = || async {
            let request =
                ListTransactionsRequest::default().with_state_filters(vec![wire::text("Ongoing")]);
            let reply = link.call(|_| request).await?;
            Error::check(reply.error_code, ACTION).map(|()| reply.transaction_states)
        };
        let mut open = cluster.retry(ACTION, list).await?;
        open.retain(|t| {
            self.includes(&t.transactional_id) && t.transactional_id.as_str() != own_id
        });
        if open.is_empty() {
            return Ok(());
        }
        // Members are listed second: whoever opened one of these had joined by then.
        let group = Admin::new(&self.client)
            .describe_group(&self.group_id)
            .await?;
        for id in open
            .iter()
            .map(|transaction| transaction.transactional_id.as_str())
        {
            if group
                .members()
                .iter()
                .all(|member| member.client_id() != id)
            {
                tracing::info!(
                    transactional_id = id,
                    "aborting a dead member's transaction"
                );
                produce::fence(&self.client, id).await?;
            }
        }
        Ok(())
    }
}
