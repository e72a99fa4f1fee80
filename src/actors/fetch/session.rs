//! A fetch session (KIP-227): the broker remembers what we want, and we send the changes. No I/O.

use std::collections::HashMap;

use uuid::Uuid;

use super::gauge::Marks;
use crate::base::types::TopicPartition;

/// What a fetch wants of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Want {
    pub topic_id: Uuid,
    pub offset: i64,
    pub leader_epoch: i32,
    pub max_bytes: usize,
}

/// What to put in the next request.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct SessionChanges {
    pub id: i32,
    /// 0 is a full fetch, which replaces session `id` with a new one.
    pub epoch: i32,
    pub send: Vec<(TopicPartition, Want)>,
    pub forget: Vec<(TopicPartition, Uuid)>,
}

#[derive(Debug, Default)]
pub(super) struct FetchSession {
    id: i32,
    epoch: i32,
    round: u64,
    known: HashMap<TopicPartition, Known>,
}

#[derive(Debug)]
struct Known {
    want: Want,
    round: u64,
    marks: Option<Marks>,
}

impl FetchSession {
    /// Call `accepted` or `lost` before calling this again.
    pub fn changes<'a>(
        &mut self,
        wanted: impl Iterator<Item = (&'a TopicPartition, Want)> + Clone,
    ) -> SessionChanges {
        if self.epoch == 0 {
            self.known.clear();
        }
        self.round += 1;
        let (round, mut send) = (self.round, Vec::new());
        for (partition, want) in wanted.clone() {
            match self.known.get_mut(partition) {
                Some(known) if known.want.topic_id != want.topic_id => {
                    self.lost();
                    return self.changes(wanted);
                }
                Some(known) => {
                    known.round = round;
                    if std::mem::replace(&mut known.want, want) == want {
                        continue;
                    }
                }
                None => drop(self.known.insert(
                    partition.clone(),
                    Known {
                        want,
                        round,
                        marks: None,
                    },
                )),
            }
            send.push((partition.clone(), want));
        }
        let forget = self.known.extract_if(|_, known| known.round != round);
        let forget = forget
            .map(|(partition, known)| (partition, known.want.topic_id))
            .collect();
        SessionChanges {
            id: self.id,
            epoch: self.epoch,
            send,
            forget,
        }
    }

    /// A reply without a session error. Id 0 means that the broker keeps no session for us.
    pub fn accepted(&mut self, id: i32) {
        self.id = id;
        self.epoch = if id == 0 {
            0
        } else {
            self.epoch.checked_add(1).unwrap_or(1)
        };
    }

    /// A session error or a lost reply: what the broker remembers is unknown.
    pub fn lost(&mut self) {
        self.epoch = 0;
    }

    /// Absence from an incremental reply means unchanged, so this gives the last marks heard.
    pub fn marks(&mut self, partition: &TopicPartition) -> Option<&mut Option<Marks>> {
        Some(&mut self.known.get_mut(partition)?.marks)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// However replies are lost and sessions refused, the broker ends up serving exactly what is wanted.
    #[test]
    fn the_brokers_view_always_equals_what_is_wanted() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut session, mut broker) = (FetchSession::default(), BTreeMap::new());
            for _ in 0..50 {
                let topic_id = Uuid::from_u128(u128::from(rng.u8(..10) == 0));
                let wanted: BTreeMap<_, _> = (0..rng.usize(1..6))
                    .map(|_| {
                        let want = Want {
                            topic_id,
                            offset: rng.i64(0..2),
                            leader_epoch: 0,
                            max_bytes: 1,
                        };
                        (TopicPartition::new("t", rng.i32(0..6)), want)
                    })
                    .collect();
                let changes =
                    session.changes(wanted.iter().map(|(partition, want)| (partition, *want)));
                if rng.u8(..8) == 0 {
                    session.lost();
                    continue;
                }
                if changes.epoch == 0 {
                    broker.clear();
                }
                assert!(
                    changes
                        .send
                        .iter()
                        .all(|(p, want)| broker.get(p) != Some(want)),
                    "seed {seed}"
                );
                broker.extend(changes.send);
                broker.retain(|partition, _| {
                    changes.forget.iter().all(|(gone, _)| gone != partition)
                });
                assert_eq!(broker, wanted, "seed {seed}");
                session.accepted(if rng.u8(..8) == 0 { 0 } else { 7 });
            }
        }
    }

    #[test]
    fn the_epoch_wraps_past_the_values_that_open_and_close_a_session() {
        let mut session = FetchSession {
            id: 7,
            epoch: i32::MAX,
            ..FetchSession::default()
        };
        session.accepted(7);
        assert_eq!(session.epoch, 1);
    }
}
