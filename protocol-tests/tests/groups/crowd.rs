//! Members of one group in two clients, with one history of who held and read what.
//!
//! The other client's members run in one process, which takes `start NAME KEY=VALUE...` and
//! `stop NAME`. It prints `MICROSECONDS NAME VERB WHAT`, where the verb is `gain`, `drop` or `lose`
//! with a partition, `read` with a value, `fail`, `stop` or, first of all, `ready`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use handover::{Event, GroupConsumer, TopicPartition, WakeupHandle};
use kafka_protocol::messages::{DescribeGroupsRequest, GroupId};
use parking_lot::Mutex;
use protocol_tests::raw::text;
use protocol_tests::{PATIENCE, Process, eventually, java_class, python};

use crate::bed::Bed;

/// Long enough for another member to start reading, were it allowed to.
const FLUSH: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    Java,
    Librdkafka,
}

pub struct Crowd<'a> {
    bed: &'a Bed<'a>,
    partitions: usize,
    peers: Process,
    ours: BTreeMap<String, WakeupHandle>,
    lines: Arc<Mutex<Vec<String>>>,
    running: BTreeSet<String>,
}

#[derive(Debug)]
pub struct Line {
    pub name: String,
    pub verb: String,
    pub what: String,
}

impl<'a> Crowd<'a> {
    pub async fn new(bed: &'a Bed<'a>, peer: Peer) -> Self {
        let mut command = match peer {
            Peer::Java => {
                java_class(concat!(env!("CARGO_MANIFEST_DIR"), "/java/Members.java")).await
            }
            Peer::Librdkafka => python("members.py").await,
        };
        let peers = Process::spawn(command.arg(&bed.topic));
        peers.line_with("ready").await;
        Self {
            partitions: bed.kafka.partitions(&bed.topic).await.len(),
            peers,
            ours: BTreeMap::new(),
            lines: Arc::default(),
            running: BTreeSet::new(),
            bed,
        }
    }

    /// It has its client's defaults, apart from quick heartbeats and `settings`.
    pub fn start_theirs(&mut self, name: &str, settings: &str) {
        let (address, group) = (self.bed.kafka.direct_bootstrap(), &self.bed.group);
        self.peers.write(format!(
            "start {name} bootstrap.servers={address} group.id={group} client.id={name} \
             auto.offset.reset=earliest heartbeat.interval.ms=200 {settings}\n"
        ));
        self.running.insert(name.into());
    }

    pub async fn start_ours(&mut self, name: &str) {
        self.run(name, self.bed.member(name).await);
    }

    pub fn run(&mut self, name: &str, mut consumer: GroupConsumer) {
        self.ours.insert(name.into(), consumer.wakeup_handle());
        self.running.insert(name.into());
        let (lines, name) = (self.lines.clone(), name.to_owned());
        let say = move |verb: &str, what: &str| {
            let now = UNIX_EPOCH.elapsed().unwrap().as_micros();
            lines.lock().push(format!("{now} {name} {verb} {what}"));
        };
        tokio::spawn(async move {
            let each = |verb, partitions: Vec<TopicPartition>| {
                for partition in partitions {
                    say(verb, &partition.partition().to_string());
                }
            };
            loop {
                match consumer.poll().await {
                    Ok(Event::Records(batch)) => batch.iter().for_each(|record| {
                        say("read", str::from_utf8(record.value().unwrap()).unwrap())
                    }),
                    Ok(Event::Assigned(partitions)) => each("gain", partitions),
                    Ok(Event::Revoking(partitions)) => {
                        tokio::time::sleep(FLUSH).await;
                        each("drop", partitions);
                    }
                    Ok(Event::Lost(partitions)) => each("lose", partitions),
                    Ok(Event::Wakeup) => break,
                    Ok(_) => {}
                    Err(error) => return say("fail", &error.to_string()),
                }
            }
            each("drop", consumer.assignment());
            consumer.close(PATIENCE).await.unwrap();
            say("stop", "");
        });
    }

    pub async fn stop(&mut self, name: &str) {
        match self.ours.remove(name) {
            Some(ours) => ours.wakeup(),
            None => self.peers.write(format!("stop {name}\n")),
        }
        self.running.remove(name);
        let is_it = |line: &Line| line.name == name && line.verb == "stop";
        eventually(PATIENCE, async || self.history().iter().any(is_it)).await;
    }

    /// In order of time. Panics if a member has failed, or lost a partition.
    pub fn history(&self) -> Vec<Line> {
        let mut lines = self.lines.lock().clone();
        lines.extend(self.peers.lines());
        lines.sort();
        let parse = |line: &String| {
            let words: Vec<_> = line.splitn(4, ' ').collect();
            assert!(!["fail", "lose"].contains(&words[2]), "{line}");
            Line {
                name: words[1].into(),
                verb: words[2].into(),
                what: words[3].into(),
            }
        };
        lines.iter().map(parse).collect()
    }

    pub fn held(&self, name: &str) -> BTreeSet<i32> {
        let mut held = BTreeSet::new();
        for line in self.history().iter().filter(|line| line.name == name) {
            match line.verb.as_str() {
                "gain" => held.insert(line.what.parse().unwrap()),
                "drop" => held.remove(&line.what.parse().unwrap()),
                _ => continue,
            };
        }
        held
    }

    /// Waits until the running members hold even shares of everything. Returns the group's assignor.
    pub async fn settled(&self) -> String {
        let (kafka, group) = (self.bed.kafka, &self.bed.group);
        let coordinator = kafka.group_coordinator(group).await;
        let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(text(group))]);
        let fair = self.partitions / self.running.len();
        protocol_tests::eventually_some(PATIENCE, async || {
            let group = kafka.call(coordinator, 5, &request).await.groups.remove(0);
            let shares: Vec<_> = self.running.iter().map(|n| self.held(n).len()).collect();
            (group.group_state.as_str() == "Stable"
                && group.members.len() == shares.len()
                && shares.iter().sum::<usize>() == self.partitions
                && shares.iter().all(|n| (fair..=fair + 1).contains(n)))
            .then(|| group.protocol_data.to_string())
        })
        .await
    }

    /// Stops everybody, and checks that no partition ever had two owners.
    pub async fn finish(mut self) -> Vec<Line> {
        // One at a time, since a Java member that closes in a rebalance loses its partitions.
        while let Some(name) = self.running.first().cloned() {
            self.settled().await;
            self.stop(&name).await;
        }
        let (history, mut owners) = (self.history(), BTreeMap::new());
        for Line { name, verb, what } in &history {
            match verb.as_str() {
                "gain" => assert_eq!(owners.insert(what, name), None, "{name} gained {what}"),
                "drop" => assert_eq!(owners.remove(what), Some(name)),
                _ => {}
            }
        }
        history
    }
}
