//! Putting an engine together.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Engine;
use super::commit::Committer;
use super::cycle::Cycle;
use super::fence::Fencer;
use super::positions::{JobNeeds, Positions, PositionsTopic};
use super::settings::EngineSettings;
use crate::base::error::{Error, Result};
use crate::base::types::OffsetReset;
use crate::read::consumer::Overrides;
use crate::read::feed::{LookUp, group_offsets};

impl Engine {
    /// Checks the settings and registers the transactional id. The member joins at the first poll.
    pub async fn start(settings: EngineSettings, job: Option<JobNeeds>) -> Result<Self> {
        let EngineSettings {
            mut consumer,
            mut producer,
            exactly_once,
            commit_interval,
            accept_lost_input,
            mailbox,
        } = settings;
        let (client, group_id) = (consumer.client.clone(), consumer.group_id.clone());
        let (is_job, timeout) = (job.is_some(), producer.settings.transaction_timeout);
        if is_job && consumer.pattern.is_some() {
            return Err(Error::config(
                "a job's state is laid out for fixed `topics`, so it cannot read a `pattern`",
            ));
        }
        let mut limit = (consumer.group.max_poll_interval).min(producer.limits().delivery_timeout);
        let sends_at_once = job.as_ref().is_none_or(|job| !job.cuts_batches);
        let mut overrides = Overrides {
            mailbox,
            ..Overrides::default()
        };
        if let Some(job) = &job {
            (overrides.whole_batches, consumer.group.explicit_marks) =
                (job.cuts_batches, job.cuts_batches);
        }
        let prefix = producer.settings.transactional_id.take();
        let (mut positions, mut remedy) = (None, None);
        if let Some(job) = job {
            let topic = PositionsTopic::new(&client, &job.positions_topic);
            let notice = job.admit(&topic, exactly_once).await?;
            if notice.is_some() {
                // A reset promises the input from its beginning, wherever a new job would start.
                consumer = consumer.offset_reset(OffsetReset::Earliest);
            }
            remedy = Some(job.moves.remedy.clone());
            positions = exactly_once
                .then(|| Positions::new(topic, &group_id, notice, job.moves, accept_lost_input));
        }
        if exactly_once {
            limit = limit.min(timeout);
            let instance = consumer.group.instance_id.as_deref();
            let fencer = Fencer::start(&client, prefix, &group_id, instance, timeout);
            producer = producer.transactional_id(fencer.own_id());
            producer.legacies = Some(fencer.of_earlier_lives());
            overrides.has_transactions = true;
            overrides.client_id = Some(fencer.own_id().to_owned());
            let offsets = group_offsets(&client, &group_id);
            overrides.look_up = Some(look_up(offsets, positions.clone(), Arc::new(fencer)));
        }
        overrides.time_limit = Some(limit);
        let mut feed = consumer.auto_commit(false).build_feed(overrides)?;
        if is_job {
            feed.without_idle_checks();
        }
        let producer = producer.build()?;
        if exactly_once {
            feed.commits_in_transactions();
            producer.init_transactions().await?;
        }
        let log = match &positions {
            Some(positions) => Some(producer.topic(positions.name()).await?),
            None => None,
        };
        // The protocol carries these timeouts as 32-bit milliseconds, and sums with them must not overflow.
        let limit = limit.min(Duration::from_millis(i32::MAX as u64));
        let interval = commit_interval.max(Duration::from_millis(1));
        let cycle = Cycle::new(interval, limit, sends_at_once, Instant::now());
        Ok(Self {
            committer: Committer::new(producer, log, timeout)?,
            timer: Box::pin(client.runtime().sleep_until(cycle.due())),
            feed,
            positions,
            cycle,
            accept_lost_input,
            remedy,
            fixed_inputs: None,
            unflushed: (0, Cycle::first_size(limit)),
            topics: HashMap::new(),
            opening: None,
            in_hand: None,
            is_computing: Arc::default(),
            goal: None,
            may_start: false,
            start_check: None,
            end_check: None,
        })
    }
}

/// Both lookups wait for open transactions, so dead members' are ended for as long as they take.
fn look_up(offsets: LookUp, positions: Option<Positions>, fencer: Arc<Fencer>) -> LookUp {
    Arc::new(move |partitions| {
        let (offsets, positions, fencer) = (offsets.clone(), positions.clone(), fencer.clone());
        Box::pin(async move {
            let starts = async {
                match positions {
                    Some(positions) => positions.resolve(&offsets, partitions).await,
                    None => offsets(partitions).await,
                }
            };
            tokio::select! {
                biased;
                never = fencer.keep_sweeping() => match never {},
                starts = starts => starts,
            }
        })
    })
}
