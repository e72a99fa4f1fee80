//! The table of guarantees names a test for each.

#[test]
fn every_guarantee_names_a_test_that_exists() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let entries = |path| {
        std::fs::read_dir(path)
            .unwrap()
            .map(|entry| entry.unwrap().path())
    };
    let files = entries(root.join("protocol-tests/tests")).flat_map(entries);
    let sources = files.filter(|file| file.extension().is_some_and(|ending| ending == "rs"));
    let tests = String::from_iter(sources.map(|file| std::fs::read_to_string(file).unwrap()));
    let rows = include_str!("../../../docs/guarantees.md")
        .lines()
        .filter(|line| line.starts_with("| "));
    for row in rows.filter(|row| !row.starts_with("| Guarantee")) {
        let name = row.rsplit('`').nth(1).unwrap_or(row);
        assert!(
            tests.contains(&format!("fn {name}(")),
            "no test is named {name}"
        );
    }
}
