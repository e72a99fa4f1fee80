use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::config::tls::MaterialSource;
use crate::config::{Assignor, Issuer, Mechanism, ProducerSettings, Sasl, Tls};

const MANUAL: &str = include_str!("../../../docs/configuration.md");

const JAVA: &str = r#"# Grüße
bootstrap.servers=a:1,b:2
security.protocol=SASL_SSL
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \
    username="$User" \
    password="a=b;c 'd' ä";
compression.type=lz4
linger.ms=20
partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor
"#;

fn settings(text: &str) -> Settings {
    Properties::parse(text).unwrap().settings().unwrap()
}

fn refusal(text: &str) -> String {
    let error = Properties::parse(text)
        .and_then(|properties| properties.settings())
        .unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::Config);
    error.to_string()
}

fn load(bytes: impl AsRef<[u8]>) -> Result<Settings> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Properties::load(&file)?.settings()
}

#[test]
fn both_dialects_give_the_same_settings() {
    let java = settings(JAVA);
    assert_eq!(
        java.client.sasl,
        Some(Sasl::scram_sha_512("$User", "a=b;c 'd' ä"))
    );
    assert_eq!(java.client.tls, Some(Tls::new()));
    assert_eq!(java.producer.linger, Some(Duration::from_millis(20)));
    assert_eq!(java.group.assignors, [Assignor::Range]);
    let librdkafka = "metadata.broker.list=sasl_ssl://a:1, sasl_ssl://b:2
        sasl.mechanisms=scram-sha-512
        sasl.username=$User
        sasl.password=a=b;c 'd' ä
        compression.codec=LZ4
        queue.buffering.max.ms=20.0
        partition.assignment.strategy=range";
    assert_eq!(settings(librdkafka), java);
}

#[test]
fn the_ordinary_ways_of_saving_a_file_give_the_same_settings() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{JAVA}")
            .encode_utf16()
            .flat_map(bytes)
            .collect()
    };
    let latin1 = |text: &str| text.chars().map(|c| c as u8).collect::<Vec<_>>();
    let files: [Vec<u8>; 11] = [
        format!("\u{feff}{JAVA}").into(),
        JAVA.replace('\n', "\r\n").into(),
        JAVA.replace('\n', "\r").into(),
        JAVA.replace('\n', " \t\r\n\u{a0}").into(),
        JAVA.trim_end().into(),
        JAVA.replace("ms=", "ms : ")
            .replace("type=", "type ")
            .into(),
        JAVA.replace("\"$User\"", "'$User'")
            .replace("\";", "\"")
            .into(),
        JAVA.replace("a:1,", "a\\:1,\\\n  ").into(),
        latin1(&JAVA.replace('ä', "\\u00e4")),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for (number, file) in files.iter().enumerate() {
        assert_eq!(load(file).unwrap(), settings(JAVA), "file {number}");
    }
    assert!(
        load(latin1(JAVA))
            .unwrap_err()
            .to_string()
            .contains("`sasl.jaas.config` (line 5) is not UTF-8")
    );
    assert!(
        load(vec![b'#'; 2 << 20])
            .unwrap_err()
            .to_string()
            .contains("1 MiB")
    );
}

