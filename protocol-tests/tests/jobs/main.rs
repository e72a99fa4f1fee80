//! Typed jobs on real Kafka, with Java writing and reading, and SQLite and Flink giving the answers.

mod changes;
mod ending;
mod flink;
mod nexmark;
mod queries;
mod removal;
mod running;
mod support;
mod threads;
mod traces;
