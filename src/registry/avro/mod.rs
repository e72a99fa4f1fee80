//! Avro. apache-avro parses schemas and maps serde's types.
//!
//! Resolving one schema to another is done here, because that crate goes by the values alone. It would
//! give a renamed field its default, take one record of a union for another, and read microseconds as
//! milliseconds.

mod datum;
mod from_json;
mod resolve;
#[cfg(test)]
mod tests;
mod to_json;
mod types;

use std::sync::Arc;

use apache_avro::error::Details;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::resolve::Plan;
use self::types::{ROOT, Types};
use super::format::{Bundle, Encoder, Format, Reader, Writer};
use super::schema::SchemaKind;
use crate::base::error::BoxError;

type Ends<'a> = (GenericDatumReader<'a>, GenericDatumWriter<'a>);

self_cell::self_cell! {
    struct Mapping {
        owner: apache_avro::Schema,
        #[covariant]
        dependent: Ends,
    }
}

pub(super) fn typed<T: Serialize + DeserializeOwned + 'static>(
    bundle: &Bundle,
) -> Result<Format<T>, BoxError> {
    let (schema, types) = parse(bundle)?;
    let mapping = Arc::new(Mapping::try_new(schema, |schema| {
        let reader = GenericDatumReader::builder(schema).build()?;
        GenericDatumWriter::builder(schema)
            .build()
            .map(|writer| (reader, writer))
    })?);
    // Zeros are a datum of any schema. A type that could read no record at all must not make each a bad one.
    let trial = mapping
        .borrow_dependent()
        .0
        .read_deser::<T>(&mut std::io::repeat(0));
    if let Err(error) = trial
        && let Details::DeserializeSchemaAware { .. } = error.details()
    {
        let advice = "give each struct its record's name, with `#[serde(rename)]` if need be, and each field its type";
        return Err(format!(
            "it does not fit `{}`: {}; {advice}",
            std::any::type_name::<T>(),
            brief(&error)
        )
        .into());
    }
    let own = mapping.clone();
    let encode: Encoder<T> = Box::new(move |item, out| {
        own.borrow_dependent()
            .1
            .write_ser(out, item)
            .map(drop)
            .map_err(|e| brief(&e))
    });
    let writer = writer(bundle, &types, encode);
    let prepare = move |written: &Bundle| -> Result<Reader<T>, BoxError> {
        let (plan, mapping) = (Plan::new(parse(written)?.1, &types), mapping.clone());
        Ok(Box::new(move |data| {
            let datum = plan.apply(data.bytes)?;
            mapping
                .borrow_dependent()
                .0
                .read_deser(&mut &*datum)
                .map_err(|e| brief(&e))
        }))
    };
    Ok(Format {
        prepare: Box::new(prepare),
        writer: Some(writer),
    })
}

pub(super) fn json_reader(bundle: &Bundle) -> Result<Reader<String>, BoxError> {
    let (_, types) = parse(bundle)?;
    Ok(Box::new(move |data| to_json::convert(&types, data.bytes)))
}

pub(super) fn json_writer(bundle: &Bundle) -> Result<Writer<String>, BoxError> {
    let (_, types) = parse(bundle)?;
    let own = types.clone();
    let encode = move |text: &String, out: &mut Vec<u8>| from_json::convert(&own, text, out);
    Ok(writer(bundle, &types, Box::new(encode)))
}

fn writer<T>(bundle: &Bundle, types: &Types, encode: Encoder<T>) -> Writer<T> {
    Writer {
        forms: vec![bundle.schema.clone()],
        name: Some(types[ROOT].label().into()),
        after_id: Vec::new(),
        encode,
    }
}

/// With its imports written into it.
fn parse(bundle: &Bundle) -> Result<(apache_avro::Schema, Types), BoxError> {
    let imports = bundle
        .expect(SchemaKind::Avro)?
        .imports
        .iter()
        .map(|(_, it)| &it.text);
    let (mut schema, imports) =
        apache_avro::Schema::parse_str_with_list(&bundle.schema.text, imports)?;
    schema.denormalize(&imports)?;
    let types = Types::new(&schema)?;
    Ok((schema, types))
}

/// Its errors go on to print whole schemas.
fn brief(error: &apache_avro::Error) -> BoxError {
    match error.details() {
        Details::DeserializeSchemaAware {
            value_type,
            value,
            schema,
        } => {
            let found = schema.name().map(ToString::to_string);
            let found = found
                .unwrap_or_else(|| format!("{:?}", apache_avro::schema::SchemaKind::from(schema)));
            format!("a {value_type} cannot be read from `{found}` ({value})").into()
        }
        _ => String::from_iter(error.to_string().chars().take(300)).into(),
    }
}

/// Reads `datum` with one schema, as JSON and resolved to the other. Panics if what comes of that is not sound.
#[cfg(feature = "unstable")]
pub(crate) fn exercise_avro(schemas: [&str; 2], datum: &[u8]) {
    let [Ok((_, written)), Ok((_, read))] = schemas.map(|text| {
        let (schema, imports) = (super::Schema::avro(text), Vec::new());
        parse(&Bundle { schema, imports })
    }) else {
        return;
    };
    if let Ok(json) = to_json::convert(&written, datum) {
        let mut again = Vec::new();
        // A decimal may have had more digits than its schema allows.
        if from_json::convert(&written, &json, &mut again).is_ok() {
            let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
            assert_eq!(
                value(&to_json::convert(&written, &again).unwrap()),
                value(&json)
            );
        }
    }
    if let Ok(resolved) = Plan::new(written, &read).apply(datum) {
        let mut input = datum::Input::new(&resolved);
        assert!(input.skip(&read, ROOT, 0).is_err() || input.rest.is_empty());
    }
}
