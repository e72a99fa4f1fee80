//! A job that copies numbered records, in each of the shapes that the crate offers.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use handover::Isolation::ReadCommitted;
use handover::shuffle::{ShuffleStage, ShuffleTopic, ShuffleWriter};
use handover::task::{Context, InMemory, Input, Processor, Tasks, TasksBuilder};
use handover::{
    Batch, Client, ClientBuilder, Event, GroupConsumer, GroupConsumerBuilder, Message, Producer,
    ProducerBuilder, Result, Step, Topic, Transformer, TransformerBuilder,
};
use parking_lot::Mutex;
use protocol_tests::{Cluster, PATIENCE, eventually, init_tracing, kafka, unique, within};

pub const HEARTBEAT: Duration = Duration::from_millis(200);

/// Runs the cases side by side, each on a thread of its own so that it may block, and names all that fail.
pub fn each<C: Debug + Send>(cases: impl IntoIterator<Item = C>, test: impl AsyncFn(C) + Sync) {
    let run = |case| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().build().unwrap().block_on(test(case));
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let start = |case| {
            let name = format!("{case:?}");
            let thread = thread::Builder::new().name(name.clone());
            (name, thread.spawn_scoped(scope, || run(case)).unwrap())
        };
        let running: Vec<_> = cases.into_iter().map(start).collect();
        running
            .into_iter()
            .filter_map(|(name, thread)| thread.join().is_err().then_some(name))
            .collect()
    });
    assert!(failed.is_empty(), "failed for {failed:?}");
}

/// The number that a value starts with.
pub fn number(value: Option<&[u8]>) -> u32 {
    let text = str::from_utf8(value.unwrap()).unwrap();
    text.trim_end().parse().unwrap()
}

/// Compares them as runs, which keeps a failure readable.
#[track_caller]
pub fn assert_numbers(found: impl IntoIterator<Item = u32>, expected: Range<u32>) {
    let mut runs: Vec<Range<u32>> = Vec::new();
    for number in found {
        match runs.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => runs.push(number..number + 1),
        }
    }
    assert_eq!(runs, [expected]);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Consumer,
    Transformer,
    Stage,
    Tasks,
    TasksWithStore,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guarantee {
    ExactlyOnce,
    AtLeastOnce,
}

/// What the application does for each record, besides copying it.
#[derive(Clone, Default)]
pub struct Handler {
    /// The time that it takes for each record from number `slow_from` on.
    pub delay: Duration,
    pub slow_from: u32,
    /// Whether it holds its thread for that time.
    pub blocks: bool,
    /// It panics the first time that it is given this number.
    pub panics_at: Option<u32>,
    pub calls: Arc<Mutex<Vec<u32>>>,
}

impl Handler {
    pub fn calls(&self) -> Vec<u32> {
        self.calls.lock().clone()
    }

    fn call_blocking(&self, number: u32) {
        let panics = self.panics_at == Some(number) && !self.calls().contains(&number);
        self.calls.lock().push(number);
        assert!(!panics, "the handler panics on purpose");
        if self.blocks && number >= self.slow_from {
            thread::sleep(self.delay);
        }
    }

    async fn call(&self, number: u32) {
        self.call_blocking(number);
        if !self.blocks && number >= self.slow_from && !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
    }
}

pub struct Job {
    pub kafka: &'static Cluster,
    pub kind: Kind,
    pub group: String,
    pub input: String,
    pub output: String,
    pub shuffle: ShuffleTopic,
    /// The timestamp of record 0. Each one after it is a millisecond later.
    pub epoch: i64,
    /// Values are padded to this size.
    pub value_bytes: usize,
    pub guarantee: Guarantee,
    pub bounded: bool,
    pub handler: Handler,
    pub consumer: fn(GroupConsumerBuilder) -> GroupConsumerBuilder,
    pub producer: fn(ProducerBuilder) -> ProducerBuilder,
}

impl Job {
    pub async fn new(kind: Kind) -> Self {
        Self::with_partitions(kind, 1).await
    }

    pub async fn with_partitions(kind: Kind, partitions: i32) -> Self {
        init_tracing();
        let kafka = kafka().await;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        Self {
            kafka,
            kind,
            group: unique("job"),
            input: kafka.topic(partitions).await,
            output: kafka.topic(1).await,
            shuffle: ShuffleTopic::new(unique("shuffle"), 1).unwrap(),
            epoch: now.as_millis() as i64 - 60_000,
            value_bytes: 0,
            guarantee: Guarantee::ExactlyOnce,
            bounded: false,
            handler: Handler::default(),
            consumer: |consumer| consumer,
            producer: |producer| producer,
        }
    }

    /// What all the client ids and the transactional id of the copy `name` start with.
    pub fn id(&self, name: &str) -> String {
        format!("{name}.{}", self.group)
    }

    pub fn client_builder(&self, name: &str) -> ClientBuilder {
        Client::builder(self.kafka.bootstrap()).client_id(self.id(name))
    }

