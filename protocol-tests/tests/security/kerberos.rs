//! GSSAPI, against MIT's KDC and a broker whose sessions last two seconds.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use handover::{Admin, Client, ClientBuilder, ErrorKind, Kerberos, Sasl};
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use protocol_tests::{Cluster, Output, PATIENCE, Port, Process, eventually, handover_cli, unique};
use tokio::sync::OnceCell;

use crate::bed::{client_at, fails, works};

struct Realm {
    dir: PathBuf,
    kafka: Cluster,
    _kdc: (Process, Port),
}

fn among_files(dir: &std::path::Path, mut command: Command) -> Command {
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    command
        .current_dir(dir)
        .env("PATH", path)
        .env("KRB5CCNAME", "FILE:no-cache");
    command
        .env("KRB5_CONFIG", dir.join("krb5.conf"))
        .env("KRB5_KDC_PROFILE", "/dev/null");
    command
}

async fn realm() -> &'static Realm {
    static REALM: OnceCell<Realm> = OnceCell::const_new();
    let start = async {
        let (dir, port) = (
            tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
                .unwrap()
                .keep(),
            Port::reserve(),
        );
        let mut setup = among_files(&dir, Command::new("sh"));
        setup
            .args(["-ec", include_str!("kerberos.sh")])
            .env("PORT", port.number().to_string());
        Process::run_tool(&setup).await;
        let mut kdc = among_files(&dir, Command::new("krb5kdc"));
        let kdc = Process::spawn(kdc.args(["-n", "-r", "KAFKA.TEST", "-r", "STAFF.TEST"]));
        eventually(PATIENCE, async || {
            std::net::TcpStream::connect(port.to_string()).is_ok()
        })
        .await;
        let login = format!(
            r#"com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true keyTab="{}" principal="queue/localhost@KAFKA.TEST";"#,
            dir.join("broker.keytab").display()
        );
        let kafka = Cluster::builder()
            .jvm_option(format!(
                "-Djava.security.krb5.conf={}",
                dir.join("krb5.conf").display()
            ))
            .listener("KRB", "SASL_PLAINTEXT", "localhost")
            .property("sasl.enabled.mechanisms", "GSSAPI")
            .property("sasl.kerberos.service.name", "queue")
            .property(
                "sasl.kerberos.principal.to.local.rules",
                "RULE:[1:$1],RULE:[2:$1]",
            )
            .property("listener.name.krb.gssapi.sasl.jaas.config", login)
            .property("listener.name.krb.connections.max.reauth.ms", 2000);
        Realm {
            kafka: kafka.start().await,
            dir,
            _kdc: (kdc, port),
        }
    };
    REALM.get_or_init(|| Box::pin(start)).await
}

impl Realm {
    fn sasl(&self, tickets: Kerberos) -> Sasl {
        Sasl::kerberos(
            tickets
                .service_name("queue")
                .config_file(self.dir.join("krb5.conf")),
        )
    }

    fn client(&self, tickets: Kerberos) -> ClientBuilder {
        client_at(self.kafka.listener("KRB")).sasl(self.sasl(tickets))
    }

    fn keytab(&self, name: &str) -> Kerberos {
        Kerberos::keytab(self.dir.join(format!("{name}.keytab")))
    }

    /// Gives the new cache's path.
    async fn kinit(&self, user: &str) -> String {
        let cache = self.dir.join(unique("cache")).display().to_string();
        let mut kinit = among_files(&self.dir, Command::new("kinit"));
        Process::run_tool(kinit.args([
            "-r",
            "1h",
            "-c",
            &cache,
            "-k",
            "-t",
            &format!("{user}.keytab"),
            user,
        ]))
        .await;
        cache
    }

    async fn tool(&self, settings: &str, cache: &str) -> Output {
        let (file, bootstrap) = (self.dir.join(unique("client")), self.kafka.listener("KRB"));
        let common = "security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=queue";
        fs::write(
            &file,
            format!("bootstrap.servers={bootstrap}\n{common}\n{settings}"),
        )
        .unwrap();
        let mut tool = among_files(&self.dir, handover_cli().await);
        Process::run(
            tool.env("KRB5CCNAME", cache)
                .args(["metadata", "-F"])
                .arg(file),
            "",
        )
        .await
    }

    /// How many tickets the KDC has issued by a request of that kind, whose log line has these words.
    fn issued(&self, request: &str, words: &str) -> usize {
        let log = fs::read_to_string(self.dir.join("kdc.log")).unwrap();
        log.lines()
            .filter(|line| [request, "ISSUE", words].iter().all(|it| line.contains(it)))
            .count()
    }
}

const MODULE: &str = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required";

