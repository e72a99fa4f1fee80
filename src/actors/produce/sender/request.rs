//! Produce requests, written by hand so that large batches are never copied.

use std::future::Future;
use std::pin::Pin;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use uuid::Uuid;

use super::{Membership, Sender, registered};
use crate::actors::produce::errand::Errand;
use crate::actors::produce::sequence::Ticket;
use crate::base::error::Result;
use crate::base::stats::Timed;
use crate::client::net::Connection;
use crate::config::Acks;
use crate::protocol::record::{Sealed, Stamp};
use crate::protocol::wire;

const FIRST_FLEXIBLE: i16 = 9;
const FIRST_WITH_TOPIC_IDS: i16 = 13;
/// Below this, copying a batch costs less than a slice of its own in the write.
const COPY_BELOW: usize = 2048;

/// A request that awaits its reply, which is `None` under acks=0.
pub(super) struct Flight {
    pub reply: Pin<Box<dyn Future<Output = Result<Option<ProduceResponse>>> + Send>>,
    pub batches: Vec<Sent>,
    pub launched: Instant,
}

pub(super) struct Sent {
    pub partition: usize,
    pub ticket: Ticket,
    /// Nil if the request named the topic.
    pub topic_id: Uuid,
}

impl Sender {
    /// Sends the waiting batch of each of `chosen`, which must all have one, and room for it.
    pub(super) fn launch(
        &mut self,
        route: usize,
        connection: &Connection,
        chosen: &mut [usize],
        now: Instant,
    ) {
        let mut cap = self.produce_version_cap;
        if chosen
            .iter()
            .any(|index| self.partition(*index).topic_id.is_nil())
        {
            cap = cap.min(FIRST_WITH_TOPIC_IDS - 1);
        }
        let version = match connection.version_up_to::<ProduceRequest>(cap) {
            Ok(version) => version,
            Err(error) => {
                return chosen
                    .iter()
                    .for_each(|index| self.withdraw_all(*index, &error));
            }
        };
        if self.transactional_id.is_some() {
            self.report_first_writes(chosen);
        }
        let name = |index: &usize| self.partitions[*index].as_ref().map(|p| &p.tray.partition);
        let topic = |index: &usize| name(index).map(|name| name.topic());
        if !chosen
            .windows(2)
            .all(|pair| topic(&pair[0]) == topic(&pair[1]))
        {
            chosen.sort_unstable_by_key(topic);
        }
        let topics: Vec<_> = chosen.chunk_by(|a, b| topic(a) == topic(b)).collect();

        let settings = &self.shared.settings;
        let mut body = Body::new(version, chosen.len());
        body.string(self.transactional_id.as_ref().map(|id| id.as_str()));
        body.small.put_i16(match settings.acks {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        });
        // Less than our own limit, so that slow replicas get the broker's answer, not a dropped socket.
        body.small.put_i32(wire::millis(
            self.request_timeout - self.request_timeout / 10,
        ));
        body.length(topics.len());
        let mut batches = Vec::with_capacity(chosen.len());
        self.launches += 1;
        for indexes in topics {
            let first = registered(&mut self.partitions, indexes[0]);
            let topic_id = if version >= FIRST_WITH_TOPIC_IDS {
                body.small.put_slice(first.topic_id.as_bytes());
                first.topic_id
            } else {
                body.string(Some(first.tray.partition.topic()));
                Uuid::nil()
            };
            body.length(indexes.len());
            for &index in indexes {
                let partition = registered(&mut self.partitions, index);
                partition.served = self.launches;
                let launched = partition.pipeline.launch(now);
                let (ticket, stamp, batch) = launched.expect("chosen for having a batch and room");
                let queued =
                    (now + self.delivery_timeout).saturating_duration_since(batch.deadline);
                self.shared.counters.timings.record(Timed::Queued, queued);
                body.batch(partition.tray.partition.partition(), &batch.sealed, stamp);
                batches.push(Sent {
                    partition: index,
                    ticket,
                    topic_id,
                });
            }
            body.end_struct();
        }
        body.end_struct();

        let reply: Pin<Box<dyn Future<Output = _> + Send>> = if settings.acks == Acks::None {
            let written = connection.send_unanswered::<ProduceRequest>(body.finish(), version);
            Box::pin(async { written.await.map(|()| None) })
        } else {
            let reply =
                connection.send_encoded::<ProduceRequest>(body.finish(), version, Duration::ZERO);
            Box::pin(async { reply.await.map(Some) })
        };
        let route = &mut self.routes[route];
        route.start_waiting(now);
        route.flights.push_back(Flight {
            reply,
            batches,
            launched: now,
        });
    }

    /// A partition that was only enrolled needs no marker, and must not be waited for.
    fn report_first_writes(&mut self, chosen: &[usize]) {
        let (known, mut written) = (self.shared.cluster.snapshot(), Vec::new());
        for &index in chosen {
            let partition = self.partition(index);
            if partition.membership == Membership::Enrolled {
                partition.membership = Membership::Written;
                let name = partition.tray.partition.clone();
                let epoch = known.partition(&name).map_or(-1, |it| it.leader_epoch);
                written.push((name, epoch));
            }
        }
        if !written.is_empty() {
            let _ = self.errands.send(Errand::Written(written));
        }
    }
}

struct Body {
    flexible: bool,
    parts: Vec<Bytes>,
    /// What has been written since the last part.
    small: BytesMut,
}

impl Body {
    fn new(version: i16, batches: usize) -> Self {
        Self {
            flexible: version >= FIRST_FLEXIBLE,
            parts: Vec::new(),
            small: BytesMut::with_capacity(256 + 80 * batches),
        }
    }

    /// Of an array or of bytes.
    fn length(&mut self, length: usize) {
        if !self.flexible {
            return self.small.put_i32(length as i32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.small.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.small.put_u8(rest as u8);
    }

    fn string(&mut self, text: Option<&str>) {
        match text {
            None if self.flexible => self.small.put_u8(0),
            None => self.small.put_i16(-1),
            Some(text) if self.flexible => self.length(text.len()),
            Some(text) => self.small.put_i16(text.len() as i16),
        }
        self.small.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn batch(&mut self, partition: i32, sealed: &Sealed, stamp: Stamp) {
        self.small.put_i32(partition);
        self.length(sealed.size());
        self.small.put_slice(&sealed.header(stamp));
        if sealed.body.len() < COPY_BELOW {
            self.small.put_slice(&sealed.body);
        } else {
            self.parts
                .extend([self.small.split().freeze(), sealed.body.clone()]);
        }
        self.end_struct();
    }

    /// No tagged fields.
    fn end_struct(&mut self) {
        if self.flexible {
            self.small.put_u8(0);
        }
    }

    fn finish(mut self) -> Vec<Bytes> {
        if !self.small.is_empty() {
            self.parts.push(self.small.freeze());
        }
        self.parts
    }
}
