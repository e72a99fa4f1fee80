//! The run with no arguments: generated events, every query, and a check against plain loops.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use clap::{Parser, ValueEnum};
use handover::testing::Cluster;
use handover::{Client, Error, Message, Producer, Result};
use serde_json::{Value, json};

use crate::Args;
use crate::common::job::read_results;
use crate::queries::{Auction, Bid, Person, Query, WINDOW_MS};

/// The start of 2024.
const FIRST: i64 = 1_704_067_200_000;

#[derive(Default)]
struct Events {
    people: Vec<Person>,
    auctions: Vec<Auction>,
    bids: Vec<Bid>,
}

pub async fn run() -> Result<()> {
    let (cluster, events) = (Cluster::start()?, generate());
    let client = Client::connect(cluster.bootstrap()).await?;
    let producer = Producer::builder(&client).build()?;
    let topics = [
        ("person", 1, json!(events.people)),
        ("auction", 2, json!(events.auctions)),
        ("bid", 3, json!(events.bids)),
    ];
    for (kind, partitions, values) in topics {
        let name = format!("nexmark-{kind}");
        cluster.create_topic(&name, partitions)?;
        let topic = producer.topic(&name).await?;
        for (number, value) in (0..).zip(values.as_array().into_iter().flatten()) {
            topic
                .send(
                    Message::new()
                        .partition(number % partitions)
                        .value(&value.to_string()),
                )
                .await?;
        }
    }
    producer.flush().await?;

    let state = tempfile::tempdir().map_err(Error::application)?;
    for &query in Query::value_variants() {
        let name = format!("{query:?}").to_lowercase();
        let words = format!(
            "nexmark --app {name} --query {name} --input nexmark --output {name}-results --partitions 2 --bounded"
        );
        let places = [
            "--bootstrap".as_ref(),
            cluster.bootstrap().as_ref(),
            "--state-dir".as_ref(),
            state.path().as_os_str(),
        ];
        crate::run(&Args::parse_from(
            words.split(' ').map(AsRef::as_ref).chain(places),
        ))
        .await?;
        let mut both = [
            read_results(&client, &format!("{name}-results")).await?,
            events.answer(query),
        ];
        both.iter_mut()
            .for_each(|rows| rows.sort_by_cached_key(Value::to_string));
        let (found, expected) = (both[0].len(), both[1].len());
        if both[0] != both[1] {
            return Err(Error::application(format!(
                "the {found} results of {name} differ from the {expected} expected"
            )));
        }
        // A closed pipe is no failure of the job.
        let _ = writeln!(std::io::stdout(), "{name:<5}{found:>6} results are right");
    }
    Ok(())
}

/// Five minutes of events. Times are whole half seconds, so that many tie or fall on a window's edge.
fn generate() -> Events {
    let (mut events, mut rng) = (Events::default(), fastrand::Rng::with_seed(1));
    for tick in 0..600 {
        let now = FIRST + tick * 500;
        let (id, state) = (rng.i64(0..60), ["CA", "OR", "WA"][rng.usize(..3)].into());
        events.people.push(Person {
            id,
            name: format!("person {id}"),
            state,
            ts: now,
        });
        let (seller, category) = (rng.i64(0..60), rng.i64(10..13));
        events.auctions.push(Auction {
            id: tick,
            seller,
            category,
            expires: now + 500 * rng.i64(0..20),
            ts: now,
        });
        events.bids.extend((0..5).map(|_| Bid {
            auction: tick + rng.i64(-20..4),
            bidder: rng.i64(0..80),
            price: 100 * rng.i64(1..30),
            ts: now - 500 * rng.i64(0..=8),
        }));
    }
    events
}

impl Events {
    fn answer(&self, query: Query) -> Vec<Value> {
        let (
            Self {
                people,
                auctions,
                bids,
            },
            mut rows,
        ) = (self, Vec::new());
        let window = |ts: i64| ts - ts % WINDOW_MS;
        match query {
            Query::Q5 => {
                for start in (FIRST - 20_000..FIRST + 320_000).step_by(2000) {
                    let mut counts = BTreeMap::<_, u64>::new();
                    let inside = bids
                        .iter()
                        .filter(|bid| (start..start + WINDOW_MS).contains(&bid.ts));
                    inside.for_each(|bid| *counts.entry(bid.auction).or_default() += 1);
                    let hottest = counts
                        .iter()
                        .filter(|(_, count)| Some(*count) == counts.values().max());
                    rows.extend(hottest.map(|(auction, count)| json!({ "window_start": start, "auction": auction, "count": count })));
                }
            }
            Query::Q7 => {
                for bid in bids {
                    if bids
                        .iter()
                        .all(|other| other.price <= bid.price || window(other.ts) != window(bid.ts))
                    {
                        rows.push(json!({ "window_start": window(bid.ts), "auction": bid.auction, "bidder": bid.bidder, "price": bid.price }));
                    }
                }
            }
            Query::Q8 => {
                for (start, id, name) in
                    BTreeSet::from_iter(people.iter().map(|p| (window(p.ts), p.id, &p.name)))
                {
                    if auctions
                        .iter()
                        .any(|auction| (window(auction.ts), auction.seller) == (start, id))
                    {
                        rows.push(json!({ "window_start": start, "id": id, "name": name }));
                    }
                }
            }
            Query::Q9 => {
                for auction in auctions {
                    let valid = bids.iter().filter(|bid| {
                        bid.auction == auction.id
                            && (auction.ts..=auction.expires).contains(&bid.ts)
                    });
                    let best = valid.min_by_key(|bid| (-bid.price, bid.ts, bid.bidder));
                    rows.extend(best.map(|bid| json!({ "auction": bid.auction, "bidder": bid.bidder, "price": bid.price })));
                }
            }
            Query::Q11 => {
                let mut times = Vec::from_iter(bids.iter().map(|bid| (bid.bidder, bid.ts)));
                times.sort_unstable();
                for session in times.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= WINDOW_MS) {
                    let ((bidder, start), end) =
                        (session[0], session[session.len() - 1].1 + WINDOW_MS);
                    rows.push(json!({ "bidder": bidder, "start": start, "end": end, "count": session.len() }));
                }
            }
            Query::Q20 => {
                for &Bid {
                    auction,
                    bidder,
                    price,
                    ts,
                } in bids
                {
                    let lots = auctions
                        .iter()
                        .filter(|lot| (lot.id, lot.category) == (auction, 10));
                    rows.extend(lots.map(|lot| json!({ "auction": auction, "bidder": bidder, "price": price, "ts": ts, "seller": lot.seller })));
                }
            }
            Query::Asof => {
                for bid in bids {
                    let person = people
                        .iter()
                        .rfind(|person| person.id == bid.bidder && person.ts <= bid.ts);
                    rows.push(json!({ "bidder": bid.bidder, "ts": bid.ts, "state": person.map(|person| &person.state) }));
                }
            }
        }
        rows
    }
}
