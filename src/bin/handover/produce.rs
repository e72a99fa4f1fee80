//! `handover produce`.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use handover::{Client, Error, ErrorKind, Header, Message, Producer, Properties, Receipt, Topic};

use crate::args::Produce;
use crate::console::{Exit, note};
use crate::interrupt::{CLOSE_TIMEOUT, Interrupt};
use crate::lines::{self, Chunk};
use crate::progress::Progress;
use crate::schemas::Codecs;

const FAILURES_SHOWN: u64 = 10;
/// The producer's budget counts bytes, so tiny records could pile up receipts without this.
const MAX_RECEIPTS: usize = 500_000;

pub fn configure(args: &Produce, properties: &mut Properties) -> Result<(), Exit> {
    if let Some(codec) = &args.compression {
        properties.set("compression.type", codec);
    }
    args.formats.configure(properties)
}

pub async fn run(
    client: &Client,
    args: &Produce,
    transactional: bool,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let producer = Producer::builder(client).build()?;
    let topic = interrupt.or(producer.topic(&args.topic)).await??;
    Exit::unless_partition_exists(&args.topic, args.partition, topic.partition_count())?;
    let has_keys = args.key_delimiter.is_some();
    let codecs = Codecs::to_write(client, &args.topic, &args.formats, &args.schemas, has_keys);
    let codecs = interrupt.or(codecs).await??;
    if transactional {
        interrupt.or(producer.init_transactions()).await??;
        producer.begin_transaction()?;
    }

    let mut ledger = Ledger {
        pending: VecDeque::new(),
        lines: 0,
        blank: 0,
        failed: 0,
        unknown: 0,
        hopeless: false,
        progress: Progress::new("produced", !args.connection.quiet),
    };
    let fed = feed(&topic, args, &codecs, &mut ledger, interrupt).await;
    // Receipts tell the same failures as a flush does, line by line.
    let flushed = interrupt.or(producer.flush()).await;
    let mut committed = None;
    if transactional && fed.is_ok() && matches!(flushed, Ok(Ok(()))) && ledger.failed == 0 {
        committed = Some(producer.commit_transaction().await);
    }
    let closed = producer.close(CLOSE_TIMEOUT).await;
    ledger.settle_down_to(0).await;

    let Ledger {
        lines,
        blank,
        failed,
        unknown,
        progress,
        ..
    } = ledger;
    drop(progress);
    let lines = lines - blank;
    if let Err(Exit::Failed(why)) = &fed {
        note(format_args!("error: {why}"));
    }
    if transactional {
        let aborted = format!("the transaction was aborted, so none of {lines} records counts");
        return Ok(committed.ok_or(Exit::Failed(aborted))??);
    }
    if failed > 0 || matches!(fed, Err(Exit::Failed(_))) {
        let mut summary = match failed {
            0 => format!("the input was not read to its end; {lines} records were delivered"),
            _ => format!("{failed} of {lines} records were not delivered"),
        };
        if unknown > 0 {
            summary += &format!(", though {unknown} of them may have been written");
        }
        return Err(Exit::Failed(summary));
    }
    Ok(closed?)
}

/// Sends standard input until it ends, a signal comes or there is no point in going on.
async fn feed(
    topic: &Topic,
    args: &Produce,
    codecs: &Codecs,
    ledger: &mut Ledger,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let mut input = lines::from_stdin();
    while !ledger.hopeless {
        let next = poll_fn(|cx| {
            ledger.settle(cx);
            input.poll_take(cx)
        });
        match interrupt.or(next).await {
            Ok(Ok(chunk)) => send(topic, args, codecs, chunk, ledger).await?,
            Ok(Err(_)) => return Ok(()),
            Err(interrupted) => {
                if let Ok(Some(chunk)) = input.try_take() {
                    send(topic, args, codecs, chunk, ledger).await?;
                }
                return Err(interrupted);
            }
        }
        interrupt.or(ledger.settle_down_to(MAX_RECEIPTS)).await.ok();
    }
    Err(Exit::Failed(format!(
        "stopped reading the input after line {}",
        ledger.lines
    )))
}

