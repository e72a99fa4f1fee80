//! Fuzz targets for what a broker sends: frames, replies and record batches. Each panics on a fault.

use bytes::{BufMut, Bytes};

use super::record::{Decoder, Encoder, repair_checksums};
use crate::protocol::wire::guard::{self, sample};
use crate::protocol::wire::{AnyApi, Versions, frame as framing, negotiable};
use crate::{Batch, Compression, Header, Isolation};

const MAX_ELEMENTS: usize = 2_000;
const MAX_DECOMPRESSED: usize = 1 << 20;
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// Takes an API key and a version from the front of `data`.
fn select(data: &mut &[u8]) -> Option<(&'static AnyApi, i16)> {
    let wanted = (i16::from(byte(data)), i16::from(byte(data)));
    negotiable().find(|(api, version)| (api.key as i16, *version) == wanted)
}

/// Zero once the input has run out.
fn byte(data: &mut &[u8]) -> u8 {
    data.split_off_first().copied().unwrap_or(0)
}

/// An API key, a version, then a whole reply frame with correlation id 1.
pub fn frame(mut data: &[u8]) {
    let Some((api, version)) = select(&mut data) else {
        return;
    };
    if let Some((prefix, rest)) = data.split_first_chunk()
        && let Ok(len) = framing::reply_len(*prefix, 1, 1 << 16)
    {
        assert!(len < 1 << 16);
        let rest = Bytes::copy_from_slice(&rest[..len.min(rest.len())]);
        let Ok(body) = framing::reply_body(api.key, version, rest) else {
            return;
        };
        type Handshake = kafka_protocol::messages::ApiVersionsRequest;
        if api.key == <Handshake as crate::protocol::wire::Api>::API
            && let Ok(offer) =
                crate::protocol::wire::decode::<Handshake>(body.clone(), version, MAX_ELEMENTS)
            && let Ok(picked) = Versions::new(&offer).pick::<Handshake>(3)
        {
            assert!((0..=3).contains(&picked));
        }
        drop((api.decode)(body, version, MAX_ELEMENTS));
    }
}

/// An API key, a version and a mode. What follows is a reply body, or else a seed for a well-formed
/// body and edits to it, so that every version is reached without a corpus entry of its own.
pub fn reply(mut data: &[u8]) {
    let Some((api, version)) = select(&mut data) else {
        return;
    };
    let body = if byte(&mut data).is_multiple_of(2) {
        data.to_vec()
    } else {
        let mut body = sample::body(api.key, version, byte(&mut data).into());
        while !data.is_empty() {
            let at = usize::from(u16::from_le_bytes([byte(&mut data), byte(&mut data)]));
            let (at, sizes) = (at % (body.len() + 1), usize::from(byte(&mut data)));
            let inserted = data.split_off(..(sizes % 8).min(data.len()));
            let removed = at..body.len().min(at + sizes / 32);
            body.splice(removed, inserted.unwrap_or_default().iter().copied());
        }
        body
    };
    let check = |body| guard::check(api.key, version, body, MAX_ELEMENTS);
    if check(&body).is_ok()
        && let Some(unread) = (api.unread)(body.clone().into(), version)
    {
        // Both stopped at the same byte, so the guard saw every count that the decoder did.
        let end = body.len() - unread;
        assert!(check(&body[..end]).is_ok() && check(&body[..end - 1]).is_err());
    }
}

/// A mode, a start offset and a count. Modes 0 to 4 name a codec, and the rest of the input becomes the
/// records of one batch. In other modes it is a partition's bytes. Checksums are made right.
pub fn batch(mut data: &[u8]) {
    let (mode, start, count) = (byte(&mut data), byte(&mut data), byte(&mut data));
    let mut wire = Vec::new();
    if usize::from(mode) < CODECS.len() {
        wire.put_i64(0);
        wire.put_u32(49 + data.len() as u32);
        wire.extend([0, 0, 0, 0, 2, 0, 0, 0, 0, 0, mode, 0, 0, 0, 0xff]);
        wire.put_bytes(0, 30);
        wire.put_u32(count.into());
    }
    wire.extend(data);
    repair_checksums(&mut wire);

    let isolation = [Isolation::ReadCommitted, Isolation::ReadUncommitted][usize::from(mode / 128)];
    let aborted = vec![(count.into(), 3), (0, start.into())];
    let mut position = i64::from(start);
    let each = |batch: Batch| {
        assert_eq!(batch.iter().count(), batch.len());
        assert!(batch.len() > 0);
        for record in &batch {
            assert!((position..batch.next_offset()).contains(&record.offset()));
            assert!(record.timestamp() <= batch.max_timestamp());
            assert_eq!(record.headers().count(), record.headers().len());
            assert_eq!(batch.own(record).value(), record.value());
            position = record.offset() + 1;
        }
    };
    let range = i64::from(start)..i64::MAX;
    let mut decoder = Decoder::new(isolation, MAX_DECOMPRESSED);
    if let Ok(end) = decoder.decode(wire.into(), aborted, range, each) {
        assert!(end >= position);
    }
}

/// Builds batches from the input with one codec, and expects the same records back.
pub fn round_trip(mut data: &[u8]) {
    let codec = CODECS[usize::from(byte(&mut data)) % CODECS.len()];
    let mut encoder = Encoder::new(codec).expect("default levels exist");
    let (mut wire, mut sent, mut base, mut batches) = (Vec::new(), Vec::new(), 0, 0);
    // Repetition lets a short input span several of a codec's blocks.
    let mut long_values = 2;
    while !data.is_empty() {
        let shape = byte(&mut data);
        let mut timestamp = [0; 8];
        timestamp[..usize::from(shape & 7) + 1].fill_with(|| byte(&mut data));
        let timestamp = i64::from_le_bytes(timestamp);
        let key = field(&mut data);
        let mut repeats = 1;
        if shape >= 0xf8 && long_values > 0 {
            (repeats, long_values) = (3 * usize::from(byte(&mut data)), long_values - 1);
        }
        let value = field(&mut data).map(|value| value.repeat(repeats));
        let headers = (0..shape >> 3 & 3).map(|_| {
            let name = str::from_utf8(field(&mut data).unwrap_or_default()).unwrap_or("é");
            field(&mut data).map_or(Header::null(name), |value| Header::new(name, value))
        });
        let headers: Vec<_> = headers.collect();
        encoder.append(timestamp, key, value.as_deref(), &headers);
        sent.push((timestamp, key, value, headers));
        if data.is_empty() || (shape & 0x20 != 0 && batches < 3) {
            encoder.finish(base, &mut wire);
            (base, batches) = (sent.len() as i64, batches + 1);
        }
    }

    let mut sent = (0..).zip(sent);
    let each = |batch: Batch| {
        for record in &batch {
            let (offset, (timestamp, key, value, headers)) = sent.next().expect("no extra record");
            assert_eq!((record.offset(), record.timestamp()), (offset, timestamp));
            assert_eq!((record.key(), record.value()), (key, value.as_deref()));
            assert!(record.headers().eq(headers));
        }
    };
    let mut decoder = Decoder::new(Isolation::ReadCommitted, MAX_DECOMPRESSED);
    let end = decoder.decode(wire.into(), Vec::new(), 0..i64::MAX, each);
    assert_eq!(end.expect("our own batches decode"), base);
    assert!(sent.next().is_none());
}

/// Null, or up to 254 bytes.
fn field<'a>(data: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = usize::from(byte(data)).checked_sub(1)?;
    data.split_off(..len.min(data.len()))
}
