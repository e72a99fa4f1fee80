use protocol_tests::proxy::{ApiKey, Fault};

use crate::*;

async fn dump(topic: &str) -> Vec<JavaRecord> {
    kafka().await.java().await.dump(topic, ReadCommitted).await
}

#[tokio::test]
async fn any_bytes_pass_unchanged_with_each_codec() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut input = b"\xef\xbb\xbfcarriage\r\n\n\xff\xfe\0\n".to_vec();
    input.extend((0..150_000).map(|_| random.u8(..)));
    input.extend([b'x'; 150_000]);
    let lines = input.split(|byte| *byte == b'\n');
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty()));
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let topic = kafka().await.topic(1).await;
        run(&format!("produce -t {topic} -z {codec}"), input.clone())
            .await
            .success();
        let values = dump(&topic)
            .await
            .into_iter()
            .map(|record| record.value.unwrap());
        assert!(values.eq(lines.iter().copied()), "{codec}");
        let output = run(&format!("consume -e -t {topic}"), "").await;
        assert!(
            output.stdout == [lines.join(&b'\n'), vec![b'\n']].concat(),
            "{codec}: {}",
            output.stderr
        );
    }
}

#[tokio::test]
async fn keys_headers_and_nulls_reach_java() {
    let topic = kafka().await.topic(2).await;
    let words = format!(r"produce -t {topic} -p 1 -K \t: -H a=1=2 -H b -H a=");
    run(&words, "k\t:v\t:w\nbare\n\t:\n").await.success();
    run(&format!("{words} -Z"), "\t:\n").await.success();

    let records = dump(&topic).await;
    let some = |text: &str| Some(Vec::from(text));
    let fields: Vec<_> = records
        .iter()
        .map(|r| [r.key.clone(), r.value.clone()])
        .collect();
    let keyed = [some("k"), some("v\t:w")];
    assert_eq!(
        fields,
        [
            keyed,
            [None, some("bare")],
            [some(""), some("")],
            [None, None]
        ]
    );
    let headers = [
        ("a".into(), some("1=2")),
        ("b".into(), None),
        ("a".into(), some("")),
    ];
    assert!(
        records
            .iter()
            .all(|r| r.partition == Some(1) && r.headers == headers)
    );
}

#[tokio::test]
async fn oversized_records_are_counted_and_the_others_are_delivered() {
    let topic = kafka()
        .await
        .topic_with(1, &[("max.message.bytes", "10000")])
        .await;
    let (over_topic, over_client) = ("x".repeat(20_000), "y".repeat(2_000_000));
    let input = format!("first\n{over_topic}\n{over_client}\nlast\n");
    let output = run(&format!("produce -t {topic}"), input).await;
    assert_fails(
        &output,
        1,
        &["2 of 4 records", "line 2", "max.message.bytes", "line 3"],
    );
    assert!(
        dump(&topic)
            .await
            .iter()
            .map(JavaRecord::text)
            .eq(["first", "last"])
    );
}

#[tokio::test]
async fn records_that_the_broker_never_acknowledges_are_counted() {
    let (kafka, id) = (kafka().await, unique("cli"));
    let topic = kafka.topic(1).await;
    let _held = kafka
        .proxy()
        .on(&id)
        .api(ApiKey::Produce)
        .inject(Fault::HoldReply);
    let words = format!("produce -t {topic} -X client.id={id} -X delivery.timeout.ms=2000");
    assert_fails(&run(&words, "a\nb\nc\n").await, 1, &["3 of 3 records"]);
}

#[tokio::test]
async fn a_signal_flushes_lingering_records_and_exits_0() {
    for signal in ["INT", "TERM"] {
        let topic = kafka().await.topic(1).await;
        let process =
            Process::spawn(&tool(&format!("produce -t {topic} -X linger.ms=100000")).await);
        // The unfinished line is more than a pipe holds, so the first two have been read on return.
        process.write(format!("a\nb\n{}", "x".repeat(500_000)));
        process.signal(signal);
        process.wait(PATIENCE).await.success();
        assert!(
            dump(&topic)
                .await
                .iter()
                .map(JavaRecord::text)
                .eq(["a", "b"])
        );
    }
}

#[tokio::test]
async fn a_transactional_id_sends_all_of_the_input_or_none() {
    let topic = kafka().await.topic(1).await;
    let words = format!("produce -t {topic} -X transactional.id={topic}");
    let torn = run(&words, format!("a\n{}\n", "x".repeat(2_000_000))).await;
    assert_fails(&torn, 1, &["aborted"]);
    run(&words, "b\nc\n").await.success();
    eventually(PATIENCE, async || !dump(&topic).await.is_empty()).await;
    assert!(
        dump(&topic)
            .await
            .iter()
            .map(JavaRecord::text)
            .eq(["b", "c"])
    );
}
