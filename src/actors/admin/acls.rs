//! Access control lists.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use super::Admin;
use super::batch::{Target, accepted, present};
use crate::base::error::Result;
use crate::protocol::wire;

const ANY: i8 = 1;
const MATCHING: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* $variant,)*
            /// One that this release has no name for, by Kafka's number.
            Other(i8),
        }

        impl $name {
            /// All that have a name.
            pub const KNOWN: &[Self] = &[$(Self::$variant),*];

            fn code(self) -> i8 {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Other(code) => code,
                }
            }

            fn of(code: i8) -> Self {
                let known = Self::KNOWN.iter().find(|known| known.code() == code);
                known.copied().unwrap_or(Self::Other(code))
            }
        }
    };
}

coded! {
    /// The kind of thing that an [`Acl`] guards.
    AclResource {
        /// A topic.
        Topic = 2,
        /// A group of any kind.
        Group = 3,
        /// The cluster, whose name is always `kafka-cluster`.
        Cluster = 4,
        /// A transactional id.
        TransactionalId = 5,
        /// A delegation token.
        DelegationToken = 6,
        /// A user on whose behalf tokens are made.
        User = 7,
    }
}

coded! {
    /// What an [`Acl`] allows or denies.
    AclOperation {
        /// Every operation.
        All = 2,
        /// Consuming, and being a member of a group.
        Read = 3,
        /// Producing.
        Write = 4,
        /// Creating topics.
        Create = 5,
        /// Deleting topics, records and groups.
        Delete = 6,
        /// Adding partitions, and changing the cluster and its ACLs.
        Alter = 7,
        /// Seeing metadata and offsets.
        Describe = 8,
        /// What brokers ask of each other.
        ClusterAction = 9,
        /// Reading settings.
        DescribeConfigs = 10,
        /// Changing settings.
        AlterConfigs = 11,
        /// Producing idempotently, before Kafka 2.8.
        IdempotentWrite = 12,
        /// Making delegation tokens.
        CreateTokens = 13,
        /// Seeing delegation tokens.
        DescribeTokens = 14,
        /// Transactions that an outside coordinator ends.
        TwoPhaseCommit = 15,
    }
}

/// One rule of access.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Acl {
    /// What it guards.
    pub resource: AclResource,
    /// The resource's name, or `*` for all.
    pub name: String,
    /// Whether it guards every resource whose name starts with `name`.
    pub is_prefix: bool,
    /// Whom it is about, such as `User:ada` or `User:*`.
    pub principal: String,
    /// The address that they connect from, or `*` for any.
    pub host: String,
    /// What it allows or denies.
    pub operation: AclOperation,
    /// False if it denies, which wins over any rule that allows.
    pub allows: bool,
}

impl Acl {
    /// Allows an operation on the resource of exactly this name, from any host.
    pub fn allow(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            resource,
            name: name.into(),
            is_prefix: false,
            principal: principal.into(),
            host: "*".into(),
            operation,
            allows: true,
        }
    }

    /// As [`Acl::allow`], but denies.
    pub fn deny(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        let rule = Self::allow(principal, operation, resource, name);
        Self {
            allows: false,
            ..rule
        }
    }

    /// Takes the name as a prefix.
    pub fn prefixed(self) -> Self {
        Self {
            is_prefix: true,
            ..self
        }
    }

    /// Narrows it to one address.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self {
            host: host.into(),
            ..self
        }
    }

    fn pattern(&self) -> i8 {
        if self.is_prefix { PREFIXED } else { LITERAL }
    }

    fn permission(&self) -> i8 {
        if self.allows { ALLOW } else { DENY }
    }

    fn route(&self, verb: &str) -> (Target<'static>, String) {
        let Self {
            principal,
            operation,
            resource,
            name,
            ..
        } = self;
        let action =
            format!("{verb} the ACL of `{principal}` for {operation:?} on {resource:?} `{name}`");
        (Target::Controller, action)
    }
}

impl Admin {
    /// Every ACL, sorted.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn list_acls(&self) -> Result<Vec<Acl>> {
        self.find_acls(ANY, None).await
    }

    /// The ACLs that apply to a resource: by its name, by a prefix or by `*`. Sorted.
    ///
    /// # Cancel safety
    /// Cancel safe: it only reads.
    pub async fn acls_on(&self, resource: AclResource, name: &str) -> Result<Vec<Acl>> {
        self.find_acls(resource.code(), Some(name)).await
    }

    /// Adds ACLs. One that exists already is no error.
    ///
    /// # Cancel safety
    /// Some or all may be added even so.
    pub async fn create_acls(&self, acls: &[Acl]) -> Vec<Result<()>> {
        let creation = |acl: &&Acl| {
            AclCreation::default()
                .with_resource_type(acl.resource.code())
                .with_resource_name(wire::text(&acl.name))
                .with_resource_pattern_type(acl.pattern())
                .with_principal(wire::text(&acl.principal))
                .with_host(wire::text(&acl.host))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission())
        };
        let batch = self.batch(acls, |acl| acl.route("add"));
        batch
            .send(
                |acls| {
                    CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect())
                },
                |reply, _, at| {
                    let result = present(reply.results.get(at))?;
                    accepted(result.error_code, &result.error_message)
                },
            )
            .await
    }

    /// Removes exactly these ACLs. One that does not exist is no error.
    ///
    /// # Cancel safety
    /// Some or all may be removed even so.
    pub async fn delete_acls(&self, acls: &[Acl]) -> Vec<Result<()>> {
        let filter = |acl: &&Acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource.code())
                .with_resource_name_filter(Some(wire::text(&acl.name)))
                .with_pattern_type_filter(acl.pattern())
                .with_principal_filter(Some(wire::text(&acl.principal)))
                .with_host_filter(Some(wire::text(&acl.host)))
                .with_operation(acl.operation.code())
                .with_permission_type(acl.permission())
        };
        let batch = self.batch(acls, |acl| acl.route("remove"));
        batch
            .send(
                |acls| DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect()),
                |reply, _, at| {
                    let result = present(reply.filter_results.get(at))?;
                    accepted(result.error_code, &result.error_message)?;
                    (result.matching_acls.iter())
                        .try_for_each(|it| accepted(it.error_code, &it.error_message))
                },
            )
            .await
    }

    async fn find_acls(&self, resource: i8, name: Option<&str>) -> Result<Vec<Acl>> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(resource)
            .with_resource_name_filter(name.map(wire::text))
            .with_pattern_type_filter(name.map_or(ANY, |_| MATCHING))
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        self.ask((Target::Any, "list ACLs"), request, None, |reply| {
            accepted(reply.error_code, &reply.error_message)?;
            let mut acls = Vec::from_iter(reply.resources.iter().flat_map(|resource| {
                resource.acls.iter().map(|acl| Acl {
                    resource: AclResource::of(resource.resource_type),
                    name: resource.resource_name.to_string(),
                    is_prefix: resource.pattern_type == PREFIXED,
                    principal: acl.principal.to_string(),
                    host: acl.host.to_string(),
                    operation: AclOperation::of(acl.operation),
                    allows: acl.permission_type == ALLOW,
                })
            }));
            acls.sort();
            Ok(acls)
        })
        .await
    }
}
