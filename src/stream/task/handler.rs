//! What the runner gives a task's units to: the application's processor, or a typed job.

use std::pin::Pin;

use super::context::Context;
use super::inputs::Unit;
use crate::base::error::Result;

/// Gives the number of the unit's records that are done.
pub(crate) type Handling<'a> = Pin<Box<dyn Future<Output = Result<usize>> + Send + 'a>>;

/// Makes a task's handler, each time that task starts or starts again.
pub(crate) type Factory = Box<dyn FnMut(i32) -> Box<dyn Handler> + Send>;

pub(crate) trait Handler: Send {
    /// Handles one record at least, and stops between two when the unit has had its share.
    fn handle<'a>(&'a mut self, unit: &'a Unit, context: &'a mut Context) -> Handling<'a>;

    /// All its work so far is committed.
    fn committed(&mut self) {}
}
