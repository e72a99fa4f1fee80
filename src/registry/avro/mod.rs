//! Avro, as Confluent's serializers write it.
//!
//! apache-avro is not used, because it gives wrong values. It reads a renamed field as its default, takes one
//! record of a union for another, reads microseconds as milliseconds, and writes a skipped `None` as the
//! field's default. It also refuses schemas that registries hold.

mod datum;
mod decimal;
mod pack;
mod parse;
mod resolve;
#[cfg(test)]
mod tests;
mod to_json;
mod types;
mod unpack;

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::datum::Input;
use self::pack::Origin;
use self::resolve::Plan;
use self::types::{ROOT, Shape, Types};
use self::unpack::{Failure, unpack};
use super::format::{Bundle, Format, Reader, Writer};
use super::schema::SchemaKind;
use crate::base::error::BoxError;
use crate::protocol::record::{read_varint, write_bytes};

pub(super) fn typed<T: Serialize + DeserializeOwned + 'static>(
    bundle: &Bundle,
) -> Result<Format<T>, BoxError> {
    let types = Arc::new(parse(bundle)?);
    let mut writer = writer(bundle, types.clone(), Origin::Rust, |item: &T| {
        Ok(serde_value::to_value(item)?)
    });
    // Zeros are a datum of any schema. A type that can take no record at all must not make each a bad one.
    let misfit = |why: &dyn std::fmt::Display| {
        format!("it does not fit `{}`: {why}", std::any::type_name::<T>())
    };
    match unpack::<T>(&types, &mut Input::new(&[0; 1 << 16])) {
        Ok(item) => {
            writer.obstacle = (writer.encode)(&item, &mut Vec::new())
                .err()
                .map(|why| misfit(&why))
        }
        Err(
            failure @ Failure {
                is_of_type: true, ..
            },
        ) => return Err(misfit(&failure).into()),
        Err(_) => {}
    }
    let prepare = move |written: &Bundle| -> Result<Reader<T>, BoxError> {
        let (written, types) = (parse(written)?, types.clone());
        let plan = (written != *types).then(|| Plan::new(written.clone(), &types));
        Ok(Box::new(move |data| {
            let mut datum = with_length(&written, data.bytes);
            if let Some(plan) = &plan {
                datum = plan.apply(&datum)?.into();
            }
            let input = &mut Input::new(&datum);
            let item = unpack(&types, input)?;
            input.end().map(|()| item)
        }))
    };
    Ok(Format {
        prepare: Box::new(prepare),
        writer: Some(writer),
    })
}

pub(super) fn json_reader(bundle: &Bundle) -> Result<Reader<String>, BoxError> {
    let types = parse(bundle)?;
    Ok(Box::new(move |data| {
        to_json::convert(&types, &with_length(&types, data.bytes))
    }))
}

pub(super) fn json_writer(bundle: &Bundle) -> Result<Writer<String>, BoxError> {
    let types = Arc::new(parse(bundle)?);
    Ok(writer(bundle, types, Origin::Json, |text: &String| {
        Ok(serde_json::from_str(text)?)
    }))
}

fn writer<T: 'static>(
    bundle: &Bundle,
    types: Arc<Types>,
    origin: Origin,
    value_of: fn(&T) -> Result<serde_value::Value, BoxError>,
) -> Writer<T> {
    Writer {
        forms: vec![(bundle.schema.clone(), Vec::new())],
        name: Some(types[ROOT].label().into()),
        obstacle: None,
        encode: Box::new(move |item, out| {
            let start = out.len();
            pack::pack(&types, &value_of(item)?, origin, out)?;
            if types[ROOT].shape == Shape::Bytes {
                let mut rest = &out[start..];
                read_varint(&mut rest);
                out.drain(start..out.len() - rest.len());
            }
            Ok(())
        }),
    }
}

/// Confluent's serializers write a datum that is nothing but bytes without its length.
fn with_length<'a>(types: &Types, datum: &'a [u8]) -> Cow<'a, [u8]> {
    if types[ROOT].shape != Shape::Bytes {
        return datum.into();
    }
    let mut whole = Vec::new();
    write_bytes(&mut whole, Some(datum));
    whole.into()
}

fn parse(bundle: &Bundle) -> Result<Types, BoxError> {
    let imports = bundle.expect(SchemaKind::Avro)?.imports.iter();
    parse::parse(&bundle.schema.text, imports.map(|(_, it)| &*it.text))
}

/// Reads `datum` with one schema in each way, and resolves it to the other. Panics if what comes of that is not sound.
#[cfg(feature = "unstable")]
pub(crate) fn exercise_avro(schemas: [&str; 2], datum: &[u8]) {
    let [Ok(written), Ok(read)] = schemas.map(|text| parse::parse(text, [])) else {
        return;
    };
    drop(unpack::<serde_value::Value>(
        &written,
        &mut Input::new(datum),
    ));
    if let Ok(json) = to_json::convert(&written, datum) {
        let (value, mut again) = (
            |text: &str| serde_json::from_str::<serde_value::Value>(text).ok(),
            Vec::new(),
        );
        // A decimal may have had more digits than its schema allows.
        if value(&json)
            .is_some_and(|it| pack::pack(&written, &it, Origin::Json, &mut again).is_ok())
        {
            assert_eq!(
                value(&to_json::convert(&written, &again).unwrap()),
                value(&json)
            );
        }
    }
    if let Ok(resolved) = Plan::new(written, &read).apply(datum) {
        let mut input = Input::new(&resolved);
        assert!(input.skip(&read, ROOT, 0).is_err() || input.rest.is_empty());
    }
}
