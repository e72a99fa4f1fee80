//! Records as text: kcat's format strings, and JSON.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use handover::{Field, Record, TimestampType, TopicPartition};

const FIELDS: &str = "tpoTkKsShR";

/// The JSON to print in place of a key, and of a value.
pub type Decoded = [Option<String>; 2];

#[derive(Clone, Debug)]
pub struct Format(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(Vec<u8>),
    /// One of [`FIELDS`].
    Field(u8),
}

impl Format {
    pub fn parse(mut text: &[u8]) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while !text.is_empty() {
            let (piece, used) = match text {
                [b'%', b'%', ..] => (Piece::Text(vec![b'%']), 2),
                [b'%', field, ..] if FIELDS.as_bytes().contains(field) => (Piece::Field(*field), 2),
                [b'%', ..] => return Err(format!("`%` must be followed by one of {FIELDS}%")),
                _ => {
                    let len = text.iter().take_while(|byte| **byte != b'%').count();
                    (Piece::Text(unescape(&text[..len])?), len)
                }
            };
            pieces.push(piece);
            text = &text[used..];
        }
        Ok(Self(pieces))
    }

    /// Values, after their keys if there is something to put between the two.
    pub fn plain(between: Option<&[u8]>, end: &[u8]) -> Self {
        let key = between.map(|between| [Piece::Field(b'k'), Piece::Text(between.into())]);
        let value = [Piece::Field(b's'), Piece::Text(end.into())];
        Self(key.into_iter().flatten().chain(value).collect())
    }

    pub fn shows(&self, field: Field) -> bool {
        let letter = b"ks"[field as usize];
        (self.0.iter()).any(|piece| matches!(piece, Piece::Field(it) if *it == letter))
    }

    /// `null` stands for a null key or value.
    pub fn write(
        &self,
        out: &mut impl Write,
        partition: &TopicPartition,
        record: Record<'_>,
        decoded: &Decoded,
        null: &[u8],
    ) -> io::Result<()> {
        let [key, value] = decoded
            .each_ref()
            .map(|json| json.as_deref().map(str::as_bytes));
        let size = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => out.write_all(text),
            Piece::Field(b't') => out.write_all(partition.topic().as_bytes()),
            Piece::Field(b'p') => write!(out, "{}", partition.partition()),
            Piece::Field(b'o') => write!(out, "{}", record.offset()),
            Piece::Field(b'T') => write!(out, "{}", record.timestamp()),
            Piece::Field(b'k') => out.write_all(key.or(record.key()).unwrap_or(null)),
            Piece::Field(b'K') => write!(out, "{}", size(record.key())),
            Piece::Field(b's') => out.write_all(value.or(record.value()).unwrap_or(null)),
            Piece::Field(b'S') => write!(out, "{}", size(record.value())),
            // A reader cuts the output by this, so it counts what `%s` prints.
            Piece::Field(b'R') => {
                out.write_all(&(size(value.or(record.value())) as i32).to_be_bytes())
            }
            Piece::Field(_) => record.headers().enumerate().try_for_each(|(n, header)| {
                let (comma, value) = (&b","[..n.min(1)], header.value().unwrap_or(b"NULL"));
                out.write_all(&[comma, header.name_bytes(), b"=", value].concat())
            }),
        })
    }
}

/// Resolves the escapes that a shell's quotes leave alone.
pub fn unescape(mut text: &[u8]) -> Result<Vec<u8>, String> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let mut bytes = Vec::new();
    loop {
        let (byte, used) = match text {
            [] => return Ok(bytes),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', b'x', high, low, ..]
                if let (Some(high), Some(low)) = (digit(high), digit(low)) =>
            {
                ((high * 16 + low) as u8, 4)
            }
            [b'\\', ..] => return Err(r"the escapes are \n, \r, \t, \\ and \xNN".into()),
            [byte, ..] => (*byte, 1),
        };
        bytes.push(byte);
        text = &text[used..];
    }
}

/// An object with kcat's field names. Without `base64`, bytes that are not UTF-8 become U+FFFD.
pub fn write_json(
    out: &mut impl Write,
    partition: &TopicPartition,
    record: Record<'_>,
    decoded: &Decoded,
    base64: bool,
) -> io::Result<()> {
    let text = |bytes| match base64 {
        true => BASE64_STANDARD.encode(bytes).into(),
        false => String::from_utf8_lossy(bytes),
    };
    let headers = record
        .headers()
        .flat_map(|header| [Some(header.name_bytes()), header.value()]);
    let headers: Vec<_> = headers.map(|bytes| bytes.map(text)).collect();
    let line = serde_json::json!({
        "topic": partition.topic(),
        "partition": partition.partition(),
        "offset": record.offset(),
        "tstype": match record.timestamp_type() {
            TimestampType::LogAppendTime => "logappend",
            _ => "create",
        },
        "ts": record.timestamp(),
        "headers": headers,
    });
    // Decoded JSON goes in as text, which keeps its order and all its digits.
    let fields = [(&decoded[0], record.key()), (&decoded[1], record.value())];
    let [key, payload] = fields.map(|(json, bytes)| {
        let plain = || serde_json::json!(bytes.map(text)).to_string();
        json.clone().unwrap_or_else(plain)
    });
    let mut line = line.to_string();
    line.pop();
    write!(out, r#"{line},"key":{key},"payload":{payload}}}"#)
}
