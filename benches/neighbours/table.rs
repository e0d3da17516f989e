//! The floods' results as a Markdown table, in which each figure but the errors is a median over the rounds.

use std::iter;

use testkit::rig::{experiment::Outcome, row::Results, thousands};

const HEAD: &str = "\
| Flood | Route | Quiet p50, ms | Quiet p99, ms | Times lower | Flood, /s | Of direct | Errors, quiet / flood |
|---|---|--:|--:|--:|--:|--:|--:|
";

pub fn draw(rows: &[Results]) -> String {
    let mut text = String::from(HEAD);
    for results in rows {
        let width = results.proxied.iter().map(|route| route.route.len()).fold(6, usize::max);
        for (at, route) in iter::once(&results.direct).chain(&results.proxied).enumerate() {
            let (title, name) = (if at == 0 { results.row.title } else { "" }, &route.route);
            let p50 = 1e3 * route.median(|outcome| outcome.quiet.latency(0.5).as_secs_f64());
            let p99 = 1e3 * route.median(Outcome::quiet_p99);
            let rate = thousands(route.median(|outcome| outcome.flood.per_second()));
            let (lower, kept) = (results.times_lower(route), results.percent_kept(route));
            let (quiet, flood) = (route.errors(|run| &run.quiet).count, route.errors(|run| &run.flood).count);
            text += &format!(
                "| {title:<46} | {name:<width$} | {p50:>7.2} | {p99:>7.2} | {lower:>5.1} | {rate:>7} | {kept:>3}% | {quiet} / {flood} |\n"
            );
        }
    }
    text
}
