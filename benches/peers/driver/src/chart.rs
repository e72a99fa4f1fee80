//! Records per CPU-second as an SVG: one small bar chart for each scenario, on its own scale.

use std::fmt::Write;

use workload::Result;

use crate::contender::Client;
use crate::report::{PER_CPU, Results, figure};
use crate::scenario::Scenario;
use crate::trial::Row;

const COLUMNS: usize = 3;
const PANEL_WIDTH: usize = 300;
const PANEL_HEIGHT: usize = 150;
const TOP: usize = 56;
const BAR_START: f64 = 78.0;
const BAR_LENGTH: f64 = 165.0;

pub fn svg(results: &Results) -> Result<String> {
    let panels: Vec<_> = results
        .iter()
        .filter(|(scenario, rows)| scenario.measures_throughput() && rows.len() > 1)
        .collect();
    let (width, height) = (
        COLUMNS * PANEL_WIDTH,
        TOP + panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT,
    );
    let mut out = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#222">
<rect width="{width}" height="{height}" fill="#fff"/>
<text x="10" y="22" font-size="15" font-weight="bold">Records per client CPU-second (more is better)</text>
<text x="10" y="40">Bars are medians; lines span the rounds. Each panel has its own scale. The floor is a bare socket loop, not a client.</text>
"##
    );
    for (index, (scenario, rows)) in panels.into_iter().enumerate() {
        let (x, y) = (
            index % COLUMNS * PANEL_WIDTH,
            TOP + index / COLUMNS * PANEL_HEIGHT,
        );
        writeln!(out, r#"<g transform="translate({x} {y})">"#)?;
        panel(&mut out, scenario, rows)?;
        writeln!(out, "</g>")?;
    }
    Ok(out + "</svg>\n")
}

fn panel(out: &mut String, scenario: &Scenario, rows: &[Row]) -> Result {
    writeln!(
        out,
        r#"<text x="10" y="12" font-weight="bold">{}</text>"#,
        scenario.title
    )?;
    let spreads = rows.iter().map(|row| PER_CPU.spread(scenario, row));
    let longest = spreads
        .clone()
        .flatten()
        .map(|spread| spread.percentile(100))
        .fold(0.0, f64::max);
    let x = |value: f64| (BAR_START + value / longest * BAR_LENGTH).round();
    for ((row, spread), top) in rows.iter().zip(spreads).zip((20..).step_by(17)) {
        let (middle, baseline) = (top + 6, top + 10);
        writeln!(
            out,
            r#"<text x="{}" y="{baseline}" text-anchor="end">{}</text>"#,
            BAR_START - 6.0,
            row.client.name()
        )?;
        let Some(spread) = spread else {
            writeln!(out, r#"<text x="{BAR_START}" y="{baseline}">failed</text>"#)?;
            continue;
        };
        let colour = match row.client {
            Client::Handover | Client::HandoverC => "#1f6feb",
            Client::Floor => "#dde1e6",
            _ => "#98a1ab",
        };
        let (length, least, most) = (
            x(spread.median()) - BAR_START,
            x(spread.percentile(0)),
            x(spread.percentile(100)),
        );
        writeln!(
            out,
            r#"<rect x="{BAR_START}" y="{top}" width="{length}" height="12" fill="{colour}"/>"#
        )?;
        writeln!(
            out,
            r##"<path d="M{least} {middle}H{most}" stroke="#222"/>"##
        )?;
        writeln!(
            out,
            r#"<text x="{}" y="{baseline}">{}</text>"#,
            most + 5.0,
            figure(spread.median())
        )?;
    }
    Ok(())
}
