//! Topic patterns.

use regex_lite::Regex;

use crate::base::error::{Error, Result};

/// Matches whole names only, as Java's `subscribe` does.
pub(crate) fn topic_pattern(pattern: &str) -> Result<Regex> {
    // Checked bare as well, since `a)(b` would be valid between the parentheses.
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
    whole.map_err(|why| {
        Error::config(format!(
            "the topic pattern `{pattern}` is not a regular expression: {why}"
        ))
    })
}
