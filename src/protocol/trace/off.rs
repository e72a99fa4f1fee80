//! Stands in for OpenTelemetry's current context in a build without it.

use super::Trace;

pub(crate) struct Entered;

#[inline(always)]
pub(crate) fn current() -> Option<Vec<u8>> {
    None
}

#[inline(always)]
pub(crate) fn enter(_: Trace<'_>) -> Entered {
    Entered
}

#[inline(always)]
pub(crate) fn within<F: Future>(_: Trace<'_>, future: F) -> F {
    future
}