    pub async fn client(&self, name: &str) -> Client {
        self.client_builder(name).connect().await.unwrap()
    }

    /// Writes to the input's first partition, in as few batches as will hold the records.
    pub async fn feed(&self, numbers: Range<u32>) {
        self.feed_to(&self.input, 0, numbers).await;
    }

    pub async fn feed_to(&self, topic: &str, partition: i32, numbers: Range<u32>) {
        let producer = Producer::builder(&self.client("feeder").await).linger(PATIENCE);
        let producer = producer.build().unwrap();
        let topic = producer.topic(topic).await.unwrap();
        for number in numbers {
            let value = format!("{number:<0$}", self.value_bytes);
            let message = Message::new().partition(partition).value(&value);
            let time = self.epoch + i64::from(number);
            topic.send(message.timestamp(time)).await.unwrap();
        }
        producer.flush().await.unwrap();
    }

    /// Writes to the shuffle as its only lane, and finishes that lane.
    pub async fn feed_shuffle(&self, client: &Client, numbers: Range<u32>) {
        let writer = ShuffleWriter::builder(client, self.shuffle.clone(), 1);
        let writer = writer.build().await.unwrap();
        let mut lane = writer.lane(0, None).await.unwrap();
        for number in numbers {
            let (time, value) = (self.epoch + i64::from(number), number.to_string());
            lane.send("key", time, value.as_bytes()).await.unwrap();
        }
        lane.finish().await.unwrap();
        writer.producer().flush().await.unwrap();
    }

    fn configure(&self, consumer: GroupConsumerBuilder) -> GroupConsumerBuilder {
        (self.consumer)(consumer.heartbeat_interval(HEARTBEAT))
    }

    pub fn group_consumer(&self, client: &Client) -> GroupConsumerBuilder {
        let consumer = GroupConsumer::builder(client, &self.group).topics([&self.input]);
        self.configure(consumer.auto_commit_interval(HEARTBEAT))
    }

    pub fn transformer(&self, client: &Client, name: &str) -> TransformerBuilder {
        Transformer::builder(client, &self.group)
            .topics([&self.input])
            .exactly_once(self.guarantee == Guarantee::ExactlyOnce)
            .consumer(|consumer| self.configure(consumer))
            .producer(|producer| (self.producer)(producer.transactional_id(self.id(name))))
    }

    /// Tasks with no input yet.
    pub fn tasks<P: Processor + Clone>(
        &self,
        client: &Client,
        name: &str,
        processor: P,
    ) -> TasksBuilder<P> {
        Tasks::builder(client, &self.group, move |_| processor.clone())
            .bounded(self.bounded)
            .exactly_once(self.guarantee == Guarantee::ExactlyOnce)
            .consumer(|consumer| self.configure(consumer))
            .producer(|producer| (self.producer)(producer.transactional_id(self.id(name))))
    }

    pub fn copier(&self) -> Copier {
        Copier {
            output: self.output.clone(),
            handler: self.handler.clone(),
            counts: self.kind == Kind::TasksWithStore,
        }
    }

    pub async fn start(&self, name: &str) -> Member {
        self.start_on(&self.client(name).await, name).await
    }

    pub async fn start_on(&self, client: &Client, name: &str) -> Member {
        let shape = match self.kind {
            Kind::Consumer => return self.reading(self.group_consumer(client)),
            Kind::Transformer => return self.copying(self.transformer(client, name)).await,
            Kind::Stage => {
                let stage = ShuffleStage::builder(client, &self.group, self.shuffle.clone())
                    .topics([&self.input])
                    .bounded(self.bounded)
                    .exactly_once(self.guarantee == Guarantee::ExactlyOnce)
                    .consumer(|consumer| self.configure(consumer))
                    .producer(|producer| (self.producer)(producer.transactional_id(self.id(name))));
                Shape::Stage(Box::new(stage.build().await.unwrap()))
            }
            Kind::Tasks | Kind::TasksWithStore => {
                let mut tasks = self.tasks(client, name, self.copier());
                if self.kind == Kind::TasksWithStore {
                    tasks = tasks.store("count", InMemory::new());
                }
                Shape::Tasks(Box::new(tasks.topics([&self.input]).build().await.unwrap()))
            }
        };
        self.member(shape)
    }

    pub fn reading(&self, consumer: GroupConsumerBuilder) -> Member {
        self.member(Shape::Consumer(Box::new(consumer.build().unwrap())))
    }

    pub async fn copying(&self, transformer: TransformerBuilder) -> Member {
        let transformer = transformer.build().await.unwrap();
        let output = transformer.topic(&self.output).await.unwrap();
        self.member(Shape::Transformer(Box::new(transformer), output))
    }

    fn member(&self, shape: Shape) -> Member {
        let handler = self.handler.clone();
        Member { shape, handler }
    }

