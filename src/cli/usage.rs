//! `usage`: node time by tenant and table, from the proxies' own history. With `--config` it asks a fleet's store.

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use clap::{ArgMatches, Args, parser::ValueSource};
use serde::Serialize;

use super::{
    Failure,
    past::{self, Past},
    print_json,
    proxies::{Addresses, Unanswered},
    table::{node_time, percent, plain, table},
};
use crate::{
    history::{OTHERS, Period},
    policy::printable,
    telemetry::rankings::Measure,
};

#[derive(Debug, Args)]
pub(super) struct Usage {
    #[command(flatten)]
    proxies: Addresses,
    /// A proxy's configuration file: print requests by hour from its fleet's store, in place of node time
    #[arg(short, long, value_name = "FILE", env = "CQL_THROTTLE_CONFIG")]
    config: Option<PathBuf>,
    /// Only this tenant
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// How far back, such as 24h or 30d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = humantime::parse_duration)]
    since: Duration,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print node time as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Debug, PartialEq, Serialize)]
struct Row {
    tenant: String,
    table: String,
    requests: u64,
    bytes: u64,
    node_seconds: f64,
}

impl Usage {
    /// `matches` tells a flag from its variable, over which it wins.
    pub(super) fn run(self, matches: &ArgMatches) -> Result<(), Failure> {
        let is_typed = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
        let asks_proxies = is_typed("addresses") || self.csv;
        match &self.config {
            Some(_) if asks_proxies && is_typed("config") => Err(Failure::usage(
                "--admin and --csv are for the proxies' history, and --config for a fleet's store; choose one",
            )),
            #[cfg(feature = "fleet")]
            Some(file) if !asks_proxies => {
                super::fleet::print_usage(file, self.tenant.as_deref(), self.since, self.json)
            }
            #[cfg(not(feature = "fleet"))]
            Some(_) if is_typed("config") => {
                Err(Failure::usage("this binary was built without the `fleet` feature"))
            }
            _ => self.print_node_time(),
        }
    }

    fn print_node_time(self) -> Result<(), Failure> {
        let past = Past::of(self.proxies, past::since(self.since), Measure::Time)?;
        let mut rows = rows(&past.report.tenants);
        if let Some(name) = &self.tenant {
            rows.retain(|row| row.tenant == *name || row.tenant == printable(name));
        }
        if self.json {
            print_json(&rows)?;
        } else if self.csv {
            io::stdout().write_all(&as_csv(rows)?)?;
        } else {
            let all = past.report.tenants.node_seconds();
            let cells = rows.into_iter().map(|Row { tenant, table, requests, node_seconds, .. }| {
                [tenant, table, requests.to_string(), node_time(node_seconds), percent(node_seconds, all)]
            });
            let heading = ["TENANT", "TABLE", "REQUESTS", "NODE TIME", "SHARE"];
            io::stdout().write_all(table(heading, cells, |column| column >= 2).as_bytes())?;
        }
        Unanswered::check(&past.unanswered)
    }
}

/// Each tenant's rows add up to its total.
fn rows(period: &Period) -> Vec<Row> {
    let mut rows = Vec::new();
    for (name, tenant) in &period.0 {
        let mut rest = tenant.total;
        let row = |table: &str, requests, bytes, node_seconds: f64| Row {
            tenant: name.to_string(),
            table: table.into(),
            requests,
            bytes,
            node_seconds: (node_seconds * 1e6).round() / 1e6,
        };
        for (table, amounts) in &tenant.tables {
            rows.push(row(table, amounts.requests, amounts.bytes, amounts.node_seconds));
            rest.requests = rest.requests.saturating_sub(amounts.requests);
            rest.bytes = rest.bytes.saturating_sub(amounts.bytes);
            rest.node_seconds -= amounts.node_seconds;
        }
        rows.extend(
            (rest.requests > 0).then(|| row(OTHERS, rest.requests, rest.bytes, rest.node_seconds.max(0.0))),
        );
    }
    rows
}

fn as_csv(rows: Vec<Row>) -> io::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    writer.write_record(["tenant", "table", "requests", "bytes", "node_seconds"])?;
    for row in rows {
        writer.serialize(Row { tenant: as_text(&row.tenant), table: as_text(&row.table), ..row })?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// A spreadsheet would take some names for formulas, also after a semicolon where that separates its columns.
fn as_text(name: &str) -> String {
    let guard = |part: &str| match part.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{part}"),
        false => part.to_owned(),
    };
    plain(name).split(';').map(guard).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_spreadsheet_and_what_has_no_table_is_still_charged() {
        let period = serde_json::json!({ "=1+1;@a,\n\"": {
            "total": { "requests": 5, "node_seconds": 2.5 },
            "tables": { "-k.t": { "requests": 3, "node_seconds": 2.0 } },
        }});
        let csv = as_csv(rows(&serde_json::from_value(period).unwrap())).unwrap();
        let expected = [
            "tenant,table,requests,bytes,node_seconds",
            r#""'=1+1;'@a, """,'-k.t,3,0,2.0"#,
            r#""'=1+1;'@a, """,(others),2,0,0.5"#,
        ];
        assert_eq!(String::from_utf8(csv).unwrap().lines().collect::<Vec<_>>(), expected);
    }
}
