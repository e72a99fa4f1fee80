//! Getting tickets from a realm's KDCs, over TCP.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::config::Config;
use super::messages::{self, CANONICALIZE, RENEW, Reply, Request};
use super::ticket::{KINDS_ADVICE, Key, Principal, Ticket};
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::sasl::failure;

const MOST_BYTES: u32 = 1 << 20;
/// Leaves time for another KDC within a login's own limit.
const PATIENCE: Duration = Duration::from_secs(3);
const MOST_REALMS: usize = 8;

const PROOF_REQUIRED: u32 = 25;
const UNAVAILABLE: u32 = 29;
const WRONG_KEY: &str = "the keytab's key is not the principal's; each `ktadd` or new password makes earlier keytabs useless";

/// `keys` has the newest first.
pub(super) async fn granting_ticket(
    config: &Config,
    client: &Principal,
    keys: &[&Key],
) -> Result<Ticket> {
    let server = Principal::granting(&client.realm, &client.realm);
    let request = Request::new(Some(client), &server, 0)?;
    let ask = async {
        let mut reply = call(config, &client.realm, &request.first(None)?).await?;
        if let Reply::Refused(PROOF_REQUIRED, wanted) = reply {
            // One try only, since failures may lock the account.
            let key = keys
                .iter()
                .find(|key| wanted.is_none_or(|kind| key.kind == kind));
            let key = key.ok_or_else(|| {
                failure("the keytab lacks the type of key that the KDC asks for; make it again")
            })?;
            reply = call(config, &client.realm, &request.first(Some(key))?).await?;
        }
        let reply = granted(reply)?;
        let ticket = keys.iter().find_map(|key| request.ticket(&reply, key, 3));
        ticket.ok_or_else(|| failure(WRONG_KEY))
    };
    (ask.await).map_err(|error| error.context(format_args!("could not get a ticket for {client}")))
}

pub(super) async fn renew(config: &Config, granting: &Ticket) -> Result<Ticket> {
    further(config, granting, &granting.server, RENEW).await
}

/// Goes through the realms that trust each other, to that of the host.
pub(super) async fn service_ticket(
    config: &Config,
    granting: &Ticket,
    service: &str,
    host: &str,
) -> Result<Ticket> {
    let (mut granting, mut home) = (
        granting.clone(),
        config.realm_of(host).or(config.default_realm()),
    );
    for _ in 0..MOST_REALMS {
        let realm = granting.server.grants_for().unwrap_or_default();
        // From there on the KDCs know better where the host is.
        home.take_if(|home| *home == realm);
        let server = match home {
            Some(home) => Principal::granting(home, realm),
            None => Principal {
                parts: vec![service.into(), host.into()],
                realm: realm.into(),
            },
        };
        let ticket = further(config, &granting, &server, CANONICALIZE).await?;
        if ticket.server.grants_for().is_none() {
            // The request's checksum and the reply's nonce tie it to the name that was asked for.
            return Ok(ticket);
        }
        granting = ticket;
    }
    Err(failure(format!(
        "the KDCs refer to each other for {service}/{host}; map that host to its realm under [domain_realm]"
    )))
}

async fn further(
    config: &Config,
    granting: &Ticket,
    server: &Principal,
    options: u32,
) -> Result<Ticket> {
    let request = Request::new(None, server, options)?;
    let ask = async {
        let reply = granted(call(config, &server.realm, &request.further(granting)?).await?)?;
        let ticket = request.ticket(&reply, &granting.key, 8);
        ticket.ok_or_else(|| failure("the reply does not answer the request, and may be forged"))
    };
    (ask.await).map_err(|error| error.context(format_args!("could not get a ticket to {server}")))
}

fn granted(reply: Reply) -> Result<Box<picky_krb::messages::KdcRep>> {
    let code = match reply {
        Reply::Granted(reply) => return Ok(reply),
        Reply::Refused(code, _) => code,
    };
    let why = match code {
        1 | 18 | 23 => "the account has expired, is locked or needs a new password",
        6 => "it does not know that principal",
        7 => {
            "it does not know that service; check `sasl.kerberos.service.name`, and that the broker is reached by the host name in its principal"
        }
        14 => {
            return Err(failure(format!(
                "the KDC has no type of key in common with this client; {KINDS_ADVICE}"
            )));
        }
        24 => WRONG_KEY,
        31 | 32 | 44 => "the ticket has expired, or the realm's keys have changed; run `kinit`",
        33 | 37 => "its clock and this machine's differ by too much; correct them",
        _ => "see its log",
    };
    Err(failure(format!("the KDC refused with code {code}: {why}")))
}

async fn call(config: &Config, realm: &str, request: &[u8]) -> Result<Reply> {
    let mut failures = Vec::new();
    for address in config.kdcs(realm)? {
        let reply = tokio::time::timeout(PATIENCE, exchange(&address, request)).await;
        let problem = match reply.map(|reply| reply.map(|bytes| messages::reply(&bytes))) {
            Ok(Ok(Some(Reply::Refused(UNAVAILABLE, _)))) => "it is out of service".into(),
            Ok(Ok(Some(reply))) => return Ok(reply),
            Ok(Ok(None)) => "its reply is not Kerberos".into(),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => format!("no reply within {PATIENCE:?}"),
        };
        failures.push(format!("{address}: {problem}"));
    }
    let message = format!("no KDC answered over TCP ({})", failures.join("; "));
    Err(Error::new(ErrorKind::Network, message))
}

async fn exchange(address: &str, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut socket = TcpStream::connect(address).await?;
    socket
        .write_all(&[&(request.len() as u32).to_be_bytes(), request].concat())
        .await?;
    let length = socket.read_u32().await?;
    if length > MOST_BYTES {
        return Err(io::Error::other("its reply is over 1 MiB"));
    }
    let mut reply = vec![0; length as usize];
    socket.read_exact(&mut reply).await.map(|_| reply)
}
