//! What tests and fuzzers need of the logins and the registry's formats.

/// MSK's payload and token, for a key's id, secret and session token, at a time like `20260102T030405Z`.
#[cfg(feature = "aws-msk-iam")]
pub fn sign_for_msk(
    keys: (&str, &str, Option<&str>),
    region: &str,
    host: &str,
    time: &str,
) -> [String; 2] {
    crate::client::sasl::sign_for_msk(keys, region, host, time).expect("a time")
}

/// Reads the input as a keytab, a ticket cache, `krb5.conf`, and a reply of a KDC and of a broker.
#[cfg(feature = "kerberos")]
pub fn kerberos(data: &[u8]) {
    crate::client::sasl::parse_kerberos(data);
}

/// Reads a writer's schema, a reader's schema and a datum, with a line feed after each schema.
#[cfg(feature = "avro")]
pub fn avro(data: &[u8]) {
    let mut parts = data.splitn(3, |byte| *byte == b'\n');
    let mut part = || parts.next().unwrap_or_default();
    let schemas = [part(), part()].map(|text| str::from_utf8(text).unwrap_or_default());
    crate::registry::exercise_avro(schemas, part());
}

/// Reads a Protobuf schema up to a zero byte, and then a record that is framed for a registry. Also reads
/// the input as a service's URL and as a bootstrap list.
#[cfg(feature = "protobuf")]
pub fn registry(data: &[u8]) {
    use crate::client::net::Address;
    use crate::client::services::Url;

    let schema = data.split(|byte| *byte == 0).next().unwrap_or_default();
    let text = String::from_utf8_lossy(schema);
    crate::registry::exercise_protobuf(&text, &data[schema.len()..]);

    const SECRET: &str = "hunter2";
    if let Ok(url) = Url::parse(&format!("https://user:{SECRET}{text}"), "the setting") {
        assert!(!url.to_string().contains(SECRET) || text.contains(SECRET));
    }
    for address in Address::parse_list(&text).unwrap_or_default() {
        assert_eq!(
            Address::parse_list(&address.to_string()).ok(),
            Some(vec![address])
        );
    }
}
