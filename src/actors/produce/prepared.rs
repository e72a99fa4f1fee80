//! A sink's token and its bytes, and the names of a sink's transactional ids.

use bytes::BufMut;

use super::errand::Enrolment;
use super::sequence::ProducerEpoch;
use crate::base::error::Result;
use crate::base::stored::{Fields, Format, put_count, put_text};

const FORMAT: Format = Format {
    name: "sink token",
    tag: *b"HOPT",
    version: 1,
};

/// Leaves room for the rest of a transactional id.
pub(super) const LONGEST_NAME: usize = 32_000;

/// One writer's part of a checkpoint: the transactions that it has prepared and not yet committed.
///
/// A token includes those of the earlier tokens that are still waiting, so a checkpoint needs only
/// the latest. It holds no secret, and any process that may use the sink's transactional ids can
/// [`commit`](Self::commit) or [`abort`](Self::abort) with it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "store it in the checkpoint, and commit it once that is complete"]
pub struct Prepared {
    pub(super) writer: Writer,
    /// Counts from one in each life of the writer.
    pub(super) number: u64,
    /// Oldest first.
    pub(super) transactions: Vec<PreparedTxn>,
}

/// One life of one of a sink's writers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Writer {
    pub sink: String,
    pub index: u32,
    pub count: u32,
    /// Random.
    pub life: u64,
}

/// Stands for one of a sink's transactional ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seat {
    pub writer: u32,
    pub slot: u32,
}

/// All that it takes to end a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PreparedTxn {
    /// The number of the first token that has it.
    pub token: u64,
    pub slot: u32,
    /// It must be ended in the protocol that began it. KIP-890 takes the epoch before the present
    /// one for a repeated request, which in the older protocol is another transaction's.
    pub enrolment: Enrolment,
    /// By the coordinator's clock. After an abort, this tells it from a later transaction.
    pub started_ms: i64,
}

impl Writer {
    pub fn seat(&self, slot: u32) -> Seat {
        let writer = self.index;
        Seat { writer, slot }
    }
}

impl Seat {
    pub fn id(self, sink: &str) -> String {
        format!("{sink}-writer-{}-{}", self.writer, self.slot)
    }

    /// `None` for an id that is not this sink's.
    pub fn parse(sink: &str, id: &str) -> Option<Self> {
        let mut numbers = id.rsplit('-').map(|part| part.parse().ok());
        let (slot, writer) = (numbers.next()??, numbers.next()??);
        Some(Self { writer, slot }).filter(|seat| seat.id(sink) == id)
    }
}

impl Prepared {
    /// Whether there is nothing to commit. A restore needs such a token too.
    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    /// A versioned and checksummed form, which every later release reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.encode(|out| {
            put_text(out, &self.writer.sink);
            out.put_u32(self.writer.index);
            out.put_u32(self.writer.count);
            out.put_u64(self.writer.life);
            out.put_u64(self.number);
            put_count(out, self.transactions.len());
            for transaction in &self.transactions {
                out.put_u64(transaction.token);
                out.put_u32(transaction.slot);
                out.put_i64(transaction.enrolment.identity.id);
                out.put_i16(transaction.enrolment.identity.epoch);
                out.put_u8(transaction.enrolment.epoch_per_transaction.into());
                out.put_i64(transaction.started_ms);
            }
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Damaged, foreign or newer bytes are an
    /// [`ErrorKind::Corrupt`](crate::ErrorKind::Corrupt) that says which.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        FORMAT.decode(bytes, |fields| {
            let writer = Writer {
                sink: fields.text()?.to_owned(),
                index: fields.u32()?,
                count: fields.u32()?,
                life: u64::from_be_bytes(fields.array()?),
            };
            let is_sound =
                writer.index < writer.count && (1..=LONGEST_NAME).contains(&writer.sink.len());
            is_sound.then_some(Self {
                writer,
                number: u64::from_be_bytes(fields.array()?),
                transactions: fields.list(read_transaction)?,
            })
        })
    }
}

fn read_transaction(fields: &mut Fields<'_>) -> Option<PreparedTxn> {
    Some(PreparedTxn {
        token: u64::from_be_bytes(fields.array()?),
        slot: fields.u32()?,
        enrolment: Enrolment {
            identity: ProducerEpoch {
                id: fields.i64()?,
                epoch: i16::from_be_bytes(fields.array()?),
            },
            epoch_per_transaction: fields.flag()?,
        },
        started_ms: fields.i64()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::ErrorKind;
    use crate::base::stored::hex;

    fn token() -> Prepared {
        let transaction = PreparedTxn {
            token: 6,
            slot: 2,
            enrolment: Enrolment {
                identity: ProducerEpoch { id: 1000, epoch: 9 },
                epoch_per_transaction: true,
            },
            started_ms: 1_700_000_000_000,
        };
        Prepared {
            writer: Writer {
                sink: "out".into(),
                index: 1,
                count: 4,
                life: 0x0102_0304_0506_0708,
            },
            number: 7,
            transactions: vec![transaction],
        }
    }

    #[test]
    fn version_1_keeps_its_bytes_and_its_ids() {
        let golden = "484f505401 000000036f7574 00000001 00000004 0102030405060708 \
                      0000000000000007 00000001 \
                      0000000000000006 00000002 00000000000003e8 0009 01 0000018bcfe56800 871eb4f6";
        let bytes = token().to_bytes();
        assert_eq!(hex(&bytes), golden.replace(' ', ""));
        assert_eq!(Prepared::from_bytes(&bytes).unwrap(), token());
        assert_eq!(token().writer.seat(2).id("out"), "out-writer-1-2");
    }

    #[test]
    fn a_token_that_no_writer_could_have_made_is_refused() {
        let changes: [fn(&mut Writer); 3] = [
            |writer| writer.index = writer.count,
            |writer| writer.sink.clear(),
            |writer| writer.sink = "n".repeat(LONGEST_NAME + 1),
        ];
        for change in changes {
            let mut token = token();
            change(&mut token.writer);
            let error = Prepared::from_bytes(&token.to_bytes()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Corrupt);
        }
    }

    #[test]
    fn no_other_id_is_taken_for_the_sinks() {
        let seat = token().writer.seat(12);
        assert_eq!(Seat::parse("a-1", &seat.id("a-1")), Some(seat));
        let others = ["a-1-2", "a-writer-01-2", "a-writer-1-+2", "a-writer-1", ""];
        let others = others.map(String::from).into_iter();
        for id in others.chain(["a-1", "b-a", "a-writer-1-12"].map(|sink| seat.id(sink))) {
            assert_eq!(Seat::parse("a", &id), None, "{id}");
        }
    }
}
