//! `handover consume`.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use handover::Isolation::ReadUncommitted;
use handover::{
    Admin, Batch, Checkpoint, Client, Consumer, Event, GroupConsumer, Start, Stop, TopicPartition,
};

use crate::args::{Consume, Offset};
use crate::console::{Exit, note};
use crate::format::write_json;
use crate::interrupt::{CLOSE_TIMEOUT, Interrupt};
use crate::progress::Progress;

/// The part of a partition that the flags ask for.
#[derive(Clone, Copy)]
struct Span {
    start: Option<Start>,
    stop: Stop,
}

type Spans = BTreeMap<TopicPartition, Span>;

pub async fn run(client: &Client, args: &Consume, interrupt: &Interrupt) -> Result<(), Exit> {
    let spans = interrupt.or(spans(client, args)).await??;
    let printer = Printer {
        args,
        out: BufWriter::with_capacity(64 << 10, io::stdout()),
        left: args.count.unwrap_or(u64::MAX),
        // Records on the same terminal are progress enough.
        progress: Progress::new(
            "consumed",
            !args.connection.quiet && !io::stdout().is_terminal(),
        ),
    };
    match &args.group {
        Some(group) => in_group(client, group, spans, printer, interrupt).await,
        None => alone(client, spans, printer, interrupt).await,
    }
}

async fn spans(client: &Client, args: &Consume) -> Result<Spans, Exit> {
    let topics: Vec<_> = args.topics.iter().map(String::as_str).collect();
    let mut partitions = Vec::new();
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

    let admin = Admin::new(client);
    let look_up = async |start| {
        admin
            .list_offsets(partitions.clone(), start, ReadUncommitted)
            .await
    };
    let (firsts, ends) = (
        look_up(Start::Earliest).await?,
        look_up(Start::Latest).await?,
    );
    let whole = |(partition, &end): (&TopicPartition, _)| {
        (
            partition.clone(),
            Span {
                start: None,
                stop: if args.exit {
                    Stop::Offset(end)
                } else {
                    Stop::Never
                },
            },
        )
    };
    let mut spans: Spans = ends.iter().map(whole).collect();
    for &offset in &args.offsets {
        for (partition, span) in &mut spans {
            let (first, end) = (firsts[partition], ends[partition]);
            let at = |offset: i64| Some(Start::Offset(offset.max(first).min(end)));
            match offset {
                Offset::Beginning => span.start = at(first),
                Offset::End => span.start = at(end),
                Offset::At(offset) => span.start = at(offset),
                Offset::BeforeEnd(count) => span.start = at(end - count),
                Offset::StartTime(time) => span.start = Some(Start::Timestamp(time)),
                Offset::StopTime(time) => span.stop = Stop::Timestamp(time),
            }
        }
    }
    Ok(spans)
}

async fn alone(
    client: &Client,
    spans: Spans,
    mut printer: Printer<'_>,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let mut consumer = Consumer::builder(client).build()?;
    for (partition, Span { start, stop }) in spans {
        consumer.assign(partition, start.unwrap_or(Start::Earliest), stop);
    }
    while printer.left > 0 {
        match interrupt.or(consumer.poll()).await?? {
            Event::Records(batch) => drop(printer.print(&batch)?),
            Event::Finished => break,
            other => printer.remark(&other),
        }
    }
    Ok(())
}

async fn in_group(
    client: &Client,
    group: &str,
    mut spans: Spans,
    mut printer: Printer<'_>,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let args = printer.args;
    let stop = match args.offsets.iter().find(|offset| offset.is_stop()) {
        Some(&Offset::StopTime(time)) => Stop::Timestamp(time),
        _ if args.exit => Stop::Latest,
        _ => Stop::Never,
    };
    let mut member = GroupConsumer::builder(client, group)
        .topics(&args.topics)
        .stop(stop)
        .build()?;
    let read = async {
        while printer.left > 0 {
            match interrupt.or(member.poll()).await?? {
                Event::Records(batch) => {
                    // Only what is known to have been printed may be committed.
                    let offset = printer.print(&batch)?.unwrap_or(batch.next_offset());
                    let resume = Checkpoint::new(offset).with_leader_epoch(batch.leader_epoch());
                    member.mark(batch.partition(), resume)?;
                }
                Event::Assigned(partitions) => {
                    for partition in partitions {
                        if let Some(start) = spans.remove(&partition).and_then(|span| span.start) {
                            member.seek(&partition, start)?;
                        }
                    }
                }
                Event::Finished => break,
                other => printer.remark(&other),
            }
        }
        Ok(())
    }
    .await;
    let closed = member.close(CLOSE_TIMEOUT).await;
    match read {
        Ok(()) | Err(Exit::Quiet) => Ok(closed?),
        failed => failed,
    }
}

struct Printer<'a> {
    args: &'a Consume,
    out: BufWriter<Stdout>,
    /// How many more records `-c` allows.
    left: u64,
    progress: Progress,
}

impl Printer<'_> {
    /// Prints and flushes the records, and returns the first offset that `-c` left out.
    fn print(&mut self, batch: &Batch) -> io::Result<Option<i64>> {
        let null: &[u8] = if self.args.null { b"NULL" } else { b"" };
        let (before, mut left_out) = (self.left, None);
        for record in batch {
            if self.left == 0 {
                left_out = Some(record.offset());
                break;
            }
            self.left -= 1;
            if self.args.json {
                write_json(&mut self.out, batch.partition(), record)?;
            } else {
                self.args
                    .format
                    .write(&mut self.out, batch.partition(), record, null)?;
            }
        }
        self.out.flush()?;
        self.progress.advance(before - self.left);
        Ok(left_out)
    }

    fn remark(&self, event: &Event) {
        if let Event::Reset {
            partition,
            position,
            cause,
            ..
        } = event
            && !self.args.connection.quiet
        {
            note(format_args!(
                "warning: {partition} continues at offset {position} ({cause:?})"
            ));
        }
    }
}
