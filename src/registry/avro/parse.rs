//! A schema's JSON. Like Confluent's registry it checks only what the encoding depends on, since real
//! schemas have odd names, null docs and defaults that do not fit.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::types::{DEEPEST, Meaning, Member, Shape, Type, Types};
use crate::base::error::BoxError;

const TIMES: [&str; 9] = [
    "date",
    "time-millis",
    "time-micros",
    "timestamp-millis",
    "timestamp-micros",
    "timestamp-nanos",
    "local-timestamp-millis",
    "local-timestamp-micros",
    "local-timestamp-nanos",
];

pub(super) fn parse<'a>(
    text: &str,
    imports: impl IntoIterator<Item = &'a str>,
) -> Result<Types, BoxError> {
    let json =
        |text: &str| serde_json::from_str(text).map_err(|cause| format!("it is not JSON: {cause}"));
    let imports = imports
        .into_iter()
        .map(json)
        .collect::<Result<Vec<Value>, _>>()?;
    let mut parser = Parser::default();
    for import in &imports {
        parser.declare(import, "");
    }
    let root = json(text)?;
    parser.add(&root, "", 0)?;
    Ok(Types(parser.types))
}

#[derive(Default)]
struct Parser<'a> {
    types: Vec<Type>,
    named: HashMap<String, usize>,
    /// What the imports define, with the namespace around it. Each is added where it is first used.
    imported: HashMap<String, (&'a Value, String)>,
}

impl<'a> Parser<'a> {
    fn declare(&mut self, schema: &'a Value, space: &str) {
        let name = own_name(schema, space);
        let inner = name.as_deref().map_or(space, space_of);
        let fields = schema["fields"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|field| &field["type"]);
        let parts = ["items", "values"]
            .into_iter()
            .filter_map(|key| schema.get(key));
        for part in fields
            .chain(parts)
            .chain(schema.as_array().into_iter().flatten())
        {
            self.declare(part, inner);
        }
        self.imported
            .extend(name.map(|name| (name, (schema, space.into()))));
    }

    fn add(&mut self, schema: &'a Value, space: &str, depth: usize) -> Result<usize, BoxError> {
        if depth > DEEPEST {
            return Err(format!("it is nested more than {DEEPEST} deep").into());
        }
        let kind = match (schema, &schema["type"]) {
            (Value::String(kind), _) | (_, Value::String(kind)) => &**kind,
            (Value::Array(_), _) => "",
            (_, inner @ (Value::Array(_) | Value::Object(_))) => {
                return self.add(inner, space, depth + 1);
            }
            _ => return Err("it has a schema with no `type`".into()),
        };
        let (name, index) = (own_name(schema, space), self.types.len());
        let is_built_in = schema.is_array()
            || name.is_some()
            || (schema.is_object() && matches!(kind, "array" | "map"));
        if !is_built_in && primitive(kind).is_none() {
            return self.refer(kind, space, depth);
        }
        // Imports may each define what they share.
        if let Some(known) = name.as_ref().and_then(|name| self.named.get(name)) {
            return Ok(*known);
        }
        let space = name.as_deref().map_or(space, space_of);
        let aliases = texts(&schema["aliases"])
            .into_iter()
            .map(|alias| qualify(&alias, space));
        self.named.extend(name.clone().map(|name| (name, index)));
        self.types.push(Type {
            // A record's fields may already refer to it.
            shape: Shape::Record(Vec::new()),
            names: name
                .iter()
                .cloned()
                .chain(aliases.filter(|_| name.is_some()))
                .collect(),
            meaning: None,
        });
        let lacks = |what: &str| {
            BoxError::from(format!(
                "{kind} {:?} has no `{what}`",
                name.as_deref().unwrap_or("")
            ))
        };
        let mut add = |schema| self.add(schema, space, depth + 1);
        let shape = match (schema, kind) {
            (Value::Array(branches), _) => {
                Shape::Union(branches.iter().map(add).collect::<Result<_, _>>()?)
            }
            (_, "array") => {
                Shape::Array(add(schema.get("items").ok_or_else(|| lacks("items"))?)?)
            }
            (_, "map") => Shape::Map(add(schema.get("values").ok_or_else(|| lacks("values"))?)?),
            (_, "fixed") => Shape::Fixed(size(&schema["size"]).ok_or_else(|| lacks("size"))?),
            (_, "enum") => Shape::Enum(
                texts(&schema["symbols"]),
                schema["default"].as_str().map(String::from),
            ),
            (_, "record" | "error") => {
                let (mut members, mut seen) = (Vec::new(), HashSet::new());
                for field in schema["fields"].as_array().ok_or_else(|| lacks("fields"))? {
                    let name = field["name"].as_str().filter(|name| seen.insert(*name));
                    let name =
                        name.ok_or("it has a field with no name, or with that of another")?;
                    members.push(Member {
                        name: name.into(),
                        aliases: texts(&field["aliases"]),
                        default: field
                            .get("default")
                            .map(serde_value::to_value)
                            .transpose()?,
                        of: add(&field["type"]).map_err(|why| format!("in `{name}`, {why}"))?,
                    });
                }
                Shape::Record(members)
            }
            _ => primitive(kind).unwrap_or(Shape::Null),
        };
        if let Shape::Union(branches) = &shape {
            let mut labels = HashSet::new();
            let is_own = |it: &Type| {
                !matches!(it.shape, Shape::Union(_)) && labels.insert(it.label().to_owned())
            };
            if !branches.iter().map(|it| &self.types[*it]).all(is_own) {
                return Err("it has a union with a union in it, or with one type twice".into());
            }
        }
        (self.types[index].meaning, self.types[index].shape) = (meaning(schema, &shape), shape);
        Ok(index)
    }

