//! A transactional id's dealings with its coordinator and with groups, one errand at a time.

mod arrears;
mod call;
mod footprint;
mod inheritance;
mod markers;
mod quiet;
mod serve;
mod takeover;
mod two_phase;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, GroupId,
    InitProducerIdRequest, InitProducerIdResponse, ProduceRequest, TransactionalId,
    TxnOffsetCommitRequest,
};

use self::arrears::Arrears;
use self::call::CoordinatorCall;
use self::inheritance::Cleared;
pub(crate) use self::inheritance::end_hanging;
pub(crate) use self::markers::may_skip_markers;
pub(crate) use self::takeover::{fence, inherit};
pub(super) use self::two_phase::IdPool;
use super::errand::{Enrolment, TxnOffsets};
use super::legacy::Legacies;
use super::sequence::ProducerEpoch;
use super::verdict;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::types::{Checkpoint, GroupMembership, TopicPartition};
use crate::client::Client;
use crate::client::backoff::Backoff;
use crate::client::cluster::Coordinator;
use crate::client::net::Connection;
use crate::config::ClientSettings;
use crate::protocol::wire;

const INITIALISE: &str = "initialise transactions";
/// A commit of about 1 MB fails as a whole, so offsets go in requests of about this size.
const OFFSET_REQUEST_BYTES: usize = 512 << 10;

/// For waiting out the previous transaction's markers, which takes a few milliseconds.
pub(super) fn brief_backoff(settings: &ClientSettings) -> Backoff {
    let mut settings = settings.clone();
    settings.retry_backoff = settings.retry_backoff.min(Duration::from_millis(2));
    Backoff::new(&settings)
}

pub(super) struct TxnSession {
    client: Client,
    id: TransactionalId,
    timeout: Duration,
    api_timeout: Duration,
    missing_topic_timeout: Duration,
    brief: Backoff,
    coordinator: Coordinator,
    groups: HashMap<String, Coordinator>,
    current: Option<Enrolment>,
    /// The epoch must be bumped before it is used again: a stale EndTxn may still be on its way,
    /// or sequences have gaps.
    tainted: bool,
    /// The sender wants a new epoch, so that it can forget its sequences.
    renew: bool,
    /// The coordinator may know of the present transaction.
    started: bool,
    /// An EndTxn for the present transaction went without a definite answer. True for a commit.
    end_in_doubt: Option<bool>,
    /// Where a sink's session gets the id of each transaction.
    pool: Option<Arc<IdPool>>,
    arrears: Arrears,
    /// What the id's earlier holders left.
    legacies: Legacies,
    cleared: Cleared,
    /// That markers cannot be confirmed.
    has_warned: bool,
}

impl TxnSession {
    pub fn new(client: &Client, id: &str, timeout: Duration) -> Self {
        Self {
            client: client.clone(),
            id: TransactionalId(wire::text(id)),
            timeout,
            api_timeout: client.settings().client.api_timeout,
            missing_topic_timeout: client.settings().client.missing_topic_timeout,
            brief: brief_backoff(&client.settings().client),
            coordinator: Coordinator::for_transaction(client.cluster(), id),
            groups: HashMap::new(),
            current: None,
            tainted: false,
            renew: false,
            started: false,
            end_in_doubt: None,
            pool: None,
            arrears: Arrears::default(),
            legacies: Legacies::default(),
            cleared: Cleared::default(),
            has_warned: false,
        }
    }

    /// A caller who is willing to wait past the API timeout is not let down by it.
    pub fn trying_for_at_least(mut self, time: Duration) -> Self {
        self.api_timeout = self.api_timeout.max(time);
        self
    }

    /// With `previous`, only that producer's epoch is bumped, and one that was fenced stays fenced.
    async fn initialise(&mut self, previous: Option<ProducerEpoch>) -> Result<Enrolment> {
        self.initialise_unless(previous, ErrorCode::NONE).await
    }

