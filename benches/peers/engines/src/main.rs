//! redb beside fjall, used as a task's store uses them: one database for each store, with 16 MiB of
//! cache and one atomic write for each commit.
//!
//! `cargo run --release --manifest-path benches/peers/Cargo.toml -p bench-engines`

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use redb::{Durability, ReadableDatabase, ReadableTable, TableDefinition};
use workload::Result;

const STORES: usize = 10;
const KEYS: u64 = 200_000;
const COMMIT: usize = 5000;
const READS: usize = 200_000;
const CACHE: usize = 16 << 20;
const DATA: TableDefinition<&[u8], &[u8]> = TableDefinition::new("data");

trait Store: Sized {
    fn open(directory: &Path) -> Result<Self>;
    fn write(&self, entries: &[([u8; 8], [u8; 100])]) -> Result;
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// How many of the first hundred entries from `key` there are.
    fn scan(&self, key: &[u8]) -> Result<usize>;
}

struct Redb(redb::Database);

impl Store for Redb {
    fn open(directory: &Path) -> Result<Self> {
        let mut builder = redb::Database::builder();
        let mut database = builder.set_cache_size(CACHE).create(directory.join("db"))?;
        // fjall checks each block as it reads it.
        database.check_integrity()?;
        Ok(Self(database))
    }

    fn write(&self, entries: &[([u8; 8], [u8; 100])]) -> Result {
        let mut transaction = self.0.begin_write()?;
        transaction.set_durability(Durability::None)?;
        let mut table = transaction.open_table(DATA)?;
        for (key, value) in entries {
            table.insert(&key[..], &value[..])?;
        }
        drop(table);
        Ok(transaction.commit()?)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let table = self.0.begin_read()?.open_table(DATA)?;
        Ok(table.get(key)?.map(|value| value.value().to_vec()))
    }

    fn scan(&self, key: &[u8]) -> Result<usize> {
        let table = self.0.begin_read()?.open_table(DATA)?;
        Ok(table.range(key..)?.take(100).flatten().count())
    }
}

struct Fjall(fjall::Database, fjall::Keyspace);

impl Store for Fjall {
    fn open(directory: &Path) -> Result<Self> {
        let builder = fjall::Database::builder(directory).cache_size(CACHE as u64);
        let database = builder.worker_threads(1).open()?;
        let data = database.keyspace("data", fjall::KeyspaceCreateOptions::default)?;
        Ok(Self(database, data))
    }

    fn write(&self, entries: &[([u8; 8], [u8; 100])]) -> Result {
        let mut batch = self.0.batch();
        for (key, value) in entries {
            batch.insert(&self.1, key, value);
        }
        Ok(batch.commit()?)
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.1.get(key)?.map(|value| value.to_vec()))
    }

    fn scan(&self, key: &[u8]) -> Result<usize> {
        let entries = self.1.range(key..).take(100);
        Ok(entries.flat_map(fjall::Guard::into_inner).count())
    }
}

fn main() -> Result {
    match std::env::args().nth(1).as_deref() {
        Some("redb") => measure::<Redb>("redb"),
        Some("fjall") => measure::<Fjall>("fjall"),
        _ => {
            println!("| Engine | Writes/s | Reads/s | Scans/s | Reopen | Peak RSS | Threads |");
            // A process each, so that one's memory is not charged to the other.
            for engine in ["redb", "fjall"].repeat(3) {
                Command::new(std::env::current_exe()?)
                    .arg(engine)
                    .status()?;
            }
            Ok(())
        }
    }
}

fn measure<S: Store>(name: &str) -> Result {
    let directories = [(); STORES].map(|()| tempfile::tempdir().expect("a temporary directory"));
    let open = || directories.iter().map(|at| S::open(at.path())).collect();
    let stores: Result<Vec<S>> = open();
    let (stores, mut random) = (stores?, fastrand::Rng::with_seed(1));
    // Scatters the numbers, so that writes come in no order.
    let key = |n: u64| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();

    let writes = rate(STORES * KEYS as usize / COMMIT, |round| {
        let first = (round / STORES * COMMIT) as u64;
        let mut entries = Vec::from_iter((first..).take(COMMIT).map(|n| (key(n), [0; 100])));
        entries.iter_mut().for_each(|(_, value)| random.fill(value));
        entries.sort_unstable_by_key(|(key, _)| *key);
        stores[round % STORES].write(&entries)
    })? * COMMIT as f64;
    let reads = rate(READS, |round| {
        let value = stores[round % STORES].get(&key(random.u64(..KEYS)))?;
        Ok(value.map(drop).ok_or("a key is missing")?)
    })?;
    let scans = rate(READS / 10, |round| {
        black_box(stores[round % STORES].scan(&key(random.u64(..KEYS)))?);
        Ok(())
    })?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let field = |label| status.lines().find_map(|line| line.strip_prefix(label));
    let [rss, threads] = ["VmHWM:", "Threads:"].map(|label| field(label).unwrap_or("?").trim());

    drop(stores);
    let began = Instant::now();
    let _stores = open()?;
    let reopen = began.elapsed() / STORES as u32;
    println!(
        "| {name} | {writes:.0} | {reads:.0} | {scans:.0} | {reopen:.0?} | {rss} | {threads} |"
    );
    Ok(())
}

fn rate(rounds: usize, work: impl FnMut(usize) -> Result) -> Result<f64> {
    let began = Instant::now();
    (0..rounds).try_for_each(work)?;
    Ok(rounds as f64 / began.elapsed().as_secs_f64())
}
