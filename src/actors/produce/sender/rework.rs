//! Making new batches of one that the broker refused for its size or for some of its records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use super::request::Sent;
use super::{Outgoing, Sender, registered};
use crate::actors::produce::receipt::BatchOutcome;
use crate::actors::produce::sequence::{Lost, Mode};
use crate::actors::produce::shared::Shared;
use crate::actors::produce::verdict::{self, Verdict};
use crate::base::error::{Error, ErrorCode, ErrorKind};
use crate::base::types::{Compression, TopicPartition};
use crate::protocol::record::{Batch, BatchEncoder, Record, RecordFields};

impl Sender {
    /// Halves a batch that the broker found too large. False if it is a single record, or gone.
    pub(super) fn shrink(&mut self, sent: &Sent) -> bool {
        let Some(records) = self.read_back(sent).filter(|records| records.len() > 1) else {
            return false;
        };
        // Later batches then stop short of the broker's limit, instead of each being split in turn.
        let limit = &self.partition(sent.partition).tray.batch_limit;
        limit.fetch_min(records.size() / 2, Relaxed);
        self.split(sent, &records, records.len() / 2)
    }

    /// Fails the records that the broker names, and queues the others again. Where it names none, as
    /// before Produce 8, halving finds them. False if the batch must fail as a whole, or is gone.
    pub(super) fn sift(&mut self, sent: &Sent, answer: &PartitionProduceResponse) -> bool {
        let Some(records) = self.read_back(sent) else {
            return false;
        };
        let code = ErrorCode::new(answer.error_code);
        let mut refused = BTreeMap::new();
        for named in &answer.record_errors {
            let detail = named.batch_index_error_message.as_deref();
            // One bad timestamp gives its code to the whole batch, whatever else is wrong in it.
            let keyless = detail.is_some_and(|detail| detail.contains("without key"));
            let code = if keyless {
                ErrorCode::INVALID_RECORD
            } else {
                code
            };
            if (0..records.len() as i32).contains(&named.batch_index) {
                let detail = detail.or(answer.error_message.as_deref());
                let error = refusal(records.partition(), code, detail);
                refused.insert(named.batch_index, error);
            }
        }
        let Some(&first) = refused.keys().next() else {
            return records.len() > 1 && self.split(sent, &records, records.len() / 2);
        };
        // The failure will stop the producer, so the records ahead of it go first.
        if first > 0 && self.shared.settings.stop_on_failure && self.mode != Mode::Transactional {
            return self.split(sent, &records, first as usize);
        }
        let pipeline = &mut registered(&mut self.partitions, sent.partition).pipeline;
        let Some(whole) = pipeline.get_mut(sent.ticket) else {
            return false;
        };
        let outcome = BatchOutcome::new(records.partition().partition(), sent.partition);
        let kept = (records.iter().zip(0..)).filter(|(_, index)| !refused.contains_key(index));
        let kept = kept.map(|(record, _)| record);
        let rest = whole.with_records(kept, outcome.clone(), &self.shared);
        let lost = match rest.sealed.count {
            0 => pipeline.reject(sent.ticket),
            count => pipeline.shorten(sent.ticket, count, rest),
        };
        if let Some(Lost {
            batch,
            maybe_written,
        }) = lost
        {
            let refused = refused.into_iter().map(|(index, error)| {
                let error = error.maybe_written(maybe_written);
                (index, self.account(sent.partition, 1, error))
            });
            batch.outcome.sift(refused.collect(), outcome);
        }
        self.compress(sent.partition, sent.ticket);
        true
    }

    fn read_back(&mut self, sent: &Sent) -> Option<Batch> {
        let partition = self.partition(sent.partition);
        let batch = partition.pipeline.get_mut(sent.ticket)?;
        batch.sealed.read_back(&partition.tray.partition, 0)
    }

    /// Replaces a batch by its first `at` records and the others.
    fn split(&mut self, sent: &Sent, records: &Batch, at: usize) -> bool {
        let pipeline = &mut registered(&mut self.partitions, sent.partition).pipeline;
        let Some(whole) = pipeline.get_mut(sent.ticket) else {
            return false;
        };
        let [first, second] = whole.outcome.split(at as i32);
        let halves = [
            whole.with_records(records.iter().take(at), first, &self.shared),
            whole.with_records(records.iter().skip(at), second, &self.shared),
        ];
        let halves = halves.map(|half| (half.sealed.count, half));
        for ticket in pipeline.split(sent.ticket, halves).into_iter().flatten() {
            self.compress(sent.partition, ticket);
        }
        true
    }
}

impl Outgoing {
    fn with_records<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>>,
        outcome: Arc<BatchOutcome>,
        shared: &Shared,
    ) -> Self {
        let mut encoder = BatchEncoder::default();
        records.for_each(|record| encoder.append(record.timestamp(), &RecordFields::from(record)));
        Self {
            sealed: encoder.seal_with(|bytes| shared.pool.copy(&bytes)),
            outcome,
            compressing: shared.settings.compression != Compression::None,
            ..*self
        }
    }
}

pub(super) fn refusal(partition: &TopicPartition, code: ErrorCode, detail: Option<&str>) -> Error {
    Error::broker(code, format_args!("write to {partition}")).quote(detail)
}

/// The error of the records that `halt` keeps from being sent. It must not look like one record's
/// refusal, on which an application would discard them too.
pub(super) fn for_bystanders(halt: Error) -> Error {
    let is_refusal = match halt.code() {
        Some(code) => matches!(verdict::produce(code), Verdict::Invalid | Verdict::TooLarge),
        // How `Topic::check` refuses a record.
        None => matches!(halt.kind(), ErrorKind::TooLarge | ErrorKind::Usage),
    };
    if !is_refusal {
        return halt;
    }
    let error = Error::new(ErrorKind::Aborted, format!("another record failed: {halt}"));
    match halt.is_fatal() {
        true => error.fatal(),
        false => error.abort_only(),
    }
}
