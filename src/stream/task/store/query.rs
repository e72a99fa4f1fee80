//! One read of a store that is on the shelf.

use super::changelog::{StoreSetup, Use};
use super::changes::Changes;
use super::slots::Moment;
use super::view::{Damage, Store};
use crate::base::error::{Error, Result};

impl StoreSetup {
    /// Reads what a task has committed to a store. `None` unless that is here. Blocks.
    pub fn read<T>(
        &self,
        task: i32,
        kind: usize,
        read: impl FnOnce(&Store<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some((shared, watermark)) = self.shelf.find(task, kind) else {
            return Ok(None);
        };
        let mut storage = shared.ok_or_else(|| {
            let name = &self.kinds[kind].name;
            Error::usage(format!(
                "the engine of store `{name}` takes no queries; implement `Storage::share` for it"
            ))
        })?;
        let time = Some(watermark);
        let outcome = read(&Store {
            storage: &mut *storage,
            changes: &mut Changes::default(),
            damage: &Damage::default(),
            lifetime: match self.kinds[kind].used {
                Use::Expiring(expiry) => Some(Moment { watermark, time }.lifetime(expiry)),
                Use::Plain | Use::Timers => None,
            },
        });
        // A store that has left meanwhile may have been closed under the read.
        self.shelf.find(task, kind).map(|_| outcome).transpose()
    }
}
