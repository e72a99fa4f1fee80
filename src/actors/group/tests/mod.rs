//! The machines, driven by scripts and by seeded random schedules.

mod choice;
mod classic;
mod commits;
mod kip848;

use std::time::{Duration, Instant};

use uuid::Uuid;

use super::holdings::{Holdings, Notice};
use super::machine::{LineId, Machine, Profile, Reply, Request};
use super::shape::{Replica, Shapes, TopicShape};
use crate::base::error::{Error, ErrorKind, Result};
use crate::config::{Assignor, GroupSettings};

const TOPIC_ID: Uuid = Uuid::from_u128(7);
const SESSION: Duration = Duration::from_secs(45);
const INTERVAL: Duration = Duration::from_secs(3);

fn profile(assignor: Assignor) -> Profile {
    let settings = GroupSettings {
        assignors: vec![assignor],
        ..GroupSettings::default()
    };
    Profile {
        group_id: "g".into(),
        settings,
        rack: None,
        mailbox: None,
    }
}

fn shapes(id: Uuid, partitions: usize) -> Shapes {
    let partitions = vec![Vec::new(); partitions];
    [("t".into(), TopicShape { id, partitions })].into()
}

fn broken() -> Result<Reply> {
    Err(Error::new(ErrorKind::Network, "cut"))
}

/// A machine subscribed to topic `t`, and a clock.
struct Rig<M> {
    machine: M,
    holdings: Holdings,
    now: Instant,
}

impl<M: Machine> Rig<M> {
    fn new(machine: M) -> Self {
        let mut rig = Self {
            machine,
            holdings: Holdings::default(),
            now: Instant::now(),
        };
        rig.describe(TOPIC_ID, 4);
        rig
    }

    fn describe(&mut self, id: Uuid, partitions: usize) {
        self.machine
            .handle_topics(&["t".into()].into(), &shapes(id, partitions));
    }

    fn poll(&mut self) -> Option<Request> {
        self.machine.poll_request(self.now, &mut self.holdings)
    }

    fn answer(&mut self, line: LineId, reply: Result<Reply>) {
        assert!(self.machine.awaits(line));
        let outcome = self
            .machine
            .handle_reply(self.now, line, reply, &mut self.holdings);
        assert!(!outcome.is_err_and(|error| error.is_fatal()));
    }

    fn held(&self) -> Vec<i32> {
        self.holdings
            .tenures()
            .map(|tenure| tenure.partition().partition())
            .collect()
    }

    fn notices(&mut self) -> String {
        let numbers = |tenures: super::Tenures| {
            tenures
                .iter()
                .map(|t| t.partition().partition())
                .collect::<Vec<_>>()
        };
        let notices =
            std::iter::from_fn(|| self.holdings.poll_notice()).map(|notice| match notice {
                Notice::Gained(tenures) => format!("gained {:?}", numbers(tenures)),
                Notice::Revoking(tenures) => format!("revoking {:?}", numbers(tenures)),
                Notice::Lost(_) => "lost".into(),
                Notice::Failed(error) => panic!("{error}"),
            });
        notices.collect::<Vec<_>>().join(", ")
    }

    /// Runs a random schedule of time passing, replies, failures and finished revocations against
    /// `broker`, and gives each request to `check`. Then it checks that a calm broker brings a share.
    fn shake(
        mut self,
        seed: u64,
        check: impl Fn(&Request, &Holdings),
        broker: impl Fn(&Request, Option<&mut fastrand::Rng>) -> Reply,
    ) {
        let (mut rng, mut out) = (fastrand::Rng::with_seed(seed), Vec::<Request>::new());
        for turn in 0..400 {
            while let Some(request) = self.poll() {
                check(&request, &self.holdings);
                out.retain(|older| older.line() != request.line());
                out.push(request);
            }
            out.retain(|request| self.machine.awaits(request.line()));
            assert!(
                self.machine
                    .deadline()
                    .is_none_or(|deadline| deadline > self.now),
                "it would spin"
            );
            assert!(self.machine.membership().is_some() || self.held().is_empty());
            let wild = turn < 300;
            match rng.u8(..10) {
                0 if wild => self.now += SESSION.mul_f64(rng.f64()),
                1 if wild && rng.u8(..5) == 0 => self
                    .machine
                    .restart(Error::usage("asked"), &mut self.holdings),
                2 | 3 => self.holdings.release(),
                _ if out.is_empty() => self.now += INTERVAL,
                _ => {
                    let request = out.swap_remove(rng.usize(..out.len()));
                    let reply = match wild && rng.u8(..6) == 0 {
                        true => broken(),
                        false => Ok(broker(&request, wild.then_some(&mut rng))),
                    };
                    self.answer(request.line(), reply);
                }
            }
        }
        assert!(
            !self.held().is_empty() && !self.holdings.is_revoking(),
            "seed {seed} is stranded"
        );
    }
}
