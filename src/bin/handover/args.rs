//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, value_parser};

use crate::flags::{Connection, Listing};
use crate::format::{Format, unescape};
use crate::schemas::{Files, Formats};
use crate::{acl, config, group, transaction};

/// Produce to, consume from and inspect Apache Kafka. Short flags mean what they mean in kcat.
#[derive(Parser)]
#[command(version, name = "handover")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Anything,
}

#[derive(Subcommand)]
pub enum Anything {
    #[command(flatten)]
    Kafka(Box<Command>),
    /// Print a script that completes this tool's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Command {
    /// Send each line of standard input, or each file, as a record
    Produce(Produce),
    /// Print records to standard output
    Consume(Consume),
    /// Show brokers, topics and partitions
    Metadata(Metadata),
    /// List, describe, create, grow or delete topics
    #[command(subcommand)]
    Topic(Topic),
    /// List, describe, reset or delete consumer groups and share groups
    #[command(subcommand)]
    Group(group::Command),
    /// Show how far a consumer group is behind
    Lag(group::Group),
    /// Show or change the settings of a topic, a broker or a group
    #[command(subcommand)]
    Config(config::Command),
    /// List, add or remove ACLs
    #[command(subcommand)]
    Acl(acl::Command),
    /// Find or end the transactions that hold readers back
    #[command(subcommand)]
    Transaction(transaction::Command),
    /// Describe, reset or delete a stream job
    #[command(subcommand)]
    App(App),
}

#[derive(Args)]
pub struct Produce {
    /// The topic
    #[arg(short, long)]
    pub topic: String,
    /// The partition; with -1 the key chooses
    #[arg(short, long, default_value_t = -1, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(i32).range(-1..))]
    partition: i32,
    /// Files to send in place of standard input, each as one record
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Read one FILE as standard input would be read
    #[arg(short, long)]
    pub lines: bool,
    /// What ends a record; \t and \xNN are understood
    #[arg(short = 'D', long, default_value = r"\n", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(delimiter))]
    pub delimiter: Box<[u8]>,
    /// The key of every record that has none of its own
    #[arg(short, long, allow_hyphen_values = true)]
    pub key: Option<OsString>,
    /// Exit after this many records
    #[arg(short, long)]
    pub count: Option<u64>,
    /// What precedes this in a record is the key
    #[arg(
        short = 'K',
        long,
        value_name = "DELIMITER",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = OsStringValueParser::new().try_map(delimiter))]
    pub key_delimiter: Option<Box<[u8]>>,
    /// A header for every record; a bare NAME has a null value (repeatable)
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE")]
    pub headers: Vec<String>,
    /// The compression codec
    #[arg(short = 'z', long, value_name = "CODEC")]
    #[arg(value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
    pub compression: Option<String>,
    /// Send a key or value that -K leaves empty as null
    #[arg(short = 'Z', long)]
    pub null: bool,
    #[command(flatten)]
    pub formats: Formats,
    #[command(flatten)]
    pub schemas: Files,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args)]
pub struct Consume {
    /// A topic (repeatable)
    #[arg(short, long = "topic", value_name = "TOPIC", required = true)]
    pub topics: Vec<String>,
    /// Only this partition; -1 is all
    #[arg(short, long, default_value_t = -1, allow_negative_numbers = true)]
    #[arg(value_parser = value_parser!(i32).range(-1..))]
    partition: i32,
    /// Read as a member of this group, from its committed offsets, and commit what is printed
    #[arg(short = 'G', long)]
    pub group: Option<String>,
    /// Read as a member of this share group, and accept what is printed
    #[arg(long, value_name = "GROUP")]
    #[arg(conflicts_with_all = ["group", "partition", "offsets", "exit"])]
    pub share: Option<String>,
    /// beginning, end, stored, N, -N (before the end), s@MS (start time) or e@MS (stop time) [default: beginning, or with -G stored]
    #[arg(
        short,
        long = "offset",
        value_name = "OFFSET",
        allow_negative_numbers = true
    )]
    #[arg(value_parser = offset)]
    pub offsets: Vec<Offset>,
    /// Exit at the end offsets seen at the start
    #[arg(short, long)]
    pub exit: bool,
    /// Exit after this many records
    #[arg(short, long)]
    pub count: Option<u64>,
    /// Print each record as a line of JSON
    #[arg(short = 'J', long, conflicts_with = "format")]
    pub json: bool,
    /// %t topic, %p partition, %o offset, %T timestamp, %k key, %K its size, %s value, %S its size, %R that as 4 bytes, %h headers [default: %s\n]
    #[arg(short, long, allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|f| Format::parse(f.as_encoded_bytes())))]
    format: Option<Format>,
    /// With -J, print keys, values and headers in Base64, so that no byte is lost
    #[arg(long, requires = "json")]
    pub base64: bool,
    /// What to print after each record, unless -f is given
    #[arg(short = 'D', long, default_value = r"\n", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(delimiter))]
    pub delimiter: Box<[u8]>,
    /// Print each key and then this before its value, unless -f or -J is given
    #[arg(
        short = 'K',
        long,
        value_name = "DELIMITER",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = OsStringValueParser::new().try_map(delimiter))]
    key_delimiter: Option<Box<[u8]>>,
    /// Hold no output back, which is so in any case
    #[arg(short, long)]
    unbuffered: bool,
    /// Print null keys and values as NULL
    #[arg(short = 'Z', long)]
    pub null: bool,
    #[command(flatten)]
    pub formats: Formats,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Offset {
    Beginning,
    End,
    Stored,
    At(i64),
    BeforeEnd(i64),
    StartTime(i64),
    StopTime(i64),
}

