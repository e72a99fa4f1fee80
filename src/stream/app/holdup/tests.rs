use super::HoldupCause::*;
use super::*;
use crate::read::time::Activity::{Active, Done, Idle};

/// A partition of ten offsets, with so many left to read.
fn input(number: i32, lag: i64, watermark: Option<i64>, activity: Activity) -> InputProgress {
    InputProgress {
        partition: TopicPartition::new("in", number),
        lane: Some(number.cast_unsigned()),
        member: None,
        committed: Some(10 - lag),
        start: 0,
        end: 10,
        has_open_transaction: false,
        watermark,
        activity,
        waiting_for: Vec::new(),
    }
}

const TIMED: Setting<'_> = Setting {
    job: "j",
    missing: &[],
    reads_own_shuffles: false,
    has_event_time: true,
};

/// Each cause and its lane, apart from that no copy runs.
fn causes(setting: &Setting<'_>, inputs: &[InputProgress]) -> Vec<(HoldupCause, Option<u32>)> {
    let stage = StageDescription {
        group: "g".into(),
        kind: StageKind::Sources,
        state: None,
        members: Vec::new(),
        inputs: inputs.to_vec(),
    };
    let found = holdups(&stage, setting)
        .into_iter()
        .filter(|it| it.cause != NotRunning);
    found.map(|holdup| (holdup.cause, holdup.lane)).collect()
}

#[test]
fn only_the_slowest_partition_is_blamed_and_for_the_right_reason() {
    let slow = input(1, 0, Some(5), Active);
    let changed = |change: fn(&mut InputProgress)| {
        let mut input = slow.clone();
        change(&mut input);
        input
    };
    for (second, cause, lane) in [
        (slow.clone(), QuietPartition, 1),
        (input(1, 0, None, Active), QuietPartition, 1),
        (input(1, 3, Some(5), Active), Behind, 1),
        (input(1, 3, Some(5), Idle), Behind, 1),
        (input(1, 0, Some(5), Idle), Behind, 0),
        (input(1, 0, Some(i64::MAX), Done), Behind, 0),
        (
            changed(|it| (it.start, it.watermark) = (10, None)),
            EmptyPartition,
            1,
        ),
        (
            changed(|it| it.has_open_transaction = true),
            OpenTransaction,
            1,
        ),
        (changed(|it| it.waiting_for = vec![7, 8]), SilentLane, 7),
        (changed(|it| (it.start, it.end) = (20, 30)), LostInput, 1),
    ] {
        let inputs = [input(0, 4, Some(9), Active), second];
        assert_eq!(causes(&TIMED, &inputs), [(cause, Some(lane))], "{inputs:?}");
    }
}

#[test]
fn input_that_has_stopped_or_ended_is_told_apart() {
    let idle = [input(0, 0, Some(5), Idle), input(1, 0, None, Idle)];
    assert_eq!(causes(&TIMED, &idle), [(AllIdle, None)]);
    let ended = |lag| {
        [
            input(0, 0, Some(i64::MAX), Done),
            input(1, lag, Some(i64::MAX), Done),
        ]
    };
    assert_eq!(causes(&TIMED, &ended(0)), []);
    assert_eq!(causes(&TIMED, &ended(2)), [(UnreadInput, Some(1))]);
    let gone = Setting {
        missing: &["in".into()],
        ..TIMED
    };
    assert_eq!(causes(&gone, &[]), [(LostInput, None)]);
}

#[test]
fn a_quiet_partition_is_no_fault_without_event_time_or_in_the_jobs_own_shuffle() {
    let inputs = [input(0, 0, Some(5), Active), input(1, 2, Some(5), Active)];
    for (has_event_time, reads_own_shuffles) in [(false, false), (true, true)] {
        let setting = Setting {
            has_event_time,
            reads_own_shuffles,
            ..TIMED
        };
        assert_eq!(causes(&setting, &inputs), [(Behind, Some(1))]);
    }
}
