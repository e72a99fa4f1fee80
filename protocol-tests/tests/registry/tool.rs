//! The tool's `-s` and `-r`.

use std::fs;

use protocol_tests::{Output, PATIENCE, Process, eventually, handover_cli, kafka, unique};
use serde_json::{Value, json};

use crate::bed::{Bed, ORDER, assert_says, order};

async fn command(bed: &Bed, words: &str) -> std::process::Command {
    let mut tool = handover_cli().await;
    tool.args(words.split(' ')).args([
        "-t",
        &bed.topic,
        "-r",
        &bed.url,
        "-b",
        &kafka().await.bootstrap(),
    ]);
    tool
}

async fn run(bed: &Bed, words: &str, input: &str) -> Output {
    Process::run(&command(bed, words).await, input).await
}

fn saved(dir: &tempfile::TempDir, bytes: impl AsRef<[u8]>) -> String {
    let path = dir.path().join(unique("schema"));
    fs::write(&path, bytes).unwrap();
    path.display().to_string()
}

#[tokio::test]
async fn json_lines_as_people_save_them_go_in_and_come_out_in_each_format() {
    let (dir, lines) = (
        tempfile::tempdir().unwrap(),
        [1, 2].map(|id| json!(order(id)).to_string()),
    );
    let json = r#"{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"id":{"type":"integer"}}}"#;
    let utf16 = Vec::from_iter(
        format!("\u{feff}{ORDER}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    for (format, schema) in [
        ("avro", saved(&dir, utf16)),
        (
            "protobuf",
            saved(
                &dir,
                "\u{feff}syntax = \"proto3\";\r\nmessage Order { int64 id = 1; string item = 2; }\r\n",
            ),
        ),
        ("json", saved(&dir, json)),
    ] {
        let bed = Bed::new().await;
        let input = format!("\u{feff}{}\r\n\r\n{{\"id\":\"x\"}}\r\n", lines[0]);
        let output = run(
            &bed,
            &format!("produce -s value={format} --schema {schema}"),
            &input,
        )
        .await;
        assert_says(&output.stderr, "line 3: the value does not fit its schema");
        assert_says(&output.stderr, "1 of 2 records were not delivered");
        // Without a file it takes the subject's latest.
        run(&bed, &format!("produce -s {format}"), &lines[1])
            .await
            .success();
        assert_eq!(
            run(&bed, &format!("consume -e -s {format}"), "")
                .await
                .success(),
            lines.join("\n") + "\n"
        );
        if format != "protobuf" {
            assert_eq!(
                bed.python(json!({"format": format, "count": 2})).await,
                json!([order(1), order(2)])
            );
        }
    }
}

#[tokio::test]
async fn keys_tombstones_and_mistakes() {
    let (bed, dir) = (Bed::new().await, tempfile::tempdir().unwrap());
    let (keys, values) = (saved(&dir, r#""long""#), saved(&dir, ORDER));
    let output = run(
        &bed,
        &format!(
            "produce -K | -s avro --key-schema {keys} --schema {}",
            saved(&dir, "{")
        ),
        "",
    )
    .await;
    assert_eq!(output.status.code(), Some(2));
    assert!(bed.front.visits().is_empty(), "nothing is registered");

    let input = format!("7|{}\n8|\r\n", json!(order(1)));
    run(
        &bed,
        &format!("produce -K | -Z -s avro --key-schema {keys} --schema {values}"),
        &input,
    )
    .await
    .success();
    let printed = run(&bed, "consume -e -J -s avro", "").await.success();
    let printed = printed
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let pairs = Value::from_iter(printed.map(|line| json!([line["key"], line["payload"]])));
    assert_eq!(pairs, json!([[7, order(1)], [8, null]]));
}

#[tokio::test]
async fn a_member_commits_neither_a_bad_record_nor_one_that_waits_for_the_registry() {
    let (bed, group) = (Bed::new().await, unique("group"));
    bed.write_variant(0, [1]).await;
    bed.write_raw(b"plain").await;
    bed.take_down();
    let words = format!("consume -e -s avro -G {group}");
    let waiting = Process::spawn(&command(&bed, &words).await);
    eventually(PATIENCE, async || !bed.front.visits().is_empty()).await;
    waiting.signal("INT");
    assert_eq!(waiting.wait(PATIENCE).await.success(), "");

    bed.bring_up();
    for printed in [1, 0] {
        let output = run(&bed, &words, "").await;
        assert_eq!(
            output.stdout.iter().filter(|byte| **byte == b'\n').count(),
            printed
        );
        assert_says(&output.stderr, "the value at offset 1");
    }
}
