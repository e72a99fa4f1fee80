//! Renews the idleness of lanes that have no Kafka input, for as long as their writer lives.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::marker::{self, HEADER_NAME, Header, LEASE_MILLIS, LaneState, News};
use crate::actors::produce::{Message, Producer};
use crate::base::error::Result;
use crate::base::runtime::Task;
use crate::client::Client;
use crate::protocol::record;
use crate::read::time::NO_WATERMARK;

const RENEW_EVERY: Duration = Duration::from_millis(LEASE_MILLIS as u64 / 3);

/// The lane is renewed until this is dropped.
pub(super) type Lease = Arc<u32>;

#[derive(Debug, Default)]
pub(super) struct Leases {
    held: Arc<Mutex<Vec<Weak<u32>>>>,
    renewer: OnceLock<Task<()>>,
}

impl Leases {
    pub fn take(&self, client: &Client, topic: &str, header: Header, lane: u32) -> Lease {
        self.renewer.get_or_init(|| {
            let (held, own_client, topic) = (self.held.clone(), client.clone(), topic.to_owned());
            client.runtime().spawn(async move {
                loop {
                    tokio::time::sleep(RENEW_EVERY).await;
                    let mut lanes =
                        Vec::from_iter(held.lock().iter().filter_map(|l| Some(*l.upgrade()?)));
                    lanes.sort_unstable();
                    if let Err(error) = renew(&own_client, &topic, header, &lanes).await {
                        tracing::warn!(%error, topic, "idle lanes may hold event time back again");
                    }
                }
            })
        });
        let (lease, mut held) = (Arc::new(lane), self.held.lock());
        held.retain(|lease| lease.strong_count() > 0);
        held.push(Arc::downgrade(&lease));
        lease
    }
}

/// With a producer of its own, since the lanes' may be between two transactions.
async fn renew(client: &Client, topic: &str, header: Header, lanes: &[u32]) -> Result<()> {
    let news = Vec::from_iter(lanes.iter().map(|&lane| News {
        lane,
        watermark: NO_WATERMARK,
        state: LaneState::Renewed,
    }));
    if news.is_empty() {
        return Ok(());
    }
    // A repeat is harmless, and a new producer id each time would pile up on the brokers.
    let producer = Producer::builder(client)
        .for_internal_use()
        .idempotence(false)
        .build()?;
    let (out, (value, bytes)) = (producer.topic(topic).await?, marker::encode(header, &news));
    let headers = [record::Header::new(HEADER_NAME, &bytes)];
    for partition in 0..header.partitions.cast_signed() {
        let marker = Message::new().value(&value).headers(&headers);
        drop(out.send_untraced(marker.partition(partition)).await?);
    }
    producer.flush().await
}
