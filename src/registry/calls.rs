//! The registry's calls.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::schema::{Id, Registered, Schema};
use super::transport::{Call, Transport};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::after;
use crate::client::services::escape;

/// A registry's replicas follow its leader, and one may not have heard yet of what was just registered.
const REPLICATION_WAITS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];

/// A schema registry. Cheap to clone, and it keeps its [`Client`](crate::Client) alive.
///
/// These calls retry within the client's API timeout. An outage that lasts is logged, and shows in
/// [`Client::health`](crate::Client::health).
///
/// ```no_run
/// use handover::registry::{Registry, Schema};
///
/// # async fn sample(client: &handover::Client) -> handover::Result<()> {
/// let registry = Registry::builder(client).url("https://registry.example.com").build()?;
/// let registered = registry.register("names-value", &Schema::avro(r#""string""#)).await?;
/// println!("schema {} is version {}", registered.id, registered.version);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Registry(pub(super) Arc<Transport>);

/// A registry's calls, all with one deadline or with none.
pub(super) struct Calls<'a>(pub &'a Registry, pub Option<Instant>);

impl Registry {
    /// Adds a version to `subject`, unless it has this schema already.
    ///
    /// # Errors
    /// If the schema is malformed, or is incompatible with the subject's earlier versions.
    ///
    /// # Cancel safety
    /// If cancelled, it may be registered even so.
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<Registered> {
        let calls = self.calls();
        calls.register(subject, schema).await?;
        // Only newer registries give the version in their reply.
        let found = calls.just_written(calls.lookup(subject, schema)?).await?;
        Registered::from_json(&found.unwrap_or_default()).ok_or_else(unreadable)
    }

    /// The version of `subject` that is this schema, if there is one.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn lookup(&self, subject: &str, schema: &Schema) -> Result<Option<Registered>> {
        let found = self.0.call(self.calls().lookup(subject, schema)?).await?;
        read(found, Registered::from_json)
    }

    /// The newest version of `subject`, if it has one.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn latest(&self, subject: &str) -> Result<Option<Registered>> {
        let call = self.calls().get(path(subject, "/versions/latest")?);
        read(self.0.call(call).await?, Registered::from_json)
    }

    /// That version of `subject`, if there is one.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn version(&self, subject: &str, version: i32) -> Result<Option<Registered>> {
        let call = self
            .calls()
            .get(path(subject, format_args!("/versions/{version}"))?);
        read(self.0.call(call).await?, Registered::from_json)
    }

    /// The schema with this id, if there is one.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn schema(&self, id: i32) -> Result<Option<Schema>> {
        self.calls().schema(Id::Number(id)).await
    }

    fn calls(&self) -> Calls<'_> {
        Calls(
            self,
            Some(after(self.0.client.settings().client.api_timeout)),
        )
    }
}

impl Calls<'_> {
    pub async fn schema(&self, id: Id) -> Result<Option<Schema>> {
        let path = match id {
            Id::Number(..0) => return Ok(None),
            Id::Number(number) => format!("schemas/ids/{number}"),
            Id::Guid(guid) => format!("schemas/guids/{guid}"),
        };
        read(self.just_written(self.get(path)).await?, Schema::from_json)
    }

    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<Value> {
        let reply = self
            .0
            .0
            .call(self.post(path(subject, "/versions")?, schema))
            .await;
        let missing =
            || Error::usage("the registry lacks a schema that it refers to; register that first");
        (reply.and_then(|reply| reply.ok_or_else(missing))).map_err(|error| {
            error.context(format_args!(
                "could not register a schema under {subject:?}"
            ))
        })
    }

    pub fn lookup(&self, subject: &str, schema: &Schema) -> Result<Call> {
        Ok(self.post(path(subject, "")?, schema))
    }

    /// Asks again for something that ought to be there.
    pub async fn just_written(&self, call: Call) -> Result<Option<Value>> {
        let transport = &self.0.0;
        for wait in REPLICATION_WAITS {
            if let Some(found) = transport.call(call.clone()).await? {
                return Ok(Some(found));
            }
            transport.client.runtime().sleep(wait).await;
        }
        transport.call(call).await
    }

    pub fn get(&self, path: String) -> Call {
        Call {
            path,
            body: None,
            deadline: self.1,
        }
    }

    fn post(&self, path: String, schema: &Schema) -> Call {
        let query = if self.0.0.settings.normalize {
            "?normalize=true"
        } else {
            ""
        };
        Call {
            body: Some(schema.to_json().to_string().into()),
            ..self.get(path + query)
        }
    }
}

pub(super) fn path(subject: &str, rest: impl fmt::Display) -> Result<String> {
    // Servers resolve these in a path, however they are escaped.
    match subject {
        "" | "." | ".." => Err(Error::usage(format!(
            "{subject:?} cannot be a subject's name"
        ))),
        _ => Ok(format!("subjects/{}{rest}", escape(subject))),
    }
}

pub(super) fn read<T>(reply: Option<Value>, parse: fn(&Value) -> Option<T>) -> Result<Option<T>> {
    reply
        .map(|reply| parse(&reply).ok_or_else(unreadable))
        .transpose()
}

pub(super) fn unreadable() -> Error {
    let message = "the registry's reply has no schema or id in a form that is known here; check `schema.registry.url`";
    Error::new(ErrorKind::Protocol, message)
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls = Vec::from_iter(self.0.urls.iter().map(ToString::to_string));
        f.debug_tuple("Registry").field(&urls).finish()
    }
}
