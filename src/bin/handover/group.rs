//! `handover group` and `handover lag`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clap::{Args, Subcommand, value_parser};
use handover::{
    Admin, Checkpoint, Client, ErrorCode, GroupProtocol, PartitionLag, Start, TopicPartition,
};
use serde_json::{Value, json};

use crate::console::{Exit, note};
use crate::flags::{Connection, Listing};
use crate::plan::show_and_execute;
use crate::selection::{SELECTION, Selection, partitions, selection};
use crate::table::{object, write_listing};

#[derive(Subcommand)]
pub enum Command {
    /// List groups
    List(Listing),
    /// Show a group's state, members and lag
    Describe(Group),
    /// Move the offsets of a group that has no members
    Reset(Reset),
    /// Delete a group that has no members, with its offsets
    Delete(Change),
}

#[derive(Args)]
pub struct Group {
    /// The group
    #[arg(short = 'G', long)]
    group: String,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Change {
    /// Carry the plan out; without this it is only printed
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    of: Group,
}

#[derive(Args)]
pub struct Reset {
    /// A topic, or some of its partitions (repeatable)
    #[arg(short, long = "topic", value_name = SELECTION, required = true, value_parser = selection)]
    topics: Vec<Selection>,
    /// If the group does not exist yet, make it a share group
    #[arg(long)]
    share: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    change: Change,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the first record
    #[arg(long)]
    to_earliest: bool,
    /// To the end
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearer end of the log
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record at or after a time such as 2026-01-31T09:00:00Z, or else the end
    #[arg(long, value_name = "RFC3339", value_parser = datetime)]
    to_datetime: Option<i64>,
    /// By this many offsets from the committed one; negative goes back
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

fn datetime(text: &str) -> Result<i64, String> {
    let time = text.parse::<jiff::Timestamp>().map_err(|why| {
        format!("{why}; give a time with its zone, as in 2026-01-31T09:00:00Z or 2026-01-31T10:00:00+01:00")
    })?;
    Ok(time.as_millisecond().max(0))
}

impl Command {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::List(listing) => &listing.connection,
            Self::Describe(of)
            | Self::Delete(Change { of, .. })
            | Self::Reset(Reset {
                change: Change { of, .. },
                ..
            }) => &of.listing.connection,
        }
    }
}

pub async fn run(client: &Client, command: &Command) -> Result<(), Exit> {
    let admin = Admin::new(client);
    match command {
        Command::List(args) => {
            let groups = admin.list_groups().await?;
            let rows = (groups.iter())
                .map(|it| [it.id(), it.protocol_type(), it.state()].map(Value::from));
            let columns = ["group", "type", "state"];
            Ok(write_listing(&mut io::stdout(), args.json, columns, rows)?)
        }
        Command::Describe(args) => describe(&admin, args).await,
        Command::Reset(args) => reset(&admin, args).await,
        Command::Delete(args) => delete(&admin, args).await,
    }
}

const LAG_COLUMNS: [&str; 6] = ["topic", "partition", "committed", "end", "lag", "client_id"];

fn lag_row(lag: &PartitionLag) -> [Value; 6] {
    [
        lag.partition().topic().into(),
        lag.partition().partition().into(),
        lag.committed().into(),
        lag.end().into(),
        lag.lag().into(),
        lag.client_id().into(),
    ]
}

pub async fn lag(client: &Client, args: &Group) -> Result<(), Exit> {
    let lags = Admin::new(client).lag(&args.group).await?;
    let (rows, json) = (lags.iter().map(lag_row), args.listing.json);
    Ok(write_listing(&mut io::stdout(), json, LAG_COLUMNS, rows)?)
}

async fn describe(admin: &Admin, args: &Group) -> Result<(), Exit> {
    let group = admin.describe_group(&args.group).await?;
    let lags = admin.lag(&args.group).await?;
    let protocol = match group.protocol() {
        _ if group.is_share_group() => "share",
        GroupProtocol::Classic => "classic",
        _ => "consumer",
    };
    let columns = ["group", "state", "protocol", "assignor"];
    let summary = [&args.group, group.state(), protocol, group.assignor()].map(Value::from);
    let member_columns = [
        "member_id",
        "instance_id",
        "client_id",
        "host",
        "partitions",
    ];
    let members = group.members().iter().map(|member| {
        [
            member.member_id().into(),
            member.instance_id().into(),
            member.client_id().into(),
            member.host().into(),
            member.assignment().len().into(),
        ]
    });
    let (mut out, lags) = (io::stdout(), lags.iter().map(lag_row));
    if args.listing.json {
        let mut whole = object(columns, summary);
        whole["members"] = members.map(|row| object(member_columns, row)).collect();
        whole["partitions"] = lags.map(|row| object(LAG_COLUMNS, row)).collect();
        return Ok(writeln!(out, "{whole}")?);
    }
    write_listing(&mut out, false, columns, [summary])?;
    if members.len() > 0 {
        writeln!(out)?;
        write_listing(&mut out, false, member_columns, members)?;
    }
    writeln!(out)?;
    Ok(write_listing(&mut out, false, LAG_COLUMNS, lags)?)
}

