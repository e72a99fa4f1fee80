//! Decides which entries count, and what is to be said of the others.

use std::collections::HashMap;

use super::dialect::Dialect;
use super::keys::{self, Effect, Guess};
use super::security::{HOST_NAME_CHECK, InUse, VERIFICATION};
use super::{Entry, Properties};
use crate::base::error::{Error, Result};
use crate::config::Tls;

pub(super) struct Review {
    /// One entry for each setting that asks for something. Nothing else reaches a connection.
    pub in_force: Properties,
    pub warnings: Vec<String>,
    pub errors: Vec<Error>,
}

/// How the names of keys end that hold credentials or certificates, or point to them.
const CREDENTIALS: [&str; 12] = [
    ".location",
    ".pem",
    ".key",
    ".chain",
    ".certificates",
    ".file",
    ".url",
    ".config",
    ".username",
    ".password",
    ".passphrase",
    ".secret",
];

pub(super) fn review(properties: &Properties) -> Review {
    let mut review = Review {
        in_force: Properties {
            entries: Vec::new(),
            dialect: properties.dialect,
        },
        warnings: Vec::new(),
        errors: Vec::new(),
    };
    let known = review.known(properties);
    // The protocol comes from these, and decides which of them count.
    review.in_force.entries = known.iter().map(|&(entry, _)| entry.clone()).collect();
    let in_use = InUse::of(&review.in_force);
    review.in_force.entries.clear();

    let mut by_setting = HashMap::new();
    for (entry, effect) in known {
        if let Some(why) = in_use.as_ref().and_then(|used| used.rules_out(&entry.key)) {
            review.leave_unused(entry, why);
            continue;
        }
        match by_setting.insert(keys::canonical(&entry.key), entry) {
            Some(other) if !other.value().eq_ignore_ascii_case(entry.value()) => {
                if matches!(effect, Effect::Set(_) | Effect::Security) {
                    let why = "they are two names for one setting";
                    review.errors.push(other.contradicts(entry, why));
                }
            }
            _ => {}
        }
        review.admit(entry, effect);
    }
    review.check_substitutions(properties);
    let lifted = review.in_force.lifted_checks();
    review.warnings.extend(lifted.map(|entry| {
        format!("{entry} turns a check of the server's certificate off, so others can pose as the server")
    }));
    review
}

impl Properties {
    /// Reviews the TLS keys among these, which are for a service other than Kafka.
    pub(super) fn review_tls(&self) -> Review {
        let mut keys =
            self.renamed(|key| (key.starts_with("ssl.") || key == VERIFICATION).then_some(key));
        review(keys.set("security.protocol", "SSL"))
    }

    /// The TLS settings of such a service.
    pub(super) fn service_tls(&self) -> Result<Tls> {
        self.review_tls().accepted()?.tls()
    }
}

impl Review {
    /// The entries in force, or the first error.
    pub fn accepted(self) -> Result<Properties> {
        self.errors
            .into_iter()
            .next()
            .map_or(Ok(self.in_force), Err)
    }

