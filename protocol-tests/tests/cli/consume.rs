use handover::ErrorCode;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use protocol_tests::proxy::{ApiKey, Fault};

use crate::*;

async fn committed(group: &str, topic: &str) -> i64 {
    kafka().await.committed(group, topic).await[&0].0
}

#[tokio::test]
async fn offsets_times_and_counts_choose_the_records() {
    let topic = numbers(2, 6).await;
    for (flags, expected) in [
        ("-e", "012345"),
        ("-e -o beginning -p 1", ""),
        ("-e -o end", ""),
        ("-e -o 4 -p 0", "45"),
        ("-e -o 4", "45"),
        ("-e -o 99", ""),
        ("-e -o -2", "45"),
        ("-e -o -99", "012345"),
        ("-e -o s@2500", "345"),
        ("-o s@1000 -o e@3000", "12"),
        ("-c 2", "01"),
        ("-c 0", ""),
    ] {
        assert_eq!(
            text(&format!("consume -t {topic} -f %s {flags}")).await,
            expected,
            "{flags}"
        );
    }
    let other = numbers(1, 2).await;
    assert_eq!(
        text(&format!("consume -e -t {topic} -t {other} -t {topic}"))
            .await
            .lines()
            .count(),
        8
    );
}

#[tokio::test]
async fn format_strings_print_what_kcat_prints_and_json_keeps_text_as_text() {
    let kafka = kafka().await;
    let topic = kafka.topic(1).await;
    let full = JavaRecord {
        headers: vec![("a".into(), Some(b"1".to_vec())), ("b".into(), None)],
        ..JavaRecord::value(*b"\"quoted\"\n\xff").key("k")
    };
    kafka
        .java()
        .await
        .produce(&topic, &[], &[full, JavaRecord::default()])
        .await;

    for flags in ["-e", "-eZ"] {
        let words = format!(r"{flags} -t {topic} -f %t:%p:%o:%T\t%k,%K,%s,%S,%h,100%%\x21\n");
        let kcat = Process::run(kafka.kcat().arg("-C").args(words.split(' ')), "").await;
        let ours = run(&format!("consume {words}"), "").await;
        assert_eq!(ours.success(), kcat.success());
        assert_eq!(ours.stdout, kcat.stdout);
    }

    let lines = json_lines(&format!("consume -e -J -t {topic}")).await;
    assert_eq!(lines[0]["payload"], "\"quoted\"\n\u{fffd}");
    assert_eq!(lines[0]["headers"], json!(["a", "1", "b", null]));
    assert_eq!(
        (&lines[1]["offset"], &lines[1]["key"]),
        (&json!(1), &Value::Null)
    );
}

#[tokio::test]
async fn output_appears_while_waiting_and_a_signal_exits_0() {
    let topic = numbers(1, 2).await;
    for signal in ["INT", "TERM"] {
        let process = Process::spawn(&tool(&format!("consume -t {topic}")).await);
        process.line_with("1").await;
        process.signal(signal);
        let output = process.wait(PATIENCE).await;
        assert_eq!(
            (output.success().as_str(), output.stderr.as_str()),
            ("0\n1\n", "")
        );
    }
}

#[tokio::test]
async fn a_closed_pipe_ends_quietly_and_a_full_disk_does_not() {
    let (topic, group) = (numbers(1, 3).await, unique("pipe"));
    for words in [
        format!("consume -t {topic}"),
        format!("consume -t {topic} -G {group}"),
        "metadata".into(),
    ] {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        let full = std::fs::File::create("/dev/full").unwrap();
        for (stdout, status) in [(std::process::Stdio::from(closed), 0), (full.into(), 1)] {
            let mut command = tokio::process::Command::from(tool(&words).await);
            command
                .stdout(stdout)
                .stderr(std::process::Stdio::piped())
                .kill_on_drop(true);
            let output = command.spawn().unwrap().wait_with_output();
            let output = protocol_tests::within(PATIENCE, output).await.unwrap();
            assert_eq!(output.status.code(), Some(status), "{words}: {output:?}");
            assert_eq!(output.stderr.is_empty(), status == 0, "{words}: {output:?}");
        }
    }
    let unprinted = text(&format!("consume -e -t {topic} -G {group}")).await;
    assert_eq!(unprinted, "0\n1\n2\n");
}

#[tokio::test]
async fn a_group_commits_exactly_what_was_printed() {
    let topic = numbers(2, 6).await;
    for protocol in ["classic", "consumer"] {
        let group = unique("cli");
        let words = format!("consume -t {topic} -G {group} -X group.protocol={protocol} -f %s");
        assert_eq!(text(&format!("{words} -c 2")).await, "01");
        assert_eq!(committed(&group, &topic).await, 2);
        assert_eq!(text(&format!("{words} -e")).await, "2345");
        assert_eq!(text(&format!("{words} -e")).await, "");
        assert_eq!(text(&format!("{words} -e -o -1")).await, "5");
        assert_eq!(
            text(&format!("{words} -o beginning -o e@3000")).await,
            "012"
        );
        assert_eq!(committed(&group, &topic).await, 3);
    }
}

#[tokio::test]
async fn a_signal_commits_and_leaves_the_group() {
    let (kafka, topic, group) = (kafka().await, numbers(1, 3).await, unique("cli"));
    let words = format!("consume -t {topic} -G {group} -X auto.commit.interval.ms=600000");
    let process = Process::spawn(&tool(&words).await);
    process.line_with("2").await;
    process.signal("TERM");
    process.wait(PATIENCE).await.success();
    assert_eq!(committed(&group, &topic).await, 3);
    let client = handover::Client::connect(kafka.bootstrap()).await.unwrap();
    let described = handover::Admin::new(&client).describe_group(&group).await;
    assert!(described.unwrap().members().is_empty());
}

#[tokio::test]
async fn a_start_given_by_hand_outlasts_a_lost_session() {
    let (kafka, topic, group) = (kafka().await, numbers(1, 3).await, unique("cli"));
    text(&format!("consume -e -t {topic} -G {group}")).await;
    let on = |api| kafka.proxy().on(&group).api(api);
    let lose_the_session = async || {
        let lookups = on(ApiKey::OffsetFetch).inject(Fault::None);
        let expel = |_: &HeartbeatRequest, reply: &mut HeartbeatResponse| {
            reply.error_code = ErrorCode::UNKNOWN_MEMBER_ID.get();
        };
        let _expelled = on(ApiKey::Heartbeat).times(1).rewrite(expel);
        lookups.await_hits(1).await;
    };
    let held = on(ApiKey::Fetch).inject(Fault::HoldReply);
    let words = format!(
        "consume -t {topic} -G {group} -o 1 -c 3 -X client.id={group} -X group.protocol=classic \
         -X heartbeat.interval.ms=100 -X session.timeout.ms=6000 -X auto.commit.interval.ms=600000"
    );
    let process = Process::spawn(&tool(&words).await);
    held.await_hits(1).await;
    lose_the_session().await;
    drop(held);
    process.line_with("2").await;
    lose_the_session().await;
    run(&format!("produce -t {topic}"), "3").await.success();
    assert_eq!(process.wait(PATIENCE).await.success(), "1\n2\n3\n");
}
