//! `status`: the tenants and nodes of many proxies, added up.

use std::{
    fmt,
    io::{self, Write},
};

use clap::Args;
use serde::Serialize;

use super::{
    Failure,
    limit::Listed,
    past::{Past, When, stretch_table},
    print_json,
    proxies::{Addresses, Answers, Unanswered, merge},
    table::{millis, plain, rate, span, table},
};
use crate::{
    history::Stretch,
    telemetry::{
        rankings::Measure,
        status::{self, About, Row, RunawayStatus},
    },
};

const PRINTED_STRETCHES: usize = 10;

#[derive(Debug, Args)]
pub(super) struct Status {
    #[command(flatten)]
    proxies: Addresses,
    #[command(flatten)]
    when: When,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
}

#[derive(Debug, Serialize)]
struct Member {
    admin: String,
    #[serde(flatten)]
    about: About,
}

#[derive(Debug, Serialize)]
struct Merged {
    proxies: Vec<Member>,
    unanswered: Vec<Unanswered>,
    tenants: Vec<Row>,
    nodes: Vec<Row>,
    limits: Vec<Listed>,
    runaways: Vec<RunawayStatus>,
    stretches: Vec<Stretch>,
}

impl Status {
    pub(super) fn run(self) -> Result<(), Failure> {
        if let Some(query) = self.when.query() {
            return Past::of(self.proxies, query, Measure::Time)?.print(self.json);
        }
        let merged = Merged::of(self.proxies.open()?.get("/status"));
        if self.json { print_json(&merged) } else { write!(io::stdout(), "{merged}") }?;
        Unanswered::check(&merged.unanswered)
    }
}

impl Merged {
    fn of(Answers { answered, unanswered }: Answers<status::Status>) -> Self {
        let mut proxies = Vec::new();
        let mut tenants = Vec::new();
        let mut nodes = Vec::new();
        let mut limits = Vec::new();
        let mut runaways = Vec::new();
        let mut stretches = Vec::new();
        for (admin, status) in answered {
            proxies.push(Member { admin, about: status.proxy });
            tenants.extend(status.tenants);
            nodes.extend(status.nodes);
            limits.extend(status.limits);
            runaways.extend(status.runaways);
            stretches.extend(status.stretches);
        }
        stretches.sort_by_key(|stretch| stretch.began);
        let [mut tenants, nodes] = [tenants, nodes].map(|rows| merge(rows, |row| row.name.clone(), Row::add));
        tenants.sort_by(|a, b| b.rate.total_cmp(&a.rate));
        Self { proxies, unanswered, tenants, nodes, limits: Listed::merge(limits), runaways, stretches }
    }
}

impl About {
    fn state(&self) -> &'static str {
        match self {
            Self { stopping: true, .. } => "stopping",
            Self { ready: false, .. } => "not ready",
            Self { observing: true, .. } => "observing",
            _ => "ready",
        }
    }

    /// What an operator should know.
    fn notes(&self) -> Vec<String> {
        let config = &self.config;
        let fleet = self.fleet.clone().unwrap_or_default();
        let notes = [
            fleet.store_error.map(|error| format!("the fleet's store is unreachable: {error}")),
            fleet.spool_error.map(|error| format!("the spool is not on disk: {error}")),
            self.state_error
                .as_ref()
                .map(|error| format!("temporary limits and rollbacks would not survive a restart: {error}")),
            self.history_error
                .as_ref()
                .map(|error| format!("the history would not survive a restart: {error}")),
            config.etcd_error.as_ref().map(|error| format!("etcd is unreachable: {error}")),
            config.error.as_ref().map(|error| format!("the last reload failed: {error}")),
            config.rolled_back.as_ref().map(|cause| format!("the policy was rolled back: {cause}")),
            (!config.needs_restart.is_empty())
                .then(|| format!("a restart is needed for {}", config.needs_restart.join(", "))),
            self.canary.as_ref().map(|canary| {
                format!(
                    "a canary has {}% of the connections for {} more; refused there {:.1}%, elsewhere {:.1}%",
                    canary.connections_percent,
                    span(canary.seconds_left),
                    canary.refused_percent,
                    canary.others_refused_percent
                )
            }),
        ];
        notes.into_iter().flatten().collect()
    }
}

impl fmt::Display for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let up = self.proxies.iter().map(|Member { admin, about }| {
            [admin.clone(), about.state().into(), about.version.clone(), span(about.uptime_seconds)]
        });
        let down = self
            .unanswered
            .iter()
            .map(|one| [one.admin.clone(), "no answer".into(), String::new(), String::new()]);
        f.write_str(&table(["PROXY", "STATE", "VERSION", "UP"], up.chain(down), |_| false))?;
        for Member { admin, about } in &self.proxies {
            about.notes().iter().try_for_each(|note| writeln!(f, "! {admin}: {}", plain(note)))?;
        }
        if !self.proxies.is_empty() {
            write!(f, "\n{}\n{}", row_table("TENANT", &self.tenants), row_table("NODE", &self.nodes))?;
        }
        let limits = (!self.limits.is_empty()).then(|| Listed::table(&self.limits));
        let latest = self.stretches.rchunks(PRINTED_STRETCHES).next().unwrap_or_default();
        let tables = [limits, runaway_table(&self.runaways), stretch_table(latest)];
        tables.into_iter().flatten().try_for_each(|table| write!(f, "\n{table}"))
    }
}

/// `None` if there are none.
fn runaway_table(runaways: &[RunawayStatus]) -> Option<String> {
    let cells = |RunawayStatus { tenant, node, statement, outline, trouble }: &RunawayStatus| {
        [statement.clone(), trouble.clone(), node.clone(), format!("[{tenant}] {outline}")]
    };
    let heading = ["RUNAWAY STATEMENT", "KEEPS HAVING", "NODE", ""];
    (!runaways.is_empty()).then(|| table(heading, runaways.iter().map(cells), |_| false))
}

fn row_table(title: &str, rows: &[Row]) -> String {
    let heading = [title, "RATE/s", "QUEUED", "IN FLIGHT", "REFUSED 1m", "P99", "CONNECTIONS", ""];
    let cells = |row: &Row| {
        [
            row.name.clone(),
            rate(row.rate),
            row.queued.to_string(),
            row.in_flight.to_string(),
            row.refused_last_minute.to_string(),
            millis(row.p99_ms),
            row.connections.to_string(),
            row.trouble.clone().unwrap_or_default(),
        ]
    };
    table(heading, rows.iter().map(cells), |column| (1..=6).contains(&column))
}
