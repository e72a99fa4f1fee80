//! Settings for the fetch loop, whichever reader uses it.

use std::time::Duration;

use super::client::ClientSettings;
use crate::base::error::{Error, Result};
use crate::base::types::{Isolation, OffsetReset};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConsumerSettings {
    pub isolation: Isolation,
    pub offset_reset: OffsetReset,
    /// The byte budget for everything fetched and not yet delivered.
    pub buffer_bytes: usize,
    pub fetch_min_bytes: usize,
    pub fetch_max_bytes: usize,
    pub partition_fetch_bytes: usize,
    pub fetch_max_wait: Duration,
    /// The most records in one delivered batch.
    pub max_poll_records: usize,
    /// The most that one record batch may inflate to.
    pub max_decompressed_bytes: usize,
    pub rack: Option<String>,
}

impl Default for ConsumerSettings {
    fn default() -> Self {
        Self {
            isolation: Isolation::ReadCommitted,
            offset_reset: OffsetReset::Earliest,
            buffer_bytes: 32 << 20,
            fetch_min_bytes: 1,
            fetch_max_bytes: 50 << 20,
            partition_fetch_bytes: 4 << 20,
            fetch_max_wait: Duration::from_millis(500),
            max_poll_records: usize::MAX,
            max_decompressed_bytes: 256 << 20,
            rack: None,
        }
    }
}

impl ConsumerSettings {
    pub fn checked(mut self, client: &ClientSettings) -> Result<Self> {
        let sizes = [
            ("buffer_bytes (buffer.memory)", self.buffer_bytes),
            ("fetch_max_bytes (fetch.max.bytes)", self.fetch_max_bytes),
            (
                "partition_fetch_bytes (max.partition.fetch.bytes)",
                self.partition_fetch_bytes,
            ),
            ("max_poll_records (max.poll.records)", self.max_poll_records),
            ("max_decompressed_bytes", self.max_decompressed_bytes),
        ];
        // Never ask for a reply that the frame cap would refuse. Half is left for the envelope.
        self.fetch_max_bytes = (self.fetch_max_bytes).min(client.max_reply_bytes.div_ceil(2));
        match sizes.into_iter().find(|(_, size)| *size == 0) {
            Some((name, _)) => Err(Error::config(format!("{name} is 0; it must be at least 1"))),
            None => Ok(self),
        }
    }
}
