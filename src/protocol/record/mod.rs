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
pub(crate) use header::BatchHeader;
pub use stamps::RecordTime;
pub(crate) use stamps::{Stamps, is_behind};
pub use view::{Header, Headers, Record, TimestampType};
