//! A running cluster: its processes, addresses and files.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::{env, fs, thread};

use parking_lot::Mutex;

use crate::jvm::Jvm;
use crate::proxy::{Door, Proxy};
use crate::wait::Pace;
use crate::{ClusterBuilder, KafkaVersion, PATIENCE, Port, Process, unique};

/// The id of the controller, when it is not the only broker too.
const CONTROLLER: i32 = 0;

/// Real Apache Kafka on loopback. It stops on drop, and when the test process dies.
pub struct Cluster {
    spec: ClusterBuilder,
    version: KafkaVersion,
    jvm: Jvm,
    id: String,
    controller_port: Port,
    /// By broker and listener.
    ports: BTreeMap<(i32, String), Port>,
    proxy: Proxy,
    /// The port that each broker advertises, and its door while the broker runs.
    fronts: Mutex<BTreeMap<i32, (Port, Option<Door>)>>,
    running: Mutex<BTreeMap<i32, Arc<Process>>>,
    frozen: Mutex<Vec<i32>>,
    logs: PathBuf,
    data: Scratch,
}

impl ClusterBuilder {
    pub(crate) async fn launch(self, version: KafkaVersion, jvm: Jvm) -> Cluster {
        crate::init_tracing();
        let name = unique("kafka");
        let logs = log_root().join(&name);
        fs::create_dir_all(&logs).expect("create the log directory");
        eprintln!("Kafka {version} logs to {}", logs.display());
        let mut ports = BTreeMap::new();
        for broker in 1..=self.brokers {
            for listener in &self.listeners {
                ports.insert((broker, listener.name.clone()), Port::reserve());
            }
        }
        let letters: String = (0..21).map(|_| fastrand::alphanumeric()).collect();
        let fronts = (1..=self.brokers).map(|broker| (broker, (Port::reserve(), None)));
        let cluster = Cluster {
            proxy: Proxy::default(),
            fronts: Mutex::new(fronts.collect()),
            spec: self,
            version,
            jvm,
            // Sixteen bytes of base64, whose last character has four unused bits.
            id: letters + "A",
            controller_port: Port::reserve(),
            ports,
            running: Mutex::default(),
            frozen: Mutex::default(),
            logs,
            data: Scratch::new(env::temp_dir().join(format!("handover-{name}"))),
        };
        for node in cluster.controller()..=cluster.spec.brokers {
            cluster.spawn(node);
        }
        for broker in cluster.brokers() {
            cluster.await_serving(broker, cluster.brokers()).await;
        }
        cluster
    }
}

impl Cluster {
    /// One broker with settings that suit quick tests, until told otherwise.
    pub fn builder() -> ClusterBuilder {
        ClusterBuilder::new()
    }

    /// The addresses for the client under test, which lead through the [`proxy`](Self::proxy).
    pub fn bootstrap(&self) -> String {
        self.listener("PROXIED")
    }

    /// Where to inject faults, and to see what clients sent.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// Leads one more port through the proxy to a broker, as a load balancer would.
    pub fn door(&self, port: &Port, broker: i32) -> Door {
        let upstream = self.ports[&(broker, "PROXIED".into())].to_string();
        self.proxy.door(port, broker, upstream)
    }

    /// Addresses that bypass the proxy.
    pub fn direct_bootstrap(&self) -> String {
        self.listener("DIRECT")
    }

    /// The bootstrap addresses of a listener added with [`ClusterBuilder::listener`].
    pub fn listener(&self, name: &str) -> String {
        let addresses = self.brokers().map(|broker| self.address(broker, name));
        addresses.collect::<Vec<_>>().join(",")
    }

    /// What one broker advertises for a listener.
    pub fn address(&self, broker: i32, listener: &str) -> String {
        if listener == "PROXIED" {
            return self.fronts.lock()[&broker].0.to_string();
        }
        let mut listeners = self.spec.listeners.iter();
        let found = listeners.find(|candidate| candidate.name == listener);
        let host = &found.expect("a listener of this name").host;
        let host = host.replace("{}", &broker.to_string());
        let port = self.ports[&(broker, listener.into())].number();
        if host.contains(':') {
            format!("[{host}]:{port}")
        } else {
            format!("{host}:{port}")
        }
    }

