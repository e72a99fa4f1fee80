//! Reaching the registry: its login, its TLS, its outages and its mistakes.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handover::registry::{Registry, Schema, SchemaCodec};
use handover::{Client, ClientBuilder, ErrorKind, Field, Properties};
use protocol_tests::{PATIENCE, Port, Process, Site, eventually, kafka, page, unique, within};
use serde_json::json;

use crate::bed::{Bed, ORDER, Order, assert_says, order, variant};

async fn registry(settings: &str) -> handover::Result<Registry> {
    let properties = Properties::parse(&format!(
        "bootstrap.servers={}\n{settings}",
        kafka().await.bootstrap()
    ))?;
    assert_eq!(properties.warnings(), [""; 0]);
    Registry::new(
        &ClientBuilder::from_properties(&properties)?
            .connect_in_background()
            .await?,
    )
}

#[tokio::test]
async fn versions_are_registered_and_found_under_any_name() {
    let (bed, subject) = (Bed::new().await, unique("a b?c#d%2Fé"));
    let registry = &bed.registry;
    assert_eq!(registry.latest(&subject).await.unwrap(), None);
    let first = registry.register(&subject, &variant(1)).await.unwrap();
    assert_eq!(registry.lookup(&subject, &variant(2)).await.unwrap(), None);
    let second = registry.register(&subject, &variant(2)).await.unwrap();
    assert_eq!((first.version, second.version), (1, 2));
    assert_eq!(
        registry.register(&subject, &variant(1)).await.unwrap(),
        first
    );
    assert_eq!(registry.latest(&subject).await.unwrap(), Some(second));
    assert_eq!(
        registry.version(&subject, 1).await.unwrap().unwrap().id,
        first.id
    );
    assert_eq!(registry.schema(first.id).await.unwrap(), Some(first.schema));
    assert_says(
        registry
            .register(&subject, &Schema::avro("{"))
            .await
            .unwrap_err(),
        "422",
    );
    assert_eq!(
        registry.latest("..").await.unwrap_err().kind(),
        ErrorKind::Usage
    );
}

#[tokio::test]
async fn the_loser_of_a_race_to_register_finds_the_schema_and_an_incompatible_one_is_refused() {
    let (bed, subject) = (Bed::new().await, unique("race"));
    let refuse_once = |message: &'static str| {
        let has_refused = AtomicBool::new(false);
        bed.gate(move |_| {
            let refusal = page(409, json!({"message": message, "error_code": 409}));
            (!has_refused.swap(true, Ordering::Relaxed)).then_some(refusal)
        });
    };
    refuse_once("An artifact with ID 'race' in group 'null' already exists.");
    let registered = bed.registry.register(&subject, &variant(1)).await;
    assert_eq!(registered.unwrap().version, 1);
    refuse_once("Schema being registered is incompatible with an earlier schema");
    let refused = bed.registry.register(&subject, &variant(2)).await;
    assert_says(refused.unwrap_err(), "keep the schema compatible");
}

