//! The versions we speak, and their intersection with a broker's.

#[cfg(any(test, feature = "unstable"))]
mod erased;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};

#[cfg(any(test, feature = "unstable"))]
pub(crate) use self::erased::{AnyApi, negotiable};
use crate::base::error::{Error, ErrorKind, Result};

/// A request that this client sends.
///
/// kafka-protocol's own `Request` trait needs the broker's half of that crate, which is slow to build.
pub(crate) trait Api: Encodable + Send + 'static {
    type Response: Decodable + Send;
    const API: ApiKey;
    /// Ours rather than kafka-protocol's, which lists versions that it cannot encode or that
    /// brokers refuse from ordinary users.
    const SPOKEN: RangeInclusive<i16>;

    /// How long the broker mutes the connection after this reply (KIP-219).
    fn throttle_ms(_response: &Self::Response) -> i32 {
        0
    }
}

macro_rules! apis {
    ($($request:ident $response:ident $api:ident $versions:expr $(, $throttle:ident)?;)*) => {$(
        impl Api for $request {
            type Response = $response;
            const API: ApiKey = ApiKey::$api;
            const SPOKEN: RangeInclusive<i16> = $versions;
            $(fn throttle_ms(response: &Self::Response) -> i32 {
                response.$throttle
            })?
        }
    )*
        #[cfg(any(test, feature = "unstable"))]
        const ALL: &[AnyApi] = &[$(AnyApi::of::<$request>()),*];
    };
}

// Where a cap depends on the cluster's finalized features, the sender applies it.
apis! {
    ApiVersionsRequest ApiVersionsResponse ApiVersions 0..=4, throttle_time_ms;
    SaslHandshakeRequest SaslHandshakeResponse SaslHandshake 1..=1;
    SaslAuthenticateRequest SaslAuthenticateResponse SaslAuthenticate 0..=2;
    MetadataRequest MetadataResponse Metadata 2..=13, throttle_time_ms;
    ProduceRequest ProduceResponse Produce 3..=13, throttle_time_ms;
    FetchRequest FetchResponse Fetch 4..=17, throttle_time_ms;
    ListOffsetsRequest ListOffsetsResponse ListOffsets 2..=7, throttle_time_ms;
    OffsetForLeaderEpochRequest OffsetForLeaderEpochResponse OffsetForLeaderEpoch 3..=4, throttle_time_ms;
    FindCoordinatorRequest FindCoordinatorResponse FindCoordinator 1..=3, throttle_time_ms;
    JoinGroupRequest JoinGroupResponse JoinGroup 1..=9, throttle_time_ms;
    SyncGroupRequest SyncGroupResponse SyncGroup 0..=5, throttle_time_ms;
    HeartbeatRequest HeartbeatResponse Heartbeat 0..=4, throttle_time_ms;
    LeaveGroupRequest LeaveGroupResponse LeaveGroup 0..=5, throttle_time_ms;
    ConsumerGroupHeartbeatRequest ConsumerGroupHeartbeatResponse ConsumerGroupHeartbeat 0..=1, throttle_time_ms;
    ConsumerGroupDescribeRequest ConsumerGroupDescribeResponse ConsumerGroupDescribe 0..=1, throttle_time_ms;
    OffsetCommitRequest OffsetCommitResponse OffsetCommit 2..=9, throttle_time_ms;
    OffsetFetchRequest OffsetFetchResponse OffsetFetch 2..=9, throttle_time_ms;
    InitProducerIdRequest InitProducerIdResponse InitProducerId 0..=5, throttle_time_ms;
    AddPartitionsToTxnRequest AddPartitionsToTxnResponse AddPartitionsToTxn 0..=3, throttle_time_ms;
    AddOffsetsToTxnRequest AddOffsetsToTxnResponse AddOffsetsToTxn 0..=4, throttle_time_ms;
    EndTxnRequest EndTxnResponse EndTxn 0..=5, throttle_time_ms;
    TxnOffsetCommitRequest TxnOffsetCommitResponse TxnOffsetCommit 0..=5, throttle_time_ms;
    DescribeTransactionsRequest DescribeTransactionsResponse DescribeTransactions 0..=0, throttle_time_ms;
    ListTransactionsRequest ListTransactionsResponse ListTransactions 0..=1, throttle_time_ms;
    CreateTopicsRequest CreateTopicsResponse CreateTopics 2..=7, throttle_time_ms;
    DeleteTopicsRequest DeleteTopicsResponse DeleteTopics 1..=5, throttle_time_ms;
    CreatePartitionsRequest CreatePartitionsResponse CreatePartitions 0..=3, throttle_time_ms;
    DescribeConfigsRequest DescribeConfigsResponse DescribeConfigs 1..=4, throttle_time_ms;
    IncrementalAlterConfigsRequest IncrementalAlterConfigsResponse IncrementalAlterConfigs 0..=1, throttle_time_ms;
    DeleteRecordsRequest DeleteRecordsResponse DeleteRecords 0..=2, throttle_time_ms;
    ListGroupsRequest ListGroupsResponse ListGroups 0..=5, throttle_time_ms;
    DescribeGroupsRequest DescribeGroupsResponse DescribeGroups 0..=5, throttle_time_ms;
    DeleteGroupsRequest DeleteGroupsResponse DeleteGroups 0..=2, throttle_time_ms;
    DescribeAclsRequest DescribeAclsResponse DescribeAcls 1..=3, throttle_time_ms;
    CreateAclsRequest CreateAclsResponse CreateAcls 1..=3, throttle_time_ms;
    DeleteAclsRequest DeleteAclsResponse DeleteAcls 1..=3, throttle_time_ms;
    DescribeClientQuotasRequest DescribeClientQuotasResponse DescribeClientQuotas 0..=1, throttle_time_ms;
    AlterClientQuotasRequest AlterClientQuotasResponse AlterClientQuotas 0..=1, throttle_time_ms;
    DescribeUserScramCredentialsRequest DescribeUserScramCredentialsResponse DescribeUserScramCredentials 0..=0, throttle_time_ms;
    AlterUserScramCredentialsRequest AlterUserScramCredentialsResponse AlterUserScramCredentials 0..=0, throttle_time_ms;
    AlterPartitionReassignmentsRequest AlterPartitionReassignmentsResponse AlterPartitionReassignments 0..=0, throttle_time_ms;
    ListPartitionReassignmentsRequest ListPartitionReassignmentsResponse ListPartitionReassignments 0..=0, throttle_time_ms;
    ElectLeadersRequest ElectLeadersResponse ElectLeaders 1..=2, throttle_time_ms;
    DescribeLogDirsRequest DescribeLogDirsResponse DescribeLogDirs 1..=4, throttle_time_ms;
    DescribeQuorumRequest DescribeQuorumResponse DescribeQuorum 0..=2;
    DescribeProducersRequest DescribeProducersResponse DescribeProducers 0..=0, throttle_time_ms;
    WriteTxnMarkersRequest WriteTxnMarkersResponse WriteTxnMarkers 1..=1;
    OffsetDeleteRequest OffsetDeleteResponse OffsetDelete 0..=0, throttle_time_ms;
    ShareGroupHeartbeatRequest ShareGroupHeartbeatResponse ShareGroupHeartbeat 1..=1, throttle_time_ms;
    ShareFetchRequest ShareFetchResponse ShareFetch 1..=2, throttle_time_ms;
    ShareAcknowledgeRequest ShareAcknowledgeResponse ShareAcknowledge 1..=2, throttle_time_ms;
    ShareGroupDescribeRequest ShareGroupDescribeResponse ShareGroupDescribe 1..=1, throttle_time_ms;
    DescribeShareGroupOffsetsRequest DescribeShareGroupOffsetsResponse DescribeShareGroupOffsets 0..=1, throttle_time_ms;
    AlterShareGroupOffsetsRequest AlterShareGroupOffsetsResponse AlterShareGroupOffsets 0..=0, throttle_time_ms;
    DeleteShareGroupOffsetsRequest DeleteShareGroupOffsetsResponse DeleteShareGroupOffsets 0..=0, throttle_time_ms;
    GetTelemetrySubscriptionsRequest GetTelemetrySubscriptionsResponse GetTelemetrySubscriptions 0..=0, throttle_time_ms;
    PushTelemetryRequest PushTelemetryResponse PushTelemetry 0..=0, throttle_time_ms;
}

