//! What the engines are asked to do.

use clap::ValueEnum;
use workload::Result;

use crate::expected::Expected;
use crate::input::Feed;
use crate::{counts, nexmark};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Work {
    #[value(name = "count-1k")]
    CountThousand,
    #[value(name = "count-1m")]
    CountMillion,
    Q5,
    Q7,
    Q8,
    Q9,
    Q11,
    Q20,
    Asof,
    /// q20 at a steady rate, with every auction there before its bids.
    Latency,
}

/// As it is typed on the command line.
pub fn name(choice: impl ValueEnum) -> String {
    let value = choice.to_possible_value();
    value.map_or_else(String::new, |value| value.get_name().into())
}

impl Work {
    pub fn title(self) -> &'static str {
        match self {
            Self::CountThousand => "Window count, 1,000 keys",
            Self::CountMillion => "Window count, a million keys",
            Self::Q5 => "Nexmark q5: hot items",
            Self::Q7 => "Nexmark q7: highest bids",
            Self::Q8 => "Nexmark q8: new sellers",
            Self::Q9 => "Nexmark q9: winning bids",
            Self::Q11 => "Nexmark q11: sessions",
            Self::Q20 => "Nexmark q20: bids with auctions",
            Self::Asof => "Nexmark asof: bids with people",
            Self::Latency => "Latency",
        }
    }

    /// The Nexmark query, unless this is a window count.
    pub fn query(self) -> Option<String> {
        match self {
            Self::CountThousand | Self::CountMillion => None,
            Self::Latency => Some(name(Self::Q20)),
            query => Some(name(query)),
        }
    }

    pub fn is_live(self) -> bool {
        self == Self::Latency
    }

    pub fn usual_events(self) -> u64 {
        self.query().map_or(6_000_000, |_| 2_000_000)
    }

    /// Writes a backlog.
    pub async fn write(self, feed: &Feed<'_>, events: u64) -> Result<Expected> {
        let model = match self {
            Self::CountThousand => return counts::write(feed, events, 1000).await,
            Self::CountMillion => return counts::write(feed, events, 1_000_000).await,
            Self::Q5 => nexmark::q5,
            Self::Q7 => nexmark::q7,
            Self::Q8 => nexmark::q8,
            Self::Q9 => nexmark::q9,
            Self::Q11 => nexmark::q11,
            Self::Q20 | Self::Latency => nexmark::q20,
            Self::Asof => nexmark::asof,
        };
        Ok(model(&nexmark::write(feed, events).await?))
    }
}
