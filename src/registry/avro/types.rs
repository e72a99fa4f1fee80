//! A schema as a table of its types, in which each is as it is encoded.

use std::ops::Index;

pub(super) const ROOT: usize = 0;
/// Of schemas and of data.
pub(super) const DEEPEST: usize = 64;

#[derive(Clone, PartialEq)]
pub(super) struct Types(pub Vec<Type>);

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
    pub default: Option<serde_value::Value>,
    pub of: usize,
}

/// The logical types under which the same bytes are another value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    Decimal { scale: usize, precision: usize },
    Time(&'static str),
}

impl Types {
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
    /// Whether a Rust enum's variant of this name stands for it.
    pub fn is_called(&self, name: &str) -> bool {
        let label = self.label();
        name == label || name.eq_ignore_ascii_case(label.rsplit('.').next().unwrap_or(label))
    }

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
