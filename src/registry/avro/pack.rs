//! A datum from a serde value: a Rust type's, JSON's or a field's default.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_value::Value;

use super::datum::Fuel;
use super::decimal;
use super::types::{Meaning, Member, ROOT, Shape, Types};
use crate::base::error::BoxError;
use crate::protocol::record::{write_bytes, write_varint};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// That of [`to_json`](super::to_json), or Avro's own JSON encoding.
    Json,
    /// A field that is missing may be a `None` that was skipped.
    Rust,
    /// A decimal is its bytes, and a union's value is always bare.
    Default,
}

/// For each value that is packed, some more tries of unions' branches are allowed.
const TRIES_PER_VALUE: usize = 16;

pub(super) fn pack(
    types: &Types,
    value: &Value,
    origin: Origin,
    out: &mut Vec<u8>,
) -> Result<(), BoxError> {
    let fuel = Fuel::for_bytes(count(value) / TRIES_PER_VALUE);
    Packer {
        types,
        out,
        fuel,
        origin,
    }
    .value(ROOT, value, 0)
}

pub(super) fn pack_default(types: &Types, member: &Member) -> Result<Vec<u8>, BoxError> {
    let (mut bytes, fuel, origin) = (Vec::new(), Fuel::for_bytes(0), Origin::Default);
    let out = &mut bytes;
    Packer {
        types,
        out,
        fuel,
        origin,
    }
    .default(member, 0)
    .map(|()| bytes)
}

struct Packer<'a> {
    types: &'a Types,
    out: &'a mut Vec<u8>,
    /// Trying each branch of nested unions could otherwise take for ever.
    fuel: Fuel,
    origin: Origin,
}

impl Packer<'_> {
    fn value(&mut self, of: usize, value: &Value, depth: usize) -> Result<(), BoxError> {
        self.fuel.step(depth)?;
        let (kind, out, value) = (&self.types[of], &mut *self.out, bare(value));
        let wrong = || {
            let found = serde_json::to_string(value).unwrap_or_default();
            let found = String::from_iter(found.chars().take(40));
            BoxError::from(format!("{found} is not of type `{}`", kind.label()))
        };
        let whole = |fits: fn(&i64) -> bool| integer(value).filter(fits).ok_or_else(wrong);
        match (&kind.shape, value) {
            (Shape::Null, Value::Unit) => {}
            (Shape::Boolean, Value::Bool(flag)) => out.push((*flag).into()),
            (Shape::Int, _) => write_varint(out, whole(|it| i32::try_from(*it).is_ok())?),
            (Shape::Long, _) => write_varint(out, whole(|_| true)?),
            (Shape::Float, _) => {
                let float = float(value).filter(|it| (*it as f32).is_finite() == it.is_finite());
                out.extend((float.ok_or_else(wrong)? as f32).to_le_bytes());
            }
            (Shape::Double, _) => out.extend(float(value).ok_or_else(wrong)?.to_le_bytes()),
            (Shape::String, Value::String(text)) => write_bytes(out, Some(text.as_bytes())),
            (Shape::String, Value::Char(letter)) => {
                write_bytes(out, Some(letter.to_string().as_bytes()))
            }
            (Shape::Bytes | Shape::Fixed(_), _) => {
                let bytes = match (
                    kind.meaning.filter(|_| self.origin != Origin::Default),
                    digits(value),
                ) {
                    (Some(Meaning::Decimal { scale, precision }), Some(text)) => {
                        Some(decimal::from_text(&text, &kind.shape, scale, precision)?)
                    }
                    _ => bytes(value),
                };
                match (bytes.ok_or_else(wrong)?, &kind.shape) {
                    (bytes, Shape::Fixed(size)) if bytes.len() == *size => out.extend(bytes),
                    (bytes, Shape::Bytes) => write_bytes(out, Some(&bytes)),
                    _ => return Err(wrong()),
                }
            }
            (Shape::Enum(symbols, _), Value::String(symbol)) => {
                write_varint(
                    out,
                    symbols
                        .iter()
                        .position(|it| it == symbol)
                        .ok_or_else(wrong)? as i64,
                );
            }
            (Shape::Array(item), Value::Seq(items)) => {
                self.items(*item, items.iter().map(|it| (None, it)), depth)?
            }
            (Shape::Map(item), Value::Map(items)) => {
                self.items(*item, items.iter().map(|(key, it)| (Some(key), it)), depth)?;
            }
            (Shape::Record(members), Value::Map(fields)) => {
                self.record(kind.label(), members, fields, depth)?
            }
            (Shape::Union(branches), _) => self.union(branches, value, depth)?,
            _ => return Err(wrong()),
        }
        Ok(())
    }

    fn record(
        &mut self,
        label: &str,
        members: &[Member],
        fields: &BTreeMap<Value, Value>,
        depth: usize,
    ) -> Result<(), BoxError> {
        // In the order of their names.
        let fields = Vec::from_iter(
            fields
                .iter()
                .filter_map(|(name, value)| Some((text(name)?, value))),
        );
        let find = |member: &Member| {
            fields
                .binary_search_by_key(&&*member.name, |(name, _)| name)
                .ok()
        };
        // A misspelt name would otherwise lose its value to a default.
        if members.iter().filter_map(find).count() < fields.len() {
            let unknown = fields
                .iter()
                .find(|(name, _)| members.iter().all(|it| it.name != *name));
            return Err(
                format!("`{label}` has no field {:?}", unknown.map_or("", |it| it.0)).into(),
            );
        }
        for member in members {
            let takes_null = |it: &Shape| matches!(it, Shape::Union(all) if all.iter().any(|it| self.types[*it].shape == Shape::Null));
            let value = match find(member) {
                Some(at) => fields[at].1,
                None if self.origin == Origin::Rust && takes_null(&self.types[member.of].shape) => {
                    &Value::Unit
                }
                None => {
                    self.default(member, depth)?;
                    continue;
                }
            };
            (self.value(member.of, value, depth + 1))
                .map_err(|why| format!("in `{}`, {why}", member.name))?;
        }
        Ok(())
    }

    fn default(&mut self, member: &Member, depth: usize) -> Result<(), BoxError> {
        let missing = || format!("field `{}` is missing, and has no default", member.name);
        let default = member.default.as_ref().ok_or_else(missing)?;
        let before = std::mem::replace(&mut self.origin, Origin::Default);
        let packed = self.value(member.of, default, depth + 1);
        self.origin = before;
        packed.map_err(|why| format!("in the default of `{}`, {why}", member.name).into())
    }

    fn items<'v>(
        &mut self,
        of: usize,
        items: impl ExactSizeIterator<Item = (Option<&'v Value>, &'v Value)>,
        depth: usize,
    ) -> Result<(), BoxError> {
        if items.len() > 0 {
            write_varint(self.out, items.len() as i64);
        }
        for (key, item) in items {
            if let Some(key) = key {
                write_bytes(
                    self.out,
                    Some(text(key).ok_or("a map's keys must be strings")?.as_bytes()),
                );
            }
            self.value(of, item, depth + 1)?;
        }
        self.out.push(0);
        Ok(())
    }

    /// The form that would be printed is tried first. A Rust enum has the labelled form.
    fn union(&mut self, branches: &[usize], value: &Value, depth: usize) -> Result<(), BoxError> {
        let types = self.types;
        let only = match value {
            Value::Map(it) if it.len() == 1 && self.origin != Origin::Default => it.iter().next(),
            _ => None,
        };
        let labelled = only.and_then(|(label, inner)| {
            let (label, mut each) = (text(label)?, branches.iter().map(|it| &types[*it]));
            let exact = each.clone().position(|it| it.label() == label);
            Some((
                exact.or_else(|| each.position(|it| it.is_called(label)))?,
                inner,
            ))
        });
        let mut tries = Vec::from_iter((0..branches.len()).map(|at| (at, value)));
        match types.is_ambiguous(branches) {
            true => drop(tries.splice(..0, labelled)),
            false => tries.extend(labelled),
        }
        let (start, mut reasons) = (self.out.len(), Vec::new());
        for (at, value) in tries {
            if (types[branches[at]].shape == Shape::Null) != (*bare(value) == Value::Unit) {
                continue;
            }
            write_varint(self.out, at as i64);
            match self.value(branches[at], value, depth + 1) {
                Ok(()) => return Ok(()),
                Err(why) => reasons.push(why.to_string()),
            }
            self.out.truncate(start);
        }
        // The longest has come furthest.
        let reason = reasons.into_iter().max_by_key(String::len);
        Err(reason
            .unwrap_or_else(|| "the union has no branch for that".into())
            .into())
    }
}

