//! Building and starting each engine's window count.

use std::path::{Path, PathBuf};
use std::process::Command;

use protocol_tests::{Process, compile_java, maven_classpath};

const QUIET_LOG: &str = "org.slf4j:slf4j-nop:1.7.36";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Engine {
    Handover,
    FlinkMemory,
    FlinkDisk,
    StreamsMemory,
    StreamsDisk,
}

/// Where one run reads and writes.
pub struct Places<'a> {
    pub bootstrap: &'a str,
    pub app: &'a str,
    pub input: &'a str,
    pub output: &'a str,
    pub state: &'a Path,
}

pub enum Program {
    Example(PathBuf),
    Java {
        classpath: String,
        state: &'static str,
    },
}

impl Engine {
    pub fn title(self) -> &'static str {
        match self {
            Self::Handover => "handover, on disk",
            Self::FlinkMemory => "Flink, in memory",
            Self::FlinkDisk => "Flink, on disk",
            Self::StreamsMemory => "Kafka Streams, in memory",
            Self::StreamsDisk => "Kafka Streams, on disk",
        }
    }

    pub async fn build(self) -> Program {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
        let state = match self {
            Self::FlinkDisk | Self::StreamsDisk => "disk",
            _ => "memory",
        };
        let (mut artifacts, source) = match self {
            Self::Handover => return example(&root).await,
            Self::FlinkMemory | Self::FlinkDisk => {
                let parts = [
                    "streaming-java",
                    "clients",
                    "connector-base",
                    "statebackend-rocksdb",
                ];
                let mut artifacts =
                    Vec::from(parts.map(|part| format!("org.apache.flink:flink-{part}:1.20.5")));
                artifacts.push("org.apache.flink:flink-connector-kafka:3.4.0-1.20".into());
                (artifacts, include_str!("../flink/WindowCount.java"))
            }
            Self::StreamsMemory | Self::StreamsDisk => (
                vec!["org.apache.kafka:kafka-streams:4.4.0".into()],
                include_str!("../streams/WindowCount.java"),
            ),
        };
        artifacts.push(QUIET_LOG.into());
        let jars = maven_classpath(&artifacts).await;
        let classes = compile_java(&[("WindowCount.java", source)], &jars).await;
        Program::Java {
            classpath: format!("{jars}:{}", classes.display()),
            state,
        }
    }
}

async fn example(tree: &Path) -> Program {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args([
        "build",
        "--release",
        "--example",
        "window_count",
        "--target-dir",
        "target",
    ]);
    Process::run_tool(cargo.current_dir(tree)).await;
    Program::Example(tree.join("target/release/examples/window_count"))
}

impl Program {
    pub fn start(&self, places: &Places<'_>) -> Process {
        let Places {
            bootstrap,
            app,
            input,
            output,
            state,
        } = *places;
        match self {
            Self::Example(path) => Process::spawn(
                Command::new(path)
                    .args([
                        "--bootstrap",
                        bootstrap,
                        "--app",
                        app,
                        "--input",
                        input,
                        "--output",
                        output,
                    ])
                    .args(["--window", "1m", "--disorder", "4s", "--state-dir"])
                    .arg(state),
            ),
            Self::Java {
                classpath,
                state: kind,
            } => Process::spawn(
                Command::new("java")
                    .args([
                        "-XX:+UseParallelGC",
                        "-Xmx4g",
                        "--add-opens=java.base/java.util=ALL-UNNAMED",
                    ])
                    .args([
                        "-cp",
                        classpath,
                        "WindowCount",
                        bootstrap,
                        app,
                        input,
                        output,
                    ])
                    .arg(state)
                    .arg(kind),
            ),
        }
    }
}
