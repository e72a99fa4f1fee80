//! A reader as a `Stream`.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;

use super::event::Event;
use crate::base::error::Result;

type PollEvent<'a> = dyn FnMut(&mut Context<'_>) -> Poll<Result<Event>> + Send + 'a;

/// A consumer's events as a [`Stream`]. It ends in place of [`Event::Finished`], and after a fatal error.
#[must_use = "streams do nothing unless polled"]
pub struct Events<'a>(Option<Box<PollEvent<'a>>>);

impl<'a> Events<'a> {
    pub(crate) fn new(
        poll: impl FnMut(&mut Context<'_>) -> Poll<Result<Event>> + Send + 'a,
    ) -> Self {
        Self(Some(Box::new(poll)))
    }
}

impl Stream for Events<'_> {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(poll) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let event = ready!(poll(cx));
        let finished = matches!(event, Ok(Event::Finished));
        if finished || event.as_ref().is_err_and(|error| error.is_fatal()) {
            self.0 = None;
        }
        Poll::Ready((!finished).then_some(event))
    }
}

impl fmt::Debug for Events<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}
