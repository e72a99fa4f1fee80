//! A job and a plan for people to read.

use std::fmt::Debug;
use std::io::{self, Write};

use handover::app::{AppDescription, Removal, StageDescription};

use crate::table::{cell, write_table};

/// A wide job can wait for thousands of partitions alike.
const MOST_HOLDUPS: usize = 10;

/// The name of an enum's variant, in lower case.
pub fn word(variant: impl Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

pub fn description(out: &mut impl Write, app: &AppDescription) -> io::Result<()> {
    writeln!(out, "Job {}, watermark {}", app.name, time(app.watermark()))?;
    if !app.holdups.is_empty() {
        writeln!(out, "\nWaiting because")?;
    }
    for holdup in app.holdups.iter().take(MOST_HOLDUPS) {
        writeln!(
            out,
            "  {}\n    remedy: {}",
            holdup.reason.escape_debug(),
            holdup.remedy
        )?;
    }
    if let more @ 1.. = app.holdups.len().saturating_sub(MOST_HOLDUPS) {
        writeln!(out, "  and {more} more, which -J lists")?;
    }
    app.stages.iter().try_for_each(|it| stage(out, it))?;
    writeln!(out, "\nInternal topics")?;
    let rows = app
        .topics
        .iter()
        .map(|topic| [topic.name.clone(), topic.role.to_string()]);
    write_table(out, "  ", ["TOPIC", "ROLE"], rows)
}

fn stage(out: &mut impl Write, stage: &StageDescription) -> io::Result<()> {
    writeln!(
        out,
        "\nStage {}: group {} ({}), members {}, lag {}, watermark {}",
        word(stage.kind),
        stage.group,
        stage.state.as_deref().unwrap_or("absent").escape_debug(),
        stage.members.len(),
        stage.lag(),
        time(stage.watermark()),
    )?;
    // Their ids are too long to repeat in each row.
    let number = |id: &Option<String>| {
        let mut ids = stage.members.iter().map(|member| Some(member.member_id()));
        cell(
            ids.position(|own| own == id.as_deref())
                .map(|index| index + 1),
        )
    };
    let members = (1..).zip(&stage.members).map(|(number, member): (u32, _)| {
        [
            number.to_string(),
            member.host().into(),
            member.client_id().into(),
        ]
    });
    write_table(out, "  ", ["MEMBER", "HOST", "CLIENT"], members)?;
    let tasks = stage.tasks().into_iter().map(|task| {
        [
            task.number.to_string(),
            number(&task.member),
            task.lag.to_string(),
            time(task.watermark),
        ]
    });
    write_table(out, "  ", ["TASK", "MEMBER", "LAG", "WATERMARK"], tasks)?;
    let inputs = stage.inputs.iter().map(|input| {
        [
            input.partition.topic().into(),
            input.partition.partition().to_string(),
            cell(input.lane),
            number(&input.member),
            cell(input.committed),
            input.end.to_string(),
            input.lag().to_string(),
            word(input.activity),
            time(input.watermark),
        ]
    });
    let titles = [
        "TOPIC",
        "PARTITION",
        "LANE",
        "MEMBER",
        "COMMITTED",
        "END",
        "LAG",
        "STATE",
        "WATERMARK",
    ];
    write_table(out, "  ", titles, inputs)
}

pub fn plan(out: &mut impl Write, plan: &Removal) -> io::Result<()> {
    for group in plan.groups() {
        writeln!(out, "delete group {group}")?;
    }
    for (verb, topics) in [
        ("delete", plan.deleted_topics()),
        ("empty", plan.emptied_topics()),
    ] {
        for topic in topics {
            writeln!(
                out,
                "{verb} topic {} ({})",
                topic.name.escape_debug(),
                topic.role
            )?;
        }
    }
    Ok(())
}

/// Epoch milliseconds, and the same in UTC.
fn time(millis: Option<i64>) -> String {
    match millis {
        None => "none".into(),
        Some(i64::MAX) => "end".into(),
        Some(millis @ 0..) if let Ok(utc) = jiff::Timestamp::from_second(millis / 1000) => {
            format!("{millis} ({utc})")
        }
        Some(millis) => millis.to_string(),
    }
}
