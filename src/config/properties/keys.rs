//! Every key that a properties file may have.

use super::values::{self, Parsed};
use crate::config::Settings;

pub(super) struct Property {
    /// The name that the documentation uses, then its aliases.
    pub names: &'static [&'static str],
    pub effect: Effect,
}

pub(super) enum Effect {
    Set(fn(&mut Settings, &str) -> Parsed<()>),
    /// Read together with the other security keys.
    Security,
    /// Meant for another component, or asks for what always happens.
    Harmless,
    /// Another client's key that does nothing here, and why.
    Ignored(&'static str),
}

macro_rules! settings {
    ($($($name:literal)|+ => $parse:ident: $($group:ident.$field:ident),+;)*) => {
        &[$(Property {
            names: &[$($name),+],
            effect: Effect::Set(|settings, value| {
                $(settings.$group.$field = values::$parse(value)?;)+
                Ok(())
            }),
        }),*]
    };
}

/// Applied in this order, so a narrow key wins over a broad one above it.
const SETTINGS: &[Property] = settings! {
    "bootstrap.servers" | "metadata.broker.list" => text: client.bootstrap;
    "client.id" => text: client.client_id;
    "socket.connection.setup.timeout.ms" => timeout: client.connect_timeout;
    "request.timeout.ms" => timeout: client.request_timeout;
    "default.api.timeout.ms" => timeout: client.api_timeout;
    "retry.backoff.ms" => millis: client.retry_backoff;
    "retry.backoff.max.ms" => millis: client.retry_backoff_max;
    "metadata.max.age.ms" => timeout: client.metadata_max_age;
    "topic.metadata.propagation.max.ms" => millis: client.missing_topic_timeout;
    "connections.max.idle.ms" => limit: client.connection_max_idle;
    "receive.message.max.bytes" => count: client.max_reply_bytes;
    "receive.message.max.elements" => count: client.max_reply_elements;
    "allow.auto.create.topics" => flag: client.auto_create_topics;
    "socket.keepalive.enable" => flag: client.keepalive;
    "send.buffer.bytes" | "socket.send.buffer.bytes" => socket_buffer: client.send_buffer_bytes;
    "receive.buffer.bytes" | "socket.receive.buffer.bytes" => socket_buffer: client.receive_buffer_bytes;
    "buffer.memory" => budget: producer.buffer_bytes, consumer.buffer_bytes;

    "acks" | "request.required.acks" => acks: producer.acks;
    "enable.idempotence" => optional_flag: producer.idempotence;
    "compression.type" | "compression.codec" => compression: producer.compression;
    "compression.level" => level: producer.compression_level;
    "partitioner.class" => partitioner_class: producer.key_hash;
    "partitioner" => partitioner: producer.key_hash;
    "linger.ms" | "queue.buffering.max.ms" => millis: producer.linger;
    "batch.size" => count_from_zero: producer.batch_bytes;
    "max.request.size" | "message.max.bytes" => count: producer.max_request_bytes;
    "max.in.flight.requests.per.connection" | "max.in.flight" => count: producer.max_in_flight;
    "queue.buffering.max.kbytes" => kibibytes: producer.buffer_bytes;
    "delivery.timeout.ms" | "message.timeout.ms" => limit: producer.delivery_timeout;
    "transactional.id" => optional_text: producer.transactional_id;
    "transaction.timeout.ms" => timeout: producer.transaction_timeout;

    "isolation.level" => isolation: consumer.isolation;
    "auto.offset.reset" => offset_reset: consumer.offset_reset;
    "queued.max.messages.kbytes" => kibibytes: consumer.buffer_bytes;
    "fetch.min.bytes" => count_from_zero: consumer.fetch_min_bytes;
    "fetch.max.bytes" => count_from_zero: consumer.fetch_max_bytes;
    "max.partition.fetch.bytes" | "fetch.message.max.bytes" => count_from_zero: consumer.partition_fetch_bytes;
    "fetch.max.wait.ms" | "fetch.wait.max.ms" => millis: consumer.fetch_max_wait;
    "max.poll.records" => count: consumer.max_poll_records;
    "max.decompressed.bytes" => count: consumer.max_decompressed_bytes;
    "client.rack" => optional_text: consumer.rack;

    "group.instance.id" => optional_text: group.instance_id;
    "group.protocol" => group_protocol: group.protocol;
    "partition.assignment.strategy" => assignors: group.assignors;
    "group.remote.assignor" => optional_text: group.remote_assignor;
    "session.timeout.ms" => timeout: group.session_timeout;
    "heartbeat.interval.ms" => timeout: group.heartbeat_interval;
    "max.poll.interval.ms" => timeout: group.max_poll_interval;
    "drain.timeout.ms" => millis: group.drain_timeout;
    "enable.auto.commit" => flag: group.auto_commit;
    "auto.commit.interval.ms" => millis: group.auto_commit_interval;
};

macro_rules! keys {
    ($($effect:expr => [$($($name:literal)|+),+ $(,)?],)*) => {
        &[$($(Property { names: &[$($name),+], effect: $effect }),+),*]
    };
}

const OTHERS: &[Property] = keys! {
    Effect::Security => [
        "security.protocol",
        "ssl.truststore.location", "ssl.truststore.password", "ssl.truststore.type",
        "ssl.ca.location", "ssl.truststore.certificates" | "ssl.ca.pem",
        "ssl.keystore.location", "ssl.keystore.password", "ssl.keystore.type",
        "ssl.certificate.location", "ssl.keystore.certificate.chain" | "ssl.certificate.pem",
        "ssl.key.location", "ssl.keystore.key" | "ssl.key.pem", "ssl.key.password",
        "ssl.endpoint.identification.algorithm", "enable.ssl.certificate.verification",
        "ssl.enabled.protocols", "ssl.protocol",
        "sasl.mechanism" | "sasl.mechanisms", "sasl.jaas.config", "sasl.username", "sasl.password",
        "sasl.login.callback.handler.class", "sasl.client.callback.handler.class",
        "sasl.oauthbearer.extensions", "sasl.oauthbearer.token.endpoint.url",
        "sasl.oauthbearer.method", "sasl.oauthbearer.config",
        "sasl.oauthbearer.client.id" | "sasl.oauthbearer.client.credentials.client.id",
        "sasl.oauthbearer.client.secret" | "sasl.oauthbearer.client.credentials.client.secret",
        "sasl.oauthbearer.scope",
    ],
    Effect::Harmless => [
        "client.dns.lookup", "api.version.request", "api.version.fallback.ms",
        "broker.version.fallback", "key.serializer", "value.serializer", "key.deserializer",
        "value.deserializer", "group.id",
    ],
    Effect::Ignored("sends are retried until `delivery.timeout.ms`") => [
        "retries" | "message.send.max.retries",
    ],
    Effect::Ignored("`retry.backoff.ms` and `retry.backoff.max.ms` pace every retry") => [
        "reconnect.backoff.ms", "reconnect.backoff.max.ms", "fetch.error.backoff.ms",
    ],
    Effect::Ignored("buffers and batches are limited in bytes") => [
        "queue.buffering.max.messages", "queued.min.messages", "batch.num.messages",
    ],
    Effect::Ignored("`request.timeout.ms` and `default.api.timeout.ms` limit waiting") => [
        "socket.timeout.ms", "metadata.request.timeout.ms", "max.block.ms",
    ],
    Effect::Ignored("`metadata.max.age.ms` sets the refresh interval") => [
        "topic.metadata.refresh.interval.ms",
    ],
    Effect::Ignored("checksums are always verified") => ["check.crcs"],
    Effect::Ignored("only processed offsets are ever committed") => ["enable.auto.offset.store"],
    Effect::Ignored("logs go to `tracing`, and figures to `Client::stats`") => [
        "debug", "log_level", "statistics.interval.ms", "metric.reporters", "interceptor.classes",
    ],
};

/// Vendors put the keys of their schema registry's client in the same file.
const FOREIGN_PREFIXES: [&str; 3] = ["schema.registry.", "basic.auth.", "bearer.auth."];

pub(super) fn all() -> impl Iterator<Item = &'static Property> {
    SETTINGS.iter().chain(OTHERS)
}

