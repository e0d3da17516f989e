//! Which rules a request meets, and which customer it is for. This needs no lock.

use std::{fmt, hash::BuildHasher, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use smallvec::SmallVec;
use wildmatch::WildMatch;

use super::{
    Demand, Scope,
    demand::{Claim, PenId},
    identity::fits_tenant,
    policy::{Enforcement, Limits, OnLimit, Priority, SplitBy, TenantPolicy},
    tenant::Tenant,
};
use crate::{
    hashing::RandomState,
    statement::{Call, Digest, Kind, Locator, Need, Part, Piece, Reach, Role},
};

pub const MAX_RULES: usize = 256;

/// How many pens one request may count in, under all its rules. Its other keys share one pen for each rule.
const MAX_CLAIMS: usize = 65_536;

/// A rule lets the request not go, whatever the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied(pub Scope);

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

    fn fits_kind(&self, kind: Kind, in_batch: bool) -> bool {
        fits_any(&self.kind, |wanted| *wanted == kind || (in_batch && *wanted == Kind::Batch))
    }

    /// Whether it fits, as far as can be told without knowing the statement's partitions.
    fn may_fit(&self, part: &Part, in_batch: bool) -> bool {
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
    fn reads_statements(&self) -> bool {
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

/// What one statement touches.
struct Located {
    reach: Reach,
    /// None twice.
    partitions: SmallVec<[Digest; 4]>,
}

impl Located {
    fn new(piece: Piece<'_, '_>, locator: &mut Locator<'_>) -> Self {
        let mut partitions = SmallVec::new();
        let reach = locator.locate(piece, Need::Rule, |partition| partitions.push(partition.id));
        partitions.sort_unstable_by_key(|id: &Digest| id.0);
        partitions.dedup();
        Self { reach, partitions }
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
        let applies =
            |matcher: &RuleMatcher| matcher.fits_tenant(&tenant.name) && matcher.fits_address(address);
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

    /// Each with the number of its table, and its mode.
    fn each(&self) -> impl Iterator<Item = (u16, &Rule, Enforcement)> {
        let rules = self.applying.iter().map(|at| &self.book.rules[*at]);
        rules.map(|(table, rule)| (*table, rule, rule.mode.unwrap_or(self.mode)))
    }

    fn splits_by_statement(&self) -> bool {
        matches!(self.split_by, Some(SplitBy::Keyspace | SplitBy::Column(_)))
    }

    /// Whether each statement of a request must be shown to [`Self::apply`].
    pub fn read_statements(&self) -> bool {
        !self.applying.is_empty() || self.splits_by_statement()
    }

    /// Whether a statement of which only the id is known could get around a limit.
    pub fn need_known_statements(&self) -> bool {
        self.splits_by_statement()
            || self.each().any(|(_, rule, mode)| mode == Enforcement::Enforce && rule.reads_statements())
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
            SplitBy::Keyspace => Some(call.statement.first.as_ref()?.keyspace.as_bytes()),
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

    /// Adds what one call of a request is subject to.
    pub fn apply(
        &self,
        call: Call<'_>,
        locator: &mut Locator<'_>,
        demand: &mut Demand,
    ) -> Result<(), Denied> {
        self.assign(self.customer(call), demand);
        if self.applying.is_empty() {
            return Ok(());
        }
        if call.statement.first.is_some() {
            return call.try_for_each_piece(|piece| self.apply_to_piece(piece, locator, demand));
        }
        // Nothing is known of the statement, so only the rules for all statements apply.
        for (table, rule, mode) in self.each().filter(|(_, rule, _)| !rule.reads_statements()) {
            if meet(rule, mode, demand)? {
                self.claim(PenId { table, key: self.key(rule.per, None) }, mode, demand);
            }
        }
        Ok(())
    }

    fn apply_to_piece(
        &self,
        piece: Piece<'_, '_>,
        locator: &mut Locator<'_>,
        demand: &mut Demand,
    ) -> Result<(), Denied> {
        let Piece { call, part, .. } = piece;
        let in_batch = call.in_batch || call.statement.is_batch;
        let mut located = None;
        for (table, rule, mode) in self.each().filter(|(_, rule, _)| rule.matcher.may_fit(part, in_batch)) {
            let matcher = &rule.matcher;
            // A driver's reads of the schema have no WHERE, and a rule on scans is not meant for them.
            if call.statement.role != Role::Work && !matcher.kind.is_empty() {
                continue;
            }
            let tells_scans_apart = part.depends_on_key
                && matcher.fits_kind(Kind::Read, in_batch) != matcher.fits_kind(Kind::Scan, in_batch);
            if tells_scans_apart {
                let kind = match located.get_or_insert_with(|| Located::new(piece, locator)).reach {
                    Reach::Named => Kind::Read,
                    Reach::Table => Kind::Scan,
                    Reach::TooMany => part.kind,
                };
                if !matcher.fits_kind(kind, in_batch) {
                    continue;
                }
            }
            if rule.per == Per::Partition {
                let located = located.get_or_insert_with(|| Located::new(piece, locator));
                self.apply_per_partition(table, rule, mode, located, demand)?;
            } else if meet(rule, mode, demand)? {
                self.claim(PenId { table, key: self.key(rule.per, Some(part)) }, mode, demand);
            }
        }
        Ok(())
    }

    fn apply_per_partition(
        &self,
        table: u16,
        rule: &Rule,
        mode: Enforcement,
        Located { reach, partitions }: &Located,
        demand: &mut Demand,
    ) -> Result<(), Denied> {
        let pen = |id: &Digest| PenId { table, key: self.book.hasher.hash_one(id) };
        let is_cut_short = *reach == Reach::TooMany;
        let wanted = rule.matcher.partition;
        // The partition may be among those that were not visited.
        let fits = wanted.is_none_or(|wanted| is_cut_short || partitions.contains(&wanted));
        if !(fits && meet(rule, mode, demand)?) {
            return Ok(());
        }
        if let Some(wanted) = wanted {
            self.claim(pen(&wanted), mode, demand);
            return Ok(());
        }
        partitions.iter().for_each(|id| self.claim(pen(id), mode, demand));
        if is_cut_short {
            demand.claims.push(Claim::new(PenId { table, key: 0 }, 1, mode).shared(self.serial));
        }
        Ok(())
    }

    fn claim(&self, pen: PenId, mode: Enforcement, demand: &mut Demand) {
        demand.claims.push(Claim::new(pen, 1, mode));
        if demand.claims.len() > MAX_CLAIMS * 2 {
            demand.share_beyond(MAX_CLAIMS / self.applying.len(), self.serial);
        }
    }

    /// Whether they surely have no say in a request of this one call. This allocates nothing.
    pub fn leave_alone(&self, call: Call<'_>) -> bool {
        let passes_by = |matcher: &RuleMatcher, part| {
            !matcher.may_fit(part, false)
                || matcher
                    .partition
                    .is_some_and(|wanted| call.bound_partition().is_some_and(|id| id != wanted))
        };
        let only = call.statement.first.as_ref().filter(|_| !call.statement.is_batch);
        !(self.observes_tenant || self.book.observes_global)
            && self.customer(call).is_none_or(<[u8]>::is_empty)
            && self.each().all(|(_, rule, _)| only.is_some_and(|part| passes_by(&rule.matcher, part)))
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

    /// For a rule that does not count by partition.
    fn key(&self, per: Per, part: Option<&Part>) -> u64 {
        let hasher = &self.book.hasher;
        match per {
            Per::Rule => hasher.hash_one(()),
            Per::Tenant => hasher.hash_one(self.serial),
            Per::Keyspace => hasher.hash_one(part.map(|part| &part.keyspace)),
            Per::Statement => hasher.hash_one(part.map(|part| part.digest)),
            Per::Table | Per::Partition => hasher.hash_one(part.map(|part| (&part.keyspace, &part.table))),
        }
    }
}

/// Does what a rule does to a statement that it fits. True if the statement also counts in its pens.
fn meet(rule: &Rule, mode: Enforcement, demand: &mut Demand) -> Result<bool, Denied> {
    if mode == Enforcement::Enforce {
        if rule.deny {
            return Err(Denied(rule.id.scope()));
        }
        demand.priority = demand.priority.max(rule.priority);
    }
    Ok(rule.deny || rule.has_limits())
}
