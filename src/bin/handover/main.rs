//! The `handover` tool. It uses only the crate's public API.

mod admin;
mod app;
mod args;
mod console;
mod consume;
mod format;
mod interrupt;
mod lines;
mod metadata;
mod produce;
mod progress;
mod schemas;
mod starts;
mod table;

use std::process::ExitCode;

use clap::Parser;
use handover::{ClientBuilder, Dialect, Properties};
use tracing::Level;

use crate::args::{Cli, Command, Connection};
use crate::console::Exit;
use crate::interrupt::Interrupt;

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let level = match command.connection() {
        Connection { quiet: true, .. } => Level::ERROR,
        Connection { verbose: 0, .. } => Level::WARN,
        Connection { verbose: 1, .. } => Level::DEBUG,
        _ => Level::TRACE,
    };
    let logger = tracing_subscriber::fmt().with_writer(std::io::stderr);
    logger
        .with_max_level(level)
        .log_internal_errors(false)
        .init();
    handover::block_on(run(&command)).map_or_else(Exit::report, |()| ExitCode::SUCCESS)
}

async fn run(command: &Command) -> Result<(), Exit> {
    let mut properties = properties(command.connection())?;
    match command {
        Command::Produce(args) => produce::configure(args, &mut properties)?,
        Command::Consume(args) => {
            args.check().map_err(|why| Exit::Usage(why.into()))?;
            args.formats.configure(&mut properties)?;
        }
        _ => {}
    }
    let builder = ClientBuilder::from_properties(&properties)?;
    match command {
        Command::Produce(args) => {
            let (interrupt, transactional) = (listen()?, has(&properties, "transactional.id"));
            let client = interrupt.or(builder.connect()).await??;
            produce::run(&client, args, transactional, &interrupt).await
        }
        Command::Consume(args) => {
            let interrupt = listen()?;
            consume::run(&interrupt.or(builder.connect()).await??, args, &interrupt).await
        }
        Command::Metadata(args) => metadata::show(&builder.connect().await?, args).await,
        Command::Topic(args) => admin::topic(&builder.connect().await?, args).await,
        Command::Lag(args) => admin::lag(&builder.connect().await?, args).await,
        Command::App(args) => app::run(&builder.connect().await?, args).await,
    }
}

/// The file, then `-X`, then `-b`.
fn properties(args: &Connection) -> Result<Properties, Exit> {
    let dialect = args.dialect.map(|dialect| match dialect {
        args::Dialect::Java => Dialect::Java,
        args::Dialect::Librdkafka => Dialect::Librdkafka,
    });
    let mut properties = match (&args.properties, dialect) {
        (Some(file), Some(dialect)) => Properties::load_as(file, dialect)?,
        (Some(file), None) => Properties::load(file)?,
        (None, Some(dialect)) => Properties::new_as(dialect),
        (None, None) => Properties::new(),
    };
    for setting in &args.overrides {
        // Checked here because clap would repeat the argument, which may hold a password.
        let (key, value) = args::pair(setting).map_err(|why| Exit::Usage(format!("-X: {why}")))?;
        properties.set(key, value);
    }
    if let Some(brokers) = &args.brokers {
        properties.set("bootstrap.servers", brokers);
    }
    if !has(&properties, "bootstrap.servers") {
        let advice = "name the cluster with -b HOST:PORT, or with bootstrap.servers under -F or -X";
        return Err(Exit::Usage(advice.into()));
    }
    Ok(properties)
}

/// A blank value asks for nothing.
fn has(properties: &Properties, key: &str) -> bool {
    properties.get(key).is_some_and(|value| !value.is_empty())
}

fn listen() -> Result<Interrupt, Exit> {
    Interrupt::listen()
        .map_err(|error| Exit::Failed(format!("could not listen for signals: {error}")))
}
