use protocol_tests::{KafkaVersion, kafka_jars, python};

use crate::*;

#[tokio::test]
async fn the_reply_guards_table_is_what_kafkas_definitions_give() {
    let jars = kafka_jars(KafkaVersion::V4_4).await;
    let folder = std::path::Path::new(jars.split(':').next().unwrap())
        .parent()
        .unwrap();
    let jar = folder.join(format!("kafka-clients-{}.jar", KafkaVersion::V4_4));
    let wire = concat!(env!("CARGO_MANIFEST_DIR"), "/../src/protocol/wire");
    let mut script = python("layouts.py").await;
    let made = Process::run_tool(script.arg(jar).arg(format!("{wire}/versions.rs"))).await;
    let table = format!("{wire}/guard/replies.rs");
    if std::env::var_os("HANDOVER_WRITE_LAYOUTS").is_some() {
        std::fs::write(&table, &made).unwrap();
    }
    let is_current = std::fs::read_to_string(&table).unwrap() == made;
    assert!(is_current, "run this test with HANDOVER_WRITE_LAYOUTS=1");
}
