//! The fuzz target for properties files and JAAS, and a view of their settings for comparing with
//! other clients.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::config::{Acks, KeyHash, Mechanism, Sasl, ScramHash, Settings, TlsVersion};
use crate::{Dialect, Isolation, OffsetReset, Properties, Result};

/// Reads the input as a file, and as a JAAS string, and hides it in a password. Panics on a fault.
pub fn properties(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let outcome = |text: &str| {
        let properties = Properties::parse(text).map_err(|e| e.to_string())?;
        let settings = properties.settings().map_err(|e| e.to_string());
        Ok::<_, String>((
            properties.warnings(),
            format!("{properties:?} {settings:?}"),
        ))
    };
    let unix = text.replace(['\r', '\u{feff}'], "");
    let windows = format!("\u{feff}{}", unix.replace('\n', " \r\n"));
    assert_eq!(outcome(&unix), outcome(&windows));

    for dialect in [None, Some(Dialect::Java), Some(Dialect::Librdkafka)] {
        if let Ok(properties) = Properties::from_bytes(data, dialect) {
            drop((properties.warnings(), properties.settings()));
        }
    }

    const SECRET: &str = "hunter2";
    let module = "PlainLoginModule required username=u password=";
    for jaas in [
        text.to_string(),
        format!("{module}\"{SECRET}{text}{SECRET}\";"),
    ] {
        let properties = Properties::from_iter([
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.jaas.config", &jaas),
        ]);
        if let Err(error) = properties.settings() {
            assert!(!error.to_string().contains(SECRET));
        }
    }
}

/// Reads bytes as if they were a file.
pub fn read(bytes: &[u8], dialect: Option<Dialect>) -> Result<Properties> {
    Properties::from_bytes(bytes, dialect)
}

