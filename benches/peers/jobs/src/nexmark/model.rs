//! Each query's results, worked out from all the events at once.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::{Value, json};

use super::events::{Auction, Bid, Events};
use crate::expected::Expected;

const WINDOW: i64 = 10_000;
const HOP: i64 = 2000;

fn window(ts: i64) -> i64 {
    ts - ts % WINDOW
}

/// In each group, the items that tie for the highest score.
fn highest<T, S: Ord>(
    items: impl IntoIterator<Item = (i64, T)>,
    score: impl Fn(&T) -> S,
) -> impl Iterator<Item = (i64, T)> {
    let mut groups = HashMap::<_, Vec<T>>::new();
    for (group, item) in items {
        let best = groups.entry(group).or_default();
        best.retain(|other| score(other) >= score(&item));
        if best.iter().all(|other| score(other) == score(&item)) {
            best.push(item);
        }
    }
    let groups = groups.into_iter();
    groups.flat_map(|(group, best)| best.into_iter().map(move |item| (group, item)))
}

fn bids_with_auctions(events: &Events) -> impl Iterator<Item = (&Bid, &Auction)> {
    let auctions: HashMap<_, _> = events.auctions.iter().map(|lot| (lot.id, lot)).collect();
    let bids = events.bids.iter();
    bids.filter_map(move |bid| Some((bid, *auctions.get(&bid.auction)?)))
}

pub fn q5(events: &Events) -> Expected {
    let mut counts = HashMap::<_, u64>::new();
    for bid in &events.bids {
        for back in 0..WINDOW / HOP {
            let start = (bid.ts / HOP - back) * HOP;
            *counts.entry((start, bid.auction)).or_default() += 1;
        }
    }
    let counts = counts.into_iter();
    let by_window = counts.map(|((start, auction), count)| (start, (auction, count)));
    highest(by_window, |(_, count)| *count)
        .map(|(start, (auction, count))| json!({ "window_start": start, "auction": auction, "count": count }))
        .collect()
}

pub fn q7(events: &Events) -> Expected {
    let by_window = events.bids.iter().map(|bid| (window(bid.ts), bid));
    highest(by_window, |bid| bid.price)
        .map(|(start, bid)| json!({ "window_start": start, "auction": bid.auction, "bidder": bid.bidder, "price": bid.price }))
        .collect()
}

pub fn q8(events: &Events) -> Expected {
    let auctions = events.auctions.iter();
    let mut sellers: HashSet<_> = auctions.map(|lot| (window(lot.ts), lot.seller)).collect();
    (events.people.iter())
        .filter(|person| sellers.remove(&(window(person.ts), person.id)))
        .map(|person| json!({ "window_start": window(person.ts), "id": person.id, "name": person.name() }))
        .collect()
}

pub fn q9(events: &Events) -> Expected {
    // Leaving out the bid itself makes equal bids one.
    let valid: HashSet<_> = bids_with_auctions(events)
        .filter(|(bid, lot)| (lot.ts..=lot.expires).contains(&bid.ts))
        .map(|(bid, lot)| (lot.id, (bid.price, bid.ts, bid.bidder)))
        .collect();
    highest(valid, |&(price, ts, bidder)| (price, -ts, -bidder))
        .map(|(auction, (price, _, bidder))| json!({ "auction": auction, "bidder": bidder, "price": price }))
        .collect()
}

pub fn q11(events: &Events) -> Expected {
    let mut times = Vec::from_iter(events.bids.iter().map(|bid| (bid.bidder, bid.ts)));
    times.sort_unstable();
    let sessions =
        times.chunk_by(|earlier, later| earlier.0 == later.0 && later.1 - earlier.1 <= WINDOW);
    sessions
        .map(|bids| json!({ "bidder": bids[0].0, "start": bids[0].1, "end": bids[bids.len() - 1].1 + WINDOW, "count": bids.len() }))
        .collect()
}

pub fn q20(events: &Events) -> Expected {
    bids_with_auctions(events)
        .filter(|(_, lot)| lot.category == 10)
        .map(|(bid, lot)| q20_result(bid, lot.seller))
        .collect()
}

pub fn q20_result(bid: &Bid, seller: i64) -> Value {
    json!({ "auction": bid.auction, "bidder": bid.bidder, "price": bid.price, "ts": bid.ts, "seller": seller })
}

pub fn asof(events: &Events) -> Expected {
    let people = events.people.iter();
    let versions: BTreeMap<_, _> = people.map(|p| ((p.id, p.ts), p.state)).collect();
    let result = |&Bid { bidder, ts, .. }| {
        let version = versions.range((bidder, 0)..=(bidder, ts)).next_back();
        json!({ "bidder": bidder, "ts": ts, "state": version.map(|(_, state)| state) })
    };
    events.bids.iter().map(result).collect()
}
