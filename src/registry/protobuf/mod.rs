//! Protobuf, where a record also names one of its schema's messages.

mod files;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message;
use prost_reflect::prost_types::DescriptorProto;
use prost_reflect::{
    Cardinality, DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage,
    SerializeOptions, Value,
};
use smallvec::{SmallVec, smallvec};

use super::format::{Bundle, Data, Encoder, Format, Reader, Writer};
use super::schema::{Schema, SchemaKind};
use crate::base::error::BoxError;
use crate::protocol::record::{read_varint, write_varint};

/// A message's position in its file, and then in each message that it is nested in.
type Path = SmallVec<[usize; 4]>;
/// The longest path that a record may give. A `.proto` file nests half as deep at most.
const DEEPEST: usize = 64;

pub(super) fn typed<T: Message + Default + 'static>(
    bundle: &Bundle,
    name: &str,
) -> Result<Format<T>, BoxError> {
    let name = name.trim_start_matches('.').to_owned();
    let writer = writer(bundle, Some(&name), |_| {
        Box::new(|item: &T, out| Ok(item.encode(out)?))
    })?;
    let prepare = move |written: &Bundle| -> Result<Reader<T>, BoxError> {
        // Fields go by their numbers, so only the names of the messages are needed.
        let (messages, name) = (
            messages(&written.expect(SchemaKind::Protobuf)?.schema.text)?,
            name.clone(),
        );
        Ok(Box::new(move |data| match select(&messages, data)? {
            (found, bytes) if *found == name => Ok(T::decode(bytes)?),
            (found, _) => Err(format!("it is a `{found}`, and the codec is for `{name}`").into()),
        }))
    };
    Ok(Format {
        prepare: Box::new(prepare),
        writer: Some(writer),
    })
}

pub(super) fn json_reader(bundle: &Bundle) -> Result<Reader<String>, BoxError> {
    const OPTIONS: SerializeOptions = SerializeOptions::new()
        .use_proto_field_name(true)
        .skip_default_fields(false)
        .stringify_64_bit_integers(false);
    let (_, messages) = compile(bundle)?;
    Ok(Box::new(move |data| {
        let (descriptor, bytes) = select(&messages, data)?;
        let mut json = serde_json::Serializer::new(Vec::new());
        DynamicMessage::decode(descriptor.clone(), bytes)?
            .serialize_with_options(&mut json, &OPTIONS)?;
        Ok(String::from_utf8(json.into_inner())?)
    }))
}

pub(super) fn json_writer(bundle: &Bundle, name: Option<&str>) -> Result<Writer<String>, BoxError> {
    writer(bundle, name, |descriptor| {
        Box::new(move |text: &String, out| {
            let mut json = serde_json::Deserializer::from_str(text);
            let message = DynamicMessage::deserialize(descriptor.clone(), &mut json)?;
            json.end()?;
            message.encode(out)?;
            check_required(&Value::Message(message))
        })
    })
}

fn writer<T>(
    bundle: &Bundle,
    name: Option<&str>,
    encoder: impl FnOnce(MessageDescriptor) -> Encoder<T>,
) -> Result<Writer<T>, BoxError> {
    let (encoded, messages) = compile(bundle)?;
    let found = messages
        .iter()
        .find(|(_, it)| name.is_none_or(|name| it.full_name() == name));
    let (_, descriptor) = found.ok_or_else(|| {
        let names = Vec::from_iter(messages.iter().take(20).map(|(_, it)| it.full_name()));
        format!(
            "its messages are [{}], and the one to write is not among them",
            names.join(", ")
        )
    })?;
    // Not every registry turns text into this form, and Confluent's Python client reads no other.
    let compiled = Schema {
        text: BASE64.encode(encoded),
        ..bundle.schema.clone()
    };
    let form = |schema: Schema| {
        let found = self::messages(&schema.text)?
            .into_iter()
            .find(|(_, it)| it == descriptor.full_name());
        let (path, mut after_id) = (found.unwrap_or_default().0, Vec::new());
        // The usual path is written as an empty one.
        let path = if path[..] == [0] { &[] } else { &path[..] };
        for number in [path.len()].iter().chain(path) {
            write_varint(&mut after_id, *number as i64);
        }
        Ok::<_, BoxError>((schema, after_id))
    };
    Ok(Writer {
        forms: vec![form(bundle.schema.clone())?, form(compiled)?],
        name: Some(descriptor.full_name().into()),
        obstacle: None,
        encode: encoder(descriptor.clone()),
    })
}