    /// The brokers' ids.
    pub fn brokers(&self) -> RangeInclusive<i32> {
        1..=self.spec.brokers
    }

    /// The brokers that are neither stopped nor frozen.
    pub fn live_brokers(&self) -> Vec<i32> {
        let (running, frozen) = (self.running.lock(), self.frozen.lock());
        let live = |broker: &i32| running.contains_key(broker) && !frozen.contains(broker);
        self.brokers().filter(live).collect()
    }

    /// The release that is running.
    pub fn version(&self) -> KafkaVersion {
        self.version
    }

    /// The cluster id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// A broker's `log.dirs`.
    pub fn data_dir(&self, broker: i32) -> PathBuf {
        self.data.path.join(broker.to_string())
    }

    /// Where a broker's output goes. It is kept after the test.
    pub(crate) fn log_file(&self, broker: i32) -> PathBuf {
        self.logs.join(format!("node-{broker}.log"))
    }

    pub(crate) fn log_dir(&self) -> &Path {
        &self.logs
    }

    /// `kill -9`. Its partitions get new leaders once its session with the controller expires.
    pub fn kill(&self, broker: i32) {
        self.take(broker).kill();
        self.close_front(broker);
    }

    /// An orderly shutdown, which first hands leaderships over.
    pub async fn stop(&self, broker: i32) {
        let process = self.take(broker);
        process.signal("TERM");
        process.wait(PATIENCE * 10).await;
        self.close_front(broker);
    }

    /// Starts a killed or stopped broker on its old data and ports, and waits until it serves.
    pub async fn restart(&self, broker: i32) {
        self.spawn(broker);
        self.await_serving(broker, broker..=broker).await;
    }

    /// Gives a killed or stopped broker a new address for its next start. The old one refuses
    /// connections for as long as the returned port is kept.
    #[must_use]
    pub fn readdress(&self, broker: i32) -> Port {
        assert!(!self.running.lock().contains_key(&broker), "stop it first");
        let old = self.fronts.lock().insert(broker, (Port::reserve(), None));
        old.expect("a broker of this cluster").0
    }

    /// Stops a broker in its tracks, with its sockets open.
    pub fn freeze(&self, broker: i32) {
        self.frozen.lock().push(broker);
        self.running.lock()[&broker].freeze();
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self, broker: i32) {
        self.running.lock()[&broker].thaw();
        self.frozen.lock().retain(|other| *other != broker);
    }

    fn take(&self, broker: i32) -> Arc<Process> {
        self.frozen.lock().retain(|other| *other != broker);
        let process = self.running.lock().remove(&broker);
        process.expect("the broker is running")
    }

    fn close_front(&self, broker: i32) {
        self.fronts.lock().get_mut(&broker).unwrap().1 = None;
    }

    fn controller(&self) -> i32 {
        if self.spec.brokers == 1 && !self.has_zookeeper() {
            1
        } else {
            CONTROLLER
        }
    }

    /// ZooKeeper then stands in the controller's place.
    pub(crate) fn has_zookeeper(&self) -> bool {
        self.version == KafkaVersion::V2_8
    }

    fn spawn(&self, node: i32) {
        let file = self.logs.join(format!("node-{node}.properties"));
        let lines: String = (self.properties(node).iter())
            .map(|(name, value)| {
                // Brokers read the file as Latin-1, with Java's escapes.
                let escape = |unit| match char::from_u32(u32::from(unit)) {
                    Some(c @ ' '..='~') if c != '\\' => c.to_string(),
                    _ => format!("\\u{unit:04x}"),
                };
                let value: String = value.encode_utf16().map(escape).collect();
                format!("{name}={value}\n")
            })
            .collect();
        fs::write(&file, lines).expect("write a node's properties");
        let mut java = self.jvm.command(match (self.has_zookeeper(), node) {
            (true, CONTROLLER) => "org.apache.zookeeper.server.ZooKeeperServerMain",
            (true, _) => "kafka.Kafka",
            (false, _) => "Node",
        });
        java.arg(&file);
        if !self.has_zookeeper() {
            java.args(["format", "--ignore-formatted", "-t", &self.id, "-c"])
                .arg(&file);
            java.args(self.spec.features.iter().flat_map(|it| ["--feature", it]));
        }
        let process = Process::spawn_logged(&java, &self.log_file(node));
        let earlier = self.running.lock().insert(node, Arc::new(process));
        assert!(earlier.is_none(), "node {node} was already running");
        if let Some((port, door)) = self.fronts.lock().get_mut(&node) {
            *door = Some(self.door(port, node));
        }
    }

