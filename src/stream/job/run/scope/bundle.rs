//! Sending many records through a shuffle as one, which spares the producer, the broker and the
//! reader most of their work.
//!
//! A task cannot stop within a Kafka record. So this is only for a shuffle whose records all go into
//! queues, where taking them in calls none of the application's functions.

use hashbrown::HashMap;

use super::Scope;
use crate::protocol::record::{read_bytes, write_bytes};
use crate::stream::job::run::envelope::{BUNDLE_TRAIL, Envelope};

const BUNDLE_BYTES: usize = 16 << 10;
/// Of all bundles together.
const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Bundles {
    /// By shuffle and partition: how many records each has, and their bytes.
    open: HashMap<(usize, i32), (usize, Vec<u8>)>,
    bytes: usize,
    packed: Vec<u8>,
}

/// The records in a bundle's payload, with `None` for one that is damaged.
pub(crate) fn unbundle(mut payload: &[u8]) -> impl Iterator<Item = Option<Envelope<'_>>> {
    std::iter::from_fn(move || {
        (!payload.is_empty()).then(|| Envelope::unpack(read_bytes(&mut payload)??))
    })
}

impl Scope<'_> {
    #[inline]
    pub(super) fn bundle(&mut self, shuffle: usize, partition: i32, record: &Envelope<'_>) {
        let bundles = &mut self.local.bundles;
        let (count, payload) = bundles.open.entry((shuffle, partition)).or_default();
        bundles.packed.clear();
        record.pack_into(&mut bundles.packed);
        write_bytes(payload, Some(&bundles.packed));
        (*count, bundles.bytes) = (*count + 1, bundles.bytes + bundles.packed.len());
        if payload.len() >= BUNDLE_BYTES {
            let (count, mut full) = (std::mem::take(count), std::mem::take(payload));
            bundles.bytes = bundles.bytes.saturating_sub(full.len());
            self.write_bundle(shuffle, partition, count, &full);
            full.clear();
            full.shrink_to(2 * BUNDLE_BYTES);
            (self.local.bundles.open).insert((shuffle, partition), (0, full));
        } else if bundles.bytes >= MOST_BYTES {
            self.write_bundles();
        }
    }

    pub(super) fn write_bundles(&mut self) {
        self.local.bundles.bytes = 0;
        for ((shuffle, partition), (count, payload)) in std::mem::take(&mut self.local.bundles.open)
        {
            self.write_bundle(shuffle, partition, count, &payload);
        }
    }

    fn write_bundle(&mut self, shuffle: usize, partition: i32, count: usize, payload: &[u8]) {
        let Some(Some(first)) = unbundle(payload).next() else {
            return;
        };
        if count == 1 {
            return self.write_alone(shuffle, partition, &first);
        }
        self.local.trail.clear();
        self.local.trail.extend_from_slice(&BUNDLE_TRAIL);
        self.write_frame(shuffle, partition, &Envelope::new(first.time, &[], payload));
        self.host.output().stand_for(count);
    }
}
