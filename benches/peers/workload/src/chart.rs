//! An SVG of small bar charts, each on its own scale.

use std::fmt::Write;

use crate::Result;

pub const OURS: &str = "#1f6feb";
pub const THEIRS: &str = "#98a1ab";

const COLUMNS: usize = 3;
const TOP: usize = 56;
const PANEL_HEIGHT: usize = 150;
const BAR_LENGTH: usize = 165;
const FIGURE_WIDTH: usize = 57;

pub struct Chart<'a> {
    pub title: &'a str,
    pub note: &'a str,
    /// The room to the left of the bars.
    pub label_width: usize,
    pub panels: Vec<Panel<'a>>,
}

pub struct Panel<'a> {
    pub title: &'a str,
    pub bars: Vec<Bar<'a>>,
}

pub struct Bar<'a> {
    pub label: &'a str,
    pub colour: &'a str,
    /// The least, the median and the most, unless the row failed.
    pub values: Option<[f64; 3]>,
    /// What stands after the bar, or in its place.
    pub text: String,
}

impl Chart<'_> {
    pub fn svg(&self) -> Result<String> {
        let Self { title, note, .. } = self;
        let panel_width = self.label_width + BAR_LENGTH + FIGURE_WIDTH;
        let width = COLUMNS * panel_width;
        let height = TOP + self.panels.len().div_ceil(COLUMNS) * PANEL_HEIGHT;
        let mut out = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="11" fill="#222">
<rect width="{width}" height="{height}" fill="#fff"/>
<text x="10" y="22" font-size="15" font-weight="bold">{title}</text>
<text x="10" y="40">{note}</text>
"##
        );
        for (index, panel) in self.panels.iter().enumerate() {
            let (x, y) = (
                index % COLUMNS * panel_width,
                TOP + index / COLUMNS * PANEL_HEIGHT,
            );
            writeln!(out, r#"<g transform="translate({x} {y})">"#)?;
            panel.draw(&mut out, self.label_width as f64)?;
            writeln!(out, "</g>")?;
        }
        Ok(out + "</svg>\n")
    }
}

impl Panel<'_> {
    fn draw(&self, out: &mut String, start: f64) -> Result {
        writeln!(
            out,
            r#"<text x="10" y="12" font-weight="bold">{}</text>"#,
            self.title
        )?;
        let values = self.bars.iter().filter_map(|bar| bar.values).flatten();
        let longest = values.fold(f64::MIN_POSITIVE, f64::max);
        let x = |value: f64| (start + value / longest * BAR_LENGTH as f64).round();
        for (bar, top) in self.bars.iter().zip((20..).step_by(17)) {
            let (middle, baseline, mut end) = (top + 6, top + 10, start);
            writeln!(
                out,
                r#"<text x="{}" y="{baseline}" text-anchor="end">{}</text>"#,
                start - 6.0,
                bar.label
            )?;
            if let Some([least, median, most]) = bar.values.map(|values| values.map(x)) {
                writeln!(
                    out,
                    r#"<rect x="{start}" y="{top}" width="{}" height="12" fill="{}"/>"#,
                    (median - start).max(1.0),
                    bar.colour
                )?;
                writeln!(
                    out,
                    r##"<path d="M{least} {middle}H{most}" stroke="#222"/>"##
                )?;
                end = most + 5.0;
            }
            writeln!(out, r#"<text x="{end}" y="{baseline}">{}</text>"#, bar.text)?;
        }
        Ok(())
    }
}
