//! `handover produce`.

use std::future::poll_fn;
use std::io;

use handover::{Client, Header, Message, Producer, Properties, Topic};
use memchr::memmem::Finder;

use crate::args::Produce;
use crate::chunk::Chunk;
use crate::console::{Exit, note};
use crate::input::{self, Input};
use crate::interrupt::{CLOSE_TIMEOUT, Interrupt};
use crate::ledger::Ledger;
use crate::schemas::Codecs;

/// The producer's budget counts bytes, so tiny records could pile up receipts without this.
const MAX_RECEIPTS: usize = 500_000;

pub fn configure(args: &Produce, properties: &mut Properties) -> Result<(), Exit> {
    args.check().map_err(|why| Exit::Usage(why.into()))?;
    args.files.iter().try_for_each(|path| input::check(path))?;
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
    Exit::unless_partition_exists(&args.topic, args.partition(), topic.partition_count())?;
    let has_keys = args.key_delimiter.is_some() || args.key.is_some();
    let codecs = Codecs::to_write(client, &args.topic, &args.formats, &args.schemas, has_keys);
    let codecs = interrupt.or(codecs).await??;
    if transactional {
        interrupt.or(producer.init_transactions()).await??;
        producer.begin_transaction()?;
    }

    let mut ledger = Ledger::new(args);
    let fed = feed(&topic, args, &codecs, &mut ledger, interrupt).await;
    // Receipts tell the same failures as a flush does, line by line.
    let flushed = interrupt.or(producer.flush()).await;
    let mut committed = None;
    if transactional && fed.is_ok() && matches!(flushed, Ok(Ok(()))) && ledger.failed == 0 {
        committed = Some(producer.commit_transaction().await);
    }
    let closed = producer.close(CLOSE_TIMEOUT).await;
    ledger.settle_down_to(0).await;

    let (records, failed, unknown) = (ledger.records, ledger.failed, ledger.unknown);
    drop(ledger);
    if let Err(Exit::Failed(why)) = &fed {
        note(format_args!("error: {why}"));
    }
    if transactional {
        let aborted = format!("the transaction was aborted, so none of {records} records counts");
        return Ok(committed.ok_or(Exit::Failed(aborted))??);
    }
    if failed > 0 || matches!(fed, Err(Exit::Failed(_))) {
        let mut summary = match failed {
            0 => format!("the input was not read to its end; {records} records were delivered"),
            _ => format!("{failed} of {records} records were not delivered"),
        };
        if unknown > 0 {
            summary += &format!(", though {unknown} of them may have been written");
        }
        return Err(Exit::Failed(summary));
    }
    Ok(closed?)
}

/// Sends the input until it ends, a signal comes or there is no point in going on.
async fn feed(
    topic: &Topic,
    args: &Produce,
    codecs: &Codecs,
    ledger: &mut Ledger<'_>,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let mut input = match args.sends_whole_files() {
        true => Input::files(args.files.clone()),
        false => Input::delimited(args.files.first(), &args.delimiter),
    };
    while !ledger.hopeless {
        if Some(ledger.records) == args.count {
            return Ok(());
        }
        let next = poll_fn(|cx| {
            ledger.settle(cx);
            input.poll_next(cx)
        });
        match interrupt.or(next).await {
            Ok(Some(chunk)) => input.reuse(send(topic, args, codecs, chunk, ledger).await?),
            Ok(None) => return Ok(()),
            Err(interrupted) => {
                if let Some(chunk) = input.take_waiting() {
                    send(topic, args, codecs, chunk, ledger).await?;
                }
                return Err(interrupted);
            }
        }
        interrupt.or(ledger.settle_down_to(MAX_RECEIPTS)).await.ok();
    }
    let last = ledger.name(ledger.read);
    Err(Exit::Failed(format!(
        "stopped reading the input after {last}"
    )))
}

async fn send(
    topic: &Topic,
    args: &Produce,
    codecs: &Codecs,
    chunk: io::Result<Chunk>,
    ledger: &mut Ledger<'_>,
) -> Result<Chunk, Exit> {
    let unreadable = |why| format!("could not read {}: {why}", ledger.name(ledger.read + 1));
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
    let template = (args.partition()).map_or(template, |partition| template.partition(partition));
    let finder = args.key_delimiter.as_deref().map(Finder::new);
    let fixed_key = args.key.as_ref().map(|key| key.as_encoded_bytes());
    let is_plain = codecs.is_empty();
    for record in chunk.records() {
        if Some(ledger.records) == args.count {
            break;
        }
        ledger.read += 1;
        // With a schema, a line that holds only the `\r` of CRLF is as empty as any.
        if record.is_empty() || (!is_plain && record.trim_ascii().is_empty()) {
            ledger.pass_over();
            continue;
        }
        ledger.records += 1;
        let keyed = finder.as_ref().and_then(|finder| {
            let at = finder.find(record)?;
            let fields = [&record[..at], &record[at + finder.needle().len()..]];
            Some(fields.map(|field| Some(field).filter(|it| !(args.null && it.is_empty()))))
        });
        let [key, value] = keyed.unwrap_or([None, Some(record)]);
        let key = key.or(fixed_key);
        let message = || template.optional_key(key);
        let sent = if is_plain {
            topic.send(message().optional_value(value)).await
        } else {
            // A line that ends in CRLF is still a tombstone.
            let value = value.filter(|value| !(args.null && *value == b"\r"));
            let encoded = match codecs.encode(topic.name(), [key, value]).await {
                Ok(encoded) => encoded,
                Err(why) => {
                    ledger.refuse(ledger.read, why);
                    continue;
                }
            };
            let plain = message().optional_value(value);
            let message = encoded.iter().fold(plain, |message, it| it.put(message));
            topic.send(message).await
        };
        match sent {
            Ok(receipt) => ledger.pending.push(receipt, ledger.read),
            Err(error) => ledger.fail(ledger.read, &error),
        }
    }
    Ok(chunk)
}
