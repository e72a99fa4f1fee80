//! The forms that values take. An error says what was expected.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::types::{Compression, Isolation, OffsetReset};
use crate::config::{Acks, Assignor, GroupProtocol, KeyHash};

pub(super) type Parsed<T> = Result<T, String>;

/// Most sizes and times travel as 32-bit fields.
const WIRE_MAX: i64 = i32::MAX as i64;

pub(super) fn text(value: &str) -> Parsed<String> {
    if value.len() > i16::MAX as usize {
        return Err(format!("at most {} bytes", i16::MAX));
    }
    Ok(value.into())
}

pub(super) fn optional_text(value: &str) -> Parsed<Option<String>> {
    text(value).map(|text| Some(text).filter(|text| !text.is_empty()))
}

fn number(value: &str, range: RangeInclusive<i64>) -> Parsed<i64> {
    let number = value.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

fn size(value: &str, range: RangeInclusive<i64>) -> Parsed<usize> {
    number(value, range).map(|size| usize::try_from(size).unwrap_or(usize::MAX))
}

pub(super) fn count(value: &str) -> Parsed<usize> {
    size(value, 1..=WIRE_MAX)
}

/// Java takes 0 for "as small as possible".
pub(super) fn count_from_zero(value: &str) -> Parsed<usize> {
    size(value, 0..=WIRE_MAX).map(|count| count.max(1))
}

pub(super) fn budget(value: &str) -> Parsed<usize> {
    size(value, 1..=1 << 40)
}

pub(super) fn kibibytes(value: &str) -> Parsed<usize> {
    count(value).map(|count| count.saturating_mul(1024))
}

/// Java leaves the size to the kernel with -1, and librdkafka with 0.
pub(super) fn socket_buffer(value: &str) -> Parsed<Option<usize>> {
    number(value, -1..=WIRE_MAX).map(|size| usize::try_from(size).ok().filter(|size| *size > 0))
}

pub(super) fn level(value: &str) -> Parsed<Option<i32>> {
    number(value, -1..=22).map(|level| (level >= 0).then_some(level as i32))
}

/// librdkafka allows fractions of a millisecond.
pub(super) fn millis(value: &str) -> Parsed<Duration> {
    let millis = value.parse::<f64>().ok();
    let millis = millis.filter(|millis| (0.0..=WIRE_MAX as f64).contains(millis));
    let millis = millis.ok_or_else(|| format!("milliseconds from 0 to {WIRE_MAX}"))?;
    Ok(Duration::from_micros((millis * 1000.0).round() as u64))
}

pub(super) fn timeout(value: &str) -> Parsed<Duration> {
    number(value, 1..=WIRE_MAX).map(|millis| Duration::from_millis(millis as u64))
}

/// A limit that 0 (librdkafka) or -1 (Java) lifts.
pub(super) fn limit(value: &str) -> Parsed<Duration> {
    let millis = number(value, -1..=i64::MAX)?;
    let millis = if millis > 0 {
        millis.min(WIRE_MAX)
    } else {
        WIRE_MAX
    };
    Ok(Duration::from_millis(millis as u64))
}

pub(super) fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("one of {}", names.join(", "))
    })
}

pub(super) fn list(value: &str) -> impl Iterator<Item = &str> {
    value
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

pub(super) fn flag(value: &str) -> Parsed<bool> {
    choice(
        value,
        &[("true", true), ("false", false), ("1", true), ("0", false)],
    )
}

pub(super) fn optional_flag(value: &str) -> Parsed<Option<bool>> {
    flag(value).map(Some)
}

pub(super) fn acks(value: &str) -> Parsed<Acks> {
    use Acks::{All, Leader, None};
    choice(
        value,
        &[("all", All), ("-1", All), ("1", Leader), ("0", None)],
    )
}

pub(super) fn compression(value: &str) -> Parsed<Compression> {
    use Compression::{Gzip, Lz4, None, Snappy, Zstd};
    let codecs = [
        ("none", None),
        ("gzip", Gzip),
        ("snappy", Snappy),
        ("lz4", Lz4),
        ("zstd", Zstd),
    ];
    choice(value, &codecs)
}

pub(super) fn partitioner(value: &str) -> Parsed<KeyHash> {
    use KeyHash::{Crc32, Murmur2};
    let hashes = [
        ("murmur2_random", Murmur2),
        ("murmur2", Murmur2),
        ("consistent_random", Crc32),
        ("consistent", Crc32),
    ];
    choice(value, &hashes)
}

/// Ignoring another class would silently send keys to other partitions.
pub(super) fn partitioner_class(value: &str) -> Parsed<KeyHash> {
    match value.rsplit('.').next() {
        Some("" | "DefaultPartitioner") => Ok(KeyHash::Murmur2),
        _ => Err("DefaultPartitioner, as Java classes cannot be loaded".into()),
    }
}

pub(super) fn isolation(value: &str) -> Parsed<Isolation> {
    use Isolation::{ReadCommitted, ReadUncommitted};
    choice(
        value,
        &[
            ("read_committed", ReadCommitted),
            ("read_uncommitted", ReadUncommitted),
        ],
    )
}

pub(super) fn offset_reset(value: &str) -> Parsed<OffsetReset> {
    use OffsetReset::{Earliest, Error, Latest};
    let policies = [
        ("earliest", Earliest),
        ("smallest", Earliest),
        ("beginning", Earliest),
        ("latest", Latest),
        ("largest", Latest),
        ("end", Latest),
        ("none", Error),
        ("error", Error),
    ];
    choice(value, &policies)
}

pub(super) fn group_protocol(value: &str) -> Parsed<GroupProtocol> {
    use GroupProtocol::{Classic, Consumer};
    choice(value, &[("classic", Classic), ("consumer", Consumer)])
}

/// librdkafka's names, or Java's classes.
pub(super) fn assignors(value: &str) -> Parsed<Vec<Assignor>> {
    use Assignor::{CoPartitioned, CooperativeSticky, Range, RoundRobin, Sticky};
    let known = [
        ("range", Range),
        ("roundrobin", RoundRobin),
        ("sticky", Sticky),
        ("cooperative-sticky", CooperativeSticky),
        ("co-partitioned", CoPartitioned),
        ("RangeAssignor", Range),
        ("RoundRobinAssignor", RoundRobin),
        ("StickyAssignor", Sticky),
        ("CooperativeStickyAssignor", CooperativeSticky),
    ];
    let names = value.split(',').map(str::trim);
    let names = names.map(|name| name.trim_start_matches("org.apache.kafka.clients.consumer."));
    names.map(|name| choice(name, &known)).collect()
}
