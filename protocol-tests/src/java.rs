//! Other clients: Kafka's Java client and tools, and kcat.

use std::process::Command;

use bytes::BufMut;
use handover::Isolation;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use crate::jvm::{Jvm, driver_port};
use crate::{Cluster, KafkaVersion, PATIENCE, Process, within};

type Field = Option<Vec<u8>>;

/// A record for the Java producer, or from the Java consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JavaRecord {
    /// `None` lets the producer choose.
    pub partition: Option<i32>,
    /// `None` lets the producer read the clock.
    pub timestamp: Option<i64>,
    /// The key, or null.
    pub key: Option<Vec<u8>>,
    /// The value, or null.
    pub value: Option<Vec<u8>>,
    /// Names and values, in order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    /// Set by the consumer.
    pub offset: i64,
    /// Set by the consumer: whether the timestamp is the broker's.
    pub log_append_time: bool,
}

impl JavaRecord {
    /// A record with only a value.
    pub fn value(value: impl Into<Vec<u8>>) -> Self {
        Self {
            value: Some(value.into()),
            ..Self::default()
        }
    }

    /// Adds a key.
    pub fn key(mut self, key: impl Into<Vec<u8>>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Chooses the partition.
    pub fn partition(mut self, partition: i32) -> Self {
        self.partition = Some(partition);
        self
    }

    /// The value as text.
    pub fn text(&self) -> &str {
        str::from_utf8(self.value.as_ref().expect("a value")).expect("a UTF-8 value")
    }
}

impl Cluster {
    /// The Java client, which bypasses the proxy. One JVM serves the whole test process.
    pub async fn java(&self) -> Java {
        static DRIVER: OnceCell<(Process, u16)> = OnceCell::const_new();
        let start = || async {
            let log = self.log_dir().join("java-driver.log");
            let process = Process::spawn_logged(&java_class("Driver").await, &log);
            (process, driver_port(&log).await)
        };
        Java::at(DRIVER.get_or_init(start).await.1, self)
    }

    /// One of Kafka's tools with `--bootstrap-server` set. `class` is under
    /// `org.apache.kafka.tools`, for example `consumer.group.ConsumerGroupCommand`.
    pub async fn tool(&self, class: &str) -> Command {
        let mut tool = java_class(&format!("org.apache.kafka.tools.{class}")).await;
        tool.args(["--bootstrap-server", &self.direct_bootstrap()]);
        tool
    }

    /// kcat, and so librdkafka, with `-b` set.
    pub fn kcat(&self) -> Command {
        let mut kcat = Command::new("kcat");
        kcat.args(["-b", &self.direct_bootstrap()]);
        kcat
    }
}

/// Runs any class in Kafka's jars, for example `kafka.tools.DumpLogSegments`.
pub async fn java_class(class: &str) -> Command {
    Jvm::quick(KafkaVersion::V4_4).await.command(class)
}

/// Kafka's Java client, aimed at one cluster. Any failure panics with Java's message.
pub struct Java {
    port: u16,
    bootstrap: String,
}

impl Java {
    pub(crate) fn at(port: u16, cluster: &Cluster) -> Self {
        let bootstrap = cluster.direct_bootstrap();
        Self { port, bootstrap }
    }

    /// The same client, aimed at other brokers.
    pub fn aimed_at(self, bootstrap: &str) -> Self {
        let bootstrap = bootstrap.into();
        Self { bootstrap, ..self }
    }

    /// Writes the records with a new producer, and returns each one's partition and offset.
    pub async fn produce(
        &self,
        topic: &str,
        properties: &[(&str, &str)],
        records: &[JavaRecord],
    ) -> Vec<(i32, i64)> {
        self.producer(properties).await.send(topic, records).await
    }

    /// A producer with these properties, such as `compression.type` or `transactional.id`.
    /// It lingers until each `send` has given all its records, so `batch.size` decides the batches.
    pub async fn producer(&self, properties: &[(&str, &str)]) -> JavaProducer {
        let properties = [&[("linger.ms", "10000")], properties].concat();
        let mut conversation = self.open("produce", "", &properties).await;
        conversation.replies().await;
        JavaProducer(conversation)
    }