    fn properties(&self, node: i32) -> BTreeMap<String, String> {
        if self.has_zookeeper() && node == CONTROLLER {
            let own = [
                ("dataDir", self.data_dir(node).display().to_string()),
                ("clientPortAddress", "127.0.0.1".into()),
                ("clientPort", self.controller_port.number().to_string()),
                ("admin.enableServer", "false".into()),
            ];
            return own.map(|(name, value)| (name.into(), value)).into();
        }
        let (mut roles, mut bound, mut advertised) = (vec![], vec![], vec![]);
        let mut protocols = vec!["CONTROLLER:PLAINTEXT".to_string()];
        if node != CONTROLLER {
            roles.push("broker");
            for listener in &self.spec.listeners {
                let name = &listener.name;
                let address = self.address(node, name);
                bound.push(match listener.host.as_str() {
                    "::1" => format!("{name}://{address}"),
                    _ => format!("{name}://{}", self.ports[&(node, name.clone())]),
                });
                advertised.push(format!("{name}://{address}"));
                protocols.push(format!("{name}:{}", listener.protocol));
            }
        }
        if node == self.controller() {
            roles.push("controller");
            bound.push(format!("CONTROLLER://{}", self.controller_port));
        }
        let voter = format!("{}@{}", self.controller(), self.controller_port);
        let mut own = match self.has_zookeeper() {
            true => vec![
                ("broker.id", node.to_string()),
                ("zookeeper.connect", self.controller_port.to_string()),
            ],
            false => vec![
                ("node.id", node.to_string()),
                ("process.roles", roles.join(",")),
                ("controller.quorum.voters", voter),
                ("controller.listener.names", "CONTROLLER".into()),
            ],
        };
        own.extend([
            ("listeners", bound.join(",")),
            ("listener.security.protocol.map", protocols.join(",")),
            ("log.dirs", self.data_dir(node).display().to_string()),
        ]);
        if node != CONTROLLER {
            own.push(("advertised.listeners", advertised.join(",")));
            own.push(("inter.broker.listener.name", "DIRECT".into()));
        }
        let mut properties = self.spec.properties_of(node);
        properties.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
        properties
    }

    /// Waits until `broker` answers and lists all of `expected`.
    async fn await_serving(&self, broker: i32, expected: RangeInclusive<i32>) {
        let mut pace = Pace::new(PATIENCE * 5);
        loop {
            for (node, process) in self.running.lock().iter() {
                if let Some(status) = process.status() {
                    let log = fs::read_to_string(self.log_file(*node)).unwrap_or_default();
                    panic!("Kafka node {node} ended ({status}):\n{log}");
                }
            }
            if let Ok(metadata) = self.metadata_from(broker, &[]).await {
                let listed = |id| metadata.brokers.iter().any(|known| known.node_id == id);
                if expected.clone().all(listed) {
                    return;
                }
            }
            pace.wait(&format!("broker {broker} to start")).await;
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.running.get_mut().clear();
        if thread::panicking() {
            eprintln!("Kafka's logs are in {}", self.logs.display());
        }
    }
}

fn log_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("target/kafka-logs")
}

/// A directory that goes when this value or this process does. Statics are never dropped,
/// so a shell waits for the end of a pipe instead.
struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    fn new(path: PathBuf) -> Self {
        // The second try is for files that a dying broker created during the first.
        let script = r#"read -r _; rm -rf "$0" || { sleep 2; rm -rf "$0"; }"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(&path).process_group(0);
        shell.stdin(Stdio::piped());
        shell.stdout(Stdio::null()).stderr(Stdio::null());
        let janitor = shell.spawn().expect("run sh");
        Self { path, janitor }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        self.janitor.wait().ok();
    }
}
