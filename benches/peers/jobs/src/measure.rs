//! What an engine spends on a backlog.

use workload::Result;

use crate::run::{Cost, Plan, Run};
use crate::works::Backlog;

/// From the start of the process until a `read_committed` reader has every result.
pub async fn measure(plan: &Plan<'_>, backlog: &Backlog) -> Result<Cost> {
    let mut run = Run::start(plan, &backlog.name).await?;
    let done = run.await_results(backlog.expected.total).await;
    let cost = done.and_then(|()| run.cost());
    run.finish(&backlog.expected).await.and(cost)
}
