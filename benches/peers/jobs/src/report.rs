//! The figures as Markdown, and as a chart of CPU per event.

use std::collections::BTreeSet;
use std::path::Path;

use workload::Result;
use workload::chart::{Bar, Chart, OURS, Panel, THEIRS};
use workload::report::{failed, grid};

use crate::figures::{Figures, Metric, Row, Table};
use crate::run::Overtime;

const COMPARED: [(Metric, &str); 4] = [
    (Metric::Cpu, "CPU"),
    (Metric::Wall, "Wall"),
    (Metric::Rss, "Peak RSS"),
    (Metric::P99, "p99 latency"),
];

/// Writes jobs.md and jobs.svg, and returns the first.
pub fn write(directory: &Path, conditions: &str, tables: &[Table]) -> Result<String> {
    let mut markdown = format!("{conditions}\n");
    markdown.extend(tables.iter().map(section));
    markdown += &summary(tables);
    std::fs::write(directory.join("jobs.md"), &markdown)?;
    std::fs::write(directory.join("jobs.svg"), chart(tables).svg()?)?;
    Ok(markdown)
}

/// One run, for showing progress.
pub fn line(figures: &Figures) -> String {
    let cells = figures.iter().map(|(metric, value)| {
        let (what, unit) = metric.title().split_once(", ").unwrap_or_default();
        format!("{what} {} {unit}", metric.show(*value))
    });
    Vec::from_iter(cells).join(", ")
}

fn section(table: &Table) -> String {
    let runs = table.rows.iter().flat_map(|row| &row.rounds).flatten();
    let metrics = BTreeSet::from_iter(runs.flat_map(|run| run.keys().copied()));
    let mut titles = vec!["Engine"];
    titles.extend(metrics.iter().map(|metric| metric.title()));
    if metrics.is_empty() {
        titles.push("Outcome");
    }
    let lines = table.rows.iter().map(|row| {
        let mut cells = vec![row.engine.title().to_owned()];
        cells.extend(failure(row));
        cells.extend(
            metrics
                .iter()
                .filter_map(|metric| Some(metric.show(row.median(*metric)?))),
        );
        cells
    });
    format!(
        "\n## {}\n\n{}\n\n{}",
        table.work.title(),
        table.input,
        grid(&titles, lines)
    )
}

fn failure(row: &Row) -> Option<String> {
    let error = row.rounds.as_ref().err()?;
    if error.is::<Overtime>() {
        return Some(error.to_string());
    }
    Some(failed(&error.to_string()))
}

fn summary(tables: &[Table]) -> String {
    let mut lines = Vec::new();
    for table in tables {
        for ours in table.rows.iter().filter(|row| !row.engine.is_peer()) {
            let ratios = COMPARED.map(|(metric, _)| ratio(table, ours, metric));
            if ratios.iter().any(Option::is_some) {
                let mut cells = vec![table.work.title().into(), ours.engine.title().into()];
                cells.extend(ratios.map(Option::unwrap_or_default));
                lines.push(cells);
            }
        }
    }
    if lines.is_empty() {
        return String::new();
    }
    let titles = [&["Work", "Engine"][..], &COMPARED.map(|(_, title)| title)].concat();
    format!(
        "\n## handover against the best peer\n\nEach ratio is handover's figure over the lowest of the peers that finished, so less is better.\n\n{}",
        grid(&titles, lines)
    )
}

fn ratio(table: &Table, ours: &Row, metric: Metric) -> Option<String> {
    let peers = table.rows.iter().filter(|row| row.engine.is_peer());
    let (best, peer) = peers
        .filter_map(|row| Some((row.median(metric)?, row.engine)))
        .min_by(|a, b| a.0.total_cmp(&b.0))?;
    let ratio = ours.median(metric)? / best;
    Some(match ratio.is_normal() {
        true => format!("{ratio:.2} ({})", peer.title()),
        false => "lost in the start-up".into(),
    })
}

fn chart(tables: &[Table]) -> Chart<'_> {
    let bar = |row: &Row| Bar {
        label: row.engine.title(),
        colour: if row.engine.is_peer() { THEIRS } else { OURS },
        values: row.spread(Metric::Cpu),
        text: (row.median(Metric::Cpu).map(|cpu| Metric::Cpu.show(cpu)))
            .or_else(|| row.verdict())
            .unwrap_or_default(),
    };
    let backlogs = tables.iter().filter(|table| !table.work.is_live());
    let panels = backlogs.map(|table| Panel {
        title: table.work.title(),
        bars: table.rows.iter().map(bar).collect(),
    });
    Chart {
        title: "Microseconds of CPU per event (less is better)",
        note: "Exactly once, from Kafka to Kafka, with every result checked. Start-up is left out. Each panel has its own scale.",
        label_width: 165,
        panels: panels.collect(),
    }
}
