//! Concurrent handlers over a group member.

mod attempt;
mod builder;
mod dead_letters;
mod run;
mod schedule;
mod shares;

pub use self::builder::RunnerBuilder;
pub use self::run::Runner;
pub use self::schedule::Order;
