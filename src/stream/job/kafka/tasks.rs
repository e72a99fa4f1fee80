//! A job's part in one task.

use std::sync::Arc;

use crate::base::clock::{coarse_millis, epoch_millis};
use crate::base::error::Result;
use crate::stream::engine::Staged;
use crate::stream::job::run::{Blueprint, Host, Local, Scope};
use crate::stream::job::stats::JobMonitor;
use crate::stream::task::{Context, Handler, Handling, Store, Unit};

pub(super) struct JobTask {
    job: Arc<Blueprint>,
    local: Local,
    monitor: JobMonitor,
}

impl JobTask {
    pub fn new(job: &Arc<Blueprint>, monitor: &JobMonitor) -> Self {
        Self {
            job: job.clone(),
            local: job.local(),
            monitor: monitor.clone(),
        }
    }

    async fn work(&mut self, unit: &Unit, context: &mut Context) -> Result<usize> {
        let (job, watermarks, mut done) = (&*self.job, context.watermarks.clone(), 0);
        context.stores.open_all(true).await?;
        let (rules, local) = (&job.rules, &mut self.local);
        if let Unit::Shuffled(pipe, batch) = unit {
            for record in batch {
                let scope = &mut Scope {
                    rules,
                    local,
                    host: context,
                };
                job.receive(
                    *pipe,
                    record.kafka_record(),
                    record.event_time(),
                    record.payload(),
                    scope,
                )
                .await?;
                done += 1;
                if context.has_had_its_share() {
                    break;
                }
            }
        }
        let scope = &mut Scope {
            rules,
            local,
            host: context,
        };
        if done == 0 && job.advance(&watermarks, scope).await? && matches!(unit, Unit::Alarm) {
            job.ring(epoch_millis(), scope).await?;
        }
        context.alarm = job.rest(scope).await?;
        context.promises.clear();
        context.promises.extend(
            job.promises(&watermarks, local)
                .map(|(_, watermark)| watermark),
        );
        Ok(done)
    }
}

impl Handler for JobTask {
    fn handle<'a>(&'a mut self, unit: &'a Unit, context: &'a mut Context) -> Handling<'a> {
        Box::pin(self.work(unit, context))
    }

    fn committed(&mut self) {
        self.monitor.counts.lock().absorb(&mut self.local.counts);
    }
}

impl Host for Context {
    fn task(&self) -> Option<i32> {
        Some(Context::task(self))
    }

    fn store(&mut self, step: usize) -> Option<Store<'_>> {
        self.stores.bare(step).ok()
    }

    fn output(&mut self) -> &mut Staged {
        &mut self.output
    }

    fn should_yield(&mut self) -> bool {
        Context::should_yield(self)
    }

    fn wall_clock(&self) -> i64 {
        coarse_millis()
    }
}
