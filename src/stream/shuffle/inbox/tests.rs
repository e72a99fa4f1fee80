use super::*;
use crate::read::time::Activity::{self, Active, Done, Idle};
use crate::stream::shuffle::marker::{self, Header, LaneState, News};
use crate::stream::shuffle::outbox::{Outbox, Promise};
use crate::unstable::shuffle::{Entry, batch_of};

pub const LAYOUT: Layout = Layout {
    partitions: 1,
    lanes: 0,
    run: 0,
};

fn value(frame: Frame<'_>) -> Vec<u8> {
    let mut value = Vec::new();
    frame.encode(&mut value);
    value
}

pub fn data(timestamp: i64) -> Entry {
    let (timestamp, payload) = (Some(timestamp), b"payload");
    (value(Frame::Record { timestamp, payload }), None)
}

pub fn mark_of(run: u64, lanes: u32, lane: u32, watermark: i64, activity: Activity) -> Entry {
    let (header, state) = (
        Header {
            run,
            lanes,
            partitions: 1,
        },
        LaneState::of(activity),
    );
    let (value, header) = marker::encode(
        header,
        &[News {
            lane,
            watermark,
            state,
        }],
    );
    (value, Some(header))
}

fn mark(lane: u32, watermark: i64) -> Entry {
    mark_of(0, 2, lane, watermark, Active)
}

fn open(committed: Option<&Checkpoint>) -> Inbox {
    Inbox::new(TopicPartition::new("s", 0), LAYOUT, committed).unwrap()
}

/// `5` is a record, `5!` a late one, and `w5` a watermark.
pub fn describe(step: Portion) -> Vec<String> {
    match step {
        Portion::Records(batch) => batch
            .iter()
            .map(|record| {
                format!(
                    "{}{}",
                    record.event_time(),
                    if record.is_late() { "!" } else { "" }
                )
            })
            .collect(),
        Portion::Watermark(END_OF_TIME) => vec!["end".into()],
        Portion::Watermark(watermark) => vec![format!("w{watermark}")],
        Portion::NewRun(run) => vec![format!("run{run}")],
    }
}

fn drain(inbox: &mut Inbox) -> String {
    let steps = std::iter::from_fn(|| inbox.next_step().unwrap());
    Vec::from_iter(steps.flat_map(describe)).join(" ")
}

fn read(inbox: &mut Inbox, first_offset: i64, entries: &[Entry]) -> String {
    inbox.push(batch_of(first_offset, entries));
    drain(inbox)
}

#[test]
fn records_and_watermarks_keep_their_order_within_a_batch() {
    let log = [
        data(1),
        mark(0, 5),
        data(2),
        mark(1, 7),
        data(5),
        data(6),
        mark(0, 9),
    ];
    assert_eq!(read(&mut open(None), 0, &log), "1 2 w5 5! 6 w7");
}

#[test]
fn a_record_with_no_event_time_takes_kafkas() {
    let (timestamp, payload) = (None, b"");
    let untimed = (value(Frame::Record { timestamp, payload }), None);
    assert_eq!(read(&mut open(None), 40, &[untimed]), "40");
}

#[test]
fn a_checkpoint_covers_what_was_returned_and_not_what_is_queued() {
    let log = [
        mark(0, END_OF_TIME),
        mark(1, 5),
        data(6),
        mark(1, END_OF_TIME),
    ];
    let mut inbox = open(None);
    inbox.push(batch_of(0, &log));
    inbox.advance(6);
    assert_eq!(inbox.checkpoint(), None);
    inbox.next_step().unwrap();
    inbox.next_step().unwrap();
    let midway = inbox.checkpoint().unwrap();
    assert_eq!(midway.offset(), 3);
    assert!(!inbox.is_done() && !Inbox::is_done_at(LAYOUT, &midway));

    assert_eq!(drain(&mut inbox), "end");
    let last = inbox.checkpoint().unwrap();
    assert!(inbox.is_done() && Inbox::is_done_at(LAYOUT, &last) && last.offset() == 6);
    assert!(!Inbox::is_done_at(Layout { run: 1, ..LAYOUT }, &last));

    assert_eq!(read(&mut open(Some(&midway)), 3, &log[3..]), "w5 end");
}

