//! `limit`: sets, lists and removes temporary limits.

use std::io::{self, Write};

use clap::Args;
use serde::Serialize;
use ureq::http::Method;

use super::{
    Failure, print_json,
    proxies::{Addresses, Answers, Proxies, Unanswered, merge},
    table::{span, table},
};
use crate::{
    config::temporary,
    policy::{Subject, TemporaryLimit},
};

const ON: &str = "What to limit; all that is given must fit";
const HOW: &str = "How";

#[derive(Debug, Args)]
pub(super) struct Limit {
    #[command(flatten)]
    proxies: Addresses,
    /// List the temporary limits
    #[arg(long, conflicts_with_all = ["New", "remove"])]
    list: bool,
    /// Remove the limit with this id
    #[arg(long, value_name = "ID", conflicts_with = "New")]
    remove: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    new: New,
}

#[derive(Debug, Args)]
struct New {
    /// A tenant's name, with wildcards
    #[arg(long, value_name = "NAME", help_heading = ON)]
    tenant: Option<String>,
    /// A client's IP address or network
    #[arg(long, value_name = "IP", help_heading = ON)]
    address: Option<String>,
    #[arg(long, value_name = "KEYSPACE.TABLE", help_heading = ON)]
    table: Option<String>,
    /// A digest from `top`, or a statement with its keyspace
    #[arg(long, value_name = "DIGEST", value_parser = temporary::statement, help_heading = ON)]
    statement: Option<String>,
    /// An id from `top`
    #[arg(long, value_name = "ID", help_heading = ON)]
    partition: Option<String>,
    /// In each proxy, such as 100/s
    #[arg(long, help_heading = HOW)]
    rate: Option<String>,
    /// In all proxies of the fleet together; one proxy's --admin is enough
    #[arg(long, value_name = "RATE", help_heading = HOW)]
    fleet_rate: Option<String>,
    /// In each proxy
    #[arg(long, value_name = "COUNT", help_heading = HOW)]
    max_in_flight: Option<u64>,
    /// The part of each node's time, such as 25%
    #[arg(long, value_name = "PERCENT", help_heading = HOW)]
    max_share: Option<String>,
    /// backpressure, queue or reject [default: the tenant's]
    #[arg(long, value_name = "MODE", help_heading = HOW, conflicts_with = "deny")]
    on_limit: Option<String>,
    /// Answer with Invalid
    #[arg(long, help_heading = HOW)]
    deny: bool,
    /// How long it lasts, up to 24h
    #[arg(long = "for", value_name = "DURATION", default_value = "15m", value_parser = temporary::seconds, help_heading = HOW)]
    seconds: u64,
}

/// A limit, and how many proxies have it.
#[derive(Debug, Default, Serialize)]
pub(super) struct Listed {
    #[serde(flatten)]
    limit: TemporaryLimit,
    proxies: usize,
}

impl Listed {
    pub(super) fn merge(limits: impl IntoIterator<Item = TemporaryLimit>) -> Vec<Self> {
        let each = limits.into_iter().map(|limit| Self { limit, proxies: 1 });
        merge(each, |one| one.limit.id.clone(), |sum, one| *sum = Self { proxies: sum.proxies + 1, ..one })
    }

    pub(super) fn table(all: &[Self]) -> String {
        let rows = all.iter().map(|Self { limit, proxies }| {
            let partition = limit.on.partition.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
            [limit.id.clone(), span(limit.seconds), proxies.to_string(), format!("{limit}{partition}")]
        });
        table(["LIMIT", "ENDS IN", "PROXIES", ""], rows, |column| column == 2)
    }
}

#[derive(Debug, Serialize)]
struct Outcome {
    limits: Vec<Listed>,
    unanswered: Vec<Unanswered>,
    /// Of a new limit: the flags whose values fit nothing that any of the proxies has seen lately.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unseen: Vec<String>,
}

impl<T: IntoIterator<Item = TemporaryLimit>> From<Answers<T>> for Outcome {
    fn from(Answers { answered, unanswered }: Answers<T>) -> Self {
        let limits = Listed::merge(answered.into_iter().flat_map(|(_, limits)| limits));
        Self { limits, unanswered, unseen: Vec::new() }
    }
}

impl Limit {
    pub(super) fn run(self) -> Result<(), Failure> {
        let proxies = self.proxies.open()?;
        let outcome: Outcome = match &self.remove {
            Some(id) => {
                let id = temporary::id(id).map_err(Failure::usage)?;
                proxies.ask::<Option<TemporaryLimit>>(&Method::DELETE, &format!("/limits/{id}"), "").into()
            }
            None if self.list => proxies.get::<Vec<TemporaryLimit>>("/limits").into(),
            None => self.new.send(&proxies)?,
        };
        let mut out = io::stdout();
        match (&self.remove, outcome.limits.as_slice()) {
            _ if self.json => print_json(&outcome)?,
            (Some(id), [Listed { proxies, .. }]) => {
                writeln!(out, "removed {id} from {proxies} of the proxies")?
            }
            (None, []) if self.list => writeln!(out, "no temporary limits")?,
            (_, []) => {}
            (_, limits) => write!(out, "{}", Listed::table(limits))?,
        }
        for flag in &outcome.unseen {
            writeln!(
                io::stderr(),
                "warning: --{flag} matches nothing that was seen lately; the limit is set, but compare it with `top`"
            )?;
        }
        Unanswered::check(&outcome.unanswered)?;
        match self.remove {
            Some(id) if outcome.limits.is_empty() => {
                Err(Failure::other(format!("no proxy has the limit {id}")))
            }
            _ => Ok(()),
        }
    }
}

impl New {
    fn send(self, proxies: &Proxies) -> Result<Outcome, Failure> {
        let Self { tenant, address, table, statement, partition, .. } = self;
        let limit = TemporaryLimit {
            id: format!("{:08x}", fastrand::u32(..)),
            on: Subject { tenant, address, table, statement, partition },
            rate: self.rate,
            fleet_rate: self.fleet_rate,
            max_in_flight: self.max_in_flight,
            max_share: self.max_share,
            on_limit: self.on_limit,
            deny: self.deny,
            seconds: self.seconds,
        };
        temporary::check(&limit).map_err(Failure::usage)?;
        let json = serde_json::to_string(&limit).map_err(Failure::other)?;
        let outcome = Outcome::from(proxies.ask::<Option<TemporaryLimit>>(&Method::POST, "/limits", &json));
        if outcome.limits.is_empty() {
            return Ok(outcome);
        }
        let answers = proxies.ask::<Vec<String>>(&Method::POST, "/unseen", &json).answered;
        let in_both =
            |all: Vec<String>, one: Vec<String>| all.into_iter().filter(|flag| one.contains(flag)).collect();
        let unseen = answers.into_iter().map(|(_, flags)| flags).reduce(in_both).unwrap_or_default();
        Ok(Outcome { unseen, ..outcome })
    }
}
