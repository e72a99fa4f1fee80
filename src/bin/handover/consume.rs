//! `handover consume`.

use std::collections::BTreeSet;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use handover::{
    Batch, Checkpoint, Client, Consumer, ErrorKind, Event, GroupConsumer, Record, Start, Stop,
    TopicPartition,
};

use crate::args::{Consume, Offset};
use crate::console::{Exit, note};
use crate::format::{Decoded, write_json};
use crate::interrupt::{CLOSE_TIMEOUT, Interrupt};
use crate::progress::Progress;
use crate::schemas::Codecs;
use crate::starts::Starts;

pub async fn run(client: &Client, args: &Consume, interrupt: &Interrupt) -> Result<(), Exit> {
    let mut printer = Printer {
        args,
        codecs: Codecs::to_read(client, &args.formats, |it| {
            args.json || args.format.shows(it)
        })?,
        out: BufWriter::with_capacity(64 << 10, io::stdout()),
        left: args.count.unwrap_or(u64::MAX),
        // Records on the same terminal are progress enough.
        progress: Progress::new(
            "consumed",
            !args.connection.quiet && !io::stdout().is_terminal(),
        ),
    };
    let stop = match args.offsets.iter().find(|offset| offset.is_stop()) {
        Some(&Offset::StopTime(time)) => Stop::Timestamp(time),
        _ if args.exit => Stop::Latest,
        _ => Stop::Never,
    };
    let start = args.offsets.iter().find(|offset| !offset.is_stop());
    let mut starts = Starts::new(client, start.copied())?;
    let mut input = match &args.group {
        Some(group) => {
            let member = GroupConsumer::builder(client, group).topics(&args.topics);
            Input::Member(member.stop(stop).build()?)
        }
        None => {
            let mut consumer = Consumer::builder(client).build()?;
            for partition in interrupt.or(partitions(client, args)).await?? {
                consumer.assign(partition.clone(), Start::Earliest, stop);
                if starts.look_up(&partition) {
                    consumer.pause(&partition);
                }
            }
            Input::Alone(consumer)
        }
    };
    let read = read(&mut input, &mut starts, &mut printer, interrupt).await;
    match (read, input) {
        (read, Input::Alone(_)) => read,
        (read, Input::Member(member)) => match (read, member.close(CLOSE_TIMEOUT).await) {
            (Ok(()) | Err(Exit::Quiet), closed) => Ok(closed?),
            (failed, _) => failed,
        },
    }
}

async fn partitions(client: &Client, args: &Consume) -> Result<BTreeSet<TopicPartition>, Exit> {
    let topics: Vec<_> = args.topics.iter().map(String::as_str).collect();
    let mut partitions = BTreeSet::new();
    for topic in client.metadata(&topics).await?.topics() {
        Exit::unless_partition_exists(
            topic.name(),
            args.partition,
            topic.partitions().len() as i32,
        )?;
        let wanted =
            |partition: &TopicPartition| args.partition.is_none_or(|p| p == partition.partition());
        partitions.extend(topic.topic_partitions().filter(wanted));
    }
    Ok(partitions)
}

enum Input {
    Alone(Consumer),
    Member(GroupConsumer),
}

impl Input {
    async fn poll(&mut self) -> handover::Result<Event> {
        match self {
            Self::Alone(consumer) => consumer.poll().await,
            Self::Member(member) => member.poll().await,
        }
    }

    fn resume_at(&mut self, partition: &TopicPartition, start: Start) -> handover::Result<bool> {
        match self {
            Self::Alone(it) => it.seek(partition, start).map(|()| it.resume(partition)),
            Self::Member(it) => it.seek(partition, start).map(|()| it.resume(partition)),
        }
    }
}

/// A partition is paused until its start is known.
async fn read(
    input: &mut Input,
    starts: &mut Starts,
    printer: &mut Printer<'_>,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let mut finished = false;
    while printer.left > 0 && (!finished || starts.is_looking()) {
        let event = tokio::select! {
            biased;
            found = interrupt.or(starts.next()), if starts.is_looking() => {
                let (partition, start) = found??;
                match input.resume_at(&partition, start) {
                    Err(error) if error.kind() == ErrorKind::NotAssigned => starts.forget(&partition),
                    moved => finished &= !moved?,
                }
                continue;
            }
            event = interrupt.or(input.poll()), if !finished => event?,
        };
        match (event, &mut *input) {
            (Ok(Event::Records(batch)), input) => {
                let (left_out, failure) = printer.print(&batch, interrupt).await?;
                if let Input::Member(member) = input {
                    // Only what is known to have been printed may be committed.
                    let offset = left_out.unwrap_or(batch.next_offset());
                    let resume = Checkpoint::new(offset).with_leader_epoch(batch.leader_epoch());
                    member.mark(batch.partition(), resume)?;
                }
                failure.map_or(Ok(()), Err)?;
            }
            (Ok(Event::Assigned(partitions)), Input::Member(member)) => {
                for partition in partitions.iter().filter(|p| starts.look_up(p)) {
                    member.pause(partition);
                }
            }
            (Ok(Event::Finished), _) => finished = true,
            (Err(error), Input::Member(_))
                if error.kind() == ErrorKind::UnknownTopic && !error.is_fatal() =>
            {
                printer.warn(format_args!("{error}; waiting for it"));
            }
            (other, _) => printer.remark(&other?),
        }
    }
    Ok(())
}

struct Printer<'a> {
    args: &'a Consume,
    codecs: Codecs,
    out: BufWriter<Stdout>,
    /// How many more records `-c` allows.
    left: u64,
    progress: Progress,
}

impl Printer<'_> {
    /// Prints and flushes the records. Gives the first offset that it left out, and why unless that was `-c`.
    async fn print(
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
                write_json(&mut self.out, batch.partition(), record, &decoded)?;
            } else {
                self.args
                    .format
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

    fn remark(&self, event: &Event) {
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

    fn warn(&self, message: std::fmt::Arguments<'_>) {
        if !self.args.connection.quiet {
            note(format_args!("warning: {message}"));
        }
    }
}
