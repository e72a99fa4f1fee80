//! The operators. Timely's timestamp is the epoch, and each epoch ends in a checkpoint.
//!
//! ```text
//! rows, progress ──> Number ──> Write ──> Checkpoint ──> Commit
//! readers' snapshots ───────────────────> (worker 0)
//! ```

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc;

use handover::sink::{Prepared, Sink};
use handover::source::{Enumerator, ReaderSnapshot};
use handover::{Message, Topic, block_on};
use serde::{Deserialize, Serialize};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::{Exchange, ParallelizationContract, Pipeline};
use timely::dataflow::operators::vec::Broadcast;
use timely::dataflow::operators::{Concat, Operator, Probe};
use timely::dataflow::{InputHandleVec, ProbeHandle, StreamVec};
use timely::worker::Worker;

use crate::checkpoint::{Checkpoint, Store};
use crate::numbering::{Numbering, Progress, Row, watermark};
use crate::{Result, fail};

/// What a reader sends to a worker's `Number`.
#[derive(Clone, Serialize, Deserialize)]
pub enum Input {
    Row(Row),
    /// As of the epoch's end.
    Progress(Progress),
}

/// What a worker adds to a checkpoint.
#[derive(Clone, Serialize, Deserialize)]
pub enum Part {
    Reader(Vec<u8>),
    Writer { state: Numbering, token: Vec<u8> },
}

/// What only worker 0 has.
#[derive(Clone)]
pub struct Leader {
    pub enumerator: Rc<RefCell<Enumerator>>,
    pub store: Store,
}

/// One worker's end of the dataflow.
pub struct Ports {
    /// With the worker that each goes to.
    pub inputs: InputHandleVec<u64, (usize, Input)>,
    pub parts: InputHandleVec<u64, Part>,
    /// Passes an epoch once its output is committed.
    pub committed: ProbeHandle<u64>,
}

pub fn build(
    worker: &mut Worker,
    mut state: Numbering,
    (sink, output): (Sink, Topic),
    leader: Option<Leader>,
) -> Ports {
    let mut ports = Ports {
        inputs: InputHandleVec::new(),
        parts: InputHandleVec::new(),
        committed: ProbeHandle::new(),
    };
    let writer = Rc::new(RefCell::new(sink));
    let committer = writer.clone();
    let (prepared, waiting) = mpsc::channel();
    worker.dataflow(|scope| {
        let addressee = Exchange::new(|(to, _): &(usize, Input)| *to as u64);
        let inputs = ports.inputs.to_stream(scope);
        let numbered = by_epoch(inputs, addressee, "Number", move |inputs| {
            let mut readers = Vec::new();
            for (_, input) in inputs {
                match input {
                    Input::Row(row) => state.waiting.push(row),
                    Input::Progress(progress) => readers.push(progress),
                }
            }
            Ok(Some((state.release(watermark(&readers)), state.clone())))
        });

        let written = by_epoch(numbered, Pipeline, "Write", move |mut numbered| {
            let (rows, state) = numbered.pop().ok_or("an epoch has no state")?;
            let token = block_on(write(&mut writer.borrow_mut(), &output, rows))?;
            prepared.send(token.clone())?;
            let token = token.to_bytes();
            Ok(Some(Part::Writer { state, token }))
        });

        let parts = written.concat(ports.parts.to_stream(scope));
        let complete = by_epoch(parts, Exchange::new(|_| 0), "Checkpoint", move |parts| {
            leader.as_ref().map(|it| it.checkpoint(parts)).transpose()
        });

        let committed = by_epoch(complete.broadcast(), Pipeline, "Commit", move |complete| {
            for () in complete {
                block_on(committer.borrow_mut().commit(&waiting.try_recv()?))?;
            }
            Ok(None::<()>)
        });
        committed.probe_with(&ports.committed);
    });
    ports
}

async fn write(sink: &mut Sink, output: &Topic, rows: Vec<(Row, u64)>) -> Result<Prepared> {
    for (row, number) in rows {
        let number = number.to_string();
        let message = Message::new()
            .optional_key(row.key.as_deref())
            .optional_value(row.value.as_deref())
            .header("number", &number);
        output.send(message).await?;
    }
    Ok(sink.prepare().await?)
}

impl Leader {
    fn checkpoint(&self, parts: Vec<Part>) -> Result<()> {
        let mut checkpoint = Checkpoint::default();
        let mut source = self.enumerator.borrow().snapshot();
        for part in parts {
            match part {
                Part::Reader(reader) => source.merge(&ReaderSnapshot::from_bytes(&reader)?),
                Part::Writer { state, token } => {
                    checkpoint.states.push(state);
                    checkpoint.tokens.push(token);
                }
            }
        }
        checkpoint.source = source.to_bytes();
        self.store.save(&checkpoint)?;
        let waiting: usize = checkpoint.states.iter().map(|s| s.waiting.len()).sum();
        eprintln!("checkpoint, with records waiting: {waiting}");
        Ok(())
    }
}

/// Calls `logic` for each epoch in turn, empty or not, once all of that epoch's input is here.
fn by_epoch<'scope, I: 'static, O: 'static>(
    stream: StreamVec<'scope, u64, I>,
    route: impl ParallelizationContract<u64, Vec<I>>,
    name: &str,
    mut logic: impl FnMut(Vec<I>) -> Result<Option<O>> + 'static,
) -> StreamVec<'scope, u64, O> {
    stream.unary_frontier::<CapacityContainerBuilder<Vec<O>>, _, _, _>(
        route,
        name,
        |mut next, _| {
            let mut gathered: BTreeMap<u64, Vec<I>> = BTreeMap::new();
            move |(input, frontier), output| {
                input.for_each(|stamp, items| {
                    if let Some(epoch) = stamp.least() {
                        gathered.entry(*epoch).or_default().append(items);
                    }
                });
                while frontier.frontier().first() > Some(next.time()) {
                    let items = gathered.remove(next.time()).unwrap_or_default();
                    if let Some(result) = logic(items).unwrap_or_else(|error| fail(error)) {
                        output.session(&next).give(result);
                    }
                    next.downgrade(&(next.time() + 1));
                }
            }
        },
    )
}