/// What one broker offers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Versions {
    offered: HashMap<i16, RangeInclusive<i16>>,
    features: HashMap<String, i16>,
    supported_features: HashMap<String, i16>,
}

impl Versions {
    pub fn new(reply: &ApiVersionsResponse) -> Self {
        let offered = reply
            .api_keys
            .iter()
            .map(|api| (api.api_key, api.min_version..=api.max_version));
        let features = reply
            .finalized_features
            .iter()
            .map(|f| (f.name.to_string(), f.max_version_level));
        let supported =
            (reply.supported_features.iter()).map(|f| (f.name.to_string(), f.max_version));
        Self {
            offered: offered.collect(),
            supported_features: supported.collect(),
            features: features.collect(),
        }
    }

    /// The highest version that both sides speak, up to `cap`.
    pub fn pick<R: Api>(&self, cap: i16) -> Result<i16> {
        let (api, ours) = (R::API, *R::SPOKEN.start()..=cap.min(*R::SPOKEN.end()));
        let problem = match self.offered.get(&(api as i16)) {
            Some(theirs) => {
                let highest = *theirs.end().min(ours.end());
                if ours.contains(&highest) && theirs.contains(&highest) {
                    return Ok(highest);
                }
                format!("offers {api:?} {theirs:?}, and this client speaks {ours:?}")
            }
            None => format!("does not offer {api:?}"),
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("the broker {problem}"),
        ))
    }

    /// The cluster's finalized level of a feature such as `transaction.version`; 0 if it has none.
    pub fn feature(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    /// The highest level of a feature that this broker could run; 0 if it has none.
    pub fn supported_feature(&self, name: &str) -> i16 {
        self.supported_features.get(name).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offering(api: ApiKey, versions: RangeInclusive<i16>) -> Versions {
        Versions {
            offered: [(api as i16, versions)].into(),
            ..Versions::default()
        }
    }

    #[test]
    fn picks_the_highest_common_version_under_the_cap() {
        let pick = |theirs, cap| {
            offering(ApiKey::Produce, theirs)
                .pick::<ProduceRequest>(cap)
                .unwrap()
        };
        assert_eq!(pick(0..=7, i16::MAX), 7);
        assert_eq!(pick(0..=99, i16::MAX), 13);
        assert_eq!(pick(0..=99, 11), 11);
    }

    #[test]
    fn no_common_version_names_the_api() {
        for versions in [
            offering(ApiKey::Fetch, 0..=3),
            offering(ApiKey::Fetch, 90..=99),
            Versions::default(),
        ] {
            let error = versions.pick::<FetchRequest>(i16::MAX).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains("Fetch"), "{error}");
        }
    }
}
