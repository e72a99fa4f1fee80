//! Turns the SASL keys and the JAAS options into a [`Sasl`].

use std::collections::BTreeMap;
use std::sync::Arc;

use super::dialect::Dialect;
use super::jaas::{self, Jaas};
use super::values::{choice, flag, list};
use super::{Entry, Properties, keys};
use crate::base::error::{Error, Result};
use crate::config::token::TokenFile;
use crate::config::{
    AwsIam, Bearer, Issuer, Kerberos, Login, Mechanism, Oidc, Sasl, ScramHash, Secret, Supplied,
};

#[derive(Clone, Copy)]
enum Family {
    Plain,
    Scram(ScramHash),
    OAuthBearer,
    AwsMskIam,
    Gssapi,
}

const MECHANISMS: [(&str, Family); 6] = [
    ("PLAIN", Family::Plain),
    ("SCRAM-SHA-256", Family::Scram(ScramHash::Sha256)),
    ("SCRAM-SHA-512", Family::Scram(ScramHash::Sha512)),
    ("OAUTHBEARER", Family::OAuthBearer),
    ("AWS_MSK_IAM", Family::AwsMskIam),
    ("GSSAPI", Family::Gssapi),
];

/// What the Java classes in these packages do is what happens here anyway.
const KAFKAS_OWN: &str = "org.apache.kafka.common.security.";
const MSKS_OWN: &str = "software.amazon.msk.auth.iam.";

const KERBEROS_MODULE: &str = "Krb5LoginModule";

type Options = BTreeMap<String, Secret>;

impl Properties {
    pub(super) fn sasl(&self) -> Result<Sasl> {
        let entry = self.given("sasl.jaas.config");
        let jaas = entry.map(|entry| {
            jaas::as_kcat(entry.value())
                .filter(|_| self.dialect == Some(Dialect::Librdkafka))
                .map_or_else(|| jaas::parse(entry.value()), Ok)
                .map_err(|problem| entry.refuse(problem))
        });
        let jaas = jaas.transpose()?;
        let family = match self.parsed("sasl.mechanism", |value| choice(value.text, &MECHANISMS))? {
            Some(family) => family,
            None if self.implies_kerberos(jaas.as_ref()) => Family::Gssapi,
            None => {
                return Err(Error::config(format!(
                    "`security.protocol` asks for SASL, so set `sasl.mechanism` to one of {}",
                    MECHANISMS.map(|(name, _)| name).join(", ")
                )));
            }
        };
        let module = match family {
            Family::Plain => "PlainLoginModule",
            Family::Scram(_) => "ScramLoginModule",
            Family::OAuthBearer => "OAuthBearerLoginModule",
            Family::AwsMskIam => "IAMLoginModule",
            Family::Gssapi => KERBEROS_MODULE,
        };
        // Java's two password modules do the same job, and files mix them up unnoticed.
        let takes_password = |module| matches!(module, "PlainLoginModule" | "ScramLoginModule");
        if let (Some(jaas), Some(entry), Some(mechanism)) =
            (&jaas, entry, self.given("sasl.mechanism"))
            && jaas.module != module
            && !(takes_password(module) && takes_password(&jaas.module))
        {
            return Err(entry.contradicts(mechanism, &format!("the login module must be {module}")));
        }
        let options = jaas.map(|jaas| jaas.options).unwrap_or_default();
        Ok(Sasl(match family {
            Family::Plain => Mechanism::Plain(self.login(&options)?),
            Family::Scram(hash) => Mechanism::Scram(hash, self.login(&options)?),
            Family::OAuthBearer => Mechanism::OAuthBearer(self.bearer(options)?),
            Family::AwsMskIam => Mechanism::AwsMskIam(self.aws(&options)?),
            Family::Gssapi => Mechanism::Gssapi(self.kerberos(&options)?),
        }))
    }

