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
    /// The last report, and when it was made.
    sent: (Standing, Instant),
    /// How long a report took to come back.
    round_trip: Duration,
    /// The slowest peer's watermark in the last view.
    slowest: Option<i64>,
    /// Set for a round trip after a peer has released this member.
    sprint_until: Option<Instant>,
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
            round_trip: Duration::ZERO,
            slowest: None,
            sprint_until: None,
        }
    }

    /// Takes the board's next record, which the broker appended at `appended`.
    pub fn handle_report(&mut self, report: Report, appended: i64, now: Instant) {
        if report.incarnation == self.incarnation {
            self.round_trip = now.saturating_duration_since(self.sent.1);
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
        let (view, was_held) = (self.survey(now), self.is_held());
        self.slowest = view.slowest.as_ref().and_then(|(_, s)| s.watermark());
        self.sprint_until.take_if(|until| now >= *until);
        if was_held && !self.is_held() {
            self.sprint_until = Some(now + self.round_trip).filter(|until| *until > now);
        }
        view
    }

    fn survey(&mut self, now: Instant) -> View {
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

    /// The highest watermark that the peers let this member read on.
    fn limit(&self) -> i64 {
        (self.slowest).map_or(i64::MAX, |peer| peer.saturating_add(self.rules.drift))
    }

    /// As of the last report.
    fn is_held(&self) -> bool {
        self.sent.0.watermark() > Some(self.limit())
    }

    /// What peers should hear of at once, as of the last view. Reporting on progress keeps a backfill
    /// from being paced by the interval, but each report costs the broker a write, and a read for each
    /// member. So it waits until it is of most use.
    pub fn watch(&self) -> Watch {
        let (sent, drift) = (self.sent.0.clone(), self.rules.drift);
        let past = |step| sent.watermark().unwrap_or(i64::MAX).saturating_add(step);
        // Held, this member has nothing more to add.
        let mut above = self.limit().max(past(drift / 8));
        // One that was held may be so again before a report from halfway could arrive.
        if self.sprint_until.is_none() {
            // Peers that are ahead cannot hold it for another drift. No more than that goes
            // unreported, so the slowest member is never held.
            let level = self.slowest.unwrap_or(NO_WATERMARK);
            above = above.min(level.min(past(drift)).max(past(drift / 2)));
        }
        Watch { sent, above }
    }

    /// Whether `local` is news, or the last report is getting old.
    pub fn is_due(&self, local: &Standing, now: Instant) -> bool {
        now >= self.sent.1 + self.rules.report_interval || self.watch().is_news(local)
    }

    /// Makes a report, and takes it as sent.
    pub fn report(&mut self, standing: Standing, now: Instant) -> Report {
        self.sent = (standing.clone(), now);
        self.sprint_until = None;
        Report {
            member: self.rules.member.clone(),
            incarnation: self.incarnation,
            standing,
        }
    }

    /// When to take a view again if nothing happens.
    pub fn wake(&self) -> Instant {
        let due = self.sent.1 + self.rules.report_interval;
        self.sprint_until.map_or(due, |until| until.min(due))
    }
}

/// Tells which standings of this process call for a report.
#[derive(Clone)]
pub(crate) struct Watch {
    sent: Standing,
    above: i64,
}

impl Watch {
    pub fn is_news(&self, local: &Standing) -> bool {
        match (&self.sent, local) {
            (Standing::Active(sent, was), Standing::Active(local, is)) => {
                local < sent || *local > self.above || was.is_some() != is.is_some()
            }
            (sent, _) => sent != local,
        }
    }
}

#[cfg(test)]
mod tests;
