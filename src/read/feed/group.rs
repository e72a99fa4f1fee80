//! A feed whose partitions come from a group.

use std::collections::{HashMap, HashSet, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Sleep;

use super::Feed;
use super::origin::{Inquiry, remove_notes};
use super::starts::{LookUp, Starts};
use crate::actors::fetch::{Assignment, Event, Hold, ResetCause};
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
    /// The layer above commits in transactions, which a plain commit could overtake and undo. So
    /// it puts starts and renewals into them.
    pub has_transactions: bool,
    /// Commits list the finished records beyond their offset, and the next owner passes over those.
    pub lists_finished: bool,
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
    /// Starts that were fixed before `Assigned`, and are yet to be told as `Progress`.
    untold: VecDeque<(TopicPartition, i64)>,
    anchoring: Anchoring,
    errors: VecDeque<Error>,
    last_loss: Option<Error>,
}

/// The plain commit of starts that partitions wait for.
#[derive(Default)]
struct Anchoring {
    attempt: Option<Queued>,
    pause: Option<Pin<Box<Sleep>>>,
    /// A refusal comes out of `poll` once, however often it is repeated.
    is_reported: bool,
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

    /// For an application that asks for it, which shows that it commits in transactions.
    pub fn membership_for_transactions(&self) -> Option<GroupMembership> {
        self.commits_in_transactions();
        self.membership().ok().flatten()
    }

    /// Whether a partition waits for the next transaction to commit its start.
    pub fn owes_start(&self) -> bool {
        self.link().is_some_and(|link| link.has_transactions)
            && (self.progress.anchors()).any(|(tenure, _)| !self.is_deleted(tenure.partition()))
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
        self.progress.handle_seek(partition, to.offset())?;
        if self.status(partition).is_none() {
            self.assign(partition.clone(), self.group.assignment(partition, to));
        }
        if to.moves_with_time() && self.progress.is_unplaced(partition) {
            self.await_anchor(partition);
        }
        Ok(())
    }

