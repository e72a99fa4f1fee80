//! The background tasks that talk to brokers: fetching, producing, group membership, share groups and administration.

pub(crate) mod admin;
pub(crate) mod fetch;
pub(crate) mod group;
pub(crate) mod produce;
pub(crate) mod share;
pub mod sink;
