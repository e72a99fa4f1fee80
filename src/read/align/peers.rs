//! One member's view of the board: who is alive, who is slowest, and when to report.
//!
//! Peers age by the broker's clock, against the append time of this member's own latest report, so
//! hosts' clocks are never compared. The local clock only times this member's own actions.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::report::{Report, Standing};
use crate::read::time::NO_WATERMARK;

/// The settings that the board's logic needs.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub member: String,
    pub drift: i64,
    pub report_interval: Duration,
    pub peer_timeout: Duration,
    pub expected_members: usize,
}

/// What the other processes mean for this one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct View {
    /// The slowest peer; or, with no name, the expected members that have not come yet.
    pub slowest: Option<(Option<String>, Standing)>,
    pub peers: usize,
    /// The board is out of reach, so the rest says nothing.
    pub cut_off: bool,
}

pub(crate) struct Peers {
    rules: Rules,
    incarnation: u64,
    /// Each peer's last standing and its append time.
    table: HashMap<(String, u64), (Standing, i64)>,
    /// When one of this member's own reports last came back.
    echoed: Option<Instant>,
    sent: (Standing, Instant),
    /// Until when to wait for the expected members; `None` once they have come.
    gather_until: Option<Instant>,
}

impl Peers {
    pub fn new(rules: Rules, incarnation: u64, now: Instant) -> Self {
        Self {
            gather_until: Some(now + rules.peer_timeout),
            rules,
            incarnation,
            table: HashMap::new(),
            echoed: None,
            sent: (Standing::Joining, now),
        }
    }

    /// Takes the board's next record, which the broker appended at `appended`.
    pub fn handle_report(&mut self, report: Report, appended: i64, now: Instant) {
        if report.incarnation == self.incarnation {
            if self.echoed.replace(now).is_none() {
                self.table.retain(|(member, _), _| *member != report.member);
            }
            let oldest =
                appended.saturating_sub_unsigned(self.rules.peer_timeout.as_millis() as u64);
            self.table.retain(|_, (_, heard)| *heard >= oldest);
            return;
        }
        // A restarted member need not wait for its former self to expire. Should that one be alive
        // after all, its next report brings it back.
        if report.standing == Standing::Joining {
            self.table.retain(|(member, _), _| *member != report.member);
        }
        let key = (report.member, report.incarnation);
        match report.standing {
            Standing::Left => self.table.remove(&key),
            standing => self.table.insert(key, (standing, appended)),
        };
    }

    /// Whether the board has been read up to this member's first report.
    pub fn joined(&self) -> bool {
        self.echoed.is_some()
    }

    pub fn view(&mut self, now: Instant) -> View {
        let reading = self.table.values().filter(|(s, _)| *s != Standing::Joining);
        let gathered = reading.count() + 1 >= self.rules.expected_members;
        self.gather_until
            .take_if(|until| now >= *until || (gathered && self.echoed.is_some()));
        if self
            .echoed
            .is_none_or(|at| now >= at + self.rules.peer_timeout)
        {
            return View {
                cut_off: true,
                ..View::default()
            };
        }
        let active = self
            .table
            .iter()
            .filter(|(_, (s, _))| s.watermark().is_some());
        let slowest = match self.gather_until {
            Some(_) => Some((None, Standing::Active(NO_WATERMARK, None))),
            None => active
                .min_by_key(|(key, (standing, _))| (standing.watermark(), *key))
                .map(|((member, _), (standing, _))| (Some(member.clone()), standing.clone())),
        };
        View {
            slowest,
            peers: self.table.len(),
            cut_off: false,
        }
    }

    /// Whether `local` is news, or the last report is getting old.
    pub fn is_due(&self, local: &Standing, now: Instant) -> bool {
        now >= self.sent.1 || is_news(&self.sent.0, local, self.rules.drift)
    }

    /// Makes a report, and takes it as sent.
    pub fn report(&mut self, standing: Standing, now: Instant) -> Report {
        self.sent = (standing.clone(), now + self.rules.report_interval);
        Report {
            member: self.rules.member.clone(),
            incarnation: self.incarnation,
            standing,
        }
    }

    /// What was last reported, and when the next report is due if nothing changes.
    pub fn last_report(&self) -> (Standing, Instant) {
        self.sent.clone()
    }
}

/// Whether peers should hear of `local` at once. Reporting on progress keeps a backfill from being paced
/// by the interval. What goes unreported is less than the drift, so the slowest member is never held.
pub(crate) fn is_news(sent: &Standing, local: &Standing, drift: i64) -> bool {
    match (sent, local) {
        (Standing::Active(sent, was), Standing::Active(local, is)) => {
            local < sent || local.saturating_sub(*sent) > drift / 8 || was.is_some() != is.is_some()
        }
        _ => sent != local,
    }
}

#[cfg(test)]
mod tests;