    /// Everything now readable in the topic, ordered by partition and offset.
    pub async fn dump(&self, topic: &str, isolation: Isolation) -> Vec<JavaRecord> {
        let level = match isolation {
            Isolation::ReadCommitted => "read_committed",
            Isolation::ReadUncommitted => "read_uncommitted",
        };
        let properties = [("isolation.level", level), ("fetch.max.wait.ms", "50")];
        let replies = self.open("dump", topic, &properties).await.replies().await;
        let mut records: Vec<_> = replies
            .iter()
            .map(|fields| JavaRecord {
                partition: Some(parse(&fields[1])),
                offset: parse(&fields[2]),
                timestamp: Some(parse(&fields[3])),
                log_append_time: text(&fields[4]) == "LogAppendTime",
                key: fields[5].clone(),
                value: fields[6].clone(),
                headers: (fields[7..].chunks(2))
                    .map(|pair| (text(&pair[0]).into(), pair[1].clone()))
                    .collect(),
            })
            .collect();
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// Whether a consumer with these properties can read the topic, or else Java's message.
    pub async fn try_to_read(
        &self,
        topic: &str,
        properties: &[(&str, &str)],
    ) -> Result<(), String> {
        let mut conversation = self.open("dump", topic, properties).await;
        conversation.try_replies().await.map(drop)
    }

    async fn open(&self, role: &str, topic: &str, properties: &[(&str, &str)]) -> Conversation {
        let stream = TcpStream::connect(("127.0.0.1", self.port)).await;
        let stream = stream.expect("reach the Java driver");
        stream.set_nodelay(true).unwrap();
        let mut fields = vec![role, topic, "bootstrap.servers", &self.bootstrap];
        fields.extend(["enable.metrics.push", "false", "metric.reporters", ""]);
        fields.extend(properties.iter().flat_map(|(name, value)| [name, value]));
        let mut conversation = Conversation(BufReader::new(stream));
        conversation.say(&fields).await;
        conversation
    }
}

/// A Java producer. Dropping it leaves an open transaction open.
pub struct JavaProducer(Conversation);

impl JavaProducer {
    /// Sends and flushes, and returns each record's partition and offset.
    pub async fn send(&mut self, topic: &str, records: &[JavaRecord]) -> Vec<(i32, i64)> {
        let mut messages = Vec::new();
        for record in records {
            let partition = record.partition.map(|number| number.to_string());
            let timestamp = record.timestamp.map(|number| number.to_string());
            let mut fields = vec![
                Some("send".as_bytes()),
                Some(topic.as_bytes()),
                partition.as_deref().map(str::as_bytes),
                timestamp.as_deref().map(str::as_bytes),
                record.key.as_deref(),
                record.value.as_deref(),
            ];
            for (name, value) in &record.headers {
                fields.extend([Some(name.as_bytes()), value.as_deref()]);
            }
            encode(&fields, &mut messages);
        }
        self.0.write(&messages).await;
        let sent = self.command("flush").await;
        sent.iter()
            .map(|fields| (parse(&fields[1]), parse(&fields[2])))
            .collect()
    }

    /// Begins a transaction.
    pub async fn begin(&mut self) {
        self.command("begin").await;
    }

    /// Commits. The markers reach the partitions a moment later.
    pub async fn commit(&mut self) {
        self.command("commit").await;
    }

    /// Aborts. The markers reach the partitions a moment later.
    pub async fn abort(&mut self) {
        self.command("abort").await;
    }

    async fn command(&mut self, name: &str) -> Vec<Vec<Field>> {
        self.0.say(&[name]).await;
        self.0.replies().await
    }
}

/// One connection to `java/Driver.java`, which describes the format.
struct Conversation(BufReader<TcpStream>);

impl Conversation {
    async fn say(&mut self, words: &[&str]) {
        let fields: Vec<_> = words.iter().map(|word| Some(word.as_bytes())).collect();
        let mut message = Vec::new();
        encode(&fields, &mut message);
        self.write(&message).await;
    }

    async fn write(&mut self, bytes: &[u8]) {
        let written = self.0.write_all(bytes).await;
        written.expect("write to the Java driver");
    }

    async fn replies(&mut self) -> Vec<Vec<Field>> {
        let replies = self.try_replies().await;
        replies.unwrap_or_else(|why| panic!("the Java client failed: {why}"))
    }

    async fn try_replies(&mut self) -> Result<Vec<Vec<Field>>, String> {
        let mut replies = Vec::new();
        loop {
            let fields = within(PATIENCE * 3, self.read()).await;
            let fields = fields.expect("read from the Java driver");
            match text(&fields[0]) {
                "done" => return Ok(replies),
                "error" => return Err(text(&fields[1]).into()),
                _ => replies.push(fields),
            }
        }
    }

    async fn read(&mut self) -> std::io::Result<Vec<Field>> {
        let mut fields = Vec::new();
        for _ in 0..self.0.read_i32().await? {
            let length = usize::try_from(self.0.read_i32().await?).ok();
            let mut field = length.map(|length| vec![0; length]);
            if let Some(bytes) = &mut field {
                self.0.read_exact(bytes).await?;
            }
            fields.push(field);
        }
        Ok(fields)
    }
}

fn encode(fields: &[Option<&[u8]>], out: &mut Vec<u8>) {
    out.put_i32(fields.len() as i32);
    for field in fields {
        out.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
        out.put_slice(field.unwrap_or_default());
    }
}

fn text(field: &Field) -> &str {
    str::from_utf8(field.as_ref().unwrap()).unwrap()
}

fn parse<T: std::str::FromStr<Err = std::num::ParseIntError>>(field: &Field) -> T {
    text(field).parse().unwrap()
}
