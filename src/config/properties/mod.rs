//! Properties files, in the dialects of the Java client and of librdkafka.

mod jaas;
mod keys;
mod security;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use self::keys::Effect;
use super::{Acks, Secret, Settings};
use crate::base::error::{Error, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_KEYS: usize = 1000;

/// Settings as `key=value` pairs, under the Java client's names or librdkafka's.
///
/// Pass them to [`ClientBuilder::from_properties`](crate::ClientBuilder::from_properties), which
/// checks them. Producers, consumers and group members built from that client start from the same
/// keys. `Debug` hides the values.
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
}

#[derive(Clone)]
struct Entry {
    key: String,
    value: Secret,
    /// `None` for a key that was set in code.
    line: Option<usize>,
}

impl Properties {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a file of up to 1 MiB, in UTF-8 or, with a byte order mark, UTF-16.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|e| Error::config(e.to_string()))
            .and_then(|size| match size as u64 {
                0..=MAX_FILE_BYTES => Self::parse(&encoding_rs::UTF_8.decode(&bytes).0),
                _ => Err(Error::config("it is larger than 1 MiB")),
            })
            .map_err(|e| {
                e.context(format_args!(
                    "could not read properties from `{}`",
                    path.display()
                ))
            })
    }

    /// Reads the text of a file, with up to 1,000 keys.
    pub fn parse(text: &str) -> Result<Self> {
        let entries = syntax::parse(text)?;
        if entries.len() > MAX_KEYS {
            return Err(Error::config(format!(
                "there are more than {MAX_KEYS} keys"
            )));
        }
        Ok(Self { entries })
    }

    /// Sets a key, replacing it and its aliases. The value has no escapes.
    pub fn set(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> &mut Self {
        let key = key.as_ref().trim();
        let name = keys::canonical(key);
        self.entries
            .retain(|entry| keys::canonical(&entry.key) != name);
        self.entries.push(Entry {
            key: key.into(),
            value: Secret::new(value.as_ref().trim()),
            line: None,
        });
        self
    }

    /// The value of a key or of one of its aliases. The application's own keys can be read too.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entry(key).map(Entry::value)
    }

    /// A sentence for each key that is unknown, has no effect, is repeated or looks mistyped.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut seen = HashMap::new();
        for entry in &self.entries {
            let value = entry.value();
            match keys::find(&entry.key).map(|key| &key.effect) {
                None if keys::is_foreign(&entry.key) => {}
                None => warnings.push(entry.unknown(&keys::guess(&entry.key))),
                Some(Effect::Harmless) => {}
                Some(Effect::Ignored(why)) => {
                    warnings.push(format!("{entry} has no effect: {why}"))
                }
                Some(Effect::Set(_) | Effect::Security) => {
                    if let Some(earlier) = seen.insert(&entry.key, entry)
                        && earlier.value() != value
                    {
                        warnings.push(format!("{entry} replaces {earlier}"));
                    }
                    if ['"', '\'']
                        .iter()
                        .any(|q| value.starts_with(*q) && value.ends_with(*q))
                    {
                        warnings.push(format!("the quotes round {entry} are part of its value"));
                    }
                    if value.contains(" #") {
                        warnings.push(format!(
                            "the `#` in {entry} is part of its value; a comment needs its own line"
                        ));
                    }
                }
            }
        }
        warnings
    }

    /// Checks every key and applies it to the defaults.
    pub(crate) fn settings(&self) -> Result<Settings> {
        self.check_names()?;
        let mut settings = Settings::default();
        for key in keys::all() {
            if let (Effect::Set(set), Some(entry)) = (&key.effect, self.entry(key.names[0])) {
                entry.parse(|value| set(&mut settings, value))?;
            }
        }
        let client = &mut settings.client;
        client.retry_backoff_max = client.retry_backoff_max.max(client.retry_backoff);
        security::apply(self, client)?;
        self.check_agreement(&settings)?;
        Ok(settings)
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        let names = keys::find(key).map_or(std::slice::from_ref(&key), |key| key.names);
        self.entries
            .iter()
            .rfind(|entry| names.contains(&entry.key.as_str()))
    }

    fn check_names(&self) -> Result<()> {
        for entry in &self.entries {
            if keys::find(&entry.key).is_none() && !keys::is_foreign(&entry.key) {
                let guess = keys::guess(&entry.key);
                if guess.security {
                    let error = Error::config(entry.unknown(&guess));
                    return Err(
                        error.advise("a security key is never ignored, so correct or remove it")
                    );
                }
            } else if let Some(last) = self.entry(&entry.key)
                && last.key != entry.key
                && !last.value().eq_ignore_ascii_case(entry.value())
            {
                return Err(entry.contradicts(last, "they are two names for one setting"));
            }
        }
        Ok(())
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
    fn parse<T>(&self, parse: impl FnOnce(&str) -> values::Parsed<T>) -> Result<T> {
        parse(self.value()).map_err(|expected| {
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

    fn unknown(&self, guess: &keys::Guess) -> String {
        // Half of a wrapped password can look like a key, so only plausible names are repeated.
        let wordy = self
            .key
            .split(['.', '_', '-'])
            .all(|word| word.len() <= 16 && word.chars().all(|c| c.is_ascii_alphabetic()));
        match self.line {
            Some(line) if !wordy && !guess.close => format!("the key on line {line} is unknown"),
            _ => format!(
                "{self} is unknown or unsupported; the nearest known key is `{}`",
                guess.nearest
            ),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.key.escape_debug())?;
        self.line.map_or(Ok(()), |line| write!(f, " (line {line})"))
    }
}
