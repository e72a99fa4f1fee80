//! Every row that Flink's own classes produced, from the files in `vectors/`.

use std::fmt::Debug;
use std::str::FromStr;

use super::flink::{self, Decode, Encode};
use super::frame::Frame;
use super::marker::{LaneState, Marker, News};
use super::merge::Merge;
use super::{Key, KeyGroups, ShuffleTopic};

fn rows<const N: usize>(file: &'static str, expected: usize) -> Vec<[&'static str; N]> {
    let lines = file.lines().filter(|line| !line.starts_with('#'));
    let rows =
        Vec::from_iter(lines.map(|line| Vec::from_iter(line.split('\t')).try_into().unwrap()));
    assert_eq!(rows.len(), expected);
    rows
}

fn num<T: FromStr<Err: Debug>>(field: &str) -> T {
    field.parse().unwrap()
}

fn bytes(hex: &str) -> Vec<u8> {
    let byte = |at: usize| u8::from_str_radix(&hex[at * 2..][..2], 16).unwrap();
    (0..hex.len() / 2).map(byte).collect()
}

fn text(hex: &str) -> String {
    String::from_utf8(bytes(hex)).unwrap()
}

fn key(kind: &str, value: &str) -> Box<dyn Key> {
    match kind {
        "string" => Box::new(text(value)),
        "int" => Box::new(num::<i32>(value)),
        "long" => Box::new(num::<i64>(value)),
        _ => panic!("key type {kind}"),
    }
}

/// Checks that the value encodes to `payload`, and that `payload` decodes to it.
fn check_payload(kind: &str, value: &str, payload: &[u8]) {
    fn check<T: Encode + Decode + Debug>(value: T, payload: &[u8]) {
        assert_eq!(flink::to_vec(&value), payload, "{value:?}");
        // Unlike `==`, this tells -0.0 from 0.0.
        let decoded = flink::from_slice::<T>(payload).unwrap();
        assert_eq!(format!("{decoded:?}"), format!("{value:?}"));
    }
    match (kind, value.split_once(',')) {
        ("string", _) if value == "null" => check(None::<String>, payload),
        ("string", _) => check(text(value), payload),
        ("int", _) => check(num::<i32>(value), payload),
        ("long", _) => check(num::<i64>(value), payload),
        ("double", _) => check(num::<f64>(value), payload),
        ("bool", _) => check(num::<bool>(value), payload),
        ("bytes", _) => check(bytes(value), payload),
        ("tuple2<string,long>", Some((a, b))) => check((text(a), num::<i64>(b)), payload),
        _ => panic!("payload type {kind}"),
    }
}

#[test]
fn keys_fall_in_flinks_key_groups() {
    let file = include_str!("vectors/key-groups.tsv");
    for [kind, value, hash, count, group, readers, owner] in rows(file, 300) {
        let (key, groups) = (key(kind, value), KeyGroups::new(num(count)).unwrap());
        assert_eq!(key.hash_code(), num::<i32>(hash), "{kind} {value}");
        assert_eq!(groups.group_of(&*key), num::<u32>(group), "{kind} {value}");
        assert_eq!(
            groups.owner(num(group), num(readers)).unwrap(),
            num::<u32>(owner)
        );
    }
}

#[test]
fn readers_own_flinks_ranges() {
    let file = include_str!("vectors/key-group-ranges.tsv");
    for [count, readers, index, first, last, default] in rows(file, 52) {
        let range = KeyGroups::new(num(count))
            .unwrap()
            .range(num(index), num(readers));
        assert_eq!(range.unwrap(), num(first)..num::<u32>(last) + 1);
        assert_eq!(
            KeyGroups::default_for(num(readers)).count(),
            num::<u32>(default)
        );
    }
}

#[test]
fn payloads_have_flinks_bytes() {
    for [kind, value, hex] in rows(include_str!("vectors/flink-serializers.tsv"), 86) {
        check_payload(kind, value, &bytes(hex));
    }
}

#[test]
fn frames_have_flinks_bytes() {
    let file = include_str!("vectors/shuffle-frames.tsv");
    for [kind, time, subtask, mark, payload_kind, value, hex] in rows(file, 65) {
        let wire = bytes(hex);
        let frame = Frame::decode(&wire).unwrap();
        match frame {
            Frame::Record { timestamp, payload } => {
                assert_eq!(timestamp, (kind != "record").then(|| num(time)));
                check_payload(payload_kind, value, payload);
            }
            Frame::Watermark { lane, watermark } => {
                assert_eq!(
                    (kind, lane, watermark),
                    ("watermark", num(subtask), num(mark))
                );
            }
        }
        let mut encoded = Vec::new();
        frame.encode(&mut encoded);
        assert_eq!(encoded, wire);
    }
}

#[test]
fn keys_go_to_flinks_partitions() {
    let file = include_str!("vectors/shuffle-routing.tsv");
    for [name, count, kind, value, group, partition] in rows(file, 150) {
        let topic = ShuffleTopic::new(name, num(count)).unwrap();
        assert_eq!(
            topic.partition_of(&*key(kind, value)),
            num::<i32>(partition)
        );
        assert_eq!(topic.group_in(num(partition)), num::<u32>(group));
    }
}

#[test]
fn watermarks_merge_as_in_flink() {
    let rows = rows(include_str!("vectors/shuffle-watermark-merge.tsv"), 22);
    for case in rows.chunk_by(|a, b| a[0] == b[0]) {
        let mut merge = Merge::new(1, num(case[0][1]), 0);
        for [name, _, lane, watermark, outcome] in case {
            let before = merge.watermark();
            let marker = Marker {
                header: None,
                news: vec![News {
                    lane: num(lane),
                    watermark: num(watermark),
                    state: LaneState::Active,
                }],
            };
            merge.apply(marker, 0).unwrap();
            let emitted = Some(merge.watermark()).filter(|after| *after != before);
            assert_eq!(
                emitted,
                (*outcome != "none").then(|| num(outcome)),
                "{name}"
            );
        }
    }
}
