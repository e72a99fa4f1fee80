//! The operators of stateful steps. They work on bytes; `docs/formats.md` has their stores' layouts.

mod deduplicate;
mod fold;
mod joins;
mod sessions;
mod tables;
mod windows;

pub(super) use deduplicate::Deduplication;
pub(super) use fold::Fold;
pub(super) use joins::{AsOfJoin, IntervalJoin, Optional, TableJoin, WindowJoin};
pub(super) use sessions::{Sessions, open_session};
pub(super) use tables::{Rows, Running};
pub(super) use windows::{Grid, Span, WindowFold, open_windows};
