//! What the engine tells whoever takes part in its commits.

use crate::actors::fetch::Event;
use crate::base::error::Error;

/// What a [`Transformer`](crate::Transformer) has for the application next. One that keeps no state
/// between records needs only `Input(Event::Records(_))`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// An event of the input. `Revoking` and `Finished` come after a commit of everything before
    /// them has been tried, and `Lost` after a rewind.
    Input(Event),
    /// The next poll commits. Send anything that is buffered, and mark checkpoints. This comes every
    /// commit interval, with or without input, and sooner when a transaction is full.
    Committing,
    /// The output and the input offsets up to the last `Committing` are committed.
    Committed,
    /// The work since the last commit is abandoned for this reason, and the input is back at its
    /// committed offsets. Put any state back too. If [`Error::may_be_written`], the last commit may have
    /// gone through after all, and [`Transformer::committed`](crate::Transformer::committed) tells.
    Rewound(Error),
}
