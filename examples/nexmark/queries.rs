//! Seven queries of the Nexmark benchmark, over an auction house's people, auctions and bids.

use std::cmp::Reverse;
use std::time::Duration;

use handover::BoxError;
use handover::stream::{Data, Job, Json, Keyed, Left, Stream, TimeDomain, Trigger, Windows};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::results::{CategoryBid, HighestBid, HotItem, NewSeller, Session, StatedBid, WinningBid};

const DISORDER: Duration = Duration::from_secs(4);
pub const WINDOW_MS: i64 = 10_000;
const WINDOW: Duration = Duration::from_millis(WINDOW_MS as u64);

#[derive(Clone, Serialize, Deserialize)]
pub struct Person {
    pub id: i64,
    pub name: String,
    pub state: String,
    pub ts: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Auction {
    pub id: i64,
    pub seller: i64,
    pub category: i64,
    pub expires: i64,
    pub ts: i64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bid {
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
    pub ts: i64,
}

/// What happens to one auction, whose id is its key.
enum Lot {
    Opened {
        seller: i64,
        category: i64,
        expires: i64,
    },
    Bid {
        bidder: i64,
        price: i64,
        ts: i64,
    },
}

/// `SerdeData` would do too, and is slower, since it writes the names of fields.
impl Data for Lot {
    fn kind() -> String {
        "lot".into()
    }

    fn encode(&self, out: &mut Vec<u8>) -> Result<(), BoxError> {
        match *self {
            Self::Opened {
                seller,
                category,
                expires,
            } => (true, seller, category, expires),
            Self::Bid { bidder, price, ts } => (false, bidder, price, ts),
        }
        .encode(out)
    }

    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        Ok(match Data::decode(bytes)? {
            (true, seller, category, expires) => Self::Opened {
                seller,
                category,
                expires,
            },
            (false, bidder, price, ts) => Self::Bid { bidder, price, ts },
        })
    }
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Query {
    /// The auctions with the most bids, in windows of 10 s every 2 s
    Q5,
    /// The highest bids, in windows of 10 s
    Q7,
    /// People who joined and opened an auction in one window of 10 s
    Q8,
    /// Each auction's winning bid
    Q9,
    /// Each bidder's sessions
    Q11,
    /// The bids on auctions of category 10
    Q20,
    /// Each bid with the bidder's state at that time
    Asof,
}

pub fn describe(job: &Job, query: Query, prefix: &str, output: &str) {
    let input = Input { job, prefix };
    match query {
        Query::Q5 => write(hot_items(input.bids()), output),
        Query::Q7 => write(highest_bids(input.bids()), output),
        Query::Q8 => write(new_sellers(input.people(), input.auctions()), output),
        Query::Q9 => write(winning_bids(input.lots()), output),
        Query::Q11 => write(sessions(input.bids()), output),
        Query::Q20 => write(bids_in_category(input.lots()), output),
        Query::Asof => write(bids_with_state(input.bids(), input.people()), output),
    }
}

fn write<T: Serialize + DeserializeOwned + 'static>(results: Stream<'_, T>, output: &str) {
    results.sink(output, Json::new());
}

struct Input<'j, 'p> {
    job: &'j Job,
    prefix: &'p str,
}

impl<'j> Input<'j, '_> {
    fn people(&self) -> Stream<'j, Person> {
        let people = self
            .job
            .source(&format!("{}-person", self.prefix), Json::<Person>::new());
        people.event_time(|person| person.ts, DISORDER)
    }

    fn auctions(&self) -> Stream<'j, Auction> {
        let auctions = self
            .job
            .source(&format!("{}-auction", self.prefix), Json::<Auction>::new());
        auctions.event_time(|auction| auction.ts, DISORDER)
    }

    fn bids(&self) -> Stream<'j, Bid> {
        let bids = self
            .job
            .source(&format!("{}-bid", self.prefix), Json::<Bid>::new());
        bids.event_time(|bid| bid.ts, DISORDER)
    }

    fn lots(&self) -> Keyed<'j, i64, Lot> {
        let auctions = self.auctions().map(|auction| {
            let Auction {
                seller,
                category,
                expires,
                ..
            } = auction;
            (
                auction.id,
                Lot::Opened {
                    seller,
                    category,
                    expires,
                },
            )
        });
        let bids = self.bids().map(|bid| {
            let Bid {
                bidder, price, ts, ..
            } = bid;
            (bid.auction, Lot::Bid { bidder, price, ts })
        });
        auctions.merge(bids).keyed("by-auction")
    }
}

