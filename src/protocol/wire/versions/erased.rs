//! The APIs as values, so that tests and fuzzers can go through them all.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::{ALL, Api};
use crate::base::error::Result;
use crate::protocol::wire;

/// An API with its message types erased.
pub(crate) struct AnyApi {
    pub key: ApiKey,
    versions: RangeInclusive<i16>,
    /// [`wire::decode`].
    pub decode: fn(Bytes, i16, usize) -> Result<()>,
    /// How many bytes the decoder leaves unread when it runs with no guard.
    pub unread: fn(Bytes, i16) -> Option<usize>,
}

impl AnyApi {
    pub const fn of<R: Api>() -> Self {
        Self {
            key: R::API,
            versions: R::SPOKEN,
            decode: |body, version, limit| wire::decode::<R>(body, version, limit).map(drop),
            unread: |mut body, version| {
                R::Response::decode(&mut body, version).ok()?;
                Some(body.len())
            },
        }
    }
}

/// Every API and version that the client may negotiate.
pub(crate) fn negotiable() -> impl Iterator<Item = (&'static AnyApi, i16)> {
    let apis = ALL.iter();
    apis.flat_map(|api| api.versions.clone().map(move |version| (api, version)))
}
