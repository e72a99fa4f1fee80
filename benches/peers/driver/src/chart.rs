//! Records per CPU-second as a chart, with a panel for each scenario.

use workload::Result;
use workload::chart::{Bar, Chart, OURS, Panel, THEIRS};

use crate::contender::Client;
use crate::report::{PER_CPU, Results, figure};
use crate::scenario::Scenario;
use crate::trial::Row;

pub fn svg(results: &Results) -> Result<String> {
    let panels = results
        .iter()
        .filter(|(scenario, rows)| scenario.measures_throughput() && rows.len() > 1)
        .map(|(scenario, rows)| Panel {
            title: &scenario.title,
            bars: rows.iter().map(|row| bar(scenario, row)).collect(),
        });
    let chart = Chart {
        title: "Records per client CPU-second (more is better)",
        note: "Bars are medians; lines span the rounds. Each panel has its own scale. The floor is a bare socket loop, not a client.",
        label_width: 78,
        panels: panels.collect(),
    };
    chart.svg()
}

fn bar(scenario: &Scenario, row: &Row) -> Bar<'static> {
    let spread = PER_CPU.spread(scenario, row);
    let values = spread.map(|runs| runs.range());
    Bar {
        label: row.client.name(),
        colour: match row.client {
            Client::Handover | Client::HandoverC => OURS,
            Client::Floor => "#dde1e6",
            _ => THEIRS,
        },
        values,
        text: values.map_or("failed".into(), |[_, median, _]| figure(median)),
    }
}
