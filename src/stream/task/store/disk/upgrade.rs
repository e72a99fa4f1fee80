//! Moves a store out of the redb file in which the first release kept it.

use std::fs;
use std::panic::catch_unwind;
use std::path::Path;
use std::sync::Arc;

use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use super::tables::{FOLDER, Tables, blame_io, damaged};
use crate::base::error::{Error, ErrorKind, Result};
use crate::stream::task::store::keeper::Keeper;

const FILE: &str = "store.redb";
const DATA: TableDefinition<&[u8], &[u8]> = TableDefinition::new("data");
const META: TableDefinition<&str, &[u8]> = TableDefinition::new("meta");
const CACHE_BYTES: usize = 2 << 20;

/// The file goes last, so an upgrade that was cut short begins again.
pub(super) fn upgrade(directory: &Path, keeper: &Arc<Keeper>) -> Result<()> {
    let (file, folder) = (directory.join(FILE), directory.join(FOLDER));
    if !file.exists() {
        return Ok(());
    }
    // redb can panic on a damaged file.
    let opened = catch_unwind(|| open(&file)).map_err(|_| damaged(&file, "it cannot be parsed"))?;
    let database = opened.map_err(|cause| blame(&file, cause))?;
    if folder.exists() {
        fs::remove_dir_all(&folder).map_err(|cause| blame_io(&folder, &cause))?;
    }
    let tables = Tables::open(directory, keeper)?;
    copy(&database, &tables, &file).map_err(|cause| blame(&file, cause))??;
    drop(database);
    fs::remove_file(&file).map_err(|cause| blame_io(&file, &cause))
}

fn open(file: &Path) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    let mut database = builder.set_cache_size(CACHE_BYTES).create(file)?;
    // Its reads verify no checksums, so damage would be copied as state.
    database.check_integrity()?;
    Ok(database)
}

fn copy(database: &Database, tables: &Tables, file: &Path) -> Result<Result<()>, redb::Error> {
    let transaction = database.begin_read()?;
    let (data, meta) = (transaction.open_table(DATA)?, transaction.open_table(META)?);
    // A store with no checkpoint has never been written to.
    let Some(checkpoint) = meta.get("checkpoint")? else {
        return Ok(Ok(()));
    };
    let mut entries = data.iter()?;
    Ok(tables.add(checkpoint.value(), |run| {
        entries.try_for_each(|entry| {
            let (key, value) = entry.map_err(|cause| blame(file, cause.into()))?;
            run.push(key.value(), Some(value.value()))
        })
    }))
}

fn blame(file: &Path, cause: redb::Error) -> Error {
    match cause {
        redb::Error::Io(cause) => blame_io(file, &cause),
        redb::Error::DatabaseAlreadyOpen => Error::new(
            ErrorKind::Storage,
            format!("{} is open in another process", file.display()),
        ),
        cause => damaged(file, cause),
    }
}
