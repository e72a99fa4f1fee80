//! `handover acl`.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::IpAddr;

use clap::{Args, Subcommand, ValueEnum};
use handover::{Acl, AclOperation, AclResource, Admin, Client};

use crate::console::Exit;
use crate::flags::{Connection, Listing};
use crate::plan::show_and_execute;
use crate::table::write_listing;

#[derive(Subcommand)]
pub enum Command {
    /// List the ACLs of some resources, or all
    List {
        #[command(flatten)]
        on: Resources,
        /// Only those of this principal (repeatable)
        #[arg(long = "principal", value_name = "User:NAME", value_parser = principal)]
        principals: Vec<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Add an ACL for each resource, principal, host and operation
    Add(Rules),
    /// Remove such ACLs or, with no principal, all of a resource's
    Remove {
        /// Carry the plan out; without this it is only printed
        #[arg(long)]
        execute: bool,
        #[command(flatten)]
        rules: Rules,
    },
}

#[derive(Args)]
pub struct Resources {
    /// A topic, or * (repeatable)
    #[arg(short, long)]
    topic: Vec<String>,
    /// A group, or * (repeatable)
    #[arg(short = 'G', long)]
    group: Vec<String>,
    /// A transactional id, or * (repeatable)
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// How the names are meant
    #[arg(
        long,
        value_name = "TYPE",
        ignore_case = true,
        default_value = "literal"
    )]
    resource_pattern_type: Pattern,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Pattern {
    /// As whole names
    Literal,
    /// As the starts of names
    Prefixed,
    /// As either, to list or remove
    Any,
    /// As resources, to list or remove every ACL that applies to them
    Match,
}

#[derive(Args)]
pub struct Rules {
    #[command(flatten)]
    on: Resources,
    /// Whom to allow (repeatable)
    #[arg(long, value_name = "User:NAME", value_parser = principal)]
    allow_principal: Vec<String>,
    /// Whom to deny (repeatable)
    #[arg(long, value_name = "User:NAME", value_parser = principal)]
    deny_principal: Vec<String>,
    /// From which address to allow (repeatable) [default: *]
    #[arg(long, value_name = "ADDRESS", requires = "allow_principal")]
    allow_host: Vec<String>,
    /// From which address to deny (repeatable) [default: *]
    #[arg(long, value_name = "ADDRESS", requires = "deny_principal")]
    deny_host: Vec<String>,
    /// Read, Write, Describe and so on (repeatable) [default: All]
    #[arg(long, value_parser = operation)]
    operation: Vec<AclOperation>,
    #[command(flatten)]
    listing: Listing,
}

fn principal(text: &str) -> Result<String, &'static str> {
    match text.trim().split_once(':') {
        Some((kind, name)) if !kind.is_empty() && !name.is_empty() => Ok(text.trim().into()),
        _ => Err("expected a type and a name, as in User:ada"),
    }
}

fn operation(text: &str) -> Result<AclOperation, String> {
    let wanted = text.replace(['_', '-'], "");
    let is_named = |it: &&AclOperation| format!("{it:?}").eq_ignore_ascii_case(&wanted);
    let found = AclOperation::KNOWN.iter().find(is_named).copied();
    found.ok_or_else(|| format!("expected one of {:?}", AclOperation::KNOWN))
}

impl Command {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::List { listing, .. } => &listing.connection,
            Self::Add(rules) | Self::Remove { rules, .. } => &rules.listing.connection,
        }
    }
}

const CLUSTER: &str = "kafka-cluster";

impl Resources {
    fn named(&self) -> Vec<(AclResource, &str)> {
        let lists = [
            (AclResource::Topic, &self.topic),
            (AclResource::Group, &self.group),
            (AclResource::TransactionalId, &self.transactional_id),
        ];
        let named = (lists.into_iter())
            .flat_map(|(kind, names)| names.iter().map(move |it| (kind, it.as_str())));
        Vec::from_iter(named.chain(self.cluster.then_some((AclResource::Cluster, CLUSTER))))
    }

    /// The cluster has one name, whatever is said of the others.
    fn is_prefix(&self, resource: AclResource) -> bool {
        self.resource_pattern_type == Pattern::Prefixed && resource != AclResource::Cluster
    }

    async fn acls(&self, admin: &Admin) -> handover::Result<Vec<Acl>> {
        if self.named().is_empty() {
            return admin.list_acls().await;
        }
        let mut found = BTreeSet::new();
        for (resource, name) in self.named() {
            let applying = admin.acls_on(resource, name).await?.into_iter();
            found.extend(applying.filter(|acl| match self.resource_pattern_type {
                Pattern::Match => true,
                Pattern::Any => acl.name == name,
                _ => acl.name == name && acl.is_prefix == self.is_prefix(resource),
            }));
        }
        Ok(Vec::from_iter(found))
    }
}

