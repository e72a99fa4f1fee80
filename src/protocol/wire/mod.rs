//! Kafka's messages as bytes, with no I/O.

mod commit;
pub(crate) mod frame;
pub(crate) mod guard;
pub(crate) mod member;
mod versions;

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::{Decodable, StrBytes};

use crate::base::error::{Error, ErrorKind, Result};
pub(crate) use commit::{offset_commit, txn_offset_commit};
#[cfg(feature = "unstable")]
pub(crate) use versions::AnyApi;
#[cfg(any(test, feature = "unstable"))]
pub(crate) use versions::negotiable;
pub(crate) use versions::{Api, Versions};

/// The longest string that a broker reads. It hangs up on a longer one, even in the versions whose
/// length prefix has room for it.
const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// A request's body.
pub(crate) fn encode<R: Api>(request: &R, version: i16) -> Result<Bytes> {
    let api = R::API;
    let encode_at = |version| {
        let mut body = BytesMut::new();
        request.encode(&mut body, version).map_err(|e| {
            let message = format!("this request does not fit {api:?} v{version}: {e}");
            Error::new(ErrorKind::Unsupported, message)
        })?;
        match guard::requests::long_string(api, version, &body, MAX_STRING_BYTES) {
            None => Ok(body.freeze()),
            Some((field, bytes)) => Err(Error::usage(format!(
                "`{field}` in a {api:?} request has {bytes} bytes, and Kafka takes at most {MAX_STRING_BYTES}"
            ))),
        }
    };
    // An old version cannot hold such a string at all, and the newest can say which it is.
    encode_at(version).map_err(|misfit| match encode_at(*R::SPOKEN.end()) {
        Err(long) if long.kind() == ErrorKind::Usage => long,
        _ => misfit,
    })
}

/// A reply's body. Every reply is decoded here and nowhere else.
pub(crate) fn decode<R: Api>(
    mut body: Bytes,
    version: i16,
    max_elements: usize,
) -> Result<R::Response> {
    guard::check(R::API, version, &body, max_elements)?;
    R::Response::decode(&mut body, version).map_err(|e| {
        let api = R::API;
        Error::new(
            ErrorKind::Protocol,
            format!("malformed {api:?} v{version} reply: {e}"),
        )
    })
}

pub(crate) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(crate) fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

/// A duration as the protocol's 32-bit milliseconds.
pub(crate) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Groups per-partition items under their topics, as nearly every request wants them.
/// Only neighbours are merged, so the order of the items is kept.
pub(crate) fn by_topic<K: PartialEq, T>(
    items: impl IntoIterator<Item = (K, T)>,
) -> Vec<(K, Vec<T>)> {
    let mut topics: Vec<(K, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match topics.last_mut() {
            Some((last, items)) if *last == topic => items.push(item),
            _ => topics.push((topic, vec![item])),
        }
    }
    topics
}
