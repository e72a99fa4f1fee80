use super::*;

const ME: u64 = 1;

fn rules(member: &str, drift: i64) -> Rules {
    Rules {
        member: member.into(),
        drift,
        report_interval: Duration::from_secs(1),
        peer_timeout: Duration::from_secs(10),
        expected_members: 1,
    }
}

fn report(member: &str, incarnation: u64, standing: Standing) -> Report {
    Report {
        member: member.into(),
        incarnation,
        standing,
    }
}

fn at(watermark: i64) -> Standing {
    Standing::Active(watermark, None)
}

fn echo(peers: &mut Peers, appended: i64, now: Instant) {
    peers.handle_report(report("me", ME, at(0)), appended, now);
}

fn joined(rules: Rules) -> (Peers, Instant) {
    let now = Instant::now();
    let mut peers = Peers::new(rules, ME, now);
    echo(&mut peers, 0, now);
    (peers, now)
}

fn poll_report(peers: &mut Peers, local: &Standing, now: Instant) -> Option<Report> {
    peers
        .is_due(local, now)
        .then(|| peers.report(local.clone(), now))
}

fn slowest(peers: &mut Peers, now: Instant) -> Option<i64> {
    peers.view(now).slowest?.1.watermark()
}

#[test]
fn only_active_peers_count_and_never_our_own_echo() {
    let (mut peers, now) = joined(rules("me", 80));
    peers.handle_report(report("a", 2, Standing::Joining), 0, now);
    peers.handle_report(report("b", 3, Standing::Idle), 0, now);
    assert_eq!(slowest(&mut peers, now), None);
    peers.handle_report(report("c", 4, at(50)), 0, now);
    assert_eq!(slowest(&mut peers, now), Some(50));
    peers.handle_report(report("c", 4, Standing::Left), 0, now);
    assert_eq!((slowest(&mut peers, now), peers.view(now).peers), (None, 2));
}

#[test]
fn a_dead_peer_expires_by_the_brokers_clock() {
    let (mut peers, now) = joined(rules("me", 80));
    peers.handle_report(report("dead", 2, at(5)), 1_000, now);
    echo(&mut peers, 11_000, now);
    assert_eq!(slowest(&mut peers, now), Some(5));
    echo(&mut peers, 11_001, now);
    assert_eq!(slowest(&mut peers, now), None);
}

#[test]
fn a_restarted_member_replaces_its_former_self_unless_that_lives_on() {
    let (mut peers, now) = joined(rules("me", 80));
    peers.handle_report(report("a", 2, at(5)), 0, now);
    peers.handle_report(report("a", 3, Standing::Joining), 0, now);
    peers.handle_report(report("a", 3, at(70)), 0, now);
    assert_eq!(slowest(&mut peers, now), Some(70));
    peers.handle_report(report("a", 2, at(6)), 0, now);
    assert_eq!(slowest(&mut peers, now), Some(6));
}

#[test]
fn without_an_echo_the_board_is_ignored_until_one_comes() {
    let (mut peers, now) = joined(rules("me", 80));
    peers.handle_report(report("a", 2, at(5)), 0, now);
    let later = now + Duration::from_secs(10);
    assert!(peers.view(later).cut_off);
    assert_eq!(slowest(&mut peers, later), None);
    echo(&mut peers, 1, later);
    assert_eq!(slowest(&mut peers, later), Some(5));
}

#[test]
fn expected_members_are_awaited_once_and_not_for_ever() {
    let two = Rules {
        expected_members: 2,
        ..rules("me", 80)
    };
    let (mut peers, now) = joined(two.clone());
    peers.handle_report(report("a", 2, Standing::Joining), 0, now);
    assert_eq!(slowest(&mut peers, now), Some(NO_WATERMARK));
    peers.handle_report(report("a", 2, at(5)), 0, now);
    assert_eq!(slowest(&mut peers, now), Some(5));
    peers.handle_report(report("a", 2, Standing::Left), 0, now);
    assert_eq!(slowest(&mut peers, now), None);

    let (mut alone, now) = joined(two);
    let later = now + Duration::from_secs(10);
    echo(&mut alone, 1, later);
    assert_eq!(slowest(&mut alone, later), None);
}

