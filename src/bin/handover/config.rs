//! `handover config`.

use std::io;

use clap::{Args, Subcommand, value_parser};
use handover::{Admin, Client, ConfigResource, SettingChanges};

use crate::console::{Exit, note};
use crate::flags::{Connection, Listing};
use crate::table::write_listing;

#[derive(Subcommand)]
pub enum Command {
    /// Show the settings that are made on it
    Describe {
        #[command(flatten)]
        of: Resource,
        /// Show inherited settings too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        listing: Listing,
    },
    /// Change some of its settings, all or none
    #[command(group = clap::ArgGroup::new("changes").required(true).multiple(true))]
    Alter {
        #[command(flatten)]
        of: Resource,
        /// Settings to make; a list goes in brackets, as in cleanup.policy=[compact,delete] (repeatable)
        #[arg(long, value_name = "KEY=VALUE[,...]", group = "changes")]
        add_config: Vec<String>,
        /// Settings to take off (repeatable)
        #[arg(
            long,
            value_name = "KEY[,...]",
            value_delimiter = ',',
            group = "changes"
        )]
        delete_config: Vec<String>,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Resource {
    /// A topic
    #[arg(short, long)]
    topic: Option<String>,
    /// A broker
    #[arg(long, value_name = "ID", value_parser = value_parser!(i32).range(0..))]
    broker: Option<i32>,
    /// What every broker takes unless it has its own setting
    #[arg(long)]
    broker_defaults: bool,
    /// A KIP-848 group or a share group
    #[arg(short = 'G', long)]
    group: Option<String>,
}

impl Resource {
    fn get(&self) -> ConfigResource<'_> {
        (self.topic.as_deref().map(ConfigResource::Topic))
            .or(self.broker.map(ConfigResource::Broker))
            .or(self.group.as_deref().map(ConfigResource::Group))
            .unwrap_or(ConfigResource::BrokerDefaults)
    }
}

impl Command {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::Describe { listing, .. } => &listing.connection,
            Self::Alter { connection, .. } => connection,
        }
    }
}

pub async fn run(client: &Client, command: &Command) -> Result<(), Exit> {
    let admin = Admin::new(client);
    match command {
        Command::Describe { of, all, listing } => {
            for entries in admin.describe_configs(&[of.get()]).await {
                let shown = (entries?.into_iter()).filter(|(_, it)| *all || it.is_overridden);
                let rows = shown.map(|(name, it)| {
                    [
                        name.into(),
                        it.is_overridden.into(),
                        it.is_sensitive.into(),
                        it.value.into(),
                    ]
                });
                let columns = ["name", "overridden", "sensitive", "value"];
                write_listing(&mut io::stdout(), listing.json, columns, rows)?;
            }
            Ok(())
        }
        Command::Alter {
            of,
            add_config,
            delete_config,
            connection,
        } => {
            let mut changes = Vec::from_iter(delete_config.iter().map(|name| (name.trim(), None)));
            for list in add_config {
                changes.extend(settings(list)?);
            }
            check_names(&admin, of.get(), &changes, connection.quiet).await?;
            Exit::unless_all_done(admin.alter_configs(&[(of.get(), &changes)]).await)
        }
    }
}

/// Kafka passes over an unknown name that is taken off, and stores one that is set on a broker.
async fn check_names(
    admin: &Admin,
    of: ConfigResource<'_>,
    changes: SettingChanges<'_, &str>,
    quiet: bool,
) -> Result<(), Exit> {
    // Who may change settings may also read them, so a failure here shows again in the change.
    let Some(Ok(known)) = admin.describe_configs(&[of]).await.pop() else {
        return Ok(());
    };
    for (name, value) in changes.iter().filter(|(it, _)| !known.contains_key(*it)) {
        let name = name.escape_debug();
        if value.is_none() {
            return Err(Exit::Failed(format!(
                "{of} has no setting `{name}`; `handover config describe --all` lists those that it has"
            )));
        } else if matches!(of, ConfigResource::Broker(_)) && !quiet {
            note(format_args!(
                "warning: {of} does not list `{name}`, so check its spelling"
            ));
        }
    }
    Ok(())
}

/// Not parsed by clap, which would repeat a wrong argument with any password in it.
fn settings(mut list: &str) -> Result<Vec<(&str, Option<&str>)>, Exit> {
    let wrong = || {
        let advice = "--add-config: expected KEY=VALUE[,...], with a value that holds commas in brackets, as in cleanup.policy=[compact,delete]";
        Exit::Usage(advice.into())
    };
    let mut settings = Vec::new();
    loop {
        let named = list
            .split_once('=')
            .map(|(name, rest)| (name.trim(), rest.trim()));
        let named = named.filter(|(name, _)| !name.is_empty() && !name.contains(','));
        let (name, rest) = named.ok_or_else(wrong)?;
        let (value, rest) = match rest.strip_prefix('[') {
            Some(inner) => inner.split_once(']').ok_or_else(wrong)?,
            None => rest.split_at(rest.find(',').unwrap_or(rest.len())),
        };
        settings.push((name, Some(value.trim())));
        match rest.trim() {
            "" | "," => return Ok(settings),
            rest => list = rest.strip_prefix(',').ok_or_else(wrong)?,
        }
    }
}
