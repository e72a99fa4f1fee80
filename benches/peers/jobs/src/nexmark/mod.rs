//! Nexmark's input, and the results that each query must give.

mod events;
mod model;

use workload::Result;

pub use self::events::{Auction, Bid};
use self::events::{Events, Person};
pub use self::model::*;
use crate::input::{Feed, MINUTE, TRAILING_KEYS};

/// Writes the three topics, and returns the events that count towards results.
pub async fn write(feed: &Feed<'_>, count: u64) -> Result<Events> {
    let events = Events::generate(count);
    // All the trailing events have one time, so no watermark passes them and they are in no result.
    let ts = events.end + MINUTE;
    let ids = (1..=i64::from(TRAILING_KEYS)).map(|n| -n);
    let people = ids.clone().map(|id| Person { id, state: "", ts });
    let auctions = ids.clone().map(|id| Auction {
        id,
        seller: id,
        category: 0,
        expires: ts,
        ts,
    });
    let bids = ids.map(|id| Bid {
        auction: id,
        bidder: id,
        price: 0,
        ts,
    });
    write_topic(feed, "-person", &events.people, people).await?;
    write_topic(feed, "-auction", &events.auctions, auctions).await?;
    write_topic(feed, "-bid", &events.bids, bids).await?;
    Ok(events)
}

async fn write_topic<T: ToString>(
    feed: &Feed<'_>,
    suffix: &str,
    events: &[T],
    trailing: impl Iterator<Item = T>,
) -> Result {
    let topic = feed.topic(suffix).await?;
    for (turn, event) in (0..).zip(events) {
        topic.deal(turn, &event.to_string()).await?;
    }
    for event in trailing {
        topic.send_to_all(&event.to_string()).await?;
    }
    Ok(())
}