    /// The known keys that have a value, without those that a later line replaces.
    fn known<'a>(&mut self, properties: &'a Properties) -> Vec<(&'a Entry, &'static Effect)> {
        let identity = |entry: &'a Entry| match properties.dialect {
            Some(Dialect::Librdkafka) => keys::canonical(&entry.key),
            _ => &entry.key,
        };
        let entries = &properties.entries;
        let last: HashMap<_, _> = entries.iter().map(|e| (identity(e), e)).collect();
        let mut known = Vec::new();
        for entry in entries {
            let last = last[identity(entry)];
            let Some(key) = keys::find(&entry.key) else {
                self.unknown(entry, properties);
                continue;
            };
            if !std::ptr::eq(entry, last) {
                if entry.value() != last.value() {
                    self.warnings.push(format!("{last} replaces {entry}"));
                }
            } else if entry.asks_for_nothing() || is_outdated(entry, properties) {
            } else if properties.passes_over(entry) {
                self.warnings.push(format!(
                    "{entry} has no effect: it is librdkafka's, and Java passes over it too"
                ));
            } else {
                known.push((entry, &key.effect));
            }
        }
        known
    }

    fn unknown(&mut self, entry: &Entry, properties: &Properties) {
        if keys::is_foreign(&entry.key) {
            return;
        }
        let guess = keys::guess(&entry.key);
        let unsafe_to_ignore = match properties.dialect {
            // Java's keys are all known, so others are the application's, unless they are slips.
            Some(Dialect::Java) => guess.near_security && properties.given(guess.nearest).is_none(),
            _ => guess.near_security || guess.sounds_secure,
        };
        let words = entry.unknown(&guess);
        if unsafe_to_ignore && !entry.value().is_empty() {
            let advice = "a security key is never ignored, so correct or remove it";
            self.errors.push(Error::config(words).advise(advice));
        } else if properties.dialect == Some(Dialect::Librdkafka) {
            let advice = "librdkafka refuses it too, so correct or remove it";
            self.errors.push(Error::config(words).advise(advice));
        } else {
            self.warnings.push(words);
        }
    }

    fn leave_unused(&mut self, entry: &Entry, why: &str) {
        let key = keys::canonical(&entry.key);
        // Both clients' default is GSSAPI, whether or not SASL is in use.
        let mechanism = key == "sasl.mechanism" && entry.value() != "GSSAPI";
        if mechanism || CREDENTIALS.iter().any(|end| key.ends_with(end)) {
            (self.warnings).push(format!("{entry} is not used, because {why}"));
        }
    }

    fn admit(&mut self, entry: &Entry, effect: &Effect) {
        let value = entry.value();
        match effect {
            Effect::Harmless => {}
            Effect::Ignored(why) => self.warnings.push(format!("{entry} has no effect: {why}")),
            Effect::Only(values, advice) => {
                let mut items = value.split([',', ';']).map(str::trim);
                if !items.all(|item| item.is_empty() || values.iter().any(|v| fits(item, v))) {
                    let refusal = entry.refuse("asks for what is not supported");
                    self.errors.push(refusal.advise(advice));
                } else if !values.iter().any(|only| only.eq_ignore_ascii_case(value)) {
                    self.warnings.push(format!("{entry} has no effect"));
                }
            }
            Effect::Set(_) | Effect::Security => {
                self.errors
                    .extend(entry.flaw.map(|flaw| entry.refuse(flaw)));
                self.warn_of_slips(entry);
                self.in_force.entries.push(entry.clone());
            }
        }
    }

    fn warn_of_slips(&mut self, entry: &Entry) {
        let value = entry.value();
        if (['"', '\''].iter()).any(|q| value.starts_with(*q) && value.ends_with(*q)) {
            (self.warnings).push(format!("the quotes round {entry} are part of its value"));
        }
        // librdkafka does let a comment follow a number or an address.
        let commented = self.in_force.dialect == Some(Dialect::Librdkafka)
            && (value.split(" #").next()).is_some_and(|v| v.trim_end().ends_with(char::is_numeric));
        if value.contains(" #") && !commented {
            self.warnings.push(format!(
                "the `#` in {entry} is part of its value; a comment needs its own line"
            ));
        }
        let bytes: Option<Vec<u8>> = value.chars().map(|c| c.try_into().ok()).collect();
        if self.in_force.dialect == Some(Dialect::Java)
            && !value.is_ascii()
            && bytes.is_some_and(|bytes| str::from_utf8(&bytes).is_ok())
        {
            self.warnings.push(format!(
                "{entry} looks like UTF-8, but is read as Latin-1, as Java reads it; write its letters as `\\uXXXX`"
            ));
        }
    }

    /// Java would put a provider's value in place of `${provider:key}`.
    fn check_substitutions(&mut self, properties: &Properties) {
        let Some(providers) = properties.given("config.providers") else {
            return;
        };
        for entry in &self.in_force.entries {
            if entry.value().contains("${") {
                let refusal =
                    entry.refuse(format_args!("needs {providers}, which cannot be loaded"));
                self.errors.push(refusal.advise("set the value in code"));
            }
        }
    }
}

/// Files keep the legacy consumer's key beside the one that replaced it.
fn is_outdated(entry: &Entry, properties: &Properties) -> bool {
    keys::canonical(&entry.key) == "auto.commit.enable"
        && properties.given("enable.auto.commit").is_some()
}

fn fits(item: &str, pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => item.starts_with(start),
        None => item.eq_ignore_ascii_case(pattern),
    }
}

impl Entry {
    fn asks_for_nothing(&self) -> bool {
        match (keys::canonical(&self.key), self.value()) {
            _ if self.flaw.is_some() => false,
            (HOST_NAME_CHECK, _) => false,
            ("compression.type", codec) => matches!(codec, "" | "inherit"),
            (_, value) => value.is_empty(),
        }
    }

    fn unknown(&self, guess: &Guess) -> String {
        // Half of a wrapped password can look like a key, so only plausible names are repeated.
        let wordy = (self.key.split(['.', '_', '-']))
            .all(|word| word.len() <= 16 && word.chars().all(|c| c.is_ascii_alphabetic()));
        let plausible = wordy && (self.key.contains('.') || !self.value().is_empty());
        match self.line {
            Some(line) if !plausible && !guess.close => {
                format!("the key on line {line} is unknown")
            }
            _ => format!(
                "{self} is unknown or unsupported; the nearest known key is `{}`",
                guess.nearest
            ),
        }
    }
}
