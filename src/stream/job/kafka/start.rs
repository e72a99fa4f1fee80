//! Putting a copy of a job together.

use std::sync::Arc;
use std::time::Duration;

use super::globals::Globals;
use super::purge::Purge;
use super::running::RunningJob;
use super::sources::Sources;
use super::tasks::JobTask;
use super::{outline, outputs};
use crate::base::error::Result;
use crate::base::types::Compression;
use crate::client::Client;
use crate::read::align::Aligner;
use crate::read::time::EventTime;
use crate::stream::engine::{EngineSettings, Workers, start_again};
use crate::stream::job::definition::{Job, Settings};
use crate::stream::job::run::Blueprint;
use crate::stream::job::stats::{JobMonitor, JobStats};
use crate::stream::shuffle::LaneSettings;
use crate::stream::task::{InMemory, Tasks};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// A copy that was killed must not hold the others back for longer than its partitions take to move.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
const UNTIMED_IDLE_TIMEOUT: Duration = Duration::from_secs(5);

impl Job {
    /// [Starts](Self::start) a copy, [runs](RunningJob::run) it and closes it. It returns when a
    /// bounded job is done, or at an error.
    ///
    /// # Cancel safety
    /// If cancelled, the work since the last commit is left to the next owner.
    pub async fn run(self, client: &Client) -> Result<JobStats> {
        let mut running = self.start(client).await?;
        let (ended, monitor) = (running.run().await, running.monitor());
        // A job that has ended has committed everything, so a failure to leave is not its failure.
        if let Err(error) = running.close(CLOSE_TIMEOUT).await {
            tracing::info!(%error, "the job did not close cleanly");
        }
        ended.map(|()| monitor.stats())
    }

    /// Checks the graph against what the job has stored, creates the topics that are missing, and
    /// loads the global tables. The copy joins the others when it is run.
    ///
    /// # Cancel safety
    /// Topics may be created even so.
    pub async fn start(self, client: &Client) -> Result<RunningJob> {
        // Here and in the handle, boxes keep a few jobs in one `join!` from overflowing a thread's stack.
        Box::pin(self.assemble(client)).await
    }

