//! Every key that a properties file may have.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::values::{self, Parsed, Value};
use crate::base::types::Compression;
use crate::config::{KeyHash, Settings};

pub(super) struct Property {
    /// The name that the documentation uses, then its aliases.
    pub names: &'static [&'static str],
    pub effect: Effect,
}

pub(super) enum Effect {
    Set(fn(&mut Settings, Value<'_>) -> Parsed<()>),
    /// Read together with the other security keys.
    Security,
    /// Meant for another component, or asks for what always happens.
    Harmless,
    /// Another client's key that does nothing here, and why.
    Ignored(&'static str),
    /// Only these values ask for nothing; one that ends in `*` stands for all that start so. Any
    /// other would change the connection, the records or a guarantee, and is refused with this advice.
    Only(&'static [&'static str], &'static str),
}

macro_rules! settings {
    ($($($name:literal)|+ => $parse:ident: $($($field:ident).+),+;)*) => {
        &[$(Property {
            names: &[$($name),+],
            effect: Effect::Set(|settings, value| {
                $(settings.$($field).+ = values::$parse(value)?.into();)+
                Ok(())
            }),
        }),*]
    };
}

/// Applied in this order, so a narrow key wins over a broad one above it.
const SETTINGS: &[Property] = settings! {
    "bootstrap.servers" | "metadata.broker.list" => addresses: client.bootstrap;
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
    "broker.address.family" => address_family: client.address_family;
    "send.buffer.bytes" | "socket.send.buffer.bytes" => socket_buffer: client.send_buffer_bytes;
    "receive.buffer.bytes" | "socket.receive.buffer.bytes" => socket_buffer: client.receive_buffer_bytes;
    "enable.metrics.push" => flag: client.push_metrics;
    "buffer.memory" => budget: producer.buffer_bytes, consumer.buffer_bytes;

    "acks" | "request.required.acks" => acks: producer.acks;
    "enable.idempotence" => flag: producer.idempotence;
    "compression.type" | "compression.codec" => compression: producer.compression;
    "partitioner.class" => partitioner_class: producer.key_hash;
    "partitioner" => partitioner: producer.key_hash;
    "linger.ms" | "queue.buffering.max.ms" => linger: producer.linger;
    "batch.size" => count_from_zero: producer.batch_bytes;
    "max.request.size" | "message.max.bytes" => count: producer.max_request_bytes;
    "max.in.flight.requests.per.connection" | "max.in.flight" => count: producer.max_in_flight;
    "queue.buffering.max.kbytes" => kibibytes: producer.buffer_bytes;
    "delivery.timeout.ms" | "message.timeout.ms" => limit: producer.delivery_timeout;
    "retries" | "message.send.max.retries" => retries: producer.retries;
    "max.block.ms" => millis: producer.max_block;
    "enable.gapless.guarantee" => flag: producer.stop_on_failure;
    "transactional.id" => text: producer.transactional_id;
    "transaction.timeout.ms" => timeout: producer.transaction_timeout;

    "isolation.level" => isolation: consumer.isolation, stream_isolation;
    "auto.offset.reset" => offset_reset: consumer.offset_reset;
    "queued.max.messages.kbytes" => kibibytes: consumer.buffer_bytes;
    "fetch.min.bytes" => count_from_zero: consumer.fetch_min_bytes;
    "fetch.max.bytes" => count_from_zero: consumer.fetch_max_bytes;
    "max.partition.fetch.bytes" | "fetch.message.max.bytes" => count_from_zero: consumer.partition_fetch_bytes;
    "fetch.max.wait.ms" | "fetch.wait.max.ms" => millis: consumer.fetch_max_wait;
    "max.poll.records" => count: consumer.max_poll_records;
    "max.decompressed.bytes" => count: consumer.max_decompressed_bytes;
    "client.rack" => text: consumer.rack;

    "group.instance.id" => text: group.instance_id;
    "group.protocol" => group_protocol: group.protocol;
    "partition.assignment.strategy" => assignors: group.assignors;
    "group.remote.assignor" => text: group.remote_assignor;
    "session.timeout.ms" => timeout: group.session_timeout;
    "heartbeat.interval.ms" => timeout: group.heartbeat_interval;
    "max.poll.interval.ms" => timeout: group.max_poll_interval;
    "drain.timeout.ms" => millis: group.drain_timeout;
    "enable.auto.commit" => flag: group.auto_commit;
    "enable.auto.offset.store" => opposite: group.explicit_marks;
    "auto.commit.interval.ms" => commit_interval: group.auto_commit_interval;
};

macro_rules! keys {
    ($($effect:expr => [$($($name:literal)|+),+ $(,)?],)*) => {
        &[$($(Property { names: &[$($name),+], effect: $effect }),+),*]
    };
}

/// Applied after [`SETTINGS`], on which they depend.
const DEPENDENT: &[Property] = keys! {
    Effect::Set(|settings, value| {
        let interval = values::refresh_interval(value)?;
        let age = &mut settings.client.metadata_max_age;
        *age = interval.unwrap_or(*age);
        Ok(())
    }) => ["topic.metadata.refresh.interval.ms"],
    Effect::Set(|Settings { producer, .. }, value| {
        producer.compression_level = values::level(value, producer.compression)?;
        Ok(())
    }) => ["compression.level"],
    Effect::Set(|settings, value| {
        set_level(settings, Compression::Gzip, values::level(value, Compression::Gzip)?)
    }) => ["compression.gzip.level"],
    Effect::Set(|settings, value| {
        set_level(settings, Compression::Zstd, values::zstd_level(value)?)
    }) => ["compression.zstd.level"],
    Effect::Set(|Settings { producer, .. }, value| {
        if values::flag(value)? {
            producer.key_hash = KeyHash::Ignored;
        }
        Ok(())
    }) => ["partitioner.ignore.keys"],
    // Builders take the group as an argument, which the application may `get` from here.
    Effect::Set(|_, value| values::text(value).map(drop)) => ["group.id"],
};

fn set_level(settings: &mut Settings, codec: Compression, level: Option<i32>) -> Parsed<()> {
    if settings.producer.compression == codec {
        settings.producer.compression_level = level;
    }
    Ok(())
}

const SECURITY: &[Property] = keys! {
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
        "sasl.kerberos.service.name", "sasl.kerberos.principal", "sasl.kerberos.keytab",
    ],
};

/// Both clients keep adding keys under these prefixes. All are for OIDC or a token source.
const TOKEN_PREFIXES: [&str; 2] = ["sasl.oauthbearer.", "https.ca."];
const TOKEN_OPTION: Property = Property {
    names: &[],
    effect: Effect::Security,
};

/// What would ask for something that is not on offer.
const REFUSED: &[Property] = keys! {
    Effect::Only(&[], "give `bootstrap.servers`, as controllers cannot be reached directly") => [
        "bootstrap.controllers",
    ],
    Effect::Only(&["0"], "`testing::Cluster` is the cluster in memory") => ["test.mock.num.brokers"],
    Effect::Only(
        &["io.confluent.monitoring.*", "io.opentelemetry.*", "io.opentracing.*", "brave.*"],
        "Java classes cannot be loaded, and this one may change records",
    ) => ["interceptor.classes"],
    Effect::Only(
        &["monitoring-interceptor*"],
        "plugins cannot be loaded, and this one may change records",
    ) => ["plugin.library.paths"],
    Effect::Only(&["fifo"], "records are always sent in order") => ["queuing.strategy"],
    Effect::Only(&["false", "f", "0"], "records without a key go to any rack") => [
        "partitioner.rack.aware",
    ],
    Effect::Only(&["false"], "transactions always expire") => ["transaction.two.phase.commit.enable"],
    Effect::Only(&["true"], "a pattern never matches internal topics, so name them") => [
        "exclude.internal.topics",
    ],
    Effect::Only(&[], "leave those topics out of the subscription") => ["topic.blacklist"],
    Effect::Only(&["broker"], "a group's offsets are kept by the brokers") => ["offset.store.method"],
    Effect::Only(&["true", "t", "1"], "it is for the legacy consumer, so set `enable.auto.commit`") => [
        "auto.commit.enable" | "topic.enable.auto.commit",
    ],
    Effect::Only(&["consumer"], "only consumer groups can be joined") => ["group.protocol.type"],
    Effect::Only(&["false"], "it is private to Kafka Streams") => [
        "internal.throw.on.fetch.stable.offset.unsupported",
    ],

    Effect::Only(&[], "pass a rustls configuration to `Tls::rustls_023`") => [
        "ssl.cipher.suites", "ssl.curves.list", "ssl.sigalgs.list", "ssl.crl.location",
        "ssl.engine.location", "security.providers",
    ],
    Effect::Only(&["SunX509", "NewSunX509", "PKIX", "SunPKIX", "X509", "X.509"], RUSTLS) => [
        "ssl.keymanager.algorithm", "ssl.trustmanager.algorithm",
    ],
    Effect::Only(&["SunJSSE"], RUSTLS) => ["ssl.provider"],
    Effect::Only(&["default", "legacy", "base"], RUSTLS) => ["ssl.providers"],
    Effect::Only(&["org.apache.kafka.common.security.ssl.DefaultSslEngineFactory"], RUSTLS) => [
        "ssl.engine.factory.class",
    ],
    Effect::Only(&["Root"], "name the certificates with `ssl.ca.location`") => [
        "ssl.ca.certificate.stores",
    ],
    Effect::Only(&["org.apache.kafka.common.security.*"], "Java classes cannot be loaded") => [
        "sasl.login.class",
    ],
    Effect::Only(&["false", "f", "0"], "tokens come from a token source") => [
        "enable.sasl.oauthbearer.unsecure.jwt",
    ],
};

const RUSTLS: &str = "TLS comes from rustls";

const INERT: &[Property] = keys! {
    Effect::Harmless => [
        "key.serializer", "value.serializer", "key.deserializer", "value.deserializer",
        "config.providers", "client.dns.lookup", "builtin.features",
        "api.version.request", "api.version.fallback.ms", "broker.version.fallback",
        "metadata.cluster.check.enable", "check.crcs", "socket.nagle.disable",
        "socket.blocking.max.ms", "reconnect.backoff.jitter.ms", "topic.metadata.refresh.fast.cnt",
        "produce.offset.report", "offset.store.path", "offset.store.sync.interval.ms",
        "ssl.engine.id", "ssl.secure.random.implementation",
        "sasl.kerberos.kinit.cmd", "sasl.kerberos.min.time.before.relogin",
        "sasl.kerberos.ticket.renew.jitter", "sasl.kerberos.ticket.renew.window.factor",
    ],
    Effect::Ignored("it is a broker's key") => [
        "ssl.client.auth", "ssl.principal.mapping.rules", "sasl.enabled.mechanisms",
        "sasl.mechanism.inter.broker.protocol", "security.inter.broker.protocol",
    ],
    Effect::Ignored("`retry.backoff.ms` and `retry.backoff.max.ms` pace every retry") => [
        "reconnect.backoff.ms", "reconnect.backoff.max.ms", "fetch.error.backoff.ms",
        "topic.metadata.refresh.fast.interval.ms", "coordinator.query.interval.ms",
    ],
    Effect::Ignored("buffers and batches are limited in bytes, and fill as they are needed") => [
        "queue.buffering.max.messages", "queued.min.messages", "batch.num.messages",
        "queue.buffering.backpressure.threshold", "fetch.queue.backoff.ms",
        "message.copy.max.bytes", "buffer.memory.allocation.strategy",
    ],
    Effect::Ignored("`socket.connection.setup.timeout.ms`, `request.timeout.ms` and `default.api.timeout.ms` limit waiting") => [
        "socket.timeout.ms", "metadata.request.timeout.ms", "api.version.request.timeout.ms",
        "socket.connection.setup.timeout.max.ms", "bootstrap.resolve.timeout.ms",
    ],
    Effect::Ignored("connections are made when needed, with a fresh look-up, and made again when they fail") => [
        "enable.sparse.connections", "broker.address.ttl", "socket.max.fails",
    ],
    Effect::Ignored("the client goes back to `bootstrap.servers` when no broker answers, and refuses another cluster") => [
        "metadata.recovery.strategy", "metadata.recovery.rebootstrap.trigger.ms",
    ],
    Effect::Ignored("metadata is kept for the topics in use") => [
        "metadata.max.idle.ms", "topic.metadata.refresh.sparse",
    ],
    Effect::Ignored("records without a key change partition with each batch") => [
        "sticky.partitioning.linger.ms", "partitioner.adaptive.partitioning.enable",
        "partitioner.availability.timeout.ms",
    ],
    Effect::Ignored("lz4 has one level") => ["compression.lz4.level"],
    Effect::Ignored("`Stop::Latest` reports the end of a partition") => ["enable.partition.eof"],
    Effect::Ignored("a share consumer's verdicts are explicit, and it takes what it can handle") => [
        "share.acknowledgement.mode", "share.acquire.mode",
    ],
    Effect::Ignored("tokens are renewed by their expiry, within `socket.connection.setup.timeout.ms`") => [
        "sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms",
        "sasl.login.retry.backoff.ms", "sasl.login.retry.backoff.max.ms",
        "sasl.login.refresh.buffer.seconds", "sasl.login.refresh.min.period.seconds",
        "sasl.login.refresh.window.factor", "sasl.login.refresh.window.jitter",
    ],
    Effect::Ignored("it tunes librdkafka's C interface") => [
        "enabled_events", "enable_sasl_queue", "enable.random.seed", "internal.termination.signal",
        "delivery.report.only.error", "consume.callback.max.messages", "test.mock.broker.rtt",
        "client.software.name", "client.software.version",
    ],
    Effect::Ignored("logs go to `tracing`, and figures to `Client::stats`") => [
        "debug", "log_level", "log.queue", "log.thread.name", "log.connection.close",
        "statistics.interval.ms", "metric.reporters", "metrics.num.samples",
        "metrics.recording.level", "metrics.sample.window.ms",
    ],
};

/// librdkafka also takes these with `topic.` in front.
const TOPIC_KEYS: [&str; 18] = [
    "acks",
    "request.required.acks",
    "request.timeout.ms",
    "message.timeout.ms",
    "delivery.timeout.ms",
    "queuing.strategy",
    "produce.offset.report",
    "partitioner",
    "compression.codec",
    "compression.type",
    "compression.level",
    "auto.commit.enable",
    "auto.commit.interval.ms",
    "auto.offset.reset",
    "offset.store.path",
    "offset.store.sync.interval.ms",
    "offset.store.method",
    "consume.callback.max.messages",
];

/// A schema registry's keys are checked only if a registry is built, since files are shared with other programs.
const REGISTRY_PREFIXES: [&str; 10] = [
    "schema.registry.",
    "basic.auth.",
    "bearer.auth.",
    "auto.register.schemas",
    "normalize.schemas",
    "use.latest.version",
    "key.subject.name.strategy",
    "value.subject.name.strategy",
    "key.schema.id.serializer",
    "value.schema.id.serializer",
];

pub(super) fn all() -> impl Iterator<Item = &'static Property> {
    [SETTINGS, DEPENDENT, SECURITY, REFUSED, INERT]
        .into_iter()
        .flatten()
}

pub(super) fn find(name: &str) -> Option<&'static Property> {
    static BY_NAME: LazyLock<HashMap<&str, &Property>> = LazyLock::new(|| {
        let names = all().flat_map(|key| key.names.iter().map(move |name| (*name, key)));
        names.collect()
    });
    let name = (name.strip_prefix("topic."))
        .filter(|name| TOPIC_KEYS.contains(name))
        .unwrap_or(name);
    (BY_NAME.get(name).copied()).or(is_token_option(name).then_some(&TOKEN_OPTION))
}

