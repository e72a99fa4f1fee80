use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::header::CODECS;
use super::*;
use crate::unstable::record::{self as codec, repair_checksums};
use crate::{Compression, ErrorKind, Isolation, Result};

const ALL: Range<i64> = 0..i64::MAX;

fn at(base_offset: i64, mut wire: Vec<u8>) -> Vec<u8> {
    wire[..8].copy_from_slice(&base_offset.to_be_bytes());
    wire
}

/// `count` records dated from 1000 on, written by a transactional producer if one is given.
fn data(base_offset: i64, count: i64, producer: Option<i64>) -> Vec<u8> {
    let mut encoder = BatchEncoder::default();
    for n in 0..count {
        let value = format!("value {n}");
        let fields = RecordFields {
            value: Some(value.as_bytes()),
            ..RecordFields::default()
        };
        encoder.append(1000 + n, &fields);
    }
    let stamp = Stamp {
        producer_id: producer.unwrap_or(-1),
        transactional: producer.is_some(),
        ..Stamp::NONE
    };
    at(base_offset, encoder.seal().to_wire(stamp))
}

fn marker(offset: i64, producer: i64, commit: bool) -> Vec<u8> {
    at(offset, control_batch(producer, 0, commit, 0))
}

fn patched(mut wire: Vec<u8>, position: usize, bytes: &[u8]) -> Vec<u8> {
    wire[position..][..bytes.len()].copy_from_slice(bytes);
    repair_checksums(&mut wire);
    wire
}

fn with_body(wire: &[u8], codec: u8, body: &[u8]) -> Vec<u8> {
    let mut wire = [&wire[..BatchHeader::SIZE], body].concat();
    wire[22] |= codec;
    let length = wire.len() as i32 - 12;
    patched(wire, 8, &length.to_be_bytes())
}

fn decode(wire: &[u8], aborted: &[(i64, i64)], range: Range<i64>) -> Result<(Vec<Batch>, i64)> {
    let mut batches = Vec::new();
    let mut decoder = codec::Decoder::new(Isolation::ReadCommitted, 1 << 20);
    let bytes = Bytes::copy_from_slice(wire);
    let position = decoder.decode(bytes, aborted.to_vec(), range, |b| batches.push(b))?;
    Ok((batches, position))
}

fn offsets(wire: &[u8], aborted: &[(i64, i64)], range: Range<i64>) -> (Vec<i64>, i64) {
    let (batches, position) = decode(wire, aborted, range).unwrap();
    let offsets = batches.iter().flatten().map(|r| r.offset()).collect();
    (offsets, position)
}

fn encoded(codec: Compression, values: &[Vec<u8>]) -> Vec<u8> {
    let (mut encoder, mut wire) = (codec::Encoder::new(codec).unwrap(), Vec::new());
    for value in values {
        encoder.append(0, None, Some(value), &[]);
    }
    encoder.finish(0, &mut wire);
    wire
}

#[test]
fn varints_round_trip_at_every_width() {
    for value in (0..64).flat_map(|bit| [1i64 << bit, (1i64 << bit).wrapping_sub(1), -1 << bit]) {
        let mut out = Vec::new();
        varint::write(&mut out, value);
        assert_eq!(out.len(), varint::size(value));
        assert_eq!(varint::read(&mut &out[..]), Some(value));
    }
}

#[test]
fn records_outside_the_range_are_hidden() {
    let wire = data(10, 100, None);
    assert_eq!(offsets(&wire, &[], 50..53), (vec![50, 51, 52], 53));
    assert_eq!(offsets(&wire, &[], 0..5), (vec![], 5));
    assert_eq!(offsets(&wire, &[], 200..300), (vec![], 200));
    let (batches, _) = decode(&wire, &[], 50..53).unwrap();
    assert_eq!(batches[0].max_timestamp(), 1042);
}

#[test]
fn position_passes_the_compacted_end_of_a_batch() {
    let wire = patched(data(0, 40, None), 23, &99i32.to_be_bytes());
    assert_eq!(offsets(&wire, &[], 50..i64::MAX), (vec![], 100));
    assert_eq!(offsets(&wire, &[], 39..i64::MAX), (vec![39], 100));
}

