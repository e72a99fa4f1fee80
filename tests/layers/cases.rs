//! Small crates that show each rule catching what it should, and no more.

use crate::parse;
use crate::rules::{circles, intrusions, public_homonyms, upward_imports};
use crate::tree::Tree;

const NONE: [&str; 0] = [];

fn source(files: &[(&str, &str)]) -> Tree {
    let read = |name: &str| {
        files
            .iter()
            .find(|file| file.0 == name)
            .map(|file| file.1.to_owned())
    };
    let roots = ["lib.rs", "bin/main.rs"]
        .into_iter()
        .filter(|root| read(root).is_some());
    parse::crates(&Vec::from_iter(roots), &read)
}

fn upward_from_base(base: &str) -> Vec<String> {
    upward_imports(&source(&[
        ("lib.rs", "mod base; mod client; pub use client::Client;"),
        ("base.rs", base),
        ("client.rs", "use crate::base::Error; pub struct Client;"),
    ]))
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    assert_eq!(
        upward_from_base("use crate::Client;"),
        ["base.rs: base imports crate::Client from client"]
    );
    for base in [
        "use crate::{client::{Client as Other}};",
        "use crate::client::*;",
        "use crate::*; fn f(_: Client) {}",
        "fn f() { use super::client; }",
        "fn f(_: Vec<super::Client>) {}",
        "fn f() { assert!(matches!(x, crate::Client::A)); }",
        "macro_rules! m { () => { $crate::Client::<u8>::new() } }",
        "macro_rules! m { () => { use $crate::{base, Client}; } }",
        "#[cfg(any(test, feature = \"x\"))] use crate::Client;",
        "#[cfg(not(test))] use crate::Client;",
    ] {
        assert_ne!(upward_from_base(base), NONE, "{base}");
    }
}

#[test]
fn tests_and_documents_may_look_up() {
    for base in [
        "/// See [`crate::Client`].\npub struct Error;",
        "#[cfg(test)] mod tests { use crate::Client; }",
        "#[cfg(all(test, unix))] use crate::Client;",
        "impl Error { #[cfg(test)] fn f(_: crate::Client) {} }",
    ] {
        assert_eq!(upward_from_base(base), NONE, "{base}");
    }
}

#[test]
fn every_file_that_a_feature_can_choose_is_read() {
    let tree = source(&[
        (
            "lib.rs",
            "#[cfg_attr(feature = \"x\", path = \"other.rs\")] mod base; mod read {}",
        ),
        ("base.rs", ""),
        ("other.rs", "use crate::read;"),
    ]);
    assert_eq!(
        upward_imports(&tree),
        ["other.rs: base imports crate::read from read"]
    );
}

#[test]
fn what_stands_beside_the_layers_has_its_own_limits() {
    let tree = source(&[
        (
            "lib.rs",
            "mod base {} mod client; mod misc {} pub mod testing; pub mod unstable {}",
        ),
        ("client.rs", "use crate::testing;"),
        ("testing.rs", "use crate::{base, client};"),
        (
            "bin/main.rs",
            "use handover::{testing, unstable}; #[path = \"../client.rs\"] mod c;",
        ),
        ("bin/../client.rs", ""),
    ]);
    assert_eq!(
        upward_imports(&tree),
        [
            "bin/main.rs: bin imports handover::unstable from unstable",
            "bin::c takes bin/../client.rs from outside its folder",
            "client.rs: client imports crate::testing from testing",
            "misc is not a layer",
            "testing.rs: testing imports crate::client from client",
        ]
    );
}

#[test]
fn a_circle_is_found_through_re_exports_and_subfolders() {
    let tree = source(&[
        ("lib.rs", "mod base;"),
        ("base/mod.rs", "mod a; mod b; mod c; pub use a::a;"),
        ("base/a.rs", "pub fn a(_: super::b::B) {}"),
        ("base/b.rs", "mod deep; pub struct B;"),
        ("base/b/deep.rs", "use crate::base::c::C;"),
        ("base/c.rs", "use super::a; pub struct C;"),
    ]);
    let circle = "base::a -> base::b -> base::c -> base::a
    base/a.rs uses B
    base/b/deep.rs uses C
    base/c.rs uses a";
    assert_eq!(circles(&tree), [circle]);
}

#[test]
fn a_child_may_extend_its_parent() {
    let tree = source(&[
        ("lib.rs", "mod base;"),
        ("base/mod.rs", "mod a; pub struct Parent(a::A);"),
        ("base/a.rs", "pub struct A; impl super::Parent {}"),
    ]);
    assert_eq!(circles(&tree), NONE);
}

#[test]
fn only_a_namespace_may_be_named_from_outside() {
    let tree = source(&[
        ("lib.rs", "mod actors { pub mod fetch; } mod read;"),
        (
            "actors/fetch.rs",
            "pub mod plan { pub struct A; } pub use plan::A;",
        ),
        (
            "read.rs",
            "use crate::actors::fetch::{self, A}; fn f(_: fetch::plan::A) {}",
        ),
    ]);
    assert_eq!(
        intrusions(&tree, &["actors::*"]),
        ["read.rs: fetch::plan::A reaches into actors::fetch"]
    );
    assert_eq!(
        intrusions(&tree, &["actors::*", "actors::fetch::plan"]),
        NONE
    );
}

#[test]
fn only_two_different_exported_types_are_homonyms() {
    let tree = source(&[
        (
            "lib.rs",
            "mod base; pub mod read; pub mod unstable; pub use base::{Same, Step};",
        ),
        (
            "base.rs",
            "pub struct Same; pub struct Step; pub struct Hidden;",
        ),
        (
            "read.rs",
            "pub use crate::Same; pub enum Step {} pub struct Hidden;",
        ),
        ("unstable.rs", "pub struct Same;"),
    ]);
    assert_eq!(
        public_homonyms(&tree),
        ["handover::Step (base.rs) and handover::read::Step (read.rs)"]
    );
}
