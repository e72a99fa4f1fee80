//! The floor: one blocking socket and handover's batch codec, with checksums and reused buffers, but
//! no metadata, idempotence or retries. The driver also uses it to fill topics and to read them back.

use std::io::{BufReader, IoSlice, Read, Write};
use std::net::TcpStream;
use std::time::SystemTime;

use bench_handover::codec;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use handover::Isolation;
use handover::unstable::record::{Decoder, Encoder, WireBatch};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ApiKey, FetchRequest, FetchResponse, ProduceResponse, TopicName};
use kafka_protocol::protocol::{Decodable, Encodable};
use workload::{Corpus, Fields, ID, Result, Tally, measured};

/// The newest versions without tagged fields, which keeps their framing simple.
const PRODUCE_VERSION: i16 = 8;
const FETCH_VERSION: i16 = 11;
const MAX_IN_FLIGHT: usize = 5;
/// The most that a record adds to its key and value.
const RECORD_OVERHEAD: usize = 12;

fn main() -> Result {
    workload::serve(|job| {
        let socket = TcpStream::connect(job.text("bootstrap"))?;
        socket.set_nodelay(true)?;
        let mut broker = Broker {
            socket: BufReader::new(socket),
            reply: BytesMut::new(),
        };
        match job.text("mode") {
            "produce" => produce(job, &mut broker),
            _ => measured(|| consume(job, &mut broker)),
        }
    })
}

/// Writes to `partitions` partitions from `first`: one after another, or all at once if keyed.
fn produce(job: &Fields, broker: &mut Broker) -> Result {
    let (corpus, count, first): (_, usize, usize) =
        (Corpus::of(job)?, job.get("count"), job.get("first"));
    let partitions: usize = job.get("partitions");
    let width = if job.get("keyed") { partitions } else { 1 };
    let mut encoders = (0..width)
        .map(|_| Encoder::new(codec(job)))
        .collect::<handover::Result<Vec<_>>>()?;
    let request_bytes = (job.get::<usize>("batch") * width).min(job.get("request"));
    let per_request =
        (request_bytes / (job.get::<usize>("size") + ID.len() + RECORD_OVERHEAD)).max(1);
    measured(|| {
        let mut in_flight = 0;
        for (request, from) in (0..count).step_by(per_request).enumerate() {
            let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
            for (key, value) in corpus.records(from..count.min(from + per_request)) {
                let lane = key
                    .and_then(<[u8]>::first_chunk)
                    .map_or(0, |id| lane(*id, width));
                encoders[lane].append(now, key, Some(value), &[]);
            }
            let batches: Vec<_> = encoders.iter_mut().map(Encoder::seal).collect();
            broker.produce(
                job.text("topic"),
                first + request * width % partitions,
                &batches,
            )?;
            encoders
                .iter_mut()
                .zip(batches)
                .for_each(|(encoder, batch)| encoder.reuse(batch));
            in_flight += 1;
            if in_flight == MAX_IN_FLIGHT {
                broker.acknowledgement()?;
                in_flight -= 1;
            }
        }
        (0..in_flight).try_for_each(|_| broker.acknowledgement())?;
        Ok(Fields::default())
    })
}

fn lane(id: [u8; 8], lanes: usize) -> usize {
    let hash = u64::from_le_bytes(id).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    ((hash * lanes as u64) >> 32) as usize
}

