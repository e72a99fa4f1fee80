//! A fetch loop whose partitions come from a group. The layers above build on this.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::Notify;

use crate::actors::fetch::{Assignment, Event, Hold, ResetCause};
use crate::actors::group::{
    Ack, Member, Notice, Offsets, Tenure, Tenures, not_assigned, uncommitted,
};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, GroupMembership, OffsetReset, Start, Stop, TopicPartition};
use crate::client::cluster::{Cluster, Committed, CommittedQuery, Coordinator};
use crate::protocol::record::Batch;
use crate::read::align::TimedReader;

/// The pause before asking again for committed offsets that were refused.
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

pub(crate) struct GroupReader {
    /// For holds, seeks and status. Partitions are added and removed only here.
    pub reader: TimedReader,
    /// Where a partition ends, unless `stops` says otherwise.
    pub stop: Stop,
    /// Read when a partition is assigned.
    pub stops: HashMap<TopicPartition, Stop>,
    pub(super) explicit_marks: bool,
    pub(super) gained: Option<Arc<Notify>>,
    member: Member,
    store: OffsetStore,
    /// What the application has been told is its own.
    owned: HashMap<TopicPartition, Owned>,
    /// Gained, and announced once their committed offsets are in.
    arriving: Option<(Tenures, Task<Result<Committed>>)>,
    /// `Finished` was kept back for partitions that were arriving, and that may never come.
    finish_owed: bool,
    /// Announced as revoking, and yielded by the next poll.
    leaving: Tenures,
    /// The batch that the application has now.
    delivered: Option<(Arc<Tenure>, Checkpoint)>,
    errors: VecDeque<Error>,
    last_loss: Option<Error>,
}

struct Owned {
    tenure: Arc<Tenure>,
    /// The first position in this tenure. A rewind with nothing committed comes back here, since
    /// looking up "latest" again would skip records.
    origin: Option<i64>,
}

/// Reads a group's committed offsets.
#[derive(Clone)]
struct OffsetStore {
    cluster: Cluster,
    coordinator: Coordinator,
    group_id: Arc<str>,
}

impl OffsetStore {
    /// Waits out outages and pending transactions, however long they take. It asks as an outsider,
    /// so a member epoch that moves on meanwhile cannot fail it.
    async fn fetch(self, partitions: Vec<TopicPartition>) -> Result<Committed> {
        let query = CommittedQuery {
            group_id: &self.group_id,
            partitions: Some(&partitions),
            require_stable: true,
        };
        while !partitions.is_empty() {
            match self
                .cluster
                .retry("read committed offsets", || query.ask(&self.coordinator))
                .await
            {
                Err(error) if error.is_retriable() => tracing::warn!(%error, "still trying"),
                result => return result,
            }
        }
        Ok(Committed::new())
    }
}

impl GroupReader {
    pub(super) fn new(reader: TimedReader, member: Member, group_id: &str) -> Self {
        let cluster = reader.client().cluster().clone();
        let coordinator = Coordinator::for_group(&cluster, group_id);
        Self {
            reader,
            stop: Stop::Never,
            stops: HashMap::new(),
            explicit_marks: false,
            gained: None,
            member,
            store: OffsetStore {
                cluster,
                coordinator,
                group_id: group_id.into(),
            },
            owned: HashMap::new(),
            arriving: None,
            finish_owed: false,
            leaving: Tenures::new(),
            delivered: None,
            errors: VecDeque::new(),
            last_loss: None,
        }
    }

