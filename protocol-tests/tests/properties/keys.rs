//! Every key of each client, with its default, with a blank and with other values that it takes.

use std::collections::{BTreeMap, BTreeSet};

use handover::unstable::properties::{effective, read};
use handover::{ClientBuilder, Consumer, Dialect, GroupConsumer, Producer, testing};

use crate::peers::{self, Key, Reading};

/// What must match even where the file is silent.
const DECISIVE: &[&str] = &[
    "security.protocol",
    "ssl.endpoint.identification.algorithm",
    "enable.ssl.certificate.verification",
    "sasl.mechanism",
    "sasl.username",
    "sasl.password",
    "partitioner",
    "partitioner.ignore.keys",
    "auto.offset.reset",
    "isolation.level",
    "acks",
    "transactional.id",
    "group.instance.id",
    "group.protocol",
    "enable.auto.commit",
    "enable.auto.offset.store",
];

/// Keys that promise something, each with a value that makes the promise.
const PROMISES: &[(&str, &str)] = &[
    ("retries", "0"),
    ("message.send.max.retries", "0"),
    ("max.block.ms", "7"),
    ("delivery.timeout.ms", "70000"),
    ("enable.idempotence", "true"),
    ("enable.gapless.guarantee", "true"),
    ("max.in.flight.requests.per.connection", "1"),
    ("partitioner.ignore.keys", "true"),
    ("partitioner.rack.aware", "true"),
    (
        "partitioner.class",
        "org.apache.kafka.clients.producer.RoundRobinPartitioner",
    ),
    ("queuing.strategy", "lifo"),
    ("transaction.two.phase.commit.enable", "true"),
    ("enable.auto.commit", "false"),
    ("auto.commit.enable", "false"),
    ("enable.auto.offset.store", "false"),
    ("offset.store.method", "file"),
    ("exclude.internal.topics", "false"),
    ("topic.blacklist", "secret.*"),
    ("enable.metrics.push", "false"),
    ("broker.address.family", "v6"),
    ("interceptor.classes", "com.acme.Encrypt"),
    ("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384"),
    ("ssl.curves.list", "X25519"),
    ("ssl.sigalgs.list", "ed25519"),
    ("ssl.crl.location", "revoked.pem"),
    ("ssl.enabled.protocols", "TLSv1.3"),
    ("ssl.provider", "BCFIPS"),
    ("ssl.providers", "fips"),
];

const OTHER_VALUES: &[&str] = &[
    "0",
    "1",
    "7",
    "-1",
    "+9",
    "010",
    "0x10",
    "2.5",
    "70000",
    "70000 # note",
    "2147483647",
    "9223372036854775807",
    "true",
    "FALSE",
    "f",
    "word",
    "a,b",
    "by_duration:PT1H",
    "by_duration:p2dt3m4.5s",
    "by_duration:PT",
    "TLSv1.2",
    "PKCS12",
];

struct Case {
    key: String,
    value: String,
    /// The lines before it.
    context: &'static str,
    must_be_accepted: bool,
}

impl Case {
    fn file(&self) -> Vec<u8> {
        format!("{}{}={}\n", self.context, self.key, self.value).into()
    }
}

fn contexts(dialect: Dialect) -> [&'static str; 3] {
    let login = match dialect {
        Dialect::Java => {
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=\
             org.apache.kafka.common.security.plain.PlainLoginModule required username='u' password='p';\n"
        }
        _ => {
            "security.protocol=SASL_SSL\nsasl.mechanisms=PLAIN\nsasl.username=u\nsasl.password=p\n"
        }
    };
    ["", "security.protocol=SSL\n", login]
}

fn cases(keys: &[Key], dialect: Dialect, other_values: &[&str]) -> Vec<Case> {
    let honoured = effective(&read(b"", Some(dialect)).unwrap()).unwrap();
    let (mut cases, mut seen) = (Vec::new(), BTreeSet::new());
    for key in keys {
        let secures = key.name.contains("ssl.") || key.name.contains("sasl.");
        let values = [key.default.as_str(), ""].into_iter();
        let values = values.chain(key.listed.iter().map(String::as_str));
        for value in values.chain(other_values.iter().copied()) {
            for context in &contexts(dialect)[..if secures { 3 } else { 1 }] {
                let asks_for_nothing = value.is_empty() || value == key.default;
                // GSSAPI, or no password, in place of the login's own.
                let undoes_login = context.contains(&key.name);
                let is_a_choice = key.listed.iter().any(|word| word == value)
                    && value.parse::<i64>().is_err()
                    && honoured.contains_key(key.name.trim_start_matches("topic."))
                    && key.name != "topic.enable.auto.commit"
                    && !value.to_lowercase().starts_with("sasl");
                if seen.insert((&key.name, value, *context)) {
                    cases.push(Case {
                        key: key.name.clone(),
                        value: value.into(),
                        context,
                        must_be_accepted: (asks_for_nothing && !undoes_login)
                            || (secures && context.is_empty())
                            || is_a_choice,
                    });
                }
            }
        }
    }
    cases
}

