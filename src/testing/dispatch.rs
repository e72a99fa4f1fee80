//! From a request's bytes to its handler, and from the response back to bytes.

use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsResponse, FetchRequest, ProduceRequest, RequestHeader, ResponseHeader,
    ShareFetchRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::call::{Call, code, require};
use super::state::{Shared, State};
use crate::ErrorCode;
use crate::protocol::wire::guard::requests;
use crate::protocol::wire::text;

const FEATURES: [(&str, i16); 3] = [
    ("group.version", 1),
    ("share.version", 1),
    ("transaction.version", 2),
];

/// Returns the framed reply, if the request has one. An error closes the connection.
pub(super) async fn serve(
    shared: &Shared,
    (broker, connection): (i32, u64),
    mut frame: Bytes,
) -> io::Result<Option<Vec<u8>>> {
    let [a, b, c, d, ..] = *frame else {
        return Err(invalid("a request is shorter than its header"));
    };
    let (key, version) = (i16::from_be_bytes([a, b]), i16::from_be_bytes([c, d]));
    let unserved = || invalid(format!("API key {key} is not served at version {version}"));
    let (api, versions) = requests::served()
        .find(|(api, _)| *api as i16 == key)
        .ok_or_else(unserved)?;
    let known_version = versions.contains(&version);
    if !known_version && api != ApiKey::ApiVersions {
        return Err(unserved());
    }
    let header =
        RequestHeader::decode(&mut frame, api.request_header_version(version)).map_err(invalid)?;
    if known_version && !requests::is_sound(api, version, &frame) {
        return Err(invalid(format!(
            "a {api:?} v{version} request is malformed"
        )));
    }
    let (loses_reply, call) = {
        let mut state = shared.state.lock();
        if state.is_down {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let call = Call {
            broker,
            connection,
            brokers: state.ports.len(),
            version: if known_version { version } else { 0 },
            client_id: header.client_id.unwrap_or_default(),
            now: Instant::now(),
            fault: state.take_fault(key),
        };
        (state.loses_reply(key), call)
    };
    let exchange = Serving {
        shared,
        call,
        correlation_id: header.correlation_id,
        body: frame,
    };
    let reply = match api {
        ApiKey::ApiVersions => exchange.reply(&api_versions(known_version)),
        ApiKey::Produce => {
            let request: ProduceRequest = exchange.request()?;
            let wants_reply = request.acks != 0;
            let response = shared.update(|state| state.produce(&exchange.call, request));
            if !wants_reply && !loses_reply {
                return Ok(None);
            }
            exchange.reply(&response)
        }
        ApiKey::Fetch => {
            let request: FetchRequest = exchange.request()?;
            let fetch = |state: &mut State, call: &Call| state.fetch(call, &request);
            exchange.reply(&exchange.long_poll(request.max_wait_ms, fetch).await)
        }
        ApiKey::ShareFetch => {
            let request: ShareFetchRequest = exchange.request()?;
            let answers = shared.update(|state| state.begin_share_fetch(&exchange.call, &request));
            let fetch =
                |state: &mut State, call: &Call| state.share_fetch(call, &request, &answers);
            exchange.reply(&exchange.long_poll(request.max_wait_ms, fetch).await)
        }
        // A dropped sender means that the member has since asked again on another connection.
        ApiKey::JoinGroup => exchange.reply(
            &exchange
                .handle(State::join_group)?
                .await
                .map_err(io::Error::other)?,
        ),
        ApiKey::SyncGroup => exchange.reply(
            &exchange
                .handle(State::sync_group)?
                .await
                .map_err(io::Error::other)?,
        ),
        ApiKey::ListOffsets => exchange.answer(State::list_offsets),
        ApiKey::Metadata => exchange.answer(State::metadata),
        ApiKey::OffsetCommit => exchange.answer(State::offset_commit),
        ApiKey::OffsetFetch => exchange.answer(State::offset_fetch),
        ApiKey::FindCoordinator => exchange.answer(State::find_coordinator),
        ApiKey::Heartbeat => exchange.answer(State::heartbeat),
        ApiKey::LeaveGroup => exchange.answer(State::leave_group),
        ApiKey::DescribeGroups => exchange.answer(State::describe_groups),
        ApiKey::ListGroups => exchange.answer(State::list_groups),
        ApiKey::CreateTopics => exchange.answer(State::create_topics),
        ApiKey::DeleteTopics => exchange.answer(State::delete_topics),
        ApiKey::DeleteRecords => exchange.answer(State::delete_records),
        ApiKey::InitProducerId => exchange.answer(State::init_producer_id),
        ApiKey::OffsetForLeaderEpoch => exchange.answer(State::offset_for_leader_epoch),
        ApiKey::AddPartitionsToTxn => exchange.answer(State::add_partitions_to_txn),
        ApiKey::AddOffsetsToTxn => exchange.answer(State::add_offsets_to_txn),
        ApiKey::EndTxn => exchange.answer(State::end_txn),
        ApiKey::TxnOffsetCommit => exchange.answer(State::txn_offset_commit),
        ApiKey::DescribeConfigs => exchange.answer(State::describe_configs),
        ApiKey::CreatePartitions => exchange.answer(State::create_partitions),
        ApiKey::DeleteGroups => exchange.answer(State::delete_groups),
        ApiKey::IncrementalAlterConfigs => exchange.answer(State::alter_configs),
        ApiKey::DescribeTransactions => exchange.answer(State::describe_transactions),
        ApiKey::ListTransactions => exchange.answer(State::list_transactions),
        ApiKey::ConsumerGroupHeartbeat => exchange.answer(State::consumer_heartbeat),
        ApiKey::ConsumerGroupDescribe => exchange.answer(State::describe_consumer_groups),
        ApiKey::ShareGroupHeartbeat => exchange.answer(State::share_heartbeat),
        ApiKey::ShareGroupDescribe => exchange.answer(State::describe_share_groups),
        ApiKey::ShareAcknowledge => exchange.answer(State::share_acknowledge),
        ApiKey::DescribeShareGroupOffsets => exchange.answer(State::describe_share_offsets),
        ApiKey::AlterShareGroupOffsets => exchange.answer(State::alter_share_offsets),
        _ => Err(unserved()),
    };
    match loses_reply {
        true => Err(io::ErrorKind::ConnectionReset.into()),
        false => reply.map(Some),
    }
}

pub(super) fn invalid(cause: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

fn api_versions(known_version: bool) -> ApiVersionsResponse {
    let keys = requests::served().map(|(api, versions)| {
        // Like Kafka, offer Produce's retired versions: librdkafka will not compress otherwise.
        let min = if api == ApiKey::Produce {
            0
        } else {
            *versions.start()
        };
        ApiVersion::default()
            .with_api_key(api as i16)
            .with_min_version(min)
            .with_max_version(*versions.end())
    });
    let features = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(text(name))
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_finalized_features_epoch(0)
        .with_finalized_features(features.into())
        .with_error_code(code(require(known_version, ErrorCode::UNSUPPORTED_VERSION)))
        .with_api_keys(keys.collect())
}

/// One request on its way to a reply.
struct Serving<'a> {
    shared: &'a Shared,
    call: Call,
    correlation_id: i32,
    body: Bytes,
}

impl Serving<'_> {
    fn answer<R: Request>(
        &self,
        handler: fn(&mut State, &Call, R) -> R::Response,
    ) -> io::Result<Vec<u8>> {
        self.reply(&self.handle(handler)?)
    }

    fn handle<R: Request, T>(&self, handler: fn(&mut State, &Call, R) -> T) -> io::Result<T> {
        let request = self.request()?;
        Ok(self
            .shared
            .update(|state| handler(state, &self.call, request)))
    }

    /// `look` gives a response, and whether that is reason enough to stop waiting.
    async fn long_poll<T>(&self, wait_ms: i32, look: impl Fn(&mut State, &Call) -> (T, bool)) -> T {
        let deadline = self.call.now + Duration::from_millis(wait_ms.max(0) as u64);
        loop {
            let changed = self.shared.changed.notified();
            let call = Call {
                now: Instant::now(),
                ..self.call.clone()
            };
            let (response, enough) = look(&mut self.shared.state.lock(), &call);
            if enough || Instant::now() >= deadline {
                return response;
            }
            let _ = tokio::time::timeout_at(deadline.into(), changed).await;
        }
    }

    fn request<R: Request>(&self) -> io::Result<R> {
        R::decode(&mut self.body.clone(), self.call.version).map_err(invalid)
    }

    fn reply<R: Encodable + HeaderVersion>(&self, response: &R) -> io::Result<Vec<u8>> {
        let mut frame = vec![0; 4];
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        header
            .encode(&mut frame, R::header_version(self.call.version))
            .map_err(invalid)?;
        response
            .encode(&mut frame, self.call.version)
            .map_err(invalid)?;
        let length = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        Ok(frame)
    }
}
