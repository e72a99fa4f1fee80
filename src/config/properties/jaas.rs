//! The value of `sasl.jaas.config`: `module flag name="value" ... ;`.

use std::collections::BTreeMap;

use crate::config::Secret;

pub(super) struct Jaas {
    /// The login module's class, without its package.
    pub module: String,
    pub options: BTreeMap<String, Secret>,
}

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// Errors never quote the text, any part of which may be a password.
pub(super) fn parse(text: &str) -> Result<Jaas, &'static str> {
    let mut rest = text;
    let class = word(&mut rest);
    let flag = word(&mut rest).to_ascii_lowercase();
    if !FLAGS.contains(&flag.as_str()) || class.contains(['"', '\'']) {
        return Err(
            "must start with a login module and `required`, with no quotes round the whole",
        );
    }
    let mut options = BTreeMap::new();
    loop {
        rest = rest.trim_start();
        if rest.is_empty() || rest == ";" {
            let module = class.rsplit('.').next().unwrap_or(class).into();
            return Ok(Jaas { module, options });
        }
        if rest.starts_with(';') {
            return Err("has text after the `;`; only one login module is allowed");
        }
        let name = word(&mut rest);
        rest = (rest.trim_start().strip_prefix('='))
            .ok_or("has an option that is not `name=\"value\"`; check its quotes")?;
        options.insert(name.into(), Secret::new(value(&mut rest)?));
    }
}

fn word<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let end = text.find(|c: char| c.is_whitespace() || c == '=' || c == ';');
    let (word, after) = text.split_at(end.unwrap_or(text.len()));
    *rest = after;
    word
}

fn value(rest: &mut &str) -> Result<String, &'static str> {
    let mut chars = rest.trim_start().chars();
    let quote = match chars.next() {
        Some(quote @ ('"' | '\'')) => quote,
        Some('“' | '”' | '‘' | '’' | '„') => {
            return Err("has typographic quotes; use `\"` or `'`");
        }
        _ => return Ok(word(rest).into()),
    };
    let mut value = String::new();
    loop {
        let mut next = || chars.next().ok_or("has a quote that is never closed");
        value.push(match next()? {
            c if c == quote => break,
            '\\' => match next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            c => c,
        });
    }
    *rest = chars.as_str();
    Ok(value)
}
