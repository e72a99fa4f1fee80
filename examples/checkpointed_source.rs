//! Copies a topic's values into a file, exactly once, however often it is killed.
//!
//!     cargo run --example checkpointed_source -- --bootstrap HOST:PORT --topic orders --dir copy --readers 3
//!
//! Kill it and start it again, with any number of readers. A checkpoint is the length of the output
//! together with the source's snapshot, written in one atomic step. A restart cuts the output back to
//! that length and restores the source, so the two always agree.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use handover::source::{ReaderSnapshot, Snapshot, Source, SplitReader, Subscription};
use handover::{Client, Event};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Copies a topic's values into DIR/output, one per line, exactly once, however often it is killed.
#[derive(Parser)]
struct Args {
    /// Brokers, as HOST:PORT[,...]
    #[arg(long)]
    bootstrap: String,
    /// The topic to copy
    #[arg(long)]
    topic: String,
    /// Where the output and the checkpoint are kept
    #[arg(long)]
    dir: PathBuf,
    /// How many readers share the partitions
    #[arg(long, default_value_t = 1)]
    readers: usize,
    /// Also commit each checkpoint's offsets under this group, for lag monitors
    #[arg(long)]
    group: Option<String>,
}

/// The job's state. A reader changes both fields under one lock.
struct State {
    output: File,
    progress: Vec<ReaderSnapshot>,
}

async fn copy(index: usize, mut reader: SplitReader, state: Arc<Mutex<State>>) -> Result<()> {
    loop {
        if let Event::Records(batch) = reader.poll().await? {
            let mut lines = Vec::new();
            for record in &batch {
                lines.extend_from_slice(record.value().unwrap_or_default());
                lines.push(b'\n');
            }
            let mut state = state.lock().await;
            state.output.write_all(&lines)?;
            state.progress[index] = reader.snapshot();
        }
    }
}

fn save(path: &Path, length: u64, snapshot: &Snapshot) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&length.to_be_bytes())?;
    file.write_all(&snapshot.to_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)
}

fn load(path: &Path) -> Result<Option<(u64, Snapshot)>> {
    if !path.try_exists()? {
        return Ok(None);
    }
    let bytes = fs::read(path)?;
    let (length, snapshot) = bytes.split_first_chunk().ok_or("it is cut short")?;
    Ok(Some((
        u64::from_be_bytes(*length),
        Snapshot::from_bytes(snapshot)?,
    )))
}

async fn run(args: Args) -> Result<()> {
    let (checkpoint, output) = (args.dir.join("checkpoint"), args.dir.join("output"));
    let output = fs::create_dir_all(&args.dir)
        .and_then(|()| File::options().create(true).append(true).open(&output))
        .map_err(|error| format!("could not open {}: {error}", output.display()))?;
    output
        .try_lock()
        .map_err(|error| format!("could not lock {}: {error}", args.dir.display()))?;
    let saved = load(&checkpoint).map_err(|error| format!("{}: {error}", checkpoint.display()))?;

    let client = Client::connect(args.bootstrap).await?;
    let mut builder = Source::builder(&client, Subscription::topics([args.topic]))
        .readers(args.readers)
        .discovery_interval(Duration::from_secs(5));
    if let Some(group) = &args.group {
        builder = builder.group_id(group);
    }
    let found = output.metadata()?.len();
    match saved {
        Some((length, snapshot)) if length <= found => {
            output.set_len(length)?;
            builder = builder.restore(snapshot);
        }
        None if found == 0 => {}
        _ => {
            return Err(format!(
                "the output in {} does not match a checkpoint",
                args.dir.display()
            )
            .into());
        }
    }
    let (source, readers) = builder.build().await?;

    let progress: Vec<_> = readers.iter().map(SplitReader::snapshot).collect();
    save(
        &checkpoint,
        output.metadata()?.len(),
        &source.snapshot(progress.clone())?,
    )?;
    let state = Arc::new(Mutex::new(State { output, progress }));
    let mut tasks = JoinSet::new();
    for (index, reader) in readers.into_iter().enumerate() {
        tasks.spawn(copy(index, reader, state.clone()));
    }
    let mut last = None;
    loop {
        tokio::select! {
            Some(failed) = tasks.join_next() => return failed?,
            () = tokio::time::sleep(Duration::from_millis(500)) => {}
        }
        let (length, snapshot) = {
            let state = state.lock().await;
            state.output.sync_data()?;
            (
                state.output.metadata()?.len(),
                source.snapshot(state.progress.clone())?,
            )
        };
        if last.as_ref() != Some(&snapshot) {
            save(&checkpoint, length, &snapshot)?;
            eprintln!("checkpoint at {length} bytes");
            if args.group.is_some()
                && let Err(error) = source.commit(&snapshot).await
            {
                eprintln!("warning: {error}");
            }
            last = Some(snapshot);
        }
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