fn hot_items(bids: Stream<'_, Bid>) -> Stream<'_, HotItem> {
    let counts = bids
        .map(|bid| (bid.auction, ()))
        .keyed("by-auction")
        .window("counts", Windows::hopping(WINDOW, Duration::from_secs(2)))
        .count()
        .map(|window| (window.start, (window.key, window.value)));
    highest(counts, |(_, count)| *count).map(|(window_start, (auction, count))| HotItem {
        window_start,
        auction,
        count,
    })
}

fn highest_bids(bids: Stream<'_, Bid>) -> Stream<'_, HighestBid> {
    let bids = bids.map(|bid| {
        let start = bid.ts - bid.ts.rem_euclid(WINDOW_MS);
        (start, (bid.auction, bid.bidder, bid.price))
    });
    highest(bids, |(.., price)| *price).map(|(window_start, (auction, bidder, price))| HighestBid {
        window_start,
        auction,
        bidder,
        price,
    })
}

/// For each window's start, all the values that tie for the highest score. There may be any number
/// of those, so they are held in a list and not in the state.
fn highest<V: Data, S: Data + Ord>(
    values: Stream<'_, (i64, V)>,
    score: fn(&V) -> S,
) -> Stream<'_, (i64, V)> {
    let by_window = values.keyed("by-window").without_late();
    by_window.process("highest", move |trigger, best: &mut Option<S>, window| {
        let start = *window.key();
        let Trigger::Value(value) = trigger else {
            *best = None;
            for value in window.release()? {
                window.emit((start, value));
            }
            return Ok(());
        };
        let score = Some(score(&value));
        if score >= *best {
            if score > *best {
                window.release()?;
                window.set_timer(TimeDomain::Event, start + WINDOW_MS - 1);
                *best = score;
            }
            window.hold(&value)?;
        }
        Ok(())
    })
}

fn new_sellers<'j>(
    people: Stream<'j, Person>,
    auctions: Stream<'j, Auction>,
) -> Stream<'j, NewSeller> {
    let names = people.map(|person| (person.id, Some(person.name)));
    names
        .merge(auctions.map(|auction| (auction.seller, None)))
        .keyed("by-person")
        .window("sellers", Windows::tumbling(WINDOW))
        .aggregate(
            <(Option<String>, bool)>::default,
            |(latest, sells), name| match name {
                Some(name) => *latest = Some(name),
                None => *sells = true,
            },
        )
        .flat_map(|window| match window.value {
            (Some(name), true) => Some(NewSeller {
                window_start: window.start,
                id: window.key,
                name,
            }),
            _ => None,
        })
}

/// The state is when the auction expires, and its best bid. A bid that finds no auction is kept to the
/// end of its own millisecond, in which the auction may still open.
fn winning_bids(lots: Keyed<'_, i64, Lot>) -> Stream<'_, WinningBid> {
    let rank = |&(bidder, price, ts): &(i64, i64, i64)| (price, Reverse(ts), Reverse(bidder));
    lots.without_late()
        .process("open-auctions", move |trigger, state, lot| {
            let (mut expires, mut best): (Option<i64>, Option<_>) =
                state.take().unwrap_or_default();
            match trigger {
                Trigger::Value(Lot::Opened { expires: time, .. }) => {
                    lot.set_timer(TimeDomain::Event, *expires.insert(time))
                }
                Trigger::Value(Lot::Bid { bidder, price, ts }) => {
                    best = best
                        .into_iter()
                        .chain([(bidder, price, ts)])
                        .max_by_key(rank);
                    if expires.is_none() {
                        lot.set_timer(TimeDomain::Event, ts);
                    }
                }
                Trigger::Timer(_, time) if expires.is_some_and(|expires| expires > time) => {}
                Trigger::Timer(..) => {
                    if let Some((bidder, price, _)) = best.filter(|(.., ts)| Some(*ts) <= expires) {
                        let auction = *lot.key();
                        lot.emit(WinningBid {
                            auction,
                            bidder,
                            price,
                        });
                    }
                    return Ok(());
                }
            }
            *state = Some((expires, best));
            Ok(())
        })
}

fn sessions(bids: Stream<'_, Bid>) -> Stream<'_, Session> {
    bids.map(|bid| (bid.bidder, ()))
        .keyed("by-bidder")
        .window("sessions", Windows::sessions(WINDOW))
        .count()
        .map(|session| Session {
            bidder: session.key,
            start: session.start,
            end: session.end,
            count: session.value,
        })
}

/// The state is the seller, if the auction is in the category. No time limits this join, so that
/// stays for good, and a bid waits for as long as its auction is missing.
fn bids_in_category(lots: Keyed<'_, i64, Lot>) -> Stream<'_, CategoryBid> {
    let lots = lots.in_arrival_order();
    lots.process(
        "auctions",
        |trigger, state: &mut Option<Option<i64>>, lot| {
            let (waiting, new) = match trigger {
                Trigger::Value(Lot::Opened {
                    seller, category, ..
                }) => {
                    *state = Some((category == 10).then_some(seller));
                    (lot.release()?, None)
                }
                Trigger::Value(bid) if state.is_none() => return lot.hold(&bid),
                Trigger::Value(bid) => (Vec::new(), Some(bid)),
                Trigger::Timer(..) => return Ok(()),
            };
            for bid in waiting.into_iter().chain(new) {
                if let (Lot::Bid { bidder, price, ts }, Some(Some(seller))) = (bid, *state) {
                    let auction = *lot.key();
                    lot.emit(CategoryBid {
                        auction,
                        bidder,
                        price,
                        ts,
                        seller,
                    });
                }
            }
            Ok(())
        },
    )
}

fn bids_with_state<'j>(bids: Stream<'j, Bid>, people: Stream<'j, Person>) -> Stream<'j, StatedBid> {
    let states = people
        .map(|person| (person.id, Some(person.state)))
        .table("states");
    bids.map(|bid| (bid.bidder, bid.ts))
        .keyed("by-bidder")
        .join_table("states-of-bidders", Left, states)
        .pairs()
        .map(|(bidder, (ts, state))| StatedBid { bidder, ts, state })
}
