//! JSON as a datum: that of [`to_json`](super::to_json), Avro's own JSON encoding, and a field's default.

use num_bigint::BigInt;
use serde_json::Value;

use super::datum::Fuel;
use super::to_json::MOST_DIGITS;
use super::types::{Meaning, Member, ROOT, Shape, Type, Types};
use crate::base::error::BoxError;
use crate::protocol::record::{write_bytes, write_varint};

pub(super) fn convert(types: &Types, text: &str, out: &mut Vec<u8>) -> Result<(), BoxError> {
    let mut packer = Packer {
        types,
        out,
        fuel: Fuel::for_bytes(text.len()),
        in_default: false,
    };
    packer.value(ROOT, &serde_json::from_str(text)?, 0)
}

pub(super) fn encode_default(types: &Types, member: &Member) -> Result<Vec<u8>, BoxError> {
    let mut out = Vec::new();
    let mut packer = Packer {
        types,
        out: &mut out,
        fuel: Fuel::for_bytes(0),
        in_default: false,
    };
    packer.default(member, 0).map(|()| out)
}

struct Packer<'a> {
    types: &'a Types,
    out: &'a mut Vec<u8>,
    /// Trying each branch of nested unions could otherwise take for ever.
    fuel: Fuel,
    /// There a decimal is its bytes, and a union's value is always bare.
    in_default: bool,
}

impl Packer<'_> {
    fn value(&mut self, of: usize, value: &Value, depth: usize) -> Result<(), BoxError> {
        self.fuel.step(depth)?;
        let (kind, out) = (&self.types[of], &mut *self.out);
        let wrong = || {
            let found = String::from_iter(value.to_string().chars().take(40));
            BoxError::from(format!("{found} is not a `{}`", kind.label()))
        };
        let integer = |fits: fn(&i64) -> bool| value.as_i64().filter(fits).ok_or_else(wrong);
        let special = value
            .as_str()
            .filter(|it| matches!(*it, "NaN" | "Infinity" | "-Infinity"));
        let float = || {
            value
                .as_f64()
                .or_else(|| special?.parse().ok())
                .ok_or_else(wrong)
        };
        match (&kind.shape, value) {
            (Shape::Null, Value::Null) => {}
            (Shape::Boolean, Value::Bool(flag)) => out.push((*flag).into()),
            (Shape::Int, _) => write_varint(out, integer(|it| i32::try_from(*it).is_ok())?),
            (Shape::Long, _) => write_varint(out, integer(|_| true)?),
            (Shape::Float, _) => match float()? as f32 {
                float if float.is_finite() || special.is_some() => out.extend(float.to_le_bytes()),
                _ => return Err(wrong()),
            },
            (Shape::Double, _) => out.extend(float()?.to_le_bytes()),
            (Shape::String, Value::String(text)) => write_bytes(out, Some(text.as_bytes())),
            (Shape::Bytes | Shape::Fixed(_), _) => {
                let bytes = match kind.meaning.filter(|_| !self.in_default) {
                    Some(Meaning::Decimal { scale, precision }) => {
                        Some(decimal(kind, value, scale, precision)?)
                    }
                    _ => value
                        .as_str()
                        .and_then(|it| it.chars().map(|c| c.try_into().ok()).collect()),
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
            (Shape::Array(item), Value::Array(items)) => {
                self.items(*item, items.iter().map(|item| (None, item)), depth)?;
            }
            (Shape::Map(item), Value::Object(items)) => {
                self.items(
                    *item,
                    items.iter().map(|(key, item)| (Some(key), item)),
                    depth,
                )?;
            }
            (Shape::Record(members), Value::Object(fields)) => {
                // A misspelt name would otherwise lose its value to a default.
                let known = members
                    .iter()
                    .filter(|it| fields.contains_key(&it.name))
                    .count();
                let is_unknown = |name: &&String| members.iter().all(|it| it.name != **name);
                if let Some(name) = fields
                    .keys()
                    .filter(|_| known < fields.len())
                    .find(is_unknown)
                {
                    return Err(format!("`{}` has no field {name:?}", kind.label()).into());
                }
                for member in members {
                    match fields.get(&member.name) {
                        Some(field) => (self.value(member.of, field, depth + 1))
                            .map_err(|why| format!("in `{}`, {why}", member.name))?,
                        None => self.default(member, depth)?,
                    }
                }
            }
            (Shape::Union(branches), _) => self.union(branches, value, depth)?,
            _ => return Err(wrong()),
        }
        Ok(())
    }

    fn default(&mut self, member: &Member, depth: usize) -> Result<(), BoxError> {
        let missing = || format!("field `{}` is missing, and has no default", member.name);
        let default = member.default.as_ref().ok_or_else(missing)?;
        let before = std::mem::replace(&mut self.in_default, true);
        let packed = self.value(member.of, default, depth + 1);
        self.in_default = before;
        packed.map_err(|why| format!("in the default of `{}`, {why}", member.name).into())
    }

    fn items<'v>(
        &mut self,
        of: usize,
        items: impl ExactSizeIterator<Item = (Option<&'v String>, &'v Value)>,
        depth: usize,
    ) -> Result<(), BoxError> {
        if items.len() > 0 {
            write_varint(self.out, items.len() as i64);
        }
        for (key, item) in items {
            key.inspect(|key| write_bytes(self.out, Some(key.as_bytes())));
            self.value(of, item, depth + 1)?;
        }
        self.out.push(0);
        Ok(())
    }

    /// The form that would be printed is tried first.
    fn union(&mut self, branches: &[usize], value: &Value, depth: usize) -> Result<(), BoxError> {
        let types = self.types;
        let only = value
            .as_object()
            .filter(|it| it.len() == 1 && !self.in_default);
        let labelled = only
            .and_then(|it| it.iter().next())
            .and_then(|(label, inner)| {
                Some((
                    branches.iter().position(|it| types[*it].label() == label)?,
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
            if types[branches[at]].shape == Shape::Null && !value.is_null() {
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
            .unwrap_or_else(|| "only null is allowed".into())
            .into())
    }
}

/// In two's complement, and for a fixed type as long as that if it fits.
fn decimal(
    kind: &Type,
    value: &Value,
    scale: usize,
    precision: usize,
) -> Result<Vec<u8>, BoxError> {
    let text = match value {
        Value::String(text) => text.clone(),
        // Beyond this a number has been rounded on its way here.
        _ => Some(value.to_string())
            .filter(|it| it.len() <= 15)
            .unwrap_or_default(),
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let (digits, fraction) = (
        whole.strip_prefix('-').unwrap_or(whole),
        fraction.trim_end_matches('0'),
    );
    let fits = !digits.is_empty()
        && digits
            .bytes()
            .chain(fraction.bytes())
            .all(|byte| byte.is_ascii_digit())
        && fraction.len() <= scale
        && digits.trim_start_matches('0').len().saturating_add(scale) <= precision.min(MOST_DIGITS);
    if !fits {
        return Err(format!("a decimal must be a string of at most {precision} digits, {scale} of them after the point").into());
    }
    let number: BigInt = format!("{whole}{fraction:0<scale$}").parse()?;
    let mut bytes = number.to_signed_bytes_be();
    if let Shape::Fixed(size @ ..=MOST_DIGITS) = kind.shape {
        let sign = if number < BigInt::ZERO { 0xff } else { 0 };
        bytes.splice(
            ..0,
            std::iter::repeat_n(sign, size.saturating_sub(bytes.len())),
        );
    }
    Ok(bytes)
}