type Messages<T> = Vec<(Path, T)>;

/// The file's descriptor in bytes, and its messages.
fn compile(bundle: &Bundle) -> Result<(Vec<u8>, Messages<MessageDescriptor>), BoxError> {
    let file = files::compile(bundle.expect(SchemaKind::Protobuf)?)?;
    let names = messages(&bundle.schema.text)?;
    let described =
        |(path, name): (Path, String)| Some((path, file.parent_pool().get_message_by_name(&name)?));
    Ok((
        file.encode_to_vec(),
        names.into_iter().filter_map(described).collect(),
    ))
}

/// With their full names, in the order of their paths.
fn messages(schema: &str) -> Result<Messages<String>, BoxError> {
    let (file, mut found) = (files::parse(files::ROOT, schema)?, Vec::new());
    let (is_text, file) = (file.source().is_some(), file.file_descriptor_proto());
    gather(
        file.package(),
        &file.message_type,
        &Path::new(),
        is_text,
        &mut found,
    );
    Ok(found)
}

/// A map field is a nested message in a descriptor, and counts as one. In text Java does not count it.
fn gather(
    scope: &str,
    declared: &[DescriptorProto],
    above: &Path,
    is_text: bool,
    found: &mut Messages<String>,
) {
    let counts =
        |it: &&DescriptorProto| !(is_text && it.options.as_ref().is_some_and(|it| it.map_entry()));
    for (index, message) in declared.iter().filter(counts).enumerate() {
        let path = Path::from_iter(above.iter().copied().chain([index]));
        let name = format!("{scope}.{}", message.name())
            .trim_start_matches('.')
            .to_owned();
        found.push((path.clone(), name.clone()));
        gather(&name, &message.nested_type, &path, is_text, found);
    }
}

/// Java refuses to read a message without its `required` fields.
fn check_required(value: &Value) -> Result<(), BoxError> {
    match value {
        Value::Message(message) => {
            let is_missing = |it: &FieldDescriptor| {
                it.cardinality() == Cardinality::Required && !message.has_field(it)
            };
            match message.descriptor().fields().find(is_missing) {
                Some(field) => {
                    Err(format!("the required field `{}` is missing", field.full_name()).into())
                }
                None => message
                    .fields()
                    .try_for_each(|(_, value)| check_required(value)),
            }
        }
        Value::List(items) => items.iter().try_for_each(check_required),
        Value::Map(items) => items.values().try_for_each(check_required),
        _ => Ok(()),
    }
}

/// The message that the data names, and its bytes.
fn select<'m, 'd, T>(
    messages: &'m Messages<T>,
    data: Data<'d>,
) -> Result<(&'m T, &'d [u8]), BoxError> {
    let Data {
        mut after_id,
        mut bytes,
    } = data;
    let input = after_id.as_mut().unwrap_or(&mut bytes);
    let mut number = || usize::try_from(read_varint(input)?).ok();
    let path: Option<Path> = match number() {
        Some(0) => Some(smallvec![0]),
        Some(count @ ..=DEEPEST) => (0..count).map(|_| number()).collect(),
        _ => None,
    };
    let index = path.and_then(|path| messages.binary_search_by(|(it, _)| it.cmp(&path)).ok());
    Ok((
        &messages[index.ok_or("its message indexes name no message of that schema")?].1,
        bytes,
    ))
}
