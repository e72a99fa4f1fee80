//! What was measured, by work and engine.

use std::collections::BTreeMap;

use workload::Result;
use workload::report::Spread;

use crate::engines::Engine;
use crate::run::Overtime;
use crate::works::Work;

/// Less is better in each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    Cpu,
    Wall,
    Rss,
    Written,
    StartCpu,
    StartWall,
    P50,
    P99,
}

/// Of one run.
pub type Figures = BTreeMap<Metric, f64>;

pub struct Table {
    pub work: Work,
    /// A sentence about the input.
    pub input: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub engine: Engine,
    /// One failure takes the place of all the rounds.
    pub rounds: Result<Vec<Figures>>,
}

impl Metric {
    pub fn title(self) -> &'static str {
        match self {
            Self::Cpu => "CPU per event, µs",
            Self::Wall => "Wall, s",
            Self::Rss => "Peak RSS, MiB",
            Self::Written => "Written to Kafka, MB",
            Self::StartCpu => "Start-up CPU, s",
            Self::StartWall => "Start-up wall, s",
            Self::P50 => "p50, ms",
            Self::P99 => "p99, ms",
        }
    }

    pub fn show(self, value: f64) -> String {
        let decimals = match self {
            Self::Cpu | Self::StartCpu => 2,
            Self::Wall | Self::Written | Self::StartWall => 1,
            Self::Rss | Self::P50 | Self::P99 => 0,
        };
        format!("{value:.decimals$}")
    }
}

impl Row {
    /// The least, the median and the most.
    pub fn spread(&self, metric: Metric) -> Option<[f64; 3]> {
        let rounds = self.rounds.as_ref().ok()?.iter();
        Spread::new(rounds.filter_map(|run| run.get(&metric).copied())).map(|runs| runs.range())
    }

    pub fn median(&self, metric: Metric) -> Option<f64> {
        self.spread(metric).map(|[_, median, _]| median)
    }

    /// A few words on why it has no figures.
    pub fn verdict(&self) -> Option<String> {
        let overtime = self.rounds.as_ref().err()?.downcast_ref::<Overtime>();
        Some(overtime.map_or("failed".into(), |over| format!("over {} s", over.seconds)))
    }
}
