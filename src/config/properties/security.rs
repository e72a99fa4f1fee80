//! Reads the keys of the security protocol and of [`Tls`], which only make sense together.

use super::dialect::Dialect;
use super::values::{Value, addresses, choice, flag, list};
use super::{Entry, Properties, keys};
use crate::base::error::{Error, Result};
use crate::config::{ClientSettings, Material, Secret, Tls, TlsVersion};

#[derive(Clone, Copy, Default, PartialEq)]
struct Protocol {
    tls: bool,
    sasl: bool,
}

const PROTOCOLS: [(&str, Protocol); 4] = [
    (
        "PLAINTEXT",
        Protocol {
            tls: false,
            sasl: false,
        },
    ),
    (
        "SSL",
        Protocol {
            tls: true,
            sasl: false,
        },
    ),
    (
        "SASL_PLAINTEXT",
        Protocol {
            tls: false,
            sasl: true,
        },
    ),
    (
        "SASL_SSL",
        Protocol {
            tls: true,
            sasl: true,
        },
    ),
];

pub(super) const HOST_NAME_CHECK: &str = "ssl.endpoint.identification.algorithm";
pub(super) const VERIFICATION: &str = "enable.ssl.certificate.verification";

pub(super) fn apply(properties: &Properties, client: &mut ClientSettings) -> Result<()> {
    let protocol;
    (protocol, client.bootstrap) = properties.protocol()?;
    client.tls = protocol.tls.then(|| properties.tls()).transpose()?;
    client.sasl = protocol.sasl.then(|| properties.sasl()).transpose()?;
    Ok(())
}

/// Which parts of security a file turns on. The keys of the other parts ask for nothing.
pub(super) struct InUse {
    protocol: Protocol,
    bearer: bool,
    kerberos: bool,
}

impl InUse {
    /// `None` if the protocol or the addresses are bad, which is an error of its own.
    pub fn of(properties: &Properties) -> Option<Self> {
        let mechanism = properties.given("sasl.mechanism").map(Entry::value);
        Some(Self {
            protocol: properties.protocol().ok()?.0,
            bearer: mechanism.is_some_and(|name| name.eq_ignore_ascii_case("OAUTHBEARER")),
            kerberos: mechanism.is_none_or(|name| name.eq_ignore_ascii_case("GSSAPI")),
        })
    }

    /// Why a key has no part in the connection, if it has none.
    pub fn rules_out(&self, key: &str) -> Option<&'static str> {
        let Protocol { tls, sasl } = self.protocol;
        let key = key.trim_start_matches("enable.");
        let for_tokens = keys::is_token_option(key);
        if !tls && (key.starts_with("ssl.") || (!sasl && key == "security.providers")) {
            Some("`security.protocol` is not SSL or SASL_SSL")
        } else if !sasl && (key.starts_with("sasl.") || for_tokens) {
            Some("`security.protocol` is not SASL_SSL or SASL_PLAINTEXT")
        } else if !self.bearer && for_tokens {
            Some("`sasl.mechanism` is not OAUTHBEARER")
        } else if !self.kerberos && key.starts_with("sasl.kerberos.") {
            Some("`sasl.mechanism` is not GSSAPI")
        } else if self.bearer && matches!(key, "sasl.username" | "sasl.password") {
            Some("`sasl.mechanism` is OAUTHBEARER")
        } else {
            None
        }
    }
}

impl Properties {
    /// Templates leave keys blank to mean "not set".
    pub(super) fn given(&self, key: &str) -> Option<&Entry> {
        self.entry(key).filter(|entry| !entry.value().is_empty())
    }

    /// The entries to whose keys `rename` gives another name, under that name.
    pub(super) fn renamed(&self, rename: impl Fn(&str) -> Option<&str>) -> Self {
        let renamed = self.entries.iter().filter_map(|entry| {
            let key = rename(&entry.key)?.into();
            Some(Entry {
                key,
                ..entry.clone()
            })
        });
        Self {
            entries: renamed.collect(),
            dialect: self.dialect,
        }
    }

    /// The entries that turn a check of the server's certificate off.
    pub(super) fn lifted_checks(&self) -> impl Iterator<Item = &Entry> {
        let tls = self.tls().unwrap_or_default();
        let checks = [
            (tls.skip_host_name_check, HOST_NAME_CHECK),
            (tls.skip_verification, VERIFICATION),
        ];
        (checks.into_iter()).filter_map(|(lifted, key)| self.entry(key).filter(|_| lifted))
    }

    pub(super) fn secret(&self, key: &str) -> Option<Secret> {
        self.given(key).map(|entry| entry.value.clone())
    }

    pub(super) fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(Value<'_>) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let entry = self.given(key);
        entry
            .map(|entry| entry.parse(self.dialect, parse))
            .transpose()
    }

