//! What the contenders are asked to do, and how they talk to the driver.
//!
//! A contender reads jobs from standard input, one a line, as `name=value` fields separated by tabs.
//! For each job it connects, prints `ready` and waits for a line. It then does the measured work,
//! prints `done` with its findings and waits for another line. Last it closes its clients and prints
//! `closed`. The driver reads the clocks and counters from outside while the contender waits.
//!
//! The Go and Java contenders follow [`modes`] step by step.

pub mod chart;
pub mod modes;
pub mod report;

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A key, if there is one, and a value.
pub type Input = (Option<&'static [u8]>, &'static [u8]);

/// Where each value has its random id, which also serves as its key.
pub const ID: Range<usize> = 7..15;
/// The memory that rdkafka's or krafka's producer may fill with unacknowledged records.
pub const BUFFER_BYTES: usize = 32 << 20;
/// How often an exactly-once transform commits.
pub const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
/// How long `close` may take, for clients that accept a limit.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// Tab-separated `name=value` pairs: a job, or a contender's findings.
#[derive(Clone, Debug, Default)]
pub struct Fields(BTreeMap<String, String>);

impl Fields {
    pub fn parse(line: &str) -> Self {
        let pairs = line.split('\t').filter_map(|field| field.split_once('='));
        Self(
            pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        )
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    pub fn with_list<T: ToString>(self, name: &str, values: &[T]) -> Self {
        let values: Vec<_> = values.iter().map(T::to_string).collect();
        self.with(name, values.join(","))
    }

    /// Empty if the field is missing.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// Zero or false if the field is missing.
    pub fn get<T: FromStr + Default>(&self, name: &str) -> T {
        self.text(name).parse().unwrap_or_default()
    }

    pub fn millis(&self, name: &str) -> Duration {
        Duration::from_millis(self.get(name))
    }

    pub fn list<T: FromStr>(&self, name: &str) -> Vec<T> {
        self.text(name)
            .split(',')
            .filter_map(|item| item.parse().ok())
            .collect()
    }
}

impl std::fmt::Display for Fields {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0
            .iter()
            .try_for_each(|(name, value)| write!(f, "\t{name}={value}"))
    }
}

/// Values of one size, which a job goes through again and again.
#[derive(Clone, Copy)]
pub struct Corpus {
    bytes: &'static [u8],
    size: usize,
    keyed: bool,
}

impl Corpus {
    /// The memory is never freed, so that clients which take ownership of a value need not copy it.
    pub fn of(job: &Fields) -> Result<Self> {
        Ok(Self {
            bytes: std::fs::read(job.text("corpus"))?.leak(),
            size: job.get("size"),
            keyed: job.get("keyed"),
        })
    }

    /// The records with these numbers.
    pub fn records(self, numbers: Range<usize>) -> impl Iterator<Item = Input> {
        let values = self.bytes.chunks_exact(self.size);
        let skipped = numbers.start % values.len();
        let chosen = values.cycle().skip(skipped).take(numbers.len());
        chosen.map(move |value| (self.keyed.then(|| &value[ID]), value))
    }
}

/// The count and checksum of some records, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: usize,
    pub checksum: u64,
}

impl Tally {
    /// Leaves out the empty record with which a producer opens its connections.
    #[inline]
    pub fn add(&mut self, key: Option<&[u8]>, value: &[u8]) {
        if let Some(id) = value.get(ID.start..).and_then(<[u8]>::first_chunk) {
            let lengths = (value.len() + key.map_or(0, <[u8]>::len)) as u64;
            self.count += 1;
            self.checksum = self
                .checksum
                .wrapping_add(u64::from_le_bytes(*id))
                .wrapping_add(lengths);
        }
    }

    pub fn findings(self) -> Fields {
        Fields::default()
            .with("count", self.count)
            .with("checksum", self.checksum)
    }
}

/// Runs jobs until standard input ends.
pub fn serve(run: impl Fn(&Fields) -> Result) -> Result {
    while let Some(line) = read_line()? {
        run(&Fields::parse(&line))?;
        println!("closed");
    }
    Ok(())
}

/// Does `work` between the driver's two readings.
pub fn measured(work: impl FnOnce() -> Result<Fields>) -> Result {
    println!("ready");
    read_line()?.ok_or("the driver has gone")?;
    println!("done{}", work()?);
    read_line()?.ok_or("the driver has gone")?;
    Ok(())
}

fn read_line() -> Result<Option<String>> {
    Ok(std::io::stdin().lines().next().transpose()?)
}

/// The first number on the line of `file` that begins with `label`.
pub fn number_after(label: &str, file: &str) -> Result<f64> {
    let text = std::fs::read_to_string(file)?;
    let rest = text
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(label));
    let number = rest.and_then(|rest| rest.split_whitespace().next());
    Ok(number
        .ok_or_else(|| format!("{file} has no {label}"))?
        .parse()?)
}
