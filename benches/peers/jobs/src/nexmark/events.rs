//! Seeded events with Nexmark's proportions and skew. Each displays as JSON, with some fields that no query reads.

use std::fmt::{self, Display, Formatter};

use fastrand::Rng;

use crate::input::{DISORDER, recent_start};

const EVENTS_PER_MILLISECOND: i64 = 10;
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const ACTIVE_PEOPLE: i64 = 1000;
const OPEN_AUCTIONS: i64 = 100;
/// An auction lasts up to twice the time in which `OPEN_AUCTIONS` more open.
const LONGEST_AUCTION: i64 = 2 * OPEN_AUCTIONS * 50 / 3 / EVENTS_PER_MILLISECOND;

pub struct Person {
    pub id: i64,
    pub state: &'static str,
    pub ts: i64,
}

pub struct Auction {
    pub id: i64,
    pub seller: i64,
    pub category: i64,
    pub expires: i64,
    pub ts: i64,
}

pub struct Bid {
    pub auction: i64,
    pub bidder: i64,
    pub price: i64,
    pub ts: i64,
}

/// Each kind in the order of its arrival.
pub struct Events {
    pub people: Vec<Person>,
    pub auctions: Vec<Auction>,
    pub bids: Vec<Bid>,
    /// No event is later.
    pub end: i64,
}

impl Events {
    /// Of every 50 events, one is a person, three are auctions and the rest are bids.
    pub fn generate(count: u64) -> Self {
        let span = count as i64 / EVENTS_PER_MILLISECOND;
        let (first, rng) = (recent_start(span), &mut Rng::with_seed(1));
        let (mut people, mut auctions, mut bids) = (Vec::new(), Vec::new(), Vec::new());
        let (mut last_person, mut last_auction) = (ACTIVE_PEOPLE, OPEN_AUCTIONS);
        for n in 0..count as i64 {
            let ts = first + n / EVENTS_PER_MILLISECOND;
            match n % 50 {
                0 => {
                    // One in five has moved, which gives `asof` versions to choose from.
                    let moved = rng.u8(..5) == 0;
                    last_person += i64::from(!moved);
                    let id = last_person - i64::from(moved) * rng.i64(0..ACTIVE_PEOPLE);
                    let state = STATES[rng.usize(..STATES.len())];
                    people.push(Person { id, state, ts });
                }
                1..=3 => {
                    last_auction += 1;
                    auctions.push(Auction {
                        id: last_auction,
                        seller: choose(rng, last_person, ACTIVE_PEOPLE, 0.75),
                        category: rng.i64(10..15),
                        expires: ts + rng.i64(1..=LONGEST_AUCTION),
                        ts,
                    });
                }
                _ => bids.push(Bid {
                    auction: choose(rng, last_auction, OPEN_AUCTIONS, 0.5),
                    bidder: choose(rng, last_person, ACTIVE_PEOPLE, 0.75),
                    price: (100.0 * 1e6_f64.powf(rng.f64())) as i64,
                    ts,
                }),
            }
        }
        people.sort_by_cached_key(|person| person.ts + rng.i64(0..DISORDER));
        auctions.sort_by_cached_key(|auction| auction.ts + rng.i64(0..DISORDER));
        bids.sort_by_cached_key(|bid| bid.ts + rng.i64(0..DISORDER));
        Self {
            people,
            auctions,
            bids,
            end: first + span,
        }
    }
}

/// The hot id, which changes with every hundredth, or else a recent one or one of the ten still to come.
fn choose(rng: &mut Rng, last: i64, recent: i64, hot_share: f64) -> i64 {
    match rng.f64() < hot_share {
        true => last / 100 * 100,
        false => last + rng.i64(1 - recent..=10),
    }
}

impl Person {
    pub fn name(&self) -> String {
        format!("Person {}", self.id)
    }
}

impl Display for Person {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Self { id, state, ts }, name) = (self, self.name());
        write!(
            f,
            r#"{{"id":{id},"name":"{name}","email":"person{id}@example.com","city":"Springfield","state":"{state}","ts":{ts}}}"#
        )
    }
}

impl Display for Auction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            r#"{{"id":{0},"item":"Item {0}","description":"Used, and in good condition","seller":{1},"category":{2},"expires":{3},"ts":{4}}}"#,
            self.id, self.seller, self.category, self.expires, self.ts
        )
    }
}

impl Display for Bid {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            r#"{{"auction":{0},"bidder":{1},"price":{2},"channel":"web","url":"/items/{0}","ts":{3}}}"#,
            self.auction, self.bidder, self.price, self.ts
        )
    }
}
