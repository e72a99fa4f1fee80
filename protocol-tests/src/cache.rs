//! What all test processes of one user share: jars, and reservations of ports.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use crate::Process;

/// `$XDG_CACHE_HOME/handover-tests`, which survives `cargo clean`.
fn cache_dir() -> PathBuf {
    let base = env::var_os("XDG_CACHE_HOME").map_or_else(
        || env::home_dir().expect("a home directory").join(".cache"),
        PathBuf::from,
    );
    base.join("handover-tests")
}

/// A directory in the cache that `fill` fills once, however many processes ask at once.
/// It is filled afresh when `inputs` change.
pub async fn cached(name: &str, inputs: impl Hash, fill: impl AsyncFnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let dir = cache_dir().join(format!("{name}-{:016x}", hasher.finish()));
    let complete = dir.join("complete");
    if !complete.exists() {
        fs::create_dir_all(&dir).expect("create the cache directory");
        let lock = File::create(dir.join("lock")).expect("create the cache's lock");
        let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock))
            .await
            .unwrap()
            .expect("lock the cache");
        if !complete.exists() {
            fill(&dir).await;
            File::create(complete).expect("write to the cache");
        }
    }
    dir
}

/// Fetches Maven artifacts (`group:artifact:version`) with their dependencies, and returns the classpath.
pub async fn maven_classpath(artifacts: &[impl AsRef<str>]) -> String {
    let mut pom = String::from(
        "<project><modelVersion>4.0.0</modelVersion><groupId>handover</groupId>\
         <artifactId>jars</artifactId><version>0</version><dependencies>",
    );
    for artifact in artifacts {
        let [group, name, version] = artifact.as_ref().split(':').collect::<Vec<_>>()[..] else {
            panic!("{} is not group:artifact:version", artifact.as_ref());
        };
        pom += &format!(
            "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>\
             <version>{version}</version></dependency>"
        );
    }
    pom += "</dependencies></project>";
    let dir = cached("jars", &pom, async |dir| {
        fs::write(dir.join("pom.xml"), &pom).expect("write pom.xml");
        let mut maven = Command::new("mvn");
        maven.args(["-B", "-q", "dependency:copy-dependencies"]);
        Process::run_tool(maven.arg("-DoutputDirectory=jars").current_dir(dir)).await;
    })
    .await;
    format!("{}/jars/*", dir.display())
}

/// A loopback port that nothing listens on, and that no other test takes while this lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _reservation: File,
}

impl Port {
    /// Picks from below the range of outgoing connections, so that the port is still free
    /// when a slow or restarted broker comes to bind it.
    pub fn reserve() -> Self {
        let dir = cache_dir().join("ports");
        fs::create_dir_all(&dir).expect("create the cache directory");
        std::iter::repeat_with(|| fastrand::u16(24_000..28_000))
            .take(1000)
            .find_map(|number| {
                let file = File::create(dir.join(number.to_string())).ok()?;
                file.try_lock().ok()?;
                TcpListener::bind(("127.0.0.1", number)).ok()?;
                Some(Self {
                    number,
                    _reservation: file,
                })
            })
            .expect("a free loopback port")
    }

    /// The port's number. `Display` gives `127.0.0.1:number`.
    pub fn number(&self) -> u16 {
        self.number
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "127.0.0.1:{}", self.number)
    }
}
