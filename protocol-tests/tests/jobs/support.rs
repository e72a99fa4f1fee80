use std::time::Duration;

use handover::stream::{Job, RunningJob};
use handover::{Client, Isolation};
use protocol_tests::{JavaRecord, PATIENCE, eventually_some, kafka, unique};

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// One job's name and topics.
pub struct Bed {
    pub name: String,
    pub input: String,
    pub output: String,
    pub client: Client,
}

impl Bed {
    pub async fn new(partitions: i32) -> Self {
        let kafka = kafka().await;
        Self {
            name: unique("job"),
            input: kafka.topic(partitions).await,
            output: kafka.topic(1).await,
            client: Client::connect(kafka.bootstrap()).await.unwrap(),
        }
    }

    pub fn job(&self) -> Job {
        Job::new(&self.name).partitions(2)
    }

    pub async fn write(&self, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        write(
            &self.input,
            values
                .into_iter()
                .map(|value| JavaRecord::value(value.to_string()).partition(partition)),
        )
        .await;
    }

    /// Runs the job until the output has so many records, and gives them in order.
    pub async fn run_until(&self, job: &mut RunningJob, count: usize) -> Vec<String> {
        tokio::select! {
            ended = job.run() => panic!("the job ended: {ended:?}"),
            results = await_results(&self.output, count) => results,
        }
    }
}

pub async fn write(topic: &str, records: impl IntoIterator<Item = JavaRecord>) {
    let java = kafka().await.java().await;
    java.produce(topic, &[("batch.size", "4000")], &Vec::from_iter(records))
        .await;
}

pub async fn records(topic: &str) -> Vec<JavaRecord> {
    kafka()
        .await
        .java()
        .await
        .dump(topic, Isolation::ReadCommitted)
        .await
}

pub async fn await_results(topic: &str, count: usize) -> Vec<String> {
    let mut shown = None;
    eventually_some(3 * PATIENCE, async || {
        let records = records(topic).await;
        // Shown on failure, where it tells a job that lost results from one that never began.
        if shown.replace(records.len()) != Some(records.len()) {
            println!("{topic} has {} of {count} results", records.len());
        }
        (records.len() >= count)
            .then(|| Vec::from_iter(records.iter().map(|record| record.text().to_owned())))
    })
    .await
}

pub fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