/// A group that has no members, or does not exist.
#[derive(Default)]
struct Idle {
    exists: bool,
    is_share_group: bool,
    offsets: BTreeMap<TopicPartition, i64>,
}

async fn require_idle(admin: &Admin, group: &str) -> Result<Idle, Exit> {
    let found = match admin.describe_group(group).await {
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => {
            return Ok(Idle::default());
        }
        found => found?,
    };
    if let [member, ..] = found.members() {
        return Err(Exit::Failed(format!(
            "group `{group}` has members, such as `{}` on {}; stop them first",
            member.client_id(),
            member.host()
        )));
    }
    let lags = admin.lag(group).await?;
    let offsets = lags
        .iter()
        .filter_map(|it| Some((it.partition().clone(), it.committed()?)));
    Ok(Idle {
        exists: true,
        is_share_group: found.is_share_group(),
        offsets: offsets.collect(),
    })
}

async fn reset(admin: &Admin, args: &Reset) -> Result<(), Exit> {
    let Group { group, listing } = &args.change.of;
    let idle = require_idle(admin, group).await?;
    if args.share && idle.exists && !idle.is_share_group {
        return Err(Exit::Failed(format!(
            "`{group}` is not a share group; leave --share out"
        )));
    }
    if idle.is_share_group && args.target.shift_by.is_some() {
        return Err(Exit::failed(
            "a share group's stored offset may be far behind what it has finished, so it cannot be shifted; use --to-offset",
        ));
    }
    if !idle.exists && !listing.connection.quiet {
        note(format_args!(
            "group `{}` does not exist, and would be created",
            group.escape_debug()
        ));
    }
    let partitions = partitions(admin, &args.topics).await?;
    let current = |partition: &TopicPartition| idle.offsets.get(partition).copied();
    let mut starts = BTreeMap::new();
    for partition in partitions {
        let start = match args.target {
            Target {
                to_latest: true, ..
            } => Start::Latest,
            Target {
                to_offset: Some(offset),
                ..
            } => Start::Offset(offset),
            Target {
                to_datetime: Some(time),
                ..
            } => Start::Timestamp(time),
            Target {
                shift_by: Some(shift),
                ..
            } => match current(&partition) {
                Some(offset) => Start::Offset(offset.saturating_add(shift)),
                None => {
                    return Err(Exit::Failed(format!(
                        "group `{group}` has no offset to shift in {partition}; name other partitions, as in -t TOPIC:0,1"
                    )));
                }
            },
            _ => Start::Earliest,
        };
        starts.insert(partition, start);
    }
    let offsets = admin.plan_group_reset(starts).await?;
    let rows = offsets.iter().map(|(partition, offset)| {
        [
            group.as_str().into(),
            partition.topic().into(),
            partition.partition().into(),
            current(partition).into(),
            (*offset).into(),
        ]
    });
    let columns = ["group", "topic", "partition", "committed", "new_offset"];
    let work = async {
        let offsets = offsets.clone().into_iter();
        if args.share || idle.is_share_group {
            return admin
                .set_share_group_offsets(group, &Vec::from_iter(offsets))
                .await;
        }
        let checkpoints = offsets.map(|(partition, offset)| (partition, Checkpoint::new(offset)));
        vec![admin.set_group_offsets(group, checkpoints).await]
    };
    show_and_execute(
        (args.change.execute, listing.connection.quiet),
        |out| write_listing(out, listing.json, columns, rows),
        work,
    )
    .await
}

async fn delete(admin: &Admin, args: &Change) -> Result<(), Exit> {
    let Group { group, listing } = &args.of;
    let idle = require_idle(admin, group).await?;
    if !idle.exists {
        return Err(Exit::Failed(format!(
            "there is no group `{group}`; `handover group list` shows those that exist"
        )));
    }
    let columns = ["topic", "partition", "committed"];
    let rows = idle.offsets.iter().map(|(partition, offset)| {
        [
            partition.topic().into(),
            partition.partition().into(),
            (*offset).into(),
        ]
    });
    let show = |out: &mut io::BufWriter<_>| {
        if listing.json {
            let offsets = Value::from_iter(rows.map(|row| object(columns, row)));
            let plan = json!({ "delete_group": group, "offsets": offsets });
            return writeln!(out, "{plan}");
        }
        let name = group.escape_debug();
        writeln!(out, "Delete group `{name}`, with these offsets:")?;
        write_listing(out, false, columns, rows)
    };
    let flags = (args.execute, listing.connection.quiet);
    show_and_execute(flags, show, async { vec![admin.delete_group(group).await] }).await
}
