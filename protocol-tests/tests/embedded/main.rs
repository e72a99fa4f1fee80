//! Keeps `handover::testing::Cluster` honest: each scenario runs unchanged against it and against
//! real Kafka, and other clients work with it.

mod admin;
mod bed;
mod examples;
mod groups;
mod helpers;
mod other_clients;
mod records;
mod shares;
mod sink;
mod transactions;
