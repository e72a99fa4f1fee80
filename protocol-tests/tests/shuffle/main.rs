//! The shuffle on real Kafka, and against real Flink.

mod flink;
mod lanes;
mod support;
mod topic;
