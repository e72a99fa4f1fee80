//! The lines of a properties file: as Java reads them, as kcat does, and as suits both.
//!
//! No crate reads kcat's format. The `java-properties` crate departs from Java: it refuses
//! surrogate pairs and a `\u` in a comment, and loses a last line that ends with a backslash.

use super::dialect::{Dialect, is_c_space};
use super::{Entry, jaas, keys};
use crate::base::error::{Error, Result};
use crate::config::Secret;

/// librdkafka's own keys for paths and credentials, to which Java's escapes never apply.
const VERBATIM: [&str; 6] = [
    "sasl.username",
    "sasl.password",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
    "sasl.oauthbearer.client.secret",
];

const JAVA_SPACES: [char; 3] = [' ', '\t', '\x0c'];
const BOM: &str = "\u{feff}";
/// What Java makes of UTF-8's byte order mark.
const BOM_AS_LATIN_1: &str = "\u{ef}\u{bb}\u{bf}";

const MALFORMED: &str = "has a malformed `\\u` escape; write a backslash as `\\\\`";
const JOINS_A_KEY: &str = "ends with `\\`, which would join the next key to its value";
const BACKSLASH: &str =
    "has a backslash, which Java and librdkafka read differently; state the file's dialect";
const NOT_ASCII: &str = "has letters outside ASCII, which Java reads as Latin-1 and librdkafka as UTF-8; state the file's dialect";

pub(super) fn read_file(bytes: &[u8], dialect: Option<Dialect>) -> Result<Vec<Entry>> {
    if dialect == Some(Dialect::Java) {
        return java(&encoding_rs::mem::decode_latin1(bytes));
    }
    let text = encoding_rs::UTF_8.decode(bytes).0;
    match dialect {
        Some(_) => kcat(&text),
        // A byte order mark settles the encoding.
        None => either(&text, encoding_rs::Encoding::for_bom(bytes).is_some()),
    }
}

pub(super) fn read_text(text: &str, dialect: Option<Dialect>) -> Result<Vec<Entry>> {
    let text = text.trim_start_matches(BOM);
    match dialect {
        Some(Dialect::Java) => java(text),
        Some(Dialect::Librdkafka) => kcat(text),
        None => either(text, true),
    }
}

/// As `java.util.Properties` and then Kafka's `ConfigDef`.
fn java(text: &str) -> Result<Vec<Entry>> {
    let unmarked = text.strip_prefix(BOM_AS_LATIN_1);
    let text = unmarked.unwrap_or(text).replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']);
    let mut lines = (lines.map(|line| line.trim_start_matches(JAVA_SPACES))).zip(1..);
    let mut entries = Vec::new();
    while let Some((line, number)) = lines.next() {
        if matches!(line, "" | "\\") || line.starts_with(['#', '!']) {
            continue;
        }
        if line.contains('\0') {
            return Err(refuse("", number, "is not Latin-1, as Java's files are"));
        }
        let (line, joins_a_key) = join(line, &mut lines);
        let mut escaped = false;
        let end = line.find(|c| {
            let ends = !escaped && (c == '=' || c == ':' || JAVA_SPACES.contains(&c));
            escaped = !escaped && c == '\\';
            ends
        });
        let (key, rest) = line.split_at(end.unwrap_or(line.len()));
        let rest = rest.trim_start_matches(JAVA_SPACES);
        let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
        let malformed = || refuse(key, number, MALFORMED);
        let key = unescape(key).ok_or_else(malformed)?;
        let value = unescape(value).ok_or_else(malformed)?;
        let flaw = if number == 1 && unmarked.is_some() {
            Some("follows a byte order mark, which hides it from Java; save the file without one")
        } else {
            joins_a_key.then_some(JOINS_A_KEY)
        };
        entries.push(entry(&key, Dialect::Java.trim(&value), number, flaw));
    }
    Ok(entries)
}

/// As `kcat -F` and then librdkafka.
fn kcat(text: &str) -> Result<Vec<Entry>> {
    if !text.contains('\n') && text.trim_end().contains('\r') {
        return Err(refuse(
            "",
            1,
            "ends with CR alone, which kcat does not take for an end",
        ));
    }
    let mut entries = Vec::new();
    for (line, number) in text.split('\n').zip(1..) {
        let line = kcat_unescape(line.trim_matches(is_c_space));
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (key, value) = (line.split_once('='))
            .ok_or_else(|| refuse("", number, "is not `key=value`, as librdkafka's lines are"))?;
        let key = key.trim_end_matches(is_c_space);
        if line.contains(['\0', '\u{fffd}']) {
            return Err(refuse(key, number, "is not UTF-8; save the file as UTF-8"));
        }
        let flaw = (value.contains('\r')).then_some("has a carriage return; end lines with LF");
        entries.push(entry(key, Dialect::Librdkafka.trim(value), number, flaw));
    }
    Ok(entries)
}

