//! `handover consume`.

use handover::{
    Admin, Checkpoint, Client, Consumer, ErrorCode, ErrorKind, Event, GroupConsumer, Start, Stop,
    TopicPartition,
};

use crate::args::{Consume, Offset};
use crate::console::Exit;
use crate::interrupt::{CLOSE_TIMEOUT, Interrupt};
use crate::printer::Printer;
use crate::selection::{Selection, partitions};
use crate::starts::Starts;
use crate::stored::Stored;

/// `stored_by` is a group whose offsets are used without joining it.
pub async fn run(
    client: &Client,
    args: &Consume,
    stored_by: Option<&str>,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let mut printer = Printer::new(client, args)?;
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
            let admin = Admin::new(client);
            let wanted = args
                .topics
                .iter()
                .map(|it| Selection::new(it, args.partition()));
            let partitions = interrupt
                .or(partitions(&admin, &Vec::from_iter(wanted)))
                .await??;
            let stored = stored_by.map(|group| Stored::new(client, group));
            let firsts = match stored_by {
                Some(group) => {
                    interrupt
                        .or(admin.group_starts(group, partitions))
                        .await??
                }
                None => (partitions.into_iter().map(|it| (it, Start::Earliest))).collect(),
            };
            for (partition, first) in firsts {
                consumer.assign(partition.clone(), first, stop);
                if starts.look_up(&partition) {
                    consumer.pause(&partition);
                }
            }
            Input::Alone(consumer, stored)
        }
    };
    let read = read(&mut input, &mut starts, &mut printer, interrupt).await;
    let closed = match input {
        Input::Alone(_, None) => Ok(()),
        Input::Alone(_, Some(mut stored)) => store(&mut stored, &printer).await,
        Input::Member(member) => member.close(CLOSE_TIMEOUT).await,
    };
    match read {
        Ok(()) | Err(Exit::Quiet) => Ok(closed?),
        failed => failed,
    }
}

/// A group that has members refuses, which is no failure for one who only looks at what it has left.
async fn store(stored: &mut Stored, printer: &Printer<'_>) -> handover::Result<()> {
    stored.commit().await.or_else(|error| match error.code() {
        Some(ErrorCode::UNKNOWN_MEMBER_ID | ErrorCode::REBALANCE_IN_PROGRESS) => {
            printer.warn(format_args!(
                "the group has members, so its offsets stay as they are"
            ));
            Ok(())
        }
        _ => Err(error),
    })
}

enum Input {
    Alone(Consumer, Option<Stored>),
    Member(GroupConsumer),
}

impl Input {
    async fn poll(&mut self) -> handover::Result<Event> {
        match self {
            Self::Alone(consumer, _) => consumer.poll().await,
            Self::Member(member) => member.poll().await,
        }
    }

    fn resume_at(&mut self, partition: &TopicPartition, start: Start) -> handover::Result<bool> {
        match self {
            Self::Alone(it, _) => it.seek(partition, start).map(|()| it.resume(partition)),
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
    while printer.wants_more() && (!finished || starts.is_looking()) {
        let event = tokio::select! {
            biased;
            found = interrupt.or(starts.next()), if starts.is_looking() => {
                let (partition, start) = found??;
                match input.resume_at(&partition, start) {
                    Err(error) if error.kind() == ErrorKind::NotAssigned => {}
                    moved => finished &= !moved?,
                }
                continue;
            }
            event = interrupt.or(input.poll()), if !finished => event?,
        };
        match (event, &mut *input) {
            (Ok(Event::Records(batch)), input) => {
                let (left_out, failure) = printer.print(&batch, interrupt).await?;
                // Only what is known to have been printed may be committed.
                let offset = left_out.unwrap_or(batch.next_offset());
                let resume = Checkpoint::new(offset).with_leader_epoch(batch.leader_epoch());
                starts.reached(batch.partition(), offset);
                match input {
                    Input::Member(member) => member.mark(batch.partition(), resume)?,
                    Input::Alone(_, Some(stored)) => {
                        if stored.mark(batch.partition(), resume) {
                            interrupt.or(store(stored, printer)).await??;
                        }
                    }
                    Input::Alone(_, None) => {}
                }
                failure.map_or(Ok(()), Err)?;
            }
            (Ok(Event::Assigned(partitions)), Input::Member(member)) => {
                for partition in partitions.iter().filter(|p| starts.look_up(p)) {
                    member.pause(partition);
                }
            }
            (
                Ok(Event::Progress {
                    partition,
                    position,
                    ..
                }),
                _,
            ) => starts.reached(&partition, position),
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
