//! The forms that values take. An error says what was expected.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::dialect::Dialect;
use crate::base::types::{Compression, Isolation, OffsetReset};
use crate::config::{Acks, AddressFamily, Assignor, GroupProtocol, KeyHash};

pub(super) type Parsed<T> = Result<T, String>;

/// A value, with the dialect to read it in.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub text: &'a str,
    pub dialect: Option<Dialect>,
}

/// Most sizes and times travel as 32-bit fields.
const WIRE_MAX: i64 = i32::MAX as i64;
/// About 25 days, which stands for no limit.
pub(crate) const FOR_EVER: Duration = Duration::from_millis(WIRE_MAX as u64);

impl<'a> Value<'a> {
    /// librdkafka reads a number, a port included, only as far as its digits go. So a comment may follow.
    fn uncommented(self) -> Parsed<&'a str> {
        match (self.text.split_once('#'), self.dialect) {
            (None, _) => Ok(self.text.trim_end()),
            (Some((before, _)), Some(Dialect::Librdkafka)) => Ok(before.trim_end()),
            (Some(_), Some(Dialect::Java)) => Err("no `#`; a comment needs its own line".into()),
            (Some(_), None) => Err("no `#`: Java and librdkafka read it differently, so give a comment its own line or state the file's dialect".into()),
        }
    }
}

pub(super) fn text(value: Value<'_>) -> Parsed<String> {
    if value.text.len() > i16::MAX as usize {
        return Err(format!("at most {} bytes", i16::MAX));
    }
    Ok(value.text.into())
}

pub(super) fn addresses(value: Value<'_>) -> Parsed<String> {
    value.uncommented().map(String::from)
}

fn number(value: Value<'_>, range: RangeInclusive<i64>) -> Parsed<i64> {
    let text = value.uncommented()?;
    let decimal = text.parse().ok();
    // C takes a leading zero for octal.
    let in_c = match text.trim_start_matches('+').strip_prefix('0') {
        Some("") | None => decimal,
        Some(digits) => match digits.strip_prefix(['x', 'X']) {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => i64::from_str_radix(digits, 8).ok(),
        },
    };
    let number = match value.dialect {
        Some(Dialect::Java) => decimal,
        Some(Dialect::Librdkafka) => in_c,
        None if decimal == in_c => decimal,
        None => return Err("no leading zero: Java and librdkafka read it differently, so remove it or state the file's dialect".into()),
    };
    (number.filter(|number| range.contains(number)))
        .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

fn size(value: Value<'_>, range: RangeInclusive<i64>) -> Parsed<usize> {
    number(value, range).map(|size| usize::try_from(size).unwrap_or(usize::MAX))
}

pub(super) fn count(value: Value<'_>) -> Parsed<usize> {
    size(value, 1..=WIRE_MAX)
}

/// Java takes 0 for "as small as possible".
pub(super) fn count_from_zero(value: Value<'_>) -> Parsed<usize> {
    size(value, 0..=WIRE_MAX).map(|count| count.max(1))
}

/// The highest value is both clients' way to say "no limit".
pub(super) fn retries(value: Value<'_>) -> Parsed<usize> {
    size(value, 0..=WIRE_MAX).map(|n| {
        if n == WIRE_MAX as usize {
            usize::MAX
        } else {
            n
        }
    })
}

pub(super) fn budget(value: Value<'_>) -> Parsed<usize> {
    size(value, 1..=i64::MAX).map(|size| size.min(isize::MAX as usize >> 1))
}

pub(super) fn kibibytes(value: Value<'_>) -> Parsed<usize> {
    count(value).map(|count| count.saturating_mul(1024))
}

/// Java leaves the size to the kernel with -1, and librdkafka with 0.
pub(super) fn socket_buffer(value: Value<'_>) -> Parsed<Option<usize>> {
    number(value, -1..=WIRE_MAX).map(|size| usize::try_from(size).ok().filter(|size| *size > 0))
}

/// librdkafka's scale goes to 12, and it stops at the codec's highest level.
pub(super) fn level(value: Value<'_>, codec: Compression) -> Parsed<Option<i32>> {
    let highest = if codec == Compression::Gzip { 9 } else { 22 };
    number(value, -1..=22).map(|level| (level >= 0).then_some(level.min(highest) as i32))
}

pub(super) fn zstd_level(value: Value<'_>) -> Parsed<Option<i32>> {
    number(value, -131_072..=22).map(|level| Some(level as i32))
}

/// librdkafka allows fractions of a millisecond.
pub(super) fn linger(value: Value<'_>) -> Parsed<Duration> {
    let millis = value.uncommented()?.parse::<f64>().ok();
    let millis = millis.filter(|millis| (0.0..=WIRE_MAX as f64).contains(millis));
    let millis = millis.ok_or_else(|| format!("milliseconds from 0 to {WIRE_MAX}"))?;
    Ok(Duration::from_micros((millis * 1000.0).round() as u64))
}

fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.unsigned_abs()).min(FOR_EVER)
}

pub(super) fn millis(value: Value<'_>) -> Parsed<Duration> {
    number(value, 0..=i64::MAX).map(duration)
}

pub(super) fn timeout(value: Value<'_>) -> Parsed<Duration> {
    number(value, 1..=i64::MAX).map(duration)
}

