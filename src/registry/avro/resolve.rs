//! Schema resolution, as Avro's specification has it: a datum of the writer's schema becomes one of the reader's.

use std::collections::HashMap;
use std::mem::discriminant;

use smallvec::SmallVec;

use super::datum::Input;
use super::pack::pack_default;
use super::types::{Meaning, Member, ROOT, Shape, Type, Types};
use crate::base::error::BoxError;
use crate::protocol::record::{write_bytes, write_varint};

pub(super) struct Plan {
    written: Types,
    /// The first is for the whole datum.
    steps: Vec<Step>,
}

/// What to do for one of the writer's types and one of the reader's.
enum Step {
    /// With the writer's type.
    Copy(usize),
    LongToFloat,
    LongToDouble,
    FloatToDouble,
    /// For each of the writer's symbols, the reader's or why it has none.
    Enum(Vec<Result<i64, String>>),
    /// With whether each has a key.
    Items(usize, bool),
    /// A step for each of the writer's branches.
    FromUnion(Vec<usize>),
    IntoUnion(i64, usize),
    /// The types of the writer's fields, and where each of the reader's comes from.
    Record(Vec<usize>, Vec<Source>),
    /// Only a datum that comes here fails, since a branch may never be written.
    Fail(String),
}

enum Source {
    /// With its position in the writer's record, its step, and its name in the reader's.
    Field(usize, usize, String),
    Default(Vec<u8>),
}

struct Planner<'a> {
    written: &'a Types,
    read: &'a Types,
    /// Each pair that needs a step, at that step's index.
    pairs: Vec<(usize, usize)>,
    indexes: HashMap<(usize, usize), usize>,
}

impl Plan {
    pub fn new(written: Types, read: &Types) -> Self {
        let (mut steps, mut planner) = (
            Vec::new(),
            Planner {
                written: &written,
                read,
                pairs: Vec::new(),
                indexes: HashMap::new(),
            },
        );
        planner.step_for(ROOT, ROOT);
        while let Some(&(from, to)) = planner.pairs.get(steps.len()) {
            steps.push(planner.plan(from, to).unwrap_or_else(Step::Fail));
        }
        Self { written, steps }
    }

    pub fn apply(&self, datum: &[u8]) -> Result<Vec<u8>, BoxError> {
        let (input, mut out) = (&mut Input::new(datum), Vec::with_capacity(datum.len() + 16));
        self.run(0, input, &mut out, 0)?;
        input.end().map(|()| out)
    }

    fn run(
        &self,
        step: usize,
        input: &mut Input<'_>,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Result<(), BoxError> {
        input.fuel.step(depth)?;
        match &self.steps[step] {
            Step::Copy(of) => out.extend_from_slice(input.skip(&self.written, *of, depth)?),
            Step::LongToFloat => out.extend((input.long()? as f32).to_le_bytes()),
            Step::LongToDouble => out.extend((input.long()? as f64).to_le_bytes()),
            Step::FloatToDouble => {
                out.extend(f64::from(f32::from_le_bytes(input.array()?)).to_le_bytes())
            }
            Step::Enum(symbols) => write_varint(out, input.choice(symbols)?.clone()?),
            Step::Items(step, has_keys) => {
                while let Some(count) = input.block()? {
                    write_varint(out, count as i64);
                    for _ in 0..count {
                        if *has_keys {
                            write_bytes(out, Some(input.bytes()?));
                        }
                        self.run(*step, input, out, depth + 1)?;
                    }
                }
                out.push(0);
            }
            Step::FromUnion(steps) => self.run(*input.choice(steps)?, input, out, depth + 1)?,
            Step::IntoUnion(branch, step) => {
                write_varint(out, *branch);
                self.run(*step, input, out, depth)?;
            }
            Step::Record(types, sources) => {
                let fields = types
                    .iter()
                    .map(|of| input.set_aside(&self.written, *of, depth + 1));
                let (fields, rest) = (
                    fields.collect::<Result<SmallVec<[_; 16]>, _>>()?,
                    input.rest,
                );
                for source in sources {
                    match source {
                        Source::Default(bytes) => out.extend_from_slice(bytes),
                        Source::Field(position, step, name) => {
                            input.rest = fields[*position];
                            (self.run(*step, input, out, depth + 1))
                                .map_err(|why| format!("in `{name}`, {why}"))?;
                        }
                    }
                }
                input.rest = rest;
            }
            Step::Fail(why) => return Err(why.clone().into()),
        }
        Ok(())
    }
}

