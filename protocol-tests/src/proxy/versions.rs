//! Making a broker look older than it is.

use std::io;
use std::sync::LazyLock;

use bytes::Bytes;
use handover::ErrorCode;
use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::messages::api_versions_response::ApiVersion;

use super::{ApiKey, Proxy, Seen, relay};

/// The last versions before flexible encoding, which is about Kafka 2.3, with later APIs hidden.
pub const OLD_VERSIONS: &[(ApiKey, i16)] = &[
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 11),
    (ApiKey::ListOffsets, 5),
    (ApiKey::Metadata, 8),
    (ApiKey::OffsetCommit, 7),
    (ApiKey::OffsetFetch, 5),
    (ApiKey::FindCoordinator, 2),
    (ApiKey::JoinGroup, 5),
    (ApiKey::Heartbeat, 3),
    (ApiKey::LeaveGroup, 2),
    (ApiKey::SyncGroup, 3),
    (ApiKey::DescribeGroups, 4),
    (ApiKey::ListGroups, 2),
    (ApiKey::ApiVersions, 2),
    (ApiKey::CreateTopics, 4),
    (ApiKey::DeleteTopics, 3),
    (ApiKey::DeleteRecords, 1),
    (ApiKey::InitProducerId, 1),
    (ApiKey::OffsetForLeaderEpoch, 3),
    (ApiKey::AddPartitionsToTxn, 1),
    (ApiKey::AddOffsetsToTxn, 1),
    (ApiKey::EndTxn, 1),
    (ApiKey::TxnOffsetCommit, 2),
    (ApiKey::DescribeConfigs, 2),
    (ApiKey::AlterConfigs, 1),
    (ApiKey::SaslAuthenticate, 1),
    (ApiKey::CreatePartitions, 1),
    (ApiKey::DeleteGroups, 1),
    (ApiKey::IncrementalAlterConfigs, 0),
    (ApiKey::DescribeCluster, -1),
    (ApiKey::DescribeProducers, -1),
    (ApiKey::DescribeTransactions, -1),
    (ApiKey::ListTransactions, -1),
    (ApiKey::ConsumerGroupHeartbeat, -1),
    (ApiKey::ConsumerGroupDescribe, -1),
    (ApiKey::DescribeTopicPartitions, -1),
];

/// Whether `HANDOVER_OLD_VERSIONS` is set, which offers [`OLD_VERSIONS`] to every client.
pub fn old_versions_for_all() -> bool {
    static SET: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("HANDOVER_OLD_VERSIONS").is_some());
    *SET
}

/// The ceilings that apply to one client.
pub(super) struct Offer(Vec<(ApiKey, i16)>);

impl Offer {
    pub fn to(proxy: &Proxy, seen: &Seen) -> Self {
        let offers = proxy.0.offers.lock();
        let mut ceilings = offers.get(&seen.client_id).cloned().unwrap_or_default();
        if old_versions_for_all() {
            ceilings.extend(OLD_VERSIONS);
        }
        Self(ceilings)
    }

    fn highest(&self, api: i16) -> i16 {
        let ceilings = self.0.iter().filter(|(key, _)| *key as i16 == api);
        ceilings.map(|(_, max)| *max).min().unwrap_or(i16::MAX)
    }

    /// Treats a request that is too new as an old broker does: only ApiVersions gets an answer.
    pub fn refusal(&self, seen: &Seen) -> io::Result<Option<Bytes>> {
        let highest = self.highest(seen.api as i16);
        if seen.version <= highest {
            return Ok(None);
        }
        if seen.api != ApiKey::ApiVersions {
            eprintln!("proxy: {:?} {} was not offered", seen.api, seen.version);
            return Err(relay::cut());
        }
        let own = ApiVersion::default()
            .with_api_key(seen.api as i16)
            .with_max_version(highest);
        let reply = ApiVersionsResponse::default()
            .with_error_code(ErrorCode::UNSUPPORTED_VERSION.get())
            .with_api_keys(vec![own]);
        let mut oldest = seen.clone();
        oldest.version = 0;
        Ok(Some(oldest.encode_reply(&reply)))
    }

    pub fn lower(&self, seen: &Seen, frame: Bytes) -> Bytes {
        // The error code follows the correlation id. A refusal is in version 0, whatever was asked.
        if seen.api != ApiKey::ApiVersions || self.0.is_empty() || frame[4..6] != [0, 0] {
            return frame;
        }
        let mut reply: ApiVersionsResponse = seen.decode_reply(frame);
        reply.api_keys.retain_mut(|api| {
            api.max_version = api.max_version.min(self.highest(api.api_key));
            api.max_version >= api.min_version
        });
        seen.encode_reply(&reply)
    }
}
