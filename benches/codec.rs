//! The record batch codec beside kafka-protocol's, and with each compression codec.

use std::hint::black_box;

use bytes::{Bytes, BytesMut};
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use handover::unstable::record::{Decoder, Encoder};
use handover::{Compression, Isolation};
use kafka_protocol::records::{self, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions};

const TOTAL_BYTES: usize = 1 << 20;
const BATCH_BYTES: usize = 16 << 10;

/// Batches of records with 8-byte keys and JSON-like values of `size` bytes.
fn batches(size: usize) -> Vec<Vec<records::Record>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut record = |offset: usize| {
        let mut value = String::new();
        while value.len() < size {
            let (user, price) = (random.u32(..100_000), random.u16(..));
            value += &format!(r#"{{"user":{user},"action":"view","price":{price}}}"#);
        }
        value.truncate(size);
        records::Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: 0,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: records::TimestampType::Creation,
            offset: offset as i64,
            // kafka-protocol starts a new batch wherever sequences are not consecutive.
            sequence: offset as i32,
            timestamp: 1_700_000_000_000 + offset as i64 / 100,
            key: Some(random.u64(..).to_be_bytes().to_vec().into()),
            value: Some(value.into()),
            headers: Default::default(),
        }
    };
    let all: Vec<_> = (0..TOTAL_BYTES / size).map(&mut record).collect();
    all.chunks(BATCH_BYTES / size).map(<[_]>::to_vec).collect()
}

fn encode(encoder: &mut Encoder, batches: &[Vec<records::Record>], out: &mut Vec<u8>) {
    out.clear();
    for batch in batches {
        for record in batch {
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            encoder.append(record.timestamp, key, value, &[]);
        }
        encoder.finish(batch[0].offset, out);
    }
}

/// Both decoders check checksums and visit every record.
fn decode(decoder: &mut Decoder, wire: &Bytes) -> i64 {
    let visit = |batch: handover::Batch| {
        for record in &batch {
            black_box((record.key(), record.value()));
        }
    };
    decoder
        .decode(wire.clone(), Vec::new(), 0..i64::MAX, visit)
        .unwrap()
}

fn codec(criterion: &mut Criterion) {
    use Compression::{Gzip, Lz4, Snappy, Zstd};

    for (size, codecs) in [
        (100, &[Compression::None, Gzip, Snappy, Lz4, Zstd][..]),
        (1024, &[Compression::None]),
    ] {
        let (batches, count) = (batches(size), TOTAL_BYTES / size);
        for &codec in codecs {
            let mut group = criterion.benchmark_group(format!("{size} B, {codec:?}"));
            group.throughput(Throughput::Elements(count as u64));
            let (mut encoder, mut out) = (Encoder::new(codec).unwrap(), Vec::new());
            encode(&mut encoder, &batches, &mut out);
            let wire = Bytes::from(out.clone());
            let mut decoder = Decoder::new(Isolation::ReadCommitted, TOTAL_BYTES);
            assert_eq!(decode(&mut decoder, &wire), count as i64);
            group.bench_function("encode/handover", |bench| {
                bench.iter(|| encode(&mut encoder, &batches, &mut out));
            });
            group.bench_function("decode/handover", |bench| {
                bench.iter(|| decode(&mut decoder, &wire));
            });
            if codec != Compression::None {
                continue;
            }

            let options = RecordEncodeOptions {
                version: 2,
                compression: records::Compression::None,
            };
            let mut out = BytesMut::new();
            group.bench_function("encode/kafka-protocol", |bench| {
                bench.iter(|| {
                    out.clear();
                    for batch in &batches {
                        RecordBatchEncoder::encode(&mut out, batch, &options).unwrap();
                    }
                });
            });
            group.bench_function("decode/kafka-protocol", |bench| {
                bench.iter(|| {
                    let mut wire = wire.clone();
                    while !wire.is_empty() {
                        for record in RecordBatchDecoder::decode(&mut wire).unwrap().records {
                            black_box((&record.key, &record.value));
                        }
                    }
                });
            });
        }
    }
}

criterion_group!(benches, codec);
criterion_main!(benches);
