//! Numbered input, stage members, and the verdict on what they wrote.

use std::collections::HashMap;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use handover::{
    Client, GroupProtocol, Isolation, Message, Producer, Transformer, TransformerBuilder,
};
use protocol_tests::history::{Decision, History, Id, Outcome};
use protocol_tests::{
    Cluster, ClusterBuilder, JavaRecord, KafkaVersion, PATIENCE, Process, Shared, eventually,
    init_tracing, unique,
};

pub const SESSION: Duration = Duration::from_secs(5);
pub const PARTITIONS: i32 = 4;
const KEYS: u32 = 50;

pub fn quick_groups(kafka: ClusterBuilder) -> ClusterBuilder {
    let kafka = kafka
        .version(KafkaVersion::V4_4)
        .property("group.consumer.heartbeat.interval.ms", 300);
    kafka.property("group.consumer.session.timeout.ms", SESSION.as_millis())
}

/// Classic groups go with the older transaction protocol, so that the tests cover both of those too.
pub async fn kafka(protocol: GroupProtocol) -> &'static Cluster {
    static OLDER: Shared = Shared::new(|kafka| match KafkaVersion::from_env() {
        KafkaVersion::V4_4 => kafka.feature("transaction.version", 1),
        _ => kafka,
    });
    static NEWER: Shared = Shared::new(quick_groups);
    if protocol == GroupProtocol::Classic {
        OLDER.get().await
    } else {
        NEWER.get().await
    }
}

/// One group that copies one topic to another.
pub struct Stage<'a> {
    pub kafka: &'a Cluster,
    pub protocol: GroupProtocol,
    pub group: String,
    pub input: String,
    pub output: String,
    /// Every member ever started; a member's index is its writer number.
    pub members: Vec<Process>,
}

impl<'a> Stage<'a> {
    pub async fn new(protocol: GroupProtocol) -> Self {
        let kafka = kafka(protocol).await;
        Self::reading(kafka, protocol, kafka.topic(PARTITIONS).await).await
    }

    pub async fn reading(kafka: &'a Cluster, protocol: GroupProtocol, input: String) -> Self {
        init_tracing();
        let output = kafka.topic(PARTITIONS).await;
        Self {
            kafka,
            protocol,
            group: unique("stage"),
            input,
            output,
            members: Vec::new(),
        }
    }

    /// The client id of a member's fetching and producing.
    pub fn id(&self, writer: usize) -> String {
        format!("writer-{writer}.{}", self.group)
    }

    /// A member in this process.
    pub async fn builder(&self, writer: usize) -> TransformerBuilder {
        let client = Client::builder(self.kafka.bootstrap()).client_id(self.id(writer));
        let builder = Transformer::builder(&client.connect().await.unwrap(), &self.group);
        builder.topics([&self.input]).consumer(|consumer| {
            let consumer = consumer.protocol(self.protocol).session_timeout(SESSION);
            consumer.heartbeat_interval(Duration::from_millis(300))
        })
    }

    /// Starts a member in a process of its own.
    pub fn spawn(&mut self, options: &[&str]) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stage"));
        command.args([
            &self.kafka.bootstrap(),
            &self.group,
            &self.input,
            &self.output,
        ]);
        command
            .arg(self.members.len().to_string())
            .arg(format!("--session-ms={}", SESSION.as_millis()));
        command.args((self.protocol == GroupProtocol::Consumer).then_some("--kip848"));
        self.members.push(Process::spawn(command.args(options)));
    }

    /// Panics if a member has ended by itself with an error.
    pub fn check_members(&self) {
        for member in &self.members {
            assert!(
                member
                    .status()
                    .and_then(|s| s.code())
                    .is_none_or(|code| code == 0),
                "{}",
                member.stderr()
            );
        }
    }

    /// Whether the group has committed all that is in its input.
    pub async fn is_caught_up(&self) -> bool {
        self.check_members();
        let ends = self
            .kafka
            .end_offsets(&self.input, Isolation::ReadUncommitted)
            .await;
        let committed = self.kafka.committed(&self.group, &self.input).await;
        (0..).zip(ends).all(|(partition, end)| {
            committed.get(&partition).map_or(0, |(offset, _)| *offset) == end
        })
    }

    /// Waits for the input to be done, and returns what Java reads of the output. That must be
    /// each of the first `count` records once, in order for each key.
    pub async fn verify(&self, count: u32, patience: Duration) -> Vec<JavaRecord> {
        eventually(patience, async || self.is_caught_up().await).await;
        self.kafka.await_markers(&self.output).await;
        let records = self
            .kafka
            .java()
            .await
            .dump(&self.output, Isolation::ReadCommitted)
            .await;
        let mut next = HashMap::new();
        for record in &records {
            let number: u32 = record.text().parse().unwrap();
            assert_eq!(
                record.key.as_deref(),
                Some((number % KEYS).to_string().as_bytes())
            );
            let expected = next.entry(number % KEYS).or_insert(number % KEYS);
            assert_eq!(
                number, *expected,
                "at offset {} of {}",
                record.offset, self.output
            );
            *expected += KEYS;
        }
        assert_eq!(records.len(), count as usize);
        records
    }

    /// What the members said about their sends and transactions.
    pub fn history(&self) -> History {
        let mut history = History::default();
        for (writer, member) in (0..).zip(&self.members) {
            let mut note = |sends: Range<u32>, decision| {
                let ids: Vec<_> = sends.map(|sequence| Id::new(writer, sequence)).collect();
                ids.iter()
                    .for_each(|id| history.sent(*id, Outcome::Unknown));
                history.transaction(ids, decision);
            };
            let (mut decided, mut offered) = (0, 0);
            for line in member.lines() {
                let Some((word, Ok(sent))) =
                    line.split_once(' ').map(|(word, n)| (word, n.parse()))
                else {
                    continue;
                };
                let decision = match word {
                    "offered" => {
                        offered = sent;
                        continue;
                    }
                    "committed" => Decision::Committed,
                    "aborted" => Decision::Aborted,
                    "unknown" => Decision::Unknown,
                    _ => continue,
                };
                note(std::mem::replace(&mut decided, sent)..sent, decision);
            }
            // It died in the middle of a commit.
            note(decided..offered.max(decided), Decision::Unknown);
        }
        history
    }

    /// How many of the members' transactions ended as `verdict`.
    pub fn count(&self, verdict: &str) -> usize {
        self.members
            .iter()
            .flat_map(Process::lines)
            .filter(|line| line.starts_with(verdict))
            .count()
    }

    pub async fn feed(&self, numbers: Range<u32>) {
        let client = Client::connect(self.kafka.bootstrap()).await.unwrap();
        let producer = Producer::builder(&client).build().unwrap();
        let topic = producer.topic(&self.input).await.unwrap();
        for number in numbers {
            let (key, value) = ((number % KEYS).to_string(), number.to_string());
            topic
                .send(Message::new().key(&key).value(&value))
                .await
                .unwrap();
        }
        producer.close(PATIENCE * 2).await.unwrap();
    }
}
