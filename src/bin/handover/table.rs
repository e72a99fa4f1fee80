//! Columns for people to read, and the same rows as JSON.

use std::io::{self, Write};

use serde_json::Value;

/// A value that may be missing.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Writes nothing if there are no rows. Cells are escaped, since anyone can choose a client's id.
pub fn write_table<const N: usize>(
    out: &mut impl Write,
    indent: &str,
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let escaped = rows
        .into_iter()
        .map(|row| row.map(|cell| cell.escape_debug().to_string()));
    let rows = Vec::from_iter([titles.map(String::from)].into_iter().chain(escaped));
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [_; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    for row in rows.iter().filter(|_| rows.len() > 1) {
        let padded = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        writeln!(out, "{indent}{}", String::from_iter(padded).trim_end())?;
    }
    Ok(())
}

pub fn object<const N: usize>(columns: [&str; N], row: [Value; N]) -> Value {
    Value::from_iter(columns.into_iter().zip(row))
}

/// A table, or a line of JSON for each row.
pub fn write_listing<const N: usize>(
    out: &mut impl Write,
    json: bool,
    columns: [&str; N],
    rows: impl IntoIterator<Item = [Value; N]>,
) -> io::Result<()> {
    let mut rows = rows.into_iter();
    if json {
        return rows.try_for_each(|row| writeln!(out, "{}", object(columns, row)));
    }
    let titles = columns.map(|column| column.to_uppercase().replace('_', "-"));
    let shown = |value| cell(Some(text(value)).filter(|text| !text.is_empty()));
    let titles = titles.each_ref().map(String::as_str);
    write_table(out, "", titles, rows.map(|row| row.map(shown)))
}

fn text(value: Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        Value::Array(items) => Vec::from_iter(items.into_iter().map(text)).join(","),
        other => other.to_string(),
    }
}
