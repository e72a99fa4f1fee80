//! The length prefix and header around each message.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;

use crate::base::error::{Error, ErrorKind, Result};

/// A reply's length and correlation id: enough to refuse it before allocating for it.
pub(crate) const REPLY_PREFIX: usize = 8;

/// Everything in a request frame that comes before the body.
pub(crate) fn request_head(
    api: ApiKey,
    version: i16,
    correlation: i32,
    client_id: &str,
    body_len: usize,
) -> Bytes {
    let client_id = &client_id[..client_id.floor_char_boundary(i16::MAX as usize)];
    let flexible = api.request_header_version(version) >= 2;
    let header_len = 10 + client_id.len() + usize::from(flexible);
    let mut head = BytesMut::with_capacity(4 + header_len);
    head.put_u32((header_len + body_len) as u32);
    head.put_i16(api as i16);
    head.put_i16(version);
    head.put_i32(correlation);
    head.put_i16(client_id.len() as i16);
    head.put_slice(client_id.as_bytes());
    if flexible {
        head.put_u8(0);
    }
    head.freeze()
}

/// Checks the start of a reply, and gives the length of what follows it.
pub(crate) fn reply_len(
    prefix: [u8; REPLY_PREFIX],
    expected: i32,
    max_frame: usize,
) -> Result<usize> {
    let mut fields = &prefix[..];
    let (len, correlation) = (fields.get_u32() as usize, fields.get_i32());
    if correlation != expected || len < 4 {
        return Err(match prefix {
            [0x15 | 0x16, 3, ..] => Error::new(
                ErrorKind::Tls,
                "the port speaks TLS and this client sent plaintext; set security.protocol to SSL or SASL_SSL",
            ),
            _ => Error::new(
                ErrorKind::Protocol,
                format!(
                    "the reply starts with \"{}\", which answers no request; check that this is a Kafka port",
                    prefix.escape_ascii()
                ),
            ),
        });
    }
    if len > max_frame {
        return Err(Error::new(
            ErrorKind::TooLarge,
            format!(
                "a reply of {len} bytes is over the limit of {max_frame}; raise max_reply_bytes (receive.message.max.bytes)"
            ),
        ));
    }
    Ok(len - 4)
}

/// Skips the header's tagged fields in what follows a reply's prefix.
pub(crate) fn reply_body(api: ApiKey, version: i16, mut rest: Bytes) -> Result<Bytes> {
    if api.response_header_version(version) >= 1 {
        skip_tags(&mut rest).ok_or_else(|| {
            Error::new(
                ErrorKind::Protocol,
                format!("malformed header on a {api:?} reply"),
            )
        })?;
    }
    Ok(rest)
}

fn skip_tags(rest: &mut Bytes) -> Option<()> {
    for _ in 0..varint(rest)? {
        varint(rest)?;
        let len = varint(rest)? as usize;
        (len <= rest.len()).then(|| rest.advance(len))?;
    }
    Some(())
}

fn varint(rest: &mut Bytes) -> Option<u32> {
    let mut value = 0;
    for shift in (0..35).step_by(7) {
        let byte = rest.try_get_u8().ok()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tls_alert_is_named_rather_than_read_as_a_length() {
        let error = reply_len([0x15, 3, 3, 0, 2, 2, 0x50, 0], 1, usize::MAX).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Tls);
    }

    #[test]
    fn another_protocol_is_quoted() {
        let error = reply_len(*b"HTTP/1.1", 1, usize::MAX).unwrap_err();
        assert!(error.to_string().contains("HTTP/1.1"), "{error}");
    }

    #[test]
    fn a_frame_over_the_cap_is_refused_by_name() {
        assert_eq!(reply_len([0, 0, 1, 0, 0, 0, 0, 7], 7, 256).unwrap(), 252);
        assert_eq!(
            reply_len([0, 0, 1, 1, 0, 0, 0, 7], 7, 256)
                .unwrap_err()
                .kind(),
            ErrorKind::TooLarge
        );
    }

    #[test]
    fn header_tags_are_skipped_and_bounded() {
        let body = |bytes| reply_body(ApiKey::Metadata, 12, Bytes::from_static(bytes));
        assert_eq!(body(&[1, 5, 2, 9, 9, 42]).unwrap(), &[42][..]);
        assert!(body(&[0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0]).is_err());
        assert!(body(&[1, 5, 9, 0]).is_err());
    }
}
