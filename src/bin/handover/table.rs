//! Columns for people to read.

use std::io::{self, Write};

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