impl Planner<'_> {
    fn step_for(&mut self, from: usize, to: usize) -> usize {
        *self.indexes.entry((from, to)).or_insert_with(|| {
            self.pairs.push((from, to));
            self.pairs.len() - 1
        })
    }

    fn plan(&mut self, from: usize, to: usize) -> Result<Step, String> {
        let (types, written, read) = (self.read, &self.written[from], &self.read[to]);
        let mismatch = || {
            let advice = if read.names.is_empty() {
                ""
            } else {
                "; if it was renamed, add the old name to `aliases`"
            };
            format!(
                "`{}` was written, which cannot be read as `{}`{advice}",
                written.label(),
                read.label()
            )
        };
        match (&written.shape, &read.shape) {
            (Shape::Union(branches), _) => {
                return Ok(Step::FromUnion(
                    branches
                        .iter()
                        .map(|from| self.step_for(*from, to))
                        .collect(),
                ));
            }
            (_, Shape::Union(branches)) => {
                let fits = branches
                    .iter()
                    .enumerate()
                    .filter_map(|(at, to)| Some((distance(written, &types[*to])?, at)));
                let (_, at) = fits.min().ok_or_else(mismatch)?;
                return Ok(Step::IntoUnion(
                    at as i64,
                    self.step_for(from, branches[at]),
                ));
            }
            _ => distance(written, read).ok_or_else(mismatch)?,
        };
        match (written.meaning, read.meaning) {
            (Some(Meaning::Time(from)), Some(Meaning::Time(to))) if from != to => {
                return Err(format!(
                    "a {from} was written, and would be wrong as a {to}"
                ));
            }
            (
                Some(Meaning::Decimal { scale: from, .. }),
                Some(Meaning::Decimal { scale: to, .. }),
            ) if from != to => {
                return Err(format!(
                    "a decimal of scale {from} was written, and would be wrong at scale {to}"
                ));
            }
            _ => {}
        }
        Ok(match (&written.shape, &read.shape) {
            (Shape::Int | Shape::Long, Shape::Float) => Step::LongToFloat,
            (Shape::Int | Shape::Long, Shape::Double) => Step::LongToDouble,
            (Shape::Float, Shape::Double) => Step::FloatToDouble,
            (Shape::Array(from), Shape::Array(to)) => Step::Items(self.step_for(*from, *to), false),
            (Shape::Map(from), Shape::Map(to)) => Step::Items(self.step_for(*from, *to), true),
            (Shape::Enum(from, _), Shape::Enum(to, default)) => {
                let indexes: HashMap<_, _> = to.iter().zip(0..).collect();
                let index = |symbol| {
                    let found = indexes
                        .get(symbol)
                        .or_else(|| indexes.get(default.as_ref()?));
                    let problem = || {
                        format!(
                            "`{}` has no symbol `{symbol}`; add it, or a `default`",
                            read.label()
                        )
                    };
                    found.copied().ok_or_else(problem)
                };
                Step::Enum(from.iter().map(index).collect())
            }
            (Shape::Record(from), Shape::Record(to)) => self.record(from, to)?,
            _ => Step::Copy(from),
        })
    }

    fn record(&mut self, written: &[Member], read: &[Member]) -> Result<Step, String> {
        let positions: HashMap<_, _> = written.iter().map(|it| &it.name).zip(0..).collect();
        let sources = read.iter().map(|member| {
            let mut names = [&member.name].into_iter().chain(&member.aliases);
            Ok(match names.find_map(|name| positions.get(name)) {
                Some(&at) => Source::Field(
                    at,
                    self.step_for(written[at].of, member.of),
                    member.name.clone(),
                ),
                None => {
                    Source::Default(pack_default(self.read, member).map_err(|why| why.to_string())?)
                }
            })
        });
        let sources = sources.collect::<Result<_, String>>()?;
        Ok(Step::Record(
            written.iter().map(|it| it.of).collect(),
            sources,
        ))
    }
}

/// How far the reader's type is from the writer's, or `None` if it cannot stand for it.
fn distance(written: &Type, read: &Type) -> Option<u8> {
    let short = |name: &'_ str| name.rsplit('.').next().map(String::from);
    match (&written.shape, &read.shape) {
        (Shape::Fixed(from), Shape::Fixed(to)) if from != to => None,
        (from, to) if discriminant(from) == discriminant(to) => match written.names.first() {
            None => Some(0),
            Some(name) if read.names.contains(name) => Some(0),
            Some(name) => read
                .names
                .iter()
                .any(|it| short(it) == short(name))
                .then_some(1),
        },
        (Shape::Int, Shape::Long)
        | (Shape::Int | Shape::Long, Shape::Float | Shape::Double)
        | (Shape::Float, Shape::Double)
        | (Shape::String, Shape::Bytes)
        | (Shape::Bytes, Shape::String) => Some(2),
        _ => None,
    }
}
