//! A broker's host and port.

use std::fmt;
use std::net::Ipv6Addr;

use crate::base::error::{Error, Result};

const DEFAULT_PORT: u16 = 9092;

/// Host and port stay apart, as in Metadata, so that IPv6 literals need no parsing twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An address from a reply; `None` for the placeholders of a broker that is down.
    pub fn advertised(host: &str, port: i32) -> Option<Self> {
        let port = u16::try_from(port).ok()?;
        (!host.is_empty()).then(|| Self {
            host: host.trim_matches(['[', ']']).into(),
            port,
        })
    }

    /// Reads a bootstrap list.
    pub fn parse_list(list: &str) -> Result<Vec<Self>> {
        let entries = list
            .split(|c: char| c == ',' || c.is_whitespace())
            .filter(|entry| !entry.is_empty());
        let addresses = entries.map(Self::parse).collect::<Result<Vec<_>>>()?;
        if addresses.is_empty() {
            return Err(Error::config(
                "bootstrap.servers is empty; give at least one HOST:PORT",
            ));
        }
        Ok(addresses)
    }

    fn parse(entry: &str) -> Result<Self> {
        // Vendors print the listener's protocol in front, as in `SASL_SSL://host:9092`.
        let bare = entry
            .split_once("://")
            .map_or(entry, |(_, rest)| rest)
            .trim_end_matches('/');
        if bare.contains('@') {
            return Err(Error::config(
                "bootstrap.servers holds credentials; give only HOST:PORT, and use sasl.username and sasl.password",
            ));
        }
        let (host, port) = match bare.rsplit_once(':') {
            Some((host, port)) if !bare.ends_with(']') => (host, port.parse().ok()),
            _ => (bare, Some(DEFAULT_PORT)),
        };
        let host = match host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
        {
            Some(literal) => literal.parse::<Ipv6Addr>().is_ok().then_some(literal),
            None => {
                (!host.is_empty() && !host.contains([':', '[', '/', '"', '\''])).then_some(host)
            }
        };
        match (host, port) {
            (Some(host), Some(port @ 1..)) => Ok(Self {
                host: host.into(),
                port,
            }),
            _ => Err(Error::config(format!(
                "bootstrap.servers has `{entry}`, which is not HOST:PORT or [IPV6]:PORT"
            ))),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_lists_as_people_write_them() {
        let list = Address::parse_list(" a:1, [::1]:2,SASL_SSL://c.example:3/ d [::2],").unwrap();
        let shown: Vec<_> = list.iter().map(Address::to_string).collect();
        assert_eq!(
            shown,
            ["a:1", "[::1]:2", "c.example:3", "d:9092", "[::2]:9092"]
        );
        assert_eq!(list[1].host, "::1");
    }

    #[test]
    fn a_bad_entry_is_quoted() {
        for entry in [
            "a:b", ":9092", "a:70000", "a:0", "::1:9092", "[x]:1", "\"a:1\"",
        ] {
            let error = Address::parse_list(entry).unwrap_err();
            assert!(error.to_string().contains(entry), "{error}");
        }
        assert!(Address::parse_list(" , ").is_err());
    }

    #[test]
    fn a_password_in_the_address_is_not_repeated() {
        let error = Address::parse_list("kafka://me:hunter2@host:1").unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
