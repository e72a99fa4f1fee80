//! Certificates and key stores of every usual shape, with Java's and librdkafka's verdicts beside ours.

use std::collections::BTreeSet;

use handover::{Admin, ErrorKind, Tls};
use protocol_tests::{Cluster, ClusterBuilder, PATIENCE, Process, Shared, eventually_some};

use self::Peers::*;
use crate::bed::client_at;
use crate::pki::{self, STORE_PASSWORD};

/// Which of Java and kcat connect. kcat is not asked about files that only Java reads.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Peers {
    Both,
    OnlyJava,
    OnlyKcat,
    Neither,
}

const CONNECTS: &str = "";
const UNKNOWN: &str = "unknown CA";
const NAME: &str = "another host name";
const NO_CA: &str = "not a CA";
const PURPOSE: &str = "not for a TLS server";
const CONSTRAINT: &str = "breaks a constraint";
const SIGNATURE: &str = "unsupported signature";

/// A listener, the trusted file, the peers' verdict, and the words of our error. A listener is named
/// after its key store, with `tls12` for that version alone. After an `@` comes the host to ask for.
const BROKERS: &[(&str, &str, Peers, &str)] = &[
    ("selfcn", "selfcn.pem", Both, CONNECTS),
    ("selfsan", "selfsan.pem", Both, CONNECTS),
    ("selfpss", "selfpss.pem", Both, CONNECTS),
    ("javarsa", "javarsa.pem", Both, CONNECTS),
    ("javaec", "javaec.pem", Both, CONNECTS),
    ("java521", "java521.pem", Both, CONNECTS),
    ("javaed", "javaed.pem", Both, CONNECTS),
    ("javapss", "javapss.pem", Both, CONNECTS),
    ("recipe", "ca.pem", Both, CONNECTS),
    ("v1", "ca.pem", Both, CONNECTS),
    ("v1tls12", "ca.pem", Both, CONNECTS),
    ("byv1", "cav1.pem", Both, CONNECTS),
    ("ipsan", "ca.pem", Both, CONNECTS),
    ("ipsan@127.0.0.1", "ca.pem", Both, CONNECTS),
    ("marked", "ca.pem", Both, CONNECTS),
    ("policy", "ca.pem", Both, CONNECTS),
    ("sha512", "ca.pem", Both, CONNECTS),
    ("sha512p256", "ca256.pem", Both, CONNECTS),
    ("sha512p384", "ca384.pem", Both, CONNECTS),
    ("sha512p521", "ca521.pem", Both, CONNECTS),
    ("p521", "ca521.pem", Both, CONNECTS),
    ("p521tls12", "ca521.pem", Both, CONNECTS),
    ("javarsatls12", "javarsa.pem", Both, CONNECTS),
    ("ed25519", "caed.pem", Both, CONNECTS),
    ("pss", "ca.pem", Both, CONNECTS),
    ("bypss", "capss.pem", Both, CONNECTS),
    ("deep", "ca.pem", Both, CONNECTS),
    ("inside", "ca.pem", Both, CONNECTS),
    ("v1", "v1.pem", OnlyJava, CONNECTS),
    ("deep", "middle.pem", OnlyJava, CONNECTS),
    // Trusting a certificate spares it the search for an issuer, and no other check.
    ("selfother", "selfother.pem", Neither, NAME),
    ("selfold", "selfold.pem", OnlyJava, "has expired"),
    ("javaearly", "javaearly.pem", OnlyJava, "not valid yet"),
    ("selfclient", "selfclient.pem", OnlyJava, PURPOSE),
    ("selfcertsign", "selfcertsign.pem", OnlyJava, PURPOSE),
    ("selfcritical", "selfcritical.pem", OnlyJava, "critical"),
    ("selfcn", "selfsan.pem", Neither, UNKNOWN),
    ("sha512", "v1.pem", Neither, UNKNOWN),
    ("v1", "ca256.pem", Neither, UNKNOWN),
    ("sha512p256", "twin.pem", Neither, "not signed by"),
    ("forged", "ca.pem", Neither, "not signed by"),
    ("expired", "ca.pem", Neither, "has expired"),
    ("bylapsed", "ca.pem", Neither, "has expired"),
    ("othercn", "ca.pem", Neither, NAME),
    ("othersan", "ca.pem", Neither, NAME),
    ("ipcn@127.0.0.1", "ca.pem", Neither, NAME),
    ("client", "ca.pem", Neither, PURPOSE),
    ("byleaf", "ca.pem", Neither, NO_CA),
    ("byleaf", "sha512.pem", Neither, NO_CA),
    ("byv1leaf", "ca.pem", Neither, NO_CA),
    ("byv1leaf", "v1.pem", OnlyJava, NO_CA),
    ("bynosign", "ca.pem", Neither, NO_CA),
    ("toodeep", "ca.pem", Neither, CONSTRAINT),
    ("outsidesan", "ca.pem", Neither, CONSTRAINT),
    ("outsidecn", "ca.pem", OnlyKcat, CONSTRAINT),
    ("sha1", "ca.pem", OnlyJava, SIGNATURE),
    ("rsa1024", "ca.pem", OnlyJava, "too weak"),
    // Key entries in a trust store.
    ("v1", "v1.p12", OnlyJava, CONNECTS),
    ("sha512", "recipe.p12", OnlyJava, CONNECTS),
    ("sha512", "v1.p12", Neither, UNKNOWN),
    ("sha512", "v1.jks", Neither, UNKNOWN),
    ("byleaf", "sha512.p12", Neither, NO_CA),
    // What the manual lists as refused, and the way out that it gives.
    ("ed448", "ca.pem", OnlyJava, "DSA or Ed448 key"),
    ("javadsatls12", "javadsa.pem", Neither, "DSA or Ed448 key"),
    ("by448", "ca448.pem", Both, SIGNATURE),
    ("by448", "by448.pem", OnlyJava, CONNECTS),
    ("longsalt", "capss.pem", Both, SIGNATURE),
    ("longsalt", "longsalt.pem", OnlyJava, CONNECTS),
];

