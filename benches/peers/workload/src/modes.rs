//! The kinds of job, written once for every Rust client.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Corpus, Fields, Input, Result, Tally, measured};

pub trait Writer: Sized + Sync {
    fn open(job: &Fields) -> Result<Self>;
    /// Queues the records, waiting only for buffer space.
    fn send(&self, records: impl Iterator<Item = Input>) -> Result;
    /// Waits until the broker has acknowledged everything.
    fn flush(&self) -> Result;
    fn close(self) -> Result;
}

pub trait Reader: Sized {
    type Connected;

    /// Reaches the cluster, but reads nothing yet.
    fn connect(job: &Fields) -> Result<Self::Connected>;
    /// Starts at offset 0 of every partition, as a member of the job's group if it names one.
    fn start(connected: Self::Connected, job: &Fields) -> Result<Self>;
    /// Waits for records. Returns whether it was woken instead.
    fn poll(&mut self, each: impl FnMut(Option<&[u8]>, &[u8])) -> Result<bool>;
    /// A way for another thread to interrupt `poll`, if the client has one.
    fn waker(&self) -> Option<Box<dyn FnOnce() + Send>>;
    fn close(self) -> Result;
}

/// Runs a job. `transform` copies the job's topic to its output exactly once, inside [`measured`].
pub fn run<W: Writer, R: Reader>(job: &Fields, transform: fn(&Fields) -> Result) -> Result {
    match job.text("mode") {
        "produce" => produce::<W>(job),
        "consume" => consume::<R>(job),
        "transform" => transform(job),
        "paced" => paced::<W, R>(job),
        "lifecycle" => measured(|| lifecycle::<R>(job)),
        other => Err(format!("unknown mode {other:?}").into()),
    }
}

/// A writer that already has its metadata, producer id and connection.
fn primed<W: Writer>(job: &Fields) -> Result<W> {
    let writer = W::open(job)?;
    writer.send([(None, &[][..])].into_iter())?;
    writer.flush()?;
    Ok(writer)
}

fn produce<W: Writer>(job: &Fields) -> Result {
    let (corpus, writer) = (Corpus::of(job)?, primed::<W>(job)?);
    let (count, threads): (usize, usize) = (job.get("count"), job.get("threads"));
    let share =
        |n: usize| writer.send(corpus.records(count * n / threads..count * (n + 1) / threads));
    measured(|| {
        thread::scope(|scope| {
            let others: Vec<_> = (1..threads)
                .map(|n| scope.spawn(move || share(n)))
                .collect();
            share(0)?;
            others.into_iter().try_for_each(join)
        })?;
        writer.flush().map(|()| Fields::default())
    })?;
    writer.close()
}

fn consume<R: Reader>(job: &Fields) -> Result {
    let (connected, count) = (R::connect(job)?, job.get("count"));
    let mut started = None;
    measured(|| {
        let reader = started.insert(R::start(connected, job)?);
        let mut tally = Tally::default();
        while tally.count < count {
            reader.poll(|key, value| tally.add(key, value))?;
        }
        Ok(tally.findings())
    })?;
    started.map_or(Ok(()), R::close)
}

/// Sends `burst` records every `gap` milliseconds, each ending in its time of sending, and reads them.
fn paced<W: Writer, R: Reader>(job: &Fields) -> Result {
    let (corpus, writer) = (Corpus::of(job)?, primed::<W>(job)?);
    let mut reader = R::start(R::connect(job)?, job)?;
    let mut is_reading = false;
    while !is_reading {
        reader.poll(|_, _| is_reading = true)?;
    }
    let (count, burst, gap): (usize, usize, _) =
        (job.get("count"), job.get("burst"), job.millis("gap"));
    measured(|| {
        let began = Instant::now();
        let now = || began.elapsed().as_micros() as u64;
        let stamp = |(key, value): Input| -> Input {
            (
                key,
                [&value[..value.len() - 8], &now().to_le_bytes()]
                    .concat()
                    .leak(),
            )
        };
        let (mut tally, mut latencies) = (Tally::default(), Vec::with_capacity(count));
        thread::scope(|scope| {
            let sender = scope.spawn(|| {
                for (tick, first) in (1..).zip((0..count).step_by(burst)) {
                    thread::sleep((gap * tick).saturating_sub(began.elapsed()));
                    writer.send(corpus.records(first..count.min(first + burst)).map(stamp))?;
                }
                Ok(())
            });
            while tally.count < count {
                reader.poll(|key, value| {
                    tally.add(key, value);
                    latencies.extend(
                        value
                            .last_chunk()
                            .map(|sent| now() - u64::from_le_bytes(*sent)),
                    );
                })?;
            }
            join(sender)
        })?;
        Ok(tally.findings().with_list("latency", &latencies))
    })?;
    writer.close()?;
    reader.close()
}

/// Opens, wakes and closes readers for `duration`. Each sits for `gap` after its first record: outside
/// `poll` if it is `stalled`, and otherwise inside.
fn lifecycle<R: Reader>(job: &Fields) -> Result<Fields> {
    let (began, gap) = (Instant::now(), job.millis("gap"));
    let mut tally = Tally::default();
    let (mut first, mut wakeup, mut close) = (Vec::new(), Vec::new(), Vec::new());
    while first.is_empty() || began.elapsed() < job.millis("duration") {
        let opened = Instant::now();
        let mut reader = R::start(R::connect(job)?, job)?;
        while tally.count == first.len() {
            reader.poll(|key, value| {
                if tally.count == first.len() {
                    tally.add(key, value);
                }
            })?;
        }
        first.push(opened.elapsed().as_micros());
        match reader.waker() {
            Some(wake) => {
                wakeup.push(time_wakeup(&mut reader, wake, gap, job.get("stalled"))?.as_micros())
            }
            None => thread::sleep(gap),
        }
        let closing = Instant::now();
        reader.close()?;
        close.push(closing.elapsed().as_micros());
    }
    Ok(tally
        .findings()
        .with_list("first", &first)
        .with_list("wakeup", &wakeup)
        .with_list("close", &close))
}

fn time_wakeup(
    reader: &mut impl Reader,
    wake: impl FnOnce() + Send + 'static,
    gap: Duration,
    stalled: bool,
) -> Result<Duration> {
    let (sender, woken_at) = mpsc::channel();
    let wake_later = move || {
        thread::sleep(gap);
        sender.send(Instant::now()).map(|()| wake())
    };
    if stalled {
        wake_later()?;
    } else {
        thread::spawn(wake_later);
    }
    while !reader.poll(|_, _| ())? {}
    Ok(woken_at.recv()?.elapsed())
}

fn join(thread: thread::ScopedJoinHandle<'_, Result>) -> Result {
    thread.join().map_err(|_| "a thread panicked")?
}
