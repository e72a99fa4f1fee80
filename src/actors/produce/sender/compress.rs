//! Compressing sealed batches on other threads, so that neither callers nor I/O wait for a codec.

use std::collections::VecDeque;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use super::{Sender, registered};
use crate::actors::produce::sequence::Ticket;
use crate::actors::produce::shared::Shared;
use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::protocol::record::{Compressor, Sealed};

/// Small batches travel to a thread together, up to about this many bytes.
const LOAD_BYTES: usize = 256 << 10;

static THREADS: LazyLock<usize> = LazyLock::new(|| {
    std::thread::available_parallelism()
        .map_or(1, NonZero::get)
        .min(4)
});

/// Batches with their partitions' indexes.
type Load = Vec<(usize, Ticket, Sealed)>;

pub(super) struct Workshop {
    shared: Arc<Shared>,
    backlog: VecDeque<(usize, Ticket, Sealed)>,
    running: Vec<Task<Result<(Compressor, Load)>>>,
    idle: Vec<Compressor>,
}

impl Workshop {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            backlog: VecDeque::new(),
            running: Vec::new(),
            idle: Vec::new(),
        }
    }

    fn submit(&mut self, partition: usize, ticket: Ticket, plain: Sealed) {
        self.backlog.push_back((partition, ticket, plain));
    }

    pub fn start(&mut self) {
        while !self.backlog.is_empty() && self.running.len() < *THREADS {
            let (mut load, mut size) = (Load::new(), 0);
            while let Some(next) = self.backlog.pop_front_if(|_| size < LOAD_BYTES) {
                size += next.2.size();
                load.push(next);
            }
            let (codec, level) = (
                self.shared.settings.compression,
                self.shared.settings.compression_level,
            );
            let (compressor, pool) = (self.idle.pop(), self.shared.pool.clone());
            let work = move || {
                let mut compressor =
                    compressor.map_or_else(|| Compressor::new(codec, level), Ok)?;
                for (_, _, sealed) in &mut load {
                    sealed.compress(&mut compressor, |bytes| pool.copy(bytes));
                }
                Ok((compressor, load))
            };
            self.running
                .push(self.shared.cluster.runtime().spawn_blocking(work));
        }
    }

    pub fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<Result<Load>> {
        for at in 0..self.running.len() {
            if let Poll::Ready(result) = Pin::new(&mut self.running[at]).poll(cx) {
                drop(self.running.swap_remove(at));
                let (compressor, load) = result.flatten()?;
                self.idle.push(compressor);
                return Poll::Ready(Ok(load));
            }
        }
        Poll::Pending
    }

    /// Frees the codecs' contexts.
    pub fn trim(&mut self) {
        self.idle.clear();
    }
}

impl Sender {
    /// Hands a batch to the workshop, if it is there and still to be compressed.
    pub(super) fn compress(&mut self, index: usize, ticket: Ticket) {
        let partition = registered(&mut self.partitions, index);
        if let Some(batch) = partition.pipeline.get_mut(ticket).filter(|b| b.compressing) {
            partition.in_workshop += 1;
            self.workshop.submit(index, ticket, batch.sealed.clone());
        }
    }

    pub(super) fn take_compressed(&mut self, load: Load) {
        for (index, ticket, sealed) in load {
            self.partition(index).in_workshop -= 1;
            if let Some(batch) = self.partition(index).pipeline.get_mut(ticket) {
                (batch.sealed, batch.compressing) = (sealed, false);
            }
        }
    }
}
