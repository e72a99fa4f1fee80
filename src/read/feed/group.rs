//! A feed whose partitions come from a group.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::Feed;
use super::origin::{Inquiry, Origin, remove_stamp};
use super::starts::{LookUp, Starts};
use crate::actors::fetch::{Assignment, Event, Hold};
use crate::actors::group::{Member, Notice, Pulse, Queued, Tenure, Tenures, Topics, not_assigned};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Task;
use crate::base::types::{Checkpoint, GroupMembership, OffsetReset, Start, Stop, TopicPartition};

/// The pause before asking again for committed offsets that were refused.
const AFTER_REFUSAL: Duration = Duration::from_secs(1);

/// What ties a feed to its group.
pub(crate) struct GroupLink {
    pub id: String,
    pub member: Member,
    pub look_up: LookUp,
    /// Where each partition ends.
    pub stop: Stop,
    /// The layer above puts renewals into its transactions.
    pub is_renewed_above: bool,
}

#[derive(Default)]
pub(super) struct Group {
    /// `None` outside a group.
    pub link: Option<GroupLink>,
    /// Stops that are numbers already, so that a partition that comes back does not end at a later "latest".
    stops: HashMap<TopicPartition, i64>,
    /// Gained, and announced once their committed offsets are in.
    arriving: Option<(Tenures, Task<Result<Starts>>)>,
    /// `Finished` was kept back for partitions that were arriving, and that may never come.
    finish_owed: bool,
    /// Announced as revoking, and yielded by the next poll.
    leaving: Tenures,
    /// Announced with nowhere to start. The application has until its next poll to seek them.
    unplaced: Vec<TopicPartition>,
    /// The subscription, once it has been changed. The group takes a while to follow.
    subscription: Option<Topics>,
    /// A renewal between the application's own transactions.
    renewing: Option<Queued>,
    errors: VecDeque<Error>,
    last_loss: Option<Error>,
}

impl Group {
    fn assignment(&self, partition: &TopicPartition, start: Start) -> Assignment {
        let stop = self.link.as_ref().map_or(Stop::Never, |link| link.stop);
        Assignment {
            stop: self
                .stops
                .get(partition)
                .map_or(stop, |at| Stop::Offset(*at)),
            ..Assignment::new(start, stop)
        }
    }
}

impl Feed {
    /// The id of the group that the partitions come from, if they do.
    pub fn group_id(&self) -> Option<&str> {
        Some(&self.link()?.id)
    }

    /// The partitions held, less those that have been announced as revoking.
    pub fn staying(&self) -> Vec<TopicPartition> {
        let leaving = HashSet::<_>::from_iter(partitions_of(&self.group.leaving));
        let mut partitions = self.progress.assignment();
        partitions.retain(|partition| !leaving.contains(partition));
        partitions
    }

    /// Ends these partitions there, whenever they are assigned.
    pub fn stop_at(&mut self, stops: impl IntoIterator<Item = (TopicPartition, i64)>) {
        self.group.stops.extend(stops);
    }

    /// Queues a commit of what is processed in the partitions that `wanted` picks.
    pub fn commit(
        &self,
        wanted: &dyn Fn(&TopicPartition) -> bool,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let tenures = self
            .progress
            .tenures()
            .filter(|t| wanted(t.partition()) && !self.is_deleted(t.partition()));
        let queued = self
            .link()
            .map(|link| link.member.commit(tenures.cloned().collect()));
        async move {
            let no_group =
                "a reader with no `group` has nowhere to commit; store its checkpoints yourself";
            queued.ok_or_else(|| Error::usage(no_group))?.await
        }
    }

    /// The standing under which offsets may be committed. It is an error if any partition that the
    /// application believes it has is gone, since the member may have joined again meanwhile.
    pub fn membership(&self) -> Result<Option<GroupMembership>> {
        let membership = self.link().and_then(|link| link.member.membership());
        match self.progress.tenures().find(|tenure| !tenure.is_live()) {
            Some(lost) => Err(not_assigned(lost.partition())),
            None => Ok(membership),
        }
    }

    /// Reads what is committed for the partitions held, for [`rewind_to`](Self::rewind_to).
    pub fn look_up_starts(&self) -> impl Future<Output = Result<Starts>> + Send + use<> {
        let live = self.progress.tenures().filter(|tenure| tenure.is_live());
        self.starts_of(live.map(|tenure| tenure.partition().clone()).collect())
    }

    /// Reads what is committed for any of the group's partitions.
    pub fn starts_of(
        &self,
        partitions: Vec<TopicPartition>,
    ) -> impl Future<Output = Result<Starts>> + Send + use<> {
        let lookup = self.link().map(|link| (link.look_up)(partitions));
        async move {
            match lookup {
                Some(lookup) => lookup.await,
                None => Ok(Starts::default()),
            }
        }
    }

