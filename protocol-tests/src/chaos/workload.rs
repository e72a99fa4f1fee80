//! The clients of a chaos run. They write down what they are told, and judge none of it.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fastrand::Rng;
use handover::{
    Client, Compression, Consumer, Error, Event, Message, Producer, Receipt, Start, Stop, Topic,
    TopicPartition,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{PARTITIONS, Plan};
use crate::Cluster;
use crate::history::{Decision, History, Id, Outcome, Place};
use crate::proxy::OLD_VERSIONS;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// The time between one writer's bursts.
const TICK: Duration = Duration::from_millis(50);
/// A fault's share of the records takes each writer this many bursts.
const BURSTS_PER_FAULT: usize = 120;

pub(super) struct Workload {
    records: usize,
    faults: usize,
    pub topic: String,
    pub history: Mutex<History>,
    pub complaints: Mutex<Vec<String>>,
    pub acknowledged: AtomicUsize,
    pub read: AtomicUsize,
    pub faults_begun: AtomicUsize,
    pub healed: AtomicBool,
    /// How many writers have not ended.
    pub writing: AtomicUsize,
    /// Where the readers may stop.
    pub ends: OnceLock<Vec<i64>>,
}

struct Writer {
    workload: Arc<Workload>,
    producer: Producer,
    topic: Topic,
    next: Id,
    rng: Rng,
}

type Sends = Vec<(Id, Result<Receipt, Error>)>;

impl Workload {
    pub async fn start(
        kafka: &Cluster,
        plan: Plan<'_>,
        topic: &str,
        clients: &str,
        tasks: &mut JoinSet<()>,
    ) -> Arc<Self> {
        let workload = Arc::new(Self {
            records: plan.records,
            faults: plan.faults,
            topic: topic.into(),
            history: Mutex::default(),
            complaints: Mutex::default(),
            acknowledged: 0.into(),
            read: 0.into(),
            faults_begun: 0.into(),
            healed: false.into(),
            writing: 0.into(),
            ends: OnceLock::new(),
        });
        let connect = async |name: &str| {
            Client::builder(kafka.bootstrap())
                .client_id(format!("{clients}-{name}"))
                .request_timeout(REQUEST_TIMEOUT)
                .connect_timeout(REQUEST_TIMEOUT * 2)
                .connect()
                .await
                .expect("connect")
        };
        let producer =
            async |name| Producer::builder(&connect(name).await).idempotence(plan.idempotence);

        kafka.proxy().offer(&format!("{clients}-old"), OLD_VERSIONS);
        let mut writers = vec![
            producer("plain").await,
            producer("old").await.compression(Compression::Lz4),
            // Gives up during the longer faults, which is what makes failed and unknown outcomes.
            producer("impatient")
                .await
                .delivery_timeout(REQUEST_TIMEOUT + TICK * 10),
        ];
        let transactional = writers.len() as u32;
        if plan.idempotence {
            writers.push(producer("transactional").await.transactional_id(clients));
        }
        for (number, builder) in (0..).zip(writers) {
            let producer = builder.build().expect("a producer");
            let writer = Writer {
                workload: workload.clone(),
                topic: producer.topic(topic).await.expect("the topic"),
                producer,
                next: Id::new(number, 0),
                rng: Rng::with_seed(plan.seed ^ u64::from(number)),
            };
            workload.writing.fetch_add(1, SeqCst);
            if number == transactional {
                writer.producer.init_transactions().await.expect("init");
                tasks.spawn(writer.transact());
            } else {
                tasks.spawn(writer.stream());
            }
        }

        let readers = [
            Consumer::builder(&connect("reader").await),
            Consumer::builder(&connect("nearby").await).rack("rack-2"),
        ];
        for (number, builder) in readers.into_iter().enumerate() {
            let mut consumer = builder.build().expect("a consumer");
            let assigned = consumer
                .assign_topic(topic, Start::Earliest, Stop::Never)
                .await;
            tasks.spawn(
                workload
                    .clone()
                    .read(number, consumer, assigned.expect("the topic")),
            );
        }
        workload
    }

    pub fn complain(&self, complaint: impl ToString) {
        self.complaints.lock().push(complaint.to_string());
    }

    /// How many records to send next; `None` once the run is over. Most are sent as a fault begins,
    /// and a trickle goes on for as long as it lasts.
    fn burst(&self) -> Option<usize> {
        let (records, faults) = (self.records, self.faults);
        let acknowledged = self.acknowledged.load(SeqCst);
        let full = (records / faults.max(1) / BURSTS_PER_FAULT).max(20);
        if self.healed.load(SeqCst) {
            return (acknowledged < records).then_some(full);
        }
        let behind = acknowledged * faults < records * self.faults_begun.load(SeqCst);
        Some(if behind { full } else { full / 10 })
    }

    async fn settle(&self, sends: Sends) {
        for (id, send) in sends {
            let outcome = match async { send?.await }.await {
                Ok(delivery) => {
                    self.acknowledged.fetch_add(1, SeqCst);
                    let offset = delivery.offset().unwrap_or(-1);
                    Outcome::Acknowledged(Place::new(delivery.partition(), offset))
                }
                Err(error) if error.may_be_written() => Outcome::Unknown,
                Err(_) => Outcome::Failed,
            };
            self.history.lock().sent(id, outcome);
        }
    }

    async fn read(
        self: Arc<Self>,
        reader: usize,
        mut consumer: Consumer,
        all: Vec<TopicPartition>,
    ) {
        self.history.lock().reader(reader);
        let is_done = |consumer: &Consumer, ends: &Vec<i64>| {
            (all.iter().zip(ends))
                .all(|(partition, end)| consumer.position(partition) >= Some(*end))
        };
        while !self.ends.get().is_some_and(|ends| is_done(&consumer, ends)) {
            match timeout(TICK * 4, consumer.poll()).await {
                Ok(Ok(Event::Records(batch))) => {
                    let mut history = self.history.lock();
                    for record in &batch {
                        let place = Place::new(batch.partition().partition(), record.offset());
                        let id = record.value().and_then(Id::parse);
                        history.read(reader, place, id.expect("a record of this run"));
                    }
                    self.read.fetch_add(batch.len(), SeqCst);
                }
                Ok(Ok(Event::Progress { .. })) | Err(_) => {}
                Ok(other) => self.complain(format!("reader {reader}: {other:?}")),
            }
        }
    }
}

impl Writer {
    /// Sends without waiting for earlier acknowledgements, so that several requests are in flight.
    async fn stream(mut self) {
        let workload = self.workload.clone();
        let (sent, mut unsettled) = mpsc::unbounded_channel();
        let sending = async move {
            while let Some(count) = self.workload.burst() {
                sent.send(self.send(count).await).ok();
                sleep(TICK).await;
            }
            drop(sent);
            // Dropping the producer now would fail what it has not sent yet.
            self
        };
        let settling = async {
            while let Some(sends) = unsettled.recv().await {
                workload.settle(sends).await;
            }
        };
        let _writer = tokio::join!(sending, settling);
        workload.writing.fetch_sub(1, SeqCst);
    }

    async fn transact(mut self) {
        while let Some(count) = self.workload.burst() {
            if let Err(error) = self.transaction(count).await {
                self.workload.complain(format!("a transaction: {error}"));
                break;
            }
            sleep(TICK).await;
        }
        self.workload.writing.fetch_sub(1, SeqCst);
    }

    async fn transaction(&mut self, count: usize) -> Result<(), Error> {
        self.producer.begin_transaction()?;
        let sends = self.send(count).await;
        let mut decision = Decision::Committed;
        if self.rng.u8(..4) == 0 {
            // Without the flush, most aborts would find nothing written yet.
            self.producer.flush().await.ok();
            decision = Decision::Aborted;
        }
        let ended = loop {
            let ended = match decision {
                Decision::Committed => self.producer.commit_transaction().await,
                _ => self.producer.abort_transaction().await,
            };
            match ended {
                Err(error) if error.must_abort() => decision = Decision::Aborted,
                Err(error) if error.is_retriable() => {}
                ended => break ended,
            }
            sleep(TICK).await;
        };
        let ids = sends.iter().map(|(id, _)| *id).collect();
        let decision = if ended.is_ok() {
            decision
        } else {
            Decision::Unknown
        };
        self.workload.history.lock().transaction(ids, decision);
        self.workload.settle(sends).await;
        ended
    }

    async fn send(&mut self, count: usize) -> Sends {
        let mut sends = Vec::with_capacity(count);
        for _ in 0..count {
            let (id, value) = (self.next, self.next.to_string());
            self.next.sequence += 1;
            self.workload.history.lock().sent(id, Outcome::Pending);
            let message = Message::new().partition(self.rng.i32(0..PARTITIONS));
            let send = self.topic.send(message.value(&value)).await;
            if let Err(error) = &send
                && error.is_fatal()
            {
                self.workload
                    .complain(format!("writer {}: {error}", id.writer));
            }
            sends.push((id, send));
        }
        sends
    }
}