/// Takes what only one client could read as that client does, and marks what the two would read
/// differently. It also forgives stray spaces.
fn either(text: &str, encoding_is_known: bool) -> Result<Vec<Entry>> {
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let mut entries = Vec::new();
    while let Some((line, number)) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let (key, typed) = split(line).ok_or_else(|| {
            let problem = "is not `key=value`; to continue a value, end the line before with `\\`";
            refuse("", number, problem)
        })?;
        let (value, flaw) = if VERBATIM.contains(&key) && typed != "\\" {
            let flaw = (kcat_unescape(typed) != typed).then_some(BACKSLASH);
            (typed.to_owned(), flaw)
        } else {
            // kcat stops at a line that is no setting, so such a continuation can only be Java's.
            let next = lines.clone().next().map_or("", |(line, _)| line);
            let kcat_reads_it = line[key.len()..].trim_start().starts_with('=')
                && (!continues(typed) || next.is_empty() || next.starts_with('#'))
                && is_shared(key, typed);
            let (joined, joins_a_key) = join(typed, &mut lines);
            if joins_a_key {
                let problem =
                    format!("{JOINS_A_KEY}; if it is part of the value, state the file's dialect");
                return Err(refuse(key, number, &problem));
            }
            let in_java = match VERBATIM.contains(&key) {
                true => Some(joined),
                false => unescape(&joined),
            };
            // Java goes on to take escapes inside a login's quotes, and kcat does not.
            let quoted = key == "sasl.jaas.config" && kcat_unescape(typed).contains('\\');
            if kcat_reads_it && (quoted || in_java != Some(kcat_unescape(typed))) {
                (in_java.unwrap_or_else(|| typed.into()), Some(BACKSLASH))
            } else {
                let doubtful = kcat_reads_it && !encoding_is_known && !typed.is_ascii();
                let value = in_java.ok_or_else(|| refuse(key, number, MALFORMED))?;
                (value, doubtful.then_some(NOT_ASCII))
            }
        };
        if line.contains('\0') || key.contains('\u{fffd}') || value.contains('\u{fffd}') {
            let problem = "is not UTF-8; if the file is Java's, in Latin-1, state its dialect";
            return Err(refuse(key, number, problem));
        }
        entries.push(entry(key, value.trim(), number, flaw));
    }
    Ok(entries)
}

/// Whether a working file of either client could have this key with free text as its value.
fn is_shared(key: &str, value: &str) -> bool {
    match key {
        "sasl.jaas.config" => jaas::as_kcat(&kcat_unescape(value)).is_some(),
        "ssl.keystore.key" | "ssl.keystore.certificate.chain" => false,
        // PEM text needs line breaks, which only Java's escapes can give.
        _ if key.starts_with("ssl.truststore.") || key.ends_with(".pem") => false,
        _ => keys::find(key).is_some(),
    }
}

fn entry(key: &str, value: &str, line: usize, flaw: Option<&'static str>) -> Entry {
    Entry {
        key: key.into(),
        value: Secret::new(value),
        line: Some(line),
        flaw,
    }
}

/// A broken line may be half of a password, so only a known key is repeated.
fn refuse(key: &str, line: usize, problem: &str) -> Error {
    Error::config(match keys::find(key) {
        Some(_) => format!("`{key}` (line {line}) {problem}"),
        None => format!("line {line} {problem}"),
    })
}

fn split(line: &str) -> Option<(&str, &str)> {
    let end = line.find(|c: char| c == '=' || c == ':' || c.is_whitespace());
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    match rest.trim_start().strip_prefix(['=', ':']) {
        Some(value) => Some((key, value.trim_start())),
        // Java lets a space separate them. For an unknown key, that is more likely a stray line.
        None => keys::find(key).map(|_| (key, rest.trim_start())),
    }
}

fn continues(line: &str) -> bool {
    (line.len() - line.trim_end_matches('\\').len()) % 2 == 1
}

/// Adds the lines that continue `first`. Also says whether one of them starts with a key, whose
/// value may be a password that an error about this value would quote.
fn join<'a>(first: &str, lines: &mut impl Iterator<Item = (&'a str, usize)>) -> (String, bool) {
    let (mut joined, mut continued, mut joins_a_key) = (first.to_owned(), continues(first), false);
    while continued {
        joined.pop();
        let next = lines.next().map_or("", |(line, _)| line);
        joins_a_key |=
            split(next).is_some_and(|(key, _)| key.contains('.') && keys::find(key).is_some());
        continued = continues(next);
        joined += next;
    }
    (joined, joins_a_key)
}

fn unescape(value: &str) -> Option<String> {
    // `\u` escapes are UTF-16 units, and two of them may form one character.
    let mut units = Vec::new();
    let mut chars = value.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next()? {
                'u' => {
                    let digits = chars.as_str().get(..4).filter(|d| !d.starts_with('+'))?;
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
    // Java sends half of a pair as a question mark.
    Some(
        char::decode_utf16(units)
            .map(|c| c.unwrap_or('?'))
            .collect(),
    )
}

/// kcat drops the backslashes that Java writes before `:` and `=`, and no others.
fn kcat_unescape(text: &str) -> String {
    let mut plain = String::new();
    for c in text.chars() {
        if c == ':' || c == '=' {
            plain.truncate(plain.trim_end_matches('\\').len());
        }
        plain.push(c);
    }
    plain
}
