//! Acting on the reply to a Produce request.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{NodeEndpoint, PartitionProduceResponse};

use super::request::Sent;
use super::rework::refusal;
use super::{Sender, registered};
use crate::actors::produce::receipt::Written;
use crate::actors::produce::verdict::{self, Verdict};
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::client::net::Address;

impl Sender {
    pub(super) fn settle(
        &mut self,
        route: usize,
        batches: Vec<Sent>,
        reply: Result<Option<ProduceResponse>>,
    ) {
        let now = Instant::now();
        let reply = match reply {
            Ok(Some(reply)) => reply,
            Ok(None) => {
                return batches
                    .iter()
                    .for_each(|sent| self.succeed(sent, Written::default(), now));
            }
            Err(error) => {
                self.shared.cluster.refresh();
                return batches
                    .iter()
                    .for_each(|sent| self.unanswered(sent, error.clone(), now));
            }
        };
        let throttle = Duration::from_millis(reply.throttle_time_ms.max(0) as u64);
        self.routes[route].quiet_since = now + throttle;
        let mut answers = HashMap::with_capacity(batches.len());
        for topic in &reply.responses {
            for answer in &topic.partition_responses {
                answers.insert((topic.topic_id, topic.name.as_str(), answer.index), answer);
            }
        }
        for sent in &batches {
            let name = &self.partition(sent.partition).tray.partition;
            let topic = if sent.topic_id.is_nil() {
                name.topic()
            } else {
                ""
            };
            match answers
                .get(&(sent.topic_id, topic, name.partition()))
                .copied()
            {
                Some(answer) => self.judge(sent, answer, &reply.node_endpoints, now),
                None => {
                    let broker = self.routes[route].broker;
                    let message = format!("broker {broker} left the partition out of its reply");
                    let error = Error::new(ErrorKind::Protocol, message);
                    self.unanswered(sent, error.retriable(true).maybe_written(true), now);
                }
            }
        }
    }

    fn judge(
        &mut self,
        sent: &Sent,
        answer: &PartitionProduceResponse,
        endpoints: &[NodeEndpoint],
        now: Instant,
    ) {
        let code = ErrorCode::new(answer.error_code);
        let verdict = verdict::produce(code);
        if verdict == Verdict::Written {
            let written = Written {
                base_offset: Some(answer.base_offset)
                    .filter(|at| *at >= 0 && code == ErrorCode::NONE),
                append_time: Some(answer.log_append_time_ms).filter(|millis| *millis >= 0),
            };
            return self.succeed(sent, written, now);
        }
        let reworked = match verdict {
            Verdict::TooLarge => self.shrink(sent),
            Verdict::Invalid => self.sift(sent, answer),
            _ => false,
        };
        if reworked {
            return;
        }
        let partition = registered(&mut self.partitions, sent.partition);
        let name = partition.tray.partition.clone();
        let error = refusal(&name, code, answer.error_message.as_deref());
        let lost = match verdict {
            Verdict::Retry {
                maybe_written,
                reroute,
            } => {
                if reroute {
                    let (leader, epoch) = (
                        answer.current_leader.leader_id,
                        answer.current_leader.leader_epoch,
                    );
                    let endpoint = endpoints.iter().find(|endpoint| endpoint.node_id == leader);
                    let address = endpoint.and_then(|at| Address::advertised(&at.host, at.port));
                    // A new route ends the backoff, so a hint that is news is followed at once.
                    self.shared.cluster.hint(&name, leader.0, epoch, address);
                    self.shared.cluster.refresh();
                }
                return self.retry(sent, error.maybe_written(maybe_written), now);
            }
            Verdict::Misplaced => partition.pipeline.misplace(sent.ticket),
            _ => partition.pipeline.reject(sent.ticket),
        };
        match lost {
            Some(lost) => {
                let error = if verdict == Verdict::Fatal {
                    error.fatal()
                } else {
                    error
                };
                self.fail(sent.partition, lost, error);
            }
            None => {
                self.shared.counters.retries.add(1);
                self.back_off(sent.partition, error, now);
            }
        }
    }

    fn succeed(&mut self, sent: &Sent, written: Written, now: Instant) {
        let partition = registered(&mut self.partitions, sent.partition);
        let Some(batch) = partition.pipeline.acknowledge(sent.ticket, now) else {
            return;
        };
        if partition.not_before.take().is_some() | partition.last_error.take().is_some() {
            partition.tray.troubled.store(false, Relaxed);
        }
        partition.backoff.reset();
        partition.brief.reset();
        if let Some(base) = written.base_offset {
            let last = base.saturating_add(i64::from(batch.sealed.count) - 1);
            partition.tray.last_offset.fetch_max(last, Relaxed);
        }
        self.shared
            .counters
            .records_produced
            .add(batch.sealed.count as usize);
        batch.release().succeed(written);
    }

    fn unanswered(&mut self, sent: &Sent, error: Error, now: Instant) {
        let pipeline = &mut self.partition(sent.partition).pipeline;
        if error.is_retriable() && error.may_be_written() {
            self.retry(sent, error, now);
        } else if error.is_retriable() {
            // It never left, so it was no attempt.
            pipeline.retry(sent.ticket, false);
            self.shared.counters.retries.add(1);
            self.back_off(sent.partition, error, now);
        } else if let Some(mut lost) = pipeline.reject(sent.ticket) {
            lost.maybe_written |= error.may_be_written();
            self.abandon(sent.partition, lost, error);
        }
    }

    /// Queues a batch again after a failed attempt, unless it has used up its retries.
    pub(super) fn retry(&mut self, sent: &Sent, error: Error, now: Instant) {
        let retries = self.shared.settings.retries;
        let pipeline = &mut self.partition(sent.partition).pipeline;
        let failures = pipeline.get_mut(sent.ticket).map_or(0, |batch| {
            batch.failures += 1;
            batch.failures
        });
        if failures <= retries {
            pipeline.retry(sent.ticket, error.may_be_written());
            self.shared.counters.retries.add(1);
        } else if let Some(mut lost) = pipeline.reject(sent.ticket) {
            lost.maybe_written |= error.may_be_written();
            let spent = format_args!("`retries` ({retries}) allows no further attempt");
            self.abandon(sent.partition, lost, error.clone().advise(spent));
        }
        self.back_off(sent.partition, error, now);
    }

    fn back_off(&mut self, index: usize, error: Error, now: Instant) {
        let partition = self.partition(index);
        tracing::debug!(partition = %partition.tray.partition, %error, "retrying a batch");
        // The batches that were in flight together fail together, and earn one delay.
        if partition.not_before.is_none_or(|at| at <= now) {
            let backoff = match error.code() {
                Some(ErrorCode::CONCURRENT_TRANSACTIONS) => &mut partition.brief,
                _ => &mut partition.backoff,
            };
            partition.not_before = Some(now + backoff.next_delay());
        }
        partition.note_failure(error);
    }
}
