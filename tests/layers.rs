//! The folders of `src` are layers, and this test keeps them so.
//!
//! It reads the source with every feature on at once. Test code and doc comments are exempt.

#[path = "layers/cases.rs"]
mod cases;
#[path = "layers/parse.rs"]
mod parse;
#[path = "layers/rules.rs"]
mod rules;
#[path = "layers/tree.rs"]
mod tree;

use std::path::Path;
use std::sync::LazyLock;

use tree::Tree;

/// From the bottom up. Each may import those before it.
const LAYERS: &[&str] = &[
    "base", "config", "protocol", "client", "actors", "registry", "read", "stream",
];

/// All that the in-memory cluster may import: if it shared the client's logic, it would share the
/// client's mistakes.
const BELOW_TESTING: &[&str] = &["base", "protocol"];

/// It serves no request, and takes the client's own `Message` from tests.
const TEST_HELPERS: &str = "testing::helpers";

/// The submodules that a path may name from outside their parent. `x::*` is every child of `x`.
const NAMESPACES: &[&str] = &[
    // A layer's folder only gathers its modules.
    "base::*",
    "protocol::*",
    "client::*",
    "actors::*",
    "read::*",
    "stream::*",
    // Sets of functions that read best under their module's name, as in `guard::check`.
    "stream::shuffle::flink",
    "protocol::wire::frame",
    "protocol::wire::guard",
    "protocol::wire::guard::requests",
    "protocol::wire::guard::sample",
    "protocol::wire::member",
];

static SOURCE: LazyLock<Tree> = LazyLock::new(|| {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |file: &str| std::fs::read_to_string(src.join(file)).ok();
    parse::crates(&["lib.rs", "bin/handover/main.rs"], &read)
});

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn imports_go_only_down() {
    assert_none(rules::upward_imports(&SOURCE));
}

#[test]
fn no_folder_has_an_import_circle() {
    assert_none(rules::circles(&SOURCE));
}

#[test]
fn no_path_reaches_into_another_module() {
    assert_none(rules::intrusions(&SOURCE, NAMESPACES));
}

#[test]
fn no_two_public_types_share_a_name() {
    assert_none(rules::public_homonyms(&SOURCE));
}