#[test]
fn a_checkpoint_says_done_only_once_some_reader_is_through_with_the_end() {
    let is_done = |inbox: &Inbox| Inbox::is_done_at(LAYOUT, &inbox.checkpoint().unwrap());
    let end_of = |run| [mark_of(run, 1, 0, END_OF_TIME, Done)];
    let mut first = open(None);
    assert_eq!(read(&mut first, 0, &end_of(0)), "end");

    let mut second = open(first.checkpoint_with(false).as_ref());
    assert!(!is_done(&second));
    second.handle_ends(&Ends::default());
    assert!(!is_done(&second));
    assert_eq!(drain(&mut second), "end");
    assert!(is_done(&second));

    let mut third = open(second.checkpoint().as_ref());
    assert!(is_done(&third));
    assert_eq!(drain(&mut third), "end");
    third.push(batch_of(1, &end_of(1)));
    assert_eq!(describe(third.next_step().unwrap().unwrap()), ["run1"]);
    assert!(!is_done(&third));
    assert_eq!(drain(&mut third), "end");
    assert!(is_done(&third));
}

#[test]
fn the_highest_watermark_of_any_lane_comes_before_the_end_and_is_saved_until_then() {
    let news = [
        (0, 9, Active),
        (0, END_OF_TIME, Done),
        (1, END_OF_TIME, Done),
    ];
    let log = news.map(|(lane, time, activity)| mark_of(0, 2, lane, time, activity));
    let mut inbox = open(None);
    assert_eq!(read(&mut inbox, 0, &log), "w9 end");
    let unfinished = inbox.checkpoint_with(false).unwrap();
    assert_eq!(drain(&mut open(Some(&unfinished))), "w9 end");
    assert_eq!(drain(&mut open(inbox.checkpoint().as_ref())), "end");

    let moment_before = format!(";{};", END_OF_TIME - 1);
    let older = unfinished.metadata().replace(";9;", &moment_before);
    assert_eq!(
        drain(&mut open(Some(&unfinished.with_metadata(older)))),
        "end"
    );
}

#[test]
fn an_offset_without_its_state_is_rebuilt_from_the_markers_before_it() {
    let log = [
        mark(0, END_OF_TIME),
        mark(1, 2),
        mark(1, 5),
        data(6),
        data(4),
        mark(1, 8),
    ];
    let bare = Checkpoint::new(4);
    let mut inbox = open(Some(&bare));
    assert!(inbox.is_rescanning());
    assert_eq!(read(&mut inbox, 0, &log[..2]), "");
    assert_eq!(inbox.checkpoint(), Some(bare));
    assert_eq!(read(&mut inbox, 2, &log[2..]), "w5 4! w8");

    // Transaction markers may be all that lies between the last record and the checkpoint.
    let mut inbox = open(Some(&Checkpoint::new(8)));
    assert_eq!(read(&mut inbox, 0, &log), "");
    inbox.advance(8);
    assert_eq!(drain(&mut inbox), "w8");
}

#[test]
fn a_new_run_is_announced_and_its_records_are_not_late() {
    let log = [
        mark_of(0, 1, 0, END_OF_TIME, Done),
        mark_of(1, 1, 0, 3, Active),
        data(4),
    ];
    assert_eq!(read(&mut open(None), 0, &log), "end run1 w3 4");
}

#[test]
fn a_faulty_record_stops_the_partition_at_its_offset_until_it_is_skipped() {
    let newer = (mark(0, 1).0, Some(vec![3]));
    for (entry, fault) in [
        ((b"{}".to_vec(), None), "unknown frame version 123"),
        (newer, "unknown marker version 3"),
        (mark(2, 1), "lane 2"),
    ] {
        let mut inbox = open(None);
        inbox.push(batch_of(7, &[data(1), entry, data(2)]));
        inbox.next_step().unwrap();
        for _ in 0..2 {
            let error = inbox.next_step().unwrap_err();
            assert_eq!(error.offset(), Some(8));
            let message = error.to_string();
            assert!(message.contains("offset 8 of s-0"));
            assert!(message.contains(fault), "{message}");
        }
        assert_eq!(inbox.checkpoint().unwrap().offset(), 8);
        inbox.skip();
        assert_eq!(drain(&mut inbox), "2");
    }
}

