//! Alignment across processes: each writes its own standing to one partition, and tails it.

mod join;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::peers::{Peers, Rules};
use super::report::{Report, Standing};
use super::table::Table;
use crate::actors::fetch::{Event, Reader};
use crate::actors::produce::{Message, Topic};
use crate::base::error::{Error, ErrorKind, Result};
use crate::client::Client;
use crate::protocol::record::Batch;

/// The most that a peer timeout may be.
pub(super) const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
const TIMESTAMP_TYPE: &str = "message.timestamp.type";

/// Where the board's driver answers a request to leave.
type Farewell = oneshot::Sender<Result<()>>;
type Sending = Pin<Box<dyn Future<Output = Result<i64>> + Send>>;

/// Keeps the driver running. When the last clone goes, the driver takes its leave in the background.
#[derive(Clone)]
pub(crate) struct Board {
    client: Client,
    leave: mpsc::UnboundedSender<Farewell>,
}

impl Board {
    pub async fn leave(self, timeout: Duration) -> Result<()> {
        let (farewell, left) = oneshot::channel();
        // Either half fails only if another clone has left already.
        let _ = self.leave.send(farewell);
        match self.client.runtime().timeout(timeout, left).await {
            Some(left) => left.unwrap_or(Ok(())),
            None => Err(Error::new(
                ErrorKind::Timeout,
                format!(
                    "could not leave the alignment board within {timeout:?}; peers will expire this member"
                ),
            )),
        }
    }
}

struct Driver {
    topic: Topic,
    reader: Reader,
    table: Arc<Mutex<Table>>,
    peers: Peers,
    rules: Rules,
}

impl Driver {
    async fn run(mut self, mut leaving: mpsc::UnboundedReceiver<Farewell>) {
        // One report at a time: what changes meanwhile goes into the next.
        let mut sending: Option<Sending> = None;
        let farewell = loop {
            self.share_view();
            let (local, now) = (self.table.lock().local().clone(), Instant::now());
            if sending.is_none() && self.peers.is_due(&local, now) {
                sending = Some(self.send(local));
            }
            let watch = self.peers.watch();
            // With a report stuck on its way, the timer is there to notice that the board is gone.
            let wake = if sending.is_some() {
                now + self.rules.report_interval
            } else {
                self.peers.wake()
            };
            let idle = sending.is_none();
            tokio::select! {
                farewell = leaving.recv() => break farewell,
                event = poll_fn(|cx| self.reader.poll_event(cx)) => match event {
                    Ok(Event::Records(batch)) => self.read(&batch),
                    Ok(_) => {}
                    Err(error) => {
                        tracing::warn!(%error, "could not read the alignment board");
                        if error.is_fatal() {
                            break None;
                        }
                    }
                },
                Some(sent) = async { Some(sending.as_mut()?.await) } => {
                    sending = None;
                    if let Err(error) = sent {
                        tracing::warn!(%error, "could not write to the alignment board");
                    }
                }
                () = poll_fn(|cx| self.table.lock().poll_news(&watch, cx)), if idle => {}
                () = tokio::time::sleep_until(wake.into()) => {}
            }
        };
        Table::change(&self.table, |table| table.view = Default::default());
        drop(sending);
        let left = tokio::time::timeout(self.rules.peer_timeout, self.send(Standing::Left)).await;
        // Past the timeout, peers have expired this member anyway.
        let left = left.map_or(Ok(()), |sent| sent.map(drop));
        farewell.map(|farewell| farewell.send(left));
    }

    /// Resolves to the report's append time.
    fn send(&mut self, standing: Standing) -> Sending {
        let (topic, report) = (
            self.topic.clone(),
            self.peers.report(standing, Instant::now()),
        );
        Box::pin(async move {
            let value = report.encode();
            // The broker replaces the zero, unless the topic has the wrong timestamp type.
            let message = Message::new()
                .partition(0)
                .timestamp(0)
                .key(&report.member)
                .value(&value);
            let appended = topic.send_untraced(message).await?.await?.timestamp();
            Some(appended)
                .filter(|time| *time > 0)
                .ok_or_else(wrong_timestamp_type)
        })
    }

    fn read(&mut self, batch: &Batch) {
        let now = Instant::now();
        for record in batch {
            match record.value().map(Report::decode) {
                Some(Ok(report)) => self.peers.handle_report(report, record.timestamp(), now),
                Some(Err(error)) => {
                    tracing::warn!(%error, offset = record.offset(), "skipping a record on the alignment board")
                }
                None => {}
            }
        }
    }

    fn share_view(&mut self) {
        let view = self.peers.view(Instant::now());
        Table::change(&self.table, |table| {
            match (table.view.cut_off, view.cut_off) {
                (false, true) => tracing::warn!(
                    "the alignment board is out of reach; aligning this process alone"
                ),
                (true, false) => tracing::info!("the alignment board is back"),
                _ => {}
            }
            table.view = view;
        });
    }
}

fn wrong_timestamp_type() -> Error {
    Error::config(format!(
        "the topic must have {TIMESTAMP_TYPE}=LogAppendTime; name a new one for the board"
    ))
}