#[derive(Args)]
pub struct Metadata {
    /// Only this topic (repeatable)
    #[arg(short, long = "topic", value_name = "TOPIC")]
    pub topics: Vec<String>,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Subcommand)]
pub enum Topic {
    /// List topics
    List(Listing),
    /// Show a topic's partitions, leaders and replicas
    Describe {
        /// The topic
        #[arg(short, long)]
        topic: String,
        #[command(flatten)]
        listing: Listing,
    },
    /// Add partitions to a topic, after which keys map to other partitions than before
    Alter {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// The new number of partitions
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: i32,
        #[command(flatten)]
        connection: Connection,
    },
    /// Create a topic
    Create {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// The number of partitions [default: the broker's]
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The number of replicas [default: the broker's]
        #[arg(long, visible_alias = "replication-factor", value_name = "N")]
        #[arg(value_parser = value_parser!(i16).range(1..))]
        replication: Option<i16>,
        /// A topic config (repeatable)
        #[arg(long = "config", value_name = "KEY=VALUE", value_parser = pair)]
        configs: Vec<(String, String)>,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a topic and its records
    Delete {
        /// The topic
        #[arg(short, long)]
        topic: String,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Subcommand)]
pub enum App {
    /// Show its stages, members, tasks, lag, watermarks and topics, and what its time waits for
    Describe(Job),
    /// Have its next start read the input from the beginning, with empty state
    Reset(Removal),
    /// Delete its groups and internal topics
    Delete(Removal),
}

#[derive(Args)]
pub struct Job {
    /// The job's name
    #[arg(long, value_name = "ID")]
    pub app: String,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Removal {
    /// Carry the plan out; without this it is only printed
    #[arg(long)]
    pub execute: bool,
    #[command(flatten)]
    pub job: Job,
}

impl App {
    pub fn job(&self) -> &Job {
        match self {
            Self::Describe(job)
            | Self::Reset(Removal { job, .. })
            | Self::Delete(Removal { job, .. }) => job,
        }
    }
}

impl Offset {
    pub fn is_stop(self) -> bool {
        matches!(self, Self::StopTime(_))
    }
}

impl Produce {
    pub fn partition(&self) -> Option<i32> {
        Some(self.partition).filter(|partition| *partition >= 0)
    }

    pub fn sends_whole_files(&self) -> bool {
        !self.lines && !self.files.is_empty()
    }

    /// What clap cannot express.
    pub fn check(&self) -> Result<(), &'static str> {
        match self.key_delimiter.as_deref() {
            _ if self.lines && self.files.len() > 1 => Err("-l takes one file"),
            _ if self.delimiter.is_empty() => Err("-D cannot be empty"),
            Some([]) => Err("-K cannot be empty"),
            Some(_) if self.sends_whole_files() => {
                Err("-K does not split whole files; add -l to read lines, or give a key with -k")
            }
            Some(key) if memchr::memmem::find(key, &self.delimiter).is_some() => {
                Err("-K cannot hold what ends a record, which is a line break unless -D is given")
            }
            _ => Ok(()),
        }
    }
}

impl Consume {
    pub fn partition(&self) -> Option<i32> {
        Some(self.partition).filter(|partition| *partition >= 0)
    }

    pub fn format(&self) -> Format {
        let plain = || Format::plain(self.key_delimiter.as_deref(), &self.delimiter);
        self.format.clone().unwrap_or_else(plain)
    }

    /// What clap cannot express.
    pub fn check(&self) -> Result<(), &'static str> {
        let stops = self
            .offsets
            .iter()
            .filter(|offset| offset.is_stop())
            .count();
        if stops > 1 || self.offsets.len() - stops > 1 {
            return Err("-o takes at most one start and one stop time");
        }
        if self.group.is_some() && self.partition().is_some() {
            return Err("--partition cannot go with -G, where the group chooses the partitions");
        }
        Ok(())
    }
}

impl Command {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::Produce(Produce { connection, .. })
            | Self::Consume(Consume { connection, .. })
            | Self::Topic(
                Topic::Create { connection, .. }
                | Topic::Alter { connection, .. }
                | Topic::Delete { connection, .. },
            ) => connection,
            Self::Metadata(Metadata { listing, .. })
            | Self::Topic(Topic::List(listing) | Topic::Describe { listing, .. }) => {
                &listing.connection
            }
            Self::Group(group) => group.connection(),
            Self::Config(command) => command.connection(),
            Self::Acl(command) => command.connection(),
            Self::Transaction(command) => command.connection(),
            Self::Lag(group) => &group.listing.connection,
            Self::App(app) => &app.job().listing.connection,
        }
    }
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.into(), value.into())),
        _ => Err("expected KEY=VALUE"),
    }
}

fn delimiter(text: OsString) -> Result<Box<[u8]>, String> {
    unescape(text.as_encoded_bytes()).map(Box::from)
}

fn offset(text: &str) -> Result<Offset, &'static str> {
    let (prefix, digits) = text.split_at(
        text.find(|c: char| c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    match (prefix, digits.parse()) {
        _ if text == "beginning" => Ok(Offset::Beginning),
        _ if text == "stored" => Ok(Offset::Stored),
        _ if text == "end" => Ok(Offset::End),
        ("", Ok(offset)) => Ok(Offset::At(offset)),
        ("-", Ok(count)) => Ok(Offset::BeforeEnd(count)),
        ("s@", Ok(millis)) => Ok(Offset::StartTime(millis)),
        ("e@", Ok(millis)) => Ok(Offset::StopTime(millis)),
        _ => Err(
            "expected beginning, end, stored, N, -N, s@MS or e@MS, with times in milliseconds since 1970",
        ),
    }
}