#[test]
fn batches_without_records_advance_the_position() {
    let emptied = |wire: Vec<u8>| patched(with_body(&wire, 0, &[]), 57, &[0; 4]);
    let wire = [data(0, 2, None), data(2, 3, Some(7)), marker(5, 7, false)].map(emptied);
    assert_eq!(offsets(&wire.concat(), &[(7, 2)], ALL), (vec![], 6));
}

#[test]
fn aborted_records_and_markers_are_hidden_from_every_start() {
    let log = [
        data(0, 1, Some(1)),
        data(1, 1, Some(2)),
        marker(2, 1, true),
        data(3, 1, Some(1)),
        patched(data(4, 1, Some(1)), 22, &[0]),
        marker(5, 2, false),
        marker(6, 1, false),
        marker(7, 3, false),
        data(8, 1, Some(1)),
        marker(9, 1, true),
    ]
    .concat();
    for start in 0..10 {
        let expected = [0, 4, 8].into_iter().filter(|o| *o >= start).collect();
        assert_eq!(offsets(&log, &[(1, 3), (2, 1)], start..99), (expected, 10));
    }
    let mut seen = Vec::new();
    codec::Decoder::new(Isolation::ReadUncommitted, 1 << 20)
        .decode(log.into(), vec![(1, 3)], ALL, |b| {
            seen.push(b.first_offset())
        })
        .unwrap();
    assert_eq!(seen, [0, 1, 3, 4, 8]);
}

#[test]
fn a_cut_off_tail_is_dropped_silently() {
    let (first, second) = (data(0, 2, None), data(2, 2, None));
    for cut in 0..second.len() {
        let wire = [&first, &second[..cut]].concat();
        assert_eq!(offsets(&wire, &[], ALL), (vec![0, 1], 2));
    }
}

#[test]
fn a_flipped_bit_names_the_batch_and_the_way_past_it() {
    let mut wire = data(5, 3, None);
    *wire.last_mut().unwrap() ^= 1;
    let error = decode(&wire, &[], ALL).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    let text = error.to_string();
    assert!(text.contains("offset 5 of topic-0") && text.ends_with("seek to offset 8"));
    assert_eq!(offsets(&wire, &[], 8..99), (vec![], 8));
}

#[test]
fn a_batch_whose_damage_puts_its_end_behind_the_position_is_not_passed_over() {
    let mut wire = data(5, 3, None);
    wire[23] ^= 0x80;
    assert_eq!(
        decode(&wire, &[], 5..99).unwrap_err().kind(),
        ErrorKind::Corrupt
    );
}

#[test]
fn old_message_formats_are_refused_by_name() {
    let error = decode(&patched(data(0, 1, None), 16, &[1]), &[], ALL).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let wire = patched(
        patched(data(0, 3, None), 22, &[8]),
        35,
        &9999i64.to_be_bytes(),
    );
    let (batches, _) = decode(&wire, &[], ALL).unwrap();
    let times: Vec<_> = batches[0]
        .iter()
        .map(|r| (r.timestamp(), r.timestamp_type()))
        .collect();
    assert_eq!(times, [(9999, TimestampType::LogAppendTime); 3]);
}

#[test]
fn null_empty_and_repeated_fields_survive() {
    let headers = [
        Header::new("a", "1"),
        Header::null("b"),
        Header::new("a", ""),
    ];
    let options = [None, Some(&b""[..]), Some(b"x")];
    let pairs: Vec<_> = options
        .iter()
        .flat_map(|k| options.map(|v| (*k, v)))
        .collect();
    let (mut encoder, mut wire) = (codec::Encoder::new(Compression::None).unwrap(), Vec::new());
    for (key, value) in &pairs {
        encoder.append(0, *key, *value, &headers);
    }
    encoder.finish(0, &mut wire);
    let batch = &decode(&wire, &[], ALL).unwrap().0[0];
    let owned: Vec<_> = batch.iter().map(|record| batch.own(record)).collect();
    assert!(owned.iter().map(|r| (r.key(), r.value())).eq(pairs));
    assert!(owned.iter().all(|record| record.headers().eq(headers)));
    assert_eq!(owned[0].as_record().header("a"), Some(headers[2]));
}

