//! Finding, and finding again, the broker that coordinates a group or a transactional id.

use std::sync::Arc;

use kafka_protocol::messages::FindCoordinatorRequest;
use parking_lot::Mutex;

use super::Cluster;
use super::link::Link;
use crate::base::error::{Error, ErrorCode, Result};
use crate::client::net::{Address, Connection};
use crate::protocol::wire::{self, Api};

/// A socket of its own to a coordinator. Clones share it.
#[derive(Clone)]
pub(crate) struct Coordinator {
    cluster: Cluster,
    request: FindCoordinatorRequest,
    /// "group `g`" or "transactional id `t`".
    subject: Arc<str>,
    link: Arc<Mutex<Option<Link>>>,
}

impl Coordinator {
    pub fn for_group(cluster: &Cluster, group_id: &str) -> Self {
        Self::new(cluster, 0, "group", group_id)
    }

    pub fn for_transaction(cluster: &Cluster, transactional_id: &str) -> Self {
        Self::new(cluster, 1, "transactional id", transactional_id)
    }

    fn new(cluster: &Cluster, key_type: i8, noun: &str, key: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            request: FindCoordinatorRequest::default()
                .with_key_type(key_type)
                .with_key(wire::text(key)),
            subject: format!("{noun} `{key}`").into(),
            link: Arc::default(),
        }
    }

    /// One attempt; the caller backs off between attempts. A broken connection is never just dialled
    /// again, because the coordinator may have moved with it.
    pub async fn connection(&self) -> Result<Connection> {
        let known = self.link.lock().as_ref().and_then(Link::ready);
        if let Some(connection) = known {
            return Ok(connection);
        }
        let request = self.request.clone();
        let reply = self.cluster.ask_any(move |_| request.clone()).await?;
        let action = format!("find the coordinator of {}", self.subject);
        Error::check(reply.error_code, &action)?;
        let address = Address::advertised(&reply.host, reply.port)
            .ok_or_else(|| Error::broker(ErrorCode::COORDINATOR_NOT_AVAILABLE, &action))?;
        let link = self.cluster.link_at(reply.node_id.0, Some(address));
        link.connection().await?;
        // Concurrent callers must end up on one socket, or their requests could be reordered.
        let mut shared = self.link.lock();
        if shared.as_ref().and_then(Link::ready).is_none() {
            *shared = Some(link);
        }
        shared
            .as_ref()
            .and_then(Link::ready)
            .ok_or_else(|| Error::broker(ErrorCode::NETWORK_EXCEPTION, &action))
    }

    /// One attempt at the request that `build` makes for the negotiated version.
    pub async fn call<R: Api>(&self, build: impl FnOnce(i16) -> R) -> Result<R::Response> {
        self.connection().await?.call(build).await
    }

    /// Makes the next request look the coordinator up again, on a new socket.
    pub fn forget(&self) {
        self.link.lock().take();
    }

    /// Turns a reply's error code into a result, and forgets a coordinator that has moved.
    pub fn check(&self, code: i16, action: &str) -> Result<()> {
        if matches!(
            ErrorCode::new(code),
            ErrorCode::NOT_COORDINATOR | ErrorCode::COORDINATOR_NOT_AVAILABLE
        ) {
            self.forget();
        }
        Error::check(code, format_args!("{action} for {}", self.subject))
    }
}
