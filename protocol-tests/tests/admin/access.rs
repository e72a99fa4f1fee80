use std::collections::BTreeMap;

use handover::AclOperation::{Describe, Read, Write};
use handover::{Acl, AclResource, ErrorKind, Sasl, ScramHash};
use protocol_tests::java_class;

use crate::*;

async fn log_in(sasl: Sasl) -> handover::Result<Client> {
    Client::builder(kafka().await.listener("SASL"))
        .sasl(sasl)
        .connect()
        .await
}

#[tokio::test]
async fn a_user_logs_in_with_the_password_that_was_set_until_it_is_deleted() {
    let ((kafka, admin, _), user) = (admin().await, unique("zoe=,"));
    let (password, other) = ("pä ss", unique("user"));
    let users = [(&*other, ""), (&*user, password), ("", "nameless")];
    let set = admin.set_scram_passwords(ScramHash::Sha512, &users).await;
    assert!(
        set[0]
            .as_ref()
            .is_err_and(|e| e.to_string().contains("empty"))
    );
    assert_eq!(
        codes(set[1..].to_vec()),
        [DONE, ErrorCode::UNACCEPTABLE_CREDENTIAL]
    );
    let set = admin
        .set_scram_passwords(ScramHash::Sha256, &[(&other, password)])
        .await;
    assert_eq!(codes(set), [DONE]);

    let file = tempfile::NamedTempFile::new().unwrap();
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule";
    let settings = format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-256\n\
         sasl.jaas.config={module} required username=\"{other}\" password=\"p\\u00e4 ss\";"
    );
    std::fs::write(&file, settings).unwrap();
    let mut java = java_class("org.apache.kafka.tools.TopicCommand").await;
    java.args([
        "--list",
        "--bootstrap-server",
        &kafka.listener("SASL"),
        "--command-config",
    ])
    .arg(file.path());
    eventually(PATIENCE, async || {
        Process::run(&java, "").await.status.success()
    })
    .await;
    let login = async || log_in(Sasl::scram_sha_512(&user, password)).await;
    eventually(PATIENCE, async || login().await.is_ok()).await;
    let hashes = BTreeMap::from([(ScramHash::Sha512, 8192)]);
    eventually(PATIENCE, async || {
        admin.list_scram_users().await.unwrap().get(&user) == Some(&hashes)
    })
    .await;

    let deleted = admin
        .delete_scram_passwords(ScramHash::Sha512, &[&other, &user])
        .await;
    assert_eq!(codes(deleted), [ErrorCode::RESOURCE_NOT_FOUND, DONE]);
    eventually(PATIENCE, async || {
        login()
            .await
            .is_err_and(|e| e.kind() == ErrorKind::Authentication)
    })
    .await;
}

#[tokio::test]
async fn acls_take_effect_and_each_has_its_own_result() {
    let ((kafka, admin, _), user) = (admin().await, unique("user"));
    let (topic, who) = (kafka.topic(1).await, format!("User:{user}"));
    let set = admin
        .set_scram_passwords(ScramHash::Sha256, &[(&user, "secret")])
        .await;
    assert_eq!(codes(set), [DONE]);
    let login = async || log_in(Sasl::scram_sha_256(&user, "secret")).await;
    await_spread().await;
    let guest = Admin::new(&login().await.unwrap());
    let sees = async || {
        guest
            .list_topics()
            .await
            .unwrap()
            .iter()
            .any(|it| it.name() == topic)
    };

    let allow = Acl::allow(
        &who,
        Describe,
        AclResource::Topic,
        &topic[..topic.len() - 1],
    )
    .prefixed();
    let deny = Acl::deny(&who, Write, AclResource::Topic, &topic).host("127.0.0.2");
    let wrong = Acl::allow(&who, Read, AclResource::Cluster, "not-its-name");
    let acls = [allow.clone(), wrong, deny.clone()];
    assert_eq!(
        codes(guest.create_acls(&acls[..1]).await),
        [ErrorCode::CLUSTER_AUTHORIZATION_FAILED]
    );
    assert_eq!(
        guest.list_acls().await.unwrap_err().kind(),
        ErrorKind::Authorization
    );
    assert!(!sees().await);
    assert_eq!(
        codes(admin.create_acls(&acls).await),
        [DONE, ErrorCode::INVALID_REQUEST, DONE]
    );
    await_spread().await;
    assert!(sees().await);
    let on_topic = async || {
        let acls = admin.acls_on(AclResource::Topic, &topic).await.unwrap();
        Vec::from_iter(acls.into_iter().filter(|acl| acl.principal == who))
    };
    assert_eq!(on_topic().await, [allow.clone(), deny.clone()]);
    let theirs = kafkas("AclCommand", &format!("--list --topic {topic}")).await;
    let entry = format!("(principal={who}, host=127.0.0.2, operation=WRITE, permissionType=DENY)");
    assert!(theirs.contains(&entry), "{theirs}");

    let doomed = [allow, deny.clone().host("*")];
    assert_eq!(codes(admin.delete_acls(&doomed).await), [DONE; 2]);
    eventually(PATIENCE, async || {
        !sees().await && on_topic().await == [deny.clone()]
    })
    .await;
}

#[tokio::test]
async fn the_tools_flags_make_the_acls_that_kafkas_make_and_removal_shows_its_plan() {
    let [ours, theirs] = [unique("acl"), unique("acl")];
    let flags = |name: &str| {
        format!(
            "--allow-principal User:{name} --deny-principal User:{name} --deny-host 127.0.0.9 --topic {name}. \
             --group {name}. --operation read --operation Describe --resource-pattern-type prefixed"
        )
    };
    kafkas("AclCommand", &format!("--add {}", flags(&theirs))).await;
    tool(&format!("acl add {}", flags(&ours))).await.success();
    let of = async |name: &str| rows(&format!("acl list --principal User:{name}")).await;
    await_spread().await;
    let (made, model) = (of(&ours).await, json!(of(&theirs).await).to_string());
    assert_eq!(made.len(), 8);
    assert_eq!(json!(made).to_string().replace(&ours, &theirs), model);

    let remove =
        format!("acl remove -t {ours}.orders --resource-pattern-type match --operation Read");
    assert_eq!(rows(&remove).await.len(), 2);
    for (words, status, cause) in [
        (
            format!("acl remove -t {ours}. --execute"),
            1,
            "no ACL matches",
        ),
        ("acl remove --execute".into(), 2, "name a resource"),
        (
            format!("acl add -t {ours} --allow-principal {ours}"),
            2,
            "User:ada",
        ),
        (
            format!("acl add -t {ours} --allow-principal User:a --operation eat"),
            2,
            "Write",
        ),
        (
            format!("acl add -t {ours}:0 --allow-principal User:a"),
            2,
            "a topic's name",
        ),
        (
            format!("acl add -t {ours} --allow-principal user:a"),
            2,
            "User:NAME",
        ),
        (
            format!("acl add -t {ours} --allow-principal User:a --allow-host localhost"),
            2,
            "IP address",
        ),
        (format!("acl add -t {ours}"), 2, "--allow-principal"),
    ] {
        assert_refused(&words, status, cause).await;
    }
    assert_eq!(of(&ours).await.len(), 8);
    tool(&format!("{remove} --execute")).await.success();
    await_spread().await;
    assert_eq!(of(&ours).await.len(), 6);
    tool(&format!("acl remove {} --execute", flags(&ours)))
        .await
        .success();
    eventually(PATIENCE, async || of(&ours).await.is_empty()).await;
    assert_eq!(of(&theirs).await.len(), 8);
}
