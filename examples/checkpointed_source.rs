//! Copies a topic's values into a file, exactly once, however often it is killed.
//!
//!     cargo run --example checkpointed_source [-- --bootstrap HOST:PORT --topic TOPIC --dir DIR --readers 3]
//!
//! On a real cluster, kill it and start it again, with any number of readers. A checkpoint is the
//! length of the output together with the source's snapshot, written in one atomic step. A restart
//! cuts the output back to that length and restores the source, so the two always agree.

mod common;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use handover::Event;
use handover::source::{Offsets, ReaderSnapshot, Snapshot, Source, SplitReader, Subscription};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Copies a topic's values into DIR/output, one per line, exactly once, however often it is killed.
#[derive(Parser)]
#[command(mut_arg("bootstrap", |bootstrap| bootstrap.requires("dir")))]
struct Args {
    #[command(flatten)]
    kafka: common::Kafka,
    /// The topic to copy
    #[arg(long, default_value = "orders")]
    topic: String,
    /// Where the output and the checkpoint are kept
    #[arg(long, requires = "bootstrap")]
    dir: Option<PathBuf>,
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
        match reader.poll().await? {
            Event::Records(batch) => {
                let mut lines = Vec::new();
                for record in &batch {
                    lines.extend_from_slice(record.value().unwrap_or_default());
                    lines.push(b'\n');
                }
                let mut state = state.lock().await;
                state.output.write_all(&lines)?;
                state.progress[index] = reader.snapshot();
            }
            Event::Finished => return Ok(()),
            _ => {}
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

async fn run(mut args: Args, dir: &Path) -> Result<()> {
    let (checkpoint, output) = (dir.join("checkpoint"), dir.join("output"));
    let output = fs::create_dir_all(dir)
        .and_then(|()| File::options().create(true).append(true).open(&output))
        .map_err(|error| format!("could not open {}: {error}", output.display()))?;
    output
        .try_lock()
        .map_err(|error| format!("could not lock {}: {error}", dir.display()))?;
    let saved = load(&checkpoint).map_err(|error| format!("{}: {error}", checkpoint.display()))?;

    let client = args.kafka.connect().await?;
    let mut builder = Source::builder(&client, Subscription::topics([args.topic]))
        .readers(args.readers)
        .discovery_interval(Duration::from_secs(5));
    if args.kafka.is_in_memory() {
        builder = builder.stop(Offsets::Latest);
    }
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
                dir.display()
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
    while !tasks.is_empty() {
        tokio::select! {
            Some(ended) = tasks.join_next() => ended??,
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
    Ok(())
}

/// The in-memory cluster is gone after this run, so its checkpoints are of no use to the next.
async fn demonstrate(args: Args) -> Result<()> {
    let dir = tempfile::tempdir()?;
    run(args, dir.path()).await?;
    print!("{}", fs::read_to_string(dir.path().join("output"))?);
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    let outcome = match args.dir.clone() {
        Some(dir) => run(args, &dir).await,
        None => demonstrate(args).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
