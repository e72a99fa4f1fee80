//! Makes a module with doc tests of each page of the manual.
//!
//! A forge shows the lines that rustdoc hides. So what runs a sample stands in a comment that starts
//! with `<!-- run:` on the line after it, and is moved into the sample here. A sample that follows
//! `<!-- continued -->` gets the code of the one before it, and its tests become plain functions.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (root, mut modules) = (Path::new("../.."), String::new());
    let mut pages = vec![root.join("README.md")];
    for entry in root.join("docs").read_dir()? {
        pages.extend(Some(entry?.path()).filter(|it| it.extension() == Some("md".as_ref())));
    }
    println!("cargo::rerun-if-changed=../../docs\ncargo::rerun-if-changed=../../README.md");
    for page in pages {
        let text = with_earlier_code(&fs::read_to_string(&page)?);
        let mut parts = text.split("```\n<!-- run:");
        let mut tested = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (code, rest) = part.split_once("-->").ok_or("a `run` comment has no end")?;
            write!(tested, "{code}\n```{rest}")?;
        }
        let name = page.file_stem().unwrap_or_default().to_string_lossy();
        let name = name.to_lowercase().replace('-', "_");
        writeln!(modules, "#[doc = {tested:?}] mod {name} {{}}")?;
    }
    let out = Path::new(&env::var("OUT_DIR")?).join("pages.rs");
    Ok(fs::write(out, modules)?)
}

fn with_earlier_code(page: &str) -> String {
    const FENCE: &str = "```rust";
    let mut parts = page.split(FENCE);
    let (mut whole, mut code) = (parts.next().unwrap_or_default().to_owned(), String::new());
    for part in parts {
        let (attributes, rest) = part.split_once('\n').unwrap_or_default();
        let (own, rest) = rest.split_once("```").unwrap_or_default();
        if !whole.ends_with("<!-- continued -->\n") {
            code.clear();
        }
        code += &own.replace("#[tokio::test]\n", "");
        whole += &format!("{FENCE}{attributes}\n{code}```{rest}");
    }
    whole
}
