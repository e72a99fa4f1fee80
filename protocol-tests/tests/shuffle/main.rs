//! The shuffle on real Kafka, and against real Flink.

mod example;
mod flink;
mod flink_jobs;
mod group;
mod keyed;
mod lanes;
mod rescale;
mod stage;
mod support;
mod topic;