/// A listener that wants a certificate, the client's file, and the verdicts.
const CLIENTS: &[(&str, &str, Peers, &str)] = &[
    ("mutual", "javarsa.p12", Both, CONNECTS),
    ("mutual", "javaec.p12", Both, CONNECTS),
    ("mutual", "java384.p12", Both, CONNECTS),
    ("mutual", "java521.p12", Both, CONNECTS),
    ("mutual", "javaed.p12", Both, CONNECTS),
    ("mutual", "javapss.p12", Both, CONNECTS),
    ("mutual", "javaec.jks", OnlyJava, CONNECTS),
    ("mutual", "recipe.p12", Both, CONNECTS),
    ("mutual", "selfcn.p12", Both, CONNECTS),
    ("mutual", "v1.p12", Both, CONNECTS),
    ("mutual", "deep.p12", OnlyJava, CONNECTS),
    ("mutual", "p521.p12", Both, CONNECTS),
    ("mutual", "ed25519.p12", Both, CONNECTS),
    ("mutual", "pss.p12", Both, CONNECTS),
    ("mutual", "pbes1.both", Both, CONNECTS),
    ("mutual", "sec1.both", OnlyKcat, CONNECTS),
    ("mutualtls12", "javarsa.p12", Both, CONNECTS),
    ("mutualtls12", "javaec.p12", Both, CONNECTS),
    ("mutualtls12", "p521.p12", Both, CONNECTS),
    ("mutual", "expired.p12", Neither, "client certificate"),
    ("mutual", "selfsan.p12", Neither, "client certificate"),
    ("mutual", "ed448.p12", OnlyJava, "make one that is RSA"),
];

static KAFKA: Shared = Shared::new(describe);

fn path(name: &str) -> String {
    pki::file("shapes").join(name).display().to_string()
}

fn describe(mut kafka: ClusterBuilder) -> ClusterBuilder {
    pki::make(include_str!("shapes.sh"));
    let names = BROKERS.iter().chain(CLIENTS).map(|case| split(case.0).0);
    for name in BTreeSet::from_iter(names.chain(["wild"])) {
        let key = |key| format!("listener.name.{name}.ssl.{key}");
        let store = name.trim_end_matches("tls12").replace("mutual", "sha512");
        kafka = kafka
            .listener(&name.to_uppercase(), "SSL", "localhost")
            .property(&key("keystore.location"), path(&format!("{store}.p12")));
        if name.ends_with("tls12") {
            kafka = kafka.property(&key("enabled.protocols"), "TLSv1.2");
        }
        if name.starts_with("mutual") {
            kafka = kafka.property(&key("client.auth"), "required");
        }
    }
    kafka
        .property("num.network.threads", 1)
        .property("ssl.keystore.type", "PKCS12")
        .property("ssl.keystore.password", STORE_PASSWORD)
        .property("ssl.truststore.type", "PEM")
        .property("ssl.truststore.location", path("clients.pem"))
}

fn split(listener: &str) -> (&str, &str) {
    listener.split_once('@').unwrap_or((listener, "localhost"))
}

/// One way to connect, as each client is told it.
struct Attempt<'a> {
    kafka: &'static Cluster,
    listener: &'a str,
    trust: &'a str,
    identity: Option<&'a str>,
}

