//! Each kind of job behind one face: numbered records go in, and each must come out once.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use handover::shuffle::{Emitter, Lane, ShuffleStage, ShuffleTopic, ShuffleWriter};
use handover::task::{Context, Input, OnDisk, Processor, Tasks};
use handover::{
    Admin, Checkpoint, Client, Error, Isolation, Message, Record, Result, TopicPartition,
};
use protocol_tests::{Cluster, JavaRecord, PATIENCE, eventually, unique, within};
use tempfile::{TempDir, tempdir};

use crate::support::{connect, during, kafka, time_in_value};

pub const BOTH: &[i32] = &[0, 1];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Tasks with a store, on a plain topic.
    PlainTasks,
    /// Tasks with a store, on a shuffle.
    ShuffleTasks,
    /// Tasks with no store, on a plain topic.
    StatelessTasks,
    Stage,
}

/// Repeats each record as `KEY:NUMBER`, with a remark if its store's count is not that number.
#[derive(Clone)]
pub struct Counter {
    output: String,
    counts: bool,
}

fn line(key: Option<&[u8]>, number: Option<&[u8]>) -> String {
    let [key, number] = [key, number].map(|text| str::from_utf8(text.unwrap()).unwrap());
    format!("{key}:{number}")
}

impl Processor for Counter {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let mut line = line(input.key(), input.value());
        if self.counts {
            let mut counts = context.store("counts").await?;
            let before = counts.get("count")?;
            let count = before.map_or(0, |bytes| i64::from_be_bytes(bytes.try_into().unwrap())) + 1;
            counts.put("count", count.to_be_bytes());
            if !line.ends_with(&format!(":{count}")) {
                line += &format!(" counted as {count}");
            }
        }
        context.send(&self.output, Message::new().value(&line));
        Ok(())
    }
}

/// A job that has been built.
pub enum Life {
    Tasks(Box<Tasks<Counter>>),
    Stage(Box<ShuffleStage>),
}

impl Life {
    pub async fn run(&mut self) -> Result<()> {
        let route = |record: Record<'_>, out: &mut Emitter| {
            out.emit("key", line(record.key(), record.value()).as_bytes());
        };
        match self {
            Self::Tasks(tasks) => Box::pin(tasks.run()).await,
            Self::Stage(stage) => Box::pin(stage.run(route)).await.map(drop),
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Self::Tasks(tasks) => Box::pin(tasks.close(PATIENCE)).await,
            Self::Stage(stage) => Box::pin(stage.close(PATIENCE)).await.map(drop),
        }
    }
}

/// A job over two input partitions.
pub struct Job {
    pub kafka: &'static Cluster,
    kind: Kind,
    /// The group, and what the ids of the job's clients start with.
    pub name: String,
    pub input: String,
    output: String,
    pub state_dir: TempDir,
    pub bounded: bool,
    pub run_number: u64,
    pub accept_lost_input: bool,
    /// Writes the input, if that is a shuffle.
    lane: Option<(ShuffleWriter, Lane)>,
    /// The one key of each partition.
    keys: [String; 2],
    /// The last number given to each partition.
    sent: [i64; 2],
    /// The lines that the output should come to.
    expected: Vec<String>,
}

impl Job {
    pub async fn new(kind: Kind) -> Self {
        Self::on(kafka().await, kind, &unique("job")).await
    }

    pub async fn on(kafka: &'static Cluster, kind: Kind, name: &str) -> Self {
        let (input, output) = (format!("{name}-in"), format!("{name}-out"));
        let shuffle = ShuffleTopic::new(&input, 2).unwrap();
        let key_of = |partition| {
            let mut keys = ('a'..='z').map(String::from);
            keys.find(|key| shuffle.partition_of(key) == partition)
        };
        let mut job = Self {
            kafka,
            kind,
            name: name.into(),
            input,
            output,
            state_dir: tempdir().unwrap(),
            bounded: false,
            run_number: 0,
            accept_lost_input: false,
            lane: None,
            keys: [0, 1].map(|partition| key_of(partition).unwrap()),
            sent: [0; 2],
            expected: Vec::new(),
        };
        job.create_input().await;
        kafka.create_topic(&job.output, 1, &[]).await;
        job
    }

    pub async fn create_input(&mut self) {
        self.kafka.create_topic(&self.input, 2, &[]).await;
        if self.kind == Kind::ShuffleTasks {
            let shuffle = ShuffleTopic::new(&self.input, 2).unwrap();
            let writer = ShuffleWriter::builder(&self.bystander().await, shuffle, 1);
            let writer = writer.build().await.unwrap();
            let mut lane = writer.lane(0, None).await.unwrap();
            lane.advance(0).await.unwrap();
            self.lane = Some((writer, lane));
        }
    }

    /// A client that the proxy's rules for the job do not apply to.
    async fn bystander(&self) -> Client {
        connect(self.kafka, "bystander").await
    }

    pub fn partition(&self, partition: i32) -> TopicPartition {
        TopicPartition::new(&*self.input, partition)
    }

    pub fn changelog(&self) -> String {
        format!("{}-counts-changelog", self.name)
    }

