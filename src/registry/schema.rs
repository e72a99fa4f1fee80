//! Schemas as the registry has them, and their JSON in its API. No I/O.

use std::fmt;

use serde_json::{Value, json};
use uuid::Uuid;

/// The language of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaKind {
    /// Apache Avro.
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON Schema.
    Json,
}

/// A schema's text, and where the registry has the schemas that it uses.
///
/// ```
/// use handover::registry::Schema;
///
/// let order = Schema::protobuf(r#"syntax = "proto3"; import "item.proto"; message Order { Item item = 1; }"#)
///     .reference("item.proto", "items", 1);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schema {
    pub(super) kind: SchemaKind,
    pub(super) text: String,
    pub(super) references: Vec<Reference>,
}

/// One schema's use of another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reference {
    /// What the schema that uses it calls it: an Avro type's full name, a Protobuf import, or the target of a `$ref`.
    pub name: String,
    /// Where it is registered.
    pub subject: String,
    /// Its version there.
    pub version: i32,
}

/// One version of a subject.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registered {
    /// What records carry.
    pub id: i32,
    /// Its number in the subject, from 1.
    pub version: i32,
    /// The schema.
    pub schema: Schema,
}

/// How a record names its schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Id {
    Number(i32),
    #[cfg_attr(
        not(any(feature = "avro", feature = "protobuf", feature = "json-schema")),
        allow(dead_code)
    )]
    Guid(Uuid),
}

const KINDS: [(SchemaKind, &str); 3] = [
    (SchemaKind::Avro, "AVRO"),
    (SchemaKind::Protobuf, "PROTOBUF"),
    (SchemaKind::Json, "JSON"),
];

impl Schema {
    /// A schema of that kind. Nothing is checked until it is used.
    pub fn new(kind: SchemaKind, text: impl Into<String>) -> Self {
        let text = text.into();
        Self {
            kind,
            // Windows editors put this at the start of a file, and no schema language allows it.
            text: text.trim_start_matches('\u{feff}').into(),
            references: Vec::new(),
        }
    }

    /// The JSON of an `.avsc` file.
    pub fn avro(text: impl Into<String>) -> Self {
        Self::new(SchemaKind::Avro, text)
    }

    /// The text of a `.proto` file, or a `FileDescriptorProto` in base64.
    pub fn protobuf(text: impl Into<String>) -> Self {
        Self::new(SchemaKind::Protobuf, text)
    }

    /// A JSON Schema. One that names no `$schema` is of draft 7.
    pub fn json(text: impl Into<String>) -> Self {
        Self::new(SchemaKind::Json, text)
    }

    /// Says that what this schema calls `name` is that version of `subject`.
    pub fn reference(
        mut self,
        name: impl Into<String>,
        subject: impl Into<String>,
        version: i32,
    ) -> Self {
        self.references.push(Reference {
            name: name.into(),
            subject: subject.into(),
            version,
        });
        self
    }

    /// Its language.
    pub fn kind(&self) -> SchemaKind {
        self.kind
    }

    /// Its text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The schemas that it uses itself.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    pub(super) fn to_json(&self) -> Value {
        let mut body = json!({ "schema": self.text });
        // Registries from before there were other kinds refuse these fields.
        if let Some((_, kind)) = KINDS[1..].iter().find(|(kind, _)| *kind == self.kind) {
            body["schemaType"] = json!(kind);
        }
        let reference = |it: &Reference| json!({ "name": it.name, "subject": it.subject, "version": it.version });
        if !self.references.is_empty() {
            body["references"] = self.references.iter().map(reference).collect();
        }
        body
    }

    pub(super) fn from_json(body: &Value) -> Option<Self> {
        let kind = body["schemaType"].as_str().unwrap_or("AVRO");
        let (kind, _) = KINDS.into_iter().find(|(_, name)| *name == kind)?;
        let mut references = body["references"].as_array().into_iter().flatten();
        references.try_fold(Self::new(kind, body["schema"].as_str()?), |schema, it| {
            Some(schema.reference(
                it["name"].as_str()?,
                it["subject"].as_str()?,
                number(&it["version"])?,
            ))
        })
    }
}

impl Registered {
    pub(super) fn from_json(body: &Value) -> Option<Self> {
        Some(Self {
            id: number(&body["id"])?,
            version: number(&body["version"])?,
            schema: Schema::from_json(body)?,
        })
    }
}

pub(super) fn number(value: &Value) -> Option<i32> {
    value.as_i64()?.try_into().ok()
}

impl fmt::Display for SchemaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        })
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "schema {number}"),
            Self::Guid(guid) => write!(f, "schema {guid}"),
        }
    }
}
