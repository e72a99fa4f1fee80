//! The calls of async steps: a bounded number under way, and their results in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesOrdered;

use super::Scope;
use crate::base::error::Result;
use crate::stream::job::run::envelope::Origin;

const STALL_WARNING: Duration = Duration::from_secs(10);

/// Passes a call's result on.
pub(crate) type Finish = Box<dyn FnOnce(&mut Scope<'_>) -> Result<()> + Send>;

#[derive(Default)]
pub(super) struct Calls {
    limit: usize,
    running: FuturesOrdered<BoxFuture<'static, Finish>>,
    waiting: VecDeque<BoxFuture<'static, Finish>>,
    /// Of all those, in order.
    origins: VecDeque<Option<Origin>>,
    /// Since when the first has been waited for, and whether that has been reported.
    stall: Option<(Instant, bool)>,
}

impl Scope<'_> {
    /// Async steps are numbered in the order of the graph.
    pub fn call(
        &mut self,
        step: usize,
        limit: usize,
        origin: Option<Origin>,
        call: BoxFuture<'static, Finish>,
    ) {
        let all = &mut self.local.calls;
        all.resize_with(all.len().max(step + 1), Calls::default);
        let calls = &mut all[step];
        calls.limit = limit;
        calls.waiting.push_back(call);
        calls.origins.push_back(origin);
        self.local.is_congested |= calls.waiting.len() + calls.running.len() > limit;
    }

    /// Waits until every call has begun. Cancel safe.
    pub async fn relieve(&mut self) -> Result<()> {
        poll_fn(|cx| self.poll_calls(false, cx)).await
    }

    pub fn poll_calls(&mut self, to_the_end: bool, cx: &mut Context<'_>) -> Poll<Result<()>> {
        // From the last step back, since an earlier one gives no results while a later one is full.
        let mut step = self.local.calls.len();
        while let Some(earlier) = step.checked_sub(1) {
            let calls = &mut self.local.calls[earlier];
            let free = (calls.limit - calls.running.len()).min(calls.waiting.len());
            calls.running.extend(calls.waiting.drain(..free));
            let is_backed_up = self.local.calls[step..]
                .iter()
                .any(|later| later.waiting.len() > later.limit);
            step = earlier;
            if !is_backed_up
                && let Poll::Ready(Some(finish)) =
                    self.local.calls[step].running.poll_next_unpin(cx)
            {
                self.local.calls[step].origins.pop_front();
                self.local.calls[step].stall = None;
                finish(self)?;
                step = self.local.calls.len();
            }
        }
        self.report_stalls();
        let all = &self.local.calls;
        self.local.is_congested = all.iter().any(|calls| !calls.waiting.is_empty());
        match self.local.is_congested
            || (to_the_end && all.iter().any(|calls| !calls.running.is_empty()))
        {
            true => Poll::Pending,
            false => Poll::Ready(Ok(())),
        }
    }

    /// Both engines poll a waiting step now and then, so this needs no timer.
    fn report_stalls(&mut self) {
        for calls in self
            .local
            .calls
            .iter_mut()
            .filter(|calls| !calls.running.is_empty())
        {
            let (since, is_reported) = calls.stall.get_or_insert_with(|| (Instant::now(), false));
            if since.elapsed() >= STALL_WARNING && !std::mem::replace(is_reported, true) {
                let place = self.rules.place(calls.origins.front().copied().flatten());
                let what = place.map_or("a result".into(), |(partition, offset)| {
                    format!("the record at offset {offset} of {partition}")
                });
                tracing::warn!(
                    "`map_async` has waited {STALL_WARNING:?} for its call on {what}, and nothing is committed meanwhile; give the call a timeout"
                );
            }
        }
    }
}
