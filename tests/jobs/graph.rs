use std::time::Duration;

use handover::ErrorKind;
use handover::stream::{BadRecords, Inner, Job, Keyed, Outer, TestDriver, Text, Windows};

use crate::bench::{ms, out};

fn keyed<'j>(job: &'j Job, topic: &str, name: &str) -> Keyed<'j, String, String> {
    job.source(topic, Text)
        .kafka_time(ms(5))
        .key_by(name, String::clone)
}

#[test]
fn a_graph_is_text_and_mermaid_and_names_stay_text() {
    let job = Job::new("test");
    let joined = keyed(&job, "a\"]-->x\n", "left").interval_join(
        "j",
        Inner,
        keyed(&job, "b", "right"),
        -1..=2,
    );
    out(joined.window("w", Windows::tumbling(ms(10))).count());
    let text = r#"1. source a\"]-->x\n: Kafka time, disorder 5 ms
2. key_by left <- 1
3. source b: Kafka time, disorder 5 ms
4. key_by right <- 3
5. interval_join j: inner, -1 to 2 ms <- 2, 4
6. window w: tumbling 10 ms, count <- 5
7. sink out <- 6
"#;
    assert_eq!(job.to_string(), text);
    let mermaid = job.mermaid();
    let start = "flowchart TD\n    n1[\"source a#34;#93;--#62;x#10;: Kafka time, disorder 5 ms\"]\n    n2[\"key_by left\"]\n    n1 --> n2\n";
    assert!(
        mermaid.starts_with(start) && mermaid.contains("    n2 --> n5\n    n4 --> n5\n"),
        "{mermaid}"
    );
}

#[test]
fn each_mistake_is_named_when_the_job_starts() {
    fn count(job: &Job, windows: Windows) {
        drop(keyed(job, "in", "k").window("w", windows).count());
    }
    type Mistake = fn(&Job);
    let cases: [(Mistake, &str); 17] = [
        (|_| {}, "has no source"),
        (
            |job| count(job, Windows::tumbling(Duration::from_micros(10))),
            "the length of `w` must be from 1 ms",
        ),
        (
            |job| count(job, Windows::sessions(Duration::MAX)),
            "the length of `w` must be from 1 ms",
        ),
        (
            |job| count(job, Windows::hopping(ms(5), ms(6))),
            "from 1 to 10000 steps long",
        ),
        (
            |job| count(job, Windows::hopping(ms(10_001), ms(1))),
            "from 1 to 10000 steps long",
        ),
        (|job| drop(keyed(job, "in", "../k")), "\"../k\" cannot name"),
        (
            |job| drop(keyed(job, "in", "positions")),
            "`test-positions` would be both",
        ),
        (
            |job| drop((keyed(job, "a", "k"), keyed(job, "b", "k"))),
            "two shuffles are named `k`",
        ),
        (
            |job| drop(keyed(job, "in", "k").count("s").changes().count("s")),
            "two steps are named `s`",
        ),
        (
            |job| drop((keyed(job, "in", "a"), keyed(job, "in", "b"))),
            "clone its stream",
        ),
        (
            |job| job.source("in", Text).sink("in", Text),
            "both a source and a sink",
        ),
        (
            |job| job.source("letters", Text).sink("out", Text),
            "both a source and the dead-letter topic",
        ),
        (
            |job| drop(job.source("in", Text).map(|text| text).kafka_time(ms(0))),
            "straight after its source",
        ),
        (
            |job| drop((keyed(job, "a", "k"), job.source("b", Text))),
            "source `b` has no event time, and source `a` has it",
        ),
        (
            |job| {
                drop(
                    job.source("in", Text)
                        .key_by("k", |_| 0)
                        .window("w", Windows::tumbling(ms(1)))
                        .count(),
                )
            },
            "`window w` needs it",
        ),
        (
            |job| {
                drop(keyed(job, "a", "a").join_table("j", Outer, keyed(job, "b", "b").count("c")))
            },
            "cannot be an outer join",
        ),
        (
            |job| {
                drop(keyed(job, "a", "a").interval_join(
                    "j",
                    Inner,
                    keyed(&Job::new("other"), "b", "b"),
                    0..=1,
                ))
            },
            "belong to two jobs",
        ),
    ];
    for (mistake, words) in cases {
        let job = Job::new("test").bad_records(BadRecords::DeadLetters("letters".into()));
        mistake(&job);
        let error = TestDriver::new(job).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(words),
            "{words}: {error}"
        );
    }
}
