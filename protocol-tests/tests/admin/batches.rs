use std::time::Duration;

use handover::{Acl, AclOperation, AclResource, ConfigResource, ErrorKind, ScramHash};
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use protocol_tests::proxy::{ApiKey, Fault};

use crate::*;

#[tokio::test]
async fn only_the_items_that_were_refused_for_now_or_left_out_are_sent_again() {
    let (kafka, admin, id) = admin().await;
    let acl = |n| {
        Acl::allow(
            "User:a",
            AclOperation::Read,
            AclResource::Group,
            format!("{id}-{n}"),
        )
    };
    let acls = Vec::from_iter((0..250).map(acl));
    let spoil = |_: &CreateAclsRequest, reply: &mut CreateAclsResponse| {
        reply.results[3].error_code = ErrorCode::NOT_CONTROLLER.get();
        reply.results[4].error_code = ErrorCode::POLICY_VIOLATION.get();
        reply.results.pop();
    };
    let _spoiled = kafka.proxy().on(&id).times(1).rewrite(spoil);
    let mut expected = [DONE; 250];
    expected[4] = ErrorCode::POLICY_VIOLATION;
    assert_eq!(codes(admin.create_acls(&acls).await), expected);
    let sent = kafka.proxy().requests(&id, ApiKey::CreateAcls);
    let sent = Vec::from_iter(
        sent.iter()
            .map(|it| it.request::<CreateAclsRequest>().creations),
    );
    assert!(sent.iter().map(Vec::len).eq([200, 50, 2]));
    let again = sent[2].iter().map(|it| it.resource_name.as_str());
    assert!(again.eq([&acls[3].name, &acls[199].name]));
}

#[tokio::test]
async fn a_deletion_whose_reply_is_lost_counts_as_done() {
    let (kafka, admin, id) = admin().await;
    let set = admin
        .set_scram_passwords(ScramHash::Sha256, &[(&id, "secret")])
        .await;
    assert_eq!(codes(set), [DONE]);
    let calls = kafka.proxy().on(&id).api(ApiKey::AlterUserScramCredentials);
    let cut = calls.times(1).inject(Fault::CutAfter);
    assert_eq!(
        codes(
            admin
                .delete_scram_passwords(ScramHash::Sha256, &[&id])
                .await
        ),
        [DONE]
    );
    assert_eq!(cut.hits(), 1);
}

#[tokio::test]
async fn a_broker_that_never_answers_fails_its_own_items_alone() {
    let (kafka, id) = (kafka().await, unique("admin"));
    let client = Client::builder(kafka.bootstrap()).client_id(&id);
    let client = client
        .api_timeout(Duration::from_secs(10))
        .connect()
        .await
        .unwrap();
    let calls = kafka.proxy().on(&id).api(ApiKey::IncrementalAlterConfigs);
    let _held = calls.broker(1).inject(Fault::HoldReply);
    let change = [("log.cleaner.min.cleanable.ratio", None)];
    let changes = [1, 2].map(|id| (ConfigResource::Broker(id), &change[..]));
    let results = Admin::new(&client).alter_configs(&changes).await;
    let error = results[0].as_ref().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Timeout && error.may_be_written(),
        "{error}"
    );
    results[1].as_ref().unwrap();
}
