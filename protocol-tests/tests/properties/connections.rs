//! Files with which Java or kcat connects to a real broker connect here too.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use handover::Isolation::ReadCommitted;
use protocol_tests::proxy::ApiKey;
use protocol_tests::{Cluster, Process, Shared, unique};

use crate::{file_with, peers, save, tool};

const LOGIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";

/// Where the files and certificates are, and where the clients run.
pub fn directory() -> &'static Path {
    const SCRIPT: &str = r#"
        EC='-newkey ec -pkeyopt ec_paramgen_curve:P-256'
        openssl req -x509 $EC -nodes -subj /CN=ca -days 2 -keyout ca.key -out ca.pem
        for name in localhost client; do
            openssl req $EC -nodes -subj /CN=$name -addext subjectAltName=DNS:$name -keyout $name.key -out $name.csr
            openssl x509 -req -in $name.csr -CA ca.pem -CAkey ca.key -days 2 -copy_extensions copy -out $name.pem
            cat $name.key $name.pem >$name.both
        done
        openssl pkcs8 -topk8 -in client.key -passout 'pass:ab\cd' -out locked.key"#;
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .unwrap()
            .keep();
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", SCRIPT])
            .current_dir(&directory)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        directory
    });
    &DIRECTORY
}

pub async fn kafka() -> &'static Cluster {
    static KAFKA: Shared = Shared::new(|kafka| {
        let jaas = format!(r#"{LOGIN} user_alice="grüße";"#);
        kafka
            .listener("MUTUAL", "SSL", "localhost")
            .listener("SASL", "SASL_PLAINTEXT", "127.0.0.1")
            .property("ssl.keystore.type", "PEM")
            .property(
                "ssl.keystore.location",
                directory().join("localhost.both").display(),
            )
            .property("ssl.truststore.type", "PEM")
            .property(
                "ssl.truststore.location",
                directory().join("ca.pem").display(),
            )
            .property("ssl.client.auth", "required")
            .property("sasl.enabled.mechanisms", "PLAIN")
            .property("listener.name.sasl.plain.sasl.jaas.config", jaas)
    });
    KAFKA.get().await
}

/// The peer and then the tool each write a record with the file. Returns the tool's warnings.
async fn both_connect(file: &PathBuf, dialect: &str) -> String {
    let kafka = kafka().await;
    let topic = kafka.topic(1).await;
    let mut peer = Command::new("kcat");
    if dialect == "java" {
        peer = peers::java().await;
        peer.arg("produce").arg(file).arg(&topic);
    } else {
        peer.current_dir(directory());
        peer.args(["-P", "-t", &topic, "-F"]).arg(file);
    }
    Process::run(&peer, "theirs\n").await.success();
    let output = tool(
        &format!("produce -t {topic} --dialect {dialect}"),
        file,
        "ours\n",
    )
    .await;
    output.success();
    assert_eq!(kafka.end_offsets(&topic, ReadCommitted).await, [2]);
    output.stderr
}

async fn needs_its_dialect(file: &PathBuf, key: &str) {
    let output = tool("metadata", file, "").await;
    assert_eq!(output.status.code(), Some(2));
    assert!(
        output.stderr.contains(key) && output.stderr.contains("dialect"),
        "{}",
        output.stderr
    );
}

#[tokio::test]
async fn left_over_credentials_get_a_warning_and_are_never_sent() {
    let java = format!(
        "sasl.jaas.config={LOGIN} username='u' password='s3cret';\nssl.truststore.location=/gone.jks"
    );
    let librdkafka =
        "sasl.username=u\nsasl.password=s3cret\nssl.ca.location=/gone.pem\ntransactional.id=";
    for (dialect, lines) in [("java", java.as_str()), ("librdkafka", librdkafka)] {
        let id = unique("left-over");
        let start = format!("client.id={id}\nsecurity.protocol=PLAINTEXT\nsasl.mechanism=PLAIN");
        let file = file_with(&format!("{start}\n{lines}")).await;
        let unstated = tool("metadata", &file, "").await;
        unstated.success();
        for warnings in [both_connect(&file, dialect).await, unstated.stderr] {
            assert!(
                warnings.contains("`sasl.mechanism` (line 4) is not used"),
                "{warnings}"
            );
            assert!(
                warnings.contains(".location`") && !warnings.contains("s3cret"),
                "{warnings}"
            );
        }
        let seen = kafka().await.proxy().log(&id);
        let logins = [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
        assert!(!seen.is_empty() && !seen.iter().any(|request| logins.contains(&request.api)));
    }
}

#[tokio::test]
async fn a_java_file_that_repeats_every_default_connects() {
    let keys = peers::java_keys().await;
    let set = keys.iter().filter(|key| !key.default.is_empty());
    let defaults: String = set
        .map(|key| format!("{}={}\n", key.name, key.default))
        .collect();
    let file = save(format!(
        "{defaults}bootstrap.servers={}
        security.protocol=SSL
        ssl.truststore.type=PEM
        ssl.truststore.location=ca.pem
        ssl.keystore.type=PEM
        ssl.keystore.location=client.both",
        kafka().await.listener("MUTUAL")
    ));
    both_connect(&file, "java").await;
    tool("metadata", &file, "").await.success();
}

#[tokio::test]
async fn a_librdkafka_password_keeps_its_backslash() {
    let file = save(format!(
        r"bootstrap.servers={}
        security.protocol=ssl
        ssl.ca.location=ca.pem
        ssl.certificate.location=client.pem
        ssl.key.location=locked.key
        ssl.key.password=ab\cd",
        kafka().await.listener("MUTUAL")
    ));
    assert_eq!(both_connect(&file, "librdkafka").await, "");
    needs_its_dialect(&file, "ssl.key.password").await;
}

#[tokio::test]
async fn a_java_password_is_latin_1() {
    let text = format!(
        "bootstrap.servers={}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN
        sasl.jaas.config={LOGIN} username='alice' password='grüße';",
        kafka().await.listener("SASL")
    );
    let file = save(text.chars().map(|c| c as u8).collect::<Vec<_>>());
    assert_eq!(both_connect(&file, "java").await, "");
    needs_its_dialect(&file, "sasl.jaas.config").await;
}

#[tokio::test]
async fn librdkafka_lets_a_comment_follow_an_address() {
    let file = save(format!(
        "bootstrap.servers={} # prod\n",
        kafka().await.bootstrap()
    ));
    assert_eq!(both_connect(&file, "kcat").await, "");
    needs_its_dialect(&file, "bootstrap.servers").await;
}

#[tokio::test]
async fn only_addresses_of_the_chosen_family_are_used() {
    both_connect(&file_with("broker.address.family=v4").await, "librdkafka").await;
    let output = tool("metadata", &file_with("broker.address.family=v6").await, "").await;
    assert_eq!(output.status.code(), Some(1));
    assert!(
        output.stderr.contains("broker.address.family"),
        "{}",
        output.stderr
    );
}
