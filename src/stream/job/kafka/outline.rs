//! The topic `JOB-outline`, which says what a job has stored, so that one that does not fit is refused.

use crate::actors::admin::Admin;
use crate::base::clock::epoch_millis;
use crate::base::error::{Error, ErrorCode, ErrorKind, Result};
use crate::base::stored::{Format, put_count, put_text};
use crate::client::Client;
use crate::stream::engine::{Logbook, Notice, NoticeKind, start_again};
use crate::stream::job::definition::Settings;
use crate::stream::job::graph::Outline;

/// Its version also stands for the layouts of the steps' stores.
const FORMAT: Format = Format {
    name: "job outline",
    tag: *b"HOOL",
    version: 1,
};
const RETIRED: &str = "retired";

pub(super) async fn open(client: &Client, job: &Settings) -> Result<Logbook> {
    let topic = format!("{}-outline", job.name);
    let admin = Admin::new(client);
    let is_new = admin.look_up(&topic).await?.is_none();
    if is_new {
        refuse_namesake(client, &job.name).await?;
    }
    let log = Logbook::open(client, "outline topic", &topic, job.replication).await?;
    // Of two that start at once, at least one sees the other's topic now.
    if is_new && let Err(refusal) = refuse_namesake(client, &job.name).await {
        let stored = StoredOutline::read(client, &job.name).await?;
        if refusal.kind() == ErrorKind::Config && stored.is_some_and(|it| it.is_empty()) {
            admin.delete_topic(&topic).await.ok();
        }
        return Err(refusal);
    }
    Ok(log)
}

/// Jobs `a` and `a-source` would both have the group `a-source`, and its positions topic.
async fn refuse_namesake(client: &Client, job: &str) -> Result<()> {
    let shorter = job.strip_suffix("-source").map(str::to_owned);
    for other in shorter.into_iter().chain([format!("{job}-source")]) {
        let stored = match StoredOutline::read(client, &other).await {
            // It may have just been refused, and have taken its topic away.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Authorization | ErrorKind::UnknownTopic
                ) =>
            {
                None
            }
            stored => stored?,
        };
        if stored.is_some() {
            return Err(Error::config(format!(
                "jobs `{job}` and `{other}` would share a group; give this one another name, or remove \
                 that one with `handover app delete --app {other} --execute`"
            )));
        }
    }
    Ok(())
}

/// A job's outline, for one who does not have its graph.
#[derive(Clone, Debug, Default)]
pub(crate) struct StoredOutline(pub Outline);

impl StoredOutline {
    /// `None` unless the job has an outline topic.
    pub async fn read(client: &Client, job: &str) -> Result<Option<Self>> {
        let topic = format!("{job}-outline");
        let found = Logbook::existing(client, &topic, |record| {
            FORMAT.tags(record.value().unwrap_or_default())
        });
        let Some(log) = found.await? else {
            return Ok(None);
        };
        let mut stored = Outline::new();
        let take = |record: &[u8]| match FORMAT.tags(record) {
            true => apply(&mut stored, record),
            false => Ok(()),
        };
        log.read(take).await.map(|()| Some(Self(stored)))
    }

    /// So it is until a start has got through all its checks.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_event_time(&self) -> bool {
        !self.0.values().any(|what| what == "no event time")
    }

    /// The names of each "source", "shuffle" or "step", with whether it has been retired.
    pub fn names(&self, kind: &str) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().filter_map(move |(entry, what)| {
            Some((
                entry.strip_prefix(kind)?.strip_prefix(' ')?,
                what == RETIRED,
            ))
        })
    }
}

/// Fails unless the job fits what is stored, and gives what is new.
pub(super) async fn check(log: &Logbook, job: &Settings, outline: &Outline) -> Result<Outline> {
    let mut stored = Outline::new();
    log.read(|record| apply(&mut stored, record)).await?;
    compare(&job.name, &stored, outline, &job.retired)
}

/// For a job with no outline. A copy of the first release would take a record that stands for many as one.
pub(super) async fn refuse_older_copies(
    client: &Client,
    log: &Logbook,
    job: &Settings,
) -> Result<()> {
    let members = match Admin::new(client).describe_group(&job.name).await {
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => 0,
        group => group?.members().len(),
    };
    // The outline is read second: a copy of this release has stored one by the time it joins.
    let mut has_outline = false;
    if members > 0 {
        let note = |_: &[u8]| {
            has_outline = true;
            Ok(())
        };
        log.read(note).await?;
    }
    if members == 0 || has_outline {
        return Ok(());
    }
    Err(Error::config(format!(
        "group `{}` has members that are no copies of this job as a typed one, such as those of an \
         earlier release; stop them all, let a killed one's session time out, and start this one again",
        job.name
    )))
}

/// Keeps the first release from starting on this job, where it would count a record that stands for many as one.
pub(super) async fn bar_older_copies(client: &Client, job: &str, job_topic: &str) -> Result<()> {
    let (log, mut is_barred) = (Logbook::at(client, job_topic), false);
    let note = |value: &[u8]| {
        is_barred |= Notice::is_one(value);
        Ok(())
    };
    log.read(note).await?;
    let notice = Notice {
        kind: NoticeKind::IsTyped,
        job: job.into(),
        time: epoch_millis(),
        groups: Vec::new(),
        topics: Vec::new(),
    };
    match is_barred {
        true => Ok(()),
        false => log.propose(&notice.encode()).await,
    }
}

/// As `check`, and stores what is new.
pub(super) async fn record(log: &Logbook, job: &Settings, outline: &Outline) -> Result<()> {
    loop {
        let news = check(log, job, outline).await?;
        if news.is_empty() {
            return Ok(());
        }
        log.propose(&encode(&news)).await?;
    }
}

