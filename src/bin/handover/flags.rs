//! The flags that commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

// Not `global`: clap would let a repeated flag after the subcommand replace those before it.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// Bootstrap brokers
    #[arg(short, long, value_name = "HOST:PORT[,...]")]
    pub brokers: Option<String>,
    /// A properties file, with the Java client's names or librdkafka's, or none [default: ~/.config/handover.conf]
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
pub struct Listing {
    /// Print JSON
    #[arg(short = 'J', long)]
    pub json: bool,
    #[command(flatten)]
    pub connection: Connection,
}
