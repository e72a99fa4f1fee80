//! OpenTelemetry's current context, which `tracing-opentelemetry` keeps in step with `tracing`'s spans.

use std::future::poll_fn;
use std::pin::pin;

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use opentelemetry::{Context, ContextGuard};

use super::{PARENT_BYTES, Trace};
use crate::protocol::record::Record;

/// The trace that a record was sent in, for code that polls records itself. A [`Runner`](crate::Runner),
/// a [`Processor`](crate::task::Processor) and a [job](crate::stream::Job) continue it unasked.
///
/// Spans that begin inside it are children of the sender's, and records that are sent carry it on.
///
/// ```
/// # async fn handle(_: handover::Record<'_>) {}
/// # async fn sample(batch: &handover::Batch) {
/// for record in batch {
///     handover::TraceContext::of(record).around(handle(record)).await;
/// }
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct TraceContext(Vec<u8>);

impl TraceContext {
    /// From the record's `traceparent` and `tracestate`. Without a valid one it changes nothing.
    pub fn of(record: Record<'_>) -> Self {
        let mut text = Vec::new();
        Trace::of(record, &mut text);
        Self(text)
    }

    /// Calls `work` inside it.
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = enter(Trace::new(&self.0));
        work()
    }

    /// Runs `future` inside it.
    ///
    /// # Cancel safety
    /// As for `future`.
    pub async fn around<F: Future>(&self, future: F) -> F::Output {
        within(Trace::new(&self.0), future).await
    }
}

/// The bytes of its [`Trace`], if this thread is in a span.
#[inline]
pub(crate) fn current() -> Option<Vec<u8>> {
    Context::map_current(|context| {
        let span = context.has_active_span().then(|| context.span())?;
        let span = Some(span.span_context()).filter(|span| span.is_valid())?;
        let (trace, id, flags) = (span.trace_id(), span.span_id(), span.trace_flags());
        Some(format!("00-{trace}-{id}-{flags:02x}{}", span.trace_state().header()).into_bytes())
    })
}

#[inline]
pub(crate) fn enter(trace: Trace<'_>) -> Option<ContextGuard> {
    context(trace).map(Context::attach)
}

pub(crate) fn within<F: Future>(
    trace: Trace<'_>,
    future: F,
) -> impl Future<Output = F::Output> + use<F> {
    let context = context(trace);
    async move {
        let mut future = pin!(future);
        poll_fn(|cx| {
            let _entered = context.clone().map(Context::attach);
            future.as_mut().poll(cx)
        })
        .await
    }
}

#[inline]
fn context(trace: Trace<'_>) -> Option<Context> {
    let (parent, state) = trace.bytes().split_at_checked(PARENT_BYTES)?;
    let parent = str::from_utf8(parent).ok()?;
    let state = str::from_utf8(state)
        .ok()
        .and_then(|state| state.parse().ok());
    let span = SpanContext::new(
        TraceId::from_hex(parent.get(3..35)?).ok()?,
        SpanId::from_hex(parent.get(36..52)?).ok()?,
        TraceFlags::new(u8::from_str_radix(parent.get(53..)?, 16).ok()?),
        true,
        state.unwrap_or_default(),
    );
    Some(Context::new().with_remote_span_context(span))
}
