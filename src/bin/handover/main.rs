//! The `handover` tool. It uses only the crate's public API.

mod acl;
mod app;
mod args;
mod chunk;
mod config;
mod console;
mod consume;
mod flags;
mod format;
mod group;
mod input;
mod interrupt;
mod ledger;
mod metadata;
mod plan;
mod printer;
mod produce;
mod progress;
mod queue;
mod schemas;
mod selection;
mod settings;
mod starts;
mod stored;
mod table;
mod topic;
mod transaction;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use handover::ClientBuilder;
use tracing::Level;

use crate::args::{Anything, Cli, Command, Offset};
use crate::console::Exit;
use crate::flags::Connection;
use crate::interrupt::Interrupt;

fn main() -> ExitCode {
    let ended = match Cli::parse().command {
        Anything::Kafka(command) => {
            log(command.connection());
            handover::block_on(run(&command))
        }
        Anything::Completions { shell } => {
            // Made in memory, since the generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "handover", &mut script);
            io::stdout().write_all(&script).map_err(Exit::from)
        }
    };
    ended.map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

fn log(connection: &Connection) {
    let level = match connection {
        Connection { quiet: true, .. } => Level::ERROR,
        Connection { verbose: 0, .. } => Level::WARN,
        Connection { verbose: 1, .. } => Level::DEBUG,
        _ => Level::TRACE,
    };
    let logger = tracing_subscriber::fmt().with_writer(io::stderr);
    logger
        .with_max_level(level)
        .log_internal_errors(false)
        .init();
}

async fn run(command: &Command) -> Result<(), Exit> {
    let mut properties = settings::properties(command.connection())?;
    let mut stored_by = None;
    match command {
        Command::Produce(args) => produce::configure(args, &mut properties)?,
        Command::Consume(args) => {
            args.check().map_err(|why| Exit::Usage(why.into()))?;
            args.formats.configure(&mut properties)?;
            if args.offsets.contains(&Offset::Stored) && args.group.is_none() {
                let advice = "-o stored needs a group; give -G GROUP to join it, or -X group.id=GROUP not to";
                let group = settings::value(&properties, "group.id");
                stored_by = Some(group.ok_or_else(|| Exit::Usage(advice.into()))?.to_owned());
            }
        }
        _ => {}
    }
    let builder = ClientBuilder::from_properties(&properties)?;
    match command {
        Command::Produce(args) => {
            let interrupt = listen()?;
            let transactional = settings::value(&properties, "transactional.id").is_some();
            let client = interrupt.or(builder.connect()).await??;
            produce::run(&client, args, transactional, &interrupt).await
        }
        Command::Consume(args) => {
            let interrupt = listen()?;
            let client = interrupt.or(builder.connect()).await??;
            match &args.share {
                Some(group) => queue::run(&client, group, args, &interrupt).await,
                None => consume::run(&client, args, stored_by.as_deref(), &interrupt).await,
            }
        }
        Command::Metadata(args) => metadata::show(&builder.connect().await?, args).await,
        Command::Topic(args) => topic::run(&builder.connect().await?, args).await,
        Command::Group(args) => group::run(&builder.connect().await?, args).await,
        Command::Lag(args) => group::lag(&builder.connect().await?, args).await,
        Command::Config(args) => config::run(&builder.connect().await?, args).await,
        Command::Acl(args) => acl::run(&builder.connect().await?, args).await,
        Command::Transaction(args) => transaction::run(&builder.connect().await?, args).await,
        Command::App(args) => app::run(&builder.connect().await?, args).await,
    }
}

fn listen() -> Result<Interrupt, Exit> {
    Interrupt::listen()
        .map_err(|error| Exit::Failed(format!("could not listen for signals: {error}")))
}
