//! `handover transaction`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use clap::{Args, Subcommand};
use handover::{Admin, Client, OpenTransaction, TopicPartition};
use serde_json::Value;

use crate::console::{Exit, note};
use crate::flags::{Connection, Listing};
use crate::plan::show_and_execute;
use crate::selection::{SELECTION, Selection, partitions, selection};
use crate::table::write_listing;

#[derive(Subcommand)]
pub enum Command {
    /// List transactional ids
    List(Listing),
    /// Show the transactions that hold a topic's readers back, or the latest of one id
    Describe {
        #[command(flatten)]
        of: Subject,
        #[command(flatten)]
        listing: Listing,
    },
    /// Abort open transactions, and fence their producers
    Abort {
        #[command(flatten)]
        of: Subject,
        #[command(flatten)]
        ending: Ending,
    },
    /// Commit hanging transactions whose marker Kafka has skipped
    Commit {
        /// A topic, or some of its partitions (repeatable)
        #[arg(short, long = "topic", value_name = SELECTION, value_parser = selection, required = true)]
        topics: Vec<Selection>,
        #[command(flatten)]
        ending: Ending,
    },
}

#[derive(Args)]
pub struct Ending {
    /// Only the transaction that starts at this offset
    #[arg(long, value_name = "N")]
    start_offset: Option<i64>,
    /// Select only those that no coordinator owns up to, which are not ended without this; you must be allowed to describe every transactional id
    #[arg(long)]
    hanging: bool,
    /// Carry the plan out; without this it is only printed
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Subject {
    /// A topic, or some of its partitions (repeatable)
    #[arg(short, long = "topic", value_name = SELECTION, value_parser = selection)]
    topics: Vec<Selection>,
    /// A transactional id
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
}

impl Command {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::List(listing) | Self::Describe { listing, .. } => &listing.connection,
            Self::Abort { ending, .. } | Self::Commit { ending, .. } => &ending.listing.connection,
        }
    }
}

impl Subject {
    async fn open(&self, admin: &Admin) -> Result<Vec<OpenTransaction>, Exit> {
        let (id, mut partitions) = (
            self.transactional_id.as_deref(),
            partitions(admin, &self.topics).await?,
        );
        for found in admin.describe_transactions(id.as_slice()).await {
            partitions.extend(found?.partitions);
        }
        let mut open = admin.open_transactions(&partitions).await?;
        open.retain(|it| id.is_none() || it.transactional_id.as_deref() == id);
        Ok(open)
    }
}

pub async fn run(client: &Client, command: &Command) -> Result<(), Exit> {
    let (admin, mut out) = (Admin::new(client), io::stdout());
    match command {
        Command::List(listing) => {
            let found = admin.list_transactions().await?.into_iter();
            let rows = found.map(|it| [it.id.into(), it.producer_id.into(), it.state.into()]);
            let columns = ["transactional_id", "producer_id", "state"];
            Ok(write_listing(&mut out, listing.json, columns, rows)?)
        }
        Command::Describe { of, listing } => match &of.transactional_id {
            Some(id) => describe(&admin, id, listing.json).await,
            None => Ok(write(&mut out, listing.json, &of.open(&admin).await?)?),
        },
        Command::Abort { of, ending } => end(&admin, of.open(&admin).await?, ending, false).await,
        Command::Commit { topics, ending } => {
            let partitions = partitions(&admin, topics).await?;
            let open = admin.open_transactions(&partitions).await?;
            end(&admin, open, ending, true).await
        }
    }
}

async fn end(
    admin: &Admin,
    mut open: Vec<OpenTransaction>,
    ending: &Ending,
    commit: bool,
) -> Result<(), Exit> {
    open.retain(|it| !it.is_ending && ending.start_offset.is_none_or(|at| at == it.first_offset));
    let only_hanging = commit || ending.hanging;
    open.retain(|it| !only_hanging || it.transactional_id.is_none());
    if open.is_empty() {
        let state = if only_hanging { "hanging" } else { "open" };
        return Err(Exit::Failed(format!(
            "no such transaction is {state}; `handover transaction describe` shows the state of each"
        )));
    }
    if let Some(it) = (open.iter()).find(|it| it.transactional_id.is_none() && !ending.hanging) {
        return Err(Exit::Failed(format!(
            "no coordinator owns up to the transaction at offset {} of {}; if you may describe every transactional id, it hangs, and --hanging selects it; learn its outcome first, since it may have been committed or aborted",
            it.first_offset, it.partition
        )));
    }
    let work = async {
        match commit {
            true => admin.commit_hanging_transactions(&open).await,
            false => admin.abort_transactions(&open).await,
        }
    };
    let Listing { json, connection } = &ending.listing;
    if !connection.quiet {
        note_other_partitions(admin, &open).await?;
    }
    let show = |out: &mut _| write(out, *json, &open);
    show_and_execute((ending.execute, connection.quiet), show, work).await
}

/// A coordinator aborts the whole of a transaction, whichever partitions were selected.
async fn note_other_partitions(admin: &Admin, open: &[OpenTransaction]) -> Result<(), Exit> {
    let mut selected = BTreeMap::<_, BTreeSet<_>>::new();
    for it in open {
        if let Some(id) = it.transactional_id.as_deref() {
            selected.entry(id).or_default().insert(&it.partition);
        }
    }
    let ids = Vec::from_iter(selected.keys().copied());
    for (id, found) in ids.iter().zip(admin.describe_transactions(&ids).await) {
        let mut others = found?.partitions;
        others.retain(|partition| !selected[id].contains(partition));
        if !others.is_empty() {
            let others = Vec::from_iter(others.iter().map(TopicPartition::to_string)).join(", ");
            note(format_args!(
                "Aborting the transaction of `{id}` also aborts it in {others}."
            ));
        }
    }
    Ok(())
}

async fn describe(admin: &Admin, id: &str, json: bool) -> Result<(), Exit> {
    for found in admin.describe_transactions(&[id]).await {
        let found = found?;
        let started = found
            .started
            .and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
        let partitions = found.partitions.iter().map(TopicPartition::to_string);
        let columns = [
            "transactional_id",
            "producer_id",
            "epoch",
            "state",
            "started",
            "timeout_ms",
            "partitions",
        ];
        let row = [
            id.into(),
            found.producer_id.into(),
            found.producer_epoch.into(),
            found.state.as_str().into(),
            started.map(|time| time.to_string()).into(),
            (found.timeout.as_millis() as u64).into(),
            Value::from_iter(partitions),
        ];
        write_listing(&mut io::stdout(), json, columns, [row])?;
    }
    Ok(())
}

fn write(out: &mut impl Write, json: bool, open: &[OpenTransaction]) -> io::Result<()> {
    let columns = [
        "topic",
        "partition",
        "start_offset",
        "producer_id",
        "transactional_id",
        "state",
    ];
    let rows = open.iter().map(|it| {
        let state = match it.transactional_id {
            None => "hanging",
            Some(_) if it.is_ending => "ending",
            Some(_) => "open",
        };
        [
            it.partition.topic().into(),
            it.partition.partition().into(),
            it.first_offset.into(),
            it.producer.producer_id.into(),
            it.transactional_id.as_deref().into(),
            state.into(),
        ]
    });
    write_listing(out, json, columns, rows)
}
