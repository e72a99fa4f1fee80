//! The edges of the graph: plain calls from one step to the next.

use std::sync::OnceLock;

use parking_lot::Mutex;

use super::envelope::Envelope;
use super::rules::Flow;
use super::scope::Scope;
use crate::base::error::Result;

type Tap<T> = Box<dyn Fn(T, &Envelope<'_>, &mut Scope<'_>) -> Flow + Send + Sync>;

/// Where a step's values go. All tasks share it, and the first value fixes its wiring.
pub(crate) struct Outlet<T> {
    growing: Mutex<Wiring<T>>,
    fixed: OnceLock<Wiring<T>>,
}

struct Wiring<T> {
    /// With what errors call each.
    taps: Vec<(String, Tap<T>)>,
    /// A second tap needs a cloned stream, which is where this comes from.
    copy: Option<fn(&T) -> T>,
}

impl<T> Default for Wiring<T> {
    fn default() -> Self {
        Self {
            taps: Vec::new(),
            copy: None,
        }
    }
}

impl<T> Default for Outlet<T> {
    fn default() -> Self {
        Self {
            growing: Mutex::default(),
            fixed: OnceLock::new(),
        }
    }
}

impl<T> Outlet<T> {
    pub fn connect(
        &self,
        label: &str,
        tap: impl Fn(T, &Envelope<'_>, &mut Scope<'_>) -> Flow + Send + Sync + 'static,
    ) {
        self.growing
            .lock()
            .taps
            .push((label.to_owned(), Box::new(tap)));
    }

    pub fn branches(&self) -> usize {
        self.growing.lock().taps.len()
    }

    pub fn allow_branches(&self)
    where
        T: Clone,
    {
        self.growing.lock().copy = Some(T::clone);
    }

    /// A branch that rejects the value does not keep it from the others.
    #[inline]
    pub fn push(&self, value: T, record: &Envelope<'_>, scope: &mut Scope<'_>) -> Result<()> {
        let wiring = self
            .fixed
            .get_or_init(|| std::mem::take(&mut self.growing.lock()));
        let mut give = |(label, tap): &(String, Tap<T>), value| {
            let flow = tap(value, record, scope);
            scope.judge(label, record, flow)
        };
        let Some((last, others)) = wiring.taps.split_last() else {
            return Ok(());
        };
        if let Some(copy) = wiring.copy {
            others.iter().try_for_each(|tap| give(tap, copy(&value)))?;
        }
        give(last, value)
    }
}
