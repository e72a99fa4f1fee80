//! Whole frames over a byte stream.

use std::collections::VecDeque;
use std::future::{Future, poll_fn};
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::socket::Socket;
use super::tls;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::stats::Counters;
use crate::protocol::wire::frame::{self, REPLY_PREFIX};

/// Replies up to this size take one read and one copy; larger ones are read in place.
const SCRATCH_BYTES: usize = 8 << 10;
/// A reader has one frame in use, one in its slot and one arriving.
const RECYCLED_FRAMES: usize = 3;
/// Below this the allocator reuses memory well by itself.
const RECYCLE_FROM: usize = 128 << 10;

pub(super) struct Transport {
    stream: Box<dyn Socket>,
    client_id: Arc<str>,
    pub counters: Arc<Counters>,
    correlation: i32,
    unwritten: VecDeque<Bytes>,
    unflushed: bool,
    scratch: BytesMut,
    /// The reply being read, and its full length.
    arriving: Option<(BytesMut, usize)>,
    /// Large frames handed out earlier. Fresh memory would fault on every page.
    recycled: VecDeque<Bytes>,
}

impl Transport {
    pub fn new(stream: Box<dyn Socket>, client_id: Arc<str>, counters: Arc<Counters>) -> Self {
        Self {
            stream,
            client_id,
            counters,
            correlation: 0,
            unwritten: VecDeque::new(),
            unflushed: false,
            scratch: BytesMut::new(),
            arriving: None,
            recycled: VecDeque::new(),
        }
    }

    /// Queues a request for `poll_write`, and gives its correlation id.
    pub fn push(&mut self, api: ApiKey, version: i16, body: Vec<Bytes>) -> i32 {
        self.correlation = self.correlation.wrapping_add(1) & i32::MAX;
        let len = body.iter().map(Bytes::len).sum();
        self.unwritten.push_back(frame::request_head(
            api,
            version,
            self.correlation,
            &self.client_id,
            len,
        ));
        self.unwritten
            .extend(body.into_iter().filter(|part| !part.is_empty()));
        self.counters.requests.add(1);
        self.correlation
    }

    /// Ready once everything pushed has been written.
    pub fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while !self.unwritten.is_empty() {
            let slices: Vec<_> = self
                .unwritten
                .iter()
                .take(1024)
                .map(|part| IoSlice::new(part))
                .collect();
            let mut written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, &slices))
                .map_err(broken)?;
            if written == 0 {
                return Poll::Ready(Err(broken(io::ErrorKind::WriteZero.into())));
            }
            self.counters.bytes_sent.add(written);
            self.unflushed = true;
            while let Some(part) = self.unwritten.pop_front_if(|part| part.len() <= written) {
                written -= part.len();
            }
            if let Some(part) = self.unwritten.front_mut() {
                part.advance(written);
            }
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx)).map_err(broken)?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// The next reply, which must answer `correlation`, without its prefix.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        correlation: i32,
        max_frame: usize,
    ) -> Poll<Result<Bytes>> {
        loop {
            if let Some((frame, len)) = &mut self.arriving {
                while frame.len() < *len {
                    let missing = *len - frame.len();
                    ready!(read(&mut self.stream, cx, &mut frame.limit(missing)))?;
                }
                let frame = std::mem::take(frame).freeze();
                self.arriving = None;
                self.counters.bytes_received.add(REPLY_PREFIX + frame.len());
                if frame.len() >= RECYCLE_FROM && self.recycled.len() < RECYCLED_FRAMES {
                    self.recycled.push_back(frame.clone());
                }
                return Poll::Ready(Ok(frame));
            }
            while self.scratch.len() < REPLY_PREFIX {
                self.scratch.reserve(SCRATCH_BYTES - self.scratch.len());
                if let Err(closed) = ready!(read(&mut self.stream, cx, &mut self.scratch)) {
                    // A TLS alert is one byte shorter than the prefix, and deserves its own message.
                    if self.scratch.is_empty() || self.scratch[0] == 0 {
                        return Poll::Ready(Err(closed));
                    }
                    self.scratch.resize(REPLY_PREFIX, 0);
                }
            }
            let mut prefix = [0; REPLY_PREFIX];
            self.scratch.copy_to_slice(&mut prefix);
            let len = frame::reply_len(prefix, correlation, max_frame)?;
            let mut frame = self.buffer_for(len);
            frame.put((&mut self.scratch).take(len));
            self.arriving = Some((frame, len));
        }
    }

    /// One request and its reply's body, for the handshakes that come before pipelining.
    pub async fn exchange(&mut self, api: ApiKey, version: i16, body: Bytes) -> Result<Bytes> {
        const MAX_HANDSHAKE_FRAME: usize = 1 << 20;
        let correlation = self.push(api, version, vec![body]);
        poll_fn(|cx| self.poll_write(cx)).await?;
        let rest = poll_fn(|cx| self.poll_read(cx, correlation, MAX_HANDSHAKE_FRAME)).await?;
        frame::reply_body(api, version, rest)
    }

    /// Whether part of a reply has arrived.
    pub fn is_receiving(&self) -> bool {
        self.arriving.is_some()
    }

    /// Whether `release_buffers` would free anything.
    pub fn holds_buffers(&self) -> bool {
        !self.recycled.is_empty()
    }

    pub fn release_buffers(&mut self) {
        self.recycled.clear();
    }

    fn buffer_for(&mut self, len: usize) -> BytesMut {
        if len < RECYCLE_FROM {
            return BytesMut::with_capacity(len);
        }
        let free = self.recycled.iter().position(Bytes::is_unique);
        // With none free, forget the oldest: the application may be keeping it for good.
        let oldest = (self.recycled.len() == RECYCLED_FRAMES).then_some(0);
        let reused = free
            .or(oldest)
            .and_then(|index| self.recycled.remove(index)?.try_into_mut().ok());
        match reused {
            Some(mut buffer) if buffer.capacity() >= len => {
                buffer.clear();
                buffer
            }
            // The slack lets frames of nearly one size share buffers. Untouched pages cost nothing.
            _ => BytesMut::with_capacity(len + len / 2),
        }
    }
}

fn read(
    stream: &mut Box<dyn Socket>,
    cx: &mut Context<'_>,
    into: &mut impl BufMut,
) -> Poll<Result<()>> {
    Poll::Ready(match ready!(pin!(stream.read_buf(into)).poll(cx)) {
        Ok(1..) => Ok(()),
        // rustls reports a close with no farewell as an unexpected end.
        Err(e) if e.kind() != io::ErrorKind::UnexpectedEof => Err(broken(e)),
        _ => Err(Error::new(
            ErrorKind::Network,
            "the broker closed the connection",
        )),
    })
}

fn broken(cause: io::Error) -> Error {
    tls::explain(&cause)
        .unwrap_or_else(|| Error::new(ErrorKind::Network, format!("the connection broke: {cause}")))
}
