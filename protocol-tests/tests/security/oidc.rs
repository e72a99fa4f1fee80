//! Tokens from an endpoint that the test runs, for a broker that checks their expiry.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use handover::{Admin, ErrorKind, Isolation, Message, Oidc, Producer, Sasl};
use protocol_tests::{
    CapturedLog, PATIENCE, Page, Process, Site, eventually, handover_cli, java_class, page, python,
    unique, within,
};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::bed::{BRIEF_LIFE, client, connect_briefly, fails, secured, token, trusting, works};
use crate::pki;
use crate::vendors::connects;

const SECRET: &str = "s3cret&+%=/x";
const HOUR: Duration = Duration::from_secs(3600);

fn grant(life: Duration) -> Page {
    page(
        200,
        json!({"access_token": token("alice", life).0, "token_type": "Bearer", "expires_in": life.as_secs()}),
    )
}

fn oidc(site: &Site) -> Sasl {
    Sasl::oidc(Oidc::new(format!("{}/token", site.url), "billing", SECRET))
}

fn java_file(url: &str, options: &str) -> String {
    format!(
        "bootstrap.servers={{bootstrap}}
        security.protocol=SASL_PLAINTEXT
        sasl.mechanism=OAUTHBEARER
        sasl.oauthbearer.token.endpoint.url={url}
        sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
        sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
            clientId='billing' clientSecret='{SECRET}' scope='kafka' extension_logicalCluster='lkc-1' {options};"
    )
}

fn librdkafka_file(url: &str) -> String {
    format!(
        "bootstrap.servers={{bootstrap}}\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanisms=OAUTHBEARER\n\
         sasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url={url}\nsasl.oauthbearer.client.id=billing\n\
         sasl.oauthbearer.client.secret={SECRET}\nsasl.oauthbearer.scope=kafka\n"
    )
}

#[tokio::test]
async fn each_dialects_file_asks_for_a_token_as_its_own_client_does() {
    let (site, bootstrap) = (
        Site::start(async |_| grant(HOUR)).await,
        secured().await.listener("SASL"),
    );
    let urls = ["java", "librdkafka"].map(|path| format!("{}/{path}", site.url));
    let java = java_file(&urls[0], "") + "\nsasl.oauthbearer.header.urlencode=true";
    connects(&java, "SASL").await;
    connects(&librdkafka_file(&urls[1]), "SASL").await;
    let ours = site.visits();
    assert_eq!(
        ours.len(),
        2,
        "one request serves all of a client's connections"
    );

    fs::write(
        pki::file("oidc.properties"),
        java.replace("{bootstrap}", &bootstrap),
    )
    .unwrap();
    let mut tool = java_class("org.apache.kafka.tools.TopicCommand").await;
    tool.env(
        "JAVA_TOOL_OPTIONS",
        format!(
            "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}",
            urls[0]
        ),
    );
    tool.args([
        "--list",
        "--bootstrap-server",
        &bootstrap,
        "--command-config",
    ])
    .arg(pki::file("oidc.properties"));
    // It may go on to find fault with an unsigned token.
    Process::run(&tool, "").await;
    let settings = librdkafka_file(&urls[1]).replace("{bootstrap}", &bootstrap);
    Process::run_tool(
        python("oidc.py")
            .await
            .env("no_proxy", "*")
            .args(settings.lines()),
    )
    .await;

    let theirs = BTreeMap::from_iter(
        site.visits()
            .drain(2..)
            .map(|visit| (visit.path.clone(), visit)),
    );
    for ours in ours {
        let [ours, theirs] = [&ours, &theirs[&ours.path]]
            .map(|it| (&it.method, &it.body, it.header("authorization")));
        assert_eq!(ours, theirs);
    }
}

#[tokio::test]
async fn tokens_are_renewed_unasked_and_an_outage_longer_than_their_life_loses_nothing() {
    let (log, is_down) = (CapturedLog::start(), Arc::new(AtomicBool::new(false)));
    let site = Site::start({
        let is_down = is_down.clone();
        move |visit| {
            std::future::ready(match is_down.load(SeqCst) {
                false => grant(BRIEF_LIFE),
                true => page(
                    503,
                    json!({"error": format!("no {SECRET} by {}", visit.header("authorization"))}),
                ),
            })
        }
    })
    .await;
    let topic = secured().await.topic(1).await;
    let client = client("BRIEF")
        .await
        .sasl(oidc(&site))
        .use_current_runtime(true);
    let mut seen = format!("{client:?}");
    let client = connect_briefly(client).await;
    let asked = site.visits().len();
    eventually(PATIENCE, async || site.visits().len() > asked).await;

    let (producer, mut sent) = (Producer::builder(&client).build().unwrap(), 0);
    let out = producer.topic(&topic).await.unwrap();
    is_down.store(true, SeqCst);
    eventually(PATIENCE, async || {
        drop(out.send(Message::new().value("x")).await.unwrap());
        sent += 1;
        client.health().to_string().contains("503")
            && log.text().contains("cannot renew credentials")
    })
    .await;
    seen += &client.health().to_string();
    assert!(site.visits().len() < 40, "retries are paced, and shared");
    is_down.store(false, SeqCst);
    producer.close(PATIENCE).await.unwrap();
    assert_eq!(
        secured()
            .await
            .end_offsets(&topic, Isolation::ReadCommitted)
            .await,
        [sent]
    );

    seen += &log.text();
    for secret in ["s3cret", &STANDARD.encode(format!("billing:{SECRET}"))] {
        assert!(!seen.contains(secret), "{seen}");
    }
}

