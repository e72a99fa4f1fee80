//! From a schema and its imports to descriptors. Nothing is read from disk.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, UninterpretedOption};
use prost_reflect::{FileDescriptor, ReflectMessage, Value};
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::base::error::BoxError;
use crate::registry::format::Bundle;

/// A schema has no file name, and this is what Confluent's registry calls it.
pub(super) const ROOT: &str = "default";
const MOST_OPTION_PARTS: usize = 96;

/// Confluent's registry knows these, so schemas import them with no reference.
const BUILT_IN: [(&str, &str); 6] = [
    (
        "confluent/meta.proto",
        r#"package confluent; import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "package confluent.type; message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "package google.type; message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "package google.type; message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
    (
        "google/type/money.proto",
        "package google.type; message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/latlng.proto",
        "package google.type; message LatLng { double latitude = 1; double longitude = 2; }",
    ),
];

/// Registries hand a schema back in the form that it came in: as text, or as a descriptor in base64.
pub(super) fn parse(name: &str, text: &str) -> Result<File, BoxError> {
    let file = match BASE64.decode(text.trim()) {
        Ok(bytes) => {
            let mut file = FileDescriptorProto::decode(&*bytes)?;
            file.name = Some(name.into());
            File::from_file_descriptor_proto(file)
        }
        Err(_) => File::from_source(name, text).map_err(explain)?,
    };
    check_options(&Value::Message(
        file.file_descriptor_proto().transcode_to_dynamic(),
    ))?;
    Ok(file)
}

/// The parsers limit how deep messages nest, but the value of an option is read by recursion with no limit.
/// Counting every bracket bounds its depth whatever its strings and comments hold.
fn check_options(value: &Value) -> Result<(), BoxError> {
    match value {
        Value::Message(it) if it.descriptor().name() == "UninterpretedOption" => {
            let option: UninterpretedOption = it.transcode_to()?;
            match option.name.len() + option.aggregate_value().matches(['{', '<']).count() {
                ..=MOST_OPTION_PARTS => Ok(()),
                _ => Err(format!(
                    "one of its options has more than {MOST_OPTION_PARTS} messages in it; set its fields in separate options"
                ).into()),
            }
        }
        Value::Message(it) => it.fields().try_for_each(|(_, value)| check_options(value)),
        Value::List(items) => items.iter().try_for_each(check_options),
        _ => Ok(()),
    }
}

pub(super) fn compile(bundle: &Bundle) -> Result<FileDescriptor, BoxError> {
    let imports = bundle
        .imports
        .iter()
        .map(|(name, schema)| (&**name, schema));
    let files = (imports.chain([(ROOT, &bundle.schema)]))
        .map(|(name, schema)| Ok((name.to_owned(), parse(name, &schema.text)?)));
    let mut compiler =
        protox::Compiler::with_file_resolver(Files(files.collect::<Result<_, BoxError>>()?));
    let pool = compiler.open_file(ROOT).map_err(explain)?.descriptor_pool();
    Ok(pool.get_file_by_name(ROOT).ok_or("it is empty")?)
}

/// Only `Debug` has the line and the column.
fn explain(error: protox::Error) -> BoxError {
    let advice = if error.is_file_not_found() {
        "; give it as a reference"
    } else {
        ""
    };
    format!("{error:?}{advice}")
        .trim_start_matches(&format!("{ROOT}:"))
        .into()
}

struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        match (
            self.0.get(name),
            BUILT_IN.iter().find(|(known, _)| *known == name),
        ) {
            (Some(file), _) => Ok(file.clone()),
            (_, Some((_, text))) => {
                File::from_source(name, &format!("syntax = \"proto3\"; {text}"))
            }
            _ => GoogleFileResolver::new().open_file(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::Schema;

    fn compiled(text: String) -> Result<FileDescriptor, BoxError> {
        let (schema, imports) = (Schema::protobuf(text), Vec::new());
        compile(&Bundle { schema, imports })
    }

    #[test]
    fn no_nesting_overflows_the_stack() {
        let head = r#"import "google/protobuf/descriptor.proto"; message M { optional M m = 1; }
            extend google.protobuf.FileOptions { optional M m = 5000; }"#;
        let option = |open: &str, close: &str, depth| {
            format!(
                "{head} option (m) = {{ {}{} }};",
                open.repeat(depth),
                close.repeat(depth)
            )
        };
        let in_base64 = |text: &str| {
            let file = File::from_source(ROOT, text).unwrap();
            BASE64.encode(file.file_descriptor_proto().encode_to_vec())
        };
        compiled(option("m <", ">", MOST_OPTION_PARTS - 1)).unwrap();
        for text in [
            option("m <", ">", 20_000),
            option("m { // }\n", "}", 20_000),
            in_base64(&option("m {", "}", 20_000)),
            format!("{head} option (m){} = {{}};", ".m".repeat(20_000)),
            "message M { // }\n".repeat(20_000) + &"}".repeat(20_000),
        ] {
            compiled(text).unwrap_err();
        }
    }
}
