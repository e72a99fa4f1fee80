//! `handover app`.

mod json;
mod text;

use std::io::{self, Write};

use handover::Client;
use handover::app::App;

use crate::args;
use crate::console::Exit;
use crate::plan::show_and_execute;

pub async fn run(client: &Client, command: &args::App) -> Result<(), Exit> {
    let args::Job { app: name, listing } = command.job();
    let app = App::new(client, name)?;
    // With the name in order, whatever else is wrong is not a matter of usage.
    let (plan, execute) = match command {
        args::App::Describe(_) => {
            let description = app.describe().await.map_err(Exit::failed)?;
            let mut out = io::BufWriter::new(io::stdout());
            match listing.json {
                true => writeln!(out, "{}", json::description(&description))?,
                false => text::description(&mut out, &description)?,
            }
            return Ok(out.flush()?);
        }
        args::App::Reset(args) => (app.plan_reset().await, args.execute),
        args::App::Delete(args) => (app.plan_delete().await, args.execute),
    };
    let plan = plan.map_err(Exit::failed)?;
    let mut shown = Vec::new();
    match listing.json {
        true => writeln!(shown, "{}", json::plan(name, &plan))?,
        false => text::plan(&mut shown, &plan)?,
    }
    show_and_execute(
        (execute, listing.connection.quiet),
        |out| out.write_all(&shown),
        async { vec![plan.execute().await] },
    )
    .await
}
