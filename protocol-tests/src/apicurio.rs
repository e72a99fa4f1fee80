//! A real schema registry: Apicurio, with its data in memory.

use std::process::Command;

use tokio::sync::OnceCell;

use crate::{PATIENCE, Port, Process, QUICK_JVM, cached, eventually};

const VERSION: &str = "2.3.1.Final";

/// One that all tests of a process share.
pub struct Apicurio {
    /// Where it listens.
    pub port: Port,
    _process: Process,
}

impl Apicurio {
    /// Where it speaks Confluent's API.
    pub const PATH: &str = "/apis/ccompat/v6";

    /// The value of `schema.registry.url`.
    pub fn url(&self) -> String {
        format!("http://{}{}", self.port, Self::PATH)
    }
}

/// Starts it on first use.
pub async fn apicurio() -> &'static Apicurio {
    static SHARED: OnceCell<Apicurio> = OnceCell::const_new();
    SHARED.get_or_init(|| Box::pin(start())).await
}

async fn start() -> Apicurio {
    // The archive has every jar. Its POM must not be resolved, since that names a third party's repository.
    let dir = cached("apicurio", VERSION, async |dir| {
        let artifact = format!("-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
        let mut maven = Command::new("mvn");
        maven.args([
            "-B",
            "-q",
            "dependency:copy",
            &artifact,
            "-DoutputDirectory=.",
        ]);
        Process::run_tool(maven.current_dir(dir)).await;
        let archive = format!("apicurio-registry-app-{VERSION}-all.tar.gz");
        Process::run_tool(Command::new("tar").args(["xzf", &archive]).current_dir(dir)).await;
    })
    .await;
    let (port, mut java) = (Port::reserve(), Command::new("java"));
    java.args(QUICK_JVM).arg("-Dquarkus.http.host=127.0.0.1");
    // It answers 409 or 500 when two tests register one schema at once, even under different subjects,
    // and Confluent's client gives up on a 409. So it serves one request at a time.
    java.arg("-Dquarkus.thread-pool.max-threads=1");
    java.arg(format!("-Dquarkus.http.port={}", port.number()))
        .arg("-jar");
    java.arg(format!("apicurio-registry-app-{VERSION}-runner.jar"))
        .current_dir(dir);
    let registry = Apicurio {
        port,
        _process: Process::spawn(&java),
    };
    let mut probe = Command::new("curl");
    probe.args([
        "-sf",
        "--noproxy",
        "*",
        &format!("{}/subjects", registry.url()),
    ]);
    eventually(6 * PATIENCE, async || {
        std::net::TcpStream::connect(registry.port.to_string()).is_ok()
            && Process::run(&probe, "").await.status.success()
    })
    .await;
    registry
}
