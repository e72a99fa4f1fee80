//! Building the contenders, and running and measuring one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use nix::time::ClockId;
use nix::unistd::Pid;
use protocol_tests::{KafkaVersion, maven_classpath};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use workload::{Fields, Result, number_after};

const RELEASED_COMMIT: &str = "4543d22";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Client {
    Handover,
    /// handover with the `zstd-c` feature.
    HandoverC,
    /// handover at its released commit. It runs only when it is named.
    Released,
    Rdkafka,
    Krafka,
    FranzGo,
    Java,
    Floor,
}

impl Client {
    pub const ALL: [Self; 8] = [
        Self::Handover,
        Self::HandoverC,
        Self::Released,
        Self::Rdkafka,
        Self::Krafka,
        Self::FranzGo,
        Self::Java,
        Self::Floor,
    ];

    pub fn name(self) -> &'static str {
        [
            "handover",
            "handover-c",
            "released",
            "rdkafka",
            "krafka",
            "franz-go",
            "java",
            "floor",
        ][self as usize]
    }

    pub fn is_peer(self) -> bool {
        !matches!(
            self,
            Self::Handover | Self::HandoverC | Self::Released | Self::Floor
        )
    }
}

/// Each contender's command line, or why it could not be built.
pub struct Programs {
    pub target_dir: PathBuf,
    commands: BTreeMap<Client, std::result::Result<Vec<OsString>, String>>,
}

impl Programs {
    /// Fails only without the floor, which fills the topics and checks the results.
    pub async fn build(clients: &[Client]) -> Result<Self> {
        let driver = std::env::current_exe()?;
        let target_dir = driver
            .ancestors()
            .nth(2)
            .ok_or("the driver is not in a target directory")?
            .to_owned();
        let release = target_dir.join("release");
        let mut commands =
            BTreeMap::from([(Client::Floor, Ok(build(Client::Floor, &release).await?))]);
        for &client in clients.iter().filter(|client| **client != Client::Floor) {
            commands.insert(
                client,
                build(client, &release)
                    .await
                    .map_err(|error| error.to_string()),
            );
        }
        Ok(Self {
            target_dir,
            commands,
        })
    }

    pub fn start(&self, client: Client) -> Result<Contender> {
        let line = self.commands[&client].clone()?;
        let errors = tempfile::tempfile()?;
        let mut command = Command::new(&line[0]);
        command
            .args(&line[1..])
            .env("RUST_BACKTRACE", "0")
            .kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(errors.try_clone()?)
            .spawn()?;
        let (Some(id), Some(input), Some(output)) =
            (child.id(), child.stdin.take(), child.stdout.take())
        else {
            return Err("it ended at once".into());
        };
        Ok(Contender {
            id,
            input,
            output: BufReader::new(output).lines(),
            errors,
            _child: child,
        })
    }
}

async fn build(client: Client, release: &Path) -> Result<Vec<OsString>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let name = format!("bench-{}", client.name());
    let program = release.join(&name);
    let mut line = vec![program.clone().into()];
    let mut tool;
    match client {
        Client::FranzGo => {
            tool = Command::new("go");
            tool.args(["build", "-buildvcs=false", "-o"])
                .arg(program)
                .current_dir(root.join("franz-go"));
        }
        Client::Java => {
            let kafka = format!(
                "org.apache.kafka:kafka-clients:{}",
                KafkaVersion::from_env()
            );
            let jars = maven_classpath(&[&kafka, "org.slf4j:slf4j-nop:1.7.36"]).await;
            tool = Command::new("javac");
            tool.args(["-cp", &jars, "-d"])
                .arg(&program)
                .arg(root.join("java/Bench.java"));
            let classpath = format!("{jars}:{}", program.display());
            line = [
                "java",
                "-XX:+UseParallelGC",
                "-Xmx1g",
                "-cp",
                &classpath,
                "Bench",
            ]
            .map(OsString::from)
            .into();
        }
        Client::Released => {
            let source = release.with_file_name("released");
            std::fs::create_dir_all(&source)?;
            let script = "git -C \"$1/../..\" archive \"$2\" | tar -x && cd benches/peers && \
                cargo build --release --package bench-handover --bin bench-handover --target-dir target";
            tool = Command::new("sh");
            tool.args(["-c", script, "sh"])
                .arg(root)
                .arg(RELEASED_COMMIT)
                .current_dir(&source);
            line = vec![
                source
                    .join("benches/peers/target/release/bench-handover")
                    .into(),
            ];
        }
        _ => {
            let package = if client.is_peer() {
                &name
            } else {
                "bench-handover"
            };
            tool = Command::new(env!("CARGO"));
            tool.args([
                "build",
                "--release",
                "--package",
                package,
                "--bin",
                &name,
                "--target-dir",
            ]);
            tool.arg(release.with_file_name("")).current_dir(root);
            tool.args((client == Client::HandoverC).then_some("--features=zstd-c"));
        }
    }
    let tool_name = tool.as_std().get_program().display().to_string();
    match tool.status().await {
        Ok(status) if status.success() => Ok(line),
        Ok(_) => Err(format!("{name} did not build").into()),
        Err(error) => Err(format!("cannot run {tool_name}: {error}").into()),
    }
}

