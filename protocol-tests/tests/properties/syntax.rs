//! The same bytes, read by `java.util.Properties`, by kcat and by us.

use handover::unstable::properties::{effective, read};
use handover::{Dialect, Properties};

use crate::peers::{java_reads, kcat_reads};

/// Both clients have it, and take any text.
const KEY: &str = "ssl.key.password";

const PIECES: &[&[u8]] = &[
    b"a",
    b"b",
    b"u",
    b"n",
    b"0",
    b" ",
    b"\t",
    b"\x0c",
    b"\x0b",
    b"=",
    b":",
    b"#",
    b"!",
    b"\\",
    b"\\",
    b"\\\\",
    b"\\\n",
    b"\\\r\n",
    b"\\\n  ",
    b"\n",
    b"\r",
    b"\r\n",
    b"\\u00e4",
    b"\\ud83d\\ude00",
    b"\\u",
    b"\\t",
    b"\"",
    b"'",
    b"$",
    b"\xe4",
    b"\x80",
    b"\xa0",
    b"\xc3\xa4",
];

fn scrap(random: &mut fastrand::Rng, most: usize) -> Vec<u8> {
    let pieces = (0..random.usize(..=most)).map(|_| PIECES[random.usize(..PIECES.len())]);
    pieces.flatten().copied().collect()
}

/// Files that set [`KEY`], with stray characters before it, in its value and after it.
fn files(count: usize, separators: &[&str]) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(7);
    let file = |_| {
        let comment = [b"#".to_vec(), scrap(&mut random, 3), b"\n".into()].concat();
        let separator = random.choice(separators).unwrap();
        let ending = random
            .choice(["", "\n", "\r\n", "\n\n", "\n# end\n"])
            .unwrap();
        let start = format!("security.protocol=SSL\n {KEY}{separator}");
        [comment, start.into(), scrap(&mut random, 5), ending.into()].concat()
    };
    (0..count).map(file).collect()
}

fn shown(file: &[u8]) -> String {
    file.escape_ascii().to_string()
}

#[tokio::test]
async fn javas_syntax_and_encoding_are_javas() {
    let mut files = files(4000, &["=", "=", ":", " ", " = ", "\\\n="]);
    let mut random = fastrand::Rng::with_seed(8);
    files.extend((0..4000).map(|_| scrap(&mut random, 12)));
    files.push(b"\xef\xbb\xbf# Notepad\r\nssl.key.password=a\r\n".into());
    let mut compared = 0;
    for (file, theirs) in files.iter().zip(java_reads(&files).await) {
        let ours = read(file, Some(Dialect::Java));
        let Some(mut theirs) = theirs else {
            assert!(ours.is_err(), "Java refuses {}", shown(file));
            continue;
        };
        let ours = ours.unwrap_or_else(|e| panic!("{}: {e}", shown(file)));
        // All of Kafka's other keys have a dot or are these two.
        theirs.retain(|key, _| {
            key == KEY || !(key.contains('.') || key == "acks" || key == "retries")
        });
        for (key, value) in theirs
            .iter()
            .filter(|(key, _)| !key.is_empty() && !key.ends_with("¿#"))
        {
            assert_eq!(
                ours.get(key),
                Some(value.as_str()),
                "{key:?} in {}",
                shown(file)
            );
            compared += 1;
        }
        assert_eq!(
            ours.get(KEY).is_some(),
            theirs.contains_key(KEY),
            "{}",
            shown(file)
        );
    }
    assert!(compared > 5000, "{compared}");
}

#[tokio::test]
async fn a_login_is_read_as_java_reads_it() {
    const PIECES: &[&str] = &[
        "a", "7", "1", "b", "v", "n", " ", ";", "=", "/", "#", "$", "'", "\"", r"\\", r"\\",
        r"\u00e4",
    ];
    let mut random = fastrand::Rng::with_seed(9);
    let file = |_| {
        let password: String = (0..random.usize(1..6))
            .map(|_| *random.choice(PIECES).unwrap())
            .collect();
        let quote = random.choice(["\"", "\"", "'", ""]).unwrap();
        Vec::from(format!(
            "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=\
             org.apache.kafka.common.security.plain.PlainLoginModule required username=\"u\" password={quote}{password}{quote};"
        ))
    };
    let files: Vec<_> = (0..3000).map(file).collect();
    let mut same = 0;
    for (file, theirs) in files.iter().zip(java_reads(&files).await) {
        let Some(theirs) = theirs else { continue };
        for dialect in [Some(Dialect::Java), None] {
            match effective(&read(file, dialect).unwrap()) {
                Ok(ours) => {
                    assert_eq!(
                        ours["sasl.password"],
                        theirs["sasl.password"],
                        "{}",
                        shown(file)
                    );
                    same += 1;
                }
                Err(e) => assert!(e.to_string().contains("sasl.jaas.config"), "{e}"),
            }
        }
    }
    assert!(same > 2000, "{same}");
}

/// The value that a client would use, or the error.
fn used(properties: handover::Result<Properties>) -> Result<String, String> {
    let settings = properties.and_then(|properties| effective(&properties));
    settings
        .map(|settings| settings[KEY].clone())
        .map_err(|e| e.to_string())
}

#[tokio::test]
async fn kcats_syntax_is_kcats_and_no_dialect_never_guesses_between_the_two() {
    let files = files(500, &["="]);
    let (mut same, mut differing) = (0, 0);
    for (file, in_java) in files.iter().zip(java_reads(&files).await) {
        let Some(in_kcat) = kcat_reads(file) else {
            continue;
        };
        let in_kcat = in_kcat.get(KEY).cloned().unwrap_or_default();
        match used(read(file, Some(Dialect::Librdkafka))) {
            Ok(ours) => {
                assert_eq!(ours, in_kcat, "{}", shown(file));
                same += 1;
            }
            Err(error) => assert!(error.contains(KEY), "{}: {error}", shown(file)),
        }
        let in_java = in_java.map(|values| values.get(KEY).cloned().unwrap_or_default());
        // A lone carriage return ends a line, as it does for Java. No editor mixes that with others.
        if (file.split(|byte| *byte == b'\r').skip(1)).any(|rest| !rest.starts_with(b"\n")) {
            continue;
        }
        match used(read(file, None)) {
            Ok(ours) => {
                assert_eq!(ours, in_kcat, "{}", shown(file));
                assert_eq!(Some(ours), in_java, "{}", shown(file));
            }
            Err(error) => {
                assert!(
                    error.contains(KEY) && error.contains("dialect"),
                    "{}: {error}",
                    shown(file)
                );
                differing += 1;
            }
        }
    }
    assert!(same > 150 && differing > 50, "{same} {differing}");
}

#[test]
fn kcats_form_of_a_login_has_no_escapes() {
    let file = br#"security.protocol=SASL_SSL
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username\="CORP\tom" password\="a\\b";"#;
    let ours = effective(&read(file, Some(Dialect::Librdkafka)).unwrap()).unwrap();
    let theirs = kcat_reads(file).unwrap();
    for key in ["sasl.username", "sasl.password"] {
        assert_eq!(ours[key], theirs[key]);
    }
}

#[test]
fn the_fuzz_target_holds_for_these_files() {
    for file in files(500, &["=", ":", " "]) {
        handover::unstable::properties::properties(&file);
    }
}