async fn send(
    topic: &Topic,
    args: &Produce,
    codecs: &Codecs,
    chunk: Chunk,
    ledger: &mut Ledger,
) -> Result<(), Exit> {
    let unreadable = |why| {
        format!(
            "could not read line {} of the input: {why}",
            ledger.lines + 1
        )
    };
    let chunk = chunk.map_err(unreadable).map_err(Exit::Failed)?;
    let headers = args
        .headers
        .iter()
        .map(|header| match header.split_once('=') {
            Some((name, value)) => Header::new(name, value),
            None => Header::null(header),
        });
    let headers: Vec<_> = headers.collect();
    let template = Message::new().headers(&headers);
    let template = args
        .partition
        .map_or(template, |partition| template.partition(partition));
    for line in chunk.split(|byte| *byte == b'\n') {
        let keyed = args.key_delimiter.as_deref().and_then(|delimiter| {
            let at = line
                .windows(delimiter.len())
                .position(|bytes| bytes == delimiter)?;
            Some([Some(&line[..at]), Some(&line[at + delimiter.len()..])])
        });
        let fields = keyed.unwrap_or([None, Some(line)]);
        let [key, value] =
            fields.map(|field| field.filter(|bytes| !(args.null && bytes.is_empty())));
        ledger.lines += 1;
        let (message, encoded);
        let plain = template.optional_key(key).optional_value(value);
        if codecs.is_empty() {
            message = plain;
        } else if line.trim_ascii().is_empty() && !args.null {
            ledger.blank += 1;
            continue;
        } else {
            // A line that ends in CRLF is still a tombstone.
            let value = value.filter(|value| !(args.null && *value == b"\r"));
            encoded = match codecs.encode(topic.name(), [key, value]).await {
                Ok(encoded) => encoded,
                Err(why) => {
                    ledger.refuse(ledger.lines, why);
                    continue;
                }
            };
            message =
                (encoded.iter()).fold(plain.optional_value(value), |message, it| it.put(message));
        }
        match topic.send(message).await {
            Ok(receipt) => ledger.pending.push_back((ledger.lines, receipt)),
            Err(error) => ledger.fail(ledger.lines, &error),
        }
    }
    Ok(())
}

/// What became of each line.
struct Ledger {
    pending: VecDeque<(u64, Receipt)>,
    lines: u64,
    /// Those of them that stand for no record, since they would have to be JSON.
    blank: u64,
    failed: u64,
    unknown: u64,
    /// A failure came that every later record would meet too.
    hopeless: bool,
    progress: Progress,
}

impl Ledger {
    /// Takes in the oldest receipts that have resolved.
    fn settle(&mut self, cx: &mut Context<'_>) {
        let mut delivered = 0;
        while let Some((line, receipt)) = self.pending.front_mut()
            && let (line, Poll::Ready(outcome)) = (*line, Pin::new(receipt).poll(cx))
        {
            self.pending.pop_front();
            match outcome {
                Ok(_) => delivered += 1,
                Err(error) => self.fail(line, &error),
            }
        }
        self.progress.advance(delivered);
    }

    async fn settle_down_to(&mut self, pending: usize) {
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

    fn fail(&mut self, line: u64, error: &Error) {
        use ErrorKind::{Authorization, Timeout, UnknownTopic};
        self.unknown += u64::from(error.may_be_written());
        self.hopeless |= error.is_fatal()
            || error.must_abort()
            || matches!(error.kind(), Authorization | Timeout | UnknownTopic);
        self.refuse(line, error);
    }

    fn refuse(&mut self, line: u64, why: impl std::fmt::Display) {
        self.failed += 1;
        if self.failed <= FAILURES_SHOWN {
            note(format_args!("line {line}: {why}"));
        }
    }
}