    /// Forgets all marks and reads again from `starts`. Holds and stops stay; watermarks start over.
    pub fn rewind_to(&mut self, starts: Starts) {
        self.change_clock(|clock| clock.tracker.rewind());
        self.progress.forget_batch();
        for (partition, committed) in starts.committed {
            if let Some(start) = self.progress.rewind(&partition, committed)
                && self.reader.seek_checkpoint(&partition, &start).is_ok()
            {
                self.forget_watermark(&partition);
            }
        }
        starts
            .unsaved
            .iter()
            .for_each(|p| self.progress.set_unsaved(p));
    }

    /// Gives up every partition without a commit, which comes out as `Lost`, and joins again.
    pub fn rejoin(&self, why: Error) {
        self.link().inspect(|link| link.member.rejoin(why));
    }

    /// Replaces the subscription. Partitions that it does not cover deliver nothing more.
    pub fn subscribe(&mut self, topics: Topics) {
        for partition in self.staying() {
            self.hold(&partition, Hold::Revoke, !topics.covers(partition.topic()));
        }
        self.link()
            .inspect(|link| link.member.subscribe(topics.clone()));
        self.group.subscription = Some(topics);
    }

    /// From now on, no offset is renewed behind the back of the caller's transactions.
    pub fn commits_in_transactions(&self) {
        self.link()
            .inspect(|link| link.member.commits_in_transactions());
    }

    pub fn last_loss(&self) -> Option<&Error> {
        self.group.last_loss.as_ref()
    }

    pub fn pulse(&self) -> Option<Pulse> {
        Some(self.link()?.member.pulse())
    }

    fn link(&self) -> Option<&GroupLink> {
        self.group.link.as_ref()
    }

    /// A partition that had nowhere to start is not in the reader until it is first moved.
    pub(super) fn prepare_seek(&mut self, partition: &TopicPartition, to: Start) -> Result<()> {
        if self.link().is_none() {
            return Ok(());
        }
        let offset = if let Start::Offset(offset) = to {
            Some(offset)
        } else {
            None
        };
        self.progress.handle_seek(partition, offset)?;
        if self.status(partition).is_none() {
            self.assign(partition.clone(), self.group.assignment(partition, to));
        }
        Ok(())
    }

    /// Releases what was announced as revoking, then gives
    /// the next event. Nothing is fetched for newly assigned partitions until the call after
    /// `Assigned`, so they can be held or moved first.
    pub(super) fn poll_group(&mut self, read: bool, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        for partition in std::mem::take(&mut self.group.unplaced) {
            if self.status(&partition).is_none() {
                let message = format!(
                    "group `{}` has no committed offset for {partition}; seek it, or set auto.offset.reset",
                    self.group_id().unwrap_or_default()
                );
                let error = Error::new(ErrorKind::OffsetOutOfRange, message);
                self.group.errors.push_back(error.at(&partition));
            }
        }
        for tenure in std::mem::take(&mut self.group.leaving) {
            self.release(tenure.partition());
            tenure.yield_up();
        }
        loop {
            let passing = self.group.errors.pop_front_if(|error| !error.is_fatal());
            if let Some(error) = passing.or_else(|| self.group.errors.front().cloned()) {
                return Poll::Ready(Err(error));
            }
            let link = self.group.link.as_mut();
            if let Some(notice) = link.and_then(|link| link.member.poll_notice()) {
                match self.handle_notice(notice) {
                    Some(event) => return Poll::Ready(Ok(event)),
                    None => continue,
                }
            }
            if let Poll::Ready(event) = self.poll_arrival(cx) {
                return Poll::Ready(event);
            }
            if self.group.arriving.is_none()
                && std::mem::take(&mut self.group.finish_owed)
                && self.reader.is_finished()
            {
                return Poll::Ready(Ok(Event::Finished));
            }
            let event = match self.poll_renewal(cx).is_ready() && read {
                true => self.poll_reader(cx),
                false if self.wakeup_handle().take_or_register(cx) => {
                    Poll::Ready(Ok(Event::Wakeup))
                }
                false => Poll::Pending,
            };
            match event {
                Poll::Ready(Ok(Event::Finished)) if self.group.arriving.is_some() => {
                    self.group.finish_owed = true
                }
                Poll::Ready(Ok(event)) => {
                    let epoch = |p: &_| self.reader.status(p)?.leader_epoch;
                    self.progress.handle_event(&event, epoch);
                    return Poll::Ready(Ok(event));
                }
                // The member reports a deleted topic, once for all its partitions.
                Poll::Ready(Err(error))
                    if error.partition().is_some_and(|p| self.is_deleted(p)) => {}
                Poll::Ready(Err(error)) => return Poll::Ready(Err(error)),
                Poll::Pending
                    if self
                        .link()
                        .is_none_or(|link| link.member.register(cx.waker())) =>
                {
                    return Poll::Pending;
                }
                Poll::Pending => {}
            }
        }
    }

    /// For an application with transactions of its own, which a plain commit could overtake and undo.
    /// So only offsets that it is done with are renewed, and it gets no record meanwhile.
    fn poll_renewal(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(link) = self.link()
            && link.member.take_offsets_found()
            && !(link.is_renewed_above || link.member.renews_by_itself())
        {
            let mut settled = self.progress.take_settled(|p| self.status(p)?.position);
            settled.iter_mut().for_each(|(_, at)| remove_stamp(at));
            self.group.renewing = Some(link.member.queue(|| settled, AFTER_REFUSAL));
        }
        if let Some(renewing) = &mut self.group.renewing {
            // If it failed, the next round tries again.
            let _ = ready!(renewing.as_mut().poll(cx));
            self.group.renewing = None;
        }
        Poll::Ready(())
    }

