//! The least that speaks Kafka's protocol. It shares no code with the client under test.

use std::io;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::{RequestHeader, ResponseHeader, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::PATIENCE;

/// Sends one request on a new connection and reads its reply.
pub async fn call<R: Request>(
    address: &str,
    client_id: &str,
    version: i16,
    request: &R,
) -> io::Result<R::Response> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_client_id(Some(text(client_id)));
    let mut message = Vec::new();
    (header.encode(&mut message, R::header_version(version)))
        .and_then(|()| request.encode(&mut message, version))
        .expect("the request fits its version");
    let exchange = async {
        let mut stream = TcpStream::connect(address).await?;
        stream.write_all(&framed(&message)).await?;
        read_frame(&mut stream).await
    };
    let mut reply = tokio::time::timeout(PATIENCE, exchange).await??;
    ResponseHeader::decode(&mut reply, R::Response::header_version(version))
        .and_then(|_| R::Response::decode(&mut reply, version))
        .map_err(io::Error::other)
}

/// A string as kafka-protocol wants it.
pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

/// A topic name as kafka-protocol wants it.
pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

pub(crate) fn framed(message: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(message.len() + 4);
    frame.put_u32(message.len() as u32);
    frame.put_slice(message);
    frame
}

/// Reads one frame, and returns it without its length.
pub(crate) async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let length = stream.read_u32().await? as usize;
    if length > 256 << 20 {
        return Err(io::Error::other("not a Kafka frame"));
    }
    let mut message = vec![0; length];
    stream.read_exact(&mut message).await?;
    Ok(message.into())
}
