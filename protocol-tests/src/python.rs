//! librdkafka, Confluent's serializers and AWS's signer, through Python.

use std::process::Command;

use crate::{Process, cached};

/// A script in `python`, with a librdkafka that is newer than that of Debian's kcat.
pub async fn python(script: &str) -> Command {
    const WHEELS: [&str; 2] = [
        "confluent-kafka[avro,protobuf,json]==2.16.0",
        "aws-msk-iam-sasl-signer-python==1.0.2",
    ];
    let version = Process::run_tool(Command::new("python3").arg("--version")).await;
    let packages = cached("confluent-kafka", (WHEELS, version), async |dir| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:"]);
        Process::run_tool(pip.args(WHEELS).arg("--target").arg(dir)).await;
    })
    .await;
    let mut python = Command::new("python3");
    python.env("PYTHONPATH", packages);
    python.arg(format!("{}/python/{script}", env!("CARGO_MANIFEST_DIR")));
    python
}
