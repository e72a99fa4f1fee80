//! What became of each line or file that `produce` read.

use std::future::poll_fn;
use std::task::{Context, Poll};

use handover::{Error, ErrorKind, Receipts};

use crate::args::Produce;
use crate::console::note;
use crate::progress::Progress;

const FAILURES_SHOWN: u64 = 10;

pub struct Ledger<'a> {
    args: &'a Produce,
    /// By the number of their line or file, from 1.
    pub pending: Receipts<u64>,
    /// Lines or files, with the empty ones.
    pub read: u64,
    pub records: u64,
    pub failed: u64,
    /// Those of the failed records that may have been written.
    pub unknown: u64,
    /// A failure came that every later record would meet too.
    pub hopeless: bool,
    progress: Progress,
}

impl<'a> Ledger<'a> {
    pub fn new(args: &'a Produce) -> Self {
        Self {
            args,
            pending: Receipts::new(),
            read: 0,
            records: 0,
            failed: 0,
            unknown: 0,
            hopeless: false,
            progress: Progress::new("produced", !args.connection.quiet),
        }
    }

    pub fn name(&self, number: u64) -> String {
        let files = &self.args.files;
        match files.get((number as usize).wrapping_sub(1)) {
            Some(file) if !self.args.lines => format!("file `{}`", file.display()),
            _ if *self.args.delimiter == *b"\n" => format!("line {number}"),
            _ => format!("record {number}"),
        }
    }

    /// An empty line is common, but an empty file is likely a mistake.
    pub fn pass_over(&self) {
        if self.args.sends_whole_files() && !self.args.connection.quiet {
            let file = self.name(self.read);
            note(format_args!("warning: {file} is empty, and is not sent"));
        }
    }

    /// Takes in the oldest receipts that have resolved.
    pub fn settle(&mut self, cx: &mut Context<'_>) {
        let mut delivered = 0;
        while let Poll::Ready(Some((numbers, outcome))) = self.pending.poll_next(cx) {
            match outcome {
                Ok(()) => delivered += numbers.len() as u64,
                Err(error) => numbers.iter().for_each(|it| self.fail(*it, &error)),
            }
        }
        self.progress.advance(delivered);
    }

    pub async fn settle_down_to(&mut self, pending: usize) {
        poll_fn(|cx| {
            self.settle(cx);
            if self.pending.len() > pending {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
    }

    pub fn fail(&mut self, number: u64, error: &Error) {
        use ErrorKind::{Authorization, Timeout, UnknownTopic};
        self.unknown += u64::from(error.may_be_written());
        self.hopeless |= error.is_fatal()
            || error.must_abort()
            || matches!(error.kind(), Authorization | Timeout | UnknownTopic);
        self.refuse(number, error);
    }

    pub fn refuse(&mut self, number: u64, why: impl std::fmt::Display) {
        self.failed += 1;
        if self.failed <= FAILURES_SHOWN {
            note(format_args!("{}: {why}", self.name(number)));
        }
    }
}
