//! One worker's life: restore, and then feed the dataflow from its reader, epoch by epoch.

use std::cell::RefCell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use handover::align::Aligner;
use handover::sink::{Prepared, Sink};
use handover::source::{
    EnumeratorEvent, Snapshot, Source, SourceBuilder, SplitReader, SplitUpdate, Subscription,
};
use handover::time::EventTime;
use handover::{Client, Event, Topic, block_on};
use timely::worker::Worker;

use crate::Result;
use crate::args::Args;
use crate::checkpoint::{Checkpoint, Store};
use crate::dataflow::{self, Input, Leader, Part, Ports};
use crate::mail::{Letter, Mail};
use crate::numbering::{Numbering, Progress, Row, owner};

/// How many epochs may have ended without their commit. Reading waits beyond that.
const AHEAD: u64 = 2;
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

/// What the workers of one process share.
pub struct Job {
    pub args: Args,
    pub client: Client,
    pub aligner: Aligner,
    /// In process 0.
    pub store: Option<Store>,
}

impl Job {
    pub fn work(&self, worker: &mut Worker) -> Result<Infallible> {
        let (index, workers) = (worker.index(), worker.peers());
        let mut mail = Mail::new(worker);
        let store = self.store.as_ref().filter(|_| index == 0);
        let leader = store.map(|store| self.lead(store, &mut mail, workers));
        let leader = leader.transpose()?;
        let checkpoint = loop {
            worker.step_or_park(None);
            if let Some(Letter::Start(checkpoint)) = mail.receive() {
                break checkpoint;
            }
        };
        let sink = block_on(self.sink(checkpoint.as_ref(), index, workers))?;
        let state = Numbering::share(checkpoint.unwrap_or_default().states, index, workers);
        let mut feeder = Feeder {
            reader: self.source(workers).build_reader()?,
            progress: Progress {
                watermark: i64::MIN,
                idle: false,
            },
            ports: dataflow::build(worker, state, sink, leader.clone()),
            waker: Arc::new(Unpark(thread::current())).into(),
            leader,
            mail,
            workers,
        };
        loop {
            feeder.epoch(worker, self.args.interval)?;
        }
    }

    fn source(&self, readers: usize) -> SourceBuilder {
        let time = EventTime::kafka_timestamp()
            .disorder(self.args.disorder)
            .idle_timeout(self.args.idle_timeout);
        Source::builder(&self.client, Subscription::topics(self.args.input.clone()))
            .readers(readers)
            .discovery_interval(DISCOVERY_INTERVAL)
            .event_time(time)
            .aligner(&self.aligner)
    }

    /// Tells every worker what to restore. Their splits come back through the enumerator.
    fn lead(&self, store: &Store, mail: &mut Mail, workers: usize) -> Result<Leader> {
        let checkpoint = store.load()?;
        let mut source = self.source(workers);
        if let Some(checkpoint) = &checkpoint {
            source = source.restore(Snapshot::from_bytes(&checkpoint.source)?);
        }
        let mut enumerator = source.build_enumerator()?;
        for index in 0..workers {
            mail.send(index, Letter::Start(checkpoint.clone()));
            enumerator.register(index)?;
        }
        Ok(Leader {
            enumerator: Rc::new(RefCell::new(enumerator)),
            store: store.clone(),
        })
    }

    async fn sink(
        &self,
        checkpoint: Option<&Checkpoint>,
        index: usize,
        workers: usize,
    ) -> Result<(Sink, Topic)> {
        let mut sink = Sink::builder(&self.client, &self.args.app)
            .writer(index, workers)
            .accept_lost_output(self.args.accept_lost_output);
        if let Some(checkpoint) = checkpoint {
            let tokens = checkpoint.tokens.iter().map(|t| Prepared::from_bytes(t));
            sink = sink.restore(tokens.collect::<handover::Result<Vec<_>>>()?);
        }
        let sink = sink.build().await?;
        let output = sink.topic(&self.args.output).await?;
        Ok((sink, output))
    }
}

/// Drives the reader, and on worker 0 the enumerator, between timely's steps.
struct Feeder {
    reader: SplitReader,
    progress: Progress,
    ports: Ports,
    waker: Waker,
    leader: Option<Leader>,
    mail: Mail,
    workers: usize,
}

impl Feeder {
    fn epoch(&mut self, worker: &mut Worker, length: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            self.hand_out_splits()?;
            let busy = self.read()?;
            let Some(left) = length.checked_sub(start.elapsed()) else {
                break;
            };
            worker.step_or_park(Some(if busy { Duration::ZERO } else { left }));
        }
        let Ports { inputs, parts, .. } = &mut self.ports;
        for to in 0..self.workers {
            inputs.send((to, Input::Progress(self.progress)));
        }
        // The snapshot covers exactly the rows of this epoch and those before it.
        parts.send(Part::Reader(self.reader.snapshot().to_bytes()));
        let next = inputs.time() + 1;
        inputs.advance_to(next);
        parts.advance_to(next);
        let committed = &self.ports.committed;
        worker.step_or_park_while(None, || committed.less_than(&next.saturating_sub(AHEAD)));
        Ok(())
    }

    fn hand_out_splits(&mut self) -> Result<()> {
        while let Some(leader) = &self.leader
            && let Some(event) = poll_once(&self.waker, leader.enumerator.borrow_mut().poll())
        {
            if let EnumeratorEvent::Send { reader, update, .. } = event? {
                self.mail.send(reader, Letter::Splits(update.to_bytes()));
            }
        }
        while let Some(Letter::Splits(update)) = self.mail.receive() {
            self.reader.apply(SplitUpdate::from_bytes(&update)?);
        }
        Ok(())
    }

    /// False if the reader had nothing.
    fn read(&mut self) -> Result<bool> {
        match poll_once(&self.waker, self.reader.poll()) {
            None => return Ok(false),
            Some(Ok(Event::Records(batch))) => {
                for (record, time) in batch.timed() {
                    let row = Row {
                        // One with no time to believe would otherwise wait for ever.
                        time: time.millis().unwrap_or(i64::MIN),
                        topic: batch.partition().topic().into(),
                        partition: batch.partition().partition(),
                        offset: record.offset(),
                        key: record.key().map(Vec::from),
                        value: record.value().map(Vec::from),
                    };
                    let to = owner(&row.key, self.workers);
                    self.ports.inputs.send((to, Input::Row(row)));
                }
            }
            Some(Ok(Event::Watermark(watermark))) => self.progress.watermark = watermark,
            Some(Ok(Event::Idle)) => self.progress.idle = true,
            Some(Ok(Event::Active)) => self.progress.idle = false,
            Some(Ok(gap @ (Event::Reset { .. } | Event::Lost(_)))) => eprintln!("warning: {gap:?}"),
            Some(Ok(_)) => {}
            Some(Err(error)) if error.is_fatal() => return Err(error.into()),
            Some(Err(error)) => eprintln!("warning: {error}"),
        }
        Ok(true)
    }
}

/// Both polls are cancel safe and need no executor, so the worker's own thread can drive them.
fn poll_once<T>(waker: &Waker, future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(waker)) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

/// Ends timely's `step_or_park`.
struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