/// The settings that result, secrets included, under Java's and librdkafka's names and in their words.
pub fn effective(properties: &Properties) -> Result<BTreeMap<&'static str, String>> {
    let Settings {
        client,
        producer,
        consumer,
        group,
        ..
    } = properties.settings()?;
    let mut all = BTreeMap::new();
    let mut put = |names: &'static str, value: &dyn ToString| {
        all.extend(names.split(' ').map(|name| (name, value.to_string())));
    };
    let ms = |time: Duration| time.as_micros() as f64 / 1000.0;
    let word = |value: &dyn std::fmt::Debug| format!("{value:?}").to_lowercase();

    let protocols = [["plaintext", "ssl"], ["sasl_plaintext", "sasl_ssl"]];
    let (sasl, tls) = (client.sasl.is_some(), client.tls.is_some());
    put(
        "security.protocol",
        &protocols[usize::from(sasl)][usize::from(tls)],
    );
    if let Some(tls) = client.tls {
        let check = if tls.skip_host_name_check {
            "none"
        } else {
            "https"
        };
        put("ssl.endpoint.identification.algorithm", &check);
        put(
            "enable.ssl.certificate.verification",
            &!tls.skip_verification,
        );
        put(
            "ssl.key.password",
            &tls.key_password.unwrap_or_default().reveal(),
        );
        if tls.only_version == Some(TlsVersion::V1_3) {
            put("ssl.enabled.protocols", &"TLSv1.3");
        }
    }
    if let Some(Sasl(mechanism)) = client.sasl {
        let name = match &mechanism {
            Mechanism::Plain(_) => ScramHash::mechanism(None),
            Mechanism::Scram(hash, _) => ScramHash::mechanism(Some(*hash)),
            Mechanism::OAuthBearer(_) => "OAUTHBEARER",
            Mechanism::Gssapi(_) => "GSSAPI",
            Mechanism::AwsMskIam(_) | Mechanism::Own(_) => "another",
        };
        put("sasl.mechanism sasl.mechanisms", &name);
        if let Mechanism::Plain(login) | Mechanism::Scram(_, login) = mechanism {
            put("sasl.username", &login.username);
            put("sasl.password", &login.password.reveal());
        }
    }
    put("client.id", &client.client_id);
    put("enable.metrics.push", &client.push_metrics);
    put("broker.address.family", &word(&client.address_family));
    put("allow.auto.create.topics", &client.auto_create_topics);
    put("request.timeout.ms", &ms(client.request_timeout));
    put("default.api.timeout.ms", &ms(client.api_timeout));
    put(
        "socket.connection.setup.timeout.ms",
        &ms(client.connect_timeout),
    );
    put("connections.max.idle.ms", &ms(client.connection_max_idle));
    put("retry.backoff.ms", &ms(client.retry_backoff));

    let acks = match producer.acks {
        Acks::None => 0,
        Acks::Leader => 1,
        Acks::All => -1,
    };
    put("acks request.required.acks", &acks);
    let partitioner = match producer.key_hash {
        KeyHash::Murmur2 | KeyHash::Ignored => "murmur2_random",
        KeyHash::Murmur2Always => "murmur2",
        KeyHash::Crc32 => "consistent_random",
        KeyHash::Crc32Always => "consistent",
        KeyHash::Fnv1a => "fnv1a_random",
        KeyHash::Fnv1aAlways => "fnv1a",
        KeyHash::Random => "random",
    };
    put("partitioner", &partitioner);
    put(
        "partitioner.ignore.keys",
        &(producer.key_hash == KeyHash::Ignored),
    );
    put("retries message.send.max.retries", &producer.retries);
    put("enable.gapless.guarantee", &producer.stop_on_failure);
    producer
        .max_block
        .inspect(|time| put("max.block.ms", &ms(*time)));
    put(
        "compression.type compression.codec",
        &word(&producer.compression),
    );
    put(
        "max.in.flight.requests.per.connection max.in.flight",
        &producer.max_in_flight,
    );
    put(
        "transactional.id",
        &producer.transactional_id.unwrap_or_default(),
    );
    put("transaction.timeout.ms", &ms(producer.transaction_timeout));
    producer
        .idempotence
        .inspect(|on| put("enable.idempotence", on));
    producer
        .linger
        .inspect(|time| put("linger.ms queue.buffering.max.ms", &ms(*time)));
    producer
        .delivery_timeout
        .inspect(|time| put("delivery.timeout.ms message.timeout.ms", &ms(*time)));
    producer.batch_bytes.inspect(|size| put("batch.size", size));
    producer
        .max_request_bytes
        .inspect(|size| put("max.request.size message.max.bytes", size));

    let reset = match consumer.offset_reset {
        OffsetReset::Error => "none".into(),
        OffsetReset::ByDuration(age) => word(&age),
        end => word(&end),
    };
    put("auto.offset.reset", &reset);
    let isolation = match consumer.isolation {
        Isolation::ReadCommitted => "read_committed",
        Isolation::ReadUncommitted => "read_uncommitted",
    };
    put("isolation.level", &isolation);
    put("client.rack", &consumer.rack.unwrap_or_default());
    put("fetch.min.bytes", &consumer.fetch_min_bytes);
    put("fetch.max.bytes", &consumer.fetch_max_bytes);
    put(
        "fetch.max.wait.ms fetch.wait.max.ms",
        &ms(consumer.fetch_max_wait),
    );
    put(
        "max.partition.fetch.bytes fetch.message.max.bytes",
        &consumer.partition_fetch_bytes,
    );
    put("max.poll.records", &consumer.max_poll_records);

    put("group.protocol", &word(&group.protocol));
    put("group.instance.id", &group.instance_id.unwrap_or_default());
    put(
        "group.remote.assignor",
        &group.remote_assignor.unwrap_or_default(),
    );
    put("session.timeout.ms", &ms(group.session_timeout));
    put("heartbeat.interval.ms", &ms(group.heartbeat_interval));
    put("max.poll.interval.ms", &ms(group.max_poll_interval));
    put("enable.auto.commit", &group.auto_commit);
    put("enable.auto.offset.store", &!group.explicit_marks);
    Ok(all)
}