fn bare(value: &Value) -> &Value {
    match value {
        Value::Option(Some(inner)) | Value::Newtype(inner) => bare(inner),
        Value::Option(None) => &Value::Unit,
        _ => value,
    }
}

fn count(value: &Value) -> usize {
    1 + match bare(value) {
        Value::Seq(items) => items.iter().map(count).sum(),
        Value::Map(items) => items.values().map(count).sum(),
        _ => 0,
    }
}

fn text(value: &Value) -> Option<&str> {
    match bare(value) {
        Value::String(text) => Some(text),
        _ => None,
    }
}

fn is_scalar(value: &Value) -> bool {
    !matches!(
        value,
        Value::Seq(_) | Value::Map(_) | Value::Bytes(_) | Value::String(_)
    )
}

fn integer(value: &Value) -> Option<i64> {
    match *value {
        // Spreadsheets and pandas write 1 as 1.0. Beyond 2^53 such a number has been rounded.
        Value::F64(float) => (float.fract() == 0.0 && float.abs() < 9e15).then_some(float as i64),
        _ => i64::deserialize(Some(value).filter(|it| is_scalar(it))?.clone()).ok(),
    }
}

fn float(value: &Value) -> Option<f64> {
    match text(value) {
        Some(name @ ("NaN" | "Infinity" | "-Infinity")) => name.parse().ok(),
        _ => f64::deserialize(Some(value).filter(|it| is_scalar(it))?.clone()).ok(),
    }
}

/// Those of a decimal, unless it is given as its bytes.
fn digits(value: &Value) -> Option<String> {
    // A longer float has been rounded on its way here.
    let short = |float: f64| {
        Some(float.to_string())
            .filter(|it| it.len() <= 16)
            .unwrap_or_default()
    };
    (text(value).map(String::from))
        .or_else(|| integer(value).map(|it| it.to_string()))
        .or_else(|| float(value).map(short))
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::Bytes(bytes) => Some(bytes.clone()),
        Value::String(text) => text.chars().map(|letter| letter.try_into().ok()).collect(),
        Value::Seq(items) => items
            .iter()
            .map(|it| integer(it)?.try_into().ok())
            .collect(),
        _ => None,
    }
}
