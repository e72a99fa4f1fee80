//! The fuzz target for properties files and JAAS. It panics on a fault.

use crate::{Dialect, Properties};

/// Reads the input as a file, and as a JAAS string, and hides it in a password.
pub fn properties(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let outcome = |text: &str| {
        let properties = Properties::parse(text).map_err(|e| e.to_string())?;
        let settings = properties.settings().map_err(|e| e.to_string());
        Ok::<_, String>((
            properties.warnings(),
            format!("{properties:?} {settings:?}"),
        ))
    };
    let unix = text.replace(['\r', '\u{feff}'], "");
    let windows = format!("\u{feff}{}", unix.replace('\n', " \r\n"));
    assert_eq!(outcome(&unix), outcome(&windows));

    for dialect in [None, Some(Dialect::Java), Some(Dialect::Librdkafka)] {
        if let Ok(properties) = Properties::from_bytes(data, dialect) {
            drop((properties.warnings(), properties.settings()));
        }
    }

    const SECRET: &str = "hunter2";
    let module = "PlainLoginModule required username=u password=";
    for jaas in [
        text.to_string(),
        format!("{module}\"{SECRET}{text}{SECRET}\";"),
    ] {
        let properties = Properties::from_iter([
            ("security.protocol", "SASL_SSL"),
            ("sasl.mechanism", "PLAIN"),
            ("sasl.jaas.config", &jaas),
        ]);
        if let Err(error) = properties.settings() {
            assert!(!error.to_string().contains(SECRET));
        }
    }
}
