//! `handover app`.

mod json;
mod text;

use std::io::{self, Write};

use handover::Client;
use handover::app::App;

use crate::args;
use crate::console::{Exit, note};

pub async fn run(client: &Client, command: &args::App) -> Result<(), Exit> {
    let args::Job {
        app: name,
        json,
        connection,
    } = command.job();
    let app = App::new(client, name)?;
    // With the name in order, whatever else is wrong is not a matter of usage.
    let failed = |error: handover::Error| Exit::Failed(error.to_string());
    let mut out = io::BufWriter::new(io::stdout());
    let (plan, execute) = match command {
        args::App::Describe(_) => {
            let description = app.describe().await.map_err(failed)?;
            match json {
                true => writeln!(out, "{}", json::description(&description))?,
                false => text::description(&mut out, &description)?,
            }
            return Ok(out.flush()?);
        }
        args::App::Reset(args) => (app.plan_reset().await, args.execute),
        args::App::Delete(args) => (app.plan_delete().await, args.execute),
    };
    let plan = plan.map_err(failed)?;
    let printed = match json {
        true => writeln!(out, "{}", json::plan(name, &plan)),
        false => text::plan(&mut out, &plan),
    };
    match printed.and_then(|()| out.flush()) {
        // A reader that has left must not turn the work that was asked for into a silent success.
        Err(error) if execute && error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    if execute {
        plan.execute().await.map_err(failed)?;
    }
    if !connection.quiet {
        note(match execute {
            true => "Done.",
            false => "Nothing has been changed. Add --execute to carry this out.",
        });
    }
    Ok(())
}
