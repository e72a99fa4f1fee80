//! Random input, and a shaken driver to run it on.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use handover::stream::{Binary, Data, Job, JobStats, Keyed, Stream, TestDriver};
use handover::{Message, block_on};

pub const SEEDS: u64 = 40;
pub const DISORDER: i64 = 6;

pub fn ms(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

/// A key, a time and a value that no other event has.
pub type Row = (i32, i64, i32);

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub key: i32,
    pub time: i64,
    pub value: i32,
    pub partition: i32,
    /// Its time, or the first moment that its partition's watermark had not passed.
    pub turn: i64,
}

impl Event {
    pub fn is_late(&self) -> bool {
        self.turn > self.time
    }
}

/// One source, with events in the order of their offsets.
pub struct Input {
    pub topic: &'static str,
    pub partitions: i32,
    pub events: Vec<Event>,
}

impl Input {
    /// Times begin before the epoch and often tie. With odd seeds some events are late.
    pub fn random(topic: &'static str, seed: u64, count: i32) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed * 1000 + u64::from(topic.as_bytes()[0]));
        let (partitions, mut now, mut events) = (rng.i32(1..4), -50, Vec::new());
        let mut newest = vec![i64::MIN / 2; partitions as usize];
        for number in 0..count {
            now += [0, 0, 1, 2, 9][rng.usize(..5)];
            let behind = if seed % 2 == 1 && rng.u8(..8) == 0 {
                40
            } else {
                DISORDER
            };
            let (time, partition) = (now - rng.i64(0..=behind), rng.i32(0..partitions));
            let newest = &mut newest[partition as usize];
            let turn = time.max(*newest - DISORDER);
            *newest = time.max(*newest);
            let value = number + 100_000 * i32::from(topic.as_bytes()[0]);
            events.push(Event {
                key: rng.i32(0..5),
                time,
                value,
                partition,
                turn,
            });
        }
        Self {
            topic,
            partitions,
            events,
        }
    }

    /// As an ordered step takes them.
    pub fn in_order(&self) -> Vec<Event> {
        let mut events = self.events.clone();
        events.sort_by_key(|event| (event.turn, event.partition, event.value));
        events
    }

    pub fn on_time(&self) -> Vec<Event> {
        self.in_order()
            .into_iter()
            .filter(|event| !event.is_late())
            .collect()
    }

    pub fn late(&self) -> u64 {
        self.events.iter().filter(|event| event.is_late()).count() as u64
    }

    pub fn stream<'j>(&self, job: &'j Job) -> Stream<'j, Row> {
        job.source(self.topic, Binary::<Row>::new())
            .event_time(|row| row.1, ms(DISORDER))
    }

    pub fn keyed<'j>(&self, job: &'j Job) -> Keyed<'j, i32, i32> {
        self.stream(job)
            .map(|(key, _, value)| (key, value))
            .keyed(&format!("by-{}", self.topic))
    }

    pub fn send(&self, driver: &mut TestDriver, event: &Event) {
        let message = bytes(&(event.key, event.time, event.value));
        driver
            .send(
                self.topic,
                Message::new().value(&message).partition(event.partition),
            )
            .unwrap();
    }
}

pub fn bytes(data: &impl Data) -> Vec<u8> {
    let mut bytes = Vec::new();
    data.encode(&mut bytes).unwrap();
    bytes
}

pub fn job() -> Job {
    Job::new("test").partitions(3)
}

pub fn out<T: Data>(stream: Stream<'_, T>) {
    stream.sink("out", Binary::new());
}

pub fn driver(job: Job, inputs: &[&Input]) -> TestDriver {
    let driver = TestDriver::new(job).unwrap();
    inputs.iter().fold(driver, |driver, input| {
        driver.partitions(input.topic, input.partitions).unwrap()
    })
}

/// Runs a job to its end, and gives the values of `out`. The steps in `emptied` must have freed all their state.
pub fn run<T: Data>(
    job: Job,
    inputs: &[&Input],
    seed: u64,
    emptied: &[&str],
) -> (Vec<T>, JobStats) {
    let mut driver = driver(job, inputs).shaken(seed);
    for input in inputs {
        input
            .events
            .iter()
            .for_each(|event| input.send(&mut driver, event));
    }
    block_on(driver.finish()).unwrap();
    for step in emptied {
        assert_eq!(driver.entries(step).unwrap(), [], "seed {seed}");
    }
    (
        driver.take_values("out", Binary::new()).unwrap(),
        driver.stats(),
    )
}

#[track_caller]
pub fn assert_same<T: Ord + Debug>(
    mut found: Vec<T>,
    expected: impl IntoIterator<Item = T>,
    seed: u64,
) {
    let mut expected = Vec::from_iter(expected);
    assert!(!expected.is_empty(), "seed {seed} tests nothing");
    found.sort();
    expected.sort();
    assert_eq!(found, expected, "seed {seed}");
}

/// Keeps each key's order.
pub fn by_key<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in pairs {
        groups.entry(key).or_default().push(value);
    }
    groups
}

/// The starts of an event's windows that are open at its turn.
pub fn open_windows(event: &Event, size: i64, step: i64, lateness: i64) -> Vec<i64> {
    let starts = (event.time - size + 1..=event.time).filter(|start| start % step == 0);
    starts
        .filter(|start| event.turn < start + size + lateness)
        .collect()
}
