//! Turns the security keys, which only make sense together, into [`Tls`] and [`Sasl`].

use std::sync::Arc;

use super::jaas::{self, Jaas};
use super::values::{choice, flag, list};
use super::{Entry, Properties, keys};
use crate::base::error::{Error, Result};
use crate::config::token::TokenFile;
use crate::config::{
    Bearer, ClientSettings, Login, Material, Mechanism, Sasl, ScramHash, Secret, Supplied, Tls,
    TlsVersion,
};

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

#[derive(Clone, Copy)]
enum Family {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
}

const MECHANISMS: [(&str, Family); 4] = [
    ("PLAIN", Family::Plain),
    ("SCRAM-SHA-256", Family::Scram(ScramHash::Sha256)),
    ("SCRAM-SHA-512", Family::Scram(ScramHash::Sha512)),
    ("OAUTHBEARER", Family::OAuthBearer),
];

pub(super) fn apply(properties: &Properties, client: &mut ClientSettings) -> Result<()> {
    let protocol = properties.protocol(&mut client.bootstrap)?;
    let tls = properties.tls()?;
    let mut material = tls.trust.iter().chain(&tls.identity);
    if let (false, Some(material)) = (protocol.tls, material.next()) {
        return Err(unused(&material.label, "SSL or SASL_SSL"));
    }
    let credentials = [
        "sasl.jaas.config",
        "sasl.username",
        "sasl.password",
        "sasl.mechanism",
    ];
    let mut credentials = credentials.iter().filter_map(|key| properties.given(key));
    // Dumps of a Java client's defaults name GSSAPI whether or not SASL is in use.
    let credential = credentials.find(|entry| entry.value() != "GSSAPI");
    if let (false, Some(entry)) = (protocol.sasl, credential) {
        return Err(unused(entry, "SASL_SSL or SASL_PLAINTEXT"));
    }
    client.tls = protocol.tls.then_some(tls);
    client.sasl = protocol.sasl.then(|| properties.sasl()).transpose()?;
    Ok(())
}

fn unused(key: impl std::fmt::Display, protocols: &str) -> Error {
    Error::config(format!(
        "{key} would be ignored, because `security.protocol` is not {protocols}"
    ))
}

impl Properties {
    /// Templates leave keys blank to mean "not set".
    fn given(&self, key: &str) -> Option<&Entry> {
        self.entry(key).filter(|entry| !entry.value().is_empty())
    }

    fn secret(&self, key: &str) -> Option<Secret> {
        self.given(key).map(|entry| entry.value.clone())
    }

