//! Sockets: dialling a broker, and pipelining requests on the connection.

mod address;
mod auth;
mod connection;
mod dial;
mod peer;
mod pump;
mod socket;
#[cfg_attr(feature = "tls", path = "tls/mod.rs")]
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod transport;

pub(crate) use address::Address;
pub(crate) use connection::Connection;
pub(crate) use dial::{Dialer, Resolver, Security};
#[cfg(feature = "oidc")]
pub(crate) use tls::Encryptor;
#[cfg(all(feature = "unstable", feature = "key-stores"))]
pub(crate) use tls::{Certificate, Purpose, Role, read_jks, read_pem, read_pkcs12};