#[tokio::test]
async fn each_login_and_tls_come_from_the_properties() {
    let dir = tempfile::tempdir().unwrap();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -keyout key -out ca.pem; cat key ca.pem >both";
    Process::run_tool(Command::new("sh").args(["-ec", make]).current_dir(&dir)).await;
    let bed = Bed::with_tls(Some(&dir.path().join("both"))).await;
    let tokens = Site::start(async |_| page(200, json!({"access_token": "s3cret.issued"}))).await;
    let (url, ca) = (
        format!("schema.registry.url={}", bed.url),
        dir.path().join("ca.pem").display().to_string(),
    );
    let (basic, trust) = (
        format!("Basic {}", STANDARD.encode("key:s3cret/:")),
        format!("schema.registry.ssl.ca.location={ca}"),
    );
    for (settings, expected) in [
        (
            format!(
                "{url}\nbasic.auth.credentials.source=USER_INFO\nbasic.auth.user.info=key:s3cret/:"
            ),
            &*basic,
        ),
        (
            format!("{url}\nschema.registry.basic.auth.user.info=key:s3cret/:"),
            &basic,
        ),
        (url.replace("://", "://key:s3cret%2F%3A@"), &basic),
        (
            format!(
                "{url}\nbasic.auth.credentials.source=SASL_INHERIT\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=key\nsasl.password=s3cret/:"
            ),
            &basic,
        ),
        (
            format!("{url}\nbearer.auth.credentials.source=STATIC_TOKEN\nbearer.auth.token=s3cret"),
            "Bearer s3cret",
        ),
        (
            format!(
                "{url}\nbearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.issuer.endpoint.url={}\nbearer.auth.client.id=a\nbearer.auth.client.secret=s3cret\nbearer.auth.logical.cluster=lsrc-1",
                tokens.url
            ),
            "Bearer s3cret.issued",
        ),
    ] {
        let registry = registry(&format!("{settings}\n{trust}")).await.unwrap();
        bed.gate(|visit| {
            Some(page(
                401,
                json!({"error_code": 401, "message": visit.header("authorization")}),
            ))
        });
        let refusal = registry.latest("any").await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Authentication);
        let seen = format!("{refusal:?} {registry:?}");
        assert!(
            !seen.contains("s3cret") && !seen.contains(&basic[6..]),
            "{seen}"
        );
        assert_eq!(
            bed.front.visits().pop().unwrap().header("authorization"),
            expected
        );
        bed.bring_up();
        assert_eq!(registry.latest("any").await.unwrap(), None);
    }
    assert_eq!(
        bed.front
            .visits()
            .pop()
            .unwrap()
            .header("target-sr-cluster"),
        "lsrc-1"
    );
    let distrusting = registry(&url)
        .await
        .unwrap()
        .latest("any")
        .await
        .unwrap_err();
    assert_says(distrusting, "schema.registry.ssl.");
    for (settings, words) in [
        ("", "schema.registry.url"),
        ("schema.registry.url=registry:8081", "not a URL"),
        (
            "schema.registry.url=http://key:s3/cret@host",
            "percent-encode",
        ),
        (
            "value.subject.name.strategy=com.example.Own",
            "TopicRecordNameStrategy",
        ),
    ] {
        assert_says(registry(settings).await.unwrap_err(), words);
    }
}

#[tokio::test]
async fn a_wrong_address_is_named_and_nothing_is_sent_on() {
    let (bed, elsewhere) = (
        Bed::new().await,
        Site::start(async |_| page(200, "{}")).await,
    );
    let mut redirect = page(302, "");
    redirect
        .headers_mut()
        .insert("location", elsewhere.url.parse().unwrap());
    bed.write_variant(0, [1]).await;
    for (reply, words) in [
        (redirect, "redirects"),
        (page(404, "<html>"), "not Confluent's API"),
        (page(200, "<html>"), "not Confluent's API"),
        (page(200, " ".repeat(17 << 20)), "over 16 MiB"),
        (page(403, ""), "403"),
    ] {
        bed.gate(move |_| Some(reply.clone()));
        let error = bed.read(&bed.orders().await).await.remove(0).unwrap_err();
        assert!(
            error.contains(words) && !error.contains("(Corrupt)"),
            "{error}"
        );
    }
    assert!(elsewhere.visits().is_empty());

    bed.gate(|_| {
        Some(page(
            200,
            json!({"id": 1, "ruleSet": {"domainRules": [{"type": "ENCRYPT"}]}}),
        ))
    });
    assert_says(
        bed.orders()
            .await
            .prepare("any", Field::Value)
            .await
            .unwrap_err(),
        "data contract rules",
    );
}

#[tokio::test]
async fn an_outage_is_reported_and_waited_out_and_a_second_url_takes_over() {
    let (bed, dead) = (Bed::new().await, Port::reserve());
    bed.write_variant(0, [1]).await;
    let record = bed.records(&bed.topic).await.remove(0);
    // Less than the five seconds after which health reports the outage, so that the read outlasts it.
    let client = Client::builder(kafka().await.bootstrap()).api_timeout(Duration::from_secs(4));
    let client = client.connect().await.unwrap();
    let registry = Registry::builder(&client)
        .url(format!("http://{dead}, {}", bed.url))
        .build()
        .unwrap();
    assert_eq!(registry.latest("any").await.unwrap(), None);

    // Once it has worked, even a refused login is an outage.
    bed.gate(|_| Some(page(401, "")));
    assert!(registry.latest("any").await.unwrap_err().is_retriable());
    let codec = SchemaCodec::<Order>::avro(&registry, Schema::avro(ORDER))
        .await
        .unwrap();
    let read = || codec.deserialize(record.as_record(), Field::Value);
    let repair = async {
        eventually(PATIENCE, async || {
            client.health().to_string().contains("schema registry")
        })
        .await;
        bed.bring_up();
    };
    // A cancelled call leaves the turn to the next.
    assert!(
        tokio::time::timeout(Duration::from_millis(50), read())
            .await
            .is_err()
    );
    let (read, ()) = within(2 * PATIENCE, async { tokio::join!(read(), repair) }).await;
    assert_eq!(read.unwrap(), Some(order(1)));
    assert!(client.health().is_working());
}
