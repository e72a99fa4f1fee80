//! Starting a job that has been changed.

use handover::stream::{Inner, Job, Left, Outer, Text, Windows};
use handover::{ErrorKind, Isolation};
use protocol_tests::{PATIENCE, kafka};

use crate::running::times;
use crate::support::{Bed, ms, records, sorted};

#[tokio::test]
async fn a_job_that_does_not_fit_is_refused_with_the_difference_and_steps_can_come_and_go() {
    let bed = Bed::new(1).await;
    let graph = |job: Job, steps: &[(&str, u64)]| {
        let keyed = times(&job, &bed.input).key_by("keys", |_| 0);
        for &(name, size) in steps {
            let (counts, name) = (
                keyed
                    .clone()
                    .window(name, Windows::tumbling(ms(size)))
                    .count(),
                name.to_owned(),
            );
            counts
                .map(move |window| format!("{name} {} at {}", window.value, window.start))
                .sink(&bed.output, Text);
        }
        job
    };
    let mut first = graph(bed.job(), &[("a", 10)])
        .start(&bed.client)
        .await
        .unwrap();
    bed.write(0, [1, 11, 12]).await;
    bed.run_until(&mut first, 1).await;
    first.close(PATIENCE).await.unwrap();

    let text_keys = bed.job();
    drop(
        times(&text_keys, &bed.input)
            .key_by("keys", i64::to_string)
            .window("a", Windows::tumbling(ms(10)))
            .count(),
    );
    for (job, words) in [
        (
            graph(bed.job(), &[("a", 20)]),
            [
                "step a was `window: tumbling 10 ms",
                "is now `window: tumbling 20 ms",
            ],
        ),
        (
            graph(bed.job().partitions(3), &[("a", 10)]),
            ["partitions was `2`", "is now `3`"],
        ),
        (graph(bed.job(), &[("b", 10)]), ["is gone", "`Job::retire`"]),
        (
            text_keys,
            ["shuffle keys was `keys i32", "is now `keys string"],
        ),
    ] {
        let error = job.start(&bed.client).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(
            words.iter().all(|word| error.to_string().contains(word)),
            "{error}"
        );
    }

    // The new step comes first in the graph, and the old one keeps its open window.
    let mut grown = graph(bed.job(), &[("b", 10), ("a", 10)])
        .start(&bed.client)
        .await
        .unwrap();
    bed.write(0, [13, 21]).await;
    assert_eq!(
        sorted(bed.run_until(&mut grown, 3).await),
        ["a 1 at 0", "a 3 at 10", "b 1 at 10"]
    );
    grown.close(PATIENCE).await.unwrap();

    let mut shrunk = graph(bed.job().retire("a"), &[("b", 10)])
        .start(&bed.client)
        .await
        .unwrap();
    bed.write(0, [30]).await;
    assert_eq!(bed.run_until(&mut shrunk, 4).await[3], "b 1 at 20");
    shrunk.close(PATIENCE).await.unwrap();
    let error = graph(bed.job(), &[("a", 10), ("b", 10)])
        .start(&bed.client)
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("step a has been retired"),
        "{error}"
    );
}

/// These words are stored, so a release that changed them would refuse every running job.
#[tokio::test]
async fn the_outline_keeps_its_words() {
    let bed = Bed::new(1).await;
    let job = bed.job();
    let keyed = times(&job, &bed.input).key_by("keys", |_| 0);
    let hopping = Windows::hopping(ms(4), ms(2)).allowed_lateness(ms(1));
    let sums = keyed
        .clone()
        .in_arrival_order()
        .window("a", hopping)
        .updates()
        .aggregate(String::new, |_, _| {});
    let table = sums.map(|window| (window.key, Some(true))).table("b");
    drop(
        keyed
            .clone()
            .window("c", Windows::sessions(ms(3)))
            .reduce(|a, _| a),
    );
    drop(
        keyed
            .clone()
            .deduplicate("d", ms(3))
            .interval_join("e", Outer, keyed.clone(), -1..=1),
    );
    drop(
        keyed
            .clone()
            .window_join("f", Inner, keyed.clone(), Windows::tumbling(ms(5))),
    );
    drop(
        keyed
            .clone()
            .join_table("g", Left, keyed.clone().count("h").join("i", Inner, table)),
    );
    drop(keyed.process::<f64, ()>("j", |_, _, _| Ok(())));
    job.start(&bed.client).await.unwrap();

    let topic = format!("{}-outline", bed.name);
    assert_eq!(
        kafka()
            .await
            .end_offsets(&topic, Isolation::ReadCommitted)
            .await,
        [1]
    );
    let value = records(&topic).await.remove(0).value.unwrap();
    let (mut rest, mut text) = (&value[9..value.len() - 4], String::new());
    for end in [": ", "\n"].into_iter().cycle() {
        let Some((length, more)) = rest.split_first_chunk() else {
            break;
        };
        let words;
        (words, rest) = more.split_at(u32::from_be_bytes(*length) as usize);
        text += str::from_utf8(words).unwrap();
        text += end;
    }
    let text = text.replace(&bed.input, "TOPIC");
    assert_eq!(text, include_str!("outline.txt"), "\n{text}");
}
