//! The one ordered queue that all of a member's offset commits go through.
//!
//! One request is out at a time and a commit is retried until it is settled, so an old one can
//! never overtake a newer one. Each attempt takes the member's current generation, but only for
//! partitions still in the tenure that the commit was made in. No answer here changes the
//! membership: that is for heartbeats to find out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use tokio::sync::oneshot;

use super::finished::Finished;
use super::tenure::Tenure;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::types::{Checkpoint, GroupMembership, TopicPartition};
use crate::protocol::wire::{offset_commit, text};

/// The broker writes a commit as one record batch, and fails the whole of one near 1 MB.
const MAX_REQUEST_BYTES: usize = 512 << 10;
/// What the broker stores for a partition besides names and metadata, generously.
const ENTRY_BYTES: usize = 64;

pub(crate) type Offsets = Vec<(Arc<Tenure>, Checkpoint)>;
pub(crate) type CommitOutcome = oneshot::Receiver<Result<()>>;

#[derive(Default)]
pub(crate) struct CommitQueue {
    queue: VecDeque<Commit>,
    /// How many of the first commit's offsets are in the request that is out.
    sent: Option<usize>,
}

struct Commit {
    /// Those not settled yet.
    offsets: Offsets,
    deadline: Instant,
    /// The first refusal that is final.
    failure: Option<Error>,
    /// Why the last attempt has to be repeated.
    setback: Option<Error>,
    outcome: oneshot::Sender<Result<()>>,
}

/// What to commit for `tenures`: if `progress`, what is processed and not known to be committed; and
/// if `renewals`, the other offsets that are due to be renewed.
pub(crate) fn due<'a>(
    tenures: impl IntoIterator<Item = &'a Arc<Tenure>>,
    progress: bool,
    renewals: bool,
) -> Offsets {
    let offsets = tenures.into_iter().filter_map(|tenure| {
        let uncommitted = progress.then(|| tenure.uncommitted()).flatten();
        let checkpoint = uncommitted.or_else(|| renewals.then(|| tenure.renewal())?)?;
        Some((tenure.clone(), checkpoint))
    });
    offsets.collect()
}

pub(crate) fn not_assigned(partition: &TopicPartition) -> Error {
    let message = format!("partition {partition} is not assigned to this member");
    Error::new(ErrorKind::NotAssigned, message).at(partition)
}

impl CommitQueue {
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn push(&mut self, mut offsets: Offsets, deadline: Instant) -> CommitOutcome {
        offsets.sort_by(|a, b| a.0.partition().cmp(b.0.partition()));
        offsets
            .iter()
            .for_each(|(tenure, checkpoint)| tenure.set_submitted(checkpoint));
        let (outcome, receiver) = oneshot::channel();
        self.queue.push_back(Commit {
            offsets,
            deadline,
            failure: None,
            setback: None,
            outcome,
        });
        receiver
    }

    pub fn poll_request(
        &mut self,
        now: Instant,
        member: Option<&GroupMembership>,
    ) -> Option<OffsetCommitRequest> {
        while self.sent.is_none() {
            let commit = self.queue.front_mut()?;
            commit.drop_the_hopeless(now);
            if !commit.offsets.is_empty() {
                let (request, count) = commit.request(member?);
                self.sent = Some(count);
                return Some(request);
            }
            let commit = self.queue.pop_front()?;
            // Nobody may be waiting any more.
            let _ = commit.outcome.send(commit.failure.map_or(Ok(()), Err));
        }
        None
    }