/// One spelling for each meaning.
fn plain(key: &str, value: &str) -> String {
    let value = value.to_lowercase();
    match (key, value.as_str()) {
        ("auto.offset.reset", "smallest" | "beginning") => "earliest",
        ("auto.offset.reset", "largest" | "end") => "latest",
        ("auto.offset.reset", "error") => "none",
        ("auto.offset.reset", "by_duration:pt1h") => "3600s",
        ("auto.offset.reset", "by_duration:p2dt3m4.5s") => "172984.5s",
        ("ssl.endpoint.identification.algorithm", "") => "none",
        ("acks" | "request.required.acks", "all") => "-1",
        (_, value) => value,
    }
    .into()
}

/// Zero, negative and huge numbers stand for "no limit" or "the least", in each client's own way.
fn is_extreme(key: &str, value: &str) -> bool {
    let counts = [
        "acks",
        "retries",
        "max.block.ms",
        "linger.ms",
        "buffering.max.ms",
    ];
    let least = i64::from(!counts.iter().any(|name| key.ends_with(name)));
    (value.parse().ok()).is_some_and(|n: i64| n >= i32::MAX.into() || (n < least && least > 0))
}

fn judge(case: &Case, theirs: &BTreeMap<String, String>, dialect: Dialect) -> Result<(), String> {
    let name = case.key.trim_start_matches("topic.");
    let outcome = |dialect| {
        let properties = read(&case.file(), dialect).map_err(|e| e.to_string())?;
        let warnings = properties.warnings().concat();
        assert!(!warnings.contains("unknown"), "{warnings}");
        effective(&properties).map_err(|e| e.to_string())
    };
    let names_the_key = |error: String| match error.contains(name.trim_end_matches('s')) {
        true => Ok(()),
        false => Err(format!("the error does not name the key: {error}")),
    };
    let ours = match outcome(Some(dialect)) {
        Err(error) if case.must_be_accepted => return Err(error),
        Err(error) => return names_the_key(error),
        Ok(ours) => ours,
    };
    // An alias shows in the peer's reading under its main name, so all that it changed is compared.
    let unchanged = effective(&read(case.context.as_bytes(), Some(dialect)).unwrap()).unwrap();
    let changed = ours
        .keys()
        .filter(|key| ours.get(*key) != unchanged.get(*key));
    let compared = DECISIVE.iter().copied().chain(changed.copied());
    for key in compared.chain((!case.value.is_empty()).then_some(name)) {
        if let (Some(ours), Some(theirs)) = (ours.get(key), theirs.get(key))
            && plain(key, ours) != plain(key, theirs)
            && !is_extreme(key, theirs)
        {
            return Err(format!("{key} is {ours:?} here and {theirs:?} there"));
        }
    }
    match outcome(None) {
        Err(error) if case.must_be_accepted && !error.contains("dialect") => Err(error),
        Err(error) => names_the_key(error),
        // These leave a default, which depends on the dialect.
        Ok(_) if case.value.is_empty() || case.value == "inherit" => Ok(()),
        Ok(unstated) if unstated.get(name) != ours.get(name) && !is_extreme(name, &case.value) => {
            Err(format!("with no dialect it is {:?}", unstated.get(name)))
        }
        Ok(_) => Ok(()),
    }
}

