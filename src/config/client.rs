//! Settings for reaching a cluster.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Sasl, Tls};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClientSettings {
    /// Comma-separated `host:port` pairs.
    pub bootstrap: String,
    pub client_id: String,
    /// For each of DNS, TCP (per address), TLS, agreeing on versions, getting credentials and logging in.
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    /// For a whole call with its retries.
    pub api_timeout: Duration,
    pub retry_backoff: Duration,
    pub retry_backoff_max: Duration,
    pub metadata_max_age: Duration,
    /// How long brokers must keep denying that a topic exists before we believe them.
    pub missing_topic_timeout: Duration,
    pub connection_max_idle: Duration,
    pub max_reply_bytes: usize,
    /// The most array elements in one reply.
    pub max_reply_elements: usize,
    pub auto_create_topics: bool,
    pub keepalive: bool,
    pub address_family: AddressFamily,
    /// `None` leaves the kernel's autotuning on.
    pub send_buffer_bytes: Option<usize>,
    pub receive_buffer_bytes: Option<usize>,
    /// Whether to push metrics to brokers that ask for them (KIP-714).
    pub push_metrics: bool,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            bootstrap: String::new(),
            client_id: "handover".into(),
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_secs(30),
            api_timeout: Duration::from_secs(60),
            retry_backoff: Duration::from_millis(50),
            retry_backoff_max: Duration::from_secs(1),
            metadata_max_age: Duration::from_secs(60),
            missing_topic_timeout: Duration::from_secs(3),
            connection_max_idle: Duration::from_secs(180),
            max_reply_bytes: 256 << 20,
            max_reply_elements: 4_000_000,
            auto_create_topics: false,
            keepalive: true,
            address_family: AddressFamily::Any,
            send_buffer_bytes: None,
            receive_buffer_bytes: None,
            push_metrics: true,
            tls: None,
            sasl: None,
        }
    }
}

/// Which of a broker's addresses may be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AddressFamily {
    Any,
    V4,
    V6,
}

impl AddressFamily {
    pub fn allows(self, address: &SocketAddr) -> bool {
        match self {
            Self::Any => true,
            Self::V4 => address.is_ipv4(),
            Self::V6 => address.is_ipv6(),
        }
    }
}
