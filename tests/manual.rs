//! The manual's samples are compiled only if `src/doctests.rs` lists their page.

use std::fs;
use std::path::Path;

#[test]
fn every_page_with_a_rust_sample_is_a_doc_test() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    for page in docs.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if fs::read_to_string(&page).is_ok_and(|text| text.contains("```rust")) {
            let name = page.file_name().unwrap().display();
            let listed = include_str!("../src/doctests.rs").contains(&format!("/docs/{name}\""));
            assert!(listed, "add docs/{name} to src/doctests.rs");
        }
    }
}
