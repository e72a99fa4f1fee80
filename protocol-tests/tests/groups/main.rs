//! Consumer groups on real Kafka, under the classic protocol and KIP-848.

#[macro_use]
mod both;

mod acks;
mod bed;
mod commits;
mod coordinator;
mod crowd;
mod examples;
mod first_commits;
mod interop;
mod liveness;
mod mock;
mod moving;
mod racks;
mod rebalances;
mod refusals;
mod runner;
mod starts;
mod statics;
mod subscriptions;
