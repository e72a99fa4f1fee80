//! Steps that keep one row for each key. What they pass on is an option: the row, or a tombstone.

use std::sync::Arc;

use super::fold::Fold;
use crate::base::error::Result;
use crate::stream::job::data::{option_bytes, option_content};
use crate::stream::job::run::{Envelope, Flow, Operator, Outlet, Site, data_key};

/// Applies changes as they are.
pub(crate) struct Rows(pub Arc<Outlet<()>>);

/// False for a tombstone that had nothing to delete.
pub(super) fn apply_change(at: &mut Site<'_, '_>, change: &Envelope<'_>) -> Result<bool> {
    let ((mut store, _), key) = (at.state()?, data_key(change.key));
    match option_content(change.value) {
        Some(row) => store.put(key, row),
        None if store.get(&key)?.is_some() => store.delete(key),
        None => return Ok(false),
    }
    Ok(true)
}

impl Operator for Rows {
    fn record(&self, at: &mut Site<'_, '_>, _: usize, change: &Envelope<'_>, _: &[u8]) -> Flow {
        if apply_change(at, change)? {
            self.0.push((), &at.pass(change, change.value), at.scope)?;
        }
        Ok(())
    }
}

/// Folds all of a key's values into its row.
pub(crate) struct Running(pub Fold, pub Arc<Outlet<()>>);

impl Operator for Running {
    fn record(&self, at: &mut Site<'_, '_>, _: usize, record: &Envelope<'_>, _: &[u8]) -> Flow {
        let ((mut store, _), key) = (at.state()?, data_key(record.key));
        let row = (self.0.apply)(store.get(&key)?.as_deref(), record)?;
        store.put(key, &row);
        Ok(self
            .1
            .push((), &at.pass(record, &option_bytes(Some(&row))), at.scope)?)
    }
}