    /// Fails at once with the code `unless`, which would otherwise be waited out.
    async fn initialise_unless(
        &mut self,
        previous: Option<ProducerEpoch>,
        unless: ErrorCode,
    ) -> Result<Enrolment> {
        self.note_outcome().await?;
        let (mut epoch_per_transaction, mut may_skip) = (false, false);
        let build = |version, connection: &Connection| {
            epoch_per_transaction = has_epoch_per_transaction(connection);
            may_skip = may_skip_markers(connection);
            let request = InitProducerIdRequest::default()
                .with_transactional_id(Some(self.id.clone()))
                .with_transaction_timeout_ms(wire::millis(self.timeout));
            match previous.filter(|_| version >= 3) {
                Some(old) => request
                    .with_producer_id(old.id.into())
                    .with_producer_epoch(old.epoch),
                None => request,
            }
        };
        let code = |reply: &InitProducerIdResponse| match ErrorCode::new(reply.error_code) {
            code if code == unless => ErrorCode::NONE.get(),
            code => code.get(),
        };
        let reply = self.call(INITIALISE, i16::MAX).run(build, code).await?;
        Error::check(reply.error_code, INITIALISE)?;
        let identity = ProducerEpoch {
            id: reply.producer_id.0,
            epoch: reply.producer_epoch,
        };
        (self.tainted, self.started, self.end_in_doubt) = (false, false, None);
        self.arrears.ended(false, may_skip, Instant::now());
        Ok(*self.current.insert(Enrolment {
            identity,
            epoch_per_transaction,
        }))
    }

    /// What to write the present transaction under.
    async fn join(&mut self) -> Result<Enrolment> {
        if let Some(pool) = self.pool.clone().filter(|_| !self.started) {
            self.claim(&pool).await?;
        }
        self.confirm_markers().await?;
        let enrolment = match self.current {
            Some(current) if !self.tainted => current,
            current => self.initialise(current.map(|old| old.identity)).await?,
        };
        self.started = true;
        Ok(enrolment)
    }

    async fn enrol(&mut self, partitions: &[TopicPartition]) -> Result<Enrolment> {
        let enrolment = self.join().await?;
        if !enrolment.epoch_per_transaction {
            self.add_partitions(enrolment, partitions).await?;
        }
        Ok(enrolment)
    }

