//! What the members of a classic group tell each other, in the Java client's bytes.
//!
//! Other members write these bytes and the broker never looks inside, so nothing here trusts a
//! count or a length: memory grows only with the input that was really read.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};

use super::by_topic;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::types::TopicPartition;

/// The newest layout we know. Later ones only append fields, so they parse as this one.
const VERSION: i16 = 3;
/// Kafka's own limit. It also bounds the cost of comparing one name for each partition listed.
pub(crate) const MAX_TOPIC_NAME: usize = 249;

pub(crate) const NO_GENERATION: i32 = -1;

pub(crate) type Partitions = BTreeSet<TopicPartition>;

/// What a member asks of the leader in JoinGroup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MemberSubscription {
    pub topics: BTreeSet<Arc<str>>,
    pub user_data: Option<Bytes>,
    /// What the member is still reading, under a cooperative assignor.
    pub owned: Partitions,
    pub generation: i32,
    pub rack: Option<String>,
}

impl MemberSubscription {
    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        out.put_i16(VERSION);
        out.put_i32(self.topics.len() as i32);
        for topic in &self.topics {
            put_string(&mut out, Some(topic));
        }
        put_bytes(&mut out, self.user_data.as_deref());
        put_partitions(&mut out, &self.owned);
        out.put_i32(self.generation);
        put_string(&mut out, self.rack.as_deref());
        out.into()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Self::read(&mut Unread(bytes)).ok_or_else(|| malformed("subscription", bytes))
    }

    fn read(input: &mut Unread<'_>) -> Option<Self> {
        let version = input.version()?;
        let topics = (0..input.count()?).map(|_| input.topic());
        let mut subscription = Self {
            topics: topics.collect::<Option<_>>()?,
            user_data: input.bytes()?.map(Bytes::copy_from_slice),
            owned: Partitions::new(),
            generation: NO_GENERATION,
            rack: None,
        };
        if version >= 1 {
            subscription.owned = input.partitions()?;
        }
        if version >= 2 {
            subscription.generation = input.0.try_get_i32().ok()?;
        }
        if version >= 3 {
            subscription.rack = input.string()?.map(str::to_owned);
        }
        Some(subscription)
    }
}

/// What the leader gives one member in SyncGroup.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Share {
    pub partitions: Partitions,
    /// The leader is this crate's and, under a cooperative assignor, so is every member.
    ///
    /// It is written as user data that is empty rather than null. Java writes null and librdkafka
    /// an older version, and any content would keep the broker from moving the group to KIP-848.
    pub vouched: bool,
    /// User data with content, which takes the place of `vouched`.
    pub data: Vec<u8>,
}

pub(crate) fn encode_assignment(partitions: &Partitions, vouched: bool, data: &[u8]) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(VERSION);
    put_partitions(&mut out, partitions);
    put_bytes(&mut out, (vouched || !data.is_empty()).then_some(data));
    out.into()
}

/// No bytes at all is how the broker answers a member that the leader left out.
pub(crate) fn decode_assignment(bytes: &[u8]) -> Result<Share> {
    if bytes.is_empty() {
        return Ok(Share::default());
    }
    let mut input = Unread(bytes);
    let share = input.version().and_then(|version| {
        let (partitions, data) = (input.partitions()?, input.bytes().flatten());
        Some(Share {
            partitions,
            vouched: version == VERSION && matches!(data, Some([])),
            data: data.unwrap_or_default().to_vec(),
        })
    });
    share.ok_or_else(|| malformed("assignment", bytes))
}

/// The partitions a member had, and when: the user data of the sticky assignors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub partitions: Partitions,
    pub generation: i32,
}

impl Claim {
    pub fn none() -> Self {
        Self {
            partitions: Partitions::new(),
            generation: NO_GENERATION,
        }
    }

    pub fn encode(&self) -> Bytes {
        let mut out = Vec::new();
        put_partitions(&mut out, &self.partitions);
        out.put_i32(self.generation);
        out.into()
    }

    /// The first layout had no generation, and neither has a version number.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut input = Unread(bytes);
        Some(Self {
            partitions: input.partitions()?,
            generation: input.0.try_get_i32().unwrap_or(NO_GENERATION),
        })
    }

    /// What a cooperative member holds. Subscriptions older than version 2 keep the generation in
    /// the user data: alone in Java's, after the partitions in librdkafka's.
    pub fn cooperative(subscription: &MemberSubscription) -> Self {
        let generation = match (subscription.generation, subscription.user_data.as_deref()) {
            (NO_GENERATION, Some(&[a, b, c, d])) => i32::from_be_bytes([a, b, c, d]),
            (NO_GENERATION, Some(data)) => {
                Self::decode(data).map_or(NO_GENERATION, |c| c.generation)
            }
            (generation, _) => generation,
        };
        Self {
            partitions: subscription.owned.clone(),
            generation,
        }
    }
}

fn malformed(what: &str, bytes: &[u8]) -> Error {
    let message = format!(
        "a group member's {what} of {} bytes is not in Kafka's consumer format",
        bytes.len()
    );
    Error::new(ErrorKind::Corrupt, message)
}

fn put_string(out: &mut Vec<u8>, text: Option<&str>) {
    out.put_i16(text.map_or(-1, |text| text.len() as i16));
    out.put_slice(text.unwrap_or_default().as_bytes());
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    out.put_i32(bytes.map_or(-1, |bytes| bytes.len() as i32));
    out.put_slice(bytes.unwrap_or_default());
}

