//! Sockets: dialling a broker, and pipelining requests on the connection.

mod address;
mod connection;
mod dial;
mod pump;
mod transport;

pub(crate) use address::Address;
pub(crate) use connection::{Connection, Reply};
pub(crate) use dial::{Dialer, Resolver};
