//! Typed jobs on the test driver: each operator against a plain model, over random interleavings and crashes.

mod bad_records;
mod bench;
mod graph;
mod joins;
mod process;
mod stateless;
mod stored;
mod tables;
mod windows;
