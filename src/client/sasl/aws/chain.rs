//! Finding AWS credentials and a region. reqsign knows where to look, and does its I/O through us.

use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, process};

use bytes::Bytes;
use hyper::{Request, Response};
use parking_lot::Mutex;
use regex_lite::Regex;
use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, IMDSv2RegionProvider,
    RequestSigner, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, FileRead, HttpSend, OsEnv, ProvideCredentialChain,
    ProvideCredentialDyn,
};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::sign::{Signer, mac};
use crate::base::error::{Error, Result};
use crate::client::sasl::failure;
use crate::client::services::{Http, Services, read_file};
use crate::config::{AwsIam, Tls};

const MOST_BYTES: usize = 1 << 20;
/// The metadata services are on the link, and away from AWS nothing answers in their place.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Identity {
    settings: AwsIam,
    /// For plain HTTP, and for HTTPS.
    http: [Http; 2],
}

impl Identity {
    pub fn new(settings: &AwsIam, services: &Services) -> Self {
        let local = Services {
            timeout: services.timeout.min(LOCAL_TIMEOUT),
            ..services.clone()
        };
        let http = |services| Http::new(services, &Tls::new(), "SSL_CERT_FILE", MOST_BYTES);
        Self {
            settings: settings.clone(),
            http: [&local, services].map(http),
        }
    }

    /// Runs on the I/O runtime.
    pub(super) async fn signer(&self, host: &str) -> Result<Signer> {
        let outside = Outside {
            http: self.http.clone(),
            last_failure: Arc::default(),
        };
        let context = Context::new()
            .with_env(OsEnv)
            .with_file_read(outside.clone())
            .with_http_send(outside.clone())
            .with_command_execute(outside.clone())
            .with_crypto(outside.clone());
        let region = self.region(host, &context).await?;
        let provider = self.provider(&context, &region);
        let found = provider.provide_credential_dyn(&context).await;
        let problem = match (found, &self.settings.profile) {
            (Ok(Some(credential)), _) => return Ok(Signer { credential, region }),
            (Err(error), _) => format!("could not get AWS credentials: {error}"),
            (Ok(None), Some(name)) => format!("AWS profile `{name}` gives no credentials"),
            (Ok(None), None) => "found no AWS credentials in the environment, the profile, a web \
                identity, the container or the instance; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
                AWS_SECRET_ACCESS_KEY"
                .into(),
        };
        // The chain passes over a source that fails, and keeps the reason to itself.
        Err(match outside.last_failure.lock().take() {
            Some(cause) => {
                failure(format!("{problem} (the last failure was {cause})")).retriable(true)
            }
            None => failure(problem),
        })
    }

    async fn region(&self, host: &str, context: &Context) -> Result<String> {
        if let Some(region) = self.settings.region.as_deref().or(region_in(host)) {
            return Ok(region.into());
        }
        let config = SharedConfig::new().with_imds(IMDSv2RegionProvider::new());
        let config = (self.settings.profile.iter()).fold(config, SharedConfig::with_profile);
        let found = config.resolve_region(context).await.ok().flatten();
        found.ok_or_else(|| {
            Error::config(format!(
                "no AWS region is in the host name `{host}`, the environment or the profile; set AWS_REGION"
            ))
        })
    }