pub(super) fn is_token_option(name: &str) -> bool {
    TOKEN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// The one name that a key and its aliases share.
pub(super) fn canonical(name: &str) -> &str {
    (find(name).and_then(|key| key.names.first())).map_or(name, |first| first)
}

pub(super) fn is_for_registry(name: &str) -> bool {
    (REGISTRY_PREFIXES.iter()).any(|prefix| name.starts_with(prefix))
}

/// Whether a key is for a registry or for one of Java's configuration providers, and not for the client.
pub(super) fn is_foreign(name: &str) -> bool {
    is_for_registry(name) || name.starts_with("config.providers.")
}

/// What can be said of a name that is not in the table.
pub(super) struct Guess {
    pub nearest: &'static str,
    /// Whether it is a slip of the finger away from `nearest`.
    pub close: bool,
    /// Whether it is a slip away from a key that secures the connection.
    pub near_security: bool,
    /// Whether it has a word such as `ssl` or `password`.
    pub sounds_secure: bool,
}

pub(super) fn guess(name: &str) -> Guess {
    let name: String = name.chars().take(100).collect();
    let name = name.to_lowercase().replace(['_', '-'], ".");
    let distance = |known: &str| match name.strip_suffix(known) {
        // A framework's prefix, as in `spring.kafka.client.id`.
        Some(prefix) if prefix.ends_with('.') => 1,
        // With its comparisons traced, measuring every key takes nine tenths of a fuzzer's time.
        _ if cfg!(fuzzing) && name.len() != known.len() => usize::MAX,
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
        near_security: close && matches!(key.effect, Effect::Security),
        sounds_secure: name.split('.').any(|word| words.contains(&word)),
    }
}
