//! Classpaths and options that make a JVM cheap to start.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::sync::OnceCell;

use crate::cache::{cached, maven_classpath};
use crate::java::Java;
use crate::wait::Pace;
use crate::{Cluster, JavaRecord, KafkaVersion, PATIENCE, Process};

const SOURCES: [(&str, &str); 2] = [
    ("Driver.java", include_str!("../java/Driver.java")),
    ("Node.java", include_str!("../java/Node.java")),
];

/// Options that trade peak speed for a fast start.
pub const QUICK_JVM: [&str; 5] = [
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Xms128m",
    "-Xmx1g",
];

/// How to run the classes of one Kafka version.
#[derive(Clone)]
pub(crate) struct Jvm {
    classpath: String,
    pub options: Vec<String>,
}

impl Jvm {
    /// With the JVM's own defaults.
    pub async fn plain(version: KafkaVersion) -> Self {
        let (jars, own) = (kafka_jars(version).await, own_jar().await);
        Self {
            classpath: format!("{jars}:{}", own.display()),
            options: Vec::new(),
        }
    }

    pub async fn quick(version: KafkaVersion) -> Self {
        static ARCHIVE: OnceCell<PathBuf> = OnceCell::const_new();
        let mut jvm = Self::plain(version).await;
        jvm.options.extend(QUICK_JVM.map(String::from));
        if version == KafkaVersion::V4_4 {
            let archive = ARCHIVE.get_or_init(|| class_archive(jvm.clone())).await;
            let option = format!("-XX:SharedArchiveFile={}", archive.display());
            jvm.options.push(option);
        }
        jvm
    }

    /// Compiles `(file name, source)` pairs against this release, and appends them to its classpath.
    pub async fn add(&mut self, sources: &[(&str, &str)]) {
        let jar = compile_java(sources, &self.classpath).await;
        self.classpath += &format!(":{}", jar.display());
    }

    pub fn command(&self, class: &str) -> Command {
        let level = std::env::var("HANDOVER_KAFKA_LOG").unwrap_or_else(|_| "warn".into());
        let mut java = Command::new("java");
        java.args(&self.options)
            // The JVM's own warnings would otherwise mix with a tool's standard output.
            .args(["-Xlog:disable", "-Xlog:all=warning:stderr"])
            .arg(format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={level}"))
            .arg("-Dorg.slf4j.simpleLogger.showDateTime=true")
            .arg("-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS")
            .args(["-cp", &self.classpath, class]);
        java
    }
}

/// The classpath of a release's broker, client and tools.
pub async fn kafka_jars(version: KafkaVersion) -> String {
    maven_classpath(&[
        format!("org.apache.kafka:kafka_2.13:{version}"),
        match version {
            // Its tools would bring a second logger, and the tests use the newest release's.
            KafkaVersion::V2_8 => format!("org.apache.kafka:kafka-clients:{version}"),
            _ => format!("org.apache.kafka:kafka-tools:{version}"),
        },
        "org.slf4j:slf4j-simple:1.7.36".into(),
    ])
    .await
}

async fn own_jar() -> PathBuf {
    compile_java(&SOURCES, &kafka_jars(KafkaVersion::V4_4).await).await
}

/// Compiles `(file name, source)` pairs once, and returns the jar.
pub async fn compile_java(sources: &[(&str, &str)], classpath: &str) -> PathBuf {
    let dir = cached("classes", (sources, classpath), async |dir| {
        let mut javac = Command::new("javac");
        javac.args(QUICK_JVM.map(|option| format!("-J{option}")));
        javac.args(["--release", "17", "-proc:none", "-d", "classes"]);
        javac.args(["-cp", classpath]).current_dir(dir);
        for (name, source) in sources {
            fs::write(dir.join(name), source).expect("write to the cache");
            javac.arg(name);
        }
        Process::run_tool(&javac).await;
        let mut jar = Command::new("jar");
        jar.args(["cf", "classes.jar", "-C", "classes", "."]);
        Process::run_tool(jar.current_dir(dir)).await;
    })
    .await;
    dir.join("classes.jar")
}

/// Records the classes that a broker and the clients load, parsed and verified, for later JVMs to map.
async fn class_archive(mut jvm: Jvm) -> PathBuf {
    let mut version = Command::new("java");
    let version = Process::run_tool(version.arg("--version")).await;
    let inputs = (jvm.classpath.clone(), version);
    let dir = cached("archive", inputs, async move |dir| {
        let option = format!("-XX:ArchiveClassesAtExit={}/kafka.jsa", dir.display());
        jvm.options.extend([option, "-Dwith.driver=true".into()]);
        let kafka = Cluster::builder().launch(KafkaVersion::V4_4, jvm).await;
        let java = Java::at(driver_port(&kafka.log_file(1)).await, &kafka);
        let topic = kafka.topic(1).await;
        let mut producer = java.producer(&[("transactional.id", "archive")]).await;
        producer.begin().await;
        producer.send(&topic, &[JavaRecord::value("v")]).await;
        producer.commit().await;
        java.dump(&topic, handover::Isolation::ReadCommitted).await;
        drop(producer);
        kafka.stop(1).await;
    })
    .await;
    dir.join("kafka.jsa")
}

/// Reads the port that the driver announces in its log.
pub(crate) async fn driver_port(log: &Path) -> u16 {
    let mut pace = Pace::new(PATIENCE * 3);
    loop {
        let text = fs::read_to_string(log).expect("read the driver's log");
        let port = text.split_once("driver port ");
        if let Some((port, _)) = port.and_then(|(_, rest)| rest.split_once('\n')) {
            return port.parse().expect("a port number");
        }
        pace.wait(&format!("the Java driver: {text}")).await;
    }
}