    fn provider(
        &self,
        context: &Context,
        region: &str,
    ) -> Box<dyn ProvideCredentialDyn<Credential = Credential>> {
        let (settings, chain) = (&self.settings, DefaultCredentialProvider::builder());
        let source = match (&settings.keys, &settings.profile) {
            (Some((id, secret, token)), _) => {
                let keys = StaticCredentialProvider::new(id, secret.reveal());
                let keys = token
                    .iter()
                    .fold(keys, |keys, it| keys.with_session_token(it.reveal()));
                DefaultCredentialProvider::with_chain(ProvideCredentialChain::new().push(keys))
            }
            // A profile that fails must not leave the client signing as someone else.
            (None, Some(name)) => chain.with_profile(name).no_env().no_ecs().no_imds().build(),
            (None, None) => chain.build(),
        };
        let Some(arn) = settings.role.clone() else {
            return Box::new(source);
        };
        let region = settings
            .sts_region
            .as_deref()
            .filter(|it| *it != "aws-global")
            .unwrap_or(region);
        let sts =
            reqsign_core::Signer::new(context.clone(), source, RequestSigner::new("sts", region));
        let name = settings
            .session_name
            .as_deref()
            .unwrap_or("aws-msk-iam-auth");
        let role = AssumeRoleCredentialProvider::new(arn, sts)
            .with_region(region.into())
            .with_regional_sts_endpoint()
            .with_role_session_name(name.into());
        let ids = settings.external_id.iter();
        Box::new(ids.fold(role, |role, id| role.with_external_id(id.reveal().into())))
    }
}

/// As in `b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    static REGION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(af|ap|ca|cn|eu|eusc|il|me|mx|sa|us)(-[a-z]+)+-\d+$")
            .expect("a valid pattern")
    });
    host.rsplit('.').find(|label| REGION.is_match(label))
}

#[derive(Clone)]
struct Outside {
    http: [Http; 2],
    last_failure: Arc<Mutex<Option<String>>>,
}

type Outcome<T> = reqsign_core::Result<T>;

fn unexpected(cause: impl fmt::Display) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(cause.to_string())
}

impl HttpSend for Outside {
    async fn http_send(&self, request: Request<Bytes>) -> Outcome<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let http = &self.http[usize::from(request.uri().scheme_str() == Some("https"))];
        let reply = http.send(request).await;
        match &reply {
            Ok(reply) if reply.status().is_success() => {}
            Ok(reply) => {
                *self.last_failure.lock() = Some(format!("{} from {host}", reply.status()))
            }
            Err(error) => *self.last_failure.lock() = Some(error.to_string()),
        }
        reply.map_err(unexpected)
    }
}

impl FileRead for Outside {
    async fn file_read(&self, path: &str) -> Outcome<Vec<u8>> {
        let read = read_file(path.into()).await;
        read.map_err(|cause| unexpected(format_args!("could not read `{path}`")).with_source(cause))
    }
}

impl CommandExecute for Outside {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Outcome<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        command
            .args(args)
            .stdin(process::Stdio::null())
            .kill_on_drop(true);
        let output = command.output().await.map_err(|cause| {
            *self.last_failure.lock() = Some(format!("to run `{program}`: {cause}"));
            unexpected(cause)
        })?;
        if !output.status.success() {
            *self.last_failure.lock() = Some(format!("{} from `{program}`", output.status));
        }
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl CryptoProvider for Outside {
    fn sha1(&self, input: &[u8]) -> Outcome<[u8; 20]> {
        Ok(Sha1::digest(input).into())
    }

    fn sha256(&self, input: &[u8]) -> Outcome<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Outcome<[u8; 20]> {
        Ok(mac::<Sha1>(key, input).into())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Outcome<[u8; 32]> {
        Ok(mac::<Sha256>(key, input).into())
    }
}

impl fmt::Debug for Outside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("handover")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_is_found_only_in_a_label_that_is_one() {
        for (host, region) in [
            (
                "b-1.us-orders-2.ab1.c2.kafka.eu-west-1.amazonaws.com",
                Some("eu-west-1"),
            ),
            (
                "boot-ab1.c2.kafka-serverless.us-gov-east-1.amazonaws.com",
                Some("us-gov-east-1"),
            ),
            (
                "b-1.x.c2.kafka.cn-north-1.amazonaws.com.cn",
                Some("cn-north-1"),
            ),
            ("my-broker-1.example.com", None),
        ] {
            assert_eq!(region_in(host), region);
        }
    }
}