#[tokio::test]
async fn both_dialects_files_log_in_from_a_keytab_and_from_a_cache() {
    let realm = realm().await;
    let cache = realm.kinit("alice").await;
    for (settings, cache) in [
        (format!(r#"{MODULE} useKeyTab=true storeKey=true keyTab="alice.keytab" principal="alice@KAFKA.TEST";"#), "none"),
        ("sasl.mechanisms=GSSAPI\nsasl.kerberos.keytab=FILE:alice.keytab\nsasl.kerberos.principal=alice".into(), "none"),
        (format!("sasl.mechanism=GSSAPI\n{MODULE} useTicketCache=true renewTicket=true;"), &format!("FILE:{cache}")),
        (format!(r#"{MODULE} useTicketCache=true ticketCache="{cache}";"#), "none"),
        (String::new(), &cache),
    ] {
        let output = realm.tool(&settings, cache).await;
        assert!(output.success().contains("localhost") && output.stderr.is_empty(), "{}", output.stderr);
    }
    // librdkafka would let the cache stand in for this keytab.
    let (before, outdated) = (
        fs::read(&cache).unwrap(),
        "sasl.kerberos.keytab=outdated.keytab",
    );
    let output = realm.tool(outdated, &cache).await;
    assert!(
        output
            .stderr
            .contains("keytab's key is not the principal's"),
        "{}",
        output.stderr
    );
    assert_eq!(fs::read(&cache).unwrap(), before);
}

#[tokio::test]
async fn a_principal_of_another_realm_and_one_with_no_preauthentication_log_in() {
    let realm = realm().await;
    works(realm.client(realm.keytab("bob").principal("bob@STAFF.TEST"))).await;
    works(realm.client(realm.keytab("plain"))).await;
    assert_eq!(
        realm.issued("TGS_REQ", "plain/host@KAFKA.TEST for queue/localhost"),
        1
    );
}

async fn works_until(client: &Client, done: impl Fn() -> bool) {
    eventually(2 * PATIENCE, async || {
        Admin::new(client).list_topics().await.unwrap();
        done()
    })
    .await;
    assert!(client.stats().reauthentications() > 0);
}

#[tokio::test]
async fn tickets_are_renewed_from_a_keytab_and_beyond_the_life_of_a_caches() {
    let realm = realm().await;
    let from_keytab = async {
        let client = realm.client(realm.keytab("brief")).connect().await.unwrap();
        works_until(&client, || {
            realm.issued("TGS_REQ", "brief@KAFKA.TEST for queue/") >= 3
        })
        .await;
        assert!(realm.issued("AS_REQ", "brief@") >= 2);
    };
    let from_cache = async {
        let cache = realm.kinit("cached").await;
        let client = realm
            .client(Kerberos::ticket_cache_at(cache))
            .connect()
            .await
            .unwrap();
        works_until(&client, || {
            realm.issued("TGS_REQ", "cached@KAFKA.TEST for queue/") >= 3
        })
        .await;
        assert!(realm.issued("TGS_REQ", "cached@KAFKA.TEST for krbtgt/") >= 1);
        assert_eq!(realm.issued("AS_REQ", "cached@"), 1);
    };
    tokio::join!(from_keytab, from_cache);
}

#[tokio::test]
async fn each_mistake_is_named() {
    use ErrorKind::{Authentication, Config, Network};
    let (realm, nobody) = (realm().await, Port::reserve());
    let alice = realm.kinit("alice").await;
    for (tickets, kind, words) in [
        (
            realm.keytab("missing"),
            Config,
            "missing.keytab` could not be read",
        ),
        (
            Kerberos::keytab(realm.dir.join("krb5.conf")),
            Config,
            "is no keytab",
        ),
        (
            realm.keytab("alice").principal("bob"),
            Config,
            "has keys for [alice@KAFKA.TEST]",
        ),
        (
            Kerberos::ticket_cache_at("FILE:missing"),
            Authentication,
            "run `kinit`",
        ),
        (
            Kerberos::ticket_cache_at("KEYRING:persistent:0"),
            Config,
            "only files can be read",
        ),
        (
            Kerberos::ticket_cache_at(alice).principal("bob"),
            Authentication,
            "another principal, alice@",
        ),
    ] {
        fails(realm.client(tickets), kind, words).await;
    }
    let (alice, down) = (realm.keytab("alice"), realm.dir.join("down.conf"));
    fs::write(
        &down,
        format!("[realms]\nKAFKA.TEST = {{\nkdc = {nobody}\n}}\n"),
    )
    .unwrap();
    for (tickets, kind, words) in [
        (
            alice.clone().config_file(realm.dir.join("krb5.conf")),
            Authentication,
            "kafka/localhost@KAFKA.TEST: the KDC refused",
        ),
        (alice.clone().config_file(&down), Network, "no KDC answered"),
    ] {
        fails(
            client_at(realm.kafka.listener("KRB")).sasl(Sasl::kerberos(tickets)),
            kind,
            words,
        )
        .await;
    }
    // The first KDC is down, and an included file has the next.
    let text = fs::read_to_string(&down).unwrap();
    fs::write(
        &down,
        format!("{text}include {}\n", realm.dir.join("krb5.conf").display()),
    )
    .unwrap();
    let tickets = alice.config_file(down).service_name("queue");
    works(client_at(realm.kafka.listener("KRB")).sasl(Sasl::kerberos(tickets))).await;
}

#[tokio::test]
async fn a_peer_without_the_services_key_is_not_believed() {
    let (realm, id) = (realm().await, unique("impostor"));
    let proxy = realm.kafka.proxy();
    let _handshake = proxy
        .on(&id)
        .answer(|_: &SaslHandshakeRequest| Default::default());
    let _login = proxy
        .on(&id)
        .answer(|_: &SaslAuthenticateRequest| Default::default());
    let client =
        client_at(realm.kafka.bootstrap().replace("127.0.0.1", "localhost")).client_id(&id);
    fails(
        client.sasl(realm.sasl(realm.keytab("alice"))),
        ErrorKind::Authentication,
        "impostor",
    )
    .await;
}