fn encode(entries: &Outline) -> Vec<u8> {
    FORMAT.encode(|out| {
        put_count(out, entries.len());
        entries
            .iter()
            .flat_map(|(name, what)| [name, what])
            .for_each(|text| put_text(out, text));
    })
}

/// A record that contradicts an earlier one lost a race, and counts for nothing.
fn apply(stored: &mut Outline, record: &[u8]) -> Result<()> {
    let entries = FORMAT.decode(record, |fields| {
        fields.list(|fields| Some((fields.text()?.to_owned(), fields.text()?.to_owned())))
    });
    let remedy =
        "if it is damaged, delete that topic, and the job adopts the graph that it is started with";
    let entries = entries.map_err(|error| error.advise(remedy))?;
    let agrees = |(name, what): &(String, String)| {
        what == RETIRED || stored.get(name).is_none_or(|old| old == what)
    };
    if entries.iter().all(agrees) {
        stored.extend(entries);
    }
    Ok(())
}

/// What is read is written back, and agrees with itself.
#[cfg(feature = "unstable")]
pub(crate) fn fuzz_outline(record: &[u8]) {
    let (mut stored, mut again) = (Outline::new(), Outline::new());
    if apply(&mut stored, record).is_ok() {
        assert!(apply(&mut again, &encode(&stored)).is_ok() && again == stored);
        let _ = compare("job", &stored, &Outline::new(), &[]);
    }
}

/// The name of a step or a shuffle. Nothing else can be retired.
fn own_name(entry: &str) -> Option<&str> {
    entry
        .strip_prefix("step ")
        .or(entry.strip_prefix("shuffle "))
}

/// What has to be added to `stored`, or every difference.
fn compare(job: &str, stored: &Outline, wanted: &Outline, retired: &[String]) -> Result<Outline> {
    let is_retired = |entry: &str| retired.iter().any(|name| own_name(entry) == Some(name));
    let (mut news, mut differences) = (Outline::new(), Vec::new());
    for (name, what) in wanted {
        let difference = match stored.get(name) {
            _ if is_retired(name) => "is given to `retire` and is still in the graph".into(),
            None => {
                news.insert(name.clone(), what.clone());
                continue;
            }
            Some(old) if old == what => continue,
            Some(old) if old == RETIRED => "has been retired".into(),
            Some(old) => format!("was `{old}` and is now `{what}`"),
        };
        differences.push((name, difference));
    }
    let gone = stored
        .iter()
        .filter(|(name, old)| !wanted.contains_key(*name) && *old != RETIRED);
    for (name, old) in gone.filter(|(name, _)| *name != "partitions") {
        match is_retired(name) {
            true => drop(news.insert(name.clone(), RETIRED.into())),
            false => differences.push((name, format!("was `{old}` and is gone"))),
        }
    }
    if differences.is_empty() {
        return Ok(news);
    }
    let rename = match differences.iter().all(|(name, _)| own_name(name).is_some()) {
        true => " or give what has changed a new name, and its old one to `Job::retire`;",
        false => "",
    };
    let differences = Vec::from_iter(
        differences
            .iter()
            .map(|(name, how)| format!("{name} {how}")),
    );
    Err(Error::config(format!(
        "job `{job}` does not fit what it has stored: {}. Change it back;{rename} or {}",
        differences.join(", and "),
        start_again(job)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::stored::hex;

    fn outline(entries: &[(&str, &str)]) -> Outline {
        entries
            .iter()
            .map(|&(name, what)| (name.into(), what.into()))
            .collect()
    }

    #[test]
    fn an_outline_keeps_its_bytes() {
        let bytes = encode(&outline(&[("job", "x")]));
        assert_eq!(
            hex(&bytes[..bytes.len() - 4]),
            "484f4f4c0100000001000000036a6f620000000178"
        );
    }

    #[test]
    fn the_first_of_two_racing_copies_stands_whole() {
        let mut stored = Outline::new();
        let first = outline(&[("step a", "1")]);
        for record in [&first, &outline(&[("step a", "2"), ("step b", "2")])] {
            apply(&mut stored, &encode(record)).unwrap();
        }
        assert_eq!(stored, first);
    }

    #[test]
    fn steps_may_be_added_and_retired_and_nothing_else() {
        let stored = outline(&[("step a", "1"), ("step b", "1"), ("step c", RETIRED)]);
        let grown = outline(&[("step a", "1"), ("step d", "1")]);
        let news = compare("j", &stored, &grown, &["b".into()]).unwrap();
        assert_eq!(news, outline(&[("step b", RETIRED), ("step d", "1")]));
        let error = compare(
            "j",
            &stored,
            &outline(&[("step a", "2"), ("step c", "1")]),
            &[],
        )
        .unwrap_err();
        let differences = "step a was `1` and is now `2`, and step c has been retired, and step b was `1` and is gone";
        assert!(error.to_string().contains(differences), "{error}");
        let error = compare("j", &stored, &grown, &["a".into(), "b".into()]).unwrap_err();
        assert!(error.to_string().contains("still in the graph"), "{error}");
    }

    #[test]
    fn a_source_cannot_be_retired_or_change_its_time() {
        let stored = outline(&[("source a", "Kafka time")]);
        for wanted in [Outline::new(), outline(&[("source a", "event time")])] {
            let error = compare("j", &stored, &wanted, &["a".into()]).unwrap_err();
            assert!(
                error
                    .to_string()
                    .ends_with(&format!("back; or {}", start_again("j"))),
                "{error}"
            );
        }
    }
}