/// A contender's process, killed on drop.
pub struct Contender {
    id: u32,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
    errors: std::fs::File,
    _child: Child,
}

/// What one job cost.
pub struct Sample {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_rss_bytes: f64,
    pub wire_bytes: f64,
    pub findings: Fields,
}

impl Contender {
    pub async fn run(
        &mut self,
        job: &Fields,
        deadline: Duration,
        profile: Option<&Path>,
    ) -> Result<Sample> {
        let outcome = tokio::time::timeout(deadline, self.measure(job, profile)).await;
        outcome
            .unwrap_or_else(|_| Err(format!("not finished after {deadline:?}").into()))
            .map_err(|error| {
                let mut complaints = String::new();
                let read = self
                    .errors
                    .rewind()
                    .and_then(|()| self.errors.read_to_string(&mut complaints));
                eprint!("{complaints}");
                match complaints
                    .lines()
                    .rfind(|line| !line.is_empty() && !line.starts_with("note:"))
                {
                    Some(last) if read.is_ok() => format!("{error}: {last}").into(),
                    _ => error,
                }
            })
    }

    async fn measure(&mut self, job: &Fields, profile: Option<&Path>) -> Result<Sample> {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.id as i32))?;
        self.exchange(&job.to_string(), "ready").await?;
        if let Some(file) = profile {
            self.attach_perf(file).await?;
        }
        let (wire, cpu, began) = (loopback_bytes()?, clock.now()?, Instant::now());
        let findings = Fields::parse(&self.exchange("", "done").await?);
        let sample = Sample {
            wall_seconds: began.elapsed().as_secs_f64(),
            cpu_seconds: Duration::from(clock.now()? - cpu).as_secs_f64(),
            wire_bytes: loopback_bytes()? - wire,
            peak_rss_bytes: 1024.0 * number_after("VmHWM:", &format!("/proc/{}/status", self.id))?,
            findings,
        };
        self.exchange("", "closed").await?;
        Ok(sample)
    }

    async fn exchange(&mut self, line: &str, expected: &str) -> Result<String> {
        self.input.write_all(format!("{line}\n").as_bytes()).await?;
        match self.output.next_line().await? {
            Some(reply) if reply.starts_with(expected) => Ok(reply),
            Some(reply) => Err(format!("it printed {reply:?} instead of {expected:?}").into()),
            None => Err("it exited".into()),
        }
    }

    /// perf ends by itself when the contender does.
    async fn attach_perf(&self, file: &Path) -> Result {
        let mut perf = Command::new("perf");
        perf.args([
            "record",
            "--quiet",
            "--freq=10000",
            "--pid",
            &self.id.to_string(),
            "--output",
        ])
        .arg(file);
        perf.spawn()
            .map_err(|error| format!("cannot run perf: {error}"))?;
        // It has no simple way of saying that it has attached.
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(())
    }
}

/// Everything that has crossed the loopback interface, in either direction and with TCP/IP headers.
fn loopback_bytes() -> Result<f64> {
    number_after("lo:", "/proc/net/dev")
}
