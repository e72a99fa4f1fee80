//! The faults of a stateful job's chaos run. Each one heals before the next begins.

use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::messages::ProduceRequest;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::copies::{COPIES, Copies, IDLE_TIMEOUT};
use super::events::Events;
use crate::chaos::{self, PARTITIONS, WindowCount};
use crate::{Cluster, PATIENCE, Process};

/// The client id of `window_count`.
const CLIENT_ID: &str = "handover";
/// How long its groups wait for a silent copy.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

/// One kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Trouble {
    /// Write no input for longer than the idle timeout.
    Quiet,
    /// The same, and `kill -9` a copy just before input resumes.
    QuietThenKill,
    /// The same, and freeze a copy just before input resumes.
    QuietThenFreeze,
    /// Freeze a copy for less than its session.
    ShortFreeze,
    /// Freeze a copy until its work has gone to the others.
    LongFreeze,
    /// `kill -9` a copy, and start it again.
    Kill,
    /// Stop or kill a copy, and start it without its state directory.
    DeleteState,
    /// Stop every copy, let both groups' offsets expire, and start them again.
    ExpireOffsets,
    /// Stop every copy, delete both groups, and start them again.
    DeleteGroups,
    /// Hold the copies to a produce quota below what they need.
    Quota,
    /// `kill -9` a broker, and start it again.
    KillBroker,
    /// Elect other leaders.
    MoveLeaders,
}

impl Trouble {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Quiet,
        Self::QuietThenKill,
        Self::QuietThenFreeze,
        Self::ShortFreeze,
        Self::LongFreeze,
        Self::Kill,
        Self::DeleteState,
        Self::ExpireOffsets,
        Self::DeleteGroups,
        Self::Quota,
        Self::KillBroker,
        Self::MoveLeaders,
    ];
}

pub(super) struct Nemesis<'a> {
    pub kafka: &'a Cluster,
    pub job: &'a WindowCount<'a>,
    pub events: &'a Events<'a>,
    pub copies: &'a Copies<'a>,
    pub rng: Rng,
}

impl Nemesis<'_> {
    pub async fn cause(&mut self, trouble: Trouble) -> Result<(), String> {
        let (kafka, copies, copy) = (self.kafka, self.copies, self.rng.usize(..COPIES));
        // Longer than the idle timeout, and shorter than a session.
        let outage = Duration::from_millis(self.rng.u64(1500..3500));
        // Long enough for idleness to be proved, announced and read.
        let spell = IDLE_TIMEOUT + Duration::from_millis(self.rng.u64(1500..2500));
        let freeze = || copies.with(copy, Process::freeze);
        let thaw_after = async |frozen| {
            sleep(frozen).await;
            copies.thaw(copy);
        };
        match trouble {
            Trouble::Quiet => self.events.quiet(spell, || ()).await,
            Trouble::QuietThenKill => self.events.quiet(spell, || copies.kill(copy)).await,
            Trouble::QuietThenFreeze => {
                self.events.quiet(spell, freeze).await;
                thaw_after(outage).await;
            }
            Trouble::ShortFreeze => {
                freeze();
                thaw_after(outage).await;
            }
            Trouble::LongFreeze => {
                freeze();
                thaw_after(SESSION_TIMEOUT + outage).await;
            }
            Trouble::Kill => copies.kill(copy),
            Trouble::DeleteState => {
                if self.rng.bool() {
                    copies.kill(copy);
                } else {
                    copies.stop([copy]).await?;
                }
                copies.delete_state(copy);
            }
            Trouble::ExpireOffsets => {
                copies.stop_all().await?;
                let all = Vec::from_iter(0..PARTITIONS);
                for (group, topic) in self.job.groups() {
                    kafka.expire_offsets(&group, &topic, &all).await;
                }
            }
            Trouble::DeleteGroups => {
                copies.stop_all().await?;
                for (group, _) in self.job.groups() {
                    kafka.delete_group(&group).await;
                }
            }
            Trouble::Quota => self.throttle(outage).await?,
            Trouble::KillBroker => self.upset_brokers(chaos::Trouble::Kill).await,
            Trouble::MoveLeaders => self.upset_brokers(chaos::Trouble::MoveLeaders).await,
        }
        copies.start_missing().await;
        Ok(())
    }

    /// Keeps a quota for so long after a broker first enforces it.
    async fn throttle(&self, length: Duration) -> Result<(), String> {
        let (witness, mut muted_until) = watch::channel(None);
        let produces = self.kafka.proxy().on(CLIENT_ID);
        let _watch = produces.rewrite(move |_: &ProduceRequest, reply| {
            if let Ok(millis @ 1..) = u64::try_from(reply.throttle_time_ms) {
                let end = Some(Instant::now() + Duration::from_millis(millis));
                witness.send_modify(|latest| *latest = end.max(*latest));
            }
        });
        let limit = |rate| self.kafka.set_quota(CLIENT_ID, "producer_byte_rate", rate);
        limit(2048.0).await;
        let enforced = timeout(PATIENCE, muted_until.changed()).await;
        sleep(length).await;
        limit(1e12).await;
        // Lifting a quota does not end a pause that a broker has already imposed.
        let end = muted_until.borrow().unwrap_or_else(Instant::now);
        let rest = end.saturating_duration_since(Instant::now());
        println!("        a broker keeps a copy waiting for another {rest:.0?}");
        sleep(rest).await;
        enforced
            .map(drop)
            .map_err(|_| "no copy wrote enough to be throttled".into())
    }

    /// Borrows a fault from the clients' chaos run, and aims it at one of the job's topics.
    async fn upset_brokers(&mut self, trouble: chaos::Trouble) {
        let [(_, input), (_, shuffle)] = self.job.groups();
        let changelog = format!("{}-windows-changelog", self.job.app);
        let topics = [input, shuffle, changelog];
        let mut nemesis = chaos::nemesis::Nemesis {
            kafka: self.kafka,
            topic: &topics[self.rng.usize(..topics.len())],
            clients: CLIENT_ID,
            rng: self.rng.fork(),
        };
        nemesis.cause(trouble).await;
    }
}
