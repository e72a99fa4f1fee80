//! The decoders of what sources, sinks and tasks store, and the source's ledger, for fuzzers and benchmarks.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use uuid::Uuid;

use crate::actors::group::Finished;
use crate::read::align::Report;
use crate::read::feed::Origin;
use crate::read::source::{
    EnumeratorEvent, Ledger, Listing, ReaderSnapshot, Snapshot, SourceSettings, Split, SplitUpdate,
    Subscription, Work,
};
use crate::sink::Prepared;
use crate::stream::engine::{Notice, Position};
use crate::stream::task::{Mark, SavedTime};
use crate::{Checkpoint, OffsetReset, Result, TopicPartition};

fn plan(readers: NonZeroUsize) -> Result<SourceSettings> {
    Ok(SourceSettings {
        subscription: Subscription::pattern("(?s).*")?,
        readers,
        bounded: false,
        interval: Duration::from_secs(1),
        reset: OffsetReset::Earliest,
    })
}

/// Gives `data` to the decoder of each stored format, as it is and with a right checksum appended.
/// Whatever is accepted must be written back byte for byte, and a snapshot must restore.
/// A task's saved time and an origin stamp are text with many spellings, so only their meaning must survive.
pub fn decode(data: &[u8]) {
    let read_time = |text: String| {
        let checkpoint = Checkpoint::new(0).with_metadata(text);
        SavedTime::read(&TopicPartition::new("topic", 0), Some(&checkpoint)).ok()
    };
    if let Some(time) = read_time(String::from_utf8_lossy(data).into_owned()) {
        assert_eq!(read_time(time.write()), Some(time));
    }

    let listed = Checkpoint::new(9).with_metadata(String::from_utf8_lossy(data));
    let _ = Finished::read(&listed);
    if let Some(origin) = Origin::parse(listed.metadata()) {
        assert_eq!(Origin::parse(&origin.to_string()), Some(origin));
    }

    let checksummed = [data, &crc32c::crc32c(data).to_be_bytes()].concat();
    for bytes in [data, &checksummed] {
        let written = [
            Snapshot::from_bytes(bytes).map(|snapshot| snapshot.to_bytes()),
            ReaderSnapshot::from_bytes(bytes).map(|snapshot| snapshot.to_bytes()),
            SplitUpdate::from_bytes(bytes).map(|update| update.to_bytes()),
            Prepared::from_bytes(bytes).map(|token| token.to_bytes()),
            Report::decode(bytes).map(|report| report.encode()),
            Position::decode(bytes).map(|position| position.encode()),
            Notice::decode(bytes).map(|notice| notice.encode()),
        ];
        for written in written.into_iter().flatten() {
            assert_eq!(written, bytes);
        }
        // A store checkpoint of an earlier version is written back in the present one.
        if let Ok(mark) = Mark::decode(bytes) {
            assert!(bytes[4] == 1 || mark.encode() == bytes);
            assert_eq!(Mark::decode(&mark.encode()).ok(), Some(mark));
        }
        if let Ok(snapshot) = Snapshot::from_bytes(bytes) {
            let restored = plan(NonZeroUsize::MIN.saturating_add(2))
                .and_then(|plan| Ledger::new(plan, Some(snapshot.clone()), Instant::now()));
            assert_eq!(
                restored.map(|ledger| ledger.snapshot()).ok(),
                Some(snapshot)
            );
        }
    }
}

/// Takes a ledger through its life with `topics` of 100 partitions each: a first discovery, a second that
/// finds nothing new, a snapshot, and a restore. Returns how many splits were handed out in all.
pub fn exercise_ledger(topics: u32, readers: NonZeroUsize) -> Result<usize> {
    let topic = |n: u32| {
        (
            format!("topic-{n}").into(),
            (Uuid::from_u128(u128::from(n) + 1), 100),
        )
    };
    let listing: Listing = (0..topics).map(topic).collect();
    let (mut snapshot, mut handed_out) = (None, 0);
    for discoveries in [2, 1] {
        let mut ledger = Ledger::new(plan(readers)?, snapshot.take(), Instant::now())?;
        (0..readers.get()).try_for_each(|reader| ledger.register(reader))?;
        for _ in 0..discoveries {
            let now = ledger.deadline().unwrap_or_else(Instant::now);
            ledger.poll_work(now);
            ledger.handle_listing(listing.clone(), now)?;
            if let Some(Work::Resolve { partitions, .. }) = ledger.poll_work(now) {
                let splits = partitions.into_iter().map(|p| Split::new(p, 0, None));
                ledger.handle_resolved(splits.collect(), now);
            }
            while let Some(EnumeratorEvent::Send { update, .. }) = ledger.poll_event() {
                handed_out += update.added().len();
            }
        }
        snapshot = Some(Snapshot::from_bytes(&ledger.snapshot().to_bytes())?);
    }
    Ok(handed_out)
}
