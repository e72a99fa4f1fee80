//! Two processes on real Kafka, killed at each step of a checkpoint and restarted at other sizes.

use std::process::Command;
use std::time::{Duration, SystemTime};

use handover::Isolation::{ReadCommitted, ReadUncommitted};
use handover::{Admin, Client, Message, Producer};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use protocol_tests::proxy::{ApiKey, Fault, Scope};
use protocol_tests::{
    Cluster, PATIENCE, Port, Process, eventually, kafka, metadata_request, unique,
};
use tempfile::TempDir;

const KEYS: usize = 61;
/// Records are 10 ms apart in event time, so the drift is 100 of them.
const DRIFT: &str = "1s";
/// Records written together. Each partition gets its share as one batch.
const STRETCH: usize = 400;

struct Bed {
    kafka: &'static Cluster,
    client: Client,
    app: String,
    input: String,
    output: String,
    partitions: usize,
    dir: TempDir,
    ports: [Port; 2],
    first_time: i64,
    fed: usize,
}

impl Bed {
    async fn new() -> Self {
        let (kafka, app) = (kafka().await, unique("app"));
        kafka.transaction_coordinator(&app).await;
        let yesterday = SystemTime::UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(86_400);
        Self {
            kafka,
            client: Client::connect(kafka.bootstrap()).await.unwrap(),
            app,
            input: kafka.topic(4).await,
            output: kafka.topic(3).await,
            partitions: 4,
            dir: TempDir::new().unwrap(),
            ports: [Port::reserve(), Port::reserve()],
            first_time: yesterday.as_millis() as i64,
            fed: 0,
        }
    }

    fn start(&self, workers: usize) -> [Process; 2] {
        let peers = (self.ports.each_ref()).map(|port| format!("127.0.0.1:{}", port.number()));
        ["0", "1"].map(|process| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_handover-timely"));
            command
                .args(["--bootstrap", &self.kafka.bootstrap(), "--app", &self.app])
                .args(["--input", &self.input, "--output", &self.output])
                .args(["--peers", &peers.join(","), "--process", process])
                .args(["--workers", &workers.to_string(), "--max-drift", DRIFT])
                .args(["--interval", "100ms", "--idle-timeout", "1h", "--state-dir"])
                .arg(self.dir.path());
            Process::spawn(&command)
        })
    }

    /// The requests of one process.
    fn on(&self, process: usize, api: ApiKey) -> Scope {
        let client_id = format!("{}-{process}", self.app);
        self.kafka.proxy().on(&client_id).api(api)
    }

    /// Record `n` has the value `n`, and is number `n / KEYS + 1` of its key.
    async fn feed(&mut self, records: usize) {
        let producer = Producer::builder(&self.client).build().unwrap();
        for n in self.fed..self.fed + records {
            let (key, value) = ((n % KEYS).to_string(), n.to_string());
            let message = (Message::new().key(&key).value(&value))
                .partition((n % self.partitions) as i32)
                .timestamp(self.first_time + 10 * n as i64);
            producer.send(&self.input, message).await.unwrap();
            if n % STRETCH == 0 {
                producer.flush().await.unwrap();
            }
        }
        producer.close(PATIENCE).await.unwrap();
        self.fed += records;
    }

    /// Feeds a running job until it makes one of the `requests`, and then kills `victim`.
    async fn kill_at(&mut self, job: [Process; 2], requests: Scope, fault: Fault, victim: usize) {
        checkpoints(&job, 3).await;
        let rule = requests.inject(fault);
        self.feed(2000).await;
        rule.await_hits(1).await;
        kill(job, victim).await;
    }

    async fn open_transactions(&self) -> usize {
        let admin = Admin::new(&self.client);
        admin.ongoing_transactions().await.unwrap().len()
    }
}

/// Waits for so many checkpoints, and returns how many records waited in each.
async fn checkpoints(job: &[Process; 2], count: usize) -> Vec<usize> {
    let waiting = || {
        let said = job[0].stderr();
        let lines = said.lines().filter(|line| line.starts_with("checkpoint"));
        Vec::from_iter(lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()))
    };
    eventually(PATIENCE, async || {
        assert!(job.iter().all(|process| process.status().is_none()));
        waiting().len() >= count
    })
    .await;
    waiting()
}

