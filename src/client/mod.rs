//! Connections, logins, metadata, and the handle that everything above is built from.

pub(crate) mod backoff;
pub(crate) mod cluster;
mod handle;
pub(crate) mod net;
pub(crate) mod sasl;
pub(crate) mod services;
mod telemetry;

pub use handle::{Client, ClientBuilder};