#[test]
fn backslashes_follow_the_dialect_that_owns_the_key() {
    let text = r"security.protocol=SASL_SSL
        sasl.mechanism=PLAIN
        sasl.username=CORP\tom
        sasl.password=a\nb\
        ssl.ca.location=C:\users\ca.pem
        client.id: \ud83d\ude00\\";
    let client = settings(text).client;
    assert_eq!(client.sasl, Some(Sasl::plain(r"CORP\tom", r"a\nb\")));
    assert_eq!(
        client.tls.unwrap().trust[0].location,
        MaterialSource::File(r"C:\users\ca.pem".into())
    );
    assert_eq!(client.client_id, "😀\\");
    let escaped = settings(&JAVA.replace("'d'", r#"\\"d\\\\"#));
    assert_eq!(
        escaped.client.sasl,
        Some(Sasl::scram_sha_512("$User", r#"a=b;c "d\ ä"#))
    );
}

fn stated(text: &str, dialect: Dialect) -> Result<Settings> {
    Properties::parse_as(text, dialect)?.settings()
}

#[test]
fn what_the_two_clients_read_differently_needs_a_dialect() {
    for (line, key) in [
        (r"ssl.key.password=ab\cd", "ssl.key.password"),
        (r"ssl.key.password=ab\", "ssl.key.password"),
        (
            r"ssl.keystore.location=C:\users\a.p12",
            "ssl.keystore.location",
        ),
        ("ssl.keystore.password=pä", "ssl.keystore.password"),
        ("group.id=zürich", "group.id"),
        ("bootstrap.servers=h:9092 # prod", "bootstrap.servers"),
        ("session.timeout.ms=045000", "session.timeout.ms"),
        (r"sasl.password=a\=b", "sasl.password"),
        (
            r#"sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username="u" password="a\b";"#,
            "sasl.jaas.config",
        ),
    ] {
        let file = format!("security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n{line}");
        let error = load(file).unwrap_err().to_string();
        assert!(error.contains(key) && error.contains("dialect"), "{error}");
    }
    // Not where the value is unused, or replaced.
    load(r"ssl.key.password=ab\cd").unwrap();
    let mut properties = Properties::parse(r"client.id=a\b").unwrap();
    properties.set("client.id", "c").settings().unwrap();
}

#[test]
fn a_file_that_its_client_would_misread_is_refused_with_the_cause() {
    for (file, dialect, cause) in [
        (
            "\u{feff}security.protocol=SSL",
            Dialect::Java,
            "byte order mark",
        ),
        ("a\0=\0b\0", Dialect::Java, "Latin-1"),
        ("# ours\racks=1\r", Dialect::Librdkafka, "CR alone"),
    ] {
        let properties = Properties::from_bytes(file.as_bytes(), Some(dialect));
        let error = properties.and_then(|p| p.settings()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn java_passes_over_librdkafkas_keys_unless_code_sets_them() {
    let text = "security.protocol=SSL\nenable.ssl.certificate.verification=false\ndb.password=x";
    let mut properties = Properties::parse_as(text, Dialect::Java).unwrap();
    assert_eq!(properties.settings().unwrap().client.tls, Some(Tls::new()));
    properties.set("enable.ssl.certificate.verification", "false");
    let unverified = Tls::new().danger_skip_verification();
    assert_eq!(properties.settings().unwrap().client.tls, Some(unverified));
    assert!(stated("securty.protocol=SSL", Dialect::Java).is_err());
}

#[test]
fn a_prefix_on_an_address_never_promises_more_than_the_connection_has() {
    let prefixed = "bootstrap.servers=PLAINTEXT://a:1\nsecurity.protocol=SSL";
    assert!(
        stated(prefixed, Dialect::Java)
            .unwrap()
            .client
            .tls
            .is_some()
    );
    assert!(stated("bootstrap.servers=SSL://a:1", Dialect::Java).is_err());
}

#[test]
fn a_key_set_in_code_wins_over_the_file_and_its_aliases() {
    let mut properties = Properties::parse(JAVA).unwrap();
    properties
        .set("queue.buffering.max.ms", "1")
        .set("sasl.password", "new")
        .set("buffer.memory", "4096");
    let settings = properties.settings().unwrap();
    assert_eq!(settings.producer.linger, Some(Duration::from_millis(1)));
    assert_eq!(
        settings.client.sasl,
        Some(Sasl::scram_sha_512("$User", "new"))
    );
    assert_eq!(
        (
            settings.producer.buffer_bytes,
            settings.consumer.buffer_bytes
        ),
        (Some(4096), 4096)
    );
    assert_eq!(properties.warnings(), [""; 0]);
}

#[test]
fn bearer_extensions_come_from_either_dialect() {
    let text = "security.protocol=SASL_SSL
        sasl.mechanism=OAUTHBEARER
        sasl.oauthbearer.extensions=pool=p
        sasl.jaas.config=x.OAuthBearerLoginModule required clientId='c' extension_cluster='k';";
    let Some(Sasl(Mechanism::OAuthBearer(bearer))) = settings(text).client.sasl else {
        panic!("not a bearer")
    };
    assert_eq!(
        format!("{:?}", bearer.extensions),
        r#"{"cluster": "k", "pool": "p"}"#
    );
    assert_eq!(bearer.options["clientId"].reveal(), "c");
}

#[test]
fn doubtful_keys_are_warnings() {
    for (text, words) in [
        (
            "lingr.ms=1",
            "`lingr.ms` (line 1) is unknown or unsupported; the nearest known key is `linger.ms`",
        ),
        ("GROUP_ID=a", "`group.id`"),
        ("spring.kafka.client.id=a", "`client.id`"),
        ("reconnect.backoff.ms=3", "`retry.backoff.ms`"),
        ("acks=1\nacks=0", "`acks` (line 2) replaces `acks` (line 1)"),
        ("sasl.password=p", "`sasl.password` (line 1) is not used"),
        (
            "security.protocol=SSL\nssl.endpoint.identification.algorithm=",
            "turns a check",
        ),
        ("client.id=\"a\"", "quotes"),
        ("client.id=a # mine", "comment"),
    ] {
        let properties = Properties::parse(text).unwrap();
        properties.settings().unwrap();
        assert!(
            properties.warnings().concat().contains(words),
            "{:?}",
            properties.warnings()
        );
    }
}

#[test]
fn errors_name_the_key() {
    const SASL: &str = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n";
    for (text, words) in [
        ("linger.ms=soon", "`linger.ms` (line 1) is \"soon\""),
        ("batch.size=1,000", "`batch.size`"),
        ("request.timeout.ms=0", "`request.timeout.ms`"),
        ("securty.protocol=SSL", "`security.protocol`"),
        (
            "security.protocol=SSL\nssl.cipher.suites=X",
            "`ssl.cipher.suites`",
        ),
        ("kafka.sasl.mechanism=PLAIN", "`sasl.mechanism`"),
        (
            "linger.ms=1\nqueue.buffering.max.ms=2",
            "contradicts `queue.buffering.max.ms`",
        ),
        ("acks=1\nenable.idempotence=true", "contradicts `acks`"),
        (
            "partitioner.class=com.acme.DefaultPartitioner",
            "`partitioner.class`",
        ),
        (
            "interceptor.classes=com.acme.Encrypt",
            "`interceptor.classes`",
        ),
        (
            "config.providers=env\nclient.id=${env:ID}",
            "`client.id` (line 2) needs `config.providers`",
        ),
        (
            "security.protocol=SSL\nbootstrap.servers=PLAINTEXT://a:1",
            "contradicts `security.protocol`",
        ),
        (
            "security.protocol=SSL\nssl.enabled.protocols=TLSv1.1",
            "`ssl.enabled.protocols`",
        ),
        (
            "security.protocol=SSL\nssl.keystore.location=a\nssl.key.location=b",
            "contradicts `ssl.key.location`",
        ),
        ("security.protocol=SASL_SSL", "`sasl.mechanism`"),
        (
            "security.protocol=SASL_SSL\nsasl.mechanism=NTLM",
            "AWS_MSK_IAM",
        ),
        (&format!("{SASL}sasl.username=u"), "`sasl.password`"),
        (
            &format!("{SASL}sasl.jaas.config=Krb5LoginModule required;"),
            "must be PlainLoginModule",
        ),
        (
            &format!("{JAVA}sasl.username=other"),
            "contradicts `sasl.jaas.config`",
        ),
        (&JAVA.replace("\"$User\"", "“$User”"), "typographic"),
    ] {
        assert!(refusal(text).contains(words), "{}", refusal(text));
    }
}

#[test]
fn a_mangled_secret_is_never_repeated() {
    let jaas = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=PlainLoginModule required";
    for text in [
        format!("{jaas} username=\"u\" password=\"s3cret\";"),
        format!("{jaas} username=\"u\" password=\"s3cret;"),
        format!("{jaas} username=\"u\" password=\"a\"s3cret\";"),
        format!("{jaas}\n username=\"u\" password=\"s3cret\";"),
        "sasl.password=first-half\ns3cret".into(),
        "sasl.password=first-half\ns3cret==".into(),
        "acks=all\\\nsasl.password=s3cret".into(),
        "client.id=a\\\nsasl.password=s3cret".into(),
        "security.protocol=SSL\nssl.truststore.location=a\\\nssl.truststore.password=s3cret".into(),
        "sasl.pasword=s3cret\nbasic.auth.user.info=u:s3cret".into(),
        "security.protocol=SSL\nssl.key.location=-----BEGIN s3cret".into(),
    ] {
        for dialect in [None, Some(Dialect::Java), Some(Dialect::Librdkafka)] {
            let properties = Properties::from_bytes(text.as_bytes(), dialect);
            let outcome = properties.map(|p| (p.settings().err(), p.warnings(), p));
            assert!(!format!("{outcome:?}").contains("s3cret"), "{outcome:?}");
        }
    }
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// The names and the default in each row of the manual's table.
fn documented() -> impl Iterator<Item = (Vec<&'static str>, Option<&'static str>)> {
    let table = MANUAL.split_once("\n## Keys\n").unwrap().1;
    (table.lines())
        .filter(|line| line.starts_with("| `"))
        .map(|line| {
            let cells: Vec<_> = line.split('|').collect();
            (quoted(cells[1]).collect(), quoted(cells[2]).next())
        })
}

#[test]
fn the_manual_has_every_key_with_its_default() {
    let (active, inert): (Vec<_>, Vec<_>) =
        keys::all().partition(|key| matches!(key.effect, Effect::Set(_) | Effect::Security));
    assert_eq!(
        documented()
            .map(|(names, _)| names)
            .collect::<BTreeSet<_>>(),
        active.iter().map(|key| key.names.to_vec()).collect()
    );
    assert_eq!(
        quoted(MANUAL.split_once("## Keys that are refused").unwrap().1).collect::<BTreeSet<_>>(),
        inert
            .iter()
            .flat_map(|key| key.names.iter().copied())
            .collect()
    );
    let defaults = documented().filter_map(|(names, default)| Some((names[0], default?)));
    let mut defaults = Properties::from_iter(defaults);
    let mut usual = Settings::default();
    let (producer, limits) = (
        usual.producer.clone(),
        usual.producer.limits(usual.client.request_timeout),
    );
    usual.producer = ProducerSettings {
        linger: Some(limits.linger),
        batch_bytes: Some(limits.batch_bytes),
        max_request_bytes: Some(limits.request_bytes),
        buffer_bytes: Some(limits.buffer_bytes),
        delivery_timeout: Some(limits.delivery_timeout),
        ..producer
    };
    assert_eq!(defaults.settings().unwrap(), usual);
    assert_eq!(
        defaults
            .set("security.protocol", "SSL")
            .settings()
            .unwrap()
            .client
            .tls,
        Some(Tls::new())
    );
}

#[test]
fn every_setting_has_a_key() {
    fn fields(settings: &Settings) -> BTreeSet<(usize, String)> {
        let Settings {
            client,
            producer,
            consumer,
            group,
            ..
        } = settings;
        let groups: [&dyn fmt::Debug; 4] = [client, producer, consumer, group];
        let mut fields = BTreeSet::new();
        for (number, group) in groups.iter().enumerate() {
            // Joins the lines of a nested value to its field's.
            let text = format!("{group:#?}").replace("\n     ", "");
            fields.extend(
                text.lines()
                    .filter(|line| line.contains(':'))
                    .map(|line| (number, line.into())),
            );
        }
        fields
    }
    let mut unchanged = fields(&Settings::default());
    let values = [
        "7",
        "0",
        "1",
        "lz4",
        "consistent",
        "read_uncommitted",
        "latest",
        "consumer",
        "range",
        "v4",
    ];
    let files = keys::all().flat_map(|key| values.map(|value| format!("{}={value}", key.names[0])));
    for file in files.chain([JAVA.into()]) {
        if let Ok(settings) = Properties::parse(&file).unwrap().settings() {
            unchanged = &unchanged & &fields(&settings);
        }
    }
    assert_eq!(unchanged, BTreeSet::new());
}

#[test]
fn in_librdkafkas_dialect_an_unknown_key_is_an_error() {
    let dialect = Dialect::Librdkafka;
    let mut in_code = Properties::new_as(dialect);
    in_code.set("auto.ofset.reset", "");
    let in_file = Properties::parse_as("auto.ofset.reset=earliest", dialect).unwrap();
    for properties in [in_file, in_code] {
        let error = properties.settings().err().unwrap().to_string();
        for key in ["`auto.ofset.reset`", "`auto.offset.reset`"] {
            assert!(error.contains(key), "{error}");
        }
    }
    let known = "max.poll.records=5\ndrain.timeout.ms=5\nschema.registry.url=u";
    assert!(
        Properties::parse_as(known, dialect)
            .unwrap()
            .settings()
            .is_ok()
    );
}

#[test]
fn the_tls_keys_of_other_services_are_reviewed_like_the_clusters() {
    let registry = |text: &str| settings(text).registry;
    for key in ["ssl.crl.location", "ssl.trustore.location"] {
        let error = registry(&format!("schema.registry.{key}=a")).unwrap_err();
        assert!(error.contains(key), "{error}");
        let oidc = format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n\
             sasl.oauthbearer.token.endpoint.url=https://idp\n\
             sasl.jaas.config=OAuthBearerLoginModule required clientId=a clientSecret=b {key}=c;"
        );
        let Some(Sasl(Mechanism::OAuthBearer(bearer))) = settings(&oidc).client.sasl else {
            panic!("another login");
        };
        assert!(matches!(bearer.issuer, Issuer::Unusable(why) if why.contains(key)));
    }

    let blank = "schema.registry.ssl.endpoint.identification.algorithm=";
    for (dialect, is_off) in [(Dialect::Java, true), (Dialect::Librdkafka, false)] {
        let properties = Properties::parse_as(blank, dialect).unwrap();
        let tls = properties.settings().unwrap().registry.unwrap().tls;
        assert_eq!(tls.skip_host_name_check, is_off);
        assert_eq!(
            properties.warnings().concat().contains("can pose as"),
            is_off
        );
    }
    let latest = Properties::parse("use.latest.version=true").unwrap();
    assert!(latest.warnings().concat().contains("has no effect"));
}
