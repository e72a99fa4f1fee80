//! Requests as the proxy sees them.

use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, Request, decode_request_header_from_buffer};

/// The log keeps bodies up to this size.
const KEPT_BYTES: usize = 16 << 10;

/// One request in the proxy's log.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Numbers the connection that it came on.
    pub connection: usize,
    /// The broker that it was meant for.
    pub broker: i32,
    /// Who sent it.
    pub client_id: String,
    /// Which request it is.
    pub api: ApiKey,
    /// Its version.
    pub version: i16,
    /// When it arrived.
    pub at: Instant,
    /// Its size.
    pub request_bytes: usize,
    /// The size of the reply, or 0 while there is none.
    pub reply_bytes: usize,
    pub(super) header: RequestHeader,
    body: Option<Bytes>,
    reply: Option<Bytes>,
}

impl Seen {
    pub(super) fn parse(connection: usize, broker: i32, frame: &Bytes) -> Option<Self> {
        let mut body = frame.clone();
        let header = decode_request_header_from_buffer(&mut body).ok()?;
        Some(Self {
            connection,
            broker,
            client_id: header.client_id.as_deref().unwrap_or_default().into(),
            api: ApiKey::try_from(header.request_api_key).ok()?,
            version: header.request_api_version,
            at: Instant::now(),
            request_bytes: frame.len(),
            reply_bytes: 0,
            // The client id is a slice that would keep the whole frame alive.
            header: header.with_client_id(None),
            body: Some(body),
            reply: None,
        })
    }

    /// The request itself. Panics if it is another API's, or was over 16 KiB and so not kept.
    pub fn request<R: Request>(&self) -> R {
        assert_eq!(R::KEY, self.api as i16, "this is a {:?}", self.api);
        let mut body = self.body.clone().expect("the request was kept");
        R::decode(&mut body, self.version).expect("a well-formed request")
    }

    /// The reply to request type `R`, if there is one yet and it was at most 16 KiB.
    pub fn reply<R: Request>(&self) -> Option<R::Response> {
        Some(self.decode_reply(self.reply.clone()?))
    }

    pub(super) fn for_log(&self) -> Self {
        let mut logged = self.clone();
        logged.body.take_if(|body| body.len() > KEPT_BYTES);
        logged
    }

    pub(super) fn note_reply(&mut self, frame: &Bytes) {
        self.reply_bytes = frame.len();
        self.reply = (frame.len() <= KEPT_BYTES).then(|| frame.clone());
    }

    pub(super) fn decode_reply<T: Decodable>(&self, mut frame: Bytes) -> T {
        ResponseHeader::decode(&mut frame, self.api.response_header_version(self.version))
            .and_then(|_| T::decode(&mut frame, self.version))
            .expect("a well-formed reply")
    }

    pub(super) fn encode_reply(&self, reply: &impl Encodable) -> Bytes {
        let mut frame = Vec::new();
        ResponseHeader::default()
            .with_correlation_id(self.header.correlation_id)
            .encode(&mut frame, self.api.response_header_version(self.version))
            .and_then(|()| reply.encode(&mut frame, self.version))
            .expect("the reply fits its version");
        frame.into()
    }
}
