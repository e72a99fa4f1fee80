//! Properties files, in the dialects of the Java client and of librdkafka.

mod dialect;
mod jaas;
mod keys;
mod logins;
mod registry;
mod review;
mod security;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::path::Path;

pub use self::dialect::Dialect;
use self::keys::Effect;
pub(crate) use self::values::FOR_EVER;
use self::values::Value;
use super::{Acks, Secret, Settings, read_limited};
use crate::base::error::{Error, Result};

const MAX_FILE_MIB: u64 = 1;
const MAX_KEYS: usize = 1000;

/// Settings as `key=value` pairs, under the Java client's names or librdkafka's.
///
/// Pass them to [`ClientBuilder::from_properties`](crate::ClientBuilder::from_properties), which
/// checks them. Producers, consumers and group members built from that client start from the same
/// keys. `Debug` hides the values.
///
/// If they were written for one of those clients, state its [`Dialect`]. Keys then stay on their
/// partitions, and a new group starts where it did.
///
/// ```
/// # fn main() -> handover::Result<()> {
/// let mut properties = handover::Properties::parse("bootstrap.servers=localhost:9092\nlinger=5")?;
/// properties.set("compression.codec", "lz4");
/// assert_eq!(properties.get("compression.type"), Some("lz4"));
/// assert!(properties.warnings()[0].contains("linger.ms"));
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Properties {
    entries: Vec<Entry>,
    dialect: Option<Dialect>,
}

#[derive(Clone)]
struct Entry {
    key: String,
    value: Secret,
    /// `None` for a key that was set in code.
    line: Option<usize>,
    /// Why the value cannot be trusted. That is an error only if the value is needed.
    flaw: Option<&'static str>,
}

impl Properties {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// No keys, and the defaults of `dialect`: for settings that another client was given in code.
    pub fn new_as(dialect: Dialect) -> Self {
        Self {
            entries: Vec::new(),
            dialect: Some(dialect),
        }
    }

