//! The lines of a properties file.
//!
//! The crates for this format follow Java alone: they would drop the backslashes from a
//! librdkafka password, and end a continued line at a stray trailing space.

use super::{Entry, keys};
use crate::base::error::{Error, Result};
use crate::config::Secret;

/// librdkafka's files have no escapes, so its own keys for paths and credentials are taken as typed.
const VERBATIM: [&str; 6] = [
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "sasl.oauthbearer.client.secret",
];

pub(super) fn parse(text: &str) -> Result<Vec<Entry>> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let mut entries = Vec::new();
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        // A broken line may be half of a password, so errors give only its number.
        let refuse = |problem| Error::config(format!("line {number} {problem}"));
        let (key, value) = split(line).ok_or_else(|| {
            refuse("is not `key=value`; to continue a value, end the line before with `\\`")
        })?;
        let mut value = value.to_owned();
        if !VERBATIM.contains(&key) || value == "\\" {
            let mut continued = continues(&value);
            while continued {
                value.pop();
                let next = lines.next().map_or("", |(line, _)| line);
                // The next key may hold a password, which an error about this value would quote.
                if split(next)
                    .is_some_and(|(key, _)| key.contains('.') && keys::find(key).is_some())
                {
                    return Err(refuse(
                        "ends with `\\`, which would join the next key to its value",
                    ));
                }
                continued = continues(next);
                value += next;
            }
        }
        if !VERBATIM.contains(&key) {
            value = unescape(&value).ok_or_else(|| {
                refuse("has a malformed `\\u` escape; write a backslash as `\\\\`")
            })?;
        }
        if line.contains('\0') || key.contains('\u{fffd}') || value.contains('\u{fffd}') {
            return Err(refuse("is not UTF-8 text; save the file as UTF-8"));
        }
        entries.push(Entry {
            key: key.into(),
            value: Secret::new(value.trim()),
            line: Some(number),
        });
    }
    Ok(entries)
}

fn split(line: &str) -> Option<(&str, &str)> {
    let end = line.find(|c: char| c == '=' || c == ':' || c.is_whitespace())?;
    let (key, rest) = (&line[..end], line[end..].trim_start());
    match rest.strip_prefix(['=', ':']) {
        Some(value) => Some((key, value.trim_start())),
        // Java lets a space separate them. For an unknown key, that is more likely a stray line.
        None => keys::find(key).map(|_| (key, rest)),
    }
}

fn continues(line: &str) -> bool {
    (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
}

fn unescape(value: &str) -> Option<String> {
    // `\u` escapes are UTF-16 units, and two of them may form one character.
    let mut units = Vec::new();
    let mut chars = value.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    let digits = chars.as_str().get(..4)?;
                    units.push(u16::from_str_radix(digits, 16).ok()?);
                    chars.nth(3);
                    continue;
                }
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'f' => '\x0c',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).ok()
}