    /// Releases what was announced as revoking, then gives the next event. Nothing is fetched for
    /// newly assigned partitions until the call after `Assigned`, so they can be held or moved first.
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
            let is_anchoring = self.poll_anchors(cx).is_pending();
            let passing = self.group.errors.pop_front_if(|error| !error.is_fatal());
            if let Some(error) = passing.or_else(|| self.group.errors.front().cloned()) {
                return Poll::Ready(Err(error));
            }
            while let Some((partition, position)) = self.group.untold.pop_front() {
                if self.status(&partition).and_then(|s| s.position) == Some(position) {
                    return Poll::Ready(Ok(Event::Progress {
                        partition,
                        position,
                    }));
                }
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
            let event = match self.poll_renewal(cx).is_ready() && read && !is_anchoring {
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
                    // The group's offset went with the old topic.
                    if let Event::Reset {
                        partition,
                        cause: ResetCause::Recreated,
                        ..
                    } = &event
                        && self.moving_reset().is_some()
                    {
                        self.await_anchor(partition);
                    }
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

    /// Where a partition with no commit would start, if that depends on when it is asked.
    fn moving_reset(&self) -> Option<Start> {
        let start = self.settings().offset_reset.start();
        start.filter(|start| start.moves_with_time())
    }

    fn await_anchor(&mut self, partition: &TopicPartition) {
        self.progress.await_anchor(partition);
        self.group.anchoring.is_reported = false;
        self.hold(partition, Hold::Start, true);
    }

    /// Commits the starts that partitions wait for, and lets those go that have a commit. While it
    /// is pending nothing is delivered, so that it cannot overtake a transaction of the application's.
    fn poll_anchors(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while self.progress.awaits_anchors() || self.group.anchoring.attempt.is_some() {
            if let Some(attempt) = &mut self.group.anchoring.attempt {
                let outcome = ready!(attempt.as_mut().poll(cx));
                self.group.anchoring.attempt = None;
                outcome.unwrap_or_else(|error| self.handle_anchor_failure(error));
            }
            for partition in self.progress.take_anchored() {
                self.hold(&partition, Hold::Start, false);
            }
            let pause = &mut self.group.anchoring.pause;
            if (pause.as_mut()).is_some_and(|pause| pause.as_mut().poll(cx).is_pending()) {
                break;
            }
            *pause = None;
            self.group.anchoring.attempt = self.commit_anchors(AFTER_REFUSAL);
            if self.group.anchoring.attempt.is_none() {
                break;
            }
        }
        Poll::Ready(())
    }

    /// Queues a commit of the starts, if any are owed. Behind other commits, which may make it
    /// needless, it only waits for them.
    pub(super) fn commit_anchors(&self, limit: Duration) -> Option<Queued> {
        let link = self.link().filter(|link| !link.has_transactions)?;
        self.progress.anchors().next()?;
        let anchors = |is_first| self.progress.anchors().filter(|_| is_first).collect();
        Some(link.member.queue(anchors, limit))
    }

    fn handle_anchor_failure(&mut self, error: Error) {
        let pause = self.client().runtime().sleep(AFTER_REFUSAL);
        let anchoring = &mut self.group.anchoring;
        anchoring.pause = Some(Box::pin(pause));
        // The member reports outages, losses and deleted topics itself.
        let is_known = matches!(
            error.kind(),
            ErrorKind::NotAssigned | ErrorKind::UnknownTopic
        );
        if !(is_known
            || error.is_retriable()
            || std::mem::replace(&mut anchoring.is_reported, true))
        {
            let advice = "the partition is read once its start is committed, which is tried again";
            self.group.errors.push_back(error.advise(advice));
        }
    }

    /// For an application with transactions of its own, which a plain commit could overtake and undo.
    /// So only offsets that it is done with are renewed, and it gets no record meanwhile.
    fn poll_renewal(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(link) = self.link()
            && link.member.take_offsets_found()
            && !(link.has_transactions || link.member.renews_by_itself())
        {
            let mut settled = self.progress.take_settled(|p| self.status(p)?.position);
            settled.iter_mut().for_each(|(_, at)| remove_notes(at));
            self.group.renewing = Some(link.member.queue(|_| settled, AFTER_REFUSAL));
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
        let (client, settings) = (self.client().clone(), self.settings().clone());
        let reset = self.moving_reset();
        let task = self.client().runtime().spawn(async move {
            tokio::time::sleep(pause).await;
            let mut starts = lookup.await?;
            if let Some(inquiry) = inquiry {
                starts.origins = inquiry.origins(&starts.committed).await?;
            }
            if let Some(start) = reset {
                starts.fix(&client, settings, start).await;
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
                    self.start(tenure, &mut starts);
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

    fn start(&mut self, tenure: Arc<Tenure>, starts: &mut Starts) {
        let partition = &tenure.partition().clone();
        let committed = starts.committed.remove(partition).flatten();
        let looked_up = starts.looked_up.get(partition).copied();
        let start = match committed.as_ref().map(Checkpoint::offset).or(looked_up) {
            Some(offset) => Some(Start::Offset(offset)),
            None if starts.is_new(partition) => Some(Start::Earliest),
            None => self.settings().offset_reset.start(),
        };
        if let Some(start) = start {
            // A looked-up offset means nothing in another topic of the same name.
            let snapshot = looked_up.map(|_| self.client().cluster().snapshot());
            let topic_id = snapshot.and_then(|known| Some(known.topic(partition.topic())?.id));
            let assignment = Assignment {
                topic_id: topic_id.filter(|id| !id.is_nil()),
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
        let origin = starts.origins.get(partition.topic());
        origin.inspect(|origin| tenure.set_stamp(origin.to_string()));
        // Even a new partition's first record, since the next owner may have no stamp to go by.
        if committed.is_none() && self.moving_reset().is_some() {
            self.await_anchor(partition);
        }
        if let Some(offset) = looked_up {
            self.progress.propose_start(partition, offset);
            self.group.untold.push_back((partition.clone(), offset));
        }
        self.progress.add(tenure.clone(), committed);
        if self.link().is_some_and(|link| link.lists_finished) {
            tenure.keep_ledger(starts.finished.remove(partition).unwrap_or_default());
        }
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