#[test]
fn progress_falls_and_changes_of_state_do_not_wait_for_the_interval() {
    let (mut peers, now) = joined(rules("me", 80));
    let steps = [
        (at(0), true),
        (at(40), false),
        (at(41), true),
        (at(40), true),
        (Standing::Idle, true),
        (Standing::Idle, false),
    ];
    for (local, due) in steps {
        assert_eq!(
            poll_report(&mut peers, &local, now).is_some(),
            due,
            "{local:?}"
        );
    }
    let next = peers.wake();
    assert!(poll_report(&mut peers, &Standing::Idle, next).is_some());
}

/// A member with a drift of 80 that has reported 100, and has seen its one peer at `peer`.
fn beside(peer: i64) -> (Peers, Instant) {
    let (mut peers, now) = joined(rules("me", 80));
    peers.report(at(100), now);
    peers.handle_report(report("a", 2, at(peer)), 0, now);
    peers.view(now);
    (peers, now)
}

fn first_due(peers: &Peers, now: Instant) -> Option<i64> {
    (100..1_000).find(|mark| peers.is_due(&at(*mark), now))
}

#[test]
fn progress_is_reported_on_being_held_or_passing_the_slowest_peer_and_within_a_drift() {
    let cases = [(0, 111), (40, 121), (100, 141), (160, 161), (900, 181)];
    for (peer, due) in cases {
        let (peers, now) = beside(peer);
        assert_eq!(first_due(&peers, now), Some(due), "peer at {peer}");
    }
}

#[test]
fn a_released_member_has_one_round_trip_to_reach_its_new_limit() {
    const ROUND_TRIP: Duration = Duration::from_millis(3);
    let (mut peers, sent) = beside(10);
    let now = sent + ROUND_TRIP;
    echo(&mut peers, 0, now);
    peers.handle_report(report("a", 2, at(110)), 0, now);
    peers.view(now);
    assert_eq!(first_due(&peers, now), Some(191));
    let later = peers.wake();
    assert_eq!(later, now + ROUND_TRIP);
    peers.view(later);
    assert_eq!(first_due(&peers, later), Some(141));
    assert_eq!(peers.wake(), sent + Duration::from_secs(1));
}

/// The run is shorter than the report interval, so nothing here can be owed to that.
#[test]
fn members_that_read_a_lagging_board_finish_within_the_drift_plus_a_batch() {
    const BATCH: i64 = 9;
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut now, drift) = (Instant::now(), rng.i64(0..60));
        let member = |n: u64| Peers::new(rules(&n.to_string(), drift), n, now);
        let mut members = [member(0), member(1), member(2)];
        let mut board: Vec<_> = members
            .iter_mut()
            .flat_map(|m| poll_report(m, &at(0), now))
            .collect();
        let (mut marks, mut read) = ([0; 3], [0; 3]);
        for _ in 0..5_000 {
            now += Duration::from_micros(100);
            let n = rng.usize(..3);
            let upto = rng.usize(read[n].max(3)..=board.len());
            for report in &board[std::mem::replace(&mut read[n], upto)..upto] {
                members[n].handle_report(report.clone(), 0, now);
            }
            if marks[n] <= slowest(&mut members[n], now).unwrap() + drift {
                marks[n] += rng.i64(1..=BATCH);
            }
            board.extend(poll_report(&mut members[n], &at(marks[n]), now));
            let skew = marks.iter().max().unwrap() - marks.iter().min().unwrap();
            assert!(skew <= drift + BATCH, "seed {seed}");
        }
        assert!(marks[0] > 1_000, "seed {seed} stalled at {marks:?}");
    }
}
