//! What a rebalance costs a task with ten disk stores, beside closing it and restoring it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handover::task::{Context, Input, OnDisk, Processor, Tasks};
use handover::{Assignor, Client, Consumer, Event, Message, Producer, Result, Start, Stop};
use parking_lot::Mutex;
use protocol_tests::{Cluster, PATIENCE, eventually, unique};

pub const STORES: [&str; 10] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9"];
const VALUE: [u8; 1000] = [7; 1000];
pub const LONG: Duration = Duration::from_secs(900);

/// A record with a key writes to every store; one without reads from every store and notes the time.
struct Probe(Arc<Mutex<Vec<Instant>>>);

impl Processor for Probe {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        for name in STORES {
            let mut store = context.store(name).await?;
            match input.key() {
                Some(key) => store.put(key, VALUE),
                None => assert!(store.get(0_u32.to_be_bytes())?.is_some()),
            }
        }
        self.0
            .lock()
            .extend(input.key().is_none().then(Instant::now));
        Ok(())
    }
}

struct Bench {
    client: Client,
    app: String,
    input: String,
    probed: Arc<Mutex<Vec<Instant>>>,
}

impl Bench {
    /// Under eager rebalancing every task is revoked, and the member whose name sorts first gets it back.
    async fn member(&self, name: &str, directory: &Path) -> Result<Tasks<Probe>> {
        let probed = self.probed.clone();
        let builder = Tasks::builder(&self.client, &self.app, move |_| Probe(probed.clone()))
            .topics([&self.input])
            .state_dir(directory)
            .producer(|producer| producer.transactional_id(name))
            .consumer(|c| {
                c.assignors([Assignor::Range])
                    .heartbeat_interval(Duration::from_millis(100))
                    .max_poll_records(500)
            });
        STORES
            .iter()
            .fold(builder, |builder, store| {
                builder.store(*store, OnDisk::new())
            })
            .build()
            .await
    }

    /// Runs `tasks` until `work` is done.
    async fn beside<T>(
        tasks: &mut Tasks<Probe>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            ended = tasks.run() => ended.map(|()| unreachable!("the job is unbounded")),
            done = work => done,
        }
    }

    async fn await_probes(&self, count: usize) -> Result<()> {
        let target = self.probed.lock().len() + count;
        eventually(LONG, async || self.probed.lock().len() >= target).await;
        Ok(())
    }

    /// The longest gap between two records while another member joins.
    async fn pause(&self, directory: &Path) -> Result<Duration> {
        let mut other = self.member("b", directory).await?;
        self.await_probes(100).await?;
        self.probed.lock().clear();
        Self::beside(&mut other, self.await_probes(300)).await?;
        let gap = self
            .probed
            .lock()
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .max();
        other.close(PATIENCE).await?;
        self.await_probes(200).await?;
        Ok(gap.unwrap_or_default())
    }

    /// From building the tasks to the first record that has used every store.
    async fn reopen(&self, directory: &Path) -> Result<(Duration, u64)> {
        let mut tasks = self.member("a", directory).await?;
        self.probed.lock().clear();
        let began = Instant::now();
        Self::beside(&mut tasks, self.await_probes(1)).await?;
        let (took, restored) = (
            self.probed.lock()[0] - began,
            tasks.monitor().stats().restored_bytes(),
        );
        tasks.close(LONG).await.map(|()| (took, restored))
    }

    async fn consume_changelogs(&self) -> Result<Duration> {
        let (mut consumer, began) = (Consumer::builder(&self.client).build()?, Instant::now());
        for store in STORES {
            consumer
                .assign_topic(
                    &format!("{}-{store}-changelog", self.app),
                    Start::Earliest,
                    Stop::Latest,
                )
                .await?;
        }
        while !matches!(consumer.poll().await?, Event::Finished) {}
        Ok(began.elapsed())
    }
}

pub async fn measure(kafka: &Cluster, client: &Client, sizes: Vec<u32>) -> Result<()> {
    println!(
        "| State | Pause of a kept task: median (range) of 5 | Reopen from disk | Restore | Restore speed | Plain consume |\n|---|---|---|---|---|---|"
    );
    for megabytes in sizes {
        let bench = Bench {
            client: client.clone(),
            app: unique("bench"),
            input: kafka.topic(1).await,
            probed: Arc::default(),
        };
        let directories = [(); 3].map(|()| tempfile::tempdir().expect("a temporary directory"));
        let topic = Producer::builder(client)
            .linger(Duration::ZERO)
            .build()?
            .topic(&bench.input)
            .await?;
        for key in 0..megabytes * 100 {
            topic.send(Message::new().key(&key.to_be_bytes())).await?;
        }
        let probing = tokio::spawn(async move {
            let mut tick = tokio::time::interval(Duration::from_millis(2));
            while topic.send(Message::new()).await.is_ok() {
                tick.tick().await;
            }
        });

        let mut tasks = bench.member("a", directories[0].path()).await?;
        let pauses = async {
            let mut pauses = Vec::new();
            for _ in 0..6 {
                pauses.push(bench.pause(directories[1].path()).await?);
            }
            // The first round includes filling the stores.
            Ok(pauses.split_off(1))
        };
        let mut pauses = Bench::beside(&mut tasks, pauses).await?;
        pauses.sort();
        assert_eq!(tasks.monitor().stats().opens(), STORES.len() as u64);
        tasks.close(LONG).await?;
        let (reopen, _) = bench.reopen(directories[0].path()).await?;
        let (restore, bytes) = bench.reopen(directories[2].path()).await?;
        probing.abort();
        let speed = |time: Duration| bytes as f64 / 1e6 / time.as_secs_f64();
        let (restoring, consuming) = (speed(restore), speed(bench.consume_changelogs().await?));
        println!(
            "| {megabytes} MB | {:.0?} ({:.0?} to {:.0?}) | {reopen:.2?} | {restore:.2?} | {restoring:.0} MB/s | {consuming:.0} MB/s |",
            pauses[2], pauses[0], pauses[4]
        );
    }
    Ok(())
}
