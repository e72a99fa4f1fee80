//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

use crate::format::{Format, unescape};
use crate::schemas::{Files, Formats};

/// Produce to, consume from and inspect Apache Kafka. Short flags mean what they mean in kcat.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Send each line of standard input as a record
    Produce(Produce),
    /// Print records to standard output
    Consume(Consume),
    /// Show brokers, topics and partitions
    Metadata(Metadata),
    /// Create or delete topics
    #[command(subcommand)]
    Topic(Topic),
    /// Show how far a consumer group is behind
    Lag(Lag),
    /// Describe, reset or delete a stream job
    #[command(subcommand)]
    App(App),
}

// Not `global`: clap would let a repeated flag after the subcommand replace those before it.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Bootstrap brokers
    #[arg(short, long, value_name = "HOST:PORT[,...]")]
    pub brokers: Option<String>,
    /// A properties file, with the Java client's names or librdkafka's
    #[arg(short = 'F', long, value_name = "FILE")]
    pub properties: Option<PathBuf>,
    /// The client that the properties were written for; brings its syntax, partitioner and starting point
    #[arg(long, ignore_case = true)]
    pub dialect: Option<Dialect>,
    /// A property, which wins over the file (repeatable)
    #[arg(short = 'X', long = "property", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// Print no warnings and no progress
    #[arg(short, long, conflicts_with = "verbose")]
    pub quiet: bool,
    /// Log what the client does (-vv for more)
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Dialect {
    Java,
    #[value(alias = "kcat")]
    Librdkafka,
}

#[derive(Args)]
pub struct Produce {
    /// The topic
    #[arg(short, long)]
    pub topic: String,
    /// The partition [default: chosen by key]
    #[arg(short, long, allow_negative_numbers = true, value_parser = value_parser!(i32).range(0..))]
    pub partition: Option<i32>,
    /// What precedes this in a line is the key; \t and \xNN are understood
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
    /// Send empty keys and values as null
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
    /// Only this partition
    #[arg(short, long, allow_negative_numbers = true, value_parser = value_parser!(i32).range(0..))]
    #[arg(conflicts_with = "group")]
    pub partition: Option<i32>,
    /// Read as a member of this group, from its committed offsets, and commit what is printed
    #[arg(short = 'G', long)]
    pub group: Option<String>,
    /// beginning, end, N, -N (before the end), s@MS (start time) or e@MS (stop time) [default: beginning]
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
    /// %t topic, %p partition, %o offset, %T timestamp, %k key, %K its size, %s value, %S its size, %h headers
    #[arg(short, long, default_value = r"%s\n", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|f| Format::parse(f.as_encoded_bytes())))]
    pub format: Format,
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
    /// Print JSON
    #[arg(short = 'J', long)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Topic {
    /// Create a topic
    Create {
        /// The topic
        #[arg(short, long)]
        topic: String,
        /// The number of partitions [default: the broker's]
        #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The number of replicas [default: the broker's]
        #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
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

#[derive(Args)]
pub struct Lag {
    /// The group
    #[arg(short = 'G', long)]
    pub group: String,
    /// Print a line of JSON for each partition
    #[arg(short = 'J', long)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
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
    /// Print JSON
    #[arg(short = 'J', long)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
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

impl Consume {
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
        Ok(())
    }
}

impl Command {
    pub fn connection(&self) -> &Connection {
        match self {
            Self::Produce(Produce { connection, .. })
            | Self::Consume(Consume { connection, .. })
            | Self::Metadata(Metadata { connection, .. })
            | Self::Topic(Topic::Create { connection, .. } | Topic::Delete { connection, .. })
            | Self::Lag(Lag { connection, .. }) => connection,
            Self::App(app) => &app.job().connection,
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
    let bytes = unescape(text.as_encoded_bytes())?;
    if bytes.is_empty() || bytes.contains(&b'\n') {
        return Err("a delimiter cannot be empty or hold a line break".into());
    }
    Ok(bytes.into())
}

fn offset(text: &str) -> Result<Offset, &'static str> {
    let (prefix, digits) = text.split_at(
        text.find(|c: char| c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    match (prefix, digits.parse()) {
        _ if text == "beginning" => Ok(Offset::Beginning),
        _ if text == "end" => Ok(Offset::End),
        ("", Ok(offset)) => Ok(Offset::At(offset)),
        ("-", Ok(count)) => Ok(Offset::BeforeEnd(count)),
        ("s@", Ok(millis)) => Ok(Offset::StartTime(millis)),
        ("e@", Ok(millis)) => Ok(Offset::StopTime(millis)),
        _ => Err(
            "expected beginning, end, N, -N, s@MS or e@MS, with times in milliseconds since 1970",
        ),
    }
}
