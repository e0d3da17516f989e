//! A rule: which statements it fits, and what it does to them.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use wildmatch::WildMatch;

use super::{
    identity::fits_tenant,
    limits::Limits,
    priority::Priority,
    refusal::Scope,
    settings::{Enforcement, OnLimit},
};
use crate::statement::{Digest, Kind, Part};

pub const MAX_RULES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleId {
    /// It lives as long as the process, so that a [`super::Limit`] can hold it and stay `Copy`.
    Named(&'static str),
    Temporary(u32),
}

impl RuleId {
    pub fn scope(self) -> Scope {
        match self {
            Self::Named(name) => Scope::Rule(name),
            Self::Temporary(_) => Scope::Temporary,
        }
    }
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Temporary(id) => write!(f, "{id:08x}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub id: RuleId,
    /// In place of the tenant's.
    pub mode: Option<Enforcement>,
    pub matcher: RuleMatcher,
    pub per: Per,
    pub limits: Limits,
    /// In place of the tenant's, at this rule's limits.
    pub on_limit: Option<OnLimit>,
    pub priority: Option<Priority>,
    pub deny: bool,
    /// Whether reads that are the same may share an answer.
    pub coalesce: bool,
}

/// What a rule counts by, ordered from the narrowest. Requests pass rules in this order, so that those that
/// wait for one hot key hold nothing that others need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Per {
    Partition,
    Statement,
    Table,
    Keyspace,
    Tenant,
    Rule,
}

/// Fits a statement when each list that is not empty has an entry that fits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RuleMatcher {
    pub tenant: Vec<WildMatch>,
    pub keyspace: Vec<WildMatch>,
    /// Each with its keyspace.
    pub table: Vec<(WildMatch, WildMatch)>,
    pub kind: Vec<Kind>,
    pub statement: Vec<Digest>,
    pub allow_filtering: Option<bool>,
    /// Only temporary limits have these two. One that has a partition counts by partition.
    pub address: Option<IpNet>,
    pub partition: Option<Digest>,
}

fn fits_any<T>(list: &[T], fits: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(fits)
}

impl RuleMatcher {
    pub fn fits_tenant(&self, name: &str) -> bool {
        fits_any(&self.tenant, |pattern| fits_tenant(pattern, name))
    }

    pub fn fits_address(&self, address: IpAddr) -> bool {
        self.address.is_none_or(|net| net.contains(&address.to_canonical()))
    }

    pub fn fits_table(&self, keyspace: &str, table: &str) -> bool {
        fits_any(&self.keyspace, |pattern| pattern.matches(keyspace))
            && fits_any(&self.table, |(keyspaces, tables)| {
                tables.matches(table) && keyspaces.matches(keyspace)
            })
    }

    pub(super) fn fits_kind(&self, kind: Kind, in_batch: bool) -> bool {
        fits_any(&self.kind, |wanted| *wanted == kind || (in_batch && *wanted == Kind::Batch))
    }

    /// Whether it fits, as far as can be told without knowing the statement's partitions.
    pub(super) fn may_fit(&self, part: &Part, in_batch: bool) -> bool {
        let kinds = if part.depends_on_key { [Kind::Read, Kind::Scan] } else { [part.kind; 2] };
        kinds.into_iter().any(|kind| self.fits_kind(kind, in_batch))
            && self.allow_filtering.is_none_or(|wanted| wanted == part.allow_filtering)
            && fits_any(&self.statement, |digest| *digest == part.digest)
            && self.fits_table(&part.keyspace, &part.table)
    }
}

impl Rule {
    pub fn has_limits(&self) -> bool {
        self.limits != Limits::NONE
    }

    /// Whether it treats one statement differently from another.
    pub(super) fn reads_statements(&self) -> bool {
        let RuleMatcher {
            tenant: _,
            address: _,
            keyspace,
            table,
            kind,
            statement,
            allow_filtering,
            partition,
        } = &self.matcher;
        let fits_all = keyspace.is_empty() && table.is_empty() && kind.is_empty() && statement.is_empty();
        !fits_all || allow_filtering.is_some() || partition.is_some() || self.per < Per::Tenant
    }
}