    pub async fn build(&self) -> Result<Life> {
        let client = connect(self.kafka, &self.name).await;
        if self.kind == Kind::Stage {
            let shuffle = ShuffleTopic::new(&self.output, 1)?;
            let stage = ShuffleStage::builder(&client, &self.name, shuffle)
                .topics([&self.input])
                .event_time(time_in_value())
                .bounded(self.bounded)
                .run_number(self.run_number)
                .accept_lost_input(self.accept_lost_input)
                .producer(|producer| producer.transactional_id(&self.name));
            return Ok(Life::Stage(Box::pin(stage.build()).await?.into()));
        }
        let counter = Counter {
            output: self.output.clone(),
            counts: self.kind != Kind::StatelessTasks,
        };
        let mut tasks = Tasks::builder(&client, &self.name, move |_| counter.clone())
            .accept_lost_input(self.accept_lost_input)
            .bounded(self.bounded)
            .producer(|producer| producer.transactional_id(&self.name));
        tasks = match self.kind {
            Kind::ShuffleTasks => tasks.shuffle(ShuffleTopic::new(&self.input, 2)?, 0),
            _ => tasks.topics([&self.input]),
        };
        if self.kind != Kind::StatelessTasks {
            tasks = tasks.store("counts", OnDisk::new());
            tasks = tasks.state_dir(self.state_dir.path());
        }
        Ok(Life::Tasks(Box::pin(tasks.build()).await?.into()))
    }

    /// Gives each of these partitions its next ten numbers.
    pub async fn send(&mut self, partitions: &[i32]) {
        let mut records = Vec::new();
        for &partition in partitions {
            let index = partition as usize;
            let numbers = self.sent[index] + 1..=self.sent[index] + 10;
            self.sent[index] += 10;
            self.expect(partition, numbers.clone());
            for number in numbers {
                let (key, value) = (self.keys[index].as_str(), number.to_string());
                match &mut self.lane {
                    Some((_, lane)) => lane.send(key, number, value.as_bytes()).await.unwrap(),
                    None => records.push(JavaRecord::value(value).key(key).partition(partition)),
                }
            }
        }
        match &self.lane {
            Some((writer, _)) => writer.producer().flush().await.unwrap(),
            None => {
                let java = self.kafka.java().await;
                java.produce(&self.input, &[], &records).await;
            }
        }
    }

    /// Expects these numbers of a partition once more.
    pub fn expect(&mut self, partition: i32, numbers: RangeInclusive<i64>) {
        let key = &self.keys[partition as usize];
        self.expected.extend(numbers.map(|n| format!("{key}:{n}")));
    }

    /// Takes back the last ten numbers, which went to this partition, to give them again.
    pub fn forget_last(&mut self, partition: i32) {
        self.sent[partition as usize] -= 10;
        self.expected.truncate(self.expected.len() - 10);
    }

    async fn lines(&self) -> Vec<String> {
        let java = self.kafka.java().await;
        let records = java.dump(&self.output, Isolation::ReadCommitted).await;
        let lines = records.iter().filter_map(|record| {
            let line = match (self.kind, record.value.as_deref().unwrap()) {
                (Kind::Stage, [0, 0, data @ ..]) => &data[size_of::<i64>()..],
                (Kind::Stage, _) => return None,
                (_, line) => line,
            };
            Some(str::from_utf8(line).unwrap().to_owned())
        });
        lines.collect()
    }

    /// Waits for the output, which must be exactly what is expected.
    pub async fn check(&self) {
        let mut surplus = BTreeMap::<String, i32>::new();
        eventually(PATIENCE, async || {
            surplus.clear();
            let found = self.lines().await.into_iter().map(|line| (line, 1));
            for (line, change) in found.chain(self.expected.iter().map(|line| (line.clone(), -1))) {
                *surplus.entry(line).or_default() += change;
            }
            surplus.retain(|_, surplus| *surplus != 0);
            surplus.is_empty() || surplus.values().any(|surplus| *surplus > 0)
        })
        .await;
        surplus.retain(|_, surplus| *surplus > 0);
        assert!(surplus.is_empty(), "output that is not due: {surplus:?}");
    }

    /// Starts the job, checks its output and closes it. Returns how many stores it rebuilt.
    pub async fn live(&self) -> u64 {
        let mut life = self.build().await.unwrap();
        if self.bounded {
            within(PATIENCE, life.run()).await.unwrap();
        } else {
            during(life.run(), self.check()).await;
        }
        let rebuilds = match &life {
            Life::Tasks(tasks) => tasks.monitor().stats().rebuilds(),
            Life::Stage(_) => 0,
        };
        life.close().await.unwrap();
        self.check().await;
        rebuilds
    }

    /// A life with new input in these partitions.
    pub async fn round(&mut self, partitions: &[i32]) -> u64 {
        self.send(partitions).await;
        self.live().await
    }

    /// Starts the job, whose `run` must fail before it has any output.
    pub async fn failure(&self) -> Error {
        self.failure_of(self.build().await.unwrap()).await
    }

    pub async fn failure_of(&self, mut life: Life) -> Error {
        let before = self.lines().await.len();
        let went_on = eventually(PATIENCE, async || self.lines().await.len() > before);
        let error = tokio::select! {
            ended = life.run() => ended.expect_err("the job ended as if all were well"),
            () = went_on => panic!("the job went on: {:?}", &self.lines().await[before..]),
        };
        // It may repeat the error. What matters is that it leaves the group and commits nothing.
        life.close().await.ok();
        assert_eq!(self.lines().await.len(), before, "output despite: {error}");
        error
    }

    /// Waits until the group's offset is at the partition's end, and returns it.
    pub async fn caught_up_at(&self, partition: i32) -> i64 {
        let ends = self
            .kafka
            .end_offsets(&self.input, Isolation::ReadCommitted);
        let end = ends.await[partition as usize];
        self.kafka
            .await_offset(&self.name, &self.input, partition, end)
            .await;
        end
    }

    /// Moves the group's offset as an operator would, which drops its metadata.
    pub async fn move_offset(&self, partition: i32, offset: i64) {
        let offsets = [(self.partition(partition), Checkpoint::new(offset))];
        let admin = Admin::new(&self.bystander().await);
        admin.set_group_offsets(&self.name, offsets).await.unwrap();
    }
}
