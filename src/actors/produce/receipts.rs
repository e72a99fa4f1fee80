//! The receipts of many records, at the cost of one for each batch.

use std::collections::VecDeque;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::receipt::{BatchOutcome, Receipt};
use crate::base::error::Result;

/// Tells which of many records were written and which failed, by a label that each is given.
///
/// Records that share a batch are kept and reported together, so this costs far less than a list of
/// [`Receipt`]s. Dropping it cancels nothing.
///
/// ```
/// # async fn example(topic: handover::Topic, lines: Vec<String>) -> handover::Result<()> {
/// use handover::{Message, Receipts};
///
/// let mut receipts = Receipts::new();
/// for (number, line) in lines.iter().enumerate() {
///     receipts.push(topic.send(Message::new().value(line)).await?, number);
/// }
/// while let Some((numbers, outcome)) = receipts.next().await {
///     if let Err(error) = outcome {
///         eprintln!("lines {numbers:?} failed: {error}");
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Receipts<T> {
    /// Runs that can be added to, oldest first.
    runs: VecDeque<Run<T>>,
    /// How many have left `runs`, so that each has a lasting number.
    gone: usize,
    /// The number of each partition's newest run.
    newest: Vec<usize>,
    /// The records of a run whose batch was split or sifted, which no longer share a fate.
    parted: VecDeque<(Receipt, T)>,
    len: usize,
}

/// Consecutive records of one batch.
#[derive(Debug)]
struct Run<T> {
    batch: Arc<BatchOutcome>,
    index: i32,
    first: Receipt,
    labels: Vec<T>,
}

impl<T> Default for Receipts<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Receipts<T> {
    /// Holds none yet.
    pub fn new() -> Self {
        Self {
            runs: VecDeque::new(),
            gone: 0,
            newest: Vec::new(),
            parted: VecDeque::new(),
            len: 0,
        }
    }

    /// How many records have not been reported yet.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether every record has been reported.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a record.
    #[inline]
    pub fn push(&mut self, receipt: Receipt, label: T) {
        self.len += 1;
        let (batch, index) = receipt.place();
        let partition = receipt.partition() as usize;
        let newest = self.newest.get(partition);
        match newest.and_then(|number| self.runs.get_mut(number.checked_sub(self.gone)?)) {
            Some(run)
                if Arc::ptr_eq(&run.batch, batch)
                    && index == run.index + run.labels.len() as i32 =>
            {
                run.labels.push(label);
            }
            _ => self.begin_run(receipt, label),
        }
    }

    #[cold]
    fn begin_run(&mut self, first: Receipt, label: T) {
        let ((batch, index), partition) = (first.place(), first.partition() as usize);
        self.newest.resize(self.newest.len().max(partition + 1), 0);
        self.newest[partition] = self.gone + self.runs.len();
        self.runs.push_back(Run {
            batch: batch.clone(),
            index,
            first,
            labels: vec![label],
        });
    }

    /// Waits for the oldest record, and gives its outcome with the labels of the records that share
    /// it. A partition's records come in the order of their sends. `None` if none is left.
    ///
    /// # Cancel safety
    /// Cancel safe: records are removed in the step that returns them.
    pub async fn next(&mut self) -> Option<(Vec<T>, Result<()>)> {
        poll_fn(|cx| self.poll_next(cx)).await
    }

    /// As [`next`](Self::next), for code that polls.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<(Vec<T>, Result<()>)>> {
        let (labels, outcome) = loop {
            if let Some((receipt, _)) = self.parted.front_mut() {
                let outcome = std::task::ready!(Pin::new(receipt).poll(cx));
                let label = self.parted.pop_front().map(|(_, label)| label);
                break (Vec::from_iter(label), outcome);
            }
            let Some(mut run) = self.runs.pop_front() else {
                return Poll::Ready(None);
            };
            let polled = Pin::new(&mut run.first).poll(cx);
            // A receipt moves on to another batch if its own is split or sifted. The one refusal
            // that leaves it in place is that of its own record.
            let is_whole = match &polled {
                Poll::Ready(Err(_)) => run.labels.len() == 1,
                _ => Arc::ptr_eq(run.first.place().0, &run.batch),
            };
            if is_whole && polled.is_pending() {
                self.runs.push_front(run);
                return Poll::Pending;
            }
            self.gone += 1;
            if let (true, Poll::Ready(outcome)) = (is_whole, polled) {
                break (run.labels, outcome);
            }
            // No timestamp is reported, so none is kept.
            let receipts = (run.index..).map(|index| Receipt::new(run.batch.clone(), index, 0));
            self.parted.extend(receipts.zip(run.labels));
        };
        self.len -= labels.len();
        Poll::Ready(Some((labels, outcome.map(drop))))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;
    use crate::actors::produce::receipt::Written;
    use crate::base::error::{Error, ErrorKind};

    fn resolved(receipts: &mut Receipts<i32>) -> Vec<(Vec<i32>, bool)> {
        let mut cx = Context::from_waker(Waker::noop());
        Vec::from_iter(std::iter::from_fn(|| match receipts.poll_next(&mut cx) {
            Poll::Ready(Some((labels, outcome))) => Some((labels, outcome.is_ok())),
            _ => None,
        }))
    }

    #[test]
    fn records_of_one_batch_are_reported_together_whatever_is_sent_between_them() {
        let (mut receipts, batches) = (Receipts::new(), [3, 0].map(|p| BatchOutcome::new(p, 0)));
        for n in 0..6 {
            receipts.push(Receipt::new(batches[n as usize % 2].clone(), n / 2, 0), n);
            assert_eq!(resolved(&mut receipts), []);
        }
        batches[0].succeed(Written::default());
        assert_eq!(resolved(&mut receipts), [(vec![0, 2, 4], true)]);
        receipts.push(Receipt::new(batches[0].clone(), 3, 0), 6);
        batches[1].succeed(Written::default());
        let rest = [(vec![1, 3, 5], true), (vec![6], true)];
        assert_eq!(resolved(&mut receipts), rest);
        assert!(receipts.is_empty());
    }

    #[test]
    fn each_record_of_a_split_or_sifted_batch_gets_its_own_outcome() {
        let error = || Error::new(ErrorKind::Timeout, "refused");
        // Index 2 stands for a record of another sender.
        for (split, refused) in [(None, 0), (None, 1), (None, 4), (Some(1), 1), (Some(4), 4)] {
            let (mut receipts, batch) = (Receipts::new(), BatchOutcome::new(0, 0));
            for index in [0, 1, 3, 4] {
                receipts.push(Receipt::new(batch.clone(), index, 0), index);
            }
            let (rest, mut sifted) = (BatchOutcome::new(0, 0), batch.clone());
            if let Some(at) = split {
                let [first, second] = batch.split(at);
                first.succeed(Written::default());
                sifted = second;
            }
            sifted.sift(vec![(refused - split.unwrap_or(0), error())], rest.clone());
            let mut reported = resolved(&mut receipts);
            rest.succeed(Written::default());
            reported.extend(resolved(&mut receipts));
            assert_eq!(reported, [0, 1, 3, 4].map(|n| (vec![n], n != refused)));
            assert!(receipts.is_empty());
        }
    }
}