    /// It is both clients' default, but a file with a password has only forgotten its mechanism.
    fn implies_kerberos(&self, jaas: Option<&Jaas>) -> bool {
        let is_named = |entry: &Entry| entry.key.starts_with("sasl.kerberos.");
        match jaas {
            Some(jaas) => jaas.module == KERBEROS_MODULE,
            None => self.given("sasl.username").is_none() && self.entries.iter().any(is_named),
        }
    }

    fn handlers(&self) -> impl Iterator<Item = &Entry> {
        let keys = [
            "sasl.login.callback.handler.class",
            "sasl.client.callback.handler.class",
        ];
        keys.into_iter().filter_map(|key| self.given(key))
    }

    fn check_handlers(&self, package: &str) -> Result<()> {
        let is_known = |class: &str| class.starts_with(package) || class.starts_with(KAFKAS_OWN);
        match self.handlers().find(|entry| !is_known(entry.value())) {
            Some(handler) => Err(handler.refuse("names a Java class, which cannot be loaded")),
            None => Ok(()),
        }
    }

    fn login(&self, options: &Options) -> Result<Login> {
        self.check_handlers(KAFKAS_OWN)?;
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
            delegated: is_on(options, "tokenauth"),
        })
    }

    fn bearer(&self, options: Options) -> Result<Bearer> {
        let mut bearer = Bearer::default();
        for (name, value) in options {
            if let Some(name) = name.strip_prefix("extension_") {
                bearer.extensions.insert(name.into(), value.reveal().into());
            }
            bearer.options.insert(name, value);
        }
        if let Some(entry) = self.given("sasl.oauthbearer.extensions") {
            if entry.value().contains('\\') {
                return Err(
                    entry.refuse("has a backslash; give such a value to `Token::extension`")
                );
            }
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
            .filter(|entry| keys::is_token_option(&entry.key));
        let options =
            options.map(|entry| (keys::canonical(&entry.key).into(), entry.value.clone()));
        bearer.options.extend(options);
        // Code may yet bring a token source, which can make sense of more than is understood here.
        match self.issuer(&bearer.options) {
            Ok(Some(issuer)) => bearer.issuer = issuer,
            Ok(None) => {}
            Err(error) => bearer.issuer = Issuer::Unusable(error.to_string()),
        }
        Ok(bearer)
    }

    fn issuer(&self, options: &Options) -> Result<Option<Issuer>> {
        if self.handlers().any(|it| it.value().starts_with(MSKS_OWN)) {
            return Ok(Some(Issuer::Aws(self.aws(options)?)));
        }
        let Some(url) = text(options, "sasl.oauthbearer.token.endpoint.url") else {
            return Ok(None);
        };
        Ok(Some(match url.strip_prefix("file:") {
            Some(path) => {
                let file = TokenFile(path.trim_start_matches("//").into());
                Issuer::Source(Supplied(Arc::new(file)))
            }
            None => Issuer::Oidc(Box::new(self.oidc(url, options)?)),
        }))
    }

    fn oidc(&self, url: String, options: &Options) -> Result<Oidc> {
        self.check_handlers(KAFKAS_OWN)?;
        let key = |name: &str| self.given(&format!("sasl.oauthbearer.{name}"));
        for (name, harmless) in [
            ("grant.type", &["client_credentials"][..]),
            ("metadata.authentication.type", &["none"]),
            (
                "jwt.retriever.class",
                &[".DefaultJwtRetriever", ".ClientCredentialsJwtRetriever"],
            ),
            ("assertion.file", &[]),
            ("assertion.private.key.file", &[]),
            ("assertion.private.key.pem", &[]),
        ] {
            let is_harmless = |entry: &&Entry| harmless.iter().any(|v| entry.value().ends_with(v));
            if let Some(entry) = key(name).filter(|entry| !is_harmless(entry)) {
                return Err(entry.refuse(
                    "asks for a grant that is not built in, as only that of a client's id and secret is",
                ));
            }
        }
        let either = |name: &str, option: &str| {
            (key(name).map(|entry| entry.value().to_owned())).or_else(|| text(options, option))
        };
        let needed = |name: &str, option: &str| {
            either(name, option).ok_or_else(|| {
                Error::config(format!(
                    "OIDC needs `sasl.oauthbearer.{name}`, or `{option}` in `sasl.jaas.config`"
                ))
            })
        };
        // Java has the endpoint's TLS settings among the JAAS options, and librdkafka after `https.`.
        let tls = options.iter().filter_map(|(name, value)| {
            let name = name.strip_prefix("https.").or(name.strip_prefix("ssl."))?;
            Some((format!("ssl.{name}"), value.reveal()))
        });
        Ok(Oidc {
            scope: either("scope", "scope"),
            encodes_credentials: self.parsed("sasl.oauthbearer.header.urlencode", flag)?
                == Some(true),
            tls: Self::from_iter(tls).service_tls()?,
            ..Oidc::new(
                url,
                needed("client.id", "clientId")?,
                needed("client.secret", "clientSecret")?,
            )
        })
    }

    fn aws(&self, options: &Options) -> Result<AwsIam> {
        self.check_handlers(MSKS_OWN)?;
        let refuse = |problem: &str| Err(Error::config(format!("`sasl.jaas.config` {problem}")));
        if text(options, "awsMskRegionProvider").is_some() {
            return refuse("names a Java class in `awsMskRegionProvider`; set AWS_REGION instead");
        }
        if is_on(options, "awsShouldUseFips") {
            return refuse(
                "has `awsShouldUseFips`; give STS's FIPS endpoint in AWS_ENDPOINT_URL_STS instead",
            );
        }
        let secret = |name: &str| text(options, name).map(Secret::new);
        let keys = match (
            text(options, "awsRoleAccessKeyId"),
            secret("awsRoleSecretAccessKey"),
        ) {
            (Some(id), Some(key)) => Some((id, key, secret("awsRoleSessionToken"))),
            (None, None) => None,
            _ => return refuse("needs both `awsRoleAccessKeyId` and `awsRoleSecretAccessKey`"),
        };
        Ok(AwsIam {
            profile: text(options, "awsProfileName"),
            region: None,
            role: text(options, "awsRoleArn"),
            session_name: text(options, "awsRoleSessionName"),
            external_id: secret("awsRoleExternalId"),
            sts_region: text(options, "awsStsRegion"),
            keys,
        })
    }

    fn kerberos(&self, options: &Options) -> Result<Kerberos> {
        self.check_handlers(KAFKAS_OWN)?;
        let key = |name: &str| {
            Some(
                self.given(&format!("sasl.kerberos.{name}"))?
                    .value()
                    .to_owned(),
            )
        };
        let keytab = match (is_on(options, "useKeyTab"), text(options, "keyTab")) {
            (true, None) => {
                return Err(Error::config(
                    "`sasl.jaas.config` has `useKeyTab=true`, so give the file's path as `keyTab`",
                ));
            }
            (true, path) => path,
            (false, _) => key("keytab"),
        };
        let mut kerberos = Kerberos::ticket_cache();
        // That is librdkafka's default, which it does not hold against a cache.
        kerberos.principal = text(options, "principal")
            .or(key("principal").filter(|it| keytab.is_some() || it != "kafkaclient"));
        kerberos.keytab = keytab.map(Into::into);
        kerberos.cache = text(options, "ticketCache");
        let service = text(options, "serviceName").or(key("service.name"));
        Ok(service.into_iter().fold(kerberos, Kerberos::service_name))
    }
}

/// Templates leave options blank to mean "not set".
fn text(options: &Options, name: &str) -> Option<String> {
    let value = options.get(name)?.reveal();
    (!value.is_empty()).then(|| value.to_owned())
}

fn is_on(options: &Options, name: &str) -> bool {
    text(options, name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
}
