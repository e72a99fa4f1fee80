//! A Rust value from a datum, by serde.

use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use super::datum::Input;
use super::decimal;
use super::types::{Meaning, Member, ROOT, Shape, Types};
use crate::base::error::BoxError;

pub(super) fn unpack<T: DeserializeOwned>(types: &Types, input: &mut Input<'_>) -> Outcome<T> {
    T::deserialize(Datum::new(types, input, ROOT, 0)?)
}

type Outcome<T> = Result<T, Failure>;

#[derive(Debug)]
pub(super) struct Failure {
    why: String,
    /// Whether the Rust type is at fault, and not the value.
    pub is_of_type: bool,
}

/// One value. If it is a union's, its branch has been read.
struct Datum<'a, 'de> {
    types: &'a Types,
    input: &'a mut Input<'de>,
    of: usize,
    is_branch: bool,
    depth: usize,
}

impl<'a, 'de> Datum<'a, 'de> {
    #[inline]
    fn new(
        types: &'a Types,
        input: &'a mut Input<'de>,
        mut of: usize,
        depth: usize,
    ) -> Outcome<Self> {
        input.fuel.step(depth)?;
        let mut is_branch = false;
        if let Shape::Union(branches) = &types[of].shape {
            (of, is_branch) = (*input.choice(branches)?, true);
        }
        Ok(Self {
            types,
            input,
            of,
            is_branch,
            depth,
        })
    }

    fn inner(&mut self, of: usize) -> Outcome<Datum<'_, 'de>> {
        Datum::new(self.types, self.input, of, self.depth + 1)
    }

    /// `None` unless it is of bytes or fixed.
    fn bytes(&mut self) -> Outcome<Option<&'de [u8]>> {
        Ok(match self.types[self.of].shape {
            Shape::Bytes => Some(self.input.bytes()?),
            Shape::Fixed(size) => Some(self.input.take(size)?),
            _ => None,
        })
    }

    /// `None` unless it is a decimal.
    fn digits(&mut self) -> Outcome<Option<String>> {
        let Some(Meaning::Decimal { scale, .. }) = self.types[self.of].meaning else {
            return Ok(None);
        };
        Ok(Some(decimal::to_text(
            self.bytes()?.unwrap_or_default(),
            scale,
        )?))
    }
}