pub(super) fn find(name: &str) -> Option<&'static Property> {
    all().find(|key| key.names.contains(&name))
}

/// The one name that a key and its aliases share.
pub(super) fn canonical(name: &str) -> &str {
    find(name).map_or(name, |key| key.names[0])
}

pub(super) fn is_foreign(name: &str) -> bool {
    FOREIGN_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// What can be said of a name that is not in the table.
pub(super) struct Guess {
    pub nearest: &'static str,
    /// Whether it is a slip of the finger away from `nearest`.
    pub close: bool,
    /// Whether ignoring it might leave a connection less safe than its author meant.
    pub security: bool,
}

pub(super) fn guess(name: &str) -> Guess {
    let name: String = name.chars().take(100).collect();
    let name = name.to_lowercase().replace(['_', '-'], ".");
    let distance = |known: &str| match name.strip_suffix(known) {
        // A framework's prefix, as in `spring.kafka.client.id`.
        Some(prefix) if prefix.ends_with('.') => 1,
        _ => strsim::osa_distance(&name, known),
    };
    let names = all().flat_map(|key| key.names.iter().map(move |known| (*known, key)));
    let scored = names.map(|(known, key)| (distance(known), known, key));
    let (distance, nearest, key) = scored
        .min_by_key(|(distance, ..)| *distance)
        .expect("there are keys");
    let close = distance <= 2;
    let words = ["ssl", "tls", "sasl", "security", "username", "password"];
    Guess {
        nearest,
        close,
        security: name.split('.').any(|word| words.contains(&word))
            || (close && matches!(key.effect, Effect::Security)),
    }
}
