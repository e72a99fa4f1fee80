//! MSK's logins, offline. AWS's two signers are the judges, and the proxy plays the broker's part.
//!
//! Every program here gets an empty environment with instance metadata turned off.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use handover::unstable::services::sign_for_msk;
use kafka_protocol::messages::{
    SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
};
use parking_lot::Mutex;
use protocol_tests::{
    Output, Process, QUICK_JVM, Site, compile_java, handover_cli, maven_classpath, page, python,
    unique,
};
use serde_json::Value;

use crate::bed::secured;
use crate::pki;

type Keys = (&'static str, &'static str, Option<&'static str>);

const LASTING: Keys = ("AKIALASTING", "s3cret/lasting+key", None);
const TEMPORARY: Keys = (
    "ASIATEMPORARY1234567",
    "s3cret/temporary",
    Some("s3cret+to/ken=="),
);
const REGION: &str = "eu-west-1";
const IAM: &str = include_str!("vendors/msk-iam.properties");
const OAUTH: &str = include_str!("vendors/msk-oauth.properties");

/// The variables that a `Command` is given are added to this process's, so `env` empties those.
fn isolated(command: &Command, variables: &[(&str, &str)]) -> Command {
    let mut env = Command::new("env");
    env.args(["-i", "AWS_EC2_METADATA_DISABLED=true"]);
    env.arg(format!("HOME={}", pki::file("no-home").display()));
    env.arg(format!("PATH={}", std::env::var("PATH").unwrap()));
    let own = command
        .get_envs()
        .filter_map(|(name, value)| Some((name.to_str()?, value?.to_str()?)));
    env.args(
        own.chain(variables.iter().copied())
            .map(|(name, value)| format!("{name}={value}")),
    );
    env.arg(command.get_program()).args(command.get_args());
    env
}

fn variables((id, secret, token): Keys) -> Vec<(&'static str, &'static str)> {
    let keys = [("AWS_ACCESS_KEY_ID", id), ("AWS_SECRET_ACCESS_KEY", secret)];
    keys.into_iter()
        .chain(token.map(|token| ("AWS_SESSION_TOKEN", token)))
        .collect()
}

fn without_agent(payload: &str) -> BTreeMap<String, String> {
    let mut fields: BTreeMap<_, _> = serde_json::from_str(payload).unwrap();
    assert!(fields.remove("user-agent").is_some());
    fields
}

/// The URL up to its `User-Agent`, and its time.
fn signed_url(token: &str) -> (String, String) {
    let url = String::from_utf8(URL_SAFE_NO_PAD.decode(token.trim()).unwrap()).unwrap();
    let time = url.split_once("X-Amz-Date=").unwrap().1[..16].to_owned();
    (url.split_once("&User-Agent=").unwrap().0.into(), time)
}

#[tokio::test]
async fn signatures_are_those_of_awss_java_library_and_python_signer() {
    let jars = maven_classpath(&["software.amazon.msk:aws-msk-iam-auth:2.4.0"]).await;
    let own = compile_java(
        &[("MskSigner.java", include_str!("../../java/MskSigner.java"))],
        &jars,
    )
    .await;
    let host = format!("b-1.orders.ab12cd.c2.kafka.{REGION}.amazonaws.com");
    let mut java = Command::new("java");
    java.args(QUICK_JVM).args([
        "-cp",
        &format!("{jars}:{}", own.display()),
        "MskSigner",
        &host,
    ]);
    let mut python = python("msk.py").await;
    python.arg(REGION);
    for keys in [LASTING, TEMPORARY] {
        let theirs = without_agent(&Process::run_tool(&isolated(&java, &variables(keys))).await);
        let [ours, _] = sign_for_msk(keys, REGION, &host, &theirs["x-amz-date"]);
        assert_eq!(without_agent(&ours), theirs);

        let (theirs, time) =
            signed_url(&Process::run_tool(&isolated(&python, &variables(keys))).await);
        let [_, ours] = sign_for_msk(keys, REGION, &host, &time);
        assert_eq!(signed_url(&ours).0, theirs);
    }
}

/// Runs the tool with a vendor's file. Gives each login's mechanism and first message.
async fn log_in(
    file: &str,
    options: &str,
    variables: &[(&str, &str)],
) -> (Output, Vec<(String, String)>) {
    let (kafka, id) = (secured().await, unique("msk"));
    let (mechanism, logins) = (
        Arc::new(Mutex::new(String::new())),
        Arc::new(Mutex::new(Vec::new())),
    );
    let asked = mechanism.clone();
    let _handshake = kafka
        .proxy()
        .on(&id)
        .answer(move |request: &SaslHandshakeRequest| {
            *asked.lock() = request.mechanism.to_string();
            Default::default()
        });
    let seen = logins.clone();
    let _login = kafka
        .proxy()
        .on(&id)
        .answer(move |request: &SaslAuthenticateRequest| {
            let message = String::from_utf8(request.auth_bytes.to_vec()).unwrap();
            let reply = if message.starts_with('{') {
                r#"{"version":"2020_10_22","request-id":"1"}"#
            } else {
                ""
            };
            seen.lock().push((mechanism.lock().clone(), message));
            SaslAuthenticateResponse::default().with_auth_bytes(reply.into())
        });
    let text = file
        .replace("{bootstrap}", &kafka.address(1, "PROXIED"))
        .replace("{options}", options);
    fs::write(pki::file(&id), text).unwrap();
    let mut tool = handover_cli().await;
    tool.args([
        "metadata",
        "-vv",
        "-X",
        "security.protocol=SASL_PLAINTEXT",
        "-X",
        &format!("client.id={id}"),
    ]);
    tool.arg("-F").arg(pki::file(&id)).env("AWS_REGION", REGION);
    let output = Process::run(&isolated(&tool, variables), "").await;
    assert!(!output.stderr.contains("s3cret"), "{}", output.stderr);
    (output, logins.lock().clone())
}

async fn signs_as(keys: Keys, options: &str, variables: &[(&str, &str)]) {
    let (output, logins) = log_in(IAM, options, variables).await;
    output.success();
    let (mechanism, payload) = &logins[0];
    let fields: Value = serde_json::from_str(payload).unwrap();
    let [expected, _] = sign_for_msk(
        keys,
        REGION,
        "127.0.0.1",
        fields["x-amz-date"].as_str().unwrap(),
    );
    assert_eq!((&**mechanism, payload), ("AWS_MSK_IAM", &expected));

    let (output, logins) = log_in(OAUTH, options, variables).await;
    output.success();
    let (mechanism, message) = &logins[0];
    let token = message
        .strip_prefix("n,,\x01auth=Bearer ")
        .unwrap()
        .trim_end_matches('\x01');
    let [_, expected] = sign_for_msk(keys, REGION, "", &signed_url(token).1);
    assert_eq!((&**mechanism, token), ("OAUTHBEARER", &*expected));
}

#[tokio::test]
async fn both_of_msks_files_log_in_with_the_environments_keys_or_a_profiles() {
    signs_as(TEMPORARY, "", &variables(TEMPORARY)).await;

    let (id, secret, _) = LASTING;
    let file = pki::file("aws-credentials").display().to_string();
    fs::write(
        &file,
        format!("[billing]\r\naws_access_key_id = {id}\r\naws_secret_access_key = {secret}\r\n"),
    )
    .unwrap();
    let mut both = variables(TEMPORARY);
    both.push(("AWS_SHARED_CREDENTIALS_FILE", &file));
    signs_as(LASTING, r#"awsProfileName="billing""#, &both).await;

    let (output, logins) = log_in(IAM, r#"awsProfileName="biling""#, &both).await;
    assert!(
        logins.is_empty() && output.stderr.contains("biling"),
        "{}",
        output.stderr
    );
    let (output, _) = log_in(IAM, "", &[]).await;
    assert!(
        output.stderr.contains("found no AWS credentials"),
        "{}",
        output.stderr
    );
}

#[tokio::test]
async fn a_role_a_web_identity_and_a_container_give_temporary_keys() {
    let (id, secret, token) = (TEMPORARY.0, TEMPORARY.1, TEMPORARY.2.unwrap());
    let aws = Site::start(move |visit| async move {
        let (asked, until) = (visit.path + &visit.body, "2099-01-01T00:00:00Z");
        if asked.starts_with("/container") {
            let keys = serde_json::json!({"AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "Expiration": until});
            return page(200, keys);
        } else if asked.contains("forbidden") {
            return page(403, "<ErrorResponse><Error><Code>AccessDenied</Code><Message>No</Message></Error></ErrorResponse>");
        }
        let action = if asked.contains("WebIdentity") { "AssumeRoleWithWebIdentity" } else { "AssumeRole" };
        page(200, format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>\
             <SessionToken>{token}</SessionToken><Expiration>{until}</Expiration></Credentials></{action}Result></{action}Response>"
        ))
    })
    .await;
    let (sts, role) = (
        ("AWS_ENDPOINT_URL_STS", &*aws.url),
        "arn:aws:iam::123456789012:role/billing",
    );
    let lasting = [&variables(LASTING)[..], &[sts]].concat();
    signs_as(
        TEMPORARY,
        &format!(r#"awsRoleArn="{role}" awsRoleSessionName="night""#),
        &lasting,
    )
    .await;
    let visit = &aws.visits()[0];
    assert!(
        (visit.path.clone() + &visit.body).contains("RoleSessionName=night"),
        "{visit:?}"
    );
    assert!(
        visit
            .header("authorization")
            .contains("Credential=AKIALASTING/"),
        "{visit:?}"
    );
    let (output, logins) =
        log_in(IAM, &format!(r#"awsRoleArn="{role}-forbidden""#), &lasting).await;
    assert!(
        logins.is_empty() && output.stderr.contains("403"),
        "{}",
        output.stderr
    );

    let file = pki::file("web-identity").display().to_string();
    fs::write(&file, "s3cret.web.identity").unwrap();
    signs_as(
        TEMPORARY,
        "",
        &[
            sts,
            ("AWS_ROLE_ARN", role),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", &file),
        ],
    )
    .await;
    signs_as(
        TEMPORARY,
        "",
        &[(
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            &format!("{}/container", aws.url),
        )],
    )
    .await;
}
