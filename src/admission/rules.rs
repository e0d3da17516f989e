//! Which rules a request meets, and which customer it is for. This needs no lock.

use std::{
    fmt,
    hash::{BuildHasher, Hash, Hasher},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use wildmatch::WildMatch;

use super::{
    Demand, Scope,
    demand::{Claim, PenId},
    policy::{Enforcement, Limits, OnLimit, Priority, SplitBy, TenantPolicy},
    tenant::Tenant,
};
use crate::{
    hashing::RandomState,
    protocol::request::Values,
    statement::{Digest, Kind, Part, Statement},
};

pub const MAX_RULES: usize = 256;

/// How many pens one request may count in. A batch has at most this many statements.
const MAX_CLAIMS: usize = 65_536;

/// Why a request may not go, whatever the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    Denied(Scope),
    /// A batch has too many different statements or partitions for all of them to be checked.
    TooVaried,
}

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
    /// Only temporary limits have these two.
    pub address: Option<IpNet>,
    pub partition: Option<Digest>,
}

fn fits_any<T>(list: &[T], fits: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(fits)
}

impl RuleMatcher {
    fn fits(&self, part: &Part, call: Call<'_>) -> bool {
        let in_batch = call.in_batch || call.statement.is_batch;
        fits_any(&self.kind, |kind| *kind == part.kind || (in_batch && *kind == Kind::Batch))
            && self.allow_filtering.is_none_or(|wanted| wanted == part.allow_filtering)
            && fits_any(&self.statement, |digest| *digest == part.digest)
            && fits_any(&self.keyspace, |keyspace| keyspace.matches(&part.keyspace))
            && fits_any(&self.table, |(keyspace, table)| {
                table.matches(&part.table) && keyspace.matches(&part.keyspace)
            })
            && self.partition.is_none_or(|wanted| wanted == call.partition_id(part))
    }
}

impl Rule {
    pub fn has_limits(&self) -> bool {
        self.limits != Limits::NONE
    }
}

/// The rules of one policy and the temporary ones, each with the number of its table of pens.
#[derive(Debug, Default)]
pub(super) struct Rulebook {
    pub rules: Vec<(u16, Rule)>,
    /// Seeded at random, so that no client can pick a key that shares another's pen.
    pub hasher: RandomState,
    /// Whether there are global limits that are only observed.
    pub observes_global: bool,
}

/// One statement of a request, with what was sent for it.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub statement: &'a Statement,
    /// Its text or its id.
    pub source: &'a [u8],
    pub values: Values<'a>,
    pub in_batch: bool,
}

impl Call<'_> {
    /// Visits what tells its partition from the table's others.
    fn visit_partition(self, visit: impl FnMut(&[u8])) {
        match self.statement.partition_key(self.values) {
            Some(key) => key.for_each(visit),
            // The same text with the same values is surely for the same partition.
            None => self.values.map(|(_, value)| value).chain([self.source]).for_each(visit),
        }
    }

    /// Names its partition, alike in every proxy.
    pub fn partition_id(self, part: &Part) -> Digest {
        let mut id = Digest::EMPTY.with_field(part.keyspace.as_bytes()).with_field(part.table.as_bytes());
        self.visit_partition(|bytes| id = id.with_field(bytes));
        id
    }
}

/// The rules of one connection.
#[derive(Debug)]
pub struct Rules {
    book: Arc<Rulebook>,
    /// The place in the book of each rule that names the connection's tenant and address, or none.
    applying: Vec<usize>,
    serial: u64,
    mode: Enforcement,
    /// Whether the tenant has limits that are only observed.
    observes_tenant: bool,
    pub split_by: Option<SplitBy>,
}

impl Rules {
    pub(super) fn new(book: Arc<Rulebook>, tenant: &Tenant, address: IpAddr) -> Self {
        let applies = |matcher: &RuleMatcher| {
            fits_any(&matcher.tenant, |name| name.matches(&tenant.name))
                && matcher.address.is_none_or(|net| net.contains(&address.to_canonical()))
        };
        let TenantPolicy { mode, limits, split_by, .. } = &tenant.policy;
        Self {
            applying: (0..book.rules.len()).filter(|at| applies(&book.rules[*at].1.matcher)).collect(),
            book,
            serial: tenant.serial,
            mode: *mode,
            observes_tenant: *mode == Enforcement::Observe && limits.meter_anything(),
            split_by: split_by.clone(),
        }
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.applying.capacity() * size_of::<usize>()
    }