impl<'de> Deserializer<'de> for Datum<'_, 'de> {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Outcome<V::Value> {
        let (types, input) = (self.types, &mut *self.input);
        match &types[self.of].shape {
            Shape::Null | Shape::Union(_) => visitor.visit_unit(),
            Shape::Boolean => visitor.visit_bool(input.take(1)? != [0]),
            Shape::Int | Shape::Long => visitor.visit_i64(input.long()?),
            Shape::Float => visitor.visit_f32(f32::from_le_bytes(input.array()?)),
            Shape::Double => visitor.visit_f64(f64::from_le_bytes(input.array()?)),
            Shape::String => visitor.visit_borrowed_str(input.text()?),
            Shape::Enum(symbols, _) => visitor.visit_str(input.choice(symbols)?),
            Shape::Bytes | Shape::Fixed(_) => match self.digits()? {
                Some(digits) => visitor.visit_string(digits),
                None => self.deserialize_bytes(visitor),
            },
            Shape::Record(members) => visitor.visit_map(Fields(self, members)),
            shape @ (Shape::Array(item) | Shape::Map(item)) => {
                let mut items = Items {
                    around: self,
                    of: *item,
                    left: Some(0),
                };
                let value = match shape {
                    Shape::Array(_) => visitor.visit_seq(&mut items)?,
                    _ => visitor.visit_map(&mut items)?,
                };
                match items.advance()? {
                    true => Err(de::Error::custom(
                        "it has more items than the Rust type takes",
                    )),
                    false => Ok(value),
                }
            }
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        match self.types[self.of].shape {
            Shape::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(mut self, visitor: V) -> Outcome<V::Value> {
        match self.bytes()? {
            Some(bytes) => visitor.visit_borrowed_bytes(bytes),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(mut self, visitor: V) -> Outcome<V::Value> {
        match self.bytes()? {
            Some(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_f64<V: Visitor<'de>>(mut self, visitor: V) -> Outcome<V::Value> {
        match self.digits()? {
            Some(digits) => visitor.visit_f64(digits.parse().map_err(BoxError::from)?),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Outcome<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// Its variants are a union's branches, or else an enum's symbols.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Outcome<V::Value> {
        let kind = &self.types[self.of];
        let variant = variants
            .iter()
            .find(|it| self.is_branch && kind.is_called(it));
        match (variant, &kind.shape) {
            (Some(variant), _) => visitor.visit_enum(Branch(self, variant)),
            (_, Shape::Enum(symbols, _)) => {
                visitor.visit_enum(StrDeserializer::new(self.input.choice(symbols)?))
            }
            (_, Shape::String) => visitor.visit_enum(StrDeserializer::new(self.input.text()?)),
            _ => Err(de::Error::unknown_variant(kind.label(), variants)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Outcome<V::Value> {
        self.input.skip(self.types, self.of, self.depth)?;
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 char str string unit unit_struct tuple_struct map struct identifier
    }
}

/// With those that are still to come.
struct Fields<'a, 'de>(Datum<'a, 'de>, &'a [Member]);

impl<'de> MapAccess<'de> for Fields<'_, 'de> {
    type Error = Failure;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Outcome<Option<K::Value>> {
        (self
            .1
            .first()
            .map(|it| seed.deserialize(StrDeserializer::new(&it.name))))
        .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Outcome<V::Value> {
        let member = self
            .1
            .split_off_first()
            .ok_or_else(|| BoxError::from("it has no more fields"))?;
        let value = self.0.inner(member.of).and_then(|it| seed.deserialize(it));
        value.map_err(|it| Failure {
            why: format!("in `{}`, {it}", member.name),
            ..it
        })
    }
}

struct Items<'a, 'de> {
    around: Datum<'a, 'de>,
    of: usize,
    /// In this block. `None` after the last.
    left: Option<usize>,
}

impl Items<'_, '_> {
    /// Whether there is another.
    fn advance(&mut self) -> Outcome<bool> {
        if self.left == Some(0) {
            self.left = self.around.input.block()?;
        }
        self.left = self.left.map(|left| left - 1);
        Ok(self.left.is_some())
    }
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = Failure;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Outcome<Option<T::Value>> {
        self.advance()?
            .then(|| self.next_value_seed(seed))
            .transpose()
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = Failure;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Outcome<Option<K::Value>> {
        let key = self
            .advance()?
            .then(|| self.around.input.text())
            .transpose()?;
        key.map(|key| seed.deserialize(BorrowedStrDeserializer::new(key)))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Outcome<V::Value> {
        seed.deserialize(self.around.inner(self.of)?)
    }
}

/// A union's value, and the variant that it is.
struct Branch<'a, 'de>(Datum<'a, 'de>, &'static str);

impl<'a, 'de> EnumAccess<'de> for Branch<'a, 'de> {
    type Error = Failure;
    type Variant = Datum<'a, 'de>;

    fn variant_seed<V: DeserializeSeed<'de>>(
        mut self,
        seed: V,
    ) -> Outcome<(V::Value, Self::Variant)> {
        self.0.is_branch = false;
        seed.deserialize(StrDeserializer::new(self.1))
            .map(|variant| (variant, self.0))
    }
}

impl<'de> VariantAccess<'de> for Datum<'_, 'de> {
    type Error = Failure;

    fn unit_variant(self) -> Outcome<()> {
        Err(Failure::of_type(
            "a union's variant must hold its value; null is the `None` of an `Option`",
        ))
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Outcome<T::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Outcome<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Outcome<V::Value> {
        self.deserialize_any(visitor)
    }
}

impl Failure {
    fn of_type(why: impl fmt::Display) -> Self {
        let (why, is_of_type) = (why.to_string(), true);
        Self { why, is_of_type }
    }
}

impl de::Error for Failure {
    fn custom<T: fmt::Display>(why: T) -> Self {
        let (why, is_of_type) = (why.to_string(), false);
        Self { why, is_of_type }
    }

    fn invalid_type(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        match found {
            de::Unexpected::Unit => {
                Self::of_type(format_args!("null is not {expected}; use an `Option`"))
            }
            _ => Self::of_type(format_args!("{found} is not {expected}")),
        }
    }

    fn missing_field(name: &'static str) -> Self {
        Self::of_type(format_args!("the schema has no field `{name}`"))
    }
}

impl From<BoxError> for Failure {
    fn from(why: BoxError) -> Self {
        de::Error::custom(why)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.why)
    }
}

impl std::error::Error for Failure {}
