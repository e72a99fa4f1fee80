//! The cluster, and the routes to it.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use handover::{Admin, Client, ConfigResource};
use protocol_tests::{Cluster, Process, unique};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use workload::{Fields, Result};

use crate::scenario::Route;

const ROUND_TRIP: Duration = Duration::from_millis(10);
/// The broker advertises this loopback address, where the delaying relay listens on the same port.
const FAR_HOST: &str = "127.0.0.2";

pub struct Kafka {
    pub cluster: Cluster,
    pub brokers: usize,
    files: TempDir,
}

impl Kafka {
    pub async fn start(route: Route) -> Result<Self> {
        let (files, brokers) = (TempDir::new()?, brokers_for(route));
        let mut openssl = Command::new("openssl");
        openssl.current_dir(&files).args(
            "req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out ca.pem -subj /CN=bench \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
                .split(' '),
        );
        Process::run_tool(&openssl).await;
        let [key, certificate, store] =
            ["key.pem", "ca.pem", "store.pem"].map(|name| files.path().join(name));
        std::fs::write(
            &store,
            [std::fs::read(key)?, std::fs::read(certificate)?].concat(),
        )?;
        let cluster = Cluster::builder()
            .brokers(brokers as i32)
            .stock()
            .full_jit()
            .listener("TLS", "SSL", "127.0.0.1")
            .listener("FAR", "PLAINTEXT", FAR_HOST)
            .property("ssl.keystore.type", "PEM")
            .property("ssl.keystore.location", store.display())
            .property("group.initial.rebalance.delay.ms", 0)
            .property("group.share.min.heartbeat.interval.ms", 100)
            .property("group.share.heartbeat.interval.ms", 100)
            .property("share.coordinator.state.topic.num.partitions", 3)
            .property("offsets.topic.num.partitions", 3)
            .property("transaction.state.log.num.partitions", 3)
            // Kernel-sized socket buffers, and deleted topics gone before they are written back.
            .property("socket.send.buffer.bytes", -1)
            .property("socket.receive.buffer.bytes", -1)
            .property("log.segment.delete.delay.ms", 0)
            .start()
            .await;
        // The first look-ups create the internal topics, which no client should be charged for.
        cluster.group_coordinator("bench").await;
        cluster.transaction_coordinator("bench").await;
        let far = cluster.address(1, "FAR");
        tokio::spawn(relay(
            TcpListener::bind(&far).await?,
            far.replace(FAR_HOST, "127.0.0.1"),
        ));
        Ok(Self {
            cluster,
            brokers,
            files,
        })
    }

    pub fn suits(&self, route: Route) -> bool {
        self.brokers == brokers_for(route)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    /// Adds what a client needs to take this route.
    pub fn aim(&self, job: Fields, route: Route) -> Fields {
        match route {
            Route::Plain | Route::OneIdle => job.with("bootstrap", self.cluster.direct_bootstrap()),
            Route::Far => job.with("bootstrap", self.cluster.listener("FAR")),
            Route::Tls => job
                .with("bootstrap", self.cluster.listener("TLS"))
                .with("ca", self.file("ca.pem").display()),
        }
    }

    /// The name of a new share group that starts at the oldest records.
    pub async fn share_group(&self) -> Result<String> {
        let client = Client::connect(self.cluster.direct_bootstrap()).await?;
        let group = unique("bench");
        let settings = [
            ("share.auto.offset.reset", Some("earliest")),
            ("share.isolation.level", Some("read_committed")),
        ];
        let changes = [(ConfigResource::Group(&group), &settings[..])];
        Admin::new(&client)
            .alter_configs(&changes)
            .await
            .remove(0)?;
        Ok(group)
    }

    /// A new topic without followers. Each broker leads an equal run of its partitions.
    pub async fn topic(&self, partitions: usize) -> String {
        let name = unique("bench");
        let leaders: Vec<_> = (0..partitions)
            .map(|index| vec![(1 + index * self.brokers / partitions) as i32])
            .collect();
        self.cluster.create_topic_on(&name, &leaders, &[]).await;
        name
    }
}

fn brokers_for(route: Route) -> usize {
    if route == Route::OneIdle { 3 } else { 1 }
}

async fn relay(listener: TcpListener, broker: String) -> io::Result<()> {
    loop {
        let (near, far) = (
            listener.accept().await?.0,
            TcpStream::connect(&broker).await?,
        );
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let ((requests, to_client), (replies, to_broker)) = (near.into_split(), far.into_split());
        // All of the delay is on one leg, because each timer adds up to a millisecond.
        tokio::spawn(delay(requests, to_broker, ROUND_TRIP));
        tokio::spawn(delay(replies, to_client, Duration::ZERO));
    }
}

/// Passes bytes on `by` later, and keeps reading meanwhile so that pipelining still pays.
async fn delay(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, by: Duration) -> io::Result<()> {
    let (sender, mut in_transit) = mpsc::channel::<(Instant, Vec<u8>)>(1024);
    let read = async move {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(size @ 1..) = from.read(&mut buffer).await {
            if sender
                .send((Instant::now() + by, buffer[..size].to_vec()))
                .await
                .is_err()
            {
                break;
            }
        }
    };
    let write = async move {
        while let Some((due, bytes)) = in_transit.recv().await {
            if due > Instant::now() {
                tokio::time::sleep_until(due.into()).await;
            }
            to.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::join!(read, write).1
}
