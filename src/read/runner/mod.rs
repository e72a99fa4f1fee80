//! Concurrent handlers over a group member.

mod attempt;
mod builder;
mod dead_letters;
mod input;
mod room;
mod run;
mod schedule;

pub use self::builder::RunnerBuilder;
pub(crate) use self::dead_letters::letter_notes;
pub use self::run::Runner;
pub use self::schedule::Order;
