//! Which rules a request meets, and which customer it is for. This needs no lock.

use std::{
    hash::{BuildHasher, Hash, Hasher},
    sync::Arc,
};

use foldhash::quality::RandomState;
use wildmatch::WildMatch;

use super::{
    Demand,
    demand::{Claim, PenId},
    policy::{Limits, OnLimit, Priority, SplitBy},
};
use crate::{
    protocol::request::Values,
    statement::{Digest, Kind, Part, Statement},
};

pub const MAX_RULES: usize = 256;

/// How many pens one request may count in. A batch has at most this many statements.
const MAX_CLAIMS: usize = 65_536;

/// Why a request may not go, whatever the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// With the rule's name.
    Denied(&'static str),
    /// A batch has too many different statements or partitions for all of them to be checked.
    TooVaried,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// It lives as long as the process, so that a [`super::Limit`] can hold it and stay `Copy`.
    pub name: &'static str,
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
}

fn fits_any<T>(list: &[T], fits: impl FnMut(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(fits)
}

impl RuleMatcher {
    fn fits(&self, part: &Part, in_batch: bool) -> bool {
        fits_any(&self.kind, |kind| *kind == part.kind || (in_batch && *kind == Kind::Batch))
            && self.allow_filtering.is_none_or(|wanted| wanted == part.allow_filtering)
            && fits_any(&self.statement, |digest| *digest == part.digest)
            && fits_any(&self.keyspace, |keyspace| keyspace.matches(&part.keyspace))
            && fits_any(&self.table, |(keyspace, table)| {
                table.matches(&part.table) && keyspace.matches(&part.keyspace)
            })
    }
}

impl Rule {
    pub fn has_limits(&self) -> bool {
        self.limits != Limits::default()
    }
}

#[derive(Debug)]
pub(super) struct Rulebook {
    /// In the order of their tables of pens.
    pub rules: Vec<Rule>,
    /// Seeded at random, so that no client can pick a key that shares another's pen.
    hasher: RandomState,
}

impl Rulebook {
    pub fn new(mut rules: Vec<Rule>) -> Self {
        rules.sort_by_key(|rule| rule.per);
        Self { rules, hasher: RandomState::default() }
    }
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

/// The rules of one tenant.
#[derive(Debug)]
pub struct Rules {
    book: Arc<Rulebook>,
    /// The pens' table, and the place in the book, of each rule that names the tenant or none.
    applying: Vec<(u16, usize)>,
    serial: u64,
    pub split_by: Option<SplitBy>,
}

impl Rules {
    pub(super) fn new(book: Arc<Rulebook>, tenant: &str, serial: u64, split_by: Option<SplitBy>) -> Self {
        let applying = (PenId::CUSTOMERS + 1..).zip(0..book.rules.len());
        let applying =
            applying.filter(|(_, at)| fits_any(&book.rules[*at].matcher.tenant, |name| name.matches(tenant)));
        Self { applying: applying.collect(), book, serial, split_by }
    }

    /// Whether what becomes of a request depends on what its statements are.
    pub fn read_statements(&self) -> bool {
        !self.applying.is_empty() || matches!(self.split_by, Some(SplitBy::Keyspace | SplitBy::Column(_)))
    }

    pub fn customer_column(&self) -> Option<&str> {
        if let Some(SplitBy::Column(name)) = &self.split_by { Some(name) } else { None }
    }

    /// The customer that a statement names.
    fn customer<'a>(&self, call: Call<'a>) -> Option<&'a [u8]> {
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
            demand.claims.insert(0, Claim::new(PenId { table: PenId::CUSTOMERS, key }, 0));
        }
    }

    /// Adds what one statement of a request is subject to.
    pub fn apply(&self, call: Call<'_>, demand: &mut Demand) -> Result<(), Objection> {
        self.assign(self.customer(call), demand);
        for &(table, at) in &self.applying {
            if call.statement.is_partial {
                return Err(Objection::TooVaried);
            }
            let rule = &self.book.rules[at];
            let in_batch = call.in_batch || call.statement.is_batch;
            for part in call.statement.parts.iter().filter(|part| rule.matcher.fits(part, in_batch)) {
                if rule.deny {
                    return Err(Objection::Denied(rule.name));
                }
                demand.priority = demand.priority.max(rule.priority);
                if rule.has_limits() {
                    demand
                        .claims
                        .push(Claim::new(PenId { table, key: self.key(rule.per, part, call) }, part.count));
                }
            }
        }
        if demand.claims.len() > MAX_CLAIMS * 2 {
            demand.finish();
            if demand.claims.len() > MAX_CLAIMS {
                return Err(Objection::TooVaried);
            }
        }
        Ok(())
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
            match call.statement.partition_key(call.values) {
                Some(key) => key.for_each(|column| column.hash(hasher)),
                // The same text with the same values is surely for the same partition.
                None => call
                    .values
                    .map(|(_, value)| value)
                    .chain([call.source])
                    .for_each(|bytes| bytes.hash(hasher)),
            }
        }
        hasher.finish()
    }
}
