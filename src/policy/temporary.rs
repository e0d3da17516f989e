//! A limit or a denial that an operator sets for a while, as the admin API and `state_dir` hold it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a temporary limit is on, as the operator wrote it. All that is given must fit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Subject {
    pub tenant: Option<String>,
    pub address: Option<String>,
    pub table: Option<String>,
    /// A digest, never the text.
    pub statement: Option<String>,
    pub partition: Option<String>,
}

/// A temporary limit, as the operator wrote it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TemporaryLimit {
    /// Eight hexadecimal digits, the same in all proxies that it was sent to.
    pub id: String,
    pub on: Subject,
    pub rate: Option<String>,
    pub fleet_rate: Option<String>,
    pub max_in_flight: Option<u64>,
    /// It is left out when it is not set, so that a proxy that does not know it takes the other limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_share: Option<String>,
    pub on_limit: Option<String>,
    pub deny: bool,
    /// How long it has left.
    pub seconds: u64,
}

impl fmt::Display for TemporaryLimit {
    /// It does not tell one partition from another, so it is fit for a log.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Subject { tenant, address, table, statement, partition } = &self.on;
        let named = |name, value: &Option<String>| {
            value.as_ref().map(|value| format!("{name} {}", value.escape_debug()))
        };
        let effect = [
            named("rate", &self.rate),
            named("fleet_rate", &self.fleet_rate),
            self.max_in_flight.map(|count| format!("max_in_flight {count}")),
            named("max_share", &self.max_share),
            named("on_limit", &self.on_limit),
            self.deny.then(|| "deny".into()),
        ];
        let subject = [
            named("tenant", tenant),
            named("address", address),
            named("table", table),
            named("statement", statement),
            partition.as_ref().map(|_| "one partition".into()),
        ];
        let list = |items: &[Option<String>]| items.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
        write!(f, "{} on {}", list(&effect), list(&subject))
    }
}
