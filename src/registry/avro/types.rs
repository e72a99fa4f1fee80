//! A schema as a table of its types, in which each is as it is encoded.

use std::collections::HashMap;
use std::ops::Index;

use apache_avro::Schema;
use apache_avro::schema::{InnerDecimalSchema, UuidSchema};

use crate::base::error::BoxError;

pub(super) const ROOT: usize = 0;
/// Of schemas and of data. apache-avro's own limit for typed values is lower.
pub(super) const DEEPEST: usize = 64;

#[derive(Clone, PartialEq)]
pub(super) struct Types(Vec<Type>);

#[derive(Clone, PartialEq)]
pub(super) struct Type {
    pub shape: Shape,
    /// Its full name, and then its aliases. Empty unless it is a record, an enum or a fixed.
    pub names: Vec<String>,
    pub meaning: Option<Meaning>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Shape {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    /// With the symbol that stands for unknown ones.
    Enum(Vec<String>, Option<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<Member>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Member {
    pub name: String,
    pub aliases: Vec<String>,
    pub default: Option<serde_json::Value>,
    pub of: usize,
}

/// The logical types under which the same bytes are another value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Decimal { scale: usize, precision: usize },
    Time(&'static str),
}

impl Types {
    pub fn new(schema: &Schema) -> Result<Self, BoxError> {
        let mut types = Self(Vec::new());
        types.add(schema, &mut HashMap::new(), 0).map(|_| types)
    }

    fn add(
        &mut self,
        schema: &Schema,
        named: &mut HashMap<String, usize>,
        depth: usize,
    ) -> Result<usize, BoxError> {
        let name = schema.name().map(ToString::to_string);
        if let Schema::Ref { name } = schema {
            return Ok(*named
                .get(&name.to_string())
                .ok_or_else(|| format!("`{name}` is not defined"))?);
        } else if depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} deep").into());
        }
        let index = self.0.len();
        named.extend(name.clone().map(|name| (name, index)));
        let aliases = schema
            .aliases()
            .into_iter()
            .flatten()
            .map(|alias| alias.fullname(None));
        self.0.push(Type {
            shape: Shape::Null,
            names: name.into_iter().chain(aliases).collect(),
            meaning: None,
        });
        let mut add = |schema| self.add(schema, named, depth + 1);
        let time = |shape, unit| (shape, Some(Meaning::Time(unit)));
        let (shape, meaning) = match schema {
            Schema::Null | Schema::Ref { .. } => (Shape::Null, None),
            Schema::Boolean => (Shape::Boolean, None),
            Schema::Int => (Shape::Int, None),
            Schema::Long => (Shape::Long, None),
            Schema::Float => (Shape::Float, None),
            Schema::Double => (Shape::Double, None),
            Schema::Bytes | Schema::BigDecimal | Schema::Uuid(UuidSchema::Bytes) => {
                (Shape::Bytes, None)
            }
            Schema::String | Schema::Uuid(UuidSchema::String) => (Shape::String, None),
            Schema::Fixed(it) | Schema::Duration(it) | Schema::Uuid(UuidSchema::Fixed(it)) => {
                (Shape::Fixed(it.size), None)
            }
            Schema::Enum(it) => (Shape::Enum(it.symbols.clone(), it.default.clone()), None),
            Schema::Array(it) => (Shape::Array(add(&it.items)?), None),
            Schema::Map(it) => (Shape::Map(add(&it.types)?), None),
            Schema::Union(it) => (
                Shape::Union(it.variants().iter().map(add).collect::<Result<_, _>>()?),
                None,
            ),
            Schema::Record(it) => {
                let members = it.fields.iter().map(|field| {
                    add(&field.schema).map(|of| Member {
                        name: field.name.clone(),
                        aliases: field.aliases.clone(),
                        default: field.default.clone(),
                        of,
                    })
                });
                (Shape::Record(members.collect::<Result<_, _>>()?), None)
            }
            Schema::Decimal(it) => {
                let shape = match &it.inner {
                    InnerDecimalSchema::Bytes => Shape::Bytes,
                    InnerDecimalSchema::Fixed(fixed) => Shape::Fixed(fixed.size),
                };
                let (scale, precision) = (it.scale, it.precision.get());
                (shape, Some(Meaning::Decimal { scale, precision }))
            }
            Schema::Date => time(Shape::Int, "date"),
            Schema::TimeMillis => time(Shape::Int, "time-millis"),
            Schema::TimeMicros => time(Shape::Long, "time-micros"),
            Schema::TimestampMillis => time(Shape::Long, "timestamp-millis"),
            Schema::TimestampMicros => time(Shape::Long, "timestamp-micros"),
            Schema::TimestampNanos => time(Shape::Long, "timestamp-nanos"),
            Schema::LocalTimestampMillis => time(Shape::Long, "local-timestamp-millis"),
            Schema::LocalTimestampMicros => time(Shape::Long, "local-timestamp-micros"),
            Schema::LocalTimestampNanos => time(Shape::Long, "local-timestamp-nanos"),
        };
        (self.0[index].shape, self.0[index].meaning) = (shape, meaning);
        Ok(index)
    }

    /// Whether a union's values need their branch's name in JSON, because two branches would look alike there.
    pub fn is_ambiguous(&self, branches: &[usize]) -> bool {
        let mut seen = 0_u8;
        branches.iter().any(|branch| {
            // A float that is not finite is a string.
            let looks = match self[*branch].shape {
                Shape::Null | Shape::Boolean | Shape::Array(_) | Shape::Union(_) => 0,
                Shape::Int | Shape::Long => 1,
                Shape::Bytes | Shape::String | Shape::Fixed(_) | Shape::Enum(..) => 2,
                Shape::Float | Shape::Double => 1 | 2,
                Shape::Map(_) | Shape::Record(_) => 4,
            };
            let is_alike = seen & looks != 0;
            seen |= looks;
            is_alike
        })
    }
}

impl Index<usize> for Types {
    type Output = Type;

    fn index(&self, index: usize) -> &Type {
        &self.0[index]
    }
}

impl Type {
    /// What Avro's JSON encoding calls it in a union.
    pub fn label(&self) -> &str {
        match self.shape {
            Shape::Null => "null",
            Shape::Boolean => "boolean",
            Shape::Int => "int",
            Shape::Long => "long",
            Shape::Float => "float",
            Shape::Double => "double",
            Shape::Bytes => "bytes",
            Shape::String => "string",
            Shape::Array(_) => "array",
            Shape::Map(_) => "map",
            Shape::Union(_) => "union",
            Shape::Fixed(_) | Shape::Enum(..) | Shape::Record(_) => {
                self.names.first().map_or("", |name| name)
            }
        }
    }
}
