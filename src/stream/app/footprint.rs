//! What belongs to a job, judged from the evidence. No I/O.
//!
//! Names prove nothing: `a-b-c-changelog` may be of job `a`, of job `a-b`, or of neither. So a topic
//! is claimed if the job's own records name it, or if it has the content that goes with its name.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::description::{StageKind, TopicRole};
use super::evidence::{Evidence, Traces};
use crate::base::types::Checkpoint;
use crate::stream::engine::{Notice, NoticeKind};
use crate::stream::shuffle::SavedProgress;
use crate::stream::task::SavedTime;

#[derive(Clone, Debug)]
pub(super) struct Footprint {
    /// Sources first. Empty if there is no such job.
    pub stages: Vec<Stage>,
    /// Some may not exist.
    pub topics: BTreeMap<String, TopicRole>,
    /// Topics that may be its changelogs, and may not.
    pub doubts: BTreeSet<String>,
    /// Why else it cannot be removed.
    pub obstacle: Option<String>,
    /// That of a removal which has not finished.
    pub unfinished: Option<Notice>,
    /// `None` if only its watermarks can tell.
    pub has_event_time: Option<bool>,
}

#[derive(Clone, Debug)]
pub(super) struct Stage {
    pub kind: StageKind,
    pub traces: Traces,
    pub inputs: BTreeSet<String>,
}

impl Footprint {
    pub fn of(evidence: &Evidence) -> Self {
        let Evidence {
            name,
            tasks,
            sources,
            ..
        } = evidence;
        let outline = evidence
            .outline
            .as_ref()
            .filter(|outline| !outline.is_empty());
        let notices = [tasks, sources].into_iter().filter_map(Traces::notice);
        let notices = Vec::from_iter(notices.filter(|notice| notice.job == *name));
        let is_noticed = |traces: &Traces| {
            notices
                .iter()
                .any(|notice| notice.groups.contains(&traces.group))
        };
        let named = |kind| {
            outline
                .into_iter()
                .flat_map(move |outline| outline.names(kind))
        };

        // A stage and tasks that are put together by hand, as in the first release's `window_count`.
        let shuffle = format!("{name}-shuffle");
        let is_stage = sources.has_job_topic && !has_checkpoint(sources, is_of_tasks);
        let is_pair = outline.is_none()
            && is_stage
            && evidence.shuffles.contains(&shuffle)
            && (tasks.inputs().is_empty() || tasks.inputs().contains(&*shuffle));
        let has_sources = outline.is_some()
            || is_pair
            || is_noticed(sources)
            || (evidence.outline.is_some() && is_stage);
        let is_lone_stage = !has_sources
            && (has_checkpoint(tasks, is_of_lane)
                || tasks.plan.as_ref().is_some_and(|plan| !plan.is_bounded()));
        let has_tasks = named("shuffle").next().is_some()
            || is_pair
            || is_lone_stage
            || tasks.ledger.is_some()
            || has_checkpoint(tasks, is_of_tasks)
            || is_noticed(tasks);

        let unfinished = notices
            .iter()
            .find(|notice| notice.kind != NoticeKind::WasReset);
        let mut own = Self {
            stages: Vec::new(),
            topics: BTreeMap::new(),
            doubts: BTreeSet::new(),
            obstacle: None,
            unfinished: unfinished.map(|notice| Notice::clone(notice)),
            has_event_time: match outline {
                Some(outline) => Some(outline.has_event_time() && named("step").next().is_some()),
                None => (is_pair || is_lone_stage).then_some(true),
            },
        };
        if has_sources {
            let inputs = named("source").map(|(topic, _)| topic.to_owned());
            own.add_stage(
                StageKind::Sources,
                sources,
                outline.map(|_| inputs.collect()),
            );
            own.claim(
                evidence.has_board,
                format!("{name}-align"),
                TopicRole::Board,
            );
        }
        own.claim(
            evidence.outline.is_some(),
            format!("{name}-outline"),
            TopicRole::Outline,
        );
        own.claim(is_pair, shuffle.clone(), TopicRole::Shuffle);
        let (mut live, mut retired) = (BTreeSet::new(), BTreeSet::new());
        for (shuffle, is_retired) in named("shuffle") {
            // A retired one's topic may have been deleted, and its name used for something else.
            let topic = format!("{name}-{shuffle}");
            own.claim(
                !is_retired || evidence.shuffles.contains(&topic),
                topic.clone(),
                TopicRole::Shuffle,
            );
            (if is_retired { &mut retired } else { &mut live }).insert(topic);
        }
        if has_tasks {
            let mut tasks = tasks.clone();
            tasks
                .offsets
                .retain(|input, _| !retired.contains(input.topic()));
            let saved = tasks.ledger.iter_mut().map(|ledger| &mut ledger.inputs);
            saved.for_each(|saved| saved.retain(|input, _| !retired.contains(input.topic())));
            live.extend(is_pair.then_some(shuffle));
            let kind = if is_lone_stage {
                StageKind::Sources
            } else {
                StageKind::Tasks
            };
            own.add_stage(kind, &tasks, (outline.is_some() || is_pair).then_some(live));
            // A job that has not run since its reset has no changelog.
            let is_fresh = !notices.is_empty() && tasks.offsets.is_empty();
            own.claim_changelogs(evidence, is_pair, is_fresh || unfinished.is_some());
        }
        if is_lone_stage {
            own.obstacle = Some(format!(
                "group `{name}` is a shuffle stage on its own, whose shuffle is its output; move the \
                 group's offsets and raise its `run_number` instead"
            ));
        }
        // An input may be named like anything, and be empty.
        for input in own.stages.iter().take(1).flat_map(|stage| &stage.inputs) {
            own.topics.remove(input);
            own.doubts.remove(input);
        }
        for (topic, role) in unfinished.iter().flat_map(|notice| &notice.topics) {
            match TopicRole::from_word(role) {
                Some(role) => own.claim(true, topic.clone(), role),
                None => {
                    own.obstacle = Some("a newer release has begun to remove it; upgrade".into())
                }
            }
        }
        // Whoever can write to the job's topics must not be able to have any other deleted.
        own.topics
            .retain(|topic, _| topic.starts_with(&format!("{name}-")));
        own
    }