async fn kill(job: [Process; 2], victim: usize) {
    job[victim].kill();
    let survivor = job[1 - victim].wait(PATIENCE).await;
    assert!(survivor.stderr.contains("timely"), "{}", survivor.stderr);
    assert_eq!(survivor.status.code(), Some(1));
}

#[tokio::test]
async fn every_record_is_numbered_once_through_kills_and_changes_of_size() {
    let mut bed = Bed::new().await;

    // While one process gets no input, the other must not read its half of the backlog.
    bed.feed(8000).await;
    let about_input = metadata_request(&[&bed.input]);
    let input = bed.kafka.call(1, 12, &about_input).await.topics[0].topic_id;
    let is_input = move |fetch: &FetchRequest| fetch.topics.iter().any(|t| t.topic_id == input);
    let starved = (bed.on(1, ApiKey::Fetch).when(is_input)).inject(Fault::HoldRequest);
    let job = bed.start(2);
    let last = async || checkpoints(&job, 1).await.pop();
    eventually(PATIENCE, async || last().await > Some(0)).await;
    let waiting = checkpoints(&job, checkpoints(&job, 1).await.len() + 8).await;
    assert!(waiting.iter().all(|n| *n <= 2 * STRETCH), "{waiting:?}");
    drop(starved);

    // The checkpoint is complete, and the commit never arrives.
    let commits = bed.on(1, ApiKey::EndTxn);
    bed.kill_at(job, commits, Fault::DropRequest, 1).await;
    assert!(bed.open_transactions().await > 0);

    // The restore has committed, and has yet to abort the rest.
    let restoring = bed.on(0, ApiKey::ListTransactions).inject(Fault::DropReply);
    let job = bed.start(1);
    restoring.await_hits(1).await;
    kill(job, 0).await;
    drop(restoring);

    // Records are written, and no checkpoint holds them. Two of the six readers have no partition.
    let is_output = |request: &ProduceRequest| request.transactional_id.is_some();
    let writes = bed.on(1, ApiKey::Produce).when(is_output);
    bed.kill_at(bed.start(3), writes, Fault::DropReply, 1).await;
    assert!(bed.open_transactions().await > 0);

    // The commit is made, and its reply never arrives.
    let commits = bed.on(0, ApiKey::EndTxn);
    (bed.kill_at(bed.start(1), commits, Fault::DropReply, 0)).await;

    // The input has grown meanwhile. Nothing is held up, so this kill lands wherever it does.
    bed.kafka.add_partitions(&bed.input, 6).await;
    bed.partitions = 6;
    let commits = bed.on(1, ApiKey::EndTxn);
    bed.kill_at(bed.start(2), commits, Fault::None, 0).await;

    // The newest record of each partition stays ahead of the watermark.
    let job = bed.start(1);
    bed.feed(2000).await;
    let due = bed.fed - bed.partitions;
    let java = bed.kafka.java().await;
    eventually(PATIENCE, async || {
        checkpoints(&job, 1).await;
        let seen = java.dump(&bed.output, ReadCommitted).await;
        seen.len() >= due && bed.open_transactions().await == 0
    })
    .await;

    let output = java.dump(&bed.output, ReadCommitted).await;
    let mut counts = [0; KEYS];
    for record in &output {
        let n: usize = record.text().parse().unwrap();
        let (key, number) = (n % KEYS, n / KEYS + 1);
        counts[key] += 1;
        assert_eq!(
            counts[key], number,
            "record {n} is repeated or follows a gap"
        );
        assert_eq!(record.key, Some(key.to_string().into()));
        let header = ("number".into(), Some(number.to_string().into()));
        assert_eq!(record.headers, [header], "record {n}");
        assert!(n < due);
    }
    assert_eq!(output.len(), due);
    let written = java.dump(&bed.output, ReadUncommitted).await.len();
    assert!(written > due, "no kill left anything to abort");
}
