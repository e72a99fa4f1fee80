//! MIT's formats for keytabs and ticket caches, which Heimdal, Java and `ktpass` write too. No I/O.

use std::time::{Duration, SystemTime};

use bytes::Buf;

use super::ticket::{Key, Principal, Ticket};

pub(super) struct KeytabEntry {
    pub principal: Principal,
    pub version: u32,
    pub key: Key,
}

/// `None` if it is damaged, or is not a keytab of version 2.
pub(super) fn keytab(bytes: &[u8]) -> Option<Vec<KeytabEntry>> {
    let (mut rest, mut entries) = (bytes.strip_prefix(&[5, 2])?, Vec::new());
    while !rest.is_empty() {
        // A negative size is that of a hole, and zero is room that has not been used.
        let size = rest.try_get_i32().ok()?;
        let entry = &mut rest.split_off(..size.unsigned_abs() as usize)?;
        match size {
            0 => break,
            ..0 => continue,
            _ => {}
        }
        let count = entry.try_get_u16().ok()?;
        let principal = principal(entry, count.into(), short)?;
        // The name's type and the entry's time.
        entry.split_off(..8)?;
        let low_version = entry.try_get_u8().ok()?;
        let (kind, bytes) = (entry.try_get_u16().ok()?, short(entry)?.to_vec());
        let version = entry.try_get_u32().ok().filter(|version| *version != 0);
        entries.push(KeytabEntry {
            principal,
            version: version.unwrap_or(low_version.into()),
            key: Key { kind, bytes },
        });
    }
    Some(entries)
}

/// The owner's latest ticket-granting ticket in a cache of version 3 or 4.
pub(super) fn cache(bytes: &[u8]) -> Option<Ticket> {
    let (&[5, version @ (3 | 4)], mut rest) = bytes.split_first_chunk()? else {
        return None;
    };
    if version == 4 {
        short(&mut rest)?;
    }
    let owner = cached_principal(&mut rest)?;
    let granting = Principal::granting(&owner.realm, &owner.realm);
    // Another program may be in the middle of appending one.
    std::iter::from_fn(|| cached_ticket(&mut rest, version))
        .filter(|ticket| ticket.client == owner && ticket.server == granting)
        .max_by_key(|ticket| ticket.expires)
}

fn cached_ticket(rest: &mut &[u8], version: u8) -> Option<Ticket> {
    let (client, server) = (cached_principal(rest)?, cached_principal(rest)?);
    // Version 3 has the key's type twice.
    rest.split_off(..if version == 3 { 2 } else { 0 })?;
    let (kind, key) = (rest.try_get_u16().ok()?, long(rest)?.to_vec());
    let mut time =
        || Some(SystemTime::UNIX_EPOCH + Duration::from_secs(rest.try_get_u32().ok()?.into()));
    let [_, _, expires, renewable_until] = [time()?, time()?, time()?, time()?];
    // Flags, and then the lists of addresses and of authorisation data.
    rest.split_off(..5)?;
    for _ in 0..2 {
        for _ in 0..rest.try_get_u32().ok()? {
            rest.split_off(..2).and_then(|_| long(rest))?;
        }
    }
    let (bytes, _second) = (long(rest)?.to_vec(), long(rest)?);
    Some(Ticket {
        client,
        server,
        bytes,
        key: Key { kind, bytes: key },
        expires,
        renewable_until,
    })
}

fn cached_principal(rest: &mut &[u8]) -> Option<Principal> {
    let (_kind, count) = (rest.try_get_u32().ok()?, rest.try_get_u32().ok()?);
    principal(rest, count, long)
}

fn principal<'a>(
    rest: &mut &'a [u8],
    count: u32,
    field: fn(&mut &'a [u8]) -> Option<&'a [u8]>,
) -> Option<Principal> {
    let mut text = || Some(String::from_utf8_lossy(field(rest)?).into_owned());
    let realm = text()?;
    let parts = (0..count).map(|_| text()).collect::<Option<_>>()?;
    Some(Principal { parts, realm })
}

fn short<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u16().ok()?;
    rest.split_off(..length.into())
}

fn long<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}
