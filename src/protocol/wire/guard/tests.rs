use super::sample::body;
use super::*;
use crate::protocol::wire::negotiable;

const LIMIT: usize = 10_000;

fn refusal(key: ApiKey, version: i16, body: &[u8]) -> ErrorKind {
    check(key, version, body, LIMIT).unwrap_err().kind()
}

#[test]
fn guard_and_decoder_read_the_same_bytes_at_every_version() {
    for (api, version) in negotiable() {
        let key = api.key;
        for seed in 0..30 {
            let body = body(key, version, seed);
            let case = format!("{key:?} v{version}, seed {seed}");
            (api.decode)(body.clone().into(), version, LIMIT).expect(&case);
            assert_eq!(
                (api.unread)(body.clone().into(), version),
                Some(0),
                "{case}"
            );
            let cut = refusal(key, version, &body[..body.len() - 1]);
            assert_eq!(cut, ErrorKind::Protocol, "{case}");
        }
    }
}

// A count that slipped through would abort this process.
#[test]
fn a_huge_count_at_any_position_never_reaches_the_decoder() {
    let mut refused = 0;
    for (api, version) in negotiable() {
        let key = api.key;
        let sound = (0..4).map(|seed| body(key, version, seed));
        let sound = sound.max_by_key(Vec::len).unwrap();
        for at in 0..sound.len() {
            for count in [
                &[0x7f, 0xff, 0xff, 0xff][..],
                &[0xff, 0xff, 0xff, 0xff, 0x0f],
            ] {
                let body = [&sound[..at], count, &sound[at..]].concat();
                refused += usize::from((api.decode)(body.into(), version, LIMIT).is_err());
            }
        }
    }
    assert!(refused > 10_000, "{refused}");
}

#[test]
fn an_array_inside_a_known_tag_is_checked_whatever_size_the_tag_claims() {
    let start = [0, 0, 1, 0, 0, 0, 0];
    let huge = [&start[..], &[1, 0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f]].concat();
    let error = check(ApiKey::ApiVersions, 3, &huge, LIMIT).unwrap_err();
    assert!(error.to_string().contains("supported_features"), "{error}");
    let wrong_size = [&start[..], &[1, 0, 2, 1, 0]].concat();
    assert_eq!(
        refusal(ApiKey::ApiVersions, 3, &wrong_size),
        ErrorKind::Protocol
    );
}

#[test]
fn a_flood_of_unknown_tags_is_over_the_limit() {
    let flood = [&[0, 0, 0, 0, 0, 0, 0x80, 0x20][..], &[9, 0].repeat(4096)].concat();
    assert_eq!(refusal(ApiKey::Heartbeat, 4, &flood), ErrorKind::TooLarge);
    check(ApiKey::Heartbeat, 4, &flood, 4096 * UNKNOWN_TAG_COST).unwrap();
}

#[test]
fn the_element_limit_is_exact_and_names_its_setting() {
    let three_mechanisms = [0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, 0];
    check(ApiKey::SaslHandshake, 1, &three_mechanisms, 3).unwrap();
    let error = check(ApiKey::SaslHandshake, 1, &three_mechanisms, 2).unwrap_err();
    assert!(error.to_string().contains("max_reply_elements"), "{error}");
}

#[test]
fn an_api_or_version_without_a_schema_is_refused() {
    assert_eq!(refusal(ApiKey::Vote, 0, &[0; 64]), ErrorKind::Unsupported);
    assert_eq!(refusal(ApiKey::Fetch, 99, &[0; 64]), ErrorKind::Unsupported);
}
