//! JSON Schema.

use jsonschema::{Draft, Retrieve, Uri, Validator};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::format::{Bundle, Format, Reader, Writer};
use super::schema::SchemaKind;
use crate::base::error::BoxError;

pub(super) fn typed<T: Serialize + DeserializeOwned + 'static>(
    bundle: &Bundle,
) -> Result<Format<T>, BoxError> {
    let writer = writer(bundle, |item: &T, out| {
        Ok(serde_json::to_writer(out, item)?)
    })?;
    Ok(Format {
        prepare: Box::new(|written| {
            written.expect(SchemaKind::Json)?;
            Ok(Box::new(|data| Ok(serde_json::from_slice(data.bytes)?)))
        }),
        writer: Some(writer),
    })
}

pub(super) fn json_reader() -> Reader<String> {
    Box::new(|data| {
        let text = str::from_utf8(data.bytes)?;
        serde_json::from_str::<IgnoredAny>(text)?;
        // In valid JSON these can only be between values, and numbers keep all their digits this way.
        Ok(text.trim().replace(['\n', '\r'], " "))
    })
}

pub(super) fn json_writer(bundle: &Bundle) -> Result<Writer<String>, BoxError> {
    writer(bundle, |text: &String, out| {
        out.extend_from_slice(text.trim().as_bytes());
        Ok(())
    })
}

fn writer<T: 'static>(
    bundle: &Bundle,
    write: fn(&T, &mut Vec<u8>) -> Result<(), BoxError>,
) -> Result<Writer<T>, BoxError> {
    let schema: Value = serde_json::from_str(&bundle.expect(SchemaKind::Json)?.schema.text)?;
    let validator = validator(&schema, bundle)?;
    Ok(Writer {
        forms: vec![(bundle.schema.clone(), Vec::new())],
        name: schema["title"].as_str().map(String::from),
        obstacle: None,
        encode: Box::new(move |item, out| {
            let start = out.len();
            write(item, out)?;
            let written = serde_json::from_slice(&out[start..])?;
            validator.validate(&written).map_err(|error| {
                format!("{} at {:?}", error.masked(), error.instance_path().as_str()).into()
            })
        }),
    })
}

fn validator(schema: &Value, bundle: &Bundle) -> Result<Validator, BoxError> {
    let imports = bundle
        .imports
        .iter()
        .map(|(name, it)| Ok((name.clone(), serde_json::from_str(&it.text)?)));
    let mut options =
        jsonschema::options().with_retriever(Imports(imports.collect::<Result<_, BoxError>>()?));
    if schema.get("$schema").is_none() {
        options = options.with_draft(Draft::Draft7);
    }
    options
        .build(schema)
        .map_err(|error| error.to_string().into())
}

/// A `$ref` leads only to the schema's references, and never to a file or a server.
struct Imports(Vec<(String, Value)>);

impl Retrieve for Imports {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, BoxError> {
        // A relative name comes with the base that it was resolved against.
        let fits = |name: &str| {
            let base = uri
                .as_str()
                .strip_suffix(name.trim_start_matches(['.', '/']));
            base.is_some_and(|base| base.is_empty() || base.ends_with('/'))
        };
        let found = self
            .0
            .iter()
            .filter(|(name, _)| fits(name))
            .max_by_key(|(name, _)| name.len());
        Ok(found
            .ok_or("it is not among the schema's references")?
            .1
            .clone())
    }
}
