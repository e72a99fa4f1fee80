//! Picks the key and the time out of a JSON event. Their names come from the command line, so
//! there is no struct to derive this for, and building the whole event would take most of the job's time.

use std::fmt;

use handover::BoxError;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use crate::args::{Args, LONGEST_KEY};

pub fn key_and_time(event: Option<&[u8]>, args: &Args) -> Result<(String, i64), BoxError> {
    let event = event.ok_or("its value is null")?;
    // The first line of a file may bring a byte order mark along.
    let event = event.strip_prefix("\u{feff}".as_bytes()).unwrap_or(event);
    let mut reader = serde_json::Deserializer::from_str(str::from_utf8(event)?);
    let (key, time) = reader.deserialize_map(Fields(args))?;
    reader.end()?;
    let key = match key {
        Value::String(key) if key.len() <= LONGEST_KEY => key,
        key @ (Value::Number(_) | Value::Bool(_)) => key.to_string(),
        _ => return Err(format!("`{}` is not a short text or a number", args.key_field).into()),
    };
    let missing = || format!("`{}` is not an integer", args.time_field);
    Ok((key, time.ok_or_else(missing)?))
}

struct Fields<'a>(&'a Args);

impl<'de> Visitor<'de> for Fields<'_> {
    type Value = (Value, Option<i64>);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let (mut key, mut time) = (Value::Null, None);
        while let Some((is_key, is_time)) = map.next_key_seed(Name(self.0))? {
            if !is_key && !is_time {
                map.next_value::<IgnoredAny>()?;
                continue;
            }
            let value: Value = map.next_value()?;
            if is_time {
                time = value.as_i64();
            }
            if is_key {
                key = value;
            }
        }
        Ok((key, time))
    }
}

/// Reads a field's name as whether it is the key's, and whether it is the time's.
struct Name<'a>(&'a Args);

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = (bool, bool);

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<Self::Value, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = (bool, bool);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok((name == self.0.key_field, name == self.0.time_field))
    }
}