/// Reads every partition to its end, from the job's `offsets` or else from 0.
fn consume(job: &Fields, broker: &mut Broker) -> Result<Fields> {
    let mut offsets: Vec<i64> = job.list("offsets");
    offsets.resize(job.get("partitions"), 0);
    let mut unread: Vec<i32> = (0..job.get("partitions")).collect();
    let mut decoder = Decoder::new(Isolation::ReadCommitted, usize::MAX >> 1);
    let mut tally = Tally::default();
    while !unread.is_empty() {
        let wanted = unread.drain(..).map(|index| {
            FetchPartition::default()
                .with_partition(index)
                .with_fetch_offset(offsets[index as usize])
                .with_partition_max_bytes(1 << 20)
        });
        let topic = FetchTopic::default()
            .with_topic(TopicName(job.text("topic").to_owned().into()))
            .with_partitions(wanted.collect());
        let request = FetchRequest::default()
            .with_isolation_level(1)
            .with_max_bytes(50 << 20)
            .with_topics(vec![topic]);
        let mut body = Vec::new();
        request.encode(&mut body, FETCH_VERSION)?;
        broker.send(ApiKey::Fetch, FETCH_VERSION, &[&body])?;
        broker.receive(|mut reply| {
            let topics = FetchResponse::decode(&mut reply, FETCH_VERSION)?.responses;
            for data in topics.into_iter().flat_map(|topic| topic.partitions) {
                accept(data.error_code)?;
                let aborted = data
                    .aborted_transactions
                    .iter()
                    .flatten()
                    .map(|span| (span.producer_id.0, span.first_offset));
                let offset = &mut offsets[data.partition_index as usize];
                *offset = decoder.decode(
                    data.records.unwrap_or_default(),
                    aborted.collect(),
                    *offset..i64::MAX,
                    |batch| {
                        for record in &batch {
                            tally.add(record.key(), record.value().unwrap_or_default());
                        }
                    },
                )?;
                if *offset < data.high_watermark {
                    unread.push(data.partition_index);
                }
            }
            Ok(())
        })?;
    }
    Ok(tally.findings())
}

struct Broker {
    socket: BufReader<TcpStream>,
    reply: BytesMut,
}

impl Broker {
    /// Framed by hand, because the generated encoder would copy the batches.
    fn produce(&mut self, topic: &str, first_partition: usize, batches: &[WireBatch]) -> Result {
        let filled = (first_partition as i32..)
            .zip(batches)
            .filter(|(_, batch)| !batch.body.is_empty());
        let prefixes: Vec<_> = filled
            .map(|(partition, batch)| {
                let size = (batch.header.len() + batch.body.len()) as i32;
                ([partition.to_be_bytes(), size.to_be_bytes()], batch)
            })
            .collect();
        let mut head = Vec::new();
        head.put_i16(-1); // No transactional id.
        head.put_i16(-1); // All replicas acknowledge.
        head.put_i32(30_000); // The timeout.
        head.put_i32(1); // One topic.
        head.put_i16(topic.len() as i16);
        head.put(topic.as_bytes());
        head.put_i32(prefixes.len() as i32);
        let mut parts = vec![&head[..]];
        parts.extend(
            prefixes
                .iter()
                .flat_map(|(prefix, batch)| [prefix.as_flattened(), &batch.header, &batch.body]),
        );
        self.send(ApiKey::Produce, PRODUCE_VERSION, &parts)
    }

    fn acknowledgement(&mut self) -> Result {
        self.receive(|mut reply| {
            let topics = ProduceResponse::decode(&mut reply, PRODUCE_VERSION)?.responses;
            topics
                .iter()
                .flat_map(|topic| &topic.partition_responses)
                .try_for_each(|partition| accept(partition.error_code))
        })
    }

    fn send(&mut self, api: ApiKey, version: i16, parts: &[&[u8]]) -> Result {
        let mut header = Vec::new();
        header.put_i32(10 + parts.iter().map(|part| part.len() as i32).sum::<i32>());
        header.put_i16(api as i16);
        header.put_i16(version);
        header.put_i32(0); // The correlation id.
        header.put_i16(0); // An empty client id.
        let mut slices: Vec<_> = [&header[..]]
            .iter()
            .chain(parts)
            .map(|part| IoSlice::new(part))
            .collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.socket.get_mut().write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    /// Lends the next reply's body to `read`, and takes the buffer back afterwards.
    fn receive(&mut self, read: impl FnOnce(Bytes) -> Result) -> Result {
        let mut prefix = [0; 8];
        self.socket.read_exact(&mut prefix)?;
        let size = (&prefix[..]).get_u32() as usize - 4;
        let mut buffer = std::mem::take(&mut self.reply);
        buffer.resize(buffer.len().max(size), 0);
        self.socket.read_exact(&mut buffer[..size])?;
        let buffer = buffer.freeze();
        read(buffer.slice(..size))?;
        self.reply = buffer.into();
        Ok(())
    }
}

fn accept(error_code: i16) -> Result {
    match error_code {
        0 => Ok(()),
        code => Err(format!("the broker answered {}", handover::ErrorCode::new(code)).into()),
    }
}