    /// Whether what becomes of a request depends on what its statements are.
    pub fn read_statements(&self) -> bool {
        !self.applying.is_empty() || matches!(self.split_by, Some(SplitBy::Keyspace | SplitBy::Column(_)))
    }

    /// Whether they leave every request as it is, but for one with a custom payload.
    pub fn are_idle(&self) -> bool {
        !(self.read_statements() || self.observes_tenant || self.book.observes_global)
    }

    pub fn customer_column(&self) -> Option<&str> {
        if let Some(SplitBy::Column(name)) = &self.split_by { Some(name) } else { None }
    }

    /// The customer that a statement names.
    pub fn customer<'a>(&self, call: Call<'a>) -> Option<&'a [u8]> {
        match self.split_by.as_ref()? {
            SplitBy::Keyspace => Some(call.statement.parts.first()?.keyspace.as_bytes()),
            SplitBy::Column(_) => call.statement.customer(call.values),
            SplitBy::Payload(_) => None,
        }
    }

    /// Makes the request this customer's, unless it has one.
    pub fn assign(&self, customer: Option<&[u8]>, demand: &mut Demand) {
        if let Some(customer) = customer.filter(|name| !name.is_empty() && demand.customer().is_none()) {
            let key = self.book.hasher.hash_one((self.serial, customer));
            demand.claims.insert(0, Claim::new(PenId { table: PenId::CUSTOMERS, key }, 0, self.mode));
        }
    }

    /// Adds what one statement of a request is subject to.
    pub fn apply(&self, call: Call<'_>, demand: &mut Demand) -> Result<(), Objection> {
        self.assign(self.customer(call), demand);
        for (table, rule) in self.applying.iter().map(|at| &self.book.rules[*at]) {
            let mode = rule.mode.unwrap_or(self.mode);
            let enforced = mode == Enforcement::Enforce;
            if call.statement.is_partial && enforced {
                return Err(Objection::TooVaried);
            }
            for part in call.statement.parts.iter().filter(|part| rule.matcher.fits(part, call)) {
                if rule.deny && enforced {
                    return Err(Objection::Denied(rule.id.scope()));
                }
                demand.priority = demand.priority.max(rule.priority.filter(|_| enforced));
                if rule.deny || rule.has_limits() {
                    let pen = PenId { table: *table, key: self.key(rule.per, part, call) };
                    demand.claims.push(Claim::new(pen, part.count, mode));
                }
            }
        }
        if demand.claims.len() > MAX_CLAIMS * 2 {
            demand.finish();
            if demand.claims.len() > MAX_CLAIMS {
                demand.claims.retain(|claim| !claim.observed);
            }
            if demand.claims.len() > MAX_CLAIMS {
                return Err(Objection::TooVaried);
            }
        }
        Ok(())
    }

    /// Whether they have no say in a request of this one statement.
    pub fn leave_alone(&self, call: Call<'_>) -> bool {
        let mut demand = Demand::new(1, 0, Digest::EMPTY);
        self.apply(call, &mut demand).map(|()| self.finish(&mut demand)).is_ok() && demand.is_plain()
    }

    /// Ends the work on a request, once all its statements have been counted and their rules applied.
    pub fn finish(&self, demand: &mut Demand) {
        if self.observes_tenant {
            demand.claims.push(Claim::new(
                PenId { table: PenId::TENANTS, key: self.serial },
                0,
                Enforcement::Observe,
            ));
        }
        if self.book.observes_global {
            demand.claims.push(Claim::new(PenId { table: PenId::GLOBAL, key: 0 }, 0, Enforcement::Observe));
        }
        demand.finish();
    }

    fn key(&self, per: Per, part: &Part, call: Call<'_>) -> u64 {
        let hasher = &mut self.book.hasher.build_hasher();
        match per {
            Per::Rule => {}
            Per::Tenant => self.serial.hash(hasher),
            Per::Keyspace => part.keyspace.hash(hasher),
            Per::Statement => part.digest.hash(hasher),
            Per::Table | Per::Partition => (&part.keyspace, &part.table).hash(hasher),
        }
        if per == Per::Partition {
            call.visit_partition(|bytes| bytes.hash(hasher));
        }
        hasher.finish()
    }
}
