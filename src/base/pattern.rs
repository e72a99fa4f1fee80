//! Topic patterns.

use regex_lite::Regex;

use crate::base::error::{Error, ErrorKind, Result};

/// Matches whole names only, as Java's `subscribe` does.
#[derive(Clone, Debug)]
pub(crate) struct TopicPattern {
    whole: Regex,
    /// As it was written.
    bare: Regex,
}

impl TopicPattern {
    pub fn new(pattern: &str) -> Result<Self> {
        let compile = |text: &str| {
            Regex::new(text).map_err(|why| {
                Error::config(format!(
                    "the topic pattern `{pattern}` is not a regular expression: {why}"
                ))
            })
        };
        // Bare first, since `a)(b` would be valid between the parentheses.
        let bare = compile(pattern)?;
        let whole = compile(&format!("^(?:{pattern})$"))?;
        Ok(Self { whole, bare })
    }

    pub fn as_str(&self) -> &str {
        self.bare.as_str()
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.whole.is_match(topic)
    }

    /// Says if the pattern finds less among `topics` than its author is likely to expect. Matching
    /// nothing is a warning, since the topics may be still to come. It is an error if librdkafka,
    /// which takes a pattern for a prefix, would have matched one.
    pub fn review<'a>(&self, topics: impl Iterator<Item = &'a str>) -> Result<()> {
        let (matched, others): (Vec<_>, Vec<_>) = topics.partition(|topic| self.matches(topic));
        let is_prefix = |topic: &&str| self.bare.find(topic).is_some_and(|m| m.start() == 0);
        let pattern = self.as_str();
        let remark = others.into_iter().find(is_prefix).map(|topic| {
            format!(
                "a pattern must match the whole name, and `{pattern}` matches `{topic}` only as a \
                 prefix, as librdkafka would take it; to read such topics, add `.*` to it"
            )
        });
        match remark {
            Some(remark) if matched.is_empty() => {
                let message = format!("the topic pattern matches no topic: {remark}");
                return Err(Error::new(ErrorKind::UnknownTopic, message));
            }
            // Only librdkafka asks for the `^`.
            Some(remark) if pattern.starts_with('^') => tracing::warn!("{remark}"),
            None if matched.is_empty() => tracing::warn!(
                "the topic pattern `{pattern}` matches no topic that this client may describe; \
                 any that appears will be read"
            ),
            _ => {}
        }
        Ok(())
    }
}
