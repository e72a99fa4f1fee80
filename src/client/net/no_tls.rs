//! Stands in for the `tls` module in a build without it.

use std::io;

use tokio::net::TcpStream;

use super::socket::Socket;
use crate::base::error::{Error, Result};
use crate::base::runtime::Runtime;
use crate::config::Tls;

pub(super) enum Encryptor {}

impl Encryptor {
    pub fn new(_: &Tls) -> Result<Self> {
        Err(Error::config(
            "this build has no TLS; enable handover's `tls-ring` feature",
        ))
    }

    pub async fn handshake(&self, _: &Runtime, _: &str, _: TcpStream) -> Result<Box<dyn Socket>> {
        match *self {}
    }
}

pub(super) fn explain(_: &io::Error) -> Option<Error> {
    None
}
