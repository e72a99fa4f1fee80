//! The two checks that the tree leaves out when it opens its files.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use lsm_tree::{Error, Result};

/// A table ends with this tag, 18 more bytes, and the place and length of its list of sections.
const TRAILER_TAG: &[u8] = b"SFA!";
const TRAILER_BYTES: usize = 38;
const MOST_SECTIONS: u32 = 64;

pub(super) fn vet(folder: &Path) -> Result<()> {
    check_manifest(folder)?;
    fs::read_dir(folder.join("tables"))?.try_for_each(|table| check_sections(&table?.path()))
}

/// The tree notes the checksum of its list of tables, and does not look at it. A wrong number in that
/// list would bring old values back.
fn check_manifest(folder: &Path) -> Result<()> {
    let mut current = File::open(folder.join("current"))?;
    let number = u64::from_le_bytes(read(&mut current)?);
    let manifest = fs::read(folder.join(format!("v{number}")))?;
    match xxhash_rust::xxh3::xxh3_128(&manifest) == u128::from_le_bytes(read(&mut current)?) {
        true => Ok(()),
        false => Err(Error::Unrecoverable),
    }
}

/// It reserves room for as many sections as a table claims, which can abort the process. A table
/// with no trailer is its own to refuse, or to remove as the leftover of a crash.
fn check_sections(table: &Path) -> Result<()> {
    let mut file = File::open(table)?;
    let Some(start) = file.metadata()?.len().checked_sub(TRAILER_BYTES as u64) else {
        return Ok(());
    };
    file.seek(SeekFrom::Start(start))?;
    if !read::<22>(&mut file)?.starts_with(TRAILER_TAG) {
        return Ok(());
    }
    let list = u64::from_le_bytes(read(&mut file)?);
    // The count follows a tag of four bytes.
    file.seek(SeekFrom::Start(list.saturating_add(4)))?;
    match u32::from_le_bytes(read(&mut file)?) {
        ..=MOST_SECTIONS => Ok(()),
        _ => Err(Error::Unrecoverable),
    }
}

fn read<const N: usize>(file: &mut File) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}
