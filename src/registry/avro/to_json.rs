//! A datum as JSON for people and for `jq`, which [`pack`](super::pack) turns back.
//!
//! It is Avro's JSON encoding, except that a union's value is bare where that loses nothing, and a decimal
//! is a string of its digits.

use serde::Serialize;

use super::datum::Input;
use super::decimal;
use super::types::{Meaning, ROOT, Shape, Type, Types};
use crate::base::error::BoxError;

pub(super) fn convert(types: &Types, datum: &[u8]) -> Result<String, BoxError> {
    let mut printer = Printer {
        types,
        input: Input::new(datum),
        out: Vec::with_capacity(2 * datum.len()),
    };
    printer.value(ROOT, 0)?;
    printer.input.end()?;
    Ok(String::from_utf8(printer.out)?)
}

struct Printer<'a> {
    types: &'a Types,
    input: Input<'a>,
    out: Vec<u8>,
}

impl Printer<'_> {
    fn value(&mut self, of: usize, depth: usize) -> Result<(), BoxError> {
        let (types, input) = (self.types, &mut self.input);
        input.fuel.step(depth)?;
        match &types[of].shape {
            Shape::Null => put(&mut self.out, ()),
            Shape::Boolean => put(&mut self.out, input.take(1)? != [0]),
            Shape::Int => put(&mut self.out, i32::try_from(input.long()?)?),
            Shape::Long => put(&mut self.out, input.long()?),
            Shape::Float => float(&mut self.out, f32::from_le_bytes(input.array()?)),
            Shape::Double => float(&mut self.out, f64::from_le_bytes(input.array()?)),
            Shape::Bytes => bytes(&mut self.out, &types[of], input.bytes()?),
            Shape::Fixed(size) => bytes(&mut self.out, &types[of], input.take(*size)?),
            Shape::String => put(&mut self.out, input.text()?),
            Shape::Enum(symbols, _) => put(&mut self.out, input.choice(symbols)?),
            Shape::Union(branches) => {
                let branch = *input.choice(branches)?;
                if types[branch].shape == Shape::Null || !types.is_ambiguous(branches) {
                    return self.value(branch, depth + 1);
                }
                self.enclose(*b"{}", |it| {
                    it.entry(Some(types[branch].label()), branch, depth)
                })
            }
            Shape::Record(members) => self.enclose(*b"{}", |it| {
                members
                    .iter()
                    .try_for_each(|member| it.entry(Some(&member.name), member.of, depth))
            }),
            Shape::Array(item) => self.enclose(*b"[]", |it| it.items(*item, false, depth)),
            Shape::Map(item) => self.enclose(*b"{}", |it| it.items(*item, true, depth)),
        }
    }

    fn items(&mut self, of: usize, has_keys: bool, depth: usize) -> Result<(), BoxError> {
        while let Some(count) = self.input.block()? {
            for _ in 0..count {
                let key = has_keys.then(|| self.input.text()).transpose()?;
                self.entry(key, of, depth)?;
            }
        }
        Ok(())
    }

    /// Ends with a comma.
    fn entry(&mut self, key: Option<&str>, of: usize, depth: usize) -> Result<(), BoxError> {
        if let Some(key) = key {
            put(&mut self.out, key)?;
            self.out.push(b':');
        }
        self.value(of, depth + 1).map(|()| self.out.push(b','))
    }

    fn enclose(
        &mut self,
        [open, close]: [u8; 2],
        entries: impl FnOnce(&mut Self) -> Result<(), BoxError>,
    ) -> Result<(), BoxError> {
        self.out.push(open);
        entries(self)?;
        self.out.pop_if(|last| *last == b',');
        self.out.push(close);
        Ok(())
    }
}

fn put(out: &mut Vec<u8>, value: impl Serialize) -> Result<(), BoxError> {
    Ok(serde_json::to_writer(out, &value)?)
}

fn float(out: &mut Vec<u8>, value: impl Serialize + Into<f64> + Copy) -> Result<(), BoxError> {
    match value.into() {
        f64::INFINITY => put(out, "Infinity"),
        f64::NEG_INFINITY => put(out, "-Infinity"),
        other if other.is_nan() => put(out, "NaN"),
        _ => put(out, value),
    }
}

fn bytes(out: &mut Vec<u8>, of: &Type, bytes: &[u8]) -> Result<(), BoxError> {
    match of.meaning {
        Some(Meaning::Decimal { scale, .. }) => put(out, decimal::to_text(bytes, scale)?),
        _ => put(
            out,
            String::from_iter(bytes.iter().copied().map(char::from)),
        ),
    }
}