/// Also builds everything from each file that is accepted, since builders check settings too.
async fn compare(cases: &[Case], readings: &[Reading], dialect: Dialect, at_least: usize) {
    let cluster = testing::Cluster::start().unwrap();
    let (mut faults, mut judged) = (Vec::new(), 0);
    for (case, theirs) in cases.iter().zip(readings) {
        let Some(theirs) = theirs else { continue };
        judged += 1;
        let mut verdict = judge(case, theirs, dialect);
        let mut properties = read(&case.file(), Some(dialect)).unwrap();
        properties.set("bootstrap.servers", cluster.bootstrap());
        if case.must_be_accepted
            && case.context.is_empty()
            && !case.key.contains("sasl.")
            && !matches!(&*case.key, "security.protocol" | "broker.address.family")
            && let Ok(client) = ClientBuilder::from_properties(&properties)
        {
            let built = async {
                let client = client.use_current_runtime(true).connect().await?;
                Producer::builder(&client).build()?;
                Consumer::builder(&client).build()?;
                GroupConsumer::builder(&client, "g")
                    .topics(["t"])
                    .build()
                    .map(drop)
            };
            verdict = verdict.and(built.await.map_err(|e| e.to_string()));
        }
        if let Err(fault) = verdict {
            faults.push(format!(
                "{:?}: {fault}",
                String::from_utf8(case.file()).unwrap()
            ));
        }
    }
    assert!(
        faults.is_empty(),
        "{} faults:\n{}",
        faults.len(),
        faults.join("\n")
    );
    assert!(judged >= at_least, "the peer took only {judged} files");
}

fn files(cases: &[Case]) -> Vec<Vec<u8>> {
    cases.iter().map(Case::file).collect()
}

#[tokio::test]
async fn every_key_of_java_means_the_same_or_is_refused_by_name() {
    let cases = cases(&peers::java_keys().await, Dialect::Java, OTHER_VALUES);
    let readings = peers::java_reads(&files(&cases)).await;
    compare(&cases, &readings, Dialect::Java, 2000).await;
}

#[tokio::test]
async fn every_key_of_librdkafka_means_the_same_or_is_refused_by_name() {
    let cases = cases(
        &peers::librdkafka_keys().await,
        Dialect::Librdkafka,
        OTHER_VALUES,
    );
    let readings = peers::librdkafka_reads(&files(&cases)).await;
    compare(&cases, &readings, Dialect::Librdkafka, 2000).await;
}

#[tokio::test]
async fn every_key_of_kcat_means_the_same_or_is_refused_by_name() {
    let mut cases = cases(&peers::kcat_keys(), Dialect::Librdkafka, &[]);
    // These do not get through kcat. Here they apply, as they do in librdkafka.
    let lost = [
        ("ssl.endpoint.identification.algorithm", "none"),
        ("enable.auto.commit", "false"),
    ];
    cases.retain(|case| !lost.contains(&(&*case.key, &*case.value)));
    let readings: Vec<_> = files(&cases).iter().map(|f| peers::kcat_reads(f)).collect();
    compare(&cases, &readings, Dialect::Librdkafka, 400).await;
}

#[tokio::test]
async fn a_file_of_all_defaults_is_accepted() {
    for (dialect, keys) in [
        (Dialect::Java, peers::java_keys().await),
        (Dialect::Librdkafka, peers::librdkafka_keys().await),
    ] {
        let settable = |key: &&Key| dialect == Dialect::Java || !key.default.is_empty();
        let lines = keys.iter().filter(settable);
        let file: String = lines
            .map(|key| format!("{}={}\n", key.name, key.default))
            .collect();
        for login in contexts(dialect) {
            effective(&read((file.clone() + login).as_bytes(), Some(dialect)).unwrap()).unwrap();
        }
    }
}

#[tokio::test]
async fn librdkafkas_keys_change_nothing_that_matters_in_a_java_file() {
    let in_java: BTreeSet<_> = (peers::java_keys().await.into_iter().map(|key| key.name)).collect();
    let mut keys = peers::librdkafka_keys().await;
    let promises = ["enable.auto.offset.store", "enable.gapless.guarantee"];
    keys.retain(|key| !in_java.contains(&key.name) && !promises.contains(&&*key.name));
    let cases = cases(&keys, Dialect::Java, OTHER_VALUES);
    assert!(cases.len() > 2000);
    let settings = |file: &[u8]| effective(&read(file, Some(Dialect::Java)).unwrap());
    for case in cases {
        match settings(&case.file()) {
            Ok(ours) => assert_eq!(
                ours,
                settings(case.context.as_bytes()).unwrap(),
                "{}",
                case.key
            ),
            Err(error) => assert!(error.to_string().contains(&case.key), "{error}"),
        }
    }
}

#[test]
fn a_key_that_promises_something_is_honoured_or_refused() {
    let settings = |line: &str| {
        let file = format!("security.protocol=SSL\n{line}");
        effective(&read(file.as_bytes(), None).unwrap())
    };
    for (key, value) in PROMISES {
        match settings(&format!("{key}={value}")) {
            Ok(ours) => {
                assert_eq!(ours[key], *value, "{key}");
                assert_ne!(ours, settings("").unwrap(), "{key}");
            }
            Err(error) => assert!(error.to_string().contains(key), "{error}"),
        }
    }
}