    async fn assemble(self, client: &Client) -> Result<RunningJob> {
        let (settings, graph) = (self.settings, self.graph.into_inner());
        let (mut job, mut stored) = graph.compile(
            &settings.name,
            settings.partitions,
            settings.bad_records.clone(),
            settings.idle_timeout.is_some(),
        )?;
        stored.insert(
            "input".into(),
            if settings.bounded {
                "bounded"
            } else {
                "endless"
            }
            .into(),
        );
        // First all that can refuse the job, so that a start with a mistake in it stores no outline.
        client.cluster().contacted().await;
        let inputs = (job.inlets.iter().map(|inlet| &*inlet.topic))
            .chain(job.globals.iter().map(|global| &*global.topic));
        client.metadata(&Vec::from_iter(inputs)).await?;
        let log = outline::open(client, &settings).await?;
        if outline::check(&log, &settings, &stored).await?.len() == stored.len() {
            outline::refuse_older_copies(client, &log, &settings).await?;
        }
        job.open().await?;
        let group = format!("{}-source", settings.name);
        let mut engine = configure(EngineSettings::new(client, group.clone()), &settings);
        let is_compressed = engine.producer.settings.compression != Compression::None;
        outputs::prepare(client, &mut job.rules, settings.replication, is_compressed).await?;
        for topic in &mut job.rules.shuffles {
            (topic.replication, topic.is_purged) = (settings.replication, true);
        }
        let (job, mut monitor) = (Arc::new(job), JobMonitor::default());
        let globals = Globals::load(client, &job)
            .await?
            .filter(|_| !settings.bounded);

        engine.consumer = engine
            .consumer
            .topics(job.inlets.iter().map(|inlet| &inlet.topic));
        // Without event time nothing can be late, so passing a quiet partition is always safe.
        let harmless =
            (!job.rules.is_timed && !job.steps.is_empty()).then_some(UNTIMED_IDLE_TIMEOUT);
        let time = EventTime::reported(settings.idle_timeout.or(harmless));
        engine.consumer = engine.consumer.event_time(time);
        let (keeps_time, mut aligner) = (job.rules.is_timed && !job.steps.is_empty(), None);
        if keeps_time {
            let board = Aligner::builder(
                client,
                format!("{}-align", settings.name),
                settings.max_drift,
            )
            .replication(settings.replication);
            engine.consumer = engine
                .consumer
                .aligner(aligner.insert(board.peer_timeout(PEER_TIMEOUT).build().await?));
        }
        let written = job
            .rules
            .shuffles
            .iter()
            .zip(&job.pipes)
            .filter(|(_, pipe)| pipe.upstream.is_empty());
        let written = written.map(|(topic, _)| topic.clone()).collect();
        let lanes = LaneSettings {
            bounded: settings.bounded,
            replication: settings.replication,
            flink_inputs: job.flink_inputs(),
            ..LaneSettings::new(&group, written, start_again(&settings.name))
        };
        let job_topic = lanes.job_topic.clone();
        let (engine, lanes) = Box::pin(lanes.start(engine)).await?;
        let workers = Workers::new(settings.threads)?;
        let mut sources = Sources::new(&job, lanes, &monitor, settings.max_future, &workers);
        sources.can_stall = keeps_time && settings.idle_timeout.is_none();

        let mut tasks = None;
        if !job.pipes.is_empty() {
            let started = start_tasks(
                client,
                &settings,
                &job,
                &monitor,
                sources.run_number(),
                workers,
            );
            monitor.tasks = tasks.insert(Box::new(Box::pin(started).await?)).monitor();
        }
        outline::bar_older_copies(client, &settings.name, &job_topic).await?;
        outline::record(&log, &settings, &stored).await?;
        let purge = Purge {
            client: client.clone(),
            group: settings.name.clone(),
            shuffles: job.rules.shuffles.clone(),
            tasks: monitor.tasks.clone(),
            retention: settings.shuffle_retention,
        };
        Ok(RunningJob {
            #[cfg(feature = "metrics")]
            _exporter: {
                let monitor = monitor.clone();
                client.export(move |figures| monitor.export(&settings.name, figures))
            },
            job,
            _purge: tasks.is_some().then(|| client.runtime().spawn(purge.run())),
            engine: Some(Box::new(engine)),
            sources: Box::new(sources),
            tasks,
            globals: globals.map(Box::new),
            aligner,
            monitor,
        })
    }
}

async fn start_tasks(
    client: &Client,
    settings: &Settings,
    job: &Arc<Blueprint>,
    monitor: &JobMonitor,
    run: u64,
    workers: Workers,
) -> Result<Tasks<()>> {
    let (own, monitor) = (job.clone(), monitor.clone());
    let mut tasks = Tasks::with_handlers(
        client,
        settings.name.clone(),
        Box::new(move |_| Box::new(JobTask::new(&own, &monitor))),
    );
    for (topic, pipe) in job.rules.shuffles.iter().zip(&job.pipes) {
        let is_written_here = !pipe.upstream.is_empty();
        tasks = tasks.shuffle(topic.clone(), if is_written_here { 0 } else { run });
        tasks.written.extend(is_written_here.then(|| topic.clone()));
    }
    for step in &job.steps {
        #[cfg(feature = "disk-store")]
        if let Some(directory) = &settings.state_dir {
            tasks = tasks
                .state_dir(directory)
                .store(&step.name, crate::stream::task::OnDisk::new());
            continue;
        }
        tasks = tasks.store(&step.name, InMemory::new());
    }
    (tasks.engine, tasks.replication) = (configure(tasks.engine, settings), settings.replication);
    tasks.workers = Some(workers);
    let tasks = tasks.memory(settings.budget.clone());
    let tasks = tasks.standbys(settings.standbys).address(&settings.address);
    tasks.bounded(settings.bounded).build().await
}

fn configure(mut engine: EngineSettings, settings: &Settings) -> EngineSettings {
    engine.consumer = settings
        .consumer
        .iter()
        .fold(engine.consumer, |builder, configure| configure(builder));
    engine.producer = settings
        .producer
        .iter()
        .fold(engine.producer, |builder, configure| configure(builder));
    // A dead letter or a shuffled record is larger than its input, so only the topic sets a limit.
    engine
        .producer
        .settings
        .max_request_bytes
        .get_or_insert(usize::MAX);
    engine.accept_lost_input = settings.accept_lost_input;
    engine.commit_interval = settings.commit_interval.unwrap_or(engine.commit_interval);
    engine
}