    /// The group's offset in the input's first partition.
    pub async fn committed(&self) -> i64 {
        let committed = self.kafka.committed(&self.group, &self.input).await;
        committed.get(&0).map_or(0, |(offset, _)| *offset)
    }

    /// Fails only if the offset stands still, since how fast it moves depends on the machine.
    pub async fn await_committed(&self, offset: u32) {
        loop {
            let before = self.committed().await;
            assert!(before <= i64::from(offset), "{before} is past {offset}");
            if before == i64::from(offset) {
                return;
            }
            eventually(PATIENCE, async || self.committed().await > before).await;
        }
    }

    /// Runs the member until `count` records are committed, and closes it.
    pub async fn finish(&self, mut member: Member, count: u32) {
        member.run_during(self.await_committed(count)).await;
        member.close().await.unwrap();
    }

    /// What Java's `read_committed` consumer finds in the output, once no transaction is open there.
    pub async fn written(&self) -> Vec<u32> {
        let topic = match self.kind {
            Kind::Consumer => return self.handler.calls(),
            Kind::Stage => self.shuffle.name(),
            _ => &self.output,
        };
        self.kafka.await_markers(topic).await;
        let records = self.kafka.java().await.dump(topic, ReadCommitted).await;
        let values = records.iter().filter_map(|record| record.value.as_deref());
        let payloads = values.filter_map(|value| match self.kind {
            // A data frame has its event time before its payload.
            Kind::Stage => value.strip_prefix(&[0, 0])?.get(8..),
            _ => Some(value),
        });
        payloads.map(|payload| number(Some(payload))).collect()
    }

    /// The output must be the first `count` numbers in order, with repeats only where they are allowed.
    pub async fn verify(&self, count: u32) {
        let mut written = self.written().await;
        if self.guarantee == Guarantee::AtLeastOnce || self.kind == Kind::Consumer {
            written.sort_unstable();
            written.dedup();
        }
        assert_numbers(written, 0..count);
    }
}

#[derive(Clone)]
pub struct Copier {
    output: String,
    handler: Handler,
    /// Whether it counts records in a store, and checks each one's number against that.
    counts: bool,
}

impl Processor for Copier {
    async fn record(&mut self, input: Input<'_>, context: &mut Context) -> Result<()> {
        let this = number(input.value());
        if self.counts {
            let mut store = context.store("count").await?;
            let count = store.get("count")?.map_or(0, |count| number(Some(&count)));
            assert_eq!(count, this, "the store and the input are out of step");
            store.put("count", (count + 1).to_string());
        }
        context.send(&self.output, Message::new().optional_value(input.value()));
        self.handler.call(this).await;
        Ok(())
    }
}

/// One copy of a job.
pub struct Member {
    shape: Shape,
    handler: Handler,
}

enum Shape {
    Consumer(Box<GroupConsumer>),
    Transformer(Box<Transformer>, Topic),
    Stage(Box<ShuffleStage>),
    Tasks(Box<Tasks<Copier>>),
}

impl Member {
    /// Polls a consumer or a transformer once, and handles the batch if there is one.
    pub async fn step(&mut self) -> Result<Option<Batch>> {
        let step = match &mut self.shape {
            Shape::Consumer(consumer) => Step::Input(consumer.poll().await?),
            Shape::Transformer(transformer, _) => transformer.poll().await?,
            Shape::Stage(_) | Shape::Tasks(_) => panic!("this kind has only `run`"),
        };
        let Step::Input(Event::Records(batch)) = step else {
            return Ok(None);
        };
        for record in &batch {
            if let Shape::Transformer(transformer, output) = &mut self.shape {
                let message = Message::new().optional_value(record.value());
                transformer.send(output, message).await?;
            }
            self.handler.call(number(record.value())).await;
        }
        Ok(Some(batch))
    }

    /// Returns when a bounded job is done.
    pub async fn run(&mut self) -> Result<()> {
        match &mut self.shape {
            Shape::Tasks(tasks) => tasks.run().await,
            Shape::Stage(stage) => {
                let run = stage.run(|record, out| {
                    out.emit("key", record.value().unwrap());
                    self.handler.call_blocking(number(record.value()));
                });
                assert!(run.await?, "nothing woke the stage");
                Ok(())
            }
            Shape::Consumer(_) | Shape::Transformer(..) => loop {
                self.step().await?;
            },
        }
    }

    pub async fn run_during<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            ended = self.run() => panic!("the member ended with {ended:?}"),
            outcome = work => outcome,
        }
    }

    pub async fn close(self) -> Result<()> {
        within(2 * PATIENCE, async {
            match self.shape {
                Shape::Consumer(consumer) => consumer.close(PATIENCE).await,
                Shape::Transformer(transformer, _) => transformer.close(PATIENCE).await,
                Shape::Stage(stage) => stage.close(PATIENCE).await.map(drop),
                Shape::Tasks(tasks) => tasks.close(PATIENCE).await,
            }
        })
        .await
    }
}
