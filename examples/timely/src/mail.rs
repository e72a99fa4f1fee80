//! Messages from worker 0 to the others, in order and outside the job's epochs.

use std::sync::mpsc::{self, Receiver};

use serde::{Deserialize, Serialize};
use timely::dataflow::InputHandleVec;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::Operator;
use timely::worker::Worker;

use crate::checkpoint::Checkpoint;

#[derive(Clone, Serialize, Deserialize)]
pub enum Letter {
    /// The first, with what to restore.
    Start(Option<Checkpoint>),
    /// An update from the enumerator.
    Splits(Vec<u8>),
}

pub struct Mail {
    outbox: InputHandleVec<u64, (usize, Letter)>,
    inbox: Receiver<Letter>,
}

impl Mail {
    pub fn new(worker: &mut Worker) -> Self {
        let (mut outbox, (arrived, inbox)) = (InputHandleVec::new(), mpsc::channel());
        worker.dataflow(|scope| {
            let addressee = Exchange::new(|(to, _): &(usize, Letter)| *to as u64);
            let letters = outbox.to_stream(scope);
            letters.sink(addressee, "Mail", move |(input, _)| {
                input.for_each(|_, letters| {
                    for (_, letter) in letters.drain(..) {
                        arrived.send(letter).ok();
                    }
                });
            });
        });
        Self { outbox, inbox }
    }

    pub fn send(&mut self, to: usize, letter: Letter) {
        self.outbox.send((to, letter));
        // An input holds on to what it is given until its time moves.
        self.outbox.advance_to(self.outbox.time() + 1);
    }

    pub fn receive(&self) -> Option<Letter> {
        self.inbox.try_recv().ok()
    }
}
