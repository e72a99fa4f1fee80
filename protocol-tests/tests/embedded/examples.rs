//! The examples, run with no arguments.

use std::collections::BTreeSet;
use std::path::Path;

use protocol_tests::{Process, example};

/// Each example, with how many lines it prints and the text of one.
const EXAMPLES: [(&str, usize, &str); 11] = [
    ("aligned_backfill", 3, "skew with alignment"),
    ("checkpointed_source", 9, "green beans"),
    ("concurrent_handlers", 9, "@2 handled"),
    ("exactly_once", 1, "copied 9 records"),
    ("nexmark", 7, "asof   3000 results are right"),
    ("plain_tasks", 3, "lin: green tea/fried rice/green beans"),
    ("produce_consume", 3, "fr = bonjour"),
    ("replay", 9, "1704067360000\tgreen beans"),
    ("shuffle", 6, "1704067260000 rice 3"),
    ("window_count", 7, "hourly counts are right"),
    ("worker", 9, "@2 green beans"),
];

#[tokio::test]
async fn every_example_runs_by_itself_on_the_in_memory_cluster() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    let found: BTreeSet<_> = (folder.read_dir().unwrap())
        .map(|entry| entry.unwrap().path().file_stem().unwrap().to_owned())
        .collect();
    // `common` is a module, and `timely` is a crate with a test of its own.
    let known = EXAMPLES.iter().map(|(name, ..)| *name);
    let known = known
        .chain(["Cargo", "common", "timely"])
        .map(Into::into)
        .collect();
    assert_eq!(found, known);

    for (name, lines, text) in EXAMPLES {
        let printed = Process::run(&example(name).await, "").await.success();
        assert_eq!(printed.lines().count(), lines, "{name}:\n{printed}");
        assert!(printed.contains(text), "{name}:\n{printed}");
    }
}