    fn refer(&mut self, name: &str, space: &str, depth: usize) -> Result<usize, BoxError> {
        for name in [qualify(name, space), name.into()] {
            if let Some(known) = self.named.get(&name) {
                return Ok(*known);
            } else if let Some((schema, space)) = self.imported.remove(&name) {
                return self.add(schema, &space, depth + 1);
            }
        }
        Err(format!("{name:?} is no type of Avro's, and is neither defined before this nor among the references").into())
    }
}

fn primitive(name: &str) -> Option<Shape> {
    Some(match name {
        "null" => Shape::Null,
        "boolean" => Shape::Boolean,
        "int" => Shape::Int,
        "long" => Shape::Long,
        "float" => Shape::Float,
        "double" => Shape::Double,
        "bytes" => Shape::Bytes,
        "string" => Shape::String,
        _ => return None,
    })
}

/// A logical type that does not fit is passed over, as the specification asks.
fn meaning(schema: &Value, shape: &Shape) -> Option<Meaning> {
    match (schema["logicalType"].as_str()?, shape) {
        ("decimal", Shape::Bytes | Shape::Fixed(_)) => {
            let (scale, precision) = (
                size(&schema["scale"]).unwrap_or(0),
                size(&schema["precision"])?,
            );
            (scale <= precision).then_some(Meaning::Decimal { scale, precision })
        }
        (name, Shape::Int | Shape::Long) => {
            TIMES.into_iter().find(|it| *it == name).map(Meaning::Time)
        }
        _ => None,
    }
}

/// The full name that a record, an enum or a fixed defines.
fn own_name(schema: &Value, space: &str) -> Option<String> {
    let is_named = matches!(
        schema["type"].as_str()?,
        "record" | "error" | "enum" | "fixed"
    );
    let name = schema["name"].as_str().filter(|_| is_named)?;
    Some(qualify(name, schema["namespace"].as_str().unwrap_or(space)))
}

fn qualify(name: &str, space: &str) -> String {
    match name.contains('.') || space.is_empty() {
        true => name.trim_start_matches('.').into(),
        false => format!("{space}.{name}"),
    }
}

fn space_of(name: &str) -> &str {
    name.rsplit_once('.').unwrap_or_default().0
}

fn texts(list: &Value) -> Vec<String> {
    let items = list.as_array().into_iter().flatten();
    items
        .map(|item| item.as_str().unwrap_or_default().into())
        .collect()
}

fn size(number: &Value) -> Option<usize> {
    number.as_u64()?.try_into().ok()
}
