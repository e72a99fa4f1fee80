//! Child processes that never outlive the test.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{env, io};

use parking_lot::Mutex;

use crate::wait::Pace;

const RUN_LIMIT: Duration = Duration::from_secs(180);
const TOOL_LIMIT: Duration = Duration::from_secs(1800);

/// A running program whose output is collected. It is killed on drop, and when the test process dies.
pub struct Process {
    name: String,
    child: Mutex<Child>,
    stdout: Collector,
    stderr: Collector,
}

/// What a finished program left behind.
#[derive(Debug)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Standard output as text. Panics, showing standard error, unless the program succeeded.
    #[track_caller]
    pub fn success(&self) -> String {
        let stdout = String::from_utf8_lossy(&self.stdout);
        assert!(
            self.status.success(),
            "{}\n{}\n{stdout}",
            self.status,
            self.stderr
        );
        stdout.into_owned()
    }
}

impl Process {
    /// Starts the command with its arguments, environment and directory. All three streams are pipes.
    pub fn spawn(command: &Command) -> Self {
        Self::start(command, Stdio::piped(), Stdio::piped())
    }

    /// Runs the command to its end, with `input` as its standard input.
    pub async fn run(command: &Command, input: impl Into<Vec<u8>>) -> Output {
        let process = Self::spawn(command);
        let mut stdin = process.child.lock().stdin.take().unwrap();
        let input = input.into();
        // A program may exit without reading; its status tells the test more than EPIPE would.
        thread::spawn(move || stdin.write_all(&input).ok());
        process.wait(RUN_LIMIT).await
    }

    /// Runs a build tool, which may be slow but must succeed, and returns its standard output.
    pub async fn run_tool(command: &Command) -> String {
        Self::spawn(command).wait(TOOL_LIMIT).await.success()
    }

    pub(crate) fn spawn_logged(command: &Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log);
        let log = log.expect("open a log file");
        Self::start(command, log.try_clone().unwrap().into(), log.into())
    }

    fn start(command: &Command, stdout: Stdio, stderr: Stdio) -> Self {
        let mut tied = Command::new("setpriv");
        tied.args(["--pdeathsig", "KILL", "--"]);
        tied.arg(command.get_program()).args(command.get_args());
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => tied.env(name, value),
                None => tied.env_remove(name),
            };
        }
        if let Some(dir) = command.get_current_dir() {
            tied.current_dir(dir);
        }
        tied.stdin(Stdio::piped()).stdout(stdout).stderr(stderr);
        let mut child = spawn_from_lasting_thread(tied).expect("run setpriv, from util-linux");
        Self {
            name: command.get_program().to_string_lossy().into_owned(),
            stdout: Collector::new(child.stdout.take()),
            stderr: Collector::new(child.stderr.take()),
            child: Mutex::new(child),
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    /// Writes to standard input.
    pub fn write(&self, input: impl AsRef<[u8]>) {
        let mut child = self.child.lock();
        let stdin = child.stdin.as_mut().expect("standard input is open");
        stdin.write_all(input.as_ref()).expect("write to a child");
    }

    /// Ends standard input.
    pub fn close_stdin(&self) {
        self.child.lock().stdin = None;
    }

    /// The complete lines of standard output so far.
    pub fn lines(&self) -> Vec<String> {
        let text = self.stdout.text();
        let complete = text.rfind('\n').map_or("", |end| &text[..=end]);
        complete.lines().map(String::from).collect()
    }

    /// Standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Waits for a line of standard output that contains `text`.
    pub async fn line_with(&self, text: &str) -> String {
        let mut pace = Pace::new(RUN_LIMIT);
        loop {
            let ended = self.stdout.ended();
            if let Some(line) = self.lines().into_iter().find(|line| line.contains(text)) {
                return line;
            }
            assert!(!ended, "{} ended: {}", self.name, self.stderr());
            pace.wait(&format!("{} to print {text:?}", self.name)).await;
        }
    }

    /// How it ended, or `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("poll a child")
    }

    /// Waits for the program to end by itself.
    pub async fn wait(&self, deadline: Duration) -> Output {
        let mut pace = Pace::new(deadline);
        loop {
            if let Some(status) = self.status()
                && self.stdout.ended()
                && self.stderr.ended()
            {
                return Output {
                    status,
                    stdout: self.stdout.bytes.lock().clone(),
                    stderr: self.stderr(),
                };
            }
            pace.wait(&format!("{} to end: {}", self.name, self.stderr()))
                .await;
        }
    }

    /// `kill -9`; the process is gone on return.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        if child.kill().is_ok() {
            child.wait().ok();
        }
    }

    /// Stops it in its tracks, with its sockets open.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&self) {
        self.signal("CONT");
    }

    /// Sends a signal by name, such as `TERM` or `INT`.
    pub fn signal(&self, name: &str) {
        // Until the child is reaped, which needs this lock, its id cannot pass to another process.
        let mut child = self.child.lock();
        if child.try_wait().expect("poll a child").is_none() {
            let id = child.id().to_string();
            let mut kill = Command::new("sh");
            kill.args(["-c", r#"kill -s "$0" "$1""#, name, &id]);
            assert!(kill.status().expect("run sh").success());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let stderr = self.stderr();
        if thread::panicking() && !stderr.is_empty() {
            eprintln!("--- standard error of {}:\n{stderr}", self.name);
        }
    }
}

/// The parent-death signal fires when the spawning *thread* ends, and test threads are short-lived.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in jobs {
                reply.send(command.spawn()).ok();
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).unwrap();
    child.recv().unwrap()
}

struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: Option<JoinHandle<()>>,
}

impl Collector {
    fn new(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = bytes.clone();
        let reader = pipe.map(|mut pipe| {
            thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                    sink.lock().extend_from_slice(&buffer[..count]);
                }
            })
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock()).into_owned()
    }

    fn ended(&self) -> bool {
        self.reader.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

/// The `handover` tool, freshly built.
pub async fn handover_cli() -> Command {
    let mut command = Command::new(build("--bin", "handover").await);
    // Keeps the user's own settings out.
    command.env("XDG_CONFIG_HOME", env!("CARGO_MANIFEST_DIR"));
    command
}

/// One of the repository's examples, freshly built.
pub async fn example(name: &str) -> Command {
    Command::new(build("--example", name).await)
}

/// Cargo builds only a package's own binaries for its tests, so this asks it for the others.
async fn build(kind: &str, name: &str) -> PathBuf {
    static BUILT: tokio::sync::Mutex<Vec<PathBuf>> = tokio::sync::Mutex::const_new(Vec::new());
    let mut built = BUILT.lock().await;
    if let Some(path) = built.iter().find(|path| path.ends_with(name)) {
        return path.clone();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--workspace", "--message-format=json", kind, name]);
    // An example brings in the dev-dependencies' features, so the tests' own build is reused.
    cargo.args(["--example", "produce_consume"]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Build scripts watch these, and would rerun on seeing the values cargo set for the test.
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&variable);
        }
    }
    let messages = Process::run_tool(&cargo).await;
    let path = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .find(|path| path.ends_with(name))
        .expect("cargo names the executable");
    built.push(path.clone());
    path
}