    pub fn groups(&self) -> Vec<String> {
        self.stages
            .iter()
            .map(|stage| stage.traces.group.clone())
            .collect()
    }

    fn claim(&mut self, is_own: bool, topic: String, role: TopicRole) {
        self.topics.extend(is_own.then_some((topic, role)));
    }

    /// `declared` has its inputs, if the job says what they are.
    fn add_stage(&mut self, kind: StageKind, traces: &Traces, declared: Option<BTreeSet<String>>) {
        let group = &traces.group;
        self.claim(
            traces.ledger.is_some(),
            format!("{group}-positions"),
            TopicRole::Positions,
        );
        let may_plan = kind == StageKind::Sources || declared.is_none();
        self.claim(
            traces.has_job_topic && may_plan,
            format!("{group}-job"),
            TopicRole::Plan,
        );
        let (mut traces, mut foreign) = (traces.clone(), None);
        traces.plan.take_if(|_| !may_plan);
        if let Some(declared) = &declared {
            // A start that was refused may have planned a source which the outline never got.
            let planned = Vec::from_iter(traces.plan.iter().flat_map(|plan| plan.inputs()));
            let is_own = |topic: &str| {
                declared.contains(topic) || planned.iter().any(|p| p.topic() == topic)
            };
            foreign = traces.inputs().into_iter().find(|topic| !is_own(topic));
        }
        if let Some(topic) = foreign {
            self.obstacle = Some(format!(
                "group `{group}` also reads topic `{topic}`, which this job does not, so another program \
                 shares it; give that one a group of its own, and delete the group and `{group}-positions`"
            ));
        }
        let inputs =
            declared.unwrap_or_else(|| traces.inputs().into_iter().map(str::to_owned).collect());
        self.stages.push(Stage {
            kind,
            traces,
            inputs,
        });
    }

    fn claim_changelogs(&mut self, evidence: &Evidence, is_pair: bool, is_known: bool) {
        let (name, ledger) = (
            &evidence.name,
            evidence.tasks.ledger.clone().unwrap_or_default(),
        );
        let steps = evidence
            .outline
            .iter()
            .flat_map(|outline| outline.names("step"));
        let steps = BTreeMap::from_iter(
            steps.map(|(step, is_retired)| (format!("{name}-{step}-changelog"), is_retired)),
        );
        for (topic, _) in steps.iter().filter(|(_, is_retired)| !**is_retired) {
            self.claim(true, topic.clone(), TopicRole::Changelog);
        }
        for (topic, id) in &ledger.changelogs {
            let is_same = evidence
                .changelogs
                .get(topic)
                .is_none_or(|now| now.id == *id);
            self.claim(is_same, topic.clone(), TopicRole::Changelog);
            if !is_same && !steps.contains_key(topic) {
                self.doubts.insert(topic.clone());
            }
        }
        // The first release noted no changelog.
        let has_notes = is_known || !ledger.inputs.is_empty() || !ledger.changelogs.is_empty();
        if has_notes
            || evidence
                .outline
                .as_ref()
                .is_some_and(|outline| !outline.is_empty())
        {
            return;
        }
        let windows = format!("{name}-windows-changelog");
        if is_pair && evidence.has_board && evidence.changelogs.contains_key(&windows) {
            return self.claim(true, windows, TopicRole::Changelog);
        }
        let numbers = evidence
            .tasks
            .offsets
            .keys()
            .map(|input| input.partition() as usize);
        let least = numbers.max().map_or(0, |last| last + 1);
        let fitting = evidence
            .changelogs
            .iter()
            .filter(|(_, topic)| topic.partitions >= least);
        self.doubts.extend(fitting.map(|(topic, _)| topic.clone()));
    }
}

fn has_checkpoint(traces: &Traces, is_wanted: fn(&Checkpoint) -> bool) -> bool {
    traces.checkpoints().into_values().any(is_wanted)
}

fn is_of_lane(at: &Checkpoint) -> bool {
    SavedProgress::of(at).is_some_and(|saved| saved.is_lane)
}

fn is_of_tasks(at: &Checkpoint) -> bool {
    SavedProgress::of(at).map_or_else(|| SavedTime::is_in(at), |saved| !saved.is_lane)
}
