//! Keys and values that are written with a schema registry, to and from JSON.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use handover::registry::{Encoded, Registry, Schema, SchemaCodec, SchemaKind};
use handover::{Client, ErrorKind, Field, Properties, Record};

use crate::console::Exit;

const MAX_SCHEMA_MIB: u64 = 16;

#[derive(Args)]
#[command(next_help_heading = "Schema registry")]
pub struct Formats {
    /// The keys' or values' format, or both's; they are JSON here and in that format in Kafka (repeatable)
    #[arg(
        short = 's',
        long = "serdes",
        value_name = "[key=|value=]avro|protobuf|json"
    )]
    #[arg(value_parser = format)]
    formats: Vec<(Option<Field>, SchemaKind)>,
    /// The registry [default: the property schema.registry.url]
    #[arg(short, long, value_name = "URL", requires = "formats")]
    registry: Option<String>,
}

#[derive(Args)]
pub struct Files {
    /// The values' schema, which is registered if it is new [default: the latest of TOPIC-value]
    #[arg(long, value_name = "FILE", requires = "formats")]
    schema: Option<PathBuf>,
    /// The keys' schema [default: the latest of TOPIC-key]
    #[arg(long, value_name = "FILE", requires = "formats")]
    key_schema: Option<PathBuf>,
    /// A registered schema that the values' schema uses (repeatable)
    #[arg(
        long = "reference",
        value_name = "NAME=SUBJECT:VERSION",
        requires = "schema"
    )]
    #[arg(value_parser = reference)]
    references: Vec<(String, String, i32)>,
    /// The full name of the values' Protobuf message [default: the schema's first]
    #[arg(long, value_name = "NAME", requires = "formats")]
    message: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Avro,
    Protobuf,
    Json,
}

fn format(text: &str) -> Result<(Option<Field>, SchemaKind), String> {
    let (field, kind) = match text.split_once('=') {
        Some(("key", kind)) => (Some(Field::Key), kind),
        Some(("value", kind)) => (Some(Field::Value), kind),
        _ => (None, text),
    };
    match Kind::from_str(kind, true) {
        Ok(Kind::Avro) => Ok((field, SchemaKind::Avro)),
        Ok(Kind::Protobuf) => Ok((field, SchemaKind::Protobuf)),
        Ok(Kind::Json) => Ok((field, SchemaKind::Json)),
        Err(_) => Err("expected avro, protobuf or json, alone or after key= or value=".into()),
    }
}

fn reference(text: &str) -> Result<(String, String, i32), &'static str> {
    let parts = text.split_once('=').and_then(|(name, place)| {
        let (subject, version) = place.rsplit_once(':')?;
        Some((name.into(), subject.into(), version.parse().ok()?))
    });
    parts.ok_or("expected NAME=SUBJECT:VERSION")
}

impl Formats {
    pub fn configure(&self, properties: &mut Properties) -> Result<(), Exit> {
        const KEY: &str = "schema.registry.url";
        if let Some(url) = &self.registry {
            properties.set(KEY, url);
        }
        match self.formats.is_empty() || properties.get(KEY).is_some_and(|url| !url.is_empty()) {
            true => Ok(()),
            false => Err(Exit::Usage(format!(
                "-s needs a registry; give -r URL, or set {KEY}"
            ))),
        }
    }

    fn of(&self, field: Field) -> Option<SchemaKind> {
        let found = self
            .formats
            .iter()
            .rfind(|(only, _)| only.is_none_or(|only| only == field));
        found.map(|(_, kind)| *kind)
    }
}

/// For keys, and for values.
#[derive(Default)]
pub struct Codecs([Option<SchemaCodec<String>>; 2]);

const FIELDS: [Field; 2] = [Field::Key, Field::Value];

impl Codecs {
    /// Only what is `shown` is decoded, so that `-s avro` will do for a topic whose keys are plain.
    pub fn to_read(
        client: &Client,
        formats: &Formats,
        shown: impl Fn(Field) -> bool,
    ) -> Result<Self, Exit> {
        if formats.formats.is_empty() {
            return Ok(Self::default());
        }
        let codec = SchemaCodec::as_json(&Registry::new(client)?);
        Ok(Self(FIELDS.map(|field| {
            formats
                .of(field)
                .filter(|_| shown(field))
                .map(|_| codec.clone())
        })))
    }

