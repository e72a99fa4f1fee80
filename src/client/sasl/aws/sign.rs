//! The presigned request, in AWS's Signature Version 4, that stands for a login to MSK. No I/O.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use reqsign_aws_v4::{Credential, EMPTY_STRING_SHA256};
use reqsign_core::time::Timestamp;
use sha2::{Digest, Sha256};

use crate::client::services::{USER_AGENT, escape};

pub(super) const VERSION: &str = "2020_10_22";
pub(super) const LIFE: Duration = Duration::from_secs(900);
const SERVICE: &str = "kafka-cluster";
const ALGORITHM: &str = "AWS4-HMAC-SHA256";

#[derive(Clone)]
pub(super) struct Signer {
    pub credential: Credential,
    pub region: String,
}

impl Signer {
    pub fn expiry(&self) -> Option<SystemTime> {
        self.credential.expires_in.map(Timestamp::as_system_time)
    }

    /// The first message of `AWS_MSK_IAM`.
    pub fn payload(&self, host: &str, time: Timestamp) -> String {
        let fields = [("version", VERSION.into()), ("host", host.into())];
        let fields = fields.into_iter().chain(self.presign(host, time));
        let fields = fields.map(|(name, value)| (name.to_lowercase(), value));
        serde_json::Value::from_iter(fields).to_string()
    }

    /// The token for OAUTHBEARER.
    pub fn token(&self, time: Timestamp) -> String {
        let host = format!("kafka.{}.amazonaws.com", self.region);
        let query = query(&self.presign(&host, time));
        URL_SAFE_NO_PAD.encode(format!("https://{host}/?{query}"))
    }

    /// The request's parameters, in the order of AWS's Python signer.
    fn presign(&self, host: &str, time: Timestamp) -> Vec<(&'static str, String)> {
        let (keys, day, moment) = (&self.credential, time.format_date(), time.format_iso8601());
        let scope = [&day, &self.region, SERVICE, "aws4_request"];
        let mut parameters = vec![
            ("Action", format!("{SERVICE}:Connect")),
            ("X-Amz-Algorithm", ALGORITHM.into()),
            (
                "X-Amz-Credential",
                format!("{}/{}", keys.access_key_id, scope.join("/")),
            ),
            ("X-Amz-Date", moment.clone()),
            ("X-Amz-Expires", LIFE.as_secs().to_string()),
            ("X-Amz-SignedHeaders", "host".into()),
        ];
        parameters.extend((keys.session_token.clone()).map(|it| ("X-Amz-Security-Token", it)));
        let mut sorted = parameters.clone();
        sorted.sort();
        let query = query(&sorted);
        let request = format!("GET\n/\n{query}\nhost:{host}\n\nhost\n{EMPTY_STRING_SHA256}");
        let digest = hex(&Sha256::digest(request));
        let statement = format!("{ALGORITHM}\n{moment}\n{}\n{digest}", scope.join("/"));
        let key = format!("AWS4{}", keys.secret_access_key).into_bytes();
        let signature = (scope.into_iter().chain([&*statement])).fold(key, |key, part| {
            mac::<Sha256>(&key, part.as_bytes()).to_vec()
        });
        parameters.extend([
            ("X-Amz-Signature", hex(&signature)),
            ("User-Agent", USER_AGENT.into()),
        ]);
        parameters
    }
}

pub(super) fn mac<D: EagerHash>(key: &[u8], data: &[u8]) -> hmac::digest::Output<Hmac<D>> {
    let mac = Hmac::<D>::new_from_slice(key).expect("HMAC takes keys of any length");
    mac.chain_update(data).finalize().into_bytes()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn query(parameters: &[(&str, String)]) -> String {
    let pairs = parameters
        .iter()
        .map(|(name, value)| format!("{name}={}", escape(value)));
    Vec::from_iter(pairs).join("&")
}

/// The payload and the token of a key's id, secret and session token, at a time like `20260102T030405Z`.
#[cfg(feature = "unstable")]
pub(crate) fn sign_for_msk(
    (id, secret, token): (&str, &str, Option<&str>),
    region: &str,
    host: &str,
    time: &str,
) -> Option<[String; 2]> {
    let credential = Credential {
        access_key_id: id.into(),
        secret_access_key: secret.into(),
        session_token: token.map(Into::into),
        expires_in: None,
    };
    let (region, time) = (region.into(), time.parse().ok()?);
    let signer = Signer { credential, region };
    Some([signer.payload(host, time), signer.token(time)])
}
