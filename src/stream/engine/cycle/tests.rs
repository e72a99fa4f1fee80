use super::*;
use crate::unstable::shuffle::batch_of;

#[test]
fn a_burst_is_committed_whole_and_soon_but_at_most_twice_in_an_interval() {
    let start = Instant::now();
    let at = |millis| start + Duration::from_millis(millis);
    let mut cycle = Cycle::new(
        Duration::from_millis(100),
        Duration::from_secs(60),
        false,
        start,
    );
    cycle.follow_bursts();
    let burst = |cycle: &mut Cycle, millis| {
        let batch = batch_of(0, &[(Vec::new(), None)]);
        cycle.handle_event(Event::Records(batch), String::new, at(millis));
        cycle.due()
    };
    cycle.handle_lull(at(60));
    assert_eq!(
        (burst(&mut cycle, 99), burst(&mut cycle, 102)),
        (at(109), at(109))
    );
    cycle.handle_lull(at(103));
    assert_eq!(cycle.due(), at(107));

    cycle.handle_answer(Answer::Committed, at(120));
    assert_eq!(burst(&mut cycle, 125), at(220));
    cycle.handle_lull(at(126));
    assert_eq!(cycle.due(), at(170));
}