    /// Checks both schemas before it registers either.
    pub async fn to_write(
        client: &Client,
        topic: &str,
        formats: &Formats,
        files: &Files,
        has_keys: bool,
    ) -> Result<Self, Exit> {
        let mut codecs = Self::default();
        for (field, file) in FIELDS.into_iter().zip([&files.key_schema, &files.schema]) {
            let Some(kind) = formats
                .of(field)
                .filter(|_| has_keys || field == Field::Value)
            else {
                let unused =
                    format!("a {field}'s schema needs -s {field}=FORMAT, and a key needs -K or -k");
                file.as_ref().map_or(Ok(()), |_| Err(Exit::Usage(unused)))?;
                continue;
            };
            let (registry, is_value) = (Registry::new(client)?, field == Field::Value);
            let schema = match file {
                Some(path) => (files.references.iter().filter(|_| is_value)).fold(
                    Schema::new(kind, read(path)?),
                    |schema, (name, subject, version)| schema.reference(name, subject, *version),
                ),
                None => latest(&registry, &format!("{topic}-{field}"), kind).await?,
            };
            let message = files.message.as_deref().filter(|_| is_value);
            codecs.0[field as usize] =
                Some(SchemaCodec::from_json(&registry, schema, message).await?);
        }
        for (field, codec) in FIELDS.into_iter().zip(&codecs.0) {
            if let Some(codec) = codec {
                codec.prepare(topic, field).await?;
            }
        }
        Ok(codecs)
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// The JSON of the key and of the value, where they have a codec and are not null.
    pub async fn decode(&self, record: Record<'_>) -> Result<[Option<String>; 2], String> {
        let mut decoded = [None, None];
        for (field, codec) in FIELDS.into_iter().zip(&self.0) {
            let Some(codec) = codec else { continue };
            let json = codec.deserialize(record, field).await;
            decoded[field as usize] = json.map_err(|error| match (field, error.kind()) {
                (Field::Key, ErrorKind::Corrupt) => {
                    format!("{error}; for plain keys, give -s value=FORMAT")
                }
                _ => error.to_string(),
            })?;
        }
        Ok(decoded)
    }

    pub async fn encode(
        &self,
        topic: &str,
        fields: [Option<&[u8]>; 2],
    ) -> Result<Vec<Encoded>, String> {
        let mut encoded = Vec::new();
        for (field, pair) in FIELDS.into_iter().zip(self.0.iter().zip(fields)) {
            let (Some(codec), Some(json)) = pair else {
                continue;
            };
            let json = str::from_utf8(json).map_err(|_| format!("the {field} is not UTF-8"))?;
            let json = json.trim_start_matches('\u{feff}').to_owned();
            encoded.push(
                codec
                    .serialize(topic, field, &json)
                    .await
                    .map_err(|e| e.to_string())?,
            );
        }
        Ok(encoded)
    }
}

async fn latest(registry: &Registry, subject: &str, kind: SchemaKind) -> Result<Schema, Exit> {
    let found = registry.latest(subject).await?.map(|found| found.schema);
    found.filter(|schema| schema.kind() == kind).ok_or_else(|| {
        Exit::Failed(format!(
            "subject `{subject}` has no {kind} schema; give one with --schema or --key-schema"
        ))
    })
}

fn read(path: &Path) -> Result<String, Exit> {
    let refuse = |why: &dyn std::fmt::Display| {
        Exit::Usage(format!("could not read `{}`: {why}", path.display()))
    };
    let (mut bytes, limit) = (Vec::new(), MAX_SCHEMA_MIB << 20);
    let size = File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    if size.map_err(|cause| refuse(&cause))? as u64 > limit {
        return Err(refuse(&format_args!(
            "it is larger than {MAX_SCHEMA_MIB} MiB"
        )));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => Err(refuse(&format_args!("it is not valid {}", encoding.name()))),
    }
}
