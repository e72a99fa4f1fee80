//! `handover consume --share`.

use handover::{Client, ErrorKind, ShareConsumer, ShareEvent, Verdict};

use crate::args::Consume;
use crate::console::Exit;
use crate::interrupt::{CLOSE_TIMEOUT, Interrupt};
use crate::printer::Printer;

pub async fn run(
    client: &Client,
    group: &str,
    args: &Consume,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    let mut printer = Printer::new(client, args)?;
    let member = ShareConsumer::builder(client, group).topics(&args.topics);
    let mut member = member.build()?;
    let read = read(&mut member, &mut printer, interrupt).await;
    let closed = member.close(CLOSE_TIMEOUT).await;
    match read {
        Ok(()) | Err(Exit::Quiet) => Ok(closed?),
        failed => failed,
    }
}

async fn read(
    member: &mut ShareConsumer,
    printer: &mut Printer<'_>,
    interrupt: &Interrupt,
) -> Result<(), Exit> {
    while printer.wants_more() {
        let limit = printer.limit().unwrap_or(usize::MAX);
        match interrupt.or(member.poll_at_most(limit)).await? {
            Ok(ShareEvent::Records(records)) => {
                // Only what is known to have been printed may be accepted.
                let printed = printer.print(records.batch(), interrupt).await;
                let Ok((None, None)) = printed else {
                    let end = printed.as_ref().ok().and_then(|(left_out, _)| *left_out);
                    for record in records.iter().take_while(|it| Some(it.offset()) < end) {
                        records.settle(record.offset(), Verdict::Accept);
                    }
                    if let attempt @ 2.. = records.delivery_count() {
                        printer.warn(format_args!(
                            "releasing unprinted records of {} after attempt {attempt}; a share group drops a record after its last",
                            records.batch().partition()
                        ));
                    }
                    records.release();
                    return printed?.1.map_or(Ok(()), Err);
                };
                records.accept();
            }
            Err(error) if error.kind() == ErrorKind::UnknownTopic && !error.is_fatal() => {
                printer.warn(format_args!("{error}; waiting for it"));
            }
            // A lost acknowledgement is logged.
            other => drop(other?),
        }
    }
    Ok(())
}
