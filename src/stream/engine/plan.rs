//! What every copy of a job must agree on, and which record of the job topic says it.
//!
//! A record is lines of text: `job/1 RUN`, then `TOPIC PARTITION` for each lane in order, with
//! ` STOP` added if the run is bounded. The first record of the highest run stands. A later one
//! replaces it only by adding lanes to an unbounded run.

use std::fmt::Write;

use crate::base::types::TopicPartition;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub run: u64,
    /// Each lane's input, and where it stops. Never empty.
    pub lanes: Vec<(TopicPartition, Option<i64>)>,
}

impl Plan {
    pub fn encode(&self) -> String {
        let mut text = format!("job/1 {}", self.run);
        for (input, stop) in &self.lanes {
            write!(text, "\n{} {}", input.topic(), input.partition()).ok();
            if let Some(stop) = stop {
                write!(text, " {stop}").ok();
            }
        }
        text
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.lines();
        let run = lines.next()?.strip_prefix("job/1 ")?.parse().ok()?;
        let lane = |line: &str| {
            let mut fields = line.splitn(3, ' ');
            let input = TopicPartition::new(fields.next()?, fields.next()?.parse().ok()?);
            Some((input, fields.next().map(str::parse).transpose().ok()?))
        };
        let lanes: Vec<_> = lines.map(lane).collect::<Option<_>>()?;
        (!lanes.is_empty()).then_some(Self { run, lanes })
    }

    pub fn is_bounded(&self) -> bool {
        self.lanes.iter().any(|(_, stop)| stop.is_some())
    }

    pub fn inputs(&self) -> Vec<TopicPartition> {
        self.lanes.iter().map(|(input, _)| input.clone()).collect()
    }

    pub fn stops(&self) -> impl Iterator<Item = (TopicPartition, i64)> {
        let lanes = self.lanes.iter();
        lanes.filter_map(|(input, stop)| Some((input.clone(), (*stop)?)))
    }

    pub fn lane_of(&self, input: &TopicPartition) -> Option<u32> {
        let index = self.lanes.iter().position(|(known, _)| known == input)?;
        Some(index as u32)
    }

    /// Whether this plan, found later in the job topic, takes the place of `earlier`.
    pub fn replaces(&self, earlier: &Self) -> bool {
        self.run > earlier.run
            || (self.run == earlier.run
                && !self.is_bounded()
                && self.lanes.starts_with(&earlier.lanes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(text: &str) -> Plan {
        Plan::decode(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_plan_has_this_text() {
        let lane = |partition, stop| (TopicPartition::new("in", partition), stop);
        for (lanes, text) in [
            (
                vec![lane(0, Some(42)), lane(1, Some(0))],
                "job/1 7\nin 0 42\nin 1 0",
            ),
            (vec![lane(0, None)], "job/1 7\nin 0"),
        ] {
            let expected = Plan { run: 7, lanes };
            assert_eq!((expected.encode(), plan(text)), (text.into(), expected));
        }
        for unreadable in [
            "",
            "job/1 7",
            "job/2 7\nin 0",
            "job/1 7\nin",
            "job/1 7\nin 0 1 2",
        ] {
            assert_eq!(Plan::decode(unreadable.as_bytes()), None);
        }
    }

    #[test]
    fn only_a_later_run_or_added_lanes_replace_the_first_plan() {
        for (earlier, later, replaces) in [
            ("job/1 0\na 0 5", "job/1 0\na 0 9", false),
            ("job/1 0\na 0 5", "job/1 0\na 0 5\na 1 5", false),
            ("job/1 0\na 0 5", "job/1 1\na 0 9", true),
            ("job/1 1\na 0", "job/1 0\na 0\na 1", false),
            ("job/1 0\na 0\nb 0", "job/1 0\na 0\na 1\nb 0", false),
            ("job/1 0\na 0\nb 0", "job/1 0\na 0\nb 0\na 1", true),
        ] {
            assert_eq!(plan(later).replaces(&plan(earlier)), replaces, "{later}");
        }
    }
}
