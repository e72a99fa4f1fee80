//! Properties files, by difference from what Java, librdkafka and kcat make of the same bytes.

mod connections;
mod keys;
mod peers;
mod places;
mod promises;
mod syntax;

use std::path::PathBuf;

use handover::{Client, ClientBuilder, Dialect, Properties};
use protocol_tests::{PATIENCE, Process, handover_cli, unique};

/// A file with these bytes, in a directory of the test run's own.
fn save(bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = connections::directory().join(unique("client"));
    std::fs::write(&path, bytes).unwrap();
    path
}

/// A file for the shared broker, with these further lines.
async fn file_with(lines: &str) -> PathBuf {
    let address = connections::kafka().await.bootstrap();
    save(format!("bootstrap.servers={address}\n{lines}\n"))
}

async fn connect(file: &PathBuf, dialect: Dialect) -> Client {
    let properties = Properties::load_as(file, dialect).unwrap();
    let client = ClientBuilder::from_properties(&properties).unwrap();
    client.connect_timeout(PATIENCE).connect().await.unwrap()
}

/// Runs the tool on a file.
async fn tool(words: &str, file: &PathBuf, input: &str) -> protocol_tests::Output {
    let mut tool = handover_cli().await;
    tool.current_dir(connections::directory());
    Process::run(
        tool.args(words.split_whitespace()).arg("-F").arg(file),
        input,
    )
    .await
}