#[test]
fn splitting_keeps_every_record_and_the_final_position() {
    let wire = patched(data(0, 5, None), 23, &9i32.to_be_bytes());
    let mut head = decode(&wire, &[], ALL).unwrap().0.remove(0);
    let mut tail = head.split_off(2).unwrap();
    let facts = |b: &Batch| {
        (
            b.first_offset(),
            b.iter().count(),
            b.next_offset(),
            b.max_timestamp(),
        )
    };
    assert_eq!(facts(&head), (0, 2, 2, 1001));
    assert_eq!(facts(&tail), (2, 3, 10, 1004));
    assert!(tail.split_off(3).is_none());
}

#[test]
fn every_codec_round_trips_and_honours_the_cap() {
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..140_000).map(|_| random.u8(..)).collect();
    let values = [noise, vec![7; 700_000], b"end".to_vec()];
    for (number, codec) in CODECS.into_iter().enumerate().skip(1) {
        let wire = encoded(codec, &values);
        assert_eq!(usize::from(wire[22]), number);
        let batch = &decode(&wire, &[], ALL).unwrap().0[0];
        assert!(batch.iter().map(|r| r.value().unwrap()).eq(&values));
        let capped = |cap| {
            codec::Decoder::new(Isolation::ReadCommitted, cap)
                .decode(wire.clone().into(), vec![], ALL, drop)
                .map_err(|error| error.kind())
        };
        assert_eq!(capped(batch.size()), Ok(3), "{codec:?}");
        assert_eq!(
            capped(batch.size() - 1),
            Err(ErrorKind::TooLarge),
            "{codec:?}"
        );
    }
}

#[test]
fn other_writers_snappy_and_lz4_forms_are_read() {
    let plain = data(0, 20_000, None);
    let records = &plain[BatchHeader::SIZE..];
    let raw = snap::raw::Encoder::new().compress_vec(records).unwrap();
    let length = (raw.len() as u32).to_be_bytes();
    let little_endian = [&b"\x82SNAPPY\0\x01\0\0\0\x01\0\0\0"[..], &length, &raw].concat();
    let info = FrameInfo::new()
        .block_size(BlockSize::Max64KB)
        .block_mode(BlockMode::Linked)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(records.len() as u64));
    let mut lz4 = FrameEncoder::with_frame_info(info, Vec::new());
    lz4.write_all(records).unwrap();
    for (codec, body) in [(2, raw), (2, little_endian), (3, lz4.finish().unwrap())] {
        let (batches, _) = decode(&with_body(&plain, codec, &body), &[], ALL).unwrap();
        assert_eq!(batches[0].records, records);
    }
}

#[test]
fn the_buffer_is_reused_only_after_its_batch_is_dropped() {
    let wire = Bytes::from(encoded(Compression::Lz4, &[vec![1; 1000]]));
    let mut decoder = codec::Decoder::new(Isolation::ReadCommitted, 1 << 20);
    let mut next = || {
        let mut batch = None;
        decoder
            .decode(wire.clone(), vec![], ALL, |b| batch = Some(b))
            .unwrap();
        batch.unwrap()
    };
    let first = next();
    let address = first.records.as_ptr();
    assert_ne!(next().records.as_ptr(), address);
    drop(first);
    assert_eq!(next().records.as_ptr(), address);
}

#[test]
fn mutated_batches_are_refused_or_fully_readable() {
    let mut random = fastrand::Rng::with_seed(2);
    for codec in CODECS {
        let wire = encoded(codec, &vec![b"abcabcabc".repeat(5); 6]);
        for _ in 0..1500 {
            let mutant = patched(wire.clone(), random.usize(..wire.len()), &[random.u8(..)]);
            for batch in decode(&mutant, &[], ALL).map_or(vec![], |(batches, _)| batches) {
                assert_eq!(batch.iter().count(), batch.len());
                assert!(batch.iter().all(|r| r.offset() < batch.next_offset()));
            }
        }
    }
}

const _: fn(Decoder, BatchStream) -> Box<dyn Send + Sync> =
    |decoder, stream| Box::new((decoder, stream));
