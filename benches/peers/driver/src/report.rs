//! The results as Markdown.

use workload::Result;
use workload::report::{Spread, failed, grid};

use crate::contender::{Client, Sample};
use crate::scenario::{Kind, Scenario};
use crate::trial::Row;

pub type Results<'a> = [(&'a Scenario, Vec<Row>)];

/// One figure of a run.
pub struct Metric {
    title: &'static str,
    of: fn(&Scenario, &Sample) -> f64,
}

pub const PER_CPU: Metric = Metric {
    title: "Records per CPU-second",
    of: |scenario, run| scenario.count as f64 / run.cpu_seconds,
};
const PER_SECOND: Metric = Metric {
    title: "Records per second",
    of: |scenario, run| scenario.count as f64 / run.wall_seconds,
};
const RSS: Metric = Metric {
    title: "Peak RSS, bytes",
    of: |_, run| run.peak_rss_bytes,
};
const WIRE: Metric = Metric {
    title: "Wire bytes",
    of: |_, run| run.wire_bytes,
};
const LOAD: Metric = Metric {
    title: "CPU ms per second",
    of: |_, run| 1000.0 * run.cpu_seconds / run.wall_seconds,
};

/// The series of times that contenders report, in microseconds.
const TIMES: [(&str, &str); 4] = [
    ("latency", "latency"),
    ("first", "first record"),
    ("wakeup", "wakeup"),
    ("close", "close"),
];

impl Metric {
    /// Nothing for a row that failed.
    pub fn spread(&self, scenario: &Scenario, row: &Row) -> Option<Spread> {
        Spread::new(row.samples.iter().map(|run| (self.of)(scenario, run)))
            .filter(|_| row.failure.is_none())
    }

    fn cell(&self, scenario: &Scenario, row: &Row) -> String {
        self.spread(scenario, row)
            .map_or_else(String::new, |spread| {
                let [least, median, most] = spread.range().map(figure);
                format!("{median} ({least}–{most})")
            })
    }

    /// handover's median over the best among the `others`, and whose that is.
    fn ratio(
        &self,
        scenario: &Scenario,
        rows: &[Row],
        others: fn(Client) -> bool,
        more_is_better: bool,
    ) -> Option<String> {
        let medians = rows
            .iter()
            .filter_map(|row| Some((self.spread(scenario, row)?.median(), row.client)));
        let (ours, _) = medians
            .clone()
            .find(|(_, client)| *client == Client::Handover)?;
        let mut theirs: Vec<_> = medians.filter(|(_, client)| others(*client)).collect();
        theirs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (best, client) = if more_is_better {
            theirs.last()?
        } else {
            theirs.first()?
        };
        Some(format!("{:.2}× {}", ours / best, client.name()))
    }
}

pub fn markdown(results: &Results, rounds: u16, scale: f64) -> Result<String> {
    let cpus = std::fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let mut out = format!(
        "{} cores ({}) and {:.0} GiB, shared with Kafka {}. Median (least–most) of {rounds} interleaved rounds at scale {scale}. \
         Records are 100 B, unkeyed and uncompressed, in 16 partitions, unless a row says otherwise.\n",
        std::thread::available_parallelism()?,
        model.map_or(std::env::consts::ARCH, |(_, model)| model),
        workload::number_after("MemTotal:", "/proc/meminfo")? / f64::from(1 << 20),
        protocol_tests::KafkaVersion::from_env(),
    );
    let rows = |wanted: fn(&Scenario) -> bool| {
        let chosen = results.iter().filter(move |(scenario, _)| wanted(scenario));
        chosen.flat_map(|(scenario, rows)| rows.iter().map(move |row| (*scenario, row)))
    };

    let summary = results
        .iter()
        .filter(|(scenario, _)| scenario.measures_throughput())
        .map(|(scenario, rows)| {
            let ratios = [
                PER_CPU.ratio(scenario, rows, Client::is_peer, true),
                PER_SECOND.ratio(scenario, rows, Client::is_peer, true),
                RSS.ratio(scenario, rows, Client::is_peer, false),
                PER_CPU.ratio(scenario, rows, |client| client == Client::Floor, true),
            ];
            [scenario.title.clone()]
                .into_iter()
                .chain(ratios.map(Option::unwrap_or_default))
                .collect()
        });
    let titles = [
        "Scenario",
        PER_CPU.title,
        PER_SECOND.title,
        "Peak RSS",
        "Records per CPU-second against the floor",
    ];
    table(
        &mut out,
        "handover against the best peer",
        &titles,
        summary.filter(|cells: &Vec<String>| cells[1..].concat() != ""),
    );

    let mut metrics = |heading, wanted, metrics: &[Metric]| {
        let titles: Vec<_> = ["Scenario", "Client"]
            .into_iter()
            .chain(metrics.iter().map(|metric| metric.title))
            .collect();
        let lines = rows(wanted).map(|(scenario, row)| {
            line(
                &scenario.title,
                row,
                metrics.iter().map(|metric| metric.cell(scenario, row)),
            )
        });
        table(&mut out, heading, &titles, lines)
    };
    metrics(
        "Throughput",
        Scenario::measures_throughput,
        &[PER_CPU, PER_SECOND, RSS, WIRE],
    );
    metrics(
        "Light load",
        |scenario| matches!(scenario.kind, Kind::Latency | Kind::Idle),
        &[LOAD, RSS, WIRE],
    );

    let timed = TIMES.into_iter().flat_map(|(series, label)| {
        rows(|scenario| {
            matches!(
                scenario.kind,
                Kind::Latency | Kind::Stalled | Kind::LongPoll
            )
        })
        .filter(move |(scenario, _)| (series == "latency") == (scenario.kind == Kind::Latency))
        .map(move |(scenario, row)| {
            line(
                &format!("{}: {label}", scenario.title),
                row,
                times(row, series),
            )
        })
    });
    table(
        &mut out,
        "Times, over all rounds together",
        &["Scenario", "Client", "p50, ms", "p99, ms", "Samples"],
        timed,
    );
    Ok(out)
}

fn times(row: &Row, series: &str) -> [String; 3] {
    let micros = row
        .samples
        .iter()
        .flat_map(|run| run.findings.list::<f64>(series));
    match Spread::new(micros.map(|micros| micros / 1000.0)) {
        Some(spread) => [
            format!("{:.2}", spread.median()),
            format!("{:.2}", spread.percentile(99)),
            spread.count().to_string(),
        ],
        None => ["not offered".into(), String::new(), String::new()],
    }
}

fn line(title: &str, row: &Row, cells: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut line = vec![title.into(), row.client.name().into()];
    match &row.failure {
        Some(failure) => line.push(failed(failure)),
        None => line.extend(cells),
    }
    line
}

fn table(
    out: &mut String,
    heading: &str,
    titles: &[&str],
    lines: impl Iterator<Item = Vec<String>>,
) {
    let mut lines = lines.peekable();
    if lines.peek().is_some() {
        *out += &format!("\n## {heading}\n\n{}", grid(titles, lines));
    }
}

/// Three significant digits, with k, M or G.
pub fn figure(value: f64) -> String {
    let (unit, suffix) = [(1e9, " G"), (1e6, " M"), (1e3, " k")]
        .into_iter()
        .find(|(unit, _)| value >= *unit)
        .unwrap_or((1.0, ""));
    let decimals = [100.0, 10.0, 1.0]
        .iter()
        .filter(|limit| value / unit < **limit)
        .count();
    format!("{:.decimals$}{suffix}", value / unit)
}
