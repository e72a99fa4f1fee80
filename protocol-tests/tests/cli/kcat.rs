//! The same flags and input, given to kcat and to the tool.

use std::collections::BTreeMap;

use crate::*;

async fn kcat(mode: &str, words: &str, input: &[u8]) -> Output {
    let mut kcat = kafka().await.kcat();
    Process::run(kcat.args([mode, "-q"]).args(words.split(' ')), input).await
}

/// Gives how many records each wrote.
async fn produce_alike(flags: &str, input: &[u8]) -> usize {
    let (kafka, mut written) = (kafka().await, Vec::new());
    for is_ours in [true, false] {
        let topic = kafka.topic(1).await;
        let words = format!("-t {topic} {flags}");
        match is_ours {
            true => run(&format!("produce {words}"), input).await.success(),
            false => kcat("-P", &words, input).await.success(),
        };
        let shown = format!("-e -t {topic} -X fetch.wait.max.ms=5 -f %K|%k|%S|%s|%h|END-OF-RECORD");
        written.push(kcat("-C", &shown, b"").await.stdout);
    }
    let [ours, theirs] = [0, 1].map(|n| written[n].escape_ascii().to_string());
    assert!(ours == theirs, "{flags}:\n{ours:.500}\n{theirs:.500}");
    ours.matches("END-OF-RECORD").count()
}

#[tokio::test]
async fn input_as_people_save_it_gives_the_records_that_kcat_gives() {
    let lines = b"\xef\xbb\xbfk:v\r\n\r\n\n\n \n:v\nk:\n:\na:b:c\n\xff\0:\xfe\nlast";
    for (flags, records) in [
        ("-p -1", 9),
        ("-Z", 9),
        ("-K :", 9),
        ("-K : -Z", 9),
        ("-K : -Z -k fixed", 9),
        ("-k fixed -H a=1 -H b", 9),
        ("-c 3", 3),
        (r"-D \x0d\n -K :", 2),
        ("-D :", 8),
    ] {
        assert_eq!(produce_alike(flags, lines).await, records, "{flags}");
    }
    let overlapping = b"a;;;b::1;;;;c:::2;;\n;;;";
    assert_eq!(produce_alike("-D ;; -K ::", overlapping).await, 5);
}

#[tokio::test]
async fn long_records_and_delimiters_across_reads_are_cut_as_kcat_cuts_them() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut input = vec![b'x'; 700_000];
    input.extend((0..600_000).map(|_| b"aab"[random.usize(..3)]));
    let records = produce_alike("-D abaab -K bb", &input).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, input).unwrap();
    let flags = format!("-D abaab -K bb -l {}", file.path().display());
    assert!(records > 10_000 && produce_alike(&flags, b"").await == records);
}

#[tokio::test]
async fn files_are_sent_whole_or_by_lines_as_kcat_sends_them() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("a", &b"k:1\n\nk:2\n"[..]),
        ("empty", b""),
        ("b", b"\0\xff"),
    ];
    let [a, empty, b] = files.map(|(name, bytes)| {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path.display().to_string()
    });
    let whole = format!("-k key {a} {empty} {b}");
    assert_eq!(produce_alike(&whole, b"unread").await, 2);
    assert_eq!(produce_alike(&format!("-l -K : {a}"), b"unread").await, 2);

    // Here kcat sends the rest and exits 0.
    let topic = kafka().await.topic(1).await;
    for unreadable in [format!("{b}.missing"), folder.path().display().to_string()] {
        let output = run(&format!("produce -t {topic} {a} {unreadable}"), "").await;
        assert_fails(&output, 2, &[&unreadable]);
    }
    assert_eq!(kafka().await.end_offsets(&topic, ReadCommitted).await, [0]);
    std::fs::write(&b, vec![0; 2_000_000]).unwrap();
    let output = run(&format!("produce -t {topic} {a} {empty} {b}"), "").await;
    let (refused, skipped) = (format!("file `{b}`:"), format!("`{empty}` is empty"));
    assert_fails(&output, 1, &[&refused, &skipped, "1 of 2 records"]);
}

#[tokio::test]
async fn delimiters_and_sizes_are_printed_as_kcat_prints_them() {
    let topic = kafka().await.topic(1).await;
    let input = b"k:v\n:\nbare\nk:\xff\0\n";
    let words = format!("-t {topic} -K : -Z");
    kcat("-P", &words, input).await.success();
    for flags in [
        "-u -p -1",
        r"-K \t",
        r"-K => -D \x1e\n -Z",
        "-f %R%s",
        "-f %k -K : -D ;",
    ] {
        let words = format!("-e -t {topic} {flags}");
        let ours = run(&format!("consume {words}"), "").await;
        ours.success();
        assert_eq!(ours.stdout, kcat("-C", &words, b"").await.stdout, "{flags}");
    }
    let json = text(&format!("consume -e -t {topic} -o 3 -J --base64 -D ;")).await;
    let json: BTreeMap<String, Value> =
        serde_json::from_str(json.strip_suffix(';').unwrap()).unwrap();
    assert_eq!([&json["key"], &json["payload"]], ["aw==", "/wA="]);
}

#[tokio::test]
async fn stored_offsets_are_taken_over_from_kcat_and_handed_back() {
    let (topic, group) = (numbers(1, 6).await, unique("stored"));
    let words =
        format!("-t {topic} -o stored -X group.id={group} -X auto.offset.reset=earliest -f %s");
    assert_eq!(text(&format!("consume {words} -c 1")).await, "0");
    assert_eq!(
        kcat("-C", &format!("{words} -c 2"), b"").await.success(),
        "12"
    );
    assert_eq!(text(&format!("consume {words} -p 0 -c 1")).await, "3");
    assert_eq!(text(&format!("consume {words} -G {group} -c 1")).await, "4");
    assert_eq!(kcat("-C", &format!("{words} -e"), b"").await.success(), "5");

    let fresh =
        format!("consume -e -t {topic} -o stored -X group.id={group}-2 -X auto.offset.reset");
    assert_eq!(text(&format!("{fresh}=latest")).await, "");
    assert_fails(
        &run(&format!("{fresh}=none"), "").await,
        1,
        &["auto.offset.reset"],
    );
}

#[tokio::test]
async fn stored_offsets_of_a_group_with_members_are_read_and_left_alone() {
    let (kafka, topic, group) = (kafka().await, numbers(1, 3).await, unique("stored"));
    let other = numbers(1, 1).await;
    text(&format!("consume -t {topic} -G {group} -c 1")).await;
    let member = Process::spawn(&tool(&format!("consume -t {other} -G {group}")).await);
    member.line_with("0").await;
    let output = run(
        &format!("consume -e -t {topic} -o stored -X group.id={group}"),
        "",
    )
    .await;
    assert_eq!(output.success(), "1\n2\n");
    assert!(output.stderr.contains("has members"), "{}", output.stderr);
    assert_eq!(kafka.committed(&group, &topic).await[&0].0, 1);
}