    /// Reads a file of up to 1 MiB, in UTF-8 or, with a byte order mark, UTF-16. A value that Java
    /// and librdkafka would read differently is an error once a client is built from it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file(path.as_ref(), None)
    }

    /// Reads a file of up to 1 MiB as the client that it was written for does.
    pub fn load_as(path: impl AsRef<Path>, dialect: Dialect) -> Result<Self> {
        Self::from_file(path.as_ref(), Some(dialect))
    }

    /// Reads the text of a file, with up to 1,000 keys, as [`load`](Self::load) does.
    pub fn parse(text: &str) -> Result<Self> {
        Self::from_entries(syntax::read_text(text, None)?, None)
    }

    /// Reads the text of a file, with up to 1,000 keys, as [`load_as`](Self::load_as) does.
    pub fn parse_as(text: &str, dialect: Dialect) -> Result<Self> {
        Self::from_entries(syntax::read_text(text, Some(dialect))?, Some(dialect))
    }

    fn from_file(path: &Path, dialect: Option<Dialect>) -> Result<Self> {
        read_limited(path, MAX_FILE_MIB)
            .map_err(|e| Error::config(e.to_string()))
            .and_then(|bytes| Self::from_bytes(&bytes, dialect))
            .map_err(|e| {
                e.context(format_args!(
                    "could not read properties from `{}`",
                    path.display()
                ))
            })
    }

    pub(crate) fn from_bytes(bytes: &[u8], dialect: Option<Dialect>) -> Result<Self> {
        Self::from_entries(syntax::read_file(bytes, dialect)?, dialect)
    }

    fn from_entries(entries: Vec<Entry>, dialect: Option<Dialect>) -> Result<Self> {
        if entries.len() > MAX_KEYS {
            return Err(Error::config(format!(
                "there are more than {MAX_KEYS} keys"
            )));
        }
        Ok(Self { entries, dialect })
    }

    /// Sets a key, replacing it and its aliases. The value has no escapes, and the key may be
    /// either client's, whatever the dialect.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> &mut Self {
        let (key, value) = (key.as_ref().trim(), value.as_ref());
        let name = keys::canonical(key);
        self.entries
            .retain(|entry| keys::canonical(&entry.key) != name);
        self.entries.push(Entry {
            key: key.into(),
            value: Secret::new(self.dialect.map_or(value.trim(), |d| d.trim(value))),
            line: None,
            flaw: None,
        });
        self
    }

    /// The value of a key or of one of its aliases. The application's own keys can be read too,
    /// though under [`Dialect::Librdkafka`] no client can be built from properties that have any.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entry(key).map(Entry::value)
    }

    /// A sentence for each key that is unknown, has no effect, is repeated, looks mistyped or
    /// turns a check of a server's certificate off. What is an error is left out.
    pub fn warnings(&self) -> Vec<String> {
        [review::review(self).warnings, self.registry_warnings()].concat()
    }

    /// Checks every key and applies it to the defaults.
    pub(crate) fn settings(&self) -> Result<Settings> {
        let in_force = review::review(self).accepted()?;
        let mut settings = (self.dialect).map_or_else(Settings::default, Dialect::defaults);
        for key in keys::all() {
            if let Effect::Set(set) = key.effect
                && let Some(entry) = in_force.entry(key.names[0])
            {
                entry.parse(self.dialect, |value| set(&mut settings, value))?;
            }
        }
        let client = &mut settings.client;
        client.retry_backoff_max = client.retry_backoff_max.max(client.retry_backoff);
        security::apply(&in_force, client)?;
        let registry = self.registry(client.sasl.as_ref());
        settings.registry = registry.map_err(|error| error.to_string());
        in_force.check_agreement(&settings)?;
        Ok(settings)
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        let name = keys::canonical(key);
        self.entries.iter().rfind(|entry| {
            entry.key == key || (keys::canonical(&entry.key) == name && !self.passes_over(entry))
        })
    }

    fn passes_over(&self, entry: &Entry) -> bool {
        entry.line.is_some() && (self.dialect).is_some_and(|d| d.passes_over(&entry.key))
    }

    /// Only keys that are both present can contradict: a builder may yet change a default.
    fn check_agreement(&self, settings: &Settings) -> Result<()> {
        let Settings {
            producer, group, ..
        } = settings;
        let idempotent = producer.idempotence == Some(true);
        let transactional = producer.transactional_id.is_some();
        let weak_acks = producer.acks != Acks::All;
        let rules = [
            (
                idempotent && weak_acks,
                "enable.idempotence",
                "acks",
                "idempotence needs acks=all",
            ),
            (
                transactional && weak_acks,
                "transactional.id",
                "acks",
                "transactions need acks=all",
            ),
            (
                transactional && !idempotent,
                "transactional.id",
                "enable.idempotence",
                "transactions need idempotence",
            ),
            (
                idempotent && producer.retries == 0,
                "enable.idempotence",
                "retries",
                "idempotence needs retries",
            ),
            (
                transactional && producer.retries == 0,
                "transactional.id",
                "retries",
                "transactions need retries",
            ),
            (
                idempotent && producer.max_in_flight > 5,
                "enable.idempotence",
                "max.in.flight",
                "idempotence allows five requests in flight",
            ),
            (
                producer.linger >= producer.delivery_timeout,
                "linger.ms",
                "delivery.timeout.ms",
                "records would expire before they are sent",
            ),
            (
                group.heartbeat_interval >= group.session_timeout,
                "heartbeat.interval.ms",
                "session.timeout.ms",
                "the session would expire between heartbeats",
            ),
        ];
        for (broken, one, other, why) in rules {
            if let (true, Some(one), Some(other)) = (broken, self.entry(one), self.entry(other)) {
                return Err(one.contradicts(other, why));
            }
        }
        Ok(())
    }
}

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Properties {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut properties = Self::new();
        for (key, value) in pairs {
            properties.set(key, value);
        }
        properties
    }
}

impl fmt::Debug for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = self
            .entries
            .iter()
            .filter(|entry| keys::find(&entry.key).is_some());
        f.debug_map()
            .entries(known.map(|entry| (&entry.key, &entry.value)))
            .finish_non_exhaustive()
    }
}

impl Entry {
    fn value(&self) -> &str {
        self.value.reveal()
    }

    /// The error shows the start of the value, so this is not for secrets.
    fn parse<T>(
        &self,
        dialect: Option<Dialect>,
        parse: impl FnOnce(Value<'_>) -> values::Parsed<T>,
    ) -> Result<T> {
        let text = self.value();
        parse(Value { text, dialect }).map_err(|expected| {
            // A stray backslash joins the next line on, and that line may hold a password.
            let shown: String = self
                .value()
                .chars()
                .take_while(|c| *c != '=')
                .take(80)
                .collect();
            self.refuse(format_args!("is {shown:?}; expected {expected}"))
        })
    }

    fn refuse(&self, problem: impl fmt::Display) -> Error {
        Error::config(format!("{self} {problem}"))
    }

    fn contradicts(&self, other: &Self, why: &str) -> Error {
        self.refuse(format_args!("contradicts {other}: {why}"))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.key.escape_debug())?;
        self.line.map_or(Ok(()), |line| write!(f, " (line {line})"))
    }
}
