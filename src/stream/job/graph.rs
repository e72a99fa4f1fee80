//! A job's graph while it is being described, and the checks that turn it into a blueprint.

mod render;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::run::{
    BadRecords, Blueprint, Global, Inlet, Keying, Opening, Outlet, Pipe, Rules, Sink, Stateful,
    TIME_LIMIT, Upstream, id_of,
};
use crate::base::error::{Error, Result};
use crate::read::time::millis;
use crate::stream::shuffle::ShuffleTopic;
use crate::stream::task::check_name;

/// What a job stores, by name, in words that differ whenever the bytes would.
pub(super) type Outline = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    pub inlets: Vec<Inlet>,
    pub pipes: Vec<Pipe>,
    pub steps: Vec<Arc<Stateful>>,
    pub globals: Vec<Global>,
    pub openings: Vec<Opening>,
    pub async_steps: usize,
    pub sources_call: bool,
    /// A step that would be wrong without event time.
    pub needs_time: Option<String>,
    sinks: Vec<Sink>,
    outline: Outline,
    /// The first mistake.
    problem: Option<Error>,
}

struct Node {
    text: String,
    inputs: Vec<usize>,
}

/// Where a stream's values come from.
#[derive(Clone, Default)]
pub(super) struct Lineage {
    pub node: usize,
    /// Whether some come straight from a source, with no shuffle on the way.
    pub is_from_sources: bool,
    /// What the time of the others follows.
    pub upstream: Vec<Upstream>,
}

impl Graph {
    /// Adds a node, and gives the lineage of what passes through it.
    pub fn node(&mut self, text: impl Into<String>, inputs: &[&Lineage]) -> Lineage {
        self.nodes.push(Node {
            text: text.into(),
            inputs: inputs.iter().map(|input| input.node).collect(),
        });
        let mut upstream = Vec::from_iter(inputs.iter().flat_map(|input| input.upstream.clone()));
        upstream.sort_unstable();
        upstream.dedup();
        Lineage {
            node: self.nodes.len() - 1,
            is_from_sources: inputs.is_empty() || inputs.iter().any(|input| input.is_from_sources),
            upstream,
        }
    }

    pub fn annotate(&mut self, lineage: &Lineage, more: &str) {
        self.nodes[lineage.node].text += more;
    }

    pub fn refuse(&mut self, problem: String) {
        self.problem.get_or_insert_with(|| Error::config(problem));
    }

    /// A length of time in milliseconds, of at least `least`.
    pub fn span(&mut self, what: &str, span: Duration, least: i64) -> i64 {
        let most = TIME_LIMIT / 8;
        if !(least..=most).contains(&millis(span)) {
            self.refuse(format!(
                "{what} must be from {least} ms to 9 million years, not {span:?}"
            ));
        }
        millis(span).clamp(least, most)
    }

    /// Notes something that is stored. `kind` is "step" or "shuffle".
    pub fn stores(&mut self, kind: &str, name: &str, description: String) {
        if let Err(error) = check_name(name) {
            self.problem.get_or_insert(error);
        }
        if self
            .outline
            .insert(format!("{kind} {name}"), description)
            .is_some()
        {
            self.refuse(format!(
                "two {kind}s are named `{name}`; each needs a name of its own"
            ));
        }
    }

    /// A source's saved watermarks mean nothing in another kind of time.
    pub fn source_has(&mut self, topic: &str, time: &str) {
        self.outline.insert(format!("source {topic}"), time.into());
    }

    /// In an order that does not depend on the graph's.
    pub fn names_of(&self, upstream: &[Upstream]) -> String {
        let mut names = Vec::from_iter(upstream.iter().map(|upstream| match *upstream {
            Upstream::Shuffle(index) => format!("shuffle {}", self.pipes[index].name),
            Upstream::Stateful(index) => format!("step {}", self.steps[index].name),
        }));
        names.sort_unstable();
        names.join(" and ")
    }

    /// The shuffles that feed this outlet with no step in between.
    pub fn pipes_into(&mut self, outlet: &Arc<Outlet<()>>) -> impl Iterator<Item = &mut Pipe> {
        (self.pipes.iter_mut()).filter(move |pipe| Arc::ptr_eq(&pipe.outlet, outlet))
    }

    pub fn sink(&mut self, topic: &str, is_table: bool) -> usize {
        let known = self.sinks.iter().position(|sink| sink.topic == topic);
        let index = known.unwrap_or(self.sinks.len());
        self.sinks.extend(known.is_none().then(|| Sink {
            topic: topic.to_owned(),
            is_table,
            takes_event_time: None,
            largest: None,
        }));
        self.sinks[index].is_table &= is_table;
        index
    }

