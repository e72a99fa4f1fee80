//! The record batch codec.

use std::ops::Range;

use bytes::Bytes;

use crate::protocol::record::{
    self, BatchEncoder, BatchStream, Compressor, HeaderList, RecordFields, Stamp,
};
use crate::{Batch, Compression, Header, Isolation, Result, TopicPartition};

/// Builds wire batches.
pub struct Encoder {
    batch: BatchEncoder,
    compressor: Compressor,
}

impl Encoder {
    /// An encoder for `codec` at its default level.
    pub fn new(codec: Compression) -> Result<Self> {
        Ok(Self {
            batch: BatchEncoder::default(),
            compressor: Compressor::new(codec, None)?,
        })
    }

    /// Adds a record to the current batch.
    #[inline]
    pub fn append(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        let fields = RecordFields {
            key,
            value,
            headers: HeaderList::Given(headers),
        };
        self.batch.append(timestamp, &fields);
    }

    /// Ends the current batch, appends it to `out` and starts another in the same buffer.
    pub fn finish(&mut self, base_offset: i64, out: &mut Vec<u8>) {
        let batch = self.seal();
        out.extend_from_slice(&base_offset.to_be_bytes());
        out.extend_from_slice(&batch.header[8..]);
        out.extend_from_slice(&batch.body);
        self.reuse(batch);
    }

    /// Ends the current batch without copying it.
    pub fn seal(&mut self) -> WireBatch {
        let mut sealed = std::mem::take(&mut self.batch).seal();
        let plain = sealed.body.clone();
        if self.compressor.codec() != Compression::None {
            sealed.compress(&mut self.compressor, Bytes::copy_from_slice);
        }
        WireBatch {
            header: sealed.header(Stamp::NONE),
            body: sealed.body,
            plain,
        }
    }

    /// Builds the next batch in the buffer of one that has been sent.
    pub fn reuse(&mut self, batch: WireBatch) {
        drop(batch.body);
        self.batch.move_into(batch.plain.into());
    }
}

/// A batch at base offset 0, in the two parts that go on the wire.
pub struct WireBatch {
    /// The fixed part, with the checksum.
    pub header: [u8; record::BatchHeader::SIZE],
    /// The records, compressed if the encoder has a codec.
    pub body: Bytes,
    plain: Bytes,
}

/// Reads wire batches as a reader does.
pub struct Decoder {
    decoder: record::Decoder,
    partition: TopicPartition,
}

impl Decoder {
    /// A decoder with a reader's two settings.
    pub fn new(isolation: Isolation, max_decompressed_bytes: usize) -> Self {
        Self {
            decoder: record::Decoder::new(isolation, max_decompressed_bytes),
            partition: TopicPartition::new("topic", 0),
        }
    }

    /// Passes each batch with records in `range` to `each`, and returns the position reached.
    /// `aborted` holds pairs of producer id and first offset.
    pub fn decode(
        &mut self,
        bytes: Bytes,
        aborted: Vec<(i64, i64)>,
        mut range: Range<i64>,
        mut each: impl FnMut(Batch),
    ) -> Result<i64> {
        let mut stream = BatchStream::new(bytes, aborted);
        while let Some(step) = stream.next(&mut self.decoder, &self.partition, range.clone())? {
            range.start = step.next_offset;
            step.batch.map(&mut each);
        }
        Ok(range.start)
    }
}

/// Rewrites the checksum of every whole batch, so that a fuzzer's mutations get past it.
pub fn repair_checksums(mut bytes: &mut [u8]) {
    while let Ok(Some(header)) = record::BatchHeader::peek(bytes) {
        let (batch, rest) = bytes.split_at_mut(header.size);
        let crc = crc32c::crc32c(&batch[21..]);
        batch[17..21].copy_from_slice(&crc.to_be_bytes());
        bytes = rest;
    }
}
