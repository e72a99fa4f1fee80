//! The faults of a chaos run. Each one heals before the next begins.

use std::time::Duration;

use fastrand::Rng;
use handover::ErrorCode;
use kafka_protocol::messages::MetadataRequest;
use tokio::time::sleep;

use super::{PARTITIONS, SESSION_TIMEOUT};
use crate::proxy::{ApiKey, Fault, Scope};
use crate::{Cluster, metadata_request, raw};

/// One kind of trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// `kill -9` a broker, and start it again.
    Kill,
    /// Shut a broker down, and start it at a new address.
    Readdress,
    /// Freeze a broker until it has lost its leaderships.
    Freeze,
    /// Elect other leaders.
    MoveLeaders,
    /// Elect other leaders while one broker keeps describing the old ones.
    StaleMetadata,
    /// Cut every connection of every client.
    CutAll,
    /// Cut connections before the broker has a whole produce request.
    CutRequests,
    /// Cut connections after the broker has written the records.
    CutAcknowledgements,
    /// Cut connections in place of, or halfway through, fetch replies.
    CutFetches,
    /// Let a produce request arrive after its retry.
    LateRequest,
    /// Swallow all traffic between the clients and one broker.
    BlackHole,
    /// Slow one broker's replies.
    Delay,
    /// Refuse produce and fetch requests.
    Refuse,
    /// Report errors for records that were written.
    FalseFailure,
}

impl Trouble {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Kill,
        Self::Readdress,
        Self::Freeze,
        Self::MoveLeaders,
        Self::StaleMetadata,
        Self::CutAll,
        Self::CutRequests,
        Self::CutAcknowledgements,
        Self::CutFetches,
        Self::LateRequest,
        Self::BlackHole,
        Self::Delay,
        Self::Refuse,
        Self::FalseFailure,
    ];
}

pub(super) struct Nemesis<'a> {
    pub kafka: &'a Cluster,
    pub topic: &'a str,
    /// What the ids of all the run's clients start with.
    pub clients: &'a str,
    pub rng: Rng,
}

impl Nemesis<'_> {
    pub async fn cause(&mut self, trouble: Trouble) {
        let (kafka, broker) = (self.kafka, self.rng.i32(self.kafka.brokers()));
        // Longer than a request timeout, and sometimes than the impatient writer's delivery timeout.
        let outage = Duration::from_millis(self.rng.u64(2200..3600));
        match trouble {
            Trouble::Kill => {
                self.lead(broker).await;
                kafka.kill(broker);
                sleep(outage / 2).await;
                kafka.restart(broker).await;
            }
            Trouble::Readdress => {
                kafka.stop(broker).await;
                let _old = kafka.readdress(broker);
                kafka.restart(broker).await;
            }
            Trouble::Freeze => {
                self.lead(broker).await;
                kafka.freeze(broker);
                sleep(SESSION_TIMEOUT + outage / 4).await;
                kafka.thaw(broker);
            }
            Trouble::MoveLeaders => self.lead(broker).await,
            Trouble::StaleMetadata => {
                let request = metadata_request(&[self.topic]);
                let address = kafka.address(broker, "PROXIED");
                let old = raw::call(&address, "bed", 12, &request).await.unwrap();
                let stale = self.on().broker(broker);
                let _rule = stale.answer(move |_: &MetadataRequest| old.clone());
                self.lead(broker % 3 + 1).await;
                sleep(outage / 4).await;
            }
            Trouble::CutAll => kafka.proxy().cut(self.clients, None),
            Trouble::CutRequests => {
                let faults = [Fault::CutBefore, Fault::CutMidRequest];
                self.strike(ApiKey::Produce, &faults).await;
            }
            Trouble::CutAcknowledgements => {
                let faults = [Fault::CutAfter, Fault::CutMidReply, Fault::DropReply];
                self.strike(ApiKey::Produce, &faults).await;
            }
            Trouble::CutFetches => {
                let faults = [Fault::CutAfter, Fault::CutMidReply];
                self.strike(ApiKey::Fetch, &faults).await;
            }
            Trouble::LateRequest => {
                let produces = self.on().api(ApiKey::Produce).times(3);
                let rule = produces.inject(Fault::HoldRequest);
                rule.await_hits(1).await;
                sleep(outage).await;
            }
            Trouble::BlackHole => {
                self.lead(broker).await;
                let rule = self.on().broker(broker).inject(Fault::BlackHole);
                rule.await_hits(1).await;
                sleep(outage).await;
            }
            Trouble::Delay => {
                self.lead(broker).await;
                let replies = self.on().broker(broker);
                let rule = replies.inject(Fault::DelayReply(outage / 20));
                rule.await_hits(10).await;
            }
            Trouble::Refuse => {
                let codes = [
                    ErrorCode::NOT_LEADER_OR_FOLLOWER,
                    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
                    ErrorCode::KAFKA_STORAGE_ERROR,
                ];
                let faults = codes.map(Fault::Reject);
                self.strike(ApiKey::Produce, &faults).await;
                self.strike(ApiKey::Fetch, &faults).await;
            }
            Trouble::FalseFailure => {
                let codes = [
                    ErrorCode::REQUEST_TIMED_OUT,
                    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
                    ErrorCode::NOT_LEADER_OR_FOLLOWER,
                ];
                let faults = codes.map(Fault::RejectAfter);
                self.strike(ApiKey::Produce, &faults).await;
            }
        }
        // With a minimum of two in sync, the next fault needs all three to start from.
        kafka
            .await_partitions(self.topic, |partitions| {
                !partitions.is_empty() && partitions.iter().all(|p| p.isr_nodes.len() == 3)
            })
            .await;
        sleep(outage / 10).await;
    }

    fn on(&self) -> Scope {
        self.kafka.proxy().on(self.clients)
    }

    /// Applies each fault to a few requests, and waits until it has.
    async fn strike(&mut self, api: ApiKey, faults: &[Fault]) {
        for fault in faults {
            let times = self.rng.usize(2..6);
            let rule = self.on().api(api).times(times).inject(*fault);
            rule.await_hits(1).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    /// Gives a broker two partitions to lead, so that trouble with it matters.
    async fn lead(&mut self, broker: i32) {
        for partition in self.rng.choose_multiple(0..PARTITIONS, 2) {
            self.kafka.move_leader(self.topic, partition, broker).await;
        }
    }
}
