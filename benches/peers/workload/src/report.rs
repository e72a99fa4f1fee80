//! Medians and Markdown, for the reports of both drivers.

/// Sorted values, at least one.
pub struct Spread(Vec<f64>);

impl Spread {
    pub fn new(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        (!values.is_empty()).then_some(Self(values))
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    /// By nearest rank: 0 is the least and 100 the greatest.
    pub fn percentile(&self, percent: usize) -> f64 {
        self.0[(self.0.len() * percent).div_ceil(100).saturating_sub(1)]
    }

    /// The least, the median and the most.
    pub fn range(&self) -> [f64; 3] {
        [self.percentile(0), self.median(), self.percentile(100)]
    }
}

/// Short lines are filled up with empty cells.
pub fn grid(titles: &[&str], lines: impl IntoIterator<Item = Vec<String>>) -> String {
    let rule = "|---".repeat(titles.len());
    let mut out = format!("| {} |\n{rule}|\n", titles.join(" | "));
    for mut cells in lines {
        cells.resize(titles.len(), String::new());
        out += &format!("| {} |\n", cells.join(" | "));
    }
    out
}

/// The cell of a row that has no figures.
pub fn failed(why: &str) -> String {
    let first_line = why.lines().next().unwrap_or_default();
    format!("failed: `{}`", first_line.replace(['|', '`'], " "))
}
