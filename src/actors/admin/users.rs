//! SCRAM users.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse,
    DescribeUserScramCredentialsRequest,
};

use super::Admin;
use super::batch::{Answer, Target, accepted, present};
use crate::base::error::{Error, ErrorCode, Result};
use crate::client::sasl::salt_anew;
use crate::config::ScramHash;
use crate::protocol::wire;

/// Twice Kafka's least, and half its most.
const ITERATIONS: u32 = 8192;

fn code(hash: ScramHash) -> i8 {
    match hash {
        ScramHash::Sha256 => 1,
        ScramHash::Sha512 => 2,
    }
}

fn answer(reply: &AlterUserScramCredentialsResponse, user: &str) -> Answer<()> {
    let result = present(reply.results.iter().find(|it| it.user.as_str() == user))?;
    accepted(result.error_code, &result.error_message)
}

impl Admin {
    /// Every SCRAM user, with the iterations of each hash that they have a password for.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_scram_users(&self) -> Result<BTreeMap<String, BTreeMap<ScramHash, i32>>> {
        let request = DescribeUserScramCredentialsRequest::default().with_users(None);
        self.ask((Target::Any, "list SCRAM users"), request, None, |reply| {
            accepted(reply.error_code, &reply.error_message)?;
            let users = reply.results.iter().map(|user| {
                accepted(user.error_code, &user.error_message)?;
                let hashes = [ScramHash::Sha256, ScramHash::Sha512]
                    .into_iter()
                    .filter_map(|hash| {
                        let mut known = user.credential_infos.iter();
                        Some((
                            hash,
                            known.find(|it| it.mechanism == code(hash))?.iterations,
                        ))
                    });
                Ok((user.user.to_string(), hashes.collect()))
            });
            users.collect()
        })
        .await
    }

    /// Gives each user a password, as `(user, password)`, and creates those who are new. Only a
    /// salted hash is sent, but that is enough to log in with, so use TLS.
    ///
    /// # Cancel safety
    /// Some or all of the passwords may be set even so.
    pub async fn set_scram_passwords(
        &self,
        hash: ScramHash,
        users: &[(&str, &str)],
    ) -> Vec<Result<()>> {
        let salted = Vec::from_iter(users.iter().map(|(user, password)| {
            if password.is_empty() {
                return Err(Error::usage(format!(
                    "the password for user `{user}` is empty"
                )));
            }
            let (salt, salted) = salt_anew(hash, password, ITERATIONS)?;
            Ok(ScramCredentialUpsertion::default()
                .with_name(wire::text(user))
                .with_mechanism(code(hash))
                .with_iterations(ITERATIONS as i32)
                .with_salt(Bytes::from(salt))
                .with_salted_password(Bytes::from(salted)))
        }));
        let sound = Vec::from_iter(salted.iter().flatten().cloned());
        let batch = self.batch(&sound, |user| {
            (
                Target::Controller,
                format!("set the password of user `{}`", user.name),
            )
        });
        let results = batch.send(
            |users| {
                let users = users.iter().copied().cloned();
                AlterUserScramCredentialsRequest::default().with_upsertions(users.collect())
            },
            |reply, user, _| answer(reply, &user.name),
        );
        let mut results = results.await.into_iter();
        let merged = salted.into_iter().filter_map(|salted| match salted {
            Ok(_) => results.next(),
            Err(error) => Some(Err(error)),
        });
        merged.collect()
    }

    /// Deletes each user's password for one hash. A user who has no other is gone.
    ///
    /// # Cancel safety
    /// Some or all of the passwords may be deleted even so.
    pub async fn delete_scram_passwords(&self, hash: ScramHash, users: &[&str]) -> Vec<Result<()>> {
        let batch = self.batch(users, |user| {
            (
                Target::Controller,
                format!("delete the password of user `{user}`"),
            )
        });
        batch
            .already_done(ErrorCode::RESOURCE_NOT_FOUND)
            .send(
                |users| {
                    let users = users.iter().map(|user| {
                        ScramCredentialDeletion::default()
                            .with_name(wire::text(user))
                            .with_mechanism(code(hash))
                    });
                    AlterUserScramCredentialsRequest::default().with_deletions(users.collect())
                },
                |reply, user, _| answer(reply, user),
            )
            .await
    }
}
