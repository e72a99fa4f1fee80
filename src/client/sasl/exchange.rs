//! The messages of PLAIN, SCRAM and OAUTHBEARER, with no I/O.

mod scram;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use self::scram::salt_anew;
#[cfg(all(feature = "unstable", feature = "key-stores"))]
pub(crate) use self::scram::start as start_scram;
use super::failure;
use crate::base::error::Result;
use crate::config::{Login, SaslExchange, SaslMechanism, ScramHash, Token};

/// SCRAM with this hash, or else PLAIN.
pub(super) struct Password(pub Option<ScramHash>, pub Login);

impl SaslMechanism for Password {
    type Exchange = Exchange;

    fn name(&self) -> &str {
        ScramHash::mechanism(self.0)
    }

    async fn start(&self, _: &str) -> Result<Turn> {
        match self.0 {
            None => Exchange::plain(&self.1),
            Some(hash) => Exchange::scram(hash, &self.1),
        }
    }

    fn user(&self) -> Option<&str> {
        Some(&self.1.username)
    }
}

/// A login in progress, named for what it awaits. Send the message that came with it, and give the reply to [`Exchange::handle_reply`].
pub(crate) enum Exchange {
    Acceptance,
    BearerVerdict,
    /// The broker has explained its refusal and waits for an acknowledgement before it fails the login.
    BearerFailure(String),
    Challenge(scram::ExpectChallenge),
    Signature(scram::ExpectSignature),
    Nothing,
}

/// The state to be in after sending the message.
pub(crate) type Turn = (Exchange, Vec<u8>);

impl Exchange {
    /// RFC 4616.
    pub fn plain(login: &Login) -> Result<Turn> {
        let (username, password) = (&login.username, login.password.reveal());
        if username.contains('\0') || password.contains('\0') {
            return Err(failure("a user name or password cannot contain NUL"));
        }
        let message = format!("\0{username}\0{password}");
        Ok((Self::Acceptance, message.into_bytes()))
    }

    /// RFC 5802.
    pub fn scram(hash: ScramHash, login: &Login) -> Result<Turn> {
        Ok(scram::start(hash, login, scram::nonce()?))
    }

    /// RFC 7628. The token's own extensions win over the `configured` ones.
    pub fn bearer(token: &Token, configured: &BTreeMap<String, String>) -> Result<Turn> {
        let value = token.value.reveal();
        if value.is_empty() || !value.bytes().all(|b| b.is_ascii_graphic()) {
            return Err(failure(
                "the token is empty or has spaces or control characters; pass it without `Bearer` or a line ending",
            ));
        }
        let mut message = format!("n,,\x01auth=Bearer {value}\x01");
        let extensions: BTreeMap<_, _> = configured.iter().chain(&token.extensions).collect();
        for (name, value) in extensions {
            let named = !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphabetic());
            let printable = value.bytes().all(|b| b.is_ascii_graphic() || b == b' ');
            if !named || name == "auth" || value.is_empty() || !printable {
                return Err(failure(format!(
                    "extension {name:?} needs a name of letters other than `auth`, and a printable ASCII value"
                )));
            }
            message += &format!("{name}={value}\x01");
        }
        message.push('\x01');
        Ok((Self::BearerVerdict, message.into_bytes()))
    }

    /// Takes a reply that carried no error code. `None` means that the login is complete.
    pub fn handle_reply(self, reply: &[u8]) -> Result<Option<Turn>> {
        match self {
            Self::Acceptance => Ok(None),
            Self::BearerVerdict if reply.is_empty() => Ok(None),
            Self::BearerVerdict => {
                let reason = String::from_utf8_lossy(reply).into_owned();
                Ok(Some((Self::BearerFailure(reason), vec![1])))
            }
            Self::BearerFailure(reason) => {
                Err(failure(format!("the broker refused the token: {reason}")))
            }
            Self::Challenge(state) => state.answer(reply).map(Some),
            Self::Signature(state) => state.verify(reply).map(|()| None),
            Self::Nothing => Err(failure("the login is over")),
        }
    }
}

impl SaslExchange for Exchange {
    fn answer(&mut self, reply: &[u8]) -> Result<Option<Vec<u8>>> {
        let turn = std::mem::replace(self, Self::Nothing).handle_reply(reply)?;
        Ok(turn.map(|(next, message)| {
            *self = next;
            message
        }))
    }
}
