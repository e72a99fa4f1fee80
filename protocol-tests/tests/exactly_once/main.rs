//! Read-process-write on real Kafka, under both group protocols.
//!
//! `HANDOVER_CHAIN_RECORDS` sets the size of the three-stage run.

#[macro_use]
#[path = "../groups/both.rs"]
mod both;

mod bed;
mod chain;
mod controls;
mod markers;
mod recovery;
mod steps;
