//! The fuzz target for a disk store's files.

use std::fs;
use std::ops::Bound::Unbounded;
use std::path::Path;

use crate::base::error::ErrorKind;
use crate::stream::task::{MemoryBudget, OnDisk};

macro_rules! golden {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../stream/task/store/disk/golden/", $name)) as &[u8])),*]
    };
}

const FILES: [(&str, &[u8]); 5] = golden!(
    "tables-1/current",
    "tables-1/v3",
    "tables-1/tables/0",
    "tables-1/tables/1",
    "tables-1/tables/2"
);

/// Damages a copy of the golden store in the empty `directory`, and requires the right answers or
/// `Corrupt`. Each four bytes name a file, a place from its end, and a byte to put there. With the first
/// bit set they cut the file there instead.
pub fn damaged(data: &[u8], directory: &Path) {
    let mut files = FILES.map(|(name, bytes)| (name, bytes.to_vec()));
    for &[file, high, low, byte] in data.as_chunks().0 {
        let bytes = &mut files[usize::from(file & 0x7f) % FILES.len()].1;
        let back = usize::from(u16::from_be_bytes([high, low])) % bytes.len().max(1);
        match (bytes.len().checked_sub(back + 1), file >> 7) {
            (Some(at), 0) => bytes[at] = byte,
            (at, _) => bytes.truncate(at.unwrap_or(0)),
        }
    }
    fs::create_dir_all(directory.join("tables-1/tables")).unwrap();
    for (name, bytes) in &files {
        fs::write(directory.join(name), bytes).unwrap();
    }
    let long = [b'l'; (16 << 10) + 1];
    let entries = [
        (&b"a"[..], "new"),
        (b"first", ""),
        (&long, "long"),
        (b"second", ""),
    ];
    let opened = OnDisk::new().open_in(directory, &MemoryBudget::default());
    let read = opened.and_then(|store| {
        assert_eq!(store.checkpoint()?, Some("third".into()));
        assert_eq!(store.get(b"b")?, None);
        for (key, value) in entries {
            assert_eq!(store.get(key)?, Some(value.into()));
        }
        let found = store.scan(Unbounded, Unbounded, usize::MAX)?;
        assert!(found == entries.map(|(key, value)| (key.into(), value.into())));
        Ok(())
    });
    if let Err(error) = read {
        assert_eq!(error.kind(), ErrorKind::Corrupt, "{error}");
        assert!(data.len() >= 4, "the store was whole: {error}");
    }
}