/// A limit that 0 (librdkafka) or -1 (Java) lifts.
pub(super) fn limit(value: Value<'_>) -> Parsed<Duration> {
    let millis = number(value, -1..=i64::MAX)?;
    Ok(if millis > 0 {
        duration(millis)
    } else {
        FOR_EVER
    })
}

/// With 0, Java commits at every poll, and librdkafka only at a rebalance and on closing.
pub(super) fn commit_interval(value: Value<'_>) -> Parsed<Duration> {
    match value.dialect {
        Some(Dialect::Librdkafka) => limit(value),
        _ => millis(value),
    }
}

/// librdkafka turns the periodic refresh off with -1 or 0. Here it always runs.
pub(super) fn refresh_interval(value: Value<'_>) -> Parsed<Option<Duration>> {
    number(value, -1..=i64::MAX).map(|millis| (millis > 0).then(|| duration(millis)))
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

pub(super) fn flag(value: Value<'_>) -> Parsed<bool> {
    match value.text {
        "1" | "t" | "T" => Ok(true),
        "0" | "f" | "F" => Ok(false),
        word => choice(word, &[("true", true), ("false", false)]),
    }
}

pub(super) fn opposite(value: Value<'_>) -> Parsed<bool> {
    flag(value).map(|on| !on)
}

pub(super) fn address_family(value: Value<'_>) -> Parsed<AddressFamily> {
    use AddressFamily::{Any, V4, V6};
    choice(value.text, &[("any", Any), ("v4", V4), ("v6", V6)])
}

pub(super) fn acks(value: Value<'_>) -> Parsed<Acks> {
    use Acks::{All, Leader, None};
    choice(
        value.uncommented()?,
        &[("all", All), ("-1", All), ("1", Leader), ("0", None)],
    )
}

pub(super) fn compression(value: Value<'_>) -> Parsed<Compression> {
    use Compression::{Gzip, Lz4, None, Snappy, Zstd};
    let codecs = [
        ("none", None),
        ("gzip", Gzip),
        ("snappy", Snappy),
        ("lz4", Lz4),
        ("zstd", Zstd),
    ];
    choice(value.text, &codecs)
}

pub(super) fn partitioner(value: Value<'_>) -> Parsed<KeyHash> {
    let hashes = [
        ("murmur2_random", KeyHash::Murmur2),
        ("murmur2", KeyHash::Murmur2Always),
        ("consistent_random", KeyHash::Crc32),
        ("consistent", KeyHash::Crc32Always),
        ("fnv1a_random", KeyHash::Fnv1a),
        ("fnv1a", KeyHash::Fnv1aAlways),
        ("random", KeyHash::Random),
    ];
    choice(value.text, &hashes)
}

/// Ignoring another class would silently send keys to other partitions.
pub(super) fn partitioner_class(value: Value<'_>) -> Parsed<KeyHash> {
    match (value.text).trim_start_matches("org.apache.kafka.clients.producer.internals.") {
        "DefaultPartitioner" => Ok(KeyHash::Murmur2),
        _ => Err("DefaultPartitioner, as Java classes cannot be loaded".into()),
    }
}

pub(super) fn isolation(value: Value<'_>) -> Parsed<Isolation> {
    use Isolation::{ReadCommitted, ReadUncommitted};
    choice(
        value.text,
        &[
            ("read_committed", ReadCommitted),
            ("read_uncommitted", ReadUncommitted),
        ],
    )
}

pub(super) fn offset_reset(value: Value<'_>) -> Parsed<OffsetReset> {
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
    match value.text.strip_prefix("by_duration:") {
        Some(age) => iso_duration(age)
            .map(OffsetReset::ByDuration)
            .ok_or_else(|| {
                "`by_duration:` and days, hours, minutes or seconds, as in PT1H or P2DT30M".into()
            }),
        None => choice(value.text, &policies).map_err(|names| names + ", by_duration:PT1H"),
    }
}

/// The part of ISO 8601 that `java.time.Duration` takes, without its minus signs.
fn iso_duration(text: &str) -> Option<Duration> {
    const FORM: &str =
        r"(?i)^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:[.,](\d{0,9}))?S)?)?$";
    let parts = regex_lite::Regex::new(FORM).ok()?.captures(text)?;
    let part = |number| parts.get(number).map(|part| part.as_str());
    let mut seconds = 0u64;
    for (number, unit) in [(1, 86_400), (2, 3_600), (3, 60), (4, 1)] {
        let count: u64 = part(number).unwrap_or("0").parse().ok()?;
        seconds = seconds.checked_add(count.checked_mul(unit)?)?;
    }
    let nanos = format!("{:0<9}", part(5).unwrap_or("")).parse().ok()?;
    (!text.ends_with(['P', 'p', 'T', 't'])).then(|| Duration::new(seconds, nanos))
}

pub(super) fn group_protocol(value: Value<'_>) -> Parsed<GroupProtocol> {
    use GroupProtocol::{Classic, Consumer};
    choice(value.text, &[("classic", Classic), ("consumer", Consumer)])
}

/// librdkafka's names, or Java's classes.
pub(super) fn assignors(value: Value<'_>) -> Parsed<Vec<Assignor>> {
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
    let names = value.text.trim_end_matches(',').split(',').map(str::trim);
    let names = names.map(|name| name.trim_start_matches("org.apache.kafka.clients.consumer."));
    names.map(|name| choice(name, &known)).collect()
}