    fn parsed<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        self.given(key).map(|entry| entry.parse(parse)).transpose()
    }

    /// Also takes prefixes such as `SASL_SSL://` off the addresses.
    fn protocol(&self, bootstrap: &mut String) -> Result<Protocol> {
        let mut protocol = self.parsed("security.protocol", |value| choice(value, &PROTOCOLS))?;
        let mut addresses = Vec::new();
        for address in list(bootstrap) {
            let (prefix, address) = address.split_once("://").unwrap_or(("", address));
            if let Ok(implied) = choice(prefix, &PROTOCOLS)
                && *protocol.get_or_insert(implied) != implied
            {
                return Err(Error::config(format!(
                    "`{prefix}://` in `bootstrap.servers` contradicts `security.protocol` or another address"
                )));
            }
            addresses.push(address);
        }
        *bootstrap = addresses.join(",");
        Ok(protocol.unwrap_or_default())
    }

    fn tls(&self) -> Result<Tls> {
        for key in ["ssl.truststore.type", "ssl.keystore.type"] {
            // The content decides, as in Java, where a "JKS" store is often PKCS#12.
            self.parsed(key, |value| {
                choice(value, &[("JKS", ()), ("PKCS12", ()), ("PEM", ())])
            })?;
        }
        let trust = [
            self.store("ssl.truststore.location", "ssl.truststore.password"),
            // librdkafka's word for the system's roots.
            self.material("ssl.ca.location")
                .filter(|_| self.get("ssl.ca.location") != Some("probe")),
            self.material("ssl.ca.pem"),
        ];
        let check_name = |value: &str| match value {
            "" => Ok(false),
            _ => choice(value, &[("https", true), ("none", false)]),
        };
        let check_name = self
            .entry("ssl.endpoint.identification.algorithm")
            .map(|e| e.parse(check_name));
        Ok(Tls {
            trust: trust.into_iter().flatten().collect(),
            identity: self.identity()?,
            key_password: self.secret("ssl.key.password"),
            skip_host_name_check: check_name.transpose()? == Some(false),
            skip_verification: self.parsed("enable.ssl.certificate.verification", flag)?
                == Some(false),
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
            self.parsed("ssl.protocol", |value| choice(value, &ceilings))? != Some(false);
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

    fn sasl(&self) -> Result<Sasl> {
        let Some(mechanism) = self.given("sasl.mechanism") else {
            return Err(Error::config(
                "`security.protocol` asks for SASL, so set `sasl.mechanism` to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER",
            ));
        };
        let family = mechanism.parse(|value| choice(value, &MECHANISMS));
        let family = family.map_err(|e| match mechanism.value() {
            "AWS_MSK_IAM" => e.advise("MSK also takes IAM over OAUTHBEARER, with a token source"),
            _ => e,
        })?;
        let module = match family {
            Family::Plain => "PlainLoginModule",
            Family::Scram(_) => "ScramLoginModule",
            Family::OAuthBearer => "OAuthBearerLoginModule",
        };
        let mut jaas = None;
        if let Some(entry) = self.given("sasl.jaas.config") {
            let parsed = jaas::parse(entry.value()).map_err(|problem| entry.refuse(problem))?;
            // Java's two password modules do the same job, and files mix them up unnoticed.
            let takes_password = |module| matches!(module, "PlainLoginModule" | "ScramLoginModule");
            if parsed.module != module
                && !(takes_password(module) && takes_password(&parsed.module))
            {
                return Err(
                    entry.contradicts(mechanism, &format!("the login module must be {module}"))
                );
            }
            jaas = Some(parsed);
        }
        Ok(Sasl(match family {
            Family::Plain => Mechanism::Plain(self.login(jaas)?),
            Family::Scram(hash) => Mechanism::Scram(hash, self.login(jaas)?),
            Family::OAuthBearer => Mechanism::OAuthBearer(self.bearer(jaas)?),
        }))
    }

    fn login(&self, jaas: Option<Jaas>) -> Result<Login> {
        let handlers = [
            "sasl.login.callback.handler.class",
            "sasl.client.callback.handler.class",
        ];
        if let Some(handler) = handlers.iter().find_map(|key| self.given(key)) {
            return Err(handler.refuse("names a Java class, which cannot be loaded"));
        }
        let options = jaas.map(|jaas| jaas.options).unwrap_or_default();
        let credential = |name: &str| match (self.given(&format!("sasl.{name}")), options.get(name))
        {
            // A key set in code overrides the file; within a file they must agree.
            (Some(entry), Some(other)) if entry.line.is_some() && entry.value != *other => {
                Err(entry.refuse("contradicts `sasl.jaas.config`; keep one of them"))
            }
            (Some(Entry { value, .. }), _) | (None, Some(value)) => Ok(value.clone()),
            (None, None) => Err(Error::config(format!(
                "SASL needs `sasl.{name}`, or `{name}` in `sasl.jaas.config`"
            ))),
        };
        Ok(Login {
            username: credential("username")?.reveal().into(),
            password: credential("password")?,
            delegated: options
                .get("tokenauth")
                .is_some_and(|value| flag(value.reveal()) == Ok(true)),
        })
    }

    fn bearer(&self, jaas: Option<Jaas>) -> Result<Bearer> {
        let mut bearer = Bearer::default();
        for (name, value) in jaas.into_iter().flat_map(|jaas| jaas.options) {
            if let Some(name) = name.strip_prefix("extension_") {
                bearer.extensions.insert(name.into(), value.reveal().into());
            }
            bearer.options.insert(name, value);
        }
        if let Some(entry) = self.given("sasl.oauthbearer.extensions") {
            for pair in list(entry.value()) {
                let pair = pair.split_once('=');
                let (name, value) =
                    pair.ok_or_else(|| entry.refuse("must be a list of `name=value`"))?;
                bearer
                    .extensions
                    .insert(name.trim().into(), value.trim().into());
            }
        }
        let options = self
            .entries
            .iter()
            .filter(|entry| entry.key.starts_with("sasl.oauthbearer."));
        let options =
            options.map(|entry| (keys::canonical(&entry.key).into(), entry.value.clone()));
        bearer.options.extend(options);
        let endpoint = self.get("sasl.oauthbearer.token.endpoint.url");
        if let Some(path) = endpoint.and_then(|url| url.strip_prefix("file:")) {
            let file = TokenFile(path.trim_start_matches("//").into());
            bearer.source = Some(Supplied(Arc::new(file)));
        }
        Ok(bearer)
    }
}
