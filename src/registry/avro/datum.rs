//! Reading Avro's binary encoding, within limits.

use super::types::{DEEPEST, Shape, Types};
use crate::base::error::BoxError;
use crate::protocol::record::read_varint;

/// Nulls and empty records take no bytes, so a short datum can claim any number of them.
const FREE_STEPS: usize = 1 << 20;
const STEPS_PER_BYTE: usize = 4 * DEEPEST;

/// Keeps the work on some data in proportion to its size.
pub(super) struct Fuel(usize);

impl Fuel {
    pub fn for_bytes(length: usize) -> Self {
        Self(
            length
                .saturating_mul(STEPS_PER_BYTE)
                .saturating_add(FREE_STEPS),
        )
    }

    #[inline]
    pub fn step(&mut self, depth: usize) -> Result<(), BoxError> {
        self.0 = self
            .0
            .checked_sub(1)
            .ok_or("it has far more values than bytes")?;
        match depth {
            ..=DEEPEST => Ok(()),
            _ => Err(format!("it is nested more than {DEEPEST} deep").into()),
        }
    }
}

pub(super) struct Input<'a> {
    pub rest: &'a [u8],
    pub fuel: Fuel,
    /// How many more items all its arrays and maps may have.
    items: usize,
}

const CUT_SHORT: &str = "its Avro data is cut short or damaged";

impl<'a> Input<'a> {
    pub fn new(rest: &'a [u8]) -> Self {
        Self {
            rest,
            fuel: Fuel::for_bytes(rest.len()),
            items: rest.len() + FREE_STEPS / 16,
        }
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, BoxError> {
        Ok(read_varint(&mut self.rest).ok_or(CUT_SHORT)?)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], BoxError> {
        Ok(self.rest.split_off(..length).ok_or(CUT_SHORT)?)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], BoxError> {
        Ok(self.take(N)?.try_into()?)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], BoxError> {
        let length = self.long()?.try_into().map_err(|_| CUT_SHORT)?;
        self.take(length)
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, BoxError> {
        Ok(str::from_utf8(self.bytes()?)?)
    }

    /// Bytes after the datum mean that it is of another schema. Zeros are what is left of a writer's buffer.
    pub fn end(&self) -> Result<(), BoxError> {
        match self.rest.iter().all(|byte| *byte == 0) {
            true => Ok(()),
            false => Err(format!("{} bytes follow its Avro data", self.rest.len()).into()),
        }
    }

    /// A union's branch, or an enum's symbol.
    #[inline]
    pub fn choice<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, BoxError> {
        let index = usize::try_from(self.long()?).ok();
        Ok(index
            .and_then(|index| choices.get(index))
            .ok_or(CUT_SHORT)?)
    }

    /// The count of items in the next block of an array or a map, and `None` after the last.
    pub fn block(&mut self) -> Result<Option<usize>, BoxError> {
        let count = self.long()?;
        if count < 0 {
            // The block's size in bytes.
            self.long()?;
        }
        let count = usize::try_from(count.unsigned_abs())?;
        self.items = self
            .items
            .checked_sub(count)
            .ok_or("it has far more items than bytes")?;
        Ok(Some(count).filter(|count| *count > 0))
    }

    /// Passes over a value, and gives its bytes. Its items may be counted again when those are read.
    pub fn set_aside(
        &mut self,
        types: &Types,
        of: usize,
        depth: usize,
    ) -> Result<&'a [u8], BoxError> {
        let items = self.items;
        let bytes = self.skip(types, of, depth)?;
        self.items = items;
        Ok(bytes)
    }

    /// Passes over a value, and gives its bytes.
    pub fn skip(&mut self, types: &Types, of: usize, depth: usize) -> Result<&'a [u8], BoxError> {
        let start = self.rest;
        self.fuel.step(depth)?;
        match &types[of].shape {
            Shape::Null => {}
            Shape::Boolean => _ = self.take(1)?,
            Shape::Int | Shape::Long | Shape::Enum(..) => _ = self.long()?,
            Shape::Float => _ = self.take(4)?,
            Shape::Double => _ = self.take(8)?,
            Shape::Bytes | Shape::String => _ = self.bytes()?,
            Shape::Fixed(size) => _ = self.take(*size)?,
            Shape::Union(branches) => {
                let branch = *self.choice(branches)?;
                self.skip(types, branch, depth + 1)?;
            }
            Shape::Record(members) => {
                for member in members {
                    self.skip(types, member.of, depth + 1)?;
                }
            }
            shape @ (Shape::Array(item) | Shape::Map(item)) => {
                while let Some(count) = self.block()? {
                    for _ in 0..count {
                        if let Shape::Map(_) = shape {
                            self.bytes()?;
                        }
                        self.skip(types, *item, depth + 1)?;
                    }
                }
            }
        }
        Ok(&start[..start.len() - self.rest.len()])
    }
}
