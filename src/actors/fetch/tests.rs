//! Drives the planner against model brokers, with events in seeded random orders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::cursor::Question;
use super::gauge::Marks;
use super::message::{Assignment, Command, Item};
use super::planner::{FetchOrder, Fetched, FetchedPartition, Order, Planner, TopicRef};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::stats::Counters;
use crate::base::types::{Isolation, Start, Stop, TopicPartition};
use crate::client::backoff::Backoff;
use crate::client::cluster::ClusterSnapshot;
use crate::config::{ClientSettings, ConsumerSettings};
use crate::protocol::record::{BatchStream, Decoder, control_batch};

const END: i64 = 12;
const BUDGET: usize = 3000;

/// A broker without sessions, whose logs hold one batch at each offset.
fn serve(order: &FetchOrder, leaders: &[(i32, i32)]) -> Result<Fetched> {
    let partitions = order.changes.send.iter().map(|(partition, want)| {
        let leads = leaders[partition.partition() as usize] == (order.broker, want.leader_epoch);
        let mut batch = control_batch(1, 0, true, 0);
        batch[..8].copy_from_slice(&want.offset.to_be_bytes());
        FetchedPartition {
            topic: TopicRef::Name(partition.topic().into()),
            number: partition.partition(),
            code: if leads {
                ErrorCode::NONE
            } else {
                ErrorCode::NOT_LEADER_OR_FOLLOWER
            },
            marks: Marks {
                high_watermark: END,
                last_stable: END,
            },
            follower: None,
            hint: None,
            records: if leads {
                batch.into()
            } else {
                Default::default()
            },
            aborted: Vec::new(),
        }
    });
    Ok(Fetched {
        session_id: 0,
        throttled: false,
        partitions: partitions.collect(),
    })
}

#[test]
fn every_generation_gets_each_offset_once_and_in_order_within_the_budget() {
    for seed in 0..100 {
        let (mut rng, mut now, counters) = (
            fastrand::Rng::with_seed(seed),
            Instant::now(),
            Arc::<Counters>::default(),
        );
        let backoff = Backoff::new(&ClientSettings::default());
        let mut planner = Planner::new(
            ConsumerSettings::default(),
            Duration::MAX,
            backoff,
            Budget::new(BUDGET, counters.clone()),
        );
        let mut decoder = Decoder::new(Isolation::ReadCommitted, BUDGET);
        let (mut leaders, mut orders) = (vec![(1, 0), (2, 0), (1, 0)], Vec::new());
        // The generation and the next expected offset of each partition.
        let (mut expected, mut generations) = (BTreeMap::<i32, (u64, i64)>::new(), 0..);

        for step in 0.. {
            let (number, calm) = (rng.i32(0..3), step > 300);
            if calm && expected.values().all(|(_, next)| *next == END) {
                break;
            }
            assert!(step < 5000, "seed {seed} is stuck at {expected:?}");
            now += Duration::from_millis(rng.u64(..100));
            match rng.u8(if calm { 2..12 } else { 0..12 }) {
                0 => {
                    let (generation, offset) = (generations.next().unwrap(), rng.i64(0..END));
                    let start = if offset == 0 {
                        Start::Earliest
                    } else {
                        Start::Offset(offset)
                    };
                    let replaces = expected
                        .insert(number, (generation, offset))
                        .map(|(old, _)| old);
                    let (partition, assignment) = (
                        TopicPartition::new("t", number),
                        Assignment::new(start, Stop::Latest),
                    );
                    planner.handle_command(
                        Command::Add {
                            generation,
                            replaces,
                            partition,
                            assignment,
                            gauge: Arc::default(),
                        },
                        now,
                    );
                }
                1 => leaders[number as usize] = (rng.i32(1..3), leaders[number as usize].1 + 1),
                2 => planner
                    .handle_metadata(Arc::new(ClusterSnapshot::of_one_topic("t", &leaders)), now),
                3 => {
                    if let Some((generation, _)) = expected.get(&number) {
                        planner
                            .handle_command(Command::Pause(*generation, !calm && rng.bool()), now);
                    }
                }
                4..6 => {
                    for chunk in planner.take_chunks() {
                        let (number, (_, next)) = expected
                            .iter_mut()
                            .find(|(_, state)| state.0 == chunk.generation)
                            .unwrap();
                        let first = |stream: &mut BatchStream, decoder| {
                            stream.next(decoder, &TopicPartition::new("t", *number), 0..END)
                        };
                        match chunk.item {
                            Item::Started(bounds) => {
                                assert_eq!((bounds.position, bounds.stop), (*next, END))
                            }
                            Item::Data(mut data) => {
                                *next += 1;
                                assert_eq!(
                                    first(&mut data.stream, &mut decoder)
                                        .unwrap()
                                        .unwrap()
                                        .next_offset,
                                    *next,
                                    "seed {seed}"
                                );
                            }
                            other => panic!("seed {seed}: {other:?}"),
                        }
                    }
                }
                _ if orders.is_empty() => {}
                _ => {
                    let lost =
                        (!calm && rng.u8(..5) == 0).then(|| Error::new(ErrorKind::Network, "lost"));
                    match orders.swap_remove(rng.usize(..orders.len())) {
                        Order::Fetch(order) => planner.handle_fetched(
                            order.broker,
                            order.number,
                            lost.map_or_else(|| serve(&order, &leaders), Err),
                            now,
                        ),
                        Order::Ask(order) => {
                            let answer = |question| {
                                if let Question::Start(_) = question {
                                    0
                                } else {
                                    END
                                }
                            };
                            let answers = order
                                .questions
                                .iter()
                                .map(|asked| lost.clone().map_or(Ok(answer(asked.question)), Err))
                                .collect();
                            planner.handle_answers(order, answers, now);
                        }
                        Order::Abandon(_) => {}
                    }
                }
            }
            planner.poll_orders(now, &mut orders);
            assert!(
                counters.consumer_buffer_bytes.get() <= BUDGET as u64,
                "seed {seed}"
            );
        }
    }
}