    /// Counts the last batch as processed and releases what was announced as revoking, then gives
    /// the next event. Nothing is fetched for newly assigned partitions until the call after
    /// `Assigned`, so they can be held or moved first.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        self.promote();
        for tenure in std::mem::take(&mut self.leaving) {
            self.forget(tenure.partition());
            tenure.yield_up();
        }
        loop {
            if let Some(error) = self
                .errors
                .pop_front_if(|error| !error.is_fatal())
                .or_else(|| self.errors.front().cloned())
            {
                return Poll::Ready(Err(error));
            }
            if let Some(notice) = self.member.poll_notice() {
                match self.handle_notice(notice) {
                    Some(event) => return Poll::Ready(Ok(event)),
                    None => continue,
                }
            }
            if let Poll::Ready(event) = self.poll_arrival(cx) {
                return Poll::Ready(event);
            }
            if self.arriving.is_none()
                && std::mem::take(&mut self.finish_owed)
                && self.reader.is_finished()
            {
                return Poll::Ready(Ok(Event::Finished));
            }
            match self.reader.poll_event(cx) {
                Poll::Ready(Ok(Event::Finished)) if self.arriving.is_some() => {
                    self.finish_owed = true
                }
                Poll::Ready(event) => {
                    return Poll::Ready(event.inspect(|event| self.observe(event)));
                }
                Poll::Pending if self.member.register(cx.waker()) => return Poll::Pending,
                Poll::Pending => {}
            }
        }
    }

    /// Counts the last batch as processed, unless marks are explicit.
    pub fn promote(&mut self) {
        if let Some((tenure, checkpoint)) = self.delivered.take().filter(|_| !self.explicit_marks) {
            tenure.mark(checkpoint);
        }
    }

    /// In order. Includes those announced as revoking, until the next poll.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let mut partitions: Vec<_> = self.owned.keys().cloned().collect();
        partitions.sort();
        partitions
    }

    /// What the group had when the partition was assigned or rewound, or this member's last commit since.
    pub fn committed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.owned.get(partition)?.tenure.committed()
    }

    /// What a commit would send now.
    pub fn processed(&self, partition: &TopicPartition) -> Option<Checkpoint> {
        self.owned.get(partition)?.tenure.processed()
    }

    /// Sets what the next commit sends, in place of the last batch's end.
    pub fn mark(&mut self, partition: &TopicPartition, checkpoint: Checkpoint) -> Result<()> {
        if checkpoint.offset() < 0 {
            return Err(
                Error::usage(format!("cannot commit a negative offset for {partition}"))
                    .at(partition),
            );
        }
        self.tenure(partition)?.mark(checkpoint);
        self.delivered
            .take_if(|(tenure, _)| tenure.partition() == partition);
        Ok(())
    }

    pub fn track(&mut self, batch: &Batch) -> Result<Vec<Ack>> {
        let is_last = |(tenure, end): &mut (Arc<Tenure>, Checkpoint)| {
            tenure.partition() == batch.partition() && end.offset() == batch.next_offset()
        };
        let (tenure, end) = self.delivered.take_if(is_last).ok_or_else(|| {
            Error::usage(
                "only the batch from the last poll can be tracked, once, before any commit or mark",
            )
        })?;
        let acks = tenure.track(
            batch.iter().map(|record| record.offset()),
            batch.leader_epoch(),
        );
        tenure.mark(end);
        Ok(acks)
    }

    /// The last batch no longer counts as processed, so that seeking back to retry it is safe.
    pub fn seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        let tenure = self.tenure(partition)?.clone();
        self.delivered
            .take_if(|(tenure, _)| tenure.partition() == partition);
        if let (Start::Offset(offset @ 0..), false) = (to, self.explicit_marks) {
            tenure.mark(Checkpoint::new(offset));
        }
        // One that had nowhere to start is not in the reader yet.
        if self.reader.seek(partition, to).is_err() {
            self.reader.assign(
                partition.clone(),
                Assignment::new(to, self.stop_of(partition)),
            );
        }
        Ok(())
    }

    /// Queues a commit of what is processed in the partitions that `wanted` picks.
    pub fn commit(
        &self,
        wanted: &dyn Fn(&TopicPartition) -> bool,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        self.member.commit(
            self.tenures()
                .filter(|t| wanted(t.partition()))
                .cloned()
                .collect(),
        )
    }

    /// What is processed and not known to be committed; with `all`, everything that is processed.
    pub fn offsets(&self, all: bool) -> Offsets {
        match all {
            true => self
                .tenures()
                .filter_map(|t| Some((t.clone(), t.processed()?)))
                .collect(),
            false => uncommitted(self.tenures()),
        }
    }

    /// The standing under which offsets may be committed. It is an error if any partition that the
    /// application believes it has is gone, since the member may have joined again meanwhile.
    pub fn membership(&self) -> Result<Option<GroupMembership>> {
        let membership = self.member.membership();
        match self.tenures().find(|tenure| !tenure.is_live()) {
            Some(lost) => Err(not_assigned(lost.partition())),
            None => Ok(membership),
        }
    }

    /// Reads what is committed for the partitions held, for [`rewind_to`](Self::rewind_to).
    pub fn fetch_committed(&self) -> impl Future<Output = Result<Committed>> + Send + use<> {
        let live = self.tenures().filter(|tenure| tenure.is_live());
        self.store
            .clone()
            .fetch(live.map(|tenure| tenure.partition().clone()).collect())
    }

    /// Forgets all marks and reads again from `committed`. Holds and stops stay; watermarks start over.
    pub fn rewind_to(&mut self, committed: Committed) {
        self.reader.rewind_watermark();
        self.delivered = None;
        for (partition, committed) in committed {
            let Some(owned) = self.owned.get(&partition) else {
                continue;
            };
            owned.tenure.restart(committed.clone());
            if let Some(start) = committed.or(owned.origin.map(Checkpoint::new)) {
                let _ = self.reader.seek_checkpoint(&partition, &start);
                owned.tenure.mark(start);
            }
        }
    }

    /// Gives up every partition without a commit, which comes out as `Lost`, and joins again.
    pub fn rejoin(&self, why: Error) {
        self.member.rejoin(why);
    }

    pub fn last_loss(&self) -> Option<&Error> {
        self.last_loss.as_ref()
    }

    pub async fn close(mut self, timeout: Duration) -> Result<()> {
        self.promote();
        let (left, ()) = tokio::join!(self.member.close(timeout), self.reader.stop());
        left
    }

    fn tenures(&self) -> impl Iterator<Item = &Arc<Tenure>> {
        self.owned.values().map(|owned| &owned.tenure)
    }

    fn tenure(&self, partition: &TopicPartition) -> Result<&Arc<Tenure>> {
        let tenure = self.owned.get(partition).map(|owned| &owned.tenure);
        tenure.ok_or_else(|| not_assigned(partition))
    }

    fn stop_of(&self, partition: &TopicPartition) -> Stop {
        self.stops.get(partition).copied().unwrap_or(self.stop)
    }

    fn observe(&mut self, event: &Event) {
        let (partition, from) = match event {
            Event::Records(batch) => (batch.partition(), batch.first_offset()),
            Event::Progress {
                partition,
                position,
            }
            | Event::Reset {
                partition,
                position,
                ..
            } => (partition, *position),
            _ => return,
        };
        let Some(Owned { tenure, origin }) = self.owned.get_mut(partition) else {
            return;
        };
        if let Event::Reset {
            cause: ResetCause::Recreated,
            ..
        } = event
        {
            tenure.restart(None);
            *origin = None;
        }
        // The start is committed too, or the next owner would look up a later "latest".
        if origin.is_none() {
            *origin = Some(from);
            if tenure.processed().is_none() {
                tenure.mark(Checkpoint::new(from));
            }
        }
        if let Event::Records(batch) = event {
            self.delivered = Some((tenure.clone(), batch.checkpoint()));
        } else if !self.explicit_marks {
            let epoch = self
                .reader
                .status(partition)
                .and_then(|status| status.leader_epoch);
            tenure.mark(Checkpoint::new(from).with_leader_epoch(epoch));
        }
    }

    fn handle_notice(&mut self, notice: Notice) -> Option<Event> {
        match notice {
            Notice::Gained(mut tenures) => {
                self.gained.iter().for_each(|gained| gained.notify_one());
                tenures.extend(
                    self.arriving
                        .take()
                        .into_iter()
                        .flat_map(|(earlier, _)| earlier),
                );
                self.look_up(tenures, Duration::ZERO);
                None
            }
            Notice::Revoking(tenures) => {
                let unannounced: Tenures;
                (self.leaving, unannounced) = tenures
                    .into_iter()
                    .partition(|t| self.owned.contains_key(t.partition()));
                unannounced.iter().for_each(|tenure| tenure.yield_up());
                let partitions: Vec<_> =
                    self.leaving.iter().map(|t| t.partition().clone()).collect();
                for partition in &partitions {
                    self.reader.hold(partition, Hold::Revoke, true);
                }
                (!partitions.is_empty()).then_some(Event::Revoking(partitions))
            }
            Notice::Lost(why) => {
                let partitions = self.assignment();
                if !partitions.is_empty() {
                    tracing::warn!(group = &*self.store.group_id, %why, ?partitions, "partitions were lost");
                }
                partitions
                    .iter()
                    .for_each(|partition| self.forget(partition));
                (self.arriving, self.last_loss) = (None, Some(why));
                (!partitions.is_empty()).then_some(Event::Lost(partitions))
            }
            Notice::Failed(error) => {
                self.errors.push_back(error);
                None
            }
        }
    }

    fn look_up(&mut self, tenures: Tenures, pause: Duration) {
        let partitions = tenures
            .iter()
            .map(|tenure| tenure.partition().clone())
            .collect();
        let (runtime, store) = (self.reader.client().runtime(), self.store.clone());
        let task = runtime.spawn(async move {
            tokio::time::sleep(pause).await;
            store.fetch(partitions).await
        });
        self.arriving = Some((tenures, task));
    }

    fn poll_arrival(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        let Some((mut tenures, mut task)) = self.arriving.take() else {
            return Poll::Pending;
        };
        let Poll::Ready(found) = Pin::new(&mut task).poll(cx) else {
            self.arriving = Some((tenures, task));
            return Poll::Pending;
        };
        tenures.retain(|tenure| !tenure.is_yielded());
        match found.flatten() {
            Ok(mut committed) => {
                let mut partitions: Vec<_> =
                    tenures.iter().map(|t| t.partition().clone()).collect();
                partitions.sort();
                for tenure in tenures {
                    let committed = committed.remove(tenure.partition()).flatten();
                    self.start(tenure, committed);
                }
                self.reader.settle();
                Poll::Ready(Ok(Event::Assigned(partitions)))
            }
            Err(error) => {
                self.look_up(tenures, AFTER_REFUSAL);
                Poll::Ready(Err(error))
            }
        }
    }

    fn start(&mut self, tenure: Arc<Tenure>, committed: Option<Checkpoint>) {
        let partition = tenure.partition().clone();
        let stop = self.stop_of(&partition);
        let assignment = match (&committed, self.reader.settings().offset_reset) {
            (Some(checkpoint), _) => Some(Assignment::resume(checkpoint, stop)),
            // All that is in a partition added since we began is news to the group.
            (None, _) if self.member.is_late(&partition) => {
                Some(Assignment::new(Start::Earliest, stop))
            }
            (None, OffsetReset::Earliest) => Some(Assignment::new(Start::Earliest, stop)),
            (None, OffsetReset::Latest) => Some(Assignment::new(Start::Latest, stop)),
            (None, OffsetReset::Error) => None,
        };
        match assignment {
            Some(assignment) => self.reader.assign(partition.clone(), assignment),
            None => {
                let message = format!(
                    "group `{}` has no committed offset for {partition}; seek it, or set auto.offset.reset",
                    self.store.group_id
                );
                self.errors
                    .push_back(Error::new(ErrorKind::OffsetOutOfRange, message).at(&partition));
            }
        }
        let origin = committed.as_ref().map(Checkpoint::offset);
        tenure.restart(committed);
        self.owned.insert(partition, Owned { tenure, origin });
    }

    fn forget(&mut self, partition: &TopicPartition) {
        // If it comes back, it must not end at a later "latest".
        if let Some(stop) = self.reader.status(partition).and_then(|status| status.stop) {
            self.stops.insert(partition.clone(), Stop::Offset(stop));
        }
        self.reader.remove(partition);
        self.owned.remove(partition);
    }
}
