//! What sets the Java client's files apart from librdkafka's, beyond their syntax.

use crate::base::types::{Isolation, OffsetReset};
use crate::config::{KeyHash, Settings};

/// The client that [`Properties`](crate::Properties) were written for.
///
/// Stating it gives that client's syntax and encoding, and its defaults for where keys go and
/// where reading starts: murmur2 or CRC32, the end of the log, and under Java `read_uncommitted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// Kafka's Java client and tools. Files are Latin-1, with the escapes of `java.util.Properties`.
    Java,
    /// librdkafka and all that wraps it, such as rdkafka. Files are UTF-8, as for `kcat -F`.
    /// An unknown key is an error, as it is there.
    Librdkafka,
}

/// librdkafka's names that have no effect in a Java file, as in Java. Its other names apply there too.
const UNKNOWN_TO_JAVA: &[&str] = &[
    "metadata.broker.list",
    "broker.address.family",
    "receive.message.max.bytes",
    "socket.keepalive.enable",
    "socket.send.buffer.bytes",
    "socket.receive.buffer.bytes",
    "request.required.acks",
    "compression.codec",
    "compression.level",
    "partitioner",
    "queue.buffering.max.ms",
    "queue.buffering.max.kbytes",
    "message.max.bytes",
    "message.timeout.ms",
    "message.send.max.retries",
    "max.in.flight",
    "queued.max.messages.kbytes",
    "fetch.message.max.bytes",
    "fetch.wait.max.ms",
    "enable.ssl.certificate.verification",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.certificate.pem",
    "ssl.key.location",
    "ssl.key.pem",
    "sasl.mechanisms",
    "sasl.username",
    "sasl.password",
    "sasl.oauthbearer.extensions",
];

impl Dialect {
    /// What a file of this dialect means by leaving a key out.
    pub(super) fn defaults(self) -> Settings {
        let mut settings = Settings::default();
        settings.consumer.offset_reset = OffsetReset::Latest;
        match self {
            Self::Java => settings.consumer.isolation = Isolation::ReadUncommitted,
            Self::Librdkafka => settings.producer.key_hash = KeyHash::Crc32,
        }
        settings
    }

    /// Whether that client runs as if a line with this key were not there. librdkafka refuses
    /// what it does not know, so only Java does.
    pub(super) fn passes_over(self, key: &str) -> bool {
        self == Self::Java && (UNKNOWN_TO_JAVA.contains(&key) || key.starts_with("topic."))
    }

    /// Drops the spaces that the client would drop from a value.
    pub(super) fn trim(self, value: &str) -> &str {
        match self {
            Self::Java => value.trim_matches(|c| c <= ' '),
            Self::Librdkafka => value.trim_start_matches(is_c_space),
        }
    }
}

/// C's `isspace`.
pub(super) fn is_c_space(c: char) -> bool {
    matches!(c, ' ' | '\t'..='\r')
}
