//! The shuffle's stored formats.

use super::record::{Decoder, Encoder};
use crate::stream::engine::Plan;
use crate::stream::shuffle::{HEADER_NAME, Inbox, Layout, Portion, Promise, flink};
use crate::{Batch, Checkpoint, Compression, Header, Isolation, TopicPartition};

/// A Kafka record's value, and the value of its marker header.
pub type Entry = (Vec<u8>, Option<Vec<u8>>);

/// A batch of at least one entry. Each one's Kafka timestamp is its offset.
pub fn batch_of(first_offset: i64, entries: &[Entry]) -> Batch {
    let mut encoder = Encoder::new(Compression::None).expect("no codec needs no level");
    for (offset, (value, header)) in (first_offset..).zip(entries) {
        let header = header.as_ref().map(|bytes| Header::new(HEADER_NAME, bytes));
        encoder.append(offset, None, Some(value), header.as_slice());
    }
    let (mut wire, mut batch) = (Vec::new(), None);
    encoder.finish(first_offset, &mut wire);
    Decoder::new(Isolation::ReadCommitted, usize::MAX)
        .decode(wire.into(), Vec::new(), 0..i64::MAX, |b| batch = Some(b))
        .expect("the batch was just encoded");
    batch.expect("there is an entry")
}

/// A data frame's time and payload, read apart from the code under test.
fn as_written(value: &[u8]) -> Option<(Option<i64>, &[u8])> {
    match value.split_at_checked(2)? {
        ([0, 0], rest) => {
            (rest.split_first_chunk()).map(|(time, rest)| (Some(i64::from_be_bytes(*time)), rest))
        }
        ([0, 1], payload) => Some((None, payload)),
        _ => None,
    }
}

/// Takes fields that each begin with a length byte: saved text, then the values and headers of
/// records. Restores a partition at offset 9 and reads them. Panics if a record is invented, changed,
/// repeated or dropped, if a watermark fails to rise or passes all that was promised, or if a checkpoint
/// does not restore to itself.
pub fn read(mut data: &[u8]) {
    let mut field = || {
        let len = usize::from(*data.split_off_first()?);
        data.split_off(..len).map(<[u8]>::to_vec)
    };
    let saved = String::from_utf8_lossy(&field().unwrap_or_default()).into_owned();
    let entry = || Some((field()?, field().filter(|header| !header.is_empty())));
    let entries = Vec::from_iter(std::iter::from_fn(entry));

    if let Some((run, promise)) = Promise::parse(&saved) {
        assert_eq!(Promise::parse(&promise.save(run)), Some((run, promise)));
    }
    if let Some(plan) = Plan::decode(saved.as_bytes()) {
        assert_eq!(Plan::decode(plan.encode().as_bytes()), Some(plan));
    }
    let open = |lanes, at: &Checkpoint| {
        let layout = Layout {
            partitions: 1,
            lanes,
            run: 0,
        };
        Inbox::new(TopicPartition::new("topic", 0), layout, Some(at))
    };
    let is_fresh = saved.is_empty();
    let Ok(mut inbox) = open(2, &Checkpoint::new(9).with_metadata(saved)) else {
        return;
    };
    if !entries.is_empty() {
        inbox.push(batch_of(9, &entries));
    }
    let (mut last, mut delivered, mut is_plain) = (i64::MIN, Vec::new(), is_fresh);
    loop {
        match inbox.next_step() {
            Ok(Some(Portion::Records(batch))) => {
                assert_eq!(batch.iter().count(), batch.len());
                for record in batch.iter() {
                    let written = as_written(&entries[(record.offset() - 9) as usize].0);
                    let (time, payload) = written.expect("only a data frame is a record");
                    assert_eq!(record.payload(), payload);
                    assert!(time.is_none_or(|time| time == record.event_time()));
                    assert!(delivered.last() < Some(&record.offset()));
                    delivered.push(record.offset());
                    flink::from_slice::<(Option<String>, Vec<u8>, f64)>(record.payload()).ok();
                }
            }
            Ok(Some(Portion::Watermark(watermark))) => {
                assert!(watermark > std::mem::replace(&mut last, watermark));
                // Without our own headers, a watermark is one that Flink's frames have named.
                if is_fresh && entries.iter().all(|(_, header)| header.is_none()) {
                    let names_it =
                        |(value, _): &Entry| value.get(6..) == Some(&watermark.to_be_bytes());
                    assert!(entries.iter().any(names_it));
                }
            }
            Ok(Some(Portion::NewRun(_))) => (last, is_plain) = (i64::MIN, false),
            Ok(None) => break,
            Err(_) => {
                inbox.skip();
                is_plain = false;
            }
        }
    }
    if is_plain {
        let frames = (9..)
            .zip(&entries)
            .filter(|(_, (value, _))| as_written(value).is_some());
        assert_eq!(delivered, Vec::from_iter(frames.map(|(offset, _)| offset)));
    }
    if let Some(checkpoint) = inbox.checkpoint().filter(|_| !inbox.is_rescanning()) {
        assert!(checkpoint.metadata().len() <= 4096);
        let restored = open(0, &checkpoint).expect("own state is accepted");
        let again = restored.checkpoint().expect("it has a position");
        assert_eq!(again.offset(), checkpoint.offset());
        // Leads that did not fit come back as zeros, which may fit.
        let fields = |at: &Checkpoint| {
            let mut fields = Vec::from_iter(at.metadata().split(';').map(String::from));
            if fields[7].split(',').all(|lead| lead == "0") {
                fields[7].clear();
            }
            fields
        };
        assert_eq!(fields(&again), fields(&checkpoint));
    }
}
