use super::*;
use crate::protocol::record::batch_at;

fn partition(topic: &str) -> TopicPartition {
    TopicPartition::new(topic, 0)
}

fn open(topics: &[&str]) -> Plain {
    let start = |topic: &&str| (partition(topic), Some(Checkpoint::new(5)));
    Plain::new(topics.iter().map(start).collect(), true).unwrap()
}

fn watermarks(plain: &mut Plain, times: &[(&str, i64, Activity)]) -> Vec<i64> {
    for &(topic, watermark, activity) in times {
        let time = TimeProgress {
            watermark,
            activity,
        };
        let idle_at = (activity == Activity::Idle).then_some(5);
        plain.push(&partition(topic), Arrival::Time(time, idle_at));
    }
    std::iter::from_fn(|| plain.next_watermark()).collect()
}

fn push(plain: &mut Plain, topic: &str, first_offset: i64, times: &[i64]) {
    let batch = batch_at(&partition(topic), first_offset, times);
    plain.push(&partition(topic), Arrival::Records(batch));
}

/// `a1` is a record of topic `a` at time 1.
fn drain(plain: &mut Plain, lagging: &[&str]) -> String {
    let has_lag = |partition: &TopicPartition| lagging.contains(&partition.topic());
    let batches = std::iter::from_fn(|| plain.next_records(&has_lag));
    let words = batches.flat_map(|batch| {
        let topic = batch.partition().topic();
        Vec::from_iter(
            batch
                .iter()
                .map(|record| format!("{topic}{}", record.timestamp())),
        )
    });
    Vec::from_iter(words).join(" ")
}

#[test]
fn a_tasks_time_is_its_slowest_partitions_and_is_saved_with_the_offsets() {
    let mut plain = open(&["a", "b"]);
    assert_eq!(
        watermarks(&mut plain, &[("a", 30, Activity::Active)]),
        [] as [i64; 0]
    );
    assert_eq!(watermarks(&mut plain, &[("b", 10, Activity::Active)]), [10]);
    assert_eq!(
        watermarks(&mut plain, &[("b", 10, Activity::Idle)]),
        [] as [i64; 0]
    );
    assert_eq!(plain.begin_check(), [partition("b")]);
    plain.handle_ends(&[(partition("b"), 5)].into());
    assert_eq!(watermarks(&mut plain, &[]), [30]);

    let saved = plain.checkpoints(true);
    let texts = Vec::from_iter(saved.iter().map(|(_, at)| at.metadata()));
    assert_eq!(texts, ["t1:30:30", "t1:10:30"]);
    let saved = saved.into_iter().map(|(p, at)| (p, Some(at)));
    let mut restored = Plain::new(saved.collect(), true).unwrap();
    assert_eq!(restored.checkpoints(true)[1].1.metadata(), "t1:10:30");
    assert_eq!(
        watermarks(&mut restored, &[("b", 20, Activity::Active)]),
        [30]
    );
    let ends = ["a", "b"].map(|topic| (topic, END_OF_TIME, Activity::Done));
    assert_eq!(watermarks(&mut restored, &ends).last(), Some(&END_OF_TIME));
    for through in [true, false] {
        for (partition, at) in restored.checkpoints(through) {
            let saved = SavedTime::read(&partition, Some(&at)).unwrap();
            assert_eq!(saved.task == END_OF_TIME, through);
        }
    }
}

#[test]
fn an_unfinished_end_is_restored_as_the_end_and_saved_as_done_only_once_it_is_given() {
    let mut plain = open(&["a"]);
    let times = [
        ("a", 7, Activity::Active),
        ("a", END_OF_TIME, Activity::Done),
    ];
    assert_eq!(watermarks(&mut plain, &times), [7, END_OF_TIME]);
    let saved = plain.checkpoints(false);
    let committed = saved.iter().cloned().map(|(p, at)| (p, Some(at)));
    let mut restored = Plain::new(committed.collect(), true).unwrap();
    assert!(restored.has_met_end());
    assert_eq!(restored.checkpoints(true), saved);
    assert_eq!(watermarks(&mut restored, &[]), [END_OF_TIME]);
    assert_eq!(restored.checkpoints(true), plain.checkpoints(true));
}

#[test]
fn records_come_in_time_order_and_wait_for_a_partition_with_lag() {
    let mut plain = open(&["b", "a"]);
    push(&mut plain, "a", 5, &[1, 2, 5, 9]);
    assert_eq!(drain(&mut plain, &["b"]), "");
    assert_eq!(plain.awaited(), Some(&partition("b")));
    push(&mut plain, "b", 5, &[2, 3, 4]);
    assert_eq!(drain(&mut plain, &["b"]), "a1 b2 a2 b3 b4");
    let offsets = Vec::from_iter(plain.checkpoints(true).iter().map(|(_, at)| at.offset()));
    assert_eq!(offsets, [8, 7]);

    // Whatever is still to come of `b` is past its watermark.
    watermarks(&mut plain, &[("b", 6, Activity::Active)]);
    assert_eq!(drain(&mut plain, &["b"]), "a5");
    assert_eq!(drain(&mut plain, &[]), "a9");
}

#[test]
fn records_that_are_put_back_come_again_and_are_not_in_the_checkpoint() {
    let mut plain = open(&["a"]);
    push(&mut plain, "a", 5, &[1, 2, 3]);
    let batch = plain.next_records(&|_| false).unwrap();
    plain.put_back(batch, 1);
    assert_eq!(plain.checkpoints(true)[0].1.offset(), 6);
    assert_eq!(drain(&mut plain, &[]), "a2 a3");
}

#[test]
fn foreign_metadata_starts_time_afresh_and_a_newer_format_is_refused() {
    let read = |metadata| {
        SavedTime::read(
            &partition("a"),
            Some(&Checkpoint::new(1).with_metadata(metadata)),
        )
    };
    assert_eq!(
        read("t1:-5:7").unwrap(),
        SavedTime {
            partition: -5,
            task: 7
        }
    );
    for foreign in ["", "t", "t1", "t1:x:y", "test:1:2", "t9"] {
        assert_eq!(read(foreign).unwrap(), SavedTime::NONE, "{foreign}");
    }
    assert_eq!(read("t2:1").unwrap_err().kind(), ErrorKind::Corrupt);
}
