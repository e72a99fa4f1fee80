//! What one writer of a starting sink has to clear up. No I/O.
//!
//! Of N writers, each answers for the earlier ones whose index is its own modulo N. So every id has
//! one heir at any parallelism, and the writers need not wait for each other.

use std::collections::BTreeSet;

use crate::actors::produce::prepared::{Prepared, Seat, Writer};
use crate::actors::produce::roster::Roster;
use crate::base::error::{Error, Result};

pub(super) struct Share<'a> {
    writer: &'a Writer,
    /// The tokens that this writer commits.
    pub tokens: Vec<&'a Prepared>,
}

impl<'a> Share<'a> {
    /// A token that is missing would have its transactions aborted, so all must be there.
    pub fn new(writer: &'a Writer, checkpoint: Option<&'a [Prepared]>) -> Result<Self> {
        let sink = &writer.sink;
        let refuse = |why: String| Err(Error::usage(format!("cannot restore `{sink}`: {why}")));
        let tokens = checkpoint.unwrap_or_default();
        if let Some(other) = tokens.iter().find(|token| token.writer.sink != *sink) {
            let other = &other.writer.sink;
            return refuse(format!("a token is of sink `{other}`; keep that name"));
        }
        let mut found = Vec::from_iter(tokens.iter().map(|t| (t.writer.index, t.writer.count)));
        found.sort_unstable();
        let count = found.first().map_or(1, |(_, count)| *count);
        if checkpoint.is_some() && !found.iter().copied().eq((0..count).map(|i| (i, count))) {
            let found = Vec::from_iter(found.iter().map(|(i, count)| format!("{i} of {count}")));
            return refuse(format!(
                "the tokens are of writers [{}]; give each writer the whole checkpoint, which has \
                 one token of every writer that took it",
                found.join(", "),
            ));
        }
        let own = tokens.iter().filter(|t| is_heir(writer, t.writer.index));
        let tokens = own.collect();
        Ok(Self { writer, tokens })
    }

    /// The ids to write under, given those that the checkpoint's committed transactions keep.
    pub fn free(&self, max_pending: usize, kept: &BTreeSet<Seat>) -> BTreeSet<Seat> {
        let own_kept = kept.iter().filter(|s| s.writer == self.writer.index);
        let seats = (0..).map(|slot| self.writer.seat(slot));
        let needed = Roster::free_needed(max_pending, own_kept.count());
        let free = seats.filter(|seat| !kept.contains(seat));
        free.take(needed).collect()
    }

    /// The ids to fence: those with a transaction `open`, and those under which a writer of the
    /// checkpoint could still begin one, if it is alive after all.
    pub fn stale(
        &self,
        max_pending: usize,
        kept: &BTreeSet<Seat>,
        open: &[String],
    ) -> BTreeSet<Seat> {
        let slots = (0..).take(Roster::free_needed(max_pending, 0));
        let idle = (self.tokens.iter()).flat_map(|t| slots.clone().map(|slot| t.writer.seat(slot)));
        let open = (open.iter()).filter_map(|id| Seat::parse(&self.writer.sink, id));
        let open = open.filter(|seat| is_heir(self.writer, seat.writer));
        idle.chain(open).filter(|s| !kept.contains(s)).collect()
    }
}

fn is_heir(writer: &Writer, earlier: u32) -> bool {
    earlier % writer.count == writer.index
}
