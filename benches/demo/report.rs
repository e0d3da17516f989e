//! The results side by side, and whether they meet the targets.

use humantime::format_duration;
use testkit::{
    load::Report,
    rig::{
        Options,
        experiment::{Outcome, POINT_FLOOD, QUIET_RATE},
        milliseconds, thousands,
    },
};

/// How many times lower the quiet p99 must be through the proxy than directly.
const LATENCY_TARGET: f64 = 25.0;
/// The share of its direct throughput that the flood must keep.
const THROUGHPUT_TARGET: f64 = 0.6;

/// A figure of the flood, if there was one.
fn of_flood(run: &Outcome, figure: fn(&Report) -> f64) -> Option<String> {
    (!run.flood.measured.is_zero()).then(|| thousands(figure(&run.flood)))
}

fn window(run: &Outcome, quantile: f64) -> Option<String> {
    let mut windows = run.windows.clone();
    windows.sort_by(f64::total_cmp);
    let last = windows.len().checked_sub(1)?;
    Some(thousands(windows[(last as f64 * quantile) as usize]))
}

#[derive(Default)]
pub struct Results {
    pub alone: Outcome,
    pub direct: Outcome,
    pub proxied: Outcome,
}

type Row = (&'static str, fn(&Outcome) -> Option<String>);

const ROWS: [Row; 8] = [
    ("quiet p50, ms", |run| Some(milliseconds(run.quiet.latency(0.5)))),
    ("quiet p99, ms", |run| Some(milliseconds(run.quiet.latency(0.99)))),
    ("quiet reads measured", |run| Some(thousands(run.quiet.requests() as f64))),
    ("quiet errors", |run| Some(thousands(run.quiet.errors.count as f64))),
    ("flood reads/s", |run| of_flood(run, Report::per_second)),
    ("flood errors", |run| of_flood(run, |flood| flood.errors.count as f64)),
    ("node_window, median", |run| window(run, 0.5)),
    ("node_window, range", |run| Some(format!("{}-{}", window(run, 0.0)?, window(run, 1.0)?))),
];

impl Results {
    /// What was seen of each target, and whether that meets it. Ratios are rounded down, as they are judged.
    fn targets(&self) -> [(String, bool); 3] {
        let lower = self.direct.quiet.latency(0.99).div_duration_f64(self.proxied.quiet.latency(0.99));
        let kept = self.proxied.flood.per_second() / self.direct.flood.per_second();
        let errors = self.proxied.quiet.errors.count;
        let (times, percent) = ((lower * 10.0).floor() / 10.0, (kept * 100.0).floor());
        [
            (
                format!("the quiet p99 is {times:.1} times lower than direct (target: {LATENCY_TARGET})"),
                lower >= LATENCY_TARGET,
            ),
            (
                format!(
                    "the flood keeps {percent}% of its direct throughput (target: {:.0}%)",
                    THROUGHPUT_TARGET * 100.0
                ),
                kept.is_finite() && kept >= THROUGHPUT_TARGET,
            ),
            (format!("the quiet tenant sees {errors} errors (target: 0)"), errors == 0),
        ]
    }

    pub fn targets_met(&self) -> bool {
        self.targets().iter().all(|(_, met)| *met)
    }

    pub fn table(&self, options: &Options) -> String {
        let columns =
            [("quiet alone", &self.alone), ("both, direct", &self.direct), ("both, proxy", &self.proxied)];
        let row = |label: &str, [a, b, c]: [String; 3]| format!("{label:<22}{a:>14}{b:>15}{c:>15}");
        let mut lines = conditions(options);
        lines.push(String::new());
        lines.push(row("", columns.map(|(name, _)| name.to_owned())));
        for (label, cell) in ROWS {
            lines.push(row(label, columns.map(|(_, run)| cell(run).unwrap_or_else(|| "-".to_owned()))));
        }
        lines.push(String::new());
        for (name, run) in columns {
            for (tenant, errors) in [("quiet", &run.quiet.errors), ("flood", &run.flood.errors)] {
                lines.extend(
                    errors.first.as_ref().map(|error| format!("First {tenant} error ({name}): {error}")),
                );
            }
        }
        lines.push("Through the proxy:".to_owned());
        for (seen, met) in self.targets() {
            lines.push(format!("  {:<8}{seen}", if met { "met" } else { "MISSED" }));
        }
        lines.join("\n") + "\n"
    }
}

fn conditions(options: &Options) -> Vec<String> {
    let settings = match options.proxy_config.as_slice() {
        [] => "default settings, with no limits configured".to_owned(),
        lines => lines.join("; "),
    };
    let measure = format_duration(options.measure);
    vec![
        format!("Quiet: {QUIET_RATE} point reads/s, open-loop, each timed from when it was due."),
        format!(
            "Flood: point reads on {} connections, {} in flight on each.",
            POINT_FLOOD.connections,
            thousands(POINT_FLOOD.in_flight as f64)
        ),
        format!("Proxy: colocated; {settings}."),
        format!(
            "Runs:  {} a route, in turns, pooled; each is {measure}, measured from the flood's first request.",
            options.rounds
        ),
    ]
}
