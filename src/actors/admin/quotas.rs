//! Client quotas.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};
use kafka_protocol::protocol::StrBytes;

use super::batch::{Target, accepted, present};
use super::{Admin, SettingChanges};
use crate::base::error::Result;
use crate::protocol::wire;

/// Whom a quota is for. A name of `None` is the default for all that have no quota of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaEntity(BTreeMap<String, Option<String>>);

impl QuotaEntity {
    /// A user, with whatever client id.
    pub fn user(name: Option<&str>) -> Self {
        Self::of([("user", name)])
    }

    /// A client id, of whatever user.
    pub fn client_id(id: Option<&str>) -> Self {
        Self::of([("client-id", id)])
    }

    /// One user's client id.
    pub fn user_and_client_id(name: Option<&str>, id: Option<&str>) -> Self {
        Self::of([("user", name), ("client-id", id)])
    }

    /// An address, for `connection_creation_rate`.
    pub fn ip(address: Option<&str>) -> Self {
        Self::of([("ip", address)])
    }

    /// Its parts, each as `user`, `client-id` or `ip` with its name.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        (self.0.iter()).map(|(kind, name)| (kind.as_str(), name.as_deref()))
    }

    fn of<'a>(parts: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Self {
        let owned = |(kind, name): (&str, Option<&str>)| (kind.into(), name.map(Into::into));
        Self(parts.into_iter().map(owned).collect())
    }
}

fn part<'a>(kind: &'a StrBytes, name: &'a Option<StrBytes>) -> (&'a str, Option<&'a str>) {
    (kind, name.as_deref())
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(kind, name)| match name {
            Some(name) => format!("{kind} `{name}`"),
            None => format!("the default {kind}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" and "))
    }
}

impl Admin {
    /// Every quota, by entity and by a name such as `producer_byte_rate`.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_quotas(&self) -> Result<BTreeMap<QuotaEntity, BTreeMap<String, f64>>> {
        let request = DescribeClientQuotasRequest::default();
        self.ask((Target::Any, "list quotas"), request, None, |reply| {
            accepted(reply.error_code, &reply.error_message)?;
            let entries = reply.entries.iter().flatten().map(|entry| {
                let parts = entry
                    .entity
                    .iter()
                    .map(|it| part(&it.entity_type, &it.entity_name));
                let values = entry.values.iter().map(|it| (it.key.to_string(), it.value));
                (QuotaEntity::of(parts), values.collect())
            });
            Ok(entries.collect())
        })
        .await
    }

    /// Sets or removes the named quotas of each entity, and leaves its others alone.
    ///
    /// # Cancel safety
    /// Some or all of the entities may be changed even so.
    pub async fn alter_quotas(
        &self,
        changes: &[(QuotaEntity, SettingChanges<'_, f64>)],
    ) -> Vec<Result<()>> {
        let batch = self.batch(changes, |(entity, _)| {
            (Target::Controller, format!("change the quotas of {entity}"))
        });
        batch
            .send(
                |changes| {
                    let entries = changes.iter().map(|(entity, changes)| {
                        let parts = entity.parts().map(|(kind, name)| {
                            EntityData::default()
                                .with_entity_type(wire::text(kind))
                                .with_entity_name(name.map(wire::text))
                        });
                        let changes = changes.iter().map(|(name, value)| {
                            OpData::default()
                                .with_key(wire::text(name))
                                .with_value(value.unwrap_or_default())
                                .with_remove(value.is_none())
                        });
                        EntryData::default()
                            .with_entity(parts.collect())
                            .with_ops(changes.collect())
                    });
                    AlterClientQuotasRequest::default().with_entries(entries.collect())
                },
                |reply, (entity, _), _| {
                    let result = present(reply.entries.iter().find(|entry| {
                        let parts = entry
                            .entity
                            .iter()
                            .map(|it| part(&it.entity_type, &it.entity_name));
                        QuotaEntity::of(parts) == *entity
                    }))?;
                    accepted(result.error_code, &result.error_message)
                },
            )
            .await
    }
}
