//! Agreement with Java and librdkafka on bytes and on placement.

use std::collections::BTreeMap;

use handover::{Compression, Header, KeyHash};
use protocol_tests::Process;

use super::*;

fn keys() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let key = |n: usize| {
        (0..1 + n % 23)
            .map(|_| random.choice(['a', 'Z', '7', 'é', '語']).unwrap())
            .collect()
    };
    (0..300).map(key).collect()
}

#[tokio::test]
async fn keys_land_where_java_puts_them() {
    let bench = Bench::new(7).await;
    let (_producer, topic) = bench.start(|p| p).await;
    let keys = [keys(), vec![String::new()]].concat();
    let records: Vec<_> = keys
        .iter()
        .map(|key| JavaRecord::value("").key(key.as_str()))
        .collect();
    let theirs = bench
        .kafka
        .java()
        .await
        .produce(&bench.topic, &[], &records)
        .await;
    for (key, (partition, _)) in keys.iter().zip(theirs) {
        let ours = topic.try_send(Message::new().key(key)).unwrap();
        assert_eq!(ours.partition(), partition, "{key}");
    }
}

#[tokio::test]
async fn keys_land_where_librdkafka_puts_them_on_request() {
    let bench = Bench::new(7).await;
    let (_producer, topic) = bench.start(|p| p.key_hash(KeyHash::Crc32)).await;
    let input: String = keys().iter().map(|key| format!("{key}:v\n")).collect();
    Process::run(
        bench.kafka.kcat().args(["-P", "-K:", "-t", &bench.topic]),
        input,
    )
    .await
    .success();
    let records = bench.records().await;
    assert_eq!(records.len(), keys().len());
    for record in records {
        let ours = topic.try_send(Message::new().optional_key(record.key.as_deref()));
        assert_eq!(Some(ours.unwrap().partition()), record.partition);
    }
}

#[tokio::test]
async fn java_reads_null_empty_and_repeated_fields_as_sent() {
    let bench = Bench::new(1).await;
    let (producer, topic) = bench.start(patient).await;
    let headers = [
        Header::new("a", "1"),
        Header::null("b"),
        Header::new("a", ""),
    ];
    let options = [None, Some(&b""[..]), Some(b"x")];
    let pairs = options
        .iter()
        .flat_map(|key| options.map(|value| (*key, value)));
    // Falling, so that the deltas are negative.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let sent: Vec<_> = pairs.zip((0..).map(|n| now - n * 1000)).collect();
    for ((key, value), time) in &sent {
        let message = Message::new().optional_key(*key).optional_value(*value);
        topic
            .send(message.headers(&headers).timestamp(*time))
            .await
            .unwrap();
    }
    flush(&producer).await;
    let records = bench.records().await;
    let read = records
        .iter()
        .map(|r| ((r.key.as_deref(), r.value.as_deref()), r.timestamp.unwrap()));
    assert!(read.eq(sent));
    let expected = headers.map(|h| (h.name().into_owned(), h.value().map(<[u8]>::to_vec)));
    assert!(records.iter().all(|record| record.headers == expected));
}

#[tokio::test]
async fn java_and_librdkafka_read_every_codec_at_every_size() {
    let mut random = fastrand::Rng::with_seed(2);
    let noise: String = (0..200_000).map(|_| random.alphanumeric()).collect();
    // The last has blocks that shrink and blocks that LZ4 must store.
    let values = [
        "ten bytes.".into(),
        "0123456789".repeat(6500),
        "ab".repeat(350_000) + &noise,
    ];
    let codecs = [
        Compression::Gzip,
        Compression::Snappy,
        Compression::Lz4,
        Compression::Zstd,
    ];
    let bench = Bench::new(codecs.len()).await;
    for (codec, partition) in codecs.into_iter().zip(0..) {
        let (_producer, topic) = bench.start(|p| p.compression(codec)).await;
        for value in &values {
            let receipt = topic
                .send(Message::new().partition(partition).value(value))
                .await;
            within(PATIENCE, receipt.unwrap()).await.unwrap();
        }
    }
    let requests = bench.kafka.proxy().requests(&bench.id, ApiKey::Produce);
    assert!(
        requests
            .iter()
            .all(|request| request.request_bytes < 300_000)
    );

    let expected: BTreeMap<_, _> = (0..4)
        .flat_map(|p| (0..3).map(move |o| (p, o)))
        .zip(values.iter().map(String::as_str).cycle())
        .collect();
    let records = bench.records().await;
    let java: BTreeMap<_, _> = records
        .iter()
        .map(|r| ((r.partition.unwrap(), r.offset), r.text()))
        .collect();
    assert!(java == expected);
    let arguments = [
        "-C",
        "-e",
        "-q",
        "-X",
        "check.crcs=true",
        "-f",
        "%p %o %s\n",
        "-t",
        &bench.topic,
    ];
    let output = Process::run(bench.kafka.kcat().args(arguments), "")
        .await
        .success();
    let lines = output
        .lines()
        .map(|line| line.splitn(3, ' ').collect::<Vec<_>>());
    let kcat: BTreeMap<_, _> = lines
        .map(|f| ((f[0].parse().unwrap(), f[1].parse().unwrap()), f[2]))
        .collect();
    assert!(kcat == expected);
}
