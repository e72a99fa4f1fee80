use uuid::Uuid;

use super::*;
use crate::base::types::TopicPartition;
use crate::stream::app::evidence::Candidate;
use crate::stream::engine::{Ledger, Plan};
use crate::stream::job::StoredOutline;

const ID: Uuid = Uuid::from_bytes([1; 16]);

fn traces(group: &str, offsets: &[(&str, &str)]) -> Traces {
    let offset = |&(topic, metadata): &(&str, &str)| {
        (
            TopicPartition::new(topic, 0),
            Checkpoint::new(5).with_metadata(metadata),
        )
    };
    Traces {
        group: group.into(),
        offsets: offsets.iter().map(offset).collect(),
        ..Traces::default()
    }
}

fn evidence(changelogs: &[&str]) -> Evidence {
    let candidate = Candidate {
        id: ID,
        partitions: 1,
    };
    Evidence {
        name: "a".into(),
        tasks: traces("a", &[]),
        sources: traces("a-source", &[]),
        changelogs: changelogs
            .iter()
            .map(|name| ((*name).into(), candidate))
            .collect(),
        ..Evidence::default()
    }
}

fn typed(entries: &[(&str, &str)], changelogs: &[&str]) -> Evidence {
    let entries = entries
        .iter()
        .map(|&(name, what)| (name.into(), what.into()));
    Evidence {
        outline: Some(StoredOutline(entries.collect())),
        ..evidence(changelogs)
    }
}

fn topics(footprint: &Footprint) -> Vec<&str> {
    footprint.topics.keys().map(String::as_str).collect()
}

#[test]
fn a_plain_consumers_group_is_no_job() {
    let mut found = evidence(&["a-x-changelog"]);
    found.tasks = traces("a", &[("in", "")]);
    let own = Footprint::of(&found);
    assert!(own.stages.is_empty() && own.topics.is_empty() && own.doubts.is_empty());
}

#[test]
fn a_job_without_a_shuffle_does_not_claim_the_group_of_its_name() {
    let mut found = typed(&[("source in", "event time")], &[]);
    found.tasks = traces("a", &[("other", "")]);
    assert_eq!(Footprint::of(&found).groups(), ["a-source"]);
}

#[test]
fn a_retired_name_is_claimed_only_while_its_topic_is_the_old_one() {
    let entries = [
        ("shuffle k", "x"),
        ("shuffle old", "retired"),
        ("step s", "retired"),
    ];
    let mut found = typed(&entries, &["a-s-changelog"]);
    let noted = |id| Ledger {
        changelogs: [("a-s-changelog".into(), id)].into(),
        ..Ledger::default()
    };
    found.tasks = traces("a", &[("a-old", "")]);
    found.tasks.ledger = Some(noted(Uuid::max()));
    let own = Footprint::of(&found);
    assert_eq!(topics(&own), ["a-k", "a-outline", "a-positions"]);
    assert!(own.doubts.is_empty() && own.obstacle.is_none());

    (found.tasks.ledger, found.shuffles) = (Some(noted(ID)), ["a-old".into()].into());
    let all = ["a-k", "a-old", "a-outline", "a-positions", "a-s-changelog"];
    assert_eq!(topics(&Footprint::of(&found)), all);
}

#[test]
fn a_group_that_another_program_shares_is_an_obstacle() {
    let mut found = typed(&[("source in", "event time")], &[]);
    found.sources = traces("a-source", &[("in", "lane/1;0;1;1"), ("theirs", "t1:1:1")]);
    assert!(Footprint::of(&found).obstacle.unwrap().contains("`theirs`"));
}

#[test]
fn the_first_releases_window_count_is_known_even_without_offsets_and_its_other_tasks_are_in_doubt()
{
    let mut found = evidence(&["a-windows-changelog", "a-users-changelog"]);
    (found.has_board, found.shuffles) = (true, ["a-shuffle".into()].into());
    (found.sources.has_job_topic, found.sources.plan) = (true, Plan::decode(b"job/1 0\nin 0"));
    let own = Footprint::of(&found);
    assert_eq!(
        topics(&own),
        [
            "a-align",
            "a-shuffle",
            "a-source-job",
            "a-windows-changelog"
        ]
    );
    assert!(own.doubts.is_empty());

    // These tasks read something else, so the stage and the shuffle are not theirs.
    found.tasks = traces("a", &[("in", "t1:1:1")]);
    let own = Footprint::of(&found);
    assert_eq!(
        (own.groups(), topics(&own), own.doubts.len()),
        (vec!["a".into()], vec![], 2)
    );
}

#[test]
fn an_empty_input_is_not_taken_for_the_topic_that_it_is_named_like() {
    let mut found = evidence(&[]);
    found.tasks = traces("a", &[("a-job", "t1:1:1")]);
    found.tasks.has_job_topic = true;
    assert!(Footprint::of(&found).topics.is_empty());
}

#[test]
fn no_record_makes_a_topic_of_another_name_the_jobs() {
    let mut found = evidence(&[]);
    found.tasks.ledger = Some(Ledger {
        changelogs: [("orders".into(), ID)].into(),
        ..Ledger::default()
    });
    assert_eq!(topics(&Footprint::of(&found)), ["a-positions"]);
}
