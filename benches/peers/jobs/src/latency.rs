//! The time from a bid's send until a `read_committed` reader has its q20 result, at a steady rate.

use std::time::{Duration, Instant};

use serde_json::Value;
use workload::Result;
use workload::report::Spread;

use crate::expected::Expected;
use crate::figures::{Figures, Metric};
use crate::input::{Feed, InputTopic, now};
use crate::nexmark::{Auction, Bid, q20_result};
use crate::run::{Plan, Run, Seen};

const AUCTIONS: i64 = 1000;
const SELLER: i64 = 1;
/// Time for the JVMs to compile their hot code.
const WARM_UP_SECONDS: u64 = 10;
const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, clap::Args)]
pub struct Load {
    /// Events a second in the latency work.
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u64).range(1..=100_000))]
    rate: u64,
    /// How long latency is measured, after a warm-up.
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=300))]
    seconds: u64,
}

/// A bid's price is its place here, which tells a result's send.
type Sent = Vec<(Bid, Instant)>;

impl Load {
    pub fn describe(self) -> String {
        let Self { rate, seconds } = self;
        format!("{rate} events a second for {seconds} s, after a warm-up of {WARM_UP_SECONDS} s.")
    }

    pub async fn measure(self, plan: &Plan<'_>) -> Result<Figures> {
        let feed = Feed::new(plan.broker, plan.settings.partitions)?;
        let (auctions, bids) = (feed.topic("-auction").await?, feed.topic("-bid").await?);
        for (id, ts) in (0..AUCTIONS).zip(std::iter::repeat(now())) {
            let auction = Auction {
                id,
                seller: SELLER,
                category: 10,
                expires: ts,
                ts,
            };
            auctions.deal(id as u64, &auction.to_string()).await?;
        }
        let plan = Plan {
            limit: plan.limit + Duration::from_secs(WARM_UP_SECONDS + self.seconds),
            profile: plan.profile.clone(),
            ..*plan
        };
        let (mut run, mut sent) = (Run::start(&plan, &feed.name).await?, Sent::new());
        let done = self.drive(&mut run, &bids, &mut sent).await;
        let results = run.finish().await?;
        plan.broker.delete_topics(&feed.close().await?).await?;
        let expected = Expected::from_iter(sent.iter().map(|(bid, _)| q20_result(bid, SELLER)));
        expected.allows(&results).and(done)?;
        self.percentiles(&sent, &results)
    }

    async fn drive(self, run: &mut Run<'_>, bids: &InputTopic, sent: &mut Sent) -> Result {
        // The first result shows that the engine is up, so the load never becomes a backlog.
        send(bids, sent).await?;
        run.await_results(1).await?;
        let total = (self.rate * (WARM_UP_SECONDS + self.seconds)) as usize + 1;
        let load = async {
            let (began, mut ticks) = (Instant::now(), tokio::time::interval(TICK));
            while sent.len() < total {
                ticks.tick().await;
                let due = (began.elapsed().as_secs_f64() * self.rate as f64) as usize;
                while sent.len() < due.min(total) {
                    send(bids, sent).await?;
                }
            }
            Ok(())
        };
        tokio::try_join!(load, run.await_results(total)).map(drop)
    }

    fn percentiles(self, sent: &Sent, results: &[Seen]) -> Result<Figures> {
        let mut millis = Vec::new();
        for Seen { batch, at } in results {
            for record in batch {
                let result: Value = serde_json::from_slice(record.value().unwrap_or_default())?;
                let place = result["price"].as_u64().unwrap_or_default();
                if place > self.rate * WARM_UP_SECONDS {
                    millis.push((*at - sent[place as usize].1).as_secs_f64() * 1000.0);
                }
            }
        }
        let millis = Spread::new(millis).ok_or("no result came")?;
        Ok(Figures::from([
            (Metric::P50, millis.median()),
            (Metric::P99, millis.percentile(99)),
        ]))
    }
}

async fn send(bids: &InputTopic, sent: &mut Sent) -> Result {
    let place = sent.len() as i64;
    let bid = Bid {
        auction: place % AUCTIONS,
        bidder: place % 997,
        price: place,
        ts: now(),
    };
    let event = bid.to_string();
    sent.push((bid, Instant::now()));
    bids.deal(place as u64, &event).await
}
