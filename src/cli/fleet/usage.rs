//! `usage --config` and `spool`: requests by tenant and hour, in the store and on their way to it.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use clap::Args;
use serde_json::json;

use super::{ProxyFile, block_on};
use crate::{
    cli::{Failure, print_json, table::table},
    fleet::{
        hour_now, spool,
        store::{Hour, Store},
    },
    policy::printable,
    state::if_found,
};

const TIMEOUT: Duration = Duration::from_secs(30);

/// The last hour that has a date.
const LAST_HOUR: u64 = 70_000_000;

#[derive(Debug, Args)]
pub(in crate::cli) struct Spool {
    #[command(flatten)]
    file: ProxyFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn print(hours: &[Hour], as_json: bool) -> io::Result<()> {
    let time = |row: &Hour| {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(row.hour.min(LAST_HOUR) * 3600))
            .to_string()
    };
    if as_json {
        let rows = hours
            .iter()
            .map(|row| json!({ "hour": time(row), "tenant": row.tenant, "requests": row.requests }));
        return print_json(&rows.collect::<Vec<_>>());
    }
    let rows = hours.iter().map(|row| [time(row), row.tenant.clone(), row.requests.to_string()]);
    io::stdout().write_all(table(["HOUR", "TENANT", "REQUESTS"], rows, |column| column == 2).as_bytes())
}

pub(in crate::cli) fn print_usage(
    file: &Path,
    tenant: Option<&str>,
    since: Duration,
    as_json: bool,
) -> Result<(), Failure> {
    let (_, fleet) = ProxyFile { config: file.into() }.load("fleet", |config| config.fleet.clone())?;
    let since = hour_now().saturating_sub(since.as_secs().div_ceil(3600));
    let ask = async {
        let store = Store::open(fleet.store.as_ref(), TIMEOUT);
        let hours = store.usage(&fleet.name, since, tenant).await;
        // A tenant that is not listed is stored under the name that the proxy shows for it.
        match tenant.map(printable) {
            Some(shown) if hours.as_ref().is_ok_and(Vec::is_empty) => {
                store.usage(&fleet.name, since, Some(&shown)).await
            }
            _ => hours,
        }
    };
    Ok(print(&block_on(ask)?.map_err(Failure::other)?, as_json)?)
}

impl Spool {
    pub(crate) fn run(self) -> Result<(), Failure> {
        let (config, fleet) = self.file.load("fleet", |config| config.fleet.clone())?;
        let mut sums = BTreeMap::<_, u64>::new();
        for path in spool::files(&spool::folder(&config, &fleet))? {
            // A file that is gone has just been delivered.
            let Some((counts, damaged)) = if_found(spool::read(&path))? else { continue };
            if damaged > 0 {
                eprintln!("{} has {damaged} damaged lines", path.display());
            }
            for (key, count) in counts {
                let sum = sums.entry((key.hour, key.tenant)).or_default();
                *sum = sum.saturating_add(count.undelivered());
            }
        }
        let hours: Vec<_> =
            sums.into_iter().map(|((hour, tenant), requests)| Hour { hour, tenant, requests }).collect();
        Ok(print(&hours, self.json)?)
    }
}
