//! Commands that show what they would do, and do it only with `--execute`.

use std::io::{self, BufWriter, Stdout, Write};

use crate::console::{Exit, note};

pub async fn show_and_execute(
    (execute, quiet): (bool, bool),
    show: impl FnOnce(&mut BufWriter<Stdout>) -> io::Result<()>,
    work: impl Future<Output = Vec<handover::Result<()>>>,
) -> Result<(), Exit> {
    let mut out = BufWriter::new(io::stdout());
    match show(&mut out).and_then(|()| out.flush()) {
        // A reader that has left must not turn the work that was asked for into a silent success.
        Err(error) if execute && error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    if execute {
        Exit::unless_all_done(work.await)?;
    }
    if !quiet {
        note(match execute {
            true => "Done.",
            false => "Nothing has been changed. Add --execute to carry this out.",
        });
    }
    Ok(())
}
