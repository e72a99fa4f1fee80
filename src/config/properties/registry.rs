//! Reads the keys of Confluent's registry clients and serializers.

use super::values::{choice, flag};
use super::{Entry, Properties};
use crate::base::error::{Error, Result};
use crate::config::{
    Bearer, Issuer, Mechanism, Oidc, RegistryLogin, RegistrySettings, Sasl, Secret,
    SubjectStrategy, Tls,
};

const PREFIX: &str = "schema.registry.";

impl Properties {
    /// `sasl` is the cluster's login, which the registry may inherit.
    pub(super) fn registry(&self, sasl: Option<&Sasl>) -> Result<RegistrySettings> {
        // Confluent's clients take each key with this in front, and all but TLS's without it too.
        let prefixed = self.renamed(|key| key.strip_prefix(PREFIX));
        let mut keys = self.renamed(|key| super::keys::is_for_registry(key).then_some(key));
        keys.entries.extend_from_slice(&prefixed.entries);
        let flawed = |entry: &Entry| Some(entry.refuse(entry.flaw?));
        keys.entries.iter().find_map(flawed).map_or(Ok(()), Err)?;

        let tls = prefixed.service_tls();
        let tls = tls.map_err(|e| e.context(format_args!("after `{PREFIX}`")))?;
        let mut settings = RegistrySettings {
            urls: prefixed.secret("url").unwrap_or_default(),
            login: keys.registry_login(sasl, &tls)?,
            tls,
            auto_register: keys.parsed("auto.register.schemas", flag)? != Some(false),
            normalize: keys.parsed("normalize.schemas", flag)? == Some(true),
            ..RegistrySettings::default()
        };
        for (key, header) in [
            ("bearer.auth.logical.cluster", "target-sr-cluster"),
            ("bearer.auth.identity.pool.id", "confluent-identity-pool-id"),
        ] {
            let value = keys.given(key).map(|entry| entry.value().to_owned());
            settings.headers.extend(value.map(|value| (header, value)));
        }
        for (index, field) in ["key", "value"].into_iter().enumerate() {
            let strategies = [
                ("TopicNameStrategy", SubjectStrategy::Topic),
                ("RecordNameStrategy", SubjectStrategy::Record),
                ("TopicRecordNameStrategy", SubjectStrategy::TopicRecord),
            ];
            let places = [
                ("PrefixSchemaIdSerializer", false),
                ("HeaderSchemaIdSerializer", true),
            ];
            settings.strategies[index] =
                keys.class(&format!("{field}.subject.name.strategy"), &strategies)?;
            settings.ids_in_headers[index] =
                keys.class(&format!("{field}.schema.id.serializer"), &places)?;
        }
        Ok(settings)
    }

    pub(super) fn registry_warnings(&self) -> Vec<String> {
        let prefixed = self.renamed(|key| key.strip_prefix(PREFIX));
        let of_tls = prefixed.review_tls().warnings.into_iter();
        let latest = [self, &prefixed]
            .into_iter()
            .filter_map(|it| it.given("use.latest.version"));
        let latest = latest.filter(|entry| !entry.value().eq_ignore_ascii_case("false"));
        (of_tls.map(|words| format!("after `{PREFIX}`: {words}")))
            .chain(latest.map(|entry| {
                format!(
                    "{entry} has no effect: make the codec with the schema from `Registry::latest`"
                )
            }))
            .collect()
    }

    /// What a Java class stands for, whatever its package.
    fn class<T: Copy + Default>(&self, key: &str, classes: &[(&str, T)]) -> Result<T> {
        let found = self.parsed(key, |value| {
            choice(value.text.rsplit('.').next().unwrap_or_default(), classes)
        });
        found.map(Option::unwrap_or_default)
    }

    fn registry_login(&self, sasl: Option<&Sasl>, tls: &Tls) -> Result<Option<RegistryLogin>> {
        let needed = |key: &str| {
            (self.secret(key))
                .ok_or_else(|| Error::config(format!("the registry's login needs `{key}`")))
        };
        let source = |key: &str, names: [&'static str; 3]| {
            self.parsed(key, |value| {
                choice(value.text, &names.map(|name| (name, name)))
            })
        };
        let basic = source(
            "basic.auth.credentials.source",
            ["URL", "USER_INFO", "SASL_INHERIT"],
        )?;
        let bearer = source(
            "bearer.auth.credentials.source",
            ["STATIC_TOKEN", "OAUTHBEARER", "SASL_OAUTHBEARER_INHERIT"],
        )?;
        let user_info = || {
            let pair = needed("basic.auth.user.info")?;
            match pair.reveal().contains(':') {
                true => Ok(RegistryLogin::Basic(pair)),
                false => Err(Error::config(
                    "`basic.auth.user.info` must be `USER:PASSWORD`",
                )),
            }
        };
        let token = || needed("bearer.auth.token").map(RegistryLogin::Token);
        Ok(Some(match (bearer.or(basic), sasl.map(|sasl| &sasl.0)) {
            (Some("URL"), _) => return Ok(None),
            (Some("USER_INFO"), _) => user_info()?,
            (Some("STATIC_TOKEN"), _) => token()?,
            (Some("OAUTHBEARER"), _) => RegistryLogin::Oidc(Box::new(Oidc {
                scope: self.secret("bearer.auth.scope").map(|s| s.reveal().into()),
                tls: tls.clone(),
                ..Oidc::new(
                    needed("bearer.auth.issuer.endpoint.url")?.reveal(),
                    needed("bearer.auth.client.id")?.reveal(),
                    needed("bearer.auth.client.secret")?.reveal(),
                )
            })),
            (Some("SASL_INHERIT"), Some(Mechanism::Plain(login) | Mechanism::Scram(_, login))) => {
                let pair = format!("{}:{}", login.username, login.password.reveal());
                RegistryLogin::Basic(Secret::new(pair))
            }
            (
                Some("SASL_OAUTHBEARER_INHERIT"),
                Some(Mechanism::OAuthBearer(Bearer {
                    issuer: Issuer::Oidc(oidc),
                    ..
                })),
            ) => RegistryLogin::Oidc(oidc.clone()),
            (Some(source), _) => {
                return Err(Error::config(format!(
                    "the registry's login is {source}, and the cluster's is not of that kind; give it a login of its own in the properties"
                )));
            }
            // Only Java's client has the keys that name a source.
            (None, _) if self.given("basic.auth.user.info").is_some() => user_info()?,
            (None, _) if self.given("bearer.auth.token").is_some() => token()?,
            (None, _) => return Ok(None),
        }))
    }
}
