//! What `consume` prints.

use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use handover::{Batch, Client, Event, Record};

use crate::args::Consume;
use crate::console::{Exit, note};
use crate::format::{Decoded, Format, write_json};
use crate::interrupt::Interrupt;
use crate::progress::Progress;
use crate::schemas::Codecs;

pub struct Printer<'a> {
    args: &'a Consume,
    format: Format,
    codecs: Codecs,
    out: BufWriter<Stdout>,
    /// How many more records `-c` allows.
    left: u64,
    progress: Progress,
}

impl<'a> Printer<'a> {
    pub fn new(client: &Client, args: &'a Consume) -> Result<Self, Exit> {
        let format = args.format();
        Ok(Self {
            args,
            codecs: Codecs::to_read(client, &args.formats, |it| args.json || format.shows(it))?,
            format,
            out: BufWriter::with_capacity(64 << 10, io::stdout()),
            left: args.count.unwrap_or(u64::MAX),
            // Records on the same terminal are progress enough.
            progress: Progress::new(
                "consumed",
                !args.connection.quiet && !io::stdout().is_terminal(),
            ),
        })
    }

    pub fn wants_more(&self) -> bool {
        self.left > 0
    }

    /// How many more records `-c` allows, if it was given.
    pub fn limit(&self) -> Option<usize> {
        self.args.count.and(self.left.try_into().ok())
    }

    /// Prints and flushes the records. Gives the first offset that it left out, and why unless that was `-c`.
    pub async fn print(
        &mut self,
        batch: &Batch,
        interrupt: &Interrupt,
    ) -> io::Result<(Option<i64>, Option<Exit>)> {
        let null: &[u8] = if self.args.null { b"NULL" } else { b"" };
        let (before, mut left_out, mut failure) = (self.left, None, None);
        for record in batch {
            if self.left == 0 {
                left_out = Some(record.offset());
                break;
            }
            let decoded = match self.codecs.is_empty() {
                true => Decoded::default(),
                false => match self.decode(batch, record, interrupt).await? {
                    Ok(decoded) => decoded,
                    Err(exit) => {
                        (left_out, failure) = (Some(record.offset()), Some(exit));
                        break;
                    }
                },
            };
            self.left -= 1;
            if self.args.json {
                let base64 = self.args.base64;
                write_json(&mut self.out, batch.partition(), record, &decoded, base64)?;
                self.out.write_all(&self.args.delimiter)?;
            } else {
                self.format
                    .write(&mut self.out, batch.partition(), record, &decoded, null)?;
            }
        }
        self.out.flush()?;
        self.progress.advance(before - self.left);
        Ok((left_out, failure))
    }

    async fn decode(
        &mut self,
        batch: &Batch,
        record: Record<'_>,
        interrupt: &Interrupt,
    ) -> io::Result<Result<Decoded, Exit>> {
        let mut decoding = pin!(self.codecs.decode(record));
        let decoded = match decoding
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(decoded) => Ok(decoded),
            // The registry may be down, and what has been decoded need not wait for it.
            Poll::Pending => {
                self.out.flush()?;
                interrupt.or(decoding).await
            }
        };
        let failed = |why| Exit::Failed(format!("{}: {why}", batch.partition()));
        Ok(decoded.and_then(|decoded| decoded.map_err(failed)))
    }

    pub fn remark(&self, event: &Event) {
        if let Event::Reset {
            partition,
            position,
            cause,
            ..
        } = event
        {
            self.warn(format_args!(
                "{partition} continues at offset {position} ({cause:?})"
            ));
        }
    }

    pub fn warn(&self, message: std::fmt::Arguments<'_>) {
        if !self.args.connection.quiet {
            note(format_args!("warning: {message}"));
        }
    }
}