    pub fn compile(
        mut self,
        job: &str,
        partitions: u32,
        bad_records: BadRecords,
        may_idle: bool,
    ) -> Result<(Blueprint, Outline)> {
        check_name(job)?;
        if !(1..=32_768).contains(&partitions) {
            self.refuse(format!(
                "a job can have 1 to 32,768 partitions, not {partitions}"
            ));
        }
        self.problem.take().map_or(Ok(()), Err)?;
        let is_timed = self.check_time()?;
        self.check_topics(job, &bad_records)?;
        if may_idle {
            // While one source is idle the others move time, and must not take it past that one's disorder.
            let largest = self.inlets.iter().filter_map(|inlet| inlet.disorder).max();
            (self.inlets.iter_mut()).for_each(|inlet| inlet.disorder = largest);
        }
        // One placement for all, so that a key is in the same task in every shuffle.
        let shuffle = |pipe: &Pipe| {
            let topic = ShuffleTopic::new(format!("{job}-{}", pipe.name), partitions)?;
            Ok(topic.placed_like(&format!("{job}-shuffle")))
        };
        let shuffles = self.pipes.iter().map(shuffle).collect::<Result<Vec<_>>>()?;
        if !shuffles.is_empty() {
            self.outline
                .insert("partitions".into(), partitions.to_string());
        }
        let topics = (self.inlets.iter().map(|inlet| &*inlet.topic))
            .chain(shuffles.iter().map(ShuffleTopic::name));
        // A dead letter needs the very record, which a task may still find late.
        let may_combine = !matches!(bad_records, BadRecords::DeadLetters(_));
        let keying = |pipe: &Pipe| Keying {
            is_text: pipe.key_is_text,
            pane: (pipe.counted_in.concat().into_iter().reduce(common_divisor))
                .filter(|_| may_combine && pipe.counted_in.len() == pipe.outlet.branches()),
            is_queued: is_timed && pipe.queues == pipe.outlet.branches(),
        };
        let rules = Rules {
            keyings: self.pipes.iter().map(keying).collect(),
            bad_records,
            is_timed,
            topics: topics.map(|topic| (id_of(topic), topic.into())).collect(),
            shuffles,
            sinks: self.sinks,
        };
        let blueprint = Blueprint {
            rules,
            inlets: self.inlets,
            pipes: self.pipes,
            steps: self.steps,
            globals: self.globals,
            openings: self.openings,
            sources_call: self.sources_call,
        };
        Ok((blueprint, self.outline))
    }

    /// Whether the job has event time.
    fn check_time(&self) -> Result<bool> {
        let timed = self.inlets.iter().find(|inlet| inlet.disorder.is_some());
        let untimed = self.inlets.iter().find(|inlet| inlet.disorder.is_none());
        let why = (self
            .needs_time
            .as_ref()
            .map(|step| format!("`{step}` needs it")))
        .or(timed.map(|other| format!("source `{}` has it", other.topic)));
        match (untimed, why) {
            _ if self.inlets.is_empty() => Err(Error::config(
                "the job has no source; add one with `Job::source`",
            )),
            (Some(inlet), Some(why)) => Err(Error::config(format!(
                "source `{}` has no event time, and {why}; call `event_time` or `kafka_time` on that source",
                inlet.topic
            ))),
            _ => Ok(timed.is_some()),
        }
    }

    /// One topic in two roles would mix their records, or feed the job its own output.
    fn check_topics(&self, job: &str, bad_records: &BadRecords) -> Result<()> {
        let own = [
            "align",
            "outline",
            "positions",
            "source-job",
            "source-positions",
        ];
        let own = own
            .iter()
            .map(|suffix| (format!("{job}-{suffix}"), "one of the job's own topics"));
        let letters = match bad_records {
            BadRecords::DeadLetters(topic) => Some((topic.clone(), "the dead-letter topic")),
            _ => None,
        };
        let all = own
            .chain(
                self.pipes
                    .iter()
                    .map(|pipe| (format!("{job}-{}", pipe.name), "a shuffle")),
            )
            .chain(
                self.steps
                    .iter()
                    .map(|step| (format!("{job}-{}-changelog", step.name), "a changelog")),
            )
            .chain(
                self.inlets
                    .iter()
                    .map(|inlet| (inlet.topic.to_string(), "a source")),
            )
            .chain(self.sinks.iter().map(|sink| (sink.topic.clone(), "a sink")))
            .chain(letters);
        let mut roles = HashMap::new();
        for (topic, role) in all {
            let problem = match roles.insert(topic.clone(), role) {
                None => continue,
                Some(same) if same == role => "is a source twice; clone its stream instead".into(),
                Some(other) => format!("would be both {other} and {role}; rename one"),
            };
            return Err(Error::config(format!("topic `{topic}` {problem}")));
        }
        Ok(())
    }
}

fn common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
