//! The source, event time and alignment, on records that Java wrote.

mod alignment;
mod board;
mod discovery;
mod event_time;
mod examples;
mod group;
mod offsets;
mod restore;
mod support;
