//! A job and a plan as JSON.

use handover::app::{AppDescription, Holdup, InputProgress, OwnTopic, Removal, StageDescription};
use serde_json::{Value, json};

use super::text::word;

pub fn description(app: &AppDescription) -> Value {
    json!({
        "app": app.name,
        "watermark": app.watermark(),
        "unfinished": app.unfinished.map(word),
        "stages": Value::from_iter(app.stages.iter().map(stage)),
        "topics": topics(&app.topics),
        "holdups": Value::from_iter(app.holdups.iter().map(holdup)),
    })
}

pub fn plan(name: &str, plan: &Removal) -> Value {
    json!({
        "app": name,
        "action": word(plan.kind()),
        "delete_groups": plan.groups(),
        "delete_topics": topics(plan.deleted_topics()),
        "empty_topics": topics(plan.emptied_topics()),
    })
}

fn stage(stage: &StageDescription) -> Value {
    let members = stage.members.iter().map(|member| {
        json!({
            "member_id": member.member_id(),
            "instance_id": member.instance_id(),
            "client_id": member.client_id(),
            "host": member.host(),
        })
    });
    let tasks = stage.tasks().into_iter().map(|task| {
        json!({ "task": task.number, "member_id": task.member, "lag": task.lag, "watermark": task.watermark })
    });
    json!({
        "kind": word(stage.kind),
        "group": stage.group,
        "state": stage.state,
        "lag": stage.lag(),
        "watermark": stage.watermark(),
        "members": Value::from_iter(members),
        "tasks": Value::from_iter(tasks),
        "partitions": Value::from_iter(stage.inputs.iter().map(partition)),
    })
}

fn partition(input: &InputProgress) -> Value {
    json!({
        "topic": input.partition.topic(),
        "partition": input.partition.partition(),
        "lane": input.lane,
        "member_id": input.member,
        "committed": input.committed,
        "end": input.end,
        "lag": input.lag(),
        "watermark": input.watermark,
        "activity": word(input.activity),
        "waiting_for_lanes": input.waiting_for,
    })
}

fn holdup(holdup: &Holdup) -> Value {
    let partition = holdup.partition.as_ref();
    json!({
        "cause": holdup.cause.to_string(),
        "group": holdup.group,
        "topic": partition.map(|partition| partition.topic()),
        "partition": partition.map(|partition| partition.partition()),
        "lane": holdup.lane,
        "reason": holdup.reason,
        "remedy": holdup.remedy,
    })
}

fn topics(topics: &[OwnTopic]) -> Value {
    let topic = |topic: &OwnTopic| json!({ "topic": topic.name, "role": topic.role.to_string() });
    topics.iter().map(topic).collect()
}
