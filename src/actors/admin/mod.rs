//! Managing a cluster.

/// A partition's result in a reply that groups them by topic. The other arguments are field names.
macro_rules! result_of {
    ($partition:expr, $topics:expr, $name:ident, $partitions:ident, $index:ident) => {
        present(
            ($topics.iter())
                .filter(|topic| topic.$name.as_str() == $partition.topic())
                .flat_map(|topic| &topic.$partitions)
                .find(|result| result.$index == $partition.partition()),
        )
    };
}

mod acls;
mod batch;
mod configs;
mod founding;
mod group_offsets;
mod groups;
mod internal;
mod offsets;
mod quorum;
mod quotas;
mod replicas;
mod shares;
mod stuck;
mod topics;
mod transactions;
mod users;

use kafka_protocol::messages::TopicName;

pub use self::acls::{Acl, AclOperation, AclResource};
pub use self::configs::{ConfigEntry, ConfigResource, SettingChanges, TopicConfig};
pub use self::group_offsets::PartitionLag;
pub use self::groups::{GroupDescription, GroupListing, MemberDescription};
pub(crate) use self::internal::InternalTopic;
pub use self::quorum::{Feature, Quorum};
pub use self::quotas::QuotaEntity;
pub use self::replicas::{Election, LogDir, Reassignment};
pub use self::stuck::OpenTransaction;
pub use self::topics::NewTopic;
pub use self::transactions::{ProducerState, TransactionDescription, TransactionListing};
use crate::base::error::{Error, Result};
use crate::base::types::TopicPartition;
use crate::client::Client;
use crate::client::cluster::Cluster;
use crate::protocol::wire::{self, Api};

/// Manages topics, groups, transactions, settings, access and replicas. Cheap to make and to clone.
///
/// Each step of a call retries what is worth retrying, up to the client's API timeout. A call that
/// returns a `Vec` of results has one for each item, in their order, and retries only those that need it.
///
/// ```
/// use handover::{Admin, Client, NewTopic};
///
/// async fn prepare(client: &Client) -> handover::Result<()> {
///     let admin = Admin::new(client);
///     admin.create_topic(NewTopic::new("orders").partitions(6)).await?;
///     for partition in admin.lag("billing").await? {
///         println!("{} is {:?} behind", partition.partition(), partition.lag());
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

impl Admin {
    /// Uses the connections and settings of `client`.
    pub fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
        }
    }

    fn cluster(&self) -> &Cluster {
        self.client.cluster()
    }

    /// How long a broker may work on a change before it answers.
    fn patience_ms(&self) -> i32 {
        wire::millis(self.client.settings().client.request_timeout / 2)
    }

    /// Asks every broker, for state that is spread over their coordinators.
    async fn ask_all<R: Api + Clone + Sync>(
        &self,
        action: &str,
        request: R,
        code: fn(&R::Response) -> i16,
    ) -> Result<Vec<R::Response>> {
        let cluster = self.cluster();
        let attempt = || async {
            let snapshot = cluster.refreshed().await;
            snapshot.failure.clone().map_or(Ok(()), Err)?;
            let ask = |broker: &i32| {
                let (link, request) = (cluster.general_link(*broker), request.clone());
                cluster
                    .runtime()
                    .spawn(async move { link.call(|_| request).await })
            };
            let mut replies = Vec::new();
            for task in snapshot.brokers.keys().map(ask).collect::<Vec<_>>() {
                let reply = task.await??;
                Error::check(code(&reply), action)?;
                replies.push(reply);
            }
            Ok(replies)
        };
        cluster.retry(action, attempt).await
    }
}

/// Names each topic once, since a broker may take only one mention of it.
fn per_topic<'a, P, T>(
    partitions: impl IntoIterator<Item = (&'a TopicPartition, P)>,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let mut items = Vec::from_iter(partitions.into_iter().map(|(it, item)| (it.topic(), item)));
    items.sort_by_key(|(name, _)| *name);
    let topics = wire::by_topic(items).into_iter();
    Vec::from_iter(topics.map(|(name, items)| topic(wire::topic_name(name), items)))
}
