//! Seven queries of the Nexmark benchmark, over an auction house's people, auctions and bids.

use std::cmp::Reverse;
use std::time::Duration;

use handover::stream::{
    Data, Job, Json, Keyed, Left, SerdeData, Stream, TimeDomain, Trigger, Windows,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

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

/// What happens to one auction.
#[derive(Serialize, Deserialize)]
enum Lot {
    Opened(Auction),
    Bid(Bid),
}

impl SerdeData for Bid {}
impl SerdeData for Lot {}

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
    let results = match query {
        Query::Q5 => hot_items(input.bids()),
        Query::Q7 => highest_bids(input.bids()),
        Query::Q8 => new_sellers(input.people(), input.auctions()),
        Query::Q9 => winning_bids(input.lots()),
        Query::Q11 => sessions(input.bids()),
        Query::Q20 => bids_in_category(input.lots()),
        Query::Asof => bids_with_state(input.bids(), input.people()),
    };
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
        let auctions = self
            .auctions()
            .map(|auction| (auction.id, Lot::Opened(auction)));
        auctions
            .merge(self.bids().map(|bid| (bid.auction, Lot::Bid(bid))))
            .keyed("by-auction")
    }
}

fn hot_items(bids: Stream<'_, Bid>) -> Stream<'_, Value> {
    let counts = bids
        .map(|bid| (bid.auction, ()))
        .keyed("by-auction")
        .window("counts", Windows::hopping(WINDOW, Duration::from_secs(2)))
        .count()
        .map(|window| (window.start, (window.key, window.value)));
    highest(counts, |(_, count)| *count).map(|(start, (auction, count))| {
        json!({ "window_start": start, "auction": auction, "count": count })
    })
}

fn highest_bids(bids: Stream<'_, Bid>) -> Stream<'_, Value> {
    let bids = bids.map(|bid| (bid.ts - bid.ts.rem_euclid(WINDOW_MS), bid));
    highest(bids, |bid| bid.price).map(
        |(
            start,
            Bid {
                auction,
                bidder,
                price,
                ..
            },
        )| {
            json!({ "window_start": start, "auction": auction, "bidder": bidder, "price": price })
        },
    )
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

fn new_sellers<'j>(people: Stream<'j, Person>, auctions: Stream<'j, Auction>) -> Stream<'j, Value> {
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
            (Some(name), true) => {
                Some(json!({ "window_start": window.start, "id": window.key, "name": name }))
            }
            _ => None,
        })
}

/// The state is when the auction expires, and its best bid. A bid that finds no auction is kept to the
/// end of its own millisecond, in which the auction may still open.
fn winning_bids(lots: Keyed<'_, i64, Lot>) -> Stream<'_, Value> {
    let rank = |bid: &Bid| (bid.price, Reverse(bid.ts), Reverse(bid.bidder));
    lots.without_late()
        .process("open-auctions", move |trigger, state, lot| {
            let (mut expires, mut best): (Option<i64>, Option<Bid>) =
                state.take().unwrap_or_default();
            match trigger {
                Trigger::Value(Lot::Opened(auction)) => {
                    lot.set_timer(TimeDomain::Event, *expires.insert(auction.expires))
                }
                Trigger::Value(Lot::Bid(bid)) => {
                    best = best.into_iter().chain([bid]).max_by_key(rank);
                    if expires.is_none() {
                        lot.set_timer(TimeDomain::Event, bid.ts);
                    }
                }
                Trigger::Timer(_, time) if expires.is_some_and(|expires| expires > time) => {}
                Trigger::Timer(..) => {
                    if let Some(Bid {
                        auction,
                        bidder,
                        price,
                        ..
                    }) = best.filter(|bid| Some(bid.ts) <= expires)
                    {
                        lot.emit(json!({ "auction": auction, "bidder": bidder, "price": price }));
                    }
                    return Ok(());
                }
            }
            *state = Some((expires, best));
            Ok(())
        })
}

fn sessions(bids: Stream<'_, Bid>) -> Stream<'_, Value> {
    bids.map(|bid| (bid.bidder, ()))
        .keyed("by-bidder")
        .window("sessions", Windows::sessions(WINDOW))
        .count()
        .map(|session| json!({ "bidder": session.key, "start": session.start, "end": session.end, "count": session.value }))
}

/// The state is the seller, if the auction is in the category. No time limits this join, so that
/// stays for good, and a bid waits for as long as its auction is missing.
fn bids_in_category(lots: Keyed<'_, i64, Lot>) -> Stream<'_, Value> {
    lots.in_arrival_order().process("auctions", |trigger, seller: &mut Option<Option<i64>>, lot| {
        let lots = match trigger {
            Trigger::Value(Lot::Opened(auction)) => {
                *seller = Some((auction.category == 10).then_some(auction.seller));
                lot.release()?
            }
            Trigger::Value(bid) if seller.is_none() => return lot.hold(&bid),
            Trigger::Value(bid) => vec![bid],
            Trigger::Timer(..) => Vec::new(),
        };
        for bid in lots {
            if let (Lot::Bid(Bid { auction, bidder, price, ts }), Some(Some(seller))) = (bid, *seller) {
                lot.emit(json!({ "auction": auction, "bidder": bidder, "price": price, "ts": ts, "seller": seller }));
            }
        }
        Ok(())
    })
}

fn bids_with_state<'j>(bids: Stream<'j, Bid>, people: Stream<'j, Person>) -> Stream<'j, Value> {
    let states = people
        .map(|person| (person.id, Some(person.state)))
        .table("states");
    bids.map(|bid| (bid.bidder, bid.ts))
        .keyed("by-bidder")
        .join_table("states-of-bidders", Left, states)
        .pairs()
        .map(|(bidder, (ts, state))| json!({ "bidder": bidder, "ts": ts, "state": state }))
}
