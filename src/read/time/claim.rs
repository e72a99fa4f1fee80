//! Idleness as a claim about an offset, and how far time may pass on the strength of it.
//!
//! "This input was quiet" grows stale: its reader may have died since, or simply be polled second.
//! So before time passes an idle input on its way to some watermark, the input's end is looked up.
//! Whatever was written before the records that justify that watermark lies before that end. Once
//! the input is idle at or past that end, none of it can be left.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    offset: i64,
    cleared: i64,
    check: Check,
}

/// Each holds the watermark that the check is for.
#[derive(Clone, Copy, Debug)]
enum Check {
    None,
    Asked(i64),
    /// The input has gone on to `end`. If what it gained moves no time, such as transaction
    /// markers, a later claim covers it.
    Outrun {
        watermark: i64,
        end: i64,
    },
}

impl Claim {
    /// Idle at `offset`, with its own `watermark`. A claim that went back is about another log.
    pub fn renew(earlier: Option<Self>, offset: i64, watermark: i64) -> Self {
        let earlier = earlier.filter(|earlier| earlier.offset <= offset);
        let mut claim = Self {
            offset,
            cleared: earlier.map_or(watermark, |earlier| earlier.cleared.max(watermark)),
            check: earlier.map_or(Check::None, |earlier| earlier.check),
        };
        claim.settle();
        claim
    }

    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// How far time may go as far as this input is concerned.
    pub fn cleared(&self) -> i64 {
        self.cleared
    }

    /// Whether the input is known to have more than the claim says.
    pub fn is_outrun(&self) -> bool {
        matches!(self.check, Check::Outrun { .. })
    }

    /// Whether the input's end must be looked up for time to reach `wanted`.
    pub fn begin_check(&mut self, wanted: i64) -> bool {
        let due = self.cleared < wanted && !self.is_outrun();
        if due {
            self.check = Check::Asked(wanted);
        }
        due
    }

    /// Whether time may now go further.
    pub fn handle_end(&mut self, end: Option<i64>) -> bool {
        if let (Check::Asked(watermark), Some(end)) = (self.check, end) {
            self.check = Check::Outrun { watermark, end };
        }
        self.settle()
    }

    fn settle(&mut self) -> bool {
        match self.check {
            Check::Outrun { watermark, end } if end <= self.offset => {
                (self.cleared, self.check) = (self.cleared.max(watermark), Check::None);
                true
            }
            _ => false,
        }
    }
}