    async fn add_partitions(
        &self,
        enrolment: Enrolment,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        let mut sorted: Vec<_> = partitions
            .iter()
            .map(|p| (p.topic(), p.partition()))
            .collect();
        sorted.sort_unstable();
        let topics = wire::by_topic(sorted);
        let names: Vec<_> = topics.iter().map(|(name, _)| *name).collect();
        let action = format!(
            "add partitions of `{}` to the transaction",
            names.join("`, `")
        );
        let topics = topics.into_iter().map(|(name, numbers)| {
            AddPartitionsToTxnTopic::default()
                .with_name(wire::topic_name(name))
                .with_partitions(numbers)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(enrolment.identity.id.into())
            .with_v3_and_below_producer_epoch(enrolment.identity.epoch)
            .with_v3_and_below_topics(topics.collect());
        let mut call = self.call(&action, i16::MAX);
        call.run(
            |_, _| request.clone(),
            |reply| {
                let topics = reply.results_by_topic_v3_and_below.iter();
                worst(
                    topics
                        .flat_map(|t| &t.results_by_partition)
                        .map(|p| p.partition_error_code),
                )
            },
        )
        .await
        .map(drop)
    }

    async fn add_group(&self, enrolment: Enrolment, group: &str) -> Result<()> {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(enrolment.identity.id.into())
            .with_producer_epoch(enrolment.identity.epoch)
            .with_group_id(GroupId(wire::text(group)));
        let action = format!("add group `{group}` to the transaction");
        let mut call = self.call(&action, i16::MAX);
        call.run(|_, _| request.clone(), |reply| reply.error_code)
            .await
            .map(drop)
    }

    async fn send_offsets(
        &mut self,
        member: &GroupMembership,
        mut offsets: TxnOffsets,
    ) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        self.clear_group(&member.group_id).await?;
        let enrolment = self.join().await?;
        let (ProducerEpoch { id, epoch }, group) = (enrolment.identity, &member.group_id);
        if !enrolment.epoch_per_transaction {
            self.add_group(enrolment, group).await?;
        }
        let coordinator = (self.groups.entry(group.clone()))
            .or_insert_with(|| Coordinator::for_group(self.client.cluster(), group))
            .clone();
        offsets.sort_by(|a, b| a.0.cmp(&b.0));
        self.arrears.present.note_offsets(group, &offsets);
        let size = |(partition, checkpoint): &(TopicPartition, Checkpoint)| {
            128 + group.len() + partition.topic().len() + checkpoint.metadata().len()
        };
        let largest = offsets.iter().map(size).max().unwrap_or(1);
        for offsets in offsets.chunks((OFFSET_REQUEST_BYTES / largest).max(1)) {
            let build = |version, _: &Connection| {
                wire::txn_offset_commit(member, offsets, version)
                    .with_transactional_id(self.id.clone())
                    .with_producer_id(id.into())
                    .with_producer_epoch(epoch)
            };
            let mut call = self.call("commit offsets in a transaction", enrolment.version_cap(5));
            (call.coordinator, call.may_fence) = (&coordinator, false);
            call.run(build, |reply| {
                worst(
                    reply
                        .topics
                        .iter()
                        .flat_map(|t| &t.partitions)
                        .map(|p| p.error_code),
                )
            })
            .await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.end(true).await.map_err(|error| {
            if self.end_in_doubt.is_none() {
                return error.maybe_written(false);
            }
            // A refusal now says nothing about the attempt that went unanswered.
            let error = if error.is_retriable() {
                error
            } else {
                error.fatal()
            };
            error
                .context("the transaction may or may not be committed")
                .maybe_written(true)
        })
    }

    async fn abort(&mut self) -> Result<()> {
        let result = match self.end(false).await {
            // The coordinator has lost track of the transaction. A bump aborts whatever is left.
            Err(error) if !error.is_fatal() && !error.is_retriable() => self
                .initialise(self.current.map(|old| old.identity))
                .await
                .map(drop),
            result => result,
        };
        result.map_err(|error| error.maybe_written(false))
    }

    /// Ends the present transaction.
    async fn end(&mut self, commit: bool) -> Result<()> {
        let Some(current) = self.current.filter(|_| self.started) else {
            return Ok(());
        };
        let mut in_doubt = self.end_in_doubt.is_some();
        let ended = self.send_end(current, commit, &mut in_doubt).await;
        self.started = ended.is_err();
        self.end_in_doubt = (in_doubt && self.started).then_some(commit);
        ended
    }

    /// Ends the present transaction or a repeat. `in_doubt` is whether any attempt at that went
    /// without a definite answer.
    async fn send_end(
        &mut self,
        current: Enrolment,
        commit: bool,
        in_doubt: &mut bool,
    ) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(current.identity.id.into())
            .with_producer_epoch(current.identity.epoch)
            .with_committed(commit);
        let action = if commit {
            "commit the transaction"
        } else {
            "abort the transaction"
        };
        let mut may_skip = false;
        let build = |_, connection: &Connection| {
            may_skip = may_skip_markers(connection);
            request.clone()
        };
        let mut call = self.call(action, current.version_cap(5));
        let reply = call.run(build, |reply| reply.error_code).await;
        *in_doubt |= call.in_doubt;
        let reply = reply?;
        self.arrears.ended(commit, may_skip, Instant::now());
        if current.epoch_per_transaction && reply.producer_id.0 >= 0 {
            let identity = ProducerEpoch {
                id: reply.producer_id.0,
                epoch: reply.producer_epoch,
            };
            self.current = Some(Enrolment {
                identity,
                ..current
            });
        } else {
            self.tainted |= std::mem::take(&mut self.renew) || *in_doubt || !commit;
        }
        Ok(())
    }

    fn call<'a>(&'a self, action: &'a str, version_cap: i16) -> CoordinatorCall<'a> {
        CoordinatorCall {
            session: self,
            coordinator: &self.coordinator,
            action,
            version_cap,
            may_fence: true,
            in_doubt: false,
        }
    }
}

/// API versions alone do not tell, and a proxy may offer less than the cluster has.
fn has_epoch_per_transaction(connection: &Connection) -> bool {
    connection.feature("transaction.version") >= 2
        && connection.version::<EndTxnRequest>().is_ok_and(|v| v >= 5)
        && connection
            .version::<TxnOffsetCommitRequest>()
            .is_ok_and(|v| v >= 5)
        && connection
            .version::<ProduceRequest>()
            .is_ok_and(|v| v >= 12)
}

/// Among a reply's per-partition codes, the one that decides.
fn worst(codes: impl Iterator<Item = i16>) -> i16 {
    let gravity = |code: &i16| match ErrorCode::new(*code) {
        ErrorCode::NONE => 0,
        ErrorCode::OPERATION_NOT_ATTEMPTED => 1,
        code => 2 + verdict::coordinator(code) as u8,
    };
    codes.max_by_key(gravity).unwrap_or(0)
}
