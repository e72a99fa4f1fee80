//! What a codec asks the registry: writers' schemas, and the id of its own.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use uuid::Uuid;

use super::{HEADERS, Known, Shared};
use crate::base::error::{Error, Result};
use crate::base::types::{Field, Framing};
use crate::config::SubjectStrategy;
use crate::registry::calls::{Calls, Registry, path, read, unreadable};
use crate::registry::format::{Bundle, Writer};
use crate::registry::schema::{Id, Schema, number};

/// Of each of a codec's two maps. Beyond it an entry makes room, and is fetched again if it is needed.
const MOST_ENTRIES: usize = 4096;
const MOST_IMPORTS: usize = 1000;
const MOST_BYTES: usize = 32 << 20;
/// Spares the registry a question for each bad record, and lets a schema that is imported later be found.
const BELIEF: Duration = Duration::from_secs(30);

impl<T: 'static> Shared<T> {
    pub(super) async fn learn_reader(self: Arc<Self>, id: Id) -> Result<()> {
        let _turn = self.turn.lock().await;
        match self.readers.load().get(&id).map(|known| &**known) {
            Some(Known::Unreadable(_, until)) if *until <= Instant::now() => {}
            Some(_) => return Ok(()),
            None => {}
        }
        let fetch = async {
            Ok(match Calls(&self.registry, None).schema(id).await? {
                Some(schema) => gather(&self.registry, schema).await?,
                None => Err("the registry does not have it".into()),
            })
        };
        let bundle: Result<_> = fetch.await;
        let bundle = bundle.map_err(|error| error.context(format_args!("could not fetch {id}")))?;
        let shared = self.clone();
        let prepare = move || match bundle
            .and_then(|it| (shared.format.prepare)(&it).map_err(|e| e.to_string()))
        {
            Ok(reader) => Known::Readable(reader),
            Err(why) => {
                Known::Unreadable(format!("it names {id}, and {why}"), Instant::now() + BELIEF)
            }
        };
        let known = self
            .registry
            .0
            .client
            .runtime()
            .spawn_blocking(prepare)
            .await?;
        let mut readers = (**self.readers.load()).clone();
        if readers.len() >= MOST_ENTRIES {
            let least_useful = readers
                .iter()
                .min_by_key(|(_, it)| matches!(***it, Known::Readable(_)));
            least_useful
                .map(|(id, _)| *id)
                .and_then(|id| readers.remove(&id));
        }
        readers.insert(id, Arc::new(known));
        self.readers.store(Arc::new(readers));
        Ok(())
    }

    pub(super) async fn learn_framing(&self, topic: &str, field: Field) -> Result<Arc<Framing>> {
        let _turn = self.turn.lock().await;
        let mut framings = (**self.framings.load()).clone();
        let known = &mut framings[field as usize];
        if let Some(framing) = known.get(topic) {
            return Ok(framing.clone());
        }
        let (settings, writer) = (&self.registry.0.settings, self.writer()?);
        if let Some(why) = &writer.obstacle {
            return Err(Error::config(format!(
                "the schema cannot be written with, as {why}"
            )));
        }
        let name = || {
            let problem = "the subject is to be named after the type, which has no name; give a JSON Schema a `title`, or use the topic's strategy";
            writer.name.clone().ok_or_else(|| Error::config(problem))
        };
        let subject = match settings.strategies[field as usize] {
            SubjectStrategy::Topic => format!("{topic}-{field}"),
            SubjectStrategy::Record => name()?,
            SubjectStrategy::TopicRecord => format!("{topic}-{}", name()?),
        };
        let (found, after_id) = self.find_or_register(&subject, &writer.forms).await?;
        let in_header = settings.ids_in_headers[field as usize];
        let guid = found["guid"]
            .as_str()
            .and_then(|guid| Uuid::parse_str(guid).ok());
        let id = match guid.filter(|_| in_header) {
            Some(guid) => [&[1], &guid.as_bytes()[..], after_id].concat(),
            None => {
                let id = number(&found["id"]).ok_or_else(unreadable)?;
                [&[0], &id.to_be_bytes()[..], after_id].concat()
            }
        };
        let mut framing = Framing::default();
        match in_header {
            true => framing.header = Some((HEADERS[field as usize].into(), id)),
            false => framing.prefix = id,
        }
        if known.len() >= MOST_ENTRIES {
            known.clear();
        }
        let framing = known
            .entry(topic.into())
            .or_insert(Arc::new(framing))
            .clone();
        self.framings.store(Arc::new(framings));
        Ok(framing)
    }

    /// Looking first needs no right to write.
    async fn find_or_register<'a>(
        &self,
        subject: &str,
        forms: &'a [(Schema, Vec<u8>)],
    ) -> Result<(Value, &'a [u8])> {
        let (transport, calls) = (&self.registry.0, Calls(&self.registry, None));
        for (schema, after_id) in forms {
            let found = transport.call(calls.lookup(subject, schema)?).await;
            let found =
                found.map_err(|e| e.context(format_args!("could not look in subject {subject:?}")));
            let Some(found) = found? else {
                continue;
            };
            // Writing without them could publish what the rules are there to encrypt.
            let rules =
                ["domainRules", "encodingRules"].map(|kind| found["ruleSet"][kind].as_array());
            let has_none = rules.into_iter().flatten().all(Vec::is_empty);
            return match has_none {
                true => Ok((found, after_id)),
                false => Err(Error::config(format!(
                    "the schema in subject {subject:?} has data contract rules, which this client cannot apply; write that topic with one of Confluent's"
                ))),
            };
        }
        match forms.last().filter(|_| transport.settings.auto_register) {
            Some((schema, after_id)) => Ok((calls.register(subject, schema).await?, after_id)),
            None => Err(Error::config(format!(
                "subject {subject:?} does not have this schema, and `auto.register.schemas` is off; register it, or use the one from `Registry::latest`"
            ))),
        }
    }

    pub(super) fn writer(&self) -> Result<&Writer<T>> {
        (self.format.writer.as_ref()).ok_or_else(|| {
            Error::usage("this codec has no schema to write with; make it with `from_json`")
        })
    }
}

/// Fetches all that a schema uses. The inner error is the schema's own fault.
pub(super) async fn gather(registry: &Registry, schema: Schema) -> Result<Result<Bundle, String>> {
    let (calls, mut wanted) = (Calls(registry, None), schema.references.clone());
    let (mut imports, mut seen, mut bytes) = (Vec::new(), HashSet::new(), 0);
    while let Some(reference) = wanted.pop() {
        let (subject, version) = (&reference.subject, reference.version);
        if !seen.insert(reference.name.clone()) {
            continue;
        }
        // Records outlive the versions that their schemas were made from.
        let call = calls.get(path(
            subject,
            format_args!("/versions/{version}?deleted=true"),
        )?);
        let Some(import) = read(calls.just_written(call).await?, Schema::from_json)? else {
            return Ok(Err(format!(
                "it uses version {version} of subject {subject:?}, which the registry does not have"
            )));
        };
        bytes += import.text.len();
        wanted.extend_from_slice(&import.references);
        imports.push((reference.name, import));
        if imports.len() > MOST_IMPORTS || bytes > MOST_BYTES {
            return Ok(Err(format!(
                "it uses more than {MOST_IMPORTS} others, or more than 32 MiB of them"
            )));
        }
    }
    Ok(Ok(Bundle { schema, imports }))
}
