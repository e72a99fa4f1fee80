//! What an engine spends on input that is all there when it starts.

use workload::Result;

use crate::broker::Broker;
use crate::expected::Expected;
use crate::figures::{Figures, Metric};
use crate::input::Feed;
use crate::run::{Cost, Plan, Run};
use crate::works::Work;

/// What an engine spends on so few events is its start-up.
const FEW: u64 = 1000;

pub struct Backlog {
    full: Input,
    few: Input,
}

struct Input {
    name: String,
    events: u64,
    expected: Expected,
}

impl Backlog {
    pub async fn write(broker: &Broker, work: Work, events: u64, partitions: i32) -> Result<Self> {
        let input = async |events| -> Result<_> {
            let feed = Feed::new(broker, partitions)?;
            Ok(Input {
                expected: work.write(&feed, events).await?,
                name: feed.close().await?,
                events,
            })
        };
        Ok(Self {
            full: input(events).await?,
            few: input(FEW).await?,
        })
    }

    pub async fn start_up(&self, plan: &Plan<'_>) -> Result<Cost> {
        let unprofiled = Plan {
            profile: None,
            ..*plan
        };
        self.few.cost(&unprofiled).await
    }

    pub async fn measure(&self, plan: &Plan<'_>) -> Result<Figures> {
        let (start, all) = (self.start_up(plan).await?, self.full.cost(plan).await?);
        let cpu_seconds = (all.cpu_seconds - start.cpu_seconds).max(0.0);
        Ok(Figures::from([
            (Metric::Cpu, cpu_seconds * 1e6 / self.full.events as f64),
            (
                Metric::Wall,
                (all.wall_seconds - start.wall_seconds).max(0.0),
            ),
            (Metric::Rss, all.peak_rss_bytes / f64::from(1 << 20)),
            (Metric::Written, all.kafka_bytes / 1e6),
            (Metric::StartCpu, start.cpu_seconds),
            (Metric::StartWall, start.wall_seconds),
        ]))
    }

    pub fn describe(&self) -> String {
        let (events, results) = (self.full.events, self.full.expected.total);
        format!("{events} events give {results} results.")
    }

    pub async fn delete(self, broker: &Broker) -> Result {
        broker.delete_topics(&self.full.name).await?;
        broker.delete_topics(&self.few.name).await
    }
}

impl Input {
    /// From the start of the process until a `read_committed` reader has every result.
    async fn cost(&self, plan: &Plan<'_>) -> Result<Cost> {
        let mut run = Run::start(plan, &self.name).await?;
        let done = run.await_results(self.expected.total).await;
        let cost = done.and_then(|()| run.cost());
        self.expected.allows(&run.finish().await?).and(cost)
    }
}
