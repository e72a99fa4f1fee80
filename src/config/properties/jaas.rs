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

/// The one form that kcat understands. It takes no escapes there.
pub(super) fn as_kcat(text: &str) -> Option<Jaas> {
    let mut rest = text.strip_prefix("org.apache.kafka.common.security.plain.PlainLoginModule")?;
    rest = rest.trim_start().strip_prefix("required")?;
    let mut options = BTreeMap::new();
    for name in ["username", "password"] {
        let quoted = rest.trim_start().strip_prefix(name)?.strip_prefix("=\"")?;
        let (value, after) = quoted.split_once('"')?;
        options.insert(name.into(), Secret::new(value));
        rest = after;
    }
    let module = "PlainLoginModule".into();
    Some(Jaas { module, options })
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
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => octal(first, &mut chars),
                other => other,
            },
            c => c,
        });
    }
    *rest = chars.as_str();
    Ok(value)
}

/// Java's tokenizer takes up to three octal digits, as long as they fit a byte.
fn octal(first: char, rest: &mut std::str::Chars<'_>) -> char {
    let mut code = first as u8 - b'0';
    for _ in 0..if first <= '3' { 2 } else { 1 } {
        let Some(digit) = rest.clone().next().and_then(|c| c.to_digit(8)) else {
            break;
        };
        code = code * 8 + digit as u8;
        rest.next();
    }
    code.into()
}
