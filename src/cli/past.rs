//! `--since` and `--at`, with which `status` and `top` show the history of many proxies, added up.

use std::{
    fmt,
    io::{self, Write},
    time::Duration,
};

use clap::Args;
use serde::Serialize;

use super::{
    Failure, clock, print_json,
    proxies::{Addresses, Answers, Unanswered},
    table::{millis, node_time, percent, rate, span, table},
};
use crate::{
    history::{Amounts, MINUTE, Query, Report, Stretch},
    telemetry::rankings::Measure,
};

/// A month of files takes a while to read.
const TIMEOUT: Duration = Duration::from_secs(30);

/// How many tenants and statements are printed.
const PRINTED: usize = 10;

#[derive(Debug, Args)]
pub(super) struct When {
    /// Show the history of this long ago up to now, such as 2h
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// Show the history of this minute, such as 03:10 or "2026-03-01 03:10", in local time
    #[arg(long, value_name = "TIME", value_parser = clock::parse, conflicts_with = "since")]
    at: Option<u64>,
}

impl When {
    /// `None` if the present is asked for.
    pub(super) fn query(&self) -> Option<Query> {
        let minute =
            |at: u64| Query { from: at - at % MINUTE, to: at - at % MINUTE + MINUTE, by_minute: false };
        self.since.map(since).or(self.at.map(minute))
    }
}

/// The history is kept by the minute, so this covers whole minutes.
pub(super) fn since(length: Duration) -> Query {
    let now = clock::now();
    let from = now.saturating_sub(length.as_secs());
    Query { from: from - from % MINUTE, to: now - now % MINUTE + MINUTE, by_minute: false }
}

pub(super) fn ask(
    proxies: Addresses,
    Query { from, to, by_minute }: Query,
) -> Result<Answers<Report>, Failure> {
    Ok(proxies.open_with(TIMEOUT)?.get(&format!("/history?from={from}&to={to}&by_minute={by_minute}")))
}

#[derive(Debug, Serialize)]
pub(super) struct Past {
    pub from: u64,
    pub to: u64,
    #[serde(flatten)]
    pub report: Report,
    pub proxies: usize,
    pub unanswered: Vec<Unanswered>,
    #[serde(skip)]
    measure: Measure,
}

impl Past {
    pub(super) fn of(proxies: Addresses, query: Query, measure: Measure) -> Result<Self, Failure> {
        let Answers { answered, unanswered } = ask(proxies, query)?;
        let proxies = answered.len();
        let mut report = Report::default();
        answered.into_iter().for_each(|(_, theirs)| report.add(theirs));
        Ok(Self { from: query.from, to: query.to, report, proxies, unanswered, measure })
    }

    pub(super) fn print(&self, as_json: bool) -> Result<(), Failure> {
        if as_json { print_json(self) } else { write!(io::stdout(), "{self}") }?;
        Unanswered::check(&self.unanswered)
    }

    /// Each row has its name, its amounts and a last column.
    fn ranking(&self, title: &str, mut rows: Vec<(String, &Amounts, String)>) -> String {
        let size = |amounts: &Amounts| match self.measure {
            Measure::Time => amounts.node_seconds,
            Measure::Requests => amounts.requests as f64,
            Measure::Bytes => amounts.bytes as f64,
        };
        rows.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
        let all = self.report.tenants.node_seconds();
        let cells = rows.into_iter().take(PRINTED).map(|(name, amounts, what)| {
            [
                name,
                amounts.requests.to_string(),
                node_time(amounts.node_seconds),
                percent(amounts.node_seconds, all),
                rate(amounts.peak_rate),
                if amounts.peak_at == 0 { "-".into() } else { clock::minute(amounts.peak_at) },
                what,
            ]
        });
        let heading = [title, "REQUESTS", "NODE TIME", "SHARE", "PEAK/s", "HEAVIEST AT", ""];
        table(heading, cells, |column| (1..=4).contains(&column))
    }

    fn held_back(&self) -> Option<String> {
        let mut rows = Vec::new();
        for (name, tenant) in &self.report.tenants.0 {
            for (limit, held) in &tenant.held {
                let mean_wait =
                    held.waited_seconds * 1e3 / (held.delayed as f64 + held.refused as f64).max(1.0);
                rows.push([
                    name.to_string(),
                    limit.clone(),
                    span(held.seconds),
                    held.delayed.to_string(),
                    held.refused.to_string(),
                    millis(Some(mean_wait)),
                ]);
            }
        }
        let heading = ["HELD BACK", "BY", "FOR", "DELAYED", "REFUSED", "MEAN WAIT"];
        (!rows.is_empty()).then(|| table(heading, rows, |column| column >= 2))
    }
}

impl fmt::Display for Past {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { tenants, statements, stretches, .. } = &self.report;
        writeln!(f, "{}  proxies: {}", clock::range(self.from, self.to), self.proxies)?;
        if tenants.0.is_empty() {
            return writeln!(f, "no requests were recorded then");
        }
        let totals = tenants.0.iter().map(|(name, tenant)| (name.to_string(), &tenant.total, String::new()));
        let by_statement = tenants.0.iter().flat_map(|(name, tenant)| {
            tenant.statements.iter().map(move |(digest, amounts)| {
                let outline = statements.get(digest).map_or("", |known| &known.outline);
                (digest.to_string(), amounts, format!("[{name}] {outline}"))
            })
        });
        let rankings =
            [self.ranking("TENANT", totals.collect()), self.ranking("STATEMENT", by_statement.collect())];
        let mut tables = rankings.into_iter().chain(self.held_back()).chain(stretch_table(stretches));
        tables.try_for_each(|table| write!(f, "\n{table}"))
    }
}

/// `None` if there are none.
pub(super) fn stretch_table(stretches: &[Stretch]) -> Option<String> {
    let heading = ["HOLDING BEGAN", "FOR", "DELAYED", "REFUSED", "OTHERS' P99", "NODE", "LIMIT", "CAUSED BY"];
    let cells = |stretch: &Stretch| {
        let statement =
            stretch.statement.map(|digest| format!(" {digest} {}", stretch.outline)).unwrap_or_default();
        [
            clock::second(stretch.began),
            span(stretch.seconds()),
            stretch.delayed.to_string(),
            stretch.refused.to_string(),
            millis(stretch.others_p99_ms),
            stretch.node.to_string(),
            stretch.limit.clone(),
            format!("[{}]{statement}", stretch.tenant),
        ]
    };
    (!stretches.is_empty())
        .then(|| table(heading, stretches.iter().map(cells), |column| (1..=4).contains(&column)))
}
