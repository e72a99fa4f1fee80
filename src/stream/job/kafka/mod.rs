//! A job on Kafka. Its sources are one shuffle stage in the group `JOB-source`, and all that follows a
//! shuffle is one set of tasks in the group `JOB`, which may write shuffles that it reads itself.

mod globals;
mod host;
mod outline;
mod outputs;
mod purge;
mod queries;
mod relay;
mod running;
mod sources;
mod start;
mod tasks;

pub(crate) use outline::StoredOutline;
#[cfg(feature = "unstable")]
pub(crate) use outline::fuzz_outline;
pub use queries::{RowQuery, WindowQuery};
pub use running::RunningJob;