    fn handle_notice(&mut self, notice: Notice) -> Option<Event> {
        match notice {
            Notice::Gained(mut tenures) => {
                let earlier = self.group.arriving.take();
                tenures.extend(earlier.into_iter().flat_map(|(earlier, _)| earlier));
                self.look_up(tenures, Duration::ZERO);
                None
            }
            Notice::Revoking(tenures) => {
                let unannounced: Tenures;
                (self.group.leaving, unannounced) = tenures
                    .into_iter()
                    .partition(|t| self.progress.owns(t.partition()));
                unannounced.iter().for_each(|tenure| tenure.yield_up());
                let partitions = partitions_of(&self.group.leaving);
                for partition in &partitions {
                    self.hold(partition, Hold::Revoke, true);
                }
                (!partitions.is_empty()).then_some(Event::Revoking(partitions))
            }
            Notice::Lost(why) => {
                let partitions = self.progress.assignment();
                if !partitions.is_empty() {
                    tracing::warn!(group = self.group_id(), %why, ?partitions, "partitions were lost");
                }
                for partition in &partitions {
                    self.release(partition);
                }
                (self.group.arriving, self.group.last_loss) = (None, Some(why));
                (!partitions.is_empty()).then_some(Event::Lost(partitions))
            }
            Notice::Failed(error) => {
                self.group.errors.push_back(error);
                None
            }
        }
    }

    fn look_up(&mut self, tenures: Tenures, pause: Duration) {
        let lookup = self.starts_of(partitions_of(&tenures));
        // From the earliest record, it makes no difference how old a partition is.
        let matters = self.settings().offset_reset != OffsetReset::Earliest;
        let inquiry = self.link().filter(|_| matters).and_then(|link| {
            Some(Inquiry {
                client: self.client().clone(),
                group_id: link.id.clone(),
                outset: link.member.outset()?,
            })
        });
        let task = self.client().runtime().spawn(async move {
            tokio::time::sleep(pause).await;
            let mut starts = lookup.await?;
            if let Some(inquiry) = inquiry {
                starts.origins = inquiry.origins(&starts.committed).await?;
            }
            Ok(starts)
        });
        self.group.arriving = Some((tenures, task));
    }

    fn poll_arrival(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        let Some((mut tenures, mut task)) = self.group.arriving.take() else {
            return Poll::Pending;
        };
        let Poll::Ready(found) = Pin::new(&mut task).poll(cx) else {
            self.group.arriving = Some((tenures, task));
            return Poll::Pending;
        };
        tenures.retain(|tenure| !tenure.is_yielded());
        match found.flatten() {
            Ok(mut starts) => {
                let mut partitions = partitions_of(&tenures);
                partitions.sort();
                for tenure in tenures {
                    let committed = starts.committed.remove(tenure.partition()).flatten();
                    let origin = starts.origins.get(tenure.partition().topic());
                    self.start(tenure, committed, origin);
                }
                starts
                    .unsaved
                    .iter()
                    .for_each(|p| self.progress.set_unsaved(p));
                self.settle();
                Poll::Ready(Ok(Event::Assigned(partitions)))
            }
            Err(error) => {
                self.look_up(tenures, AFTER_REFUSAL);
                Poll::Ready(Err(error))
            }
        }
    }

    fn start(
        &mut self,
        tenure: Arc<Tenure>,
        committed: Option<Checkpoint>,
        origin: Option<&Origin>,
    ) {
        let partition = tenure.partition();
        let start = match (&committed, self.settings().offset_reset) {
            (Some(checkpoint), _) => Some(Start::Offset(checkpoint.offset())),
            (None, _) if origin.is_some_and(|o| o.precedes(partition)) => Some(Start::Earliest),
            (None, reset) => reset.start(),
        };
        if let Some(start) = start {
            let assignment = Assignment {
                leader_epoch: committed.as_ref().and_then(Checkpoint::leader_epoch),
                ..self.group.assignment(partition, start)
            };
            self.assign(partition.clone(), assignment);
            if (self.group.subscription.as_ref()).is_some_and(|s| !s.covers(partition.topic())) {
                self.hold(partition, Hold::Revoke, true);
            }
        } else {
            self.group.unplaced.push(partition.clone());
        }
        origin.inspect(|origin| tenure.set_stamp(origin.to_string()));
        self.progress.add(tenure, committed);
    }

    fn release(&mut self, partition: &TopicPartition) {
        let stop = self.status(partition).and_then(|status| status.stop);
        self.group
            .stops
            .extend(stop.map(|stop| (partition.clone(), stop)));
        self.remove(partition);
        self.progress.remove(partition);
    }
}

fn partitions_of(tenures: &Tenures) -> Vec<TopicPartition> {
    tenures.iter().map(|t| t.partition().clone()).collect()
}
