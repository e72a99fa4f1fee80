//! Other projects' stand-ins for Kafka.

use std::process::Command;

use crate::{PATIENCE, Process, cached, eventually_some, python};

/// One that is running. Dropping it stops it.
pub struct Fake {
    /// Its three brokers.
    pub bootstrap: String,
    _process: Process,
}

impl Fake {
    /// franz-go's kfake, which takes Go to build.
    pub async fn kfake() -> Self {
        let sources = [
            include_str!("../go/kfake/main.go"),
            include_str!("../go/kfake/go.mod"),
        ];
        let dir = cached("kfake", sources, async |dir| {
            let mut go = Command::new("go");
            go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/go/kfake"));
            Process::run_tool(go.args(["build", "-o"]).arg(dir.join("kfake"))).await;
        });
        let process = Process::spawn(&Command::new(dir.await.join("kfake")));
        Self {
            bootstrap: process.line_with("127.0.0.1").await,
            _process: process,
        }
    }

    /// The mock cluster of librdkafka 2.16.
    pub async fn mock() -> Self {
        Self::mock_in(&python("mock.py").await).await
    }

    /// The mock cluster of any program that has librdkafka start one.
    pub async fn mock_in(command: &Command) -> Self {
        let process = Process::spawn(command);
        let bootstrap = eventually_some(PATIENCE, async || {
            let log = process.stderr();
            Some(
                log.split_once("replaced with ")?
                    .1
                    .split_once('\n')?
                    .0
                    .to_owned(),
            )
        });
        Self {
            bootstrap: bootstrap.await,
            _process: process,
        }
    }
}
