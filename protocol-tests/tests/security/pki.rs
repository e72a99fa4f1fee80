//! Certificates and key stores, made afresh by OpenSSL and keytool.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub const STORE_PASSWORD: &str = "store-s3cret";
pub const KEY_PASSWORD: &str = "key-s3cret";

static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))
        .unwrap()
        .keep();
    shell(&directory, include_str!("pki.sh"));
    directory
});

/// One of the files that `pki.sh` makes.
pub fn file(name: &str) -> PathBuf {
    DIRECTORY.join(name)
}

/// Runs commands among those files, to make more.
pub fn make(script: &str) {
    shell(&DIRECTORY, script);
}

fn shell(directory: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory);
    shell.envs([("STORE", STORE_PASSWORD), ("KEY", KEY_PASSWORD)]);
    let output = shell.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
