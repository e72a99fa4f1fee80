//! What the runner sees to a few times a second: the tasks that are not active, and its reports.

use std::collections::BTreeMap;
use std::time::Instant;

use super::TaskRunner;
use crate::actors::group::Warmth;
use crate::base::error::Result;
use crate::read::time::NO_WATERMARK;
use crate::stream::engine::Engine;

impl TaskRunner {
    pub(super) fn do_chores(&mut self, engine: &Engine, now: Instant) -> Result<()> {
        let setup = self.setup.clone();
        for task in self.lifecycle.follow(setup.mailbox.to_follow(), now) {
            self.standbys.stop(task);
        }
        let is_wanted = |task| (setup.state_dir.as_ref()).is_some_and(|dir| dir.is_wanted(task));
        while let Some(task) = self.lifecycle.next_to_close(now, is_wanted) {
            self.close_task(task);
        }
        for task in self.lifecycle.standbys() {
            if is_wanted(task) {
                self.close_task(task);
            } else {
                let context = self.shell(task).at_rest();
                self.standbys.start(task, context)?;
            }
        }
        if let Some(directory) = &setup.state_dir {
            let in_use = self.shells.keys().copied().collect();
            directory.clean_up(setup.client.runtime(), in_use);
        }
        for partition in engine.feed.progress.assignment() {
            self.push_time(engine, &partition);
            let is_caught_up = (engine.feed.status(&partition)).is_some_and(|at| at.caught_up);
            if is_caught_up
                && let Some(inputs) = self.wake(partition.partition())
                && let Some(inbox) = inputs.inbox(&partition)
            {
                let audit = inbox.audit(&setup.client, now);
                self.audits.extend(audit);
            }
        }
        for task in self.lifecycle.active() {
            if setup.shelf.is_in_use() && self.shell(task).ask_to_open_stores() {
                self.wake(task);
            }
        }
        self.report();
        Ok(())
    }

    /// Tells the monitor, and the group's next leader, what state there is here.
    pub(super) fn report(&mut self) {
        let on_disk = self.setup.state_dir.iter().flat_map(|dir| dir.tasks());
        let mut warm = BTreeMap::from_iter(on_disk.map(|task| (task, Warmth::UNKNOWN)));
        let (mut lags, mut bytes, mut watermark) = (BTreeMap::new(), 0, None);
        for (task, shell) in &mut self.shells {
            shell.weigh();
            let mut lag = shell.running.as_ref().map(|_| 0);
            if let Some((behind, heft)) = self.standbys.measure(*task) {
                (lag, shell.heft) = (Some(behind), heft.unwrap_or(shell.heft));
                lags.insert(*task, Some(behind).filter(|lag| *lag < Warmth::UNKNOWN.lag));
            } else if shell.running.is_some() {
                watermark = Some(shell.watermark.min(watermark.unwrap_or(i64::MAX)));
                lag = lag.filter(|_| shell.heft.is_known);
            }
            bytes += shell.heft.bytes;
            let lag = lag.unwrap_or(Warmth::UNKNOWN.lag);
            let is_heavy = shell.heft.is_heavy || !shell.heft.is_known;
            warm.insert(*task, Warmth { lag, is_heavy });
        }
        self.setup.mailbox.report(warm);
        for task in self.lifecycle.standbys() {
            lags.entry(task).or_default();
        }
        self.publish();
        self.setup.monitor.set_standbys(lags);
        self.setup.monitor.update(|stats| {
            stats.state_bytes = bytes;
            stats.watermark = watermark.filter(|watermark| *watermark != NO_WATERMARK);
        });
    }

    pub(super) fn publish(&self) {
        self.setup.monitor.update(|stats| {
            (stats.active, stats.suspended) = (self.lifecycle.active(), self.lifecycle.suspended());
            (stats.standbys).retain(|task, _| stats.active.binary_search(task).is_err());
        });
    }
}