fn put_partitions(out: &mut Vec<u8>, partitions: &Partitions) {
    let topics = by_topic(partitions.iter().map(|p| (p.topic(), p.partition())));
    out.put_i32(topics.len() as i32);
    for (topic, numbers) in topics {
        put_string(out, Some(topic));
        out.put_i32(numbers.len() as i32);
        numbers.into_iter().for_each(|number| out.put_i32(number));
    }
}

/// Each read gives `None` if the input is cut short or malformed.
struct Unread<'a>(&'a [u8]);

impl<'a> Unread<'a> {
    fn version(&mut self) -> Option<i16> {
        self.0.try_get_i16().ok().filter(|version| *version >= 0)
    }

    /// A null array reads as an empty one.
    fn count(&mut self) -> Option<usize> {
        let count = usize::try_from(self.0.try_get_i32().ok()?).unwrap_or(0);
        (count <= self.0.len()).then_some(count)
    }

    fn nullable(&mut self, length: i32) -> Option<Option<&'a [u8]>> {
        match usize::try_from(length) {
            Ok(length) => self.0.split_off(..length).map(Some),
            Err(_) => Some(None),
        }
    }

    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        let length = self.0.try_get_i32().ok()?;
        self.nullable(length)
    }

    fn string(&mut self) -> Option<Option<&'a str>> {
        let length = self.0.try_get_i16().ok()?;
        self.nullable(length.into())?
            .map(str::from_utf8)
            .transpose()
            .ok()
    }

    fn topic(&mut self) -> Option<Arc<str>> {
        self.string()?
            .filter(|name| name.len() <= MAX_TOPIC_NAME)
            .map(Arc::from)
    }

    fn partitions(&mut self) -> Option<Partitions> {
        let mut partitions = Partitions::new();
        for _ in 0..self.count()? {
            let topic = self.topic()?;
            for _ in 0..self.count()? {
                let number = self.0.try_get_i32().ok().filter(|number| *number >= 0)?;
                partitions.insert(TopicPartition::new(topic.clone(), number));
            }
        }
        Some(partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWNED: &[u8] = b"\0\0\0\x01\0\x01a\0\0\0\x02\0\0\0\0\0\0\0\x02";

    fn owned() -> Partitions {
        [0, 2].map(|n| TopicPartition::new("a", n)).into()
    }

    fn subscription_bytes(version: u8, user_data: &[u8]) -> Vec<u8> {
        let length = (user_data.len() as i32).to_be_bytes();
        let head: &[u8] = b"\0\0\0\x02\0\x01a\0\x01b";
        [
            &[0, version],
            head,
            &length,
            user_data,
            OWNED,
            b"\0\0\0\x07\0\x02r1",
        ]
        .concat()
    }

    #[test]
    fn a_subscription_has_the_consumer_protocol_layout() {
        let subscription = MemberSubscription {
            topics: ["b".into(), "a".into()].into(),
            user_data: Some(Bytes::from_static(b"xy")),
            owned: owned(),
            generation: 7,
            rack: Some("r1".into()),
        };
        assert_eq!(subscription.encode(), subscription_bytes(3, b"xy"));
        assert_eq!(
            MemberSubscription::decode(&subscription.encode()).unwrap(),
            subscription
        );
    }

    #[test]
    fn each_version_reads_only_its_own_fields() {
        let read = |version| {
            let s = MemberSubscription::decode(&subscription_bytes(version, b"")).unwrap();
            (s.owned.len(), s.generation, s.rack.is_some())
        };
        let expected = [
            (0, -1, false),
            (2, -1, false),
            (2, 7, false),
            (2, 7, true),
            (2, 7, true),
        ];
        assert_eq!([0, 1, 2, 3, 9].map(read), expected);
    }

    #[test]
    fn an_assignment_has_the_consumer_protocol_layout() {
        let bytes = [b"\0\x03", OWNED, b"\xff\xff\xff\xff"].concat();
        assert_eq!(encode_assignment(&owned(), false, &[]), bytes);
        assert_eq!(decode_assignment(&bytes).unwrap().partitions, owned());
        assert!(decode_assignment(b"").unwrap().partitions.is_empty());

        let vouched = |bytes: &[u8]| decode_assignment(bytes).unwrap().vouched;
        assert!(vouched(&encode_assignment(&owned(), true, &[])));
        assert!(!vouched(&bytes) && !vouched(&[b"\0\0", OWNED, b"\0\0\0\0"].concat()));
    }

    #[test]
    fn the_generation_is_found_in_the_user_data_of_older_clients() {
        let sticky = [OWNED, b"\0\0\0\x05"].concat();
        for (data, generation) in [
            (&b"\0\0\0\x04"[..], 4),
            (&sticky, 5),
            (OWNED, -1),
            (b"?", -1),
        ] {
            let subscription = MemberSubscription::decode(&subscription_bytes(1, data)).unwrap();
            assert_eq!(Claim::cooperative(&subscription).generation, generation);
        }
        assert_eq!(Claim::decode(&sticky).unwrap().encode(), sticky);
    }

    #[test]
    fn cut_input_and_huge_counts_are_refused() {
        let bytes = subscription_bytes(3, b"xy");
        for end in 0..bytes.len() {
            assert_eq!(
                MemberSubscription::decode(&bytes[..end])
                    .unwrap_err()
                    .kind(),
                ErrorKind::Corrupt
            );
        }
        assert!(decode_assignment(b"\0\0\x7f\xff\xff\xff").is_err());
    }
}
