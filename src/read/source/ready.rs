//! An enumerator wired to readers in the same process.

use std::future::poll_fn;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::enumerator::Enumerator;
use super::ledger::EnumeratorEvent;
use super::reader::{SplitReader, Updates};
use super::snapshot::{ReaderSnapshot, Snapshot};
use super::split::SplitUpdate;
use crate::base::error::{Error, Result};
use crate::client::Client;

/// The coordinator of readers in one process. It discovers partitions in the background, and puts
/// snapshots together. A job that takes no snapshots can drop it.
///
/// ```
/// use handover::source::{Offsets, Source, Subscription};
/// use handover::Event;
///
/// # async fn sample(client: handover::Client) -> handover::Result<()> {
/// let (_, readers) = Source::builder(&client, Subscription::topics(["orders"]))
///     .stop(Offsets::Latest)
///     .readers(4)
///     .build()
///     .await?;
/// for mut reader in readers {
///     tokio::spawn(async move {
///         loop {
///             match reader.poll().await? {
///                 Event::Records(batch) => println!("{} from {}", batch.len(), batch.partition()),
///                 Event::Finished => return Ok::<_, handover::Error>(()),
///                 _ => {}
///             }
///         }
///     });
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Source {
    enumerator: Arc<Mutex<Enumerator>>,
    readers: usize,
}

impl Source {
    /// Puts together the state to restore from, given a [`snapshot`](SplitReader::snapshot) of each reader.
    /// The readers need not stop or take theirs at the same moment.
    ///
    /// # Errors
    /// [`Usage`](crate::ErrorKind::Usage) unless there are as many snapshots as readers.
    pub fn snapshot(&self, readers: impl IntoIterator<Item = ReaderSnapshot>) -> Result<Snapshot> {
        let parts: Vec<_> = readers.into_iter().collect();
        if parts.len() != self.readers {
            return Err(Error::usage(format!(
                "a snapshot needs one part from each of the {} readers, finished ones too, and got {}",
                self.readers,
                parts.len()
            )));
        }
        let mut snapshot = self.enumerator.lock().snapshot();
        parts.iter().for_each(|part| snapshot.merge(part));
        Ok(snapshot)
    }

    /// As [`Enumerator::commit`].
    ///
    /// # Cancel safety
    /// Some or all of the offsets may be committed even so.
    pub async fn commit(&self, snapshot: &Snapshot) -> Result<()> {
        let commit = self.enumerator.lock().commit(snapshot);
        commit.await
    }

    pub(super) async fn start(
        client: &Client,
        mut enumerator: Enumerator,
        readers: &mut [SplitReader],
    ) -> Result<Self> {
        (0..readers.len()).try_for_each(|reader| enumerator.register(reader))?;
        // Each reader is owed exactly one update by the first discovery.
        let mut owed = readers.len();
        while owed > 0 {
            if let EnumeratorEvent::Send { reader, update } = enumerator.poll().await? {
                readers[reader].apply(update);
                owed -= 1;
            }
        }
        let enumerator = Arc::new(Mutex::new(enumerator));
        let (senders, receivers): (_, Vec<_>) =
            readers.iter().map(|_| mpsc::unbounded_channel()).unzip();
        let discovery = Arc::new(client.runtime().spawn(forward(enumerator.clone(), senders)));
        for (reader, queue) in readers.iter_mut().zip(receivers) {
            reader.updates = Some(Updates {
                queue,
                _discovery: discovery.clone(),
            });
        }
        Ok(Self {
            enumerator,
            readers: readers.len(),
        })
    }
}

async fn forward(
    enumerator: Arc<Mutex<Enumerator>>,
    readers: Vec<mpsc::UnboundedSender<Result<SplitUpdate>>>,
) {
    loop {
        match poll_fn(|cx| enumerator.lock().poll_event(cx)).await {
            Ok(EnumeratorEvent::Send { reader, update }) => drop(readers[reader].send(Ok(update))),
            // The owners learn of these through their updates.
            Ok(EnumeratorEvent::TopicRemoved(_) | EnumeratorEvent::TopicRecreated(_)) => {}
            Err(error) => readers
                .iter()
                .for_each(|reader| drop(reader.send(Err(error.clone())))),
        }
    }
}