impl Attempt<'_> {
    fn address(&self) -> String {
        let (name, host) = split(self.listener);
        let address = self.kafka.listener(&name.to_uppercase());
        address.replace("localhost", host)
    }

    async fn ours(&self) -> handover::Result<()> {
        let mut tls = Tls::new().trust_store(path(self.trust), STORE_PASSWORD);
        if let Some(identity) = self.identity {
            tls = tls.key_store(path(identity), STORE_PASSWORD);
        }
        let client = client_at(self.address()).tls(tls).connect().await?;
        Admin::new(&client).list_topics().await.map(drop)
    }

    async fn java(&self, topic: &str) -> Result<(), String> {
        let mut properties = vec![("security.protocol".to_owned(), "SSL".to_owned())];
        for (store, file) in [("trust", Some(self.trust)), ("key", self.identity)] {
            let Some(file) = file else { continue };
            let (kind, password) = match file.rsplit('.').next() {
                Some("p12") => ("PKCS12", format!("ssl.{store}store.password")),
                Some("jks") => ("JKS", format!("ssl.{store}store.password")),
                _ => ("PEM", "ssl.key.password".into()),
            };
            properties.extend([
                (format!("ssl.{store}store.type"), kind.into()),
                (format!("ssl.{store}store.location"), path(file)),
                (password, STORE_PASSWORD.into()),
            ]);
        }
        let properties = Vec::from_iter(properties.iter().map(|(k, v)| (&**k, &**v)));
        let java = self.kafka.java().await.aimed_at(&self.address());
        java.try_to_read(topic, &properties).await
    }

    async fn kcat(&self) -> Result<(), String> {
        let mut properties = vec![format!("ssl.ca.location={}", path(self.trust))];
        match self.identity {
            _ if !self.trust.ends_with(".pem") => return Err("not asked".into()),
            None => {}
            Some(file) if file.ends_with(".jks") => return Err("not asked".into()),
            Some(file) if file.ends_with(".p12") => properties.extend([
                format!("ssl.keystore.location={}", path(file)),
                format!("ssl.keystore.password={STORE_PASSWORD}"),
            ]),
            Some(file) => properties.extend([
                format!("ssl.certificate.location={}", path(file)),
                format!("ssl.key.location={}", path(file)),
                format!("ssl.key.password={STORE_PASSWORD}"),
            ]),
        }
        let mut kcat = std::process::Command::new("kcat");
        kcat.args(["-L", "-m", "60", "-b", &self.address()]);
        kcat.args(["-Xsecurity.protocol=ssl", "-Xbroker.address.family=v4"]);
        let kcat = Process::spawn(kcat.args(properties.iter().map(|p| format!("-X{p}"))));
        // It would try again until its time is up.
        let verdict = eventually_some(PATIENCE, async || match kcat.status() {
            Some(status) => Some(status.success()),
            None => kcat.stderr().contains("|FAIL|").then_some(false),
        });
        let verdict = verdict.await.then_some(()).ok_or_else(|| kcat.stderr());
        kcat.kill();
        verdict
    }

    /// How the three clients differ from what is expected, if they do.
    async fn surprise(&self, topic: &str, peers: Peers, words: &str) -> Option<String> {
        let (ours, java, kcat) = tokio::join!(self.ours(), self.java(topic), self.kcat());
        let seen = match (&java, &kcat) {
            (Ok(()), Ok(())) => Both,
            (Ok(()), Err(_)) => OnlyJava,
            (Err(_), Ok(())) => OnlyKcat,
            (Err(_), Err(_)) => Neither,
        };
        let as_expected = match &ours {
            Ok(()) => words == CONNECTS,
            Err(error) => {
                let is_about_tls = matches!(error.kind(), ErrorKind::Tls | ErrorKind::Config);
                words != CONNECTS && is_about_tls && error.to_string().contains(words)
            }
        };
        let case = (self.listener, self.trust, self.identity);
        let ours = ours.map_err(|error| error.to_string());
        match (as_expected, seen == peers) {
            (true, true) => None,
            (false, true) => Some(format!("{case:?}: {ours:?}")),
            _ => Some(format!(
                "{case:?}: {ours:?}\n  Java: {java:?}\n  kcat: {kcat:?}"
            )),
        }
    }
}

/// Each case is a listener, the trusted file, the client's own file if it has one, and the verdicts.
async fn assert_verdicts<'a>(
    cases: impl IntoIterator<Item = (&'a str, &'a str, Option<&'a str>, Peers, &'a str)>,
) {
    let kafka = KAFKA.get().await;
    let (topic, mut surprises) = (kafka.topic(1).await, Vec::new());
    for (listener, trust, identity, peers, words) in cases {
        let attempt = Attempt {
            kafka,
            listener,
            trust,
            identity,
        };
        surprises.extend(attempt.surprise(&topic, peers, words).await);
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
}

#[tokio::test]
async fn brokers_certificates_get_the_verdicts_of_java_and_librdkafka() {
    let cases = BROKERS
        .iter()
        .map(|&(at, trust, peers, words)| (at, trust, None, peers, words));
    assert_verdicts(cases).await;
}

#[tokio::test]
async fn clients_keys_get_the_verdicts_of_java_and_librdkafka() {
    let cases = CLIENTS
        .iter()
        .map(|&(at, own, peers, words)| (at, "ca.pem", Some(own), peers, words));
    assert_verdicts(cases).await;
}

/// The peers are left out, since they would look these names up in the DNS.
#[tokio::test]
async fn a_wildcard_may_be_part_of_a_label() {
    let address = KAFKA.get().await.listener("WILD");
    for (host, covered) in [("b1.kafka.test", true), ("c1.kafka.test", false)] {
        let client = client_at(address.replace("localhost", host));
        let outcome = client
            .tls(Tls::new().ca_file(path("ca.pem")))
            .connect()
            .await;
        match outcome {
            Ok(_) => assert!(covered),
            Err(error) => assert!(!covered && error.to_string().contains(NAME), "{error}"),
        }
    }
}
