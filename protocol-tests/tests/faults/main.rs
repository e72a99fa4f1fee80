//! The client while the cluster changes and fails under it.

mod deposed;
mod follower;
mod health;
mod leaderless;
mod leaders;
mod long_strings;
mod outage;
mod recreation;
mod server_errors;
mod support;
mod throttling;
mod truncation;