#[tokio::test]
async fn a_token_that_is_still_good_serves_while_the_endpoint_hangs() {
    let has_granted = AtomicBool::new(false);
    let site = Site::start(move |_| {
        let hangs = has_granted.swap(true, SeqCst);
        async move {
            if hangs {
                std::future::pending::<()>().await;
            }
            // The broker goes by the token's own hour.
            page(
                200,
                json!({"access_token": token("alice", HOUR).0, "expires_in": "25"}),
            )
        }
    })
    .await;
    let client = client("SASL")
        .await
        .sasl(oidc(&site))
        .connect()
        .await
        .unwrap();
    eventually(PATIENCE, async || site.visits().len() == 2).await;
    let before = client.stats().connections_opened();
    within(PATIENCE / 2, Admin::new(&client).list_groups())
        .await
        .unwrap();
    assert!(client.stats().connections_opened() > before);
}

#[tokio::test]
async fn each_wrong_reply_is_named_and_no_redirect_is_followed() {
    let elsewhere = Site::start(async |_| grant(HOUR)).await;
    let mut redirect = page(307, "");
    redirect.headers_mut().insert(
        "location",
        format!("{}/there?code=s3cret", elsewhere.url)
            .parse()
            .unwrap(),
    );
    for (reply, kind, words) in [
        (
            page(401, json!({"error": "invalid_client"})),
            ErrorKind::Authentication,
            "invalid_client",
        ),
        (
            page(200, "<html>"),
            ErrorKind::Authentication,
            "no `access_token`",
        ),
        (
            page(200, " ".repeat(2 << 20)),
            ErrorKind::TooLarge,
            "over 1 MiB",
        ),
        (redirect, ErrorKind::Config, "/there, and credentials"),
    ] {
        let site = Site::start(move |_| std::future::ready(reply.clone())).await;
        let error = fails(client("SASL").await.sasl(oidc(&site)), kind, words).await;
        assert!(!error.to_string().contains("s3cret"), "{error}");
    }
    assert!(elsewhere.visits().is_empty());

    let silent = Site::start(|_| std::future::pending()).await;
    let impatient = client("SASL")
        .await
        .sasl(oidc(&silent))
        .connect_timeout(Duration::from_secs(3));
    assert_eq!(
        impatient.connect().await.unwrap_err().kind(),
        ErrorKind::Timeout
    );
}

#[tokio::test]
async fn an_https_endpoint_is_verified_with_the_files_own_keys() {
    let site = Site::start_with(Some(&pki::file("localhost.both")), async |_| grant(HOUR)).await;
    let provider = Oidc::new(&site.url, "billing", SECRET);
    let stranger = handover::Tls::new().ca_file(pki::file("stranger.pem"));
    let distrusting = client("SASL")
        .await
        .sasl(Sasl::oidc(provider.clone().tls(stranger)));
    fails(
        distrusting,
        ErrorKind::Tls,
        "server's certificate is from an unknown CA",
    )
    .await;
    assert!(site.visits().is_empty());
    works(
        client("SASL")
            .await
            .sasl(Sasl::oidc(provider.tls(trusting()))),
    )
    .await;

    // The tool's system roots have the test's CA, so a file that names another must fail.
    for file in [
        java_file(
            &site.url,
            "ssl.truststore.location='stranger.pem' ssl.truststore.type='PEM'",
        ),
        librdkafka_file(&site.url) + "https.ca.location=stranger.pem",
    ] {
        let output = crate::vendors::produces(&file, "SASL", "unused").await;
        assert!(output.stderr.contains("unknown CA"), "{}", output.stderr);
        connects(&file.replace("stranger.pem", "ca.pem"), "SASL").await;
    }
}

#[tokio::test]
async fn https_goes_through_the_proxy_that_the_environment_names() {
    let site = Site::start_with(Some(&pki::file("broker1.both")), async |_| grant(HOUR)).await;
    let (proxy, file) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        pki::file(&unique("proxied")),
    );
    let text = librdkafka_file("https://broker1.test/token") + "https.ca.location=ca.pem";
    fs::write(
        &file,
        text.replace("{bootstrap}", &secured().await.listener("SASL")),
    )
    .unwrap();
    let mut tool = handover_cli().await;
    tool.current_dir(pki::file("."))
        .args(["metadata", "-F"])
        .arg(file);
    let address = format!("http://{}", proxy.local_addr().unwrap());
    let tool = Process::spawn(tool.envs([
        ("HTTPS_PROXY", &*address),
        ("NO_PROXY", ""),
        ("no_proxy", ""),
    ]));

    let ((mut socket, _), mut head) = (within(PATIENCE, proxy.accept()).await.unwrap(), Vec::new());
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap());
    }
    assert!(
        head.starts_with(b"CONNECT broker1.test:443 "),
        "{}",
        head.escape_ascii()
    );
    socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
    let mut server = TcpStream::connect(("127.0.0.1", site.port)).await.unwrap();
    tokio::io::copy_bidirectional(&mut socket, &mut server)
        .await
        .ok();
    tool.wait(PATIENCE).await.success();
}
