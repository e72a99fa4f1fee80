//! Record batches (message format 2): borrowed views, decoding, encoding and the codecs.

mod batch;
mod compress;
mod decode;
mod decompress;
mod encode;
mod header;
mod output;
mod stamps;
mod varint;
mod view;
mod zstd;

#[cfg(test)]
mod tests;

pub use batch::{Batch, OwnedRecord, Records};
pub(crate) use compress::Compressor;
pub(crate) use decode::{BatchStream, Decoder};
#[cfg(any(test, feature = "testing"))]
pub(crate) use encode::control_batch;
pub(crate) use encode::{BatchEncoder, HeaderList, RecordFields, Sealed, Stamp};
pub(crate) use header::{BatchHeader, CODECS};
pub use stamps::RecordTime;
pub(crate) use stamps::{Stamps, is_behind};
pub(crate) use varint::{read as read_varint, read_bytes, write as write_varint, write_bytes};
pub use view::{Header, Headers, Record, TimestampType};

/// A batch of empty records with these timestamps.
#[cfg(any(test, feature = "unstable"))]
pub(crate) fn batch_at(
    partition: &crate::base::types::TopicPartition,
    first_offset: i64,
    timestamps: &[i64],
) -> Batch {
    let mut encoder = BatchEncoder::default();
    for timestamp in timestamps {
        encoder.append(*timestamp, &RecordFields::default());
    }
    let batch = encoder.seal().read_back(partition, first_offset);
    batch.expect("there is a timestamp")
}