/// Lanes write on-time records, markers and repeats of markers in a random interleaving. The reader
/// gets random batches, and restarts at random with and without its saved state.
#[test]
fn no_on_time_record_is_ever_delivered_behind_a_watermark() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (log, written) = random_log(&mut rng);
        let (mut inbox, mut next) = (open(None), 0);
        let (mut watermark, mut last_real, mut read) = (NO_WATERMARK, NO_WATERMARK, Vec::new());
        while !inbox.is_done() {
            match inbox.next_step().unwrap() {
                Some(Portion::Records(batch)) => {
                    for record in batch.iter() {
                        assert!(
                            record.event_time() > watermark && !record.is_late(),
                            "seed {seed}"
                        );
                        read.push(record.event_time());
                    }
                }
                Some(Portion::Watermark(new)) => {
                    assert!(new >= watermark, "seed {seed}");
                    watermark = new;
                    if new != END_OF_TIME {
                        last_real = new;
                    }
                }
                Some(Portion::NewRun(_)) => panic!("there is one run"),
                None => {
                    let end = rng.usize(next + 1..=log.len().min(next + 9));
                    inbox.push(batch_of(next as i64, &log[next..end]));
                    next = end;
                }
            }
            if let Some(mut saved) = inbox.checkpoint().filter(|_| rng.u8(..20) == 0) {
                if rng.u8(..4) == 0 {
                    // Markers that are read again give the last real watermark again, even after the end.
                    watermark = last_real;
                    saved = saved.with_metadata("");
                }
                inbox = open(Some(&saved));
                next = if inbox.is_rescanning() {
                    0
                } else {
                    saved.offset() as usize
                };
            }
        }
        assert_eq!(read, written, "seed {seed}");
    }
}

/// A partition's log, and the times of its records.
pub fn random_log(rng: &mut fastrand::Rng) -> (Vec<Entry>, Vec<i64>) {
    let count = rng.u32(1..5);
    let open = |id, saved| {
        let header = Header {
            run: 0,
            lanes: count,
            partitions: 1,
        };
        let mut outbox = Outbox::new(header, false);
        outbox.open(id, saved, Default::default());
        outbox
    };
    let mut lanes = Vec::from_iter((0..count).map(|id| (id, open(id, Promise::NOTHING))));
    let (mut log, mut times, mut highest) = (Vec::new(), Vec::new(), 0);
    while !lanes.is_empty() {
        let index = rng.usize(..lanes.len());
        let (id, outbox) = &mut lanes[index];
        let before = outbox.promise(*id);
        // Idleness gives up the lane's hold on time, so it wakes in the present.
        let now = if before.activity == Idle {
            highest
        } else {
            before.watermark.max(0)
        };
        let mut record = None;
        match rng.u8(..40) {
            0 => outbox.update(*id, now, LaneState::of(Done)),
            1..4 => outbox.update(*id, before.watermark, LaneState::of(Idle)),
            4..6 => *outbox = open(*id, before),
            6..20 => outbox.update(*id, now + rng.i64(0..10), LaneState::of(Active)),
            _ => {
                outbox.update(*id, now, LaneState::of(Active));
                record = Some(now + rng.i64(1..20));
            }
        }
        let Promise {
            watermark,
            activity,
        } = outbox.promise(*id);
        outbox.announce();
        while let Some(owed) = outbox.owed() {
            log.push((owed.value.clone(), Some(owed.header.clone())));
            outbox.paid();
        }
        log.extend(record.map(data));
        times.extend(record);
        match activity {
            Done => drop(lanes.remove(index)),
            _ => highest = highest.max(watermark),
        }
    }
    (log, times)
}
