//! Noticing an added input partition before event time can pass it.
//!
//! A partition that has records older than a watermark existed before the records that justify that
//! watermark were read. So one look at the metadata, after reading them and before announcing it, is
//! enough. The marker then carries the higher count of lanes, and readers wait for the new one.

use std::time::Duration;

use crate::base::error::Result;
use crate::stream::engine::{Agreement, Plan, last_partitions};

/// A commit waits no longer for the answer. It then goes without markers.
const PATIENCE: Duration = Duration::from_secs(1);

/// The plan with a lane for each partition that the inputs have now. `None` if no broker says in time.
pub(super) async fn current_plan(agreement: &Agreement, plan: Plan) -> Result<Option<Plan>> {
    let client = &agreement.client;
    let look = last_partitions(client, &agreement.inputs);
    let newest = match client.runtime().timeout(PATIENCE, look).await {
        Some(Ok(newest)) => newest,
        // The reader reports a topic that is forbidden.
        Some(Err(error)) if !error.is_retriable() => return Ok(Some(plan)),
        _ => return Ok(None),
    };
    match newest
        .iter()
        .all(|partition| plan.lane_of(partition).is_some())
    {
        true => Ok(Some(plan)),
        false => agreement.agree().await.map(Some),
    }
}

/// As [`current_plan`], for as long as it takes.
pub(super) async fn await_current_plan(agreement: &Agreement, plan: Plan) -> Result<Plan> {
    loop {
        if let Some(plan) = current_plan(agreement, plan.clone()).await? {
            return Ok(plan);
        }
        // A refused connection answers at once.
        agreement.client.runtime().sleep(PATIENCE / 10).await;
    }
}