impl Rules {
    /// Each principal with a host, an operation and whether it is allowed.
    fn grants(&self) -> Vec<(&str, &str, AclOperation, bool)> {
        let operations = match &self.operation[..] {
            [] => &[AclOperation::All],
            given => given,
        };
        let mut grants = Vec::new();
        for (principals, hosts, allows) in [
            (&self.allow_principal, &self.allow_host, true),
            (&self.deny_principal, &self.deny_host, false),
        ] {
            for host in hosts
                .iter()
                .map(String::as_str)
                .chain(hosts.is_empty().then_some("*"))
            {
                for principal in principals {
                    grants.extend(
                        operations
                            .iter()
                            .map(|it| (principal.as_str(), host, *it, allows)),
                    );
                }
            }
        }
        grants
    }
}

pub async fn run(client: &Client, command: &Command) -> Result<(), Exit> {
    let (admin, usage) = (Admin::new(client), |advice: &str| {
        Err(Exit::Usage(advice.into()))
    });
    match command {
        Command::List {
            on,
            principals,
            listing,
        } => {
            let mut acls = on.acls(&admin).await?;
            acls.retain(|acl| principals.is_empty() || principals.contains(&acl.principal));
            Ok(write(&mut io::stdout(), listing.json, &acls)?)
        }
        Command::Add(rules) | Command::Remove { rules, .. } if rules.on.named().is_empty() => {
            usage("name a resource with -t, -G, --transactional-id or --cluster")
        }
        Command::Add(rules) if rules.grants().is_empty() => {
            usage("give --allow-principal or --deny-principal")
        }
        Command::Add(rules)
            if matches!(
                rules.on.resource_pattern_type,
                Pattern::Any | Pattern::Match
            ) =>
        {
            usage("a new ACL's --resource-pattern-type is literal or prefixed")
        }
        Command::Add(rules) => {
            let mut acls = Vec::new();
            for (resource, name) in rules.on.named() {
                if name.is_empty() {
                    return usage("a resource's name cannot be empty; * stands for all");
                }
                let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
                if resource == AclResource::Topic && name != "*" && !name.chars().all(is_legal) {
                    return usage(
                        "a topic's name has only ASCII letters, digits, dots, dashes and underscores; for a prefix, give --resource-pattern-type prefixed",
                    );
                }
                for (principal, host, operation, allows) in rules.grants() {
                    let address = host.split_once('/').map_or(host, |(address, _)| address);
                    if host != "*" && address.parse::<IpAddr>().is_err() {
                        return usage(
                            "Kafka matches an ACL's host by address, so give an IP address or *",
                        );
                    }
                    if principal
                        .get(..5)
                        .is_some_and(|it| it != "User:" && it.eq_ignore_ascii_case("User:"))
                    {
                        return usage(
                            "Kafka matches a principal's type by case, so write User:NAME",
                        );
                    }
                    let mut acl = Acl::allow(principal, operation, resource, name).host(host);
                    (acl.allows, acl.is_prefix) = (allows, rules.on.is_prefix(resource));
                    acls.push(acl);
                }
            }
            Exit::unless_all_done(admin.create_acls(&acls).await)?;
            Ok(write(&mut io::stdout(), rules.listing.json, &acls)?)
        }
        Command::Remove { execute, rules } => {
            let (mut acls, grants) = (rules.on.acls(&admin).await?, rules.grants());
            acls.retain(|acl| match &grants[..] {
                [] => rules.operation.is_empty() || rules.operation.contains(&acl.operation),
                _ => grants.contains(&(&acl.principal, &acl.host, acl.operation, acl.allows)),
            });
            if acls.is_empty() {
                return Err(Exit::failed(
                    "no ACL matches; `handover acl list` shows those that exist",
                ));
            }
            show_and_execute(
                (*execute, rules.listing.connection.quiet),
                |out| write(out, rules.listing.json, &acls),
                async { admin.delete_acls(&acls).await },
            )
            .await
        }
    }
}

fn write(out: &mut impl Write, json: bool, acls: &[Acl]) -> io::Result<()> {
    let columns = [
        "resource",
        "name",
        "pattern",
        "principal",
        "host",
        "operation",
        "permission",
    ];
    let rows = acls.iter().map(|acl| {
        [
            format!("{:?}", acl.resource).into(),
            acl.name.as_str().into(),
            if acl.is_prefix { "prefixed" } else { "literal" }.into(),
            acl.principal.as_str().into(),
            acl.host.as_str().into(),
            format!("{:?}", acl.operation).into(),
            if acl.allows { "allow" } else { "deny" }.into(),
        ]
    });
    write_listing(out, json, columns, rows)
}
