//! The cluster's thread: listeners, connections and the clock.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use super::call::HOST;
use super::dispatch;
use super::state::{ShareSession, Shared};

/// Kafka's `socket.request.max.bytes`.
const MAX_REQUEST_BYTES: u32 = 100 << 20;
/// How often sessions, rebalances and transactions are checked for timeouts.
const TICK: Duration = Duration::from_millis(50);

/// Keeps the thread alive: it ends when this is dropped.
pub(super) struct Server {
    hang_up: watch::Sender<()>,
}

impl Server {
    pub fn start(brokers: usize) -> io::Result<(Self, Arc<Shared>)> {
        let (mut listeners, mut ports) = (Vec::new(), Vec::new());
        for _ in 0..brokers {
            let listener = std::net::TcpListener::bind((HOST, 0))?;
            listener.set_nonblocking(true)?;
            ports.push(listener.local_addr()?.port());
            listeners.push(listener);
        }
        let shared = Arc::new(Shared::new(ports));
        let (hang_up, hung_up) = watch::channel(());
        // The runtime is made on its thread, since dropping one inside another runtime panics.
        let (started, start) = std::sync::mpsc::channel();
        let for_thread = shared.clone();
        std::thread::Builder::new()
            .name("handover-cluster".into())
            .spawn(move || {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build();
                let listening = runtime.and_then(|runtime| {
                    let _context = runtime.enter();
                    for (broker, listener) in (0..).zip(listeners) {
                        let listener = TcpListener::from_std(listener)?;
                        runtime.spawn(accept(
                            for_thread.clone(),
                            broker,
                            listener,
                            hung_up.clone(),
                        ));
                    }
                    Ok(runtime)
                });
                match listening {
                    Ok(runtime) => {
                        drop(started);
                        runtime.block_on(keep_time(&for_thread, hung_up));
                    }
                    Err(error) => drop(started.send(error)),
                }
            })?;
        match start.recv() {
            Ok(error) => Err(error),
            Err(_no_complaint) => Ok((Self { hang_up }, shared)),
        }
    }

    pub fn drop_connections(&self) {
        self.hang_up.send_replace(());
    }
}

async fn keep_time(shared: &Shared, mut hung_up: watch::Receiver<()>) {
    while !matches!(
        tokio::time::timeout(TICK, hung_up.changed()).await,
        Ok(Err(_))
    ) {
        let now = Instant::now();
        shared.update(|state| {
            state
                .groups
                .values_mut()
                .for_each(|group| group.expire(now));
            state.expire_transactions(now);
        });
        shared.ticked.notify_waiters();
    }
}

async fn accept(
    shared: Arc<Shared>,
    broker: i32,
    listener: TcpListener,
    hung_up: watch::Receiver<()>,
) {
    for connection in 0.. {
        let Ok((socket, _)) = listener.accept().await else {
            // Most likely out of file descriptors, which trying again at once cannot mend.
            tokio::time::sleep(TICK).await;
            continue;
        };
        let (shared, mut hung_up) = (shared.clone(), hung_up.clone());
        hung_up.mark_unchanged();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = hung_up.changed() => {}
                Err(error) = converse(&shared, (broker, connection), socket) => {
                    if error.kind() == io::ErrorKind::InvalidData {
                        tracing::warn!(broker, %error, "the test cluster closed a connection");
                    }
                }
            }
            let is_its = |key: &(_, _, i32), it: &ShareSession| {
                (key.2, it.connection) == (broker, connection)
            };
            shared.update(|state| state.end_share_sessions(is_its));
        });
    }
}

/// Serves one connection's requests in turn, as a broker does, until it fails.
async fn converse(shared: &Shared, place: (i32, u64), socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let mut socket = BufReader::new(socket);
    loop {
        let length = socket.read_u32().await?;
        if length > MAX_REQUEST_BYTES {
            return Err(dispatch::invalid(format!(
                "a request claims {length} bytes"
            )));
        }
        let mut frame = vec![0; length as usize];
        socket.read_exact(&mut frame).await?;
        if let Some(reply) = dispatch::serve(shared, place, frame.into()).await? {
            socket.write_all(&reply).await?;
        }
    }
}