    /// An error means that the next request is a retry, to be sent after a pause.
    pub fn handle_reply(&mut self, reply: Result<OffsetCommitResponse>) -> Result<()> {
        let (Some(count), Some(commit)) = (self.sent.take(), self.queue.front_mut()) else {
            return Ok(());
        };
        let codes = reply.as_ref().map(|reply| {
            let topics = reply.topics.iter();
            let codes = topics.flat_map(|t| {
                t.partitions
                    .iter()
                    .map(|p| ((t.name.as_str(), p.partition_index), p.error_code))
            });
            codes.collect::<HashMap<_, _>>()
        });
        commit.setback = None;
        let unsent = commit.offsets.split_off(count);
        for (tenure, checkpoint) in std::mem::take(&mut commit.offsets) {
            let partition = tenure.partition();
            let result = codes
                .as_ref()
                .map_err(|error| Error::clone(error))
                .and_then(|codes| {
                    let code = codes.get(&(partition.topic(), partition.partition()));
                    let code = code.copied().unwrap_or(ErrorCode::REQUEST_TIMED_OUT.get());
                    Error::check(code, format_args!("commit the offset of {partition}"))
                        .map_err(|e| e.at(partition))
                });
            match result {
                Ok(()) => tenure.set_committed(checkpoint),
                // The offset matters more than the repeats that the list would save.
                Err(error)
                    if error.code() == Some(ErrorCode::OFFSET_METADATA_TOO_LARGE)
                        && Finished::is_list(checkpoint.metadata()) =>
                {
                    if tenure.make_terse() {
                        tracing::warn!(
                            %partition,
                            "the broker has no room to note which records beyond the committed offset are \
                             finished, so the next owner repeats them; raise its offset.metadata.max.bytes to 4096"
                        );
                    }
                    commit.offsets.push((tenure, checkpoint.with_metadata("")));
                }
                Err(error) if is_worth_retrying(&error) || is_self_fenced(&error, &tenure) => {
                    commit.setback = Some(error);
                    commit.offsets.push((tenure, checkpoint));
                }
                Err(error) => {
                    commit
                        .failure
                        .take_if(|earlier| is_for_deleted_topic(earlier));
                    commit.failure.get_or_insert(error);
                }
            }
        }
        commit.offsets.extend(unsent);
        commit.setback.clone().map_or(Ok(()), Err)
    }
}

/// Such an offset has nothing left to belong to, and the topic's loss is reported once by itself. So
/// this is the mildest failure, and none at all for a commit that the application did not ask for.
pub(super) fn is_for_deleted_topic(error: &Error) -> bool {
    error.kind() == ErrorKind::UnknownTopic
}

/// A static member that has lost its place joins under a new id, which fences a commit still on its way
/// under the old one. If a rival holds the instance id, the join or a heartbeat says so.
fn is_self_fenced(error: &Error, tenure: &Tenure) -> bool {
    let is_fence = |error: &Error| error.kind() == ErrorKind::Fenced;
    is_fence(error) && tenure.loss().is_some_and(|loss| !is_fence(&loss))
}

fn is_worth_retrying(error: &Error) -> bool {
    match error.code() {
        Some(
            ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::UNKNOWN_MEMBER_ID
            // The group has gone, and its member with it. The next heartbeat hears so too.
            | ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::STALE_MEMBER_EPOCH
            | ErrorCode::FENCED_MEMBER_EPOCH,
        ) => true,
        // A deleted topic would hold up every other commit, and must not inherit this offset.
        Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID) => false,
        _ => error.is_retriable(),
    }
}

impl Commit {
    fn drop_the_hopeless(&mut self, now: Instant) {
        let attempted = self.setback.is_some();
        for (tenure, _) in self.offsets.extract_if(.., |(tenure, _)| !tenure.is_live()) {
            let partition = tenure.partition();
            let gone = || not_assigned(partition).context("could not commit");
            let mut error = match tenure.loss() {
                // Closing waits for commits, so the cause is whatever held this one up.
                Some(loss) if loss.kind() == ErrorKind::Closed => {
                    let message = format!(
                        "the offset of {partition} was still not committed when the member closed"
                    );
                    Error::new(ErrorKind::NotAssigned, message).at(partition)
                }
                Some(loss) => gone().advise(format_args!("it was lost because {loss}")),
                None => gone(),
            };
            if let Some(setback) = &self.setback {
                error = error.advise(format_args!("the last failure was: {setback}"));
            }
            self.failure.get_or_insert(error.maybe_written(attempted));
        }
        if self.deadline <= now && !self.offsets.is_empty() {
            self.offsets.clear();
            let error = Error::new(ErrorKind::Timeout, "an offset commit timed out");
            self.failure.get_or_insert(match &self.setback {
                Some(setback) => error.advise(setback).maybe_written(true),
                None => error,
            });
        }
    }

    /// A request for as many of the offsets as fit, and their number.
    fn request(&self, member: &GroupMembership) -> (OffsetCommitRequest, usize) {
        let mut bytes = 0;
        let stamped = self.offsets.iter().map(|(t, at)| (t, t.stamped(at)));
        let fitting = stamped.take_while(|(tenure, checkpoint)| {
            let fits = bytes < MAX_REQUEST_BYTES;
            bytes += ENTRY_BYTES
                + member.group_id.len()
                + tenure.partition().topic().len()
                + checkpoint.metadata().len();
            fits
        });
        let fitting: Vec<_> = fitting.collect();
        let offsets = fitting.iter().map(|(tenure, at)| (tenure.partition(), at));
        let request = offset_commit(&member.group_id, offsets)
            .with_generation_id_or_member_epoch(member.generation)
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text));
        (request, fitting.len())
    }
}
