use super::*;
use crate::config::ClientSettings;

const LEADER: i32 = 1;
const FOLLOWER: i32 = 2;

fn redirected(now: Instant) -> Cursor {
    let mut cursor = Cursor::new(
        TopicPartition::new("t", 0),
        Assignment::new(Start::Offset(5), Stop::Never),
        OffsetReset::Earliest,
        Arc::default(),
        Backoff::new(&ClientSettings::default()),
    );
    cursor.handle_metadata(
        &ClusterSnapshot::of_one_topic("t", &[(LEADER, 0)]),
        now,
        Duration::MAX,
    );
    cursor.handle_redirect(FOLLOWER, now);
    cursor
}

#[test]
fn a_follower_is_used_until_its_lease_ends_and_again_if_the_leader_renews_it() {
    let start = Instant::now();
    let (mut cursor, end) = (redirected(start), start + FOLLOWER_LEASE);
    assert_eq!(
        cursor.replica(end - Duration::from_millis(1)),
        Some(FOLLOWER)
    );
    assert_eq!(cursor.replica(end), Some(LEADER));
    assert!(cursor.accepts_follower(end));
    cursor.handle_redirect(FOLLOWER, end);
    assert_eq!(cursor.replica(end), Some(FOLLOWER));
}

#[test]
fn a_followers_error_ends_its_lease_and_several_in_a_row_give_it_a_rest() {
    let now = Instant::now();
    let mut cursor = redirected(now);
    for _ in 0..FOLLOWER_TRIES {
        assert!(cursor.accepts_follower(now));
        cursor.handle_redirect(FOLLOWER, now);
        cursor.handle_fetch_error(ErrorCode::OFFSET_OUT_OF_RANGE, FOLLOWER, now);
        assert_eq!(
            (cursor.replica(now), cursor.need()),
            (Some(LEADER), Need::Fetch(5))
        );
    }
    assert!(!cursor.accepts_follower(now));
    assert!(cursor.accepts_follower(now + FOLLOWER_REST));
}
