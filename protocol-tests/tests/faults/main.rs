//! The client while the cluster changes and fails under it.

mod follower;
mod leaders;
mod outage;
mod recreation;
mod support;
mod throttling;
mod truncation;
