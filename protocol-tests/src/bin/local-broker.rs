//! Starts a throwaway Apache Kafka on loopback.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use clap::Parser;
use protocol_tests::Cluster;

/// Starts a throwaway Apache Kafka with stock settings, and runs a command against it or waits.
#[derive(Parser)]
struct Options {
    /// How many brokers.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=9))]
    brokers: i32,
    /// Keep the JVM's optimising compiler, for benchmarks.
    #[arg(long)]
    full_jit: bool,
    /// A broker property.
    #[arg(short = 'X', value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<(String, String)>,
    /// A topic to create, with 3 partitions unless told.
    #[arg(long = "topic", value_name = "NAME[:PARTITIONS]", value_parser = topic)]
    topics: Vec<(String, u16)>,
    /// The command. It finds the address in $KAFKA_BOOTSTRAP, and in place of an argument `{}`.
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn topic(text: &str) -> Result<(String, u16), std::num::ParseIntError> {
    let (name, partitions) = text.split_once(':').unwrap_or((text, "3"));
    Ok((name.into(), partitions.parse()?))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut builder = Cluster::builder().brokers(options.brokers).stock();
    if options.full_jit {
        builder = builder.full_jit();
    }
    for (name, value) in &options.properties {
        builder = builder.property(name, value);
    }
    let kafka = builder.start().await;
    for (name, partitions) in &options.topics {
        kafka.create_topic(name, (*partitions).into(), &[]).await;
    }
    let address = kafka.direct_bootstrap();
    let Some((program, arguments)) = options.command.split_first() else {
        println!("{address}");
        eprintln!("Kafka is ready. Ctrl-C stops it and deletes its data.");
        return std::future::pending().await;
    };
    let mut command = Command::new(program);
    for argument in arguments {
        if argument == "{}" {
            command.arg(&address);
        } else {
            command.arg(argument);
        }
    }
    match command.env("KAFKA_BOOTSTRAP", &address).status() {
        Ok(status) => ExitCode::from(status.code().unwrap_or(1) as u8),
        Err(error) => {
            eprintln!("local-broker: cannot run {}: {error}", program.display());
            ExitCode::from(127)
        }
    }
}