    /// Also gives the addresses, without prefixes such as `SASL_SSL://`.
    fn protocol(&self) -> Result<(Protocol, String)> {
        let mut protocol = self.parsed("security.protocol", |v| choice(v.text, &PROTOCOLS))?;
        let bootstrap = self.parsed("bootstrap.servers", addresses)?;
        let mut addresses = Vec::new();
        for address in list(bootstrap.as_deref().unwrap_or_default()) {
            let (prefix, address) = address.split_once("://").unwrap_or(("", address));
            addresses.push(address);
            let Ok(implied) = choice(prefix, &PROTOCOLS) else {
                continue;
            };
            let agrees = if self.dialect == Some(Dialect::Java) {
                // To Java a prefix means nothing, but it must not promise what the connection lacks.
                let Protocol { tls, sasl } = protocol.unwrap_or_default();
                (tls || !implied.tls) && (sasl || !implied.sasl)
            } else {
                *protocol.get_or_insert(implied) == implied
            };
            if !agrees {
                let key = self
                    .given("bootstrap.servers")
                    .map_or("", |entry| &entry.key);
                return Err(Error::config(format!(
                    "`{prefix}://` in `{key}` contradicts `security.protocol` or another address"
                )));
            }
        }
        Ok((protocol.unwrap_or_default(), addresses.join(",")))
    }

    pub(super) fn tls(&self) -> Result<Tls> {
        for store in ["ssl.truststore", "ssl.keystore"] {
            if self.given(&format!("{store}.location")).is_some() {
                // The content decides, as in Java, where a "JKS" store is often PKCS#12.
                self.parsed(&format!("{store}.type"), |value| {
                    choice(value.text, &[("JKS", ()), ("PKCS12", ()), ("PEM", ())])
                })?;
            } else if let Some(kind) = self.given(&format!("{store}.type"))
                && ["PKCS11", "Windows-", "Keychain"]
                    .iter()
                    .any(|name| kind.value().starts_with(name))
            {
                return Err(kind.refuse("names a store that is not a file, which is not supported"));
            }
        }
        let trust = [
            self.store("ssl.truststore.location", "ssl.truststore.password"),
            // librdkafka's word for the system's roots.
            self.material("ssl.ca.location")
                .filter(|_| self.get("ssl.ca.location") != Some("probe")),
            self.material("ssl.ca.pem"),
        ];
        let check_name = |value: Value<'_>| match value.text {
            // librdkafka has no blank value, and kcat goes on checking.
            "" => Ok(value.dialect == Some(Dialect::Librdkafka)),
            name => choice(name, &[("https", true), ("none", false)]),
        };
        let check_name = (self.entry(HOST_NAME_CHECK)).map(|e| e.parse(self.dialect, check_name));
        Ok(Tls {
            trust: trust.into_iter().flatten().collect(),
            identity: self.identity()?,
            key_password: self.secret("ssl.key.password"),
            skip_host_name_check: check_name.transpose()? == Some(false),
            skip_verification: self.parsed(VERIFICATION, flag)? == Some(false),
            only_version: self.only_version()?,
            #[cfg(feature = "rustls-023")]
            rustls: None,
        })
    }

    fn material(&self, key: &str) -> Option<Material> {
        let entry = self.given(key)?;
        let label = format!("`{}`", entry.key);
        // A key pasted where its path belongs must not be printed as a missing file.
        Some(
            if key.ends_with(".location") && !entry.value().contains("-----BEGIN") {
                Material::file(&label, entry.value())
            } else {
                Material::text(&label, entry.value())
            },
        )
    }

    fn store(&self, location: &str, password: &str) -> Option<Material> {
        Some(self.material(location)?.locked(self.secret(password)))
    }

    fn identity(&self) -> Result<Vec<Material>> {
        const STORE: &str = "ssl.keystore.location";
        for rivals in [
            [STORE, "ssl.certificate.location", "ssl.certificate.pem"],
            [STORE, "ssl.key.location", "ssl.key.pem"],
        ] {
            let mut given = rivals.iter().filter_map(|key| self.given(key));
            if let (Some(one), Some(other)) = (given.next(), given.next()) {
                return Err(one.contradicts(other, "a client has one certificate and key"));
            }
        }
        let parts = [
            "ssl.certificate.location",
            "ssl.certificate.pem",
            "ssl.key.location",
            "ssl.key.pem",
        ];
        let parts = parts.iter().filter_map(|key| self.material(key));
        Ok(parts
            .chain(self.store(STORE, "ssl.keystore.password"))
            .collect())
    }

    fn only_version(&self) -> Result<Option<TlsVersion>> {
        // In Java this is a ceiling, so it rules out nothing that `ssl.enabled.protocols` allows below it.
        let ceilings = [
            ("TLSv1.3", true),
            ("TLSv1.2", false),
            ("TLS", true),
            ("SSL", true),
        ];
        let allows_13 =
            self.parsed("ssl.protocol", |value| choice(value.text, &ceilings))? != Some(false);
        let listed = self
            .get("ssl.enabled.protocols")
            .filter(|listed| !listed.is_empty());
        let enabled =
            |name| listed.is_none_or(|listed| list(listed).any(|v| v.eq_ignore_ascii_case(name)));
        match (enabled("TLSv1.2"), enabled("TLSv1.3") && allows_13) {
            (true, true) => Ok(None),
            (true, false) => Ok(Some(TlsVersion::V1_2)),
            (false, true) => Ok(Some(TlsVersion::V1_3)),
            (false, false) => Err(Error::config(
                "`ssl.enabled.protocols` and `ssl.protocol` must leave TLSv1.2 or TLSv1.3 enabled",
            )),
        }
    }
}
