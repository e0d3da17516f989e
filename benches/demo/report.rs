//! What was run, and the results side by side.

use humantime::format_duration;
use testkit::rig::{
    Options,
    experiment::{Outcome, QUIET_RATE},
    rounds::Rounds,
    row::Results,
    thousands,
};

type Line = (&'static str, fn(&Rounds) -> String);

const LINES: [Line; 5] = [
    ("quiet p50, ms", |route| {
        format!("{:.2}", 1e3 * route.median(|run| run.quiet.latency(0.5).as_secs_f64()))
    }),
    ("quiet p99, ms", |route| format!("{:.2}", 1e3 * route.median(Outcome::quiet_p99))),
    ("quiet errors", |route| thousands(route.errors(|run| &run.quiet).count as f64)),
    ("flood reads/s", |route| thousands(route.median(|run| run.flood.per_second()))),
    ("flood errors", |route| thousands(route.errors(|run| &run.flood).count as f64)),
];

pub fn table(results: &Results) -> String {
    let line = |(label, cell): Line| {
        format!("{label:<16}{:>12}{:>12}\n", cell(&results.direct), cell(&results.proxied[0]))
    };
    line(("", |route| route.route.clone())) + &LINES.map(line).concat()
}

pub fn conditions(results: &Results, options: &Options) -> String {
    let settings = match options.proxy_config.as_slice() {
        [] => "default settings, with no limits configured".to_owned(),
        lines => lines.join("; "),
    };
    format!(
        "Quiet: {QUIET_RATE} point reads/s, open-loop, each timed from when it was due.\n\
         Flood: {}.\n\
         Proxy: {}; {settings}.\n\
         Runs:  the median of {} a route, in turns; each is {}, measured from the flood's first request.\n",
        results.row.title,
        results.row.layout.topology,
        options.rounds,
        format_duration(results.length)
    )
}
