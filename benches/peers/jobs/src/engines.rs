//! Building each engine's programs, and their command lines.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use protocol_tests::{Process, compile_java, maven_classpath};
use workload::Result;

use crate::works::Work;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Engine {
    Handover,
    /// handover with `--threads 1`.
    #[value(name = "handover-1")]
    HandoverOneThread,
    FlinkMemory,
    FlinkDisk,
    StreamsMemory,
    StreamsDisk,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Settings {
    /// How many partitions each input topic has. With several, Kafka Streams drops events as late.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..=64))]
    pub partitions: i32,
    /// Flink's parallelism.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=16))]
    pub flink_parallelism: u16,
    /// Kafka Streams' threads, and the partitions that it repartitions into.
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=16))]
    pub streams_threads: u16,
}

/// Where one run reads and writes.
pub struct Places<'a> {
    pub bootstrap: &'a str,
    pub app: &'a str,
    pub input: &'a str,
    pub output: &'a str,
    pub state: &'a Path,
}

/// An engine that is ready to run.
pub struct Program {
    pub engine: Engine,
    /// The examples' directory, or a classpath.
    code: PathBuf,
}

impl Engine {
    pub fn title(self) -> &'static str {
        match self {
            Self::Handover => "handover",
            Self::HandoverOneThread => "handover, one thread",
            Self::FlinkMemory => "Flink, in memory",
            Self::FlinkDisk => "Flink, on disk",
            Self::StreamsMemory => "Kafka Streams, in memory",
            Self::StreamsDisk => "Kafka Streams, on disk",
        }
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Handover | Self::HandoverOneThread)
    }

    /// handover keeps its default. The peers commit less often on a backlog, which saves them work.
    pub fn commit_interval(self, work: Work) -> Duration {
        let relaxed = self.is_peer() && !work.is_live();
        Duration::from_millis(if relaxed { 1000 } else { 100 })
    }

    pub async fn build(self) -> Result<Program> {
        let code = match self {
            Self::Handover | Self::HandoverOneThread => examples().await,
            Self::FlinkMemory | Self::FlinkDisk => {
                let artifacts = [
                    "org.apache.flink:flink-streaming-java:1.20.5",
                    "org.apache.flink:flink-clients:1.20.5",
                    "org.apache.flink:flink-connector-base:1.20.5",
                    "org.apache.flink:flink-statebackend-rocksdb:1.20.5",
                    "org.apache.flink:flink-connector-kafka:3.4.0-1.20",
                ];
                classpath(&artifacts, "flink").await?
            }
            Self::StreamsMemory | Self::StreamsDisk => {
                classpath(&["org.apache.kafka:kafka-streams:4.4.0"], "streams").await?
            }
        };
        Ok(Program { engine: self, code })
    }
}

async fn examples() -> PathBuf {
    let tree = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--release", "--target-dir", "target"]);
    cargo.args(["--example", "window_count", "--example", "nexmark"]);
    // With what `cargo run` set for this program, build scripts would run again after a build by hand.
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in inherited
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    Process::run_tool(cargo.current_dir(&tree)).await;
    tree.join("target/release/examples")
}

/// Compiles the Java files in `directory`, with those that both peers share.
async fn classpath(artifacts: &[&str], directory: &str) -> Result<PathBuf> {
    let mut files = BTreeMap::new();
    for directory in ["java", directory] {
        for file in Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(directory)
            .read_dir()?
        {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            files.insert(name, std::fs::read_to_string(file.path())?);
        }
    }
    let sources = Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text)));
    let jars = maven_classpath(&[artifacts, &["org.slf4j:slf4j-nop:1.7.36"]].concat()).await;
    let classes = compile_java(&sources, &jars).await;
    Ok(format!("{jars}:{}", classes.display()).into())
}

impl Program {
    pub fn command(&self, work: Work, settings: Settings, places: &Places<'_>) -> Command {
        match self.engine.is_peer() {
            true => self.java(work, settings, places),
            false => self.example(work, places),
        }
    }

    fn example(&self, work: Work, places: &Places<'_>) -> Command {
        let query = work.query();
        let (example, flags): (_, &[&str]) = match &query {
            Some(query) => ("nexmark", &["--query", query]),
            None => ("window_count", &["--window", "1m", "--disorder", "4s"]),
        };
        let mut command = Command::new(self.code.join(example));
        command.args(flags).arg("--state-dir").arg(places.state);
        command.args(["--bootstrap", places.bootstrap, "--app", places.app]);
        command.args(["--input", places.input, "--output", places.output]);
        if self.engine == Engine::HandoverOneThread {
            command.args(["--threads", "1"]);
        }
        command
    }

    fn java(&self, work: Work, settings: Settings, places: &Places<'_>) -> Command {
        let on_disk = matches!(self.engine, Engine::FlinkDisk | Engine::StreamsDisk);
        let parallelism = match self.engine {
            Engine::FlinkMemory | Engine::FlinkDisk => settings.flink_parallelism,
            _ => settings.streams_threads,
        };
        let properties: [(_, &dyn Display); _] = [
            ("job", &work.query().unwrap_or("count".into())),
            ("bootstrap", &places.bootstrap),
            ("app", &places.app),
            ("input", &places.input),
            ("partitions", &settings.partitions),
            ("output", &places.output),
            ("state", &places.state.display()),
            ("disk", &on_disk),
            ("parallelism", &parallelism),
            ("commit", &self.engine.commit_interval(work).as_millis()),
            ("live", &work.is_live()),
            // RocksDB unpacks its library there, and a killed process would leave it behind.
            ("java.io.tmpdir", &places.state.display()),
        ];
        let mut java = Command::new("java");
        java.args(["-XX:+UseParallelGC", "-Xmx4g"]);
        java.arg("--add-opens=java.base/java.util=ALL-UNNAMED");
        java.args(properties.map(|(name, value)| format!("-D{name}={value}")));
        java.arg("-cp").arg(&self.code).arg("Main");
        java
    }
}
