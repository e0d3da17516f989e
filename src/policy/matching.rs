//! Which rules a request meets, and which customer it is for. This needs no lock.

use std::{hash::BuildHasher, net::IpAddr, sync::Arc};

use smallvec::SmallVec;

use super::{
    refusal::Scope,
    request::{Claim, KeyId, Request},
    rule::{Per, Rule, RuleMatcher},
    settings::{Enforcement, SplitBy, TenantPolicy},
};
use crate::{
    hashing::RandomState,
    statement::{Call, Digest, Kind, Locator, Need, Part, Piece, Reach, Role},
};

/// How many keys one request may count under, in all its rules. Its others count under each rule's overflow key.
const MAX_CLAIMS: usize = 65_536;

/// A rule lets the request not go, whatever the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Denied(pub Scope);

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

/// The rules of one policy and the temporary ones, each with the number of its table of keys.
#[derive(Debug, Default)]
pub struct RuleSet {
    pub rules: Vec<(u16, Rule)>,
    /// Seeded at random, so that no client can pick a name whose key is another's.
    pub hasher: RandomState,
    /// Whether there are global limits that are only observed.
    pub observes_global: bool,
}

/// The rules of one connection.
#[derive(Debug)]
pub struct Rules {
    set: Arc<RuleSet>,
    /// The place in the set of each rule that names the connection's tenant and address, or none.
    applying: SmallVec<[usize; 2]>,
    serial: u64,
    /// Stands for the connection's node in the keys of limits that hold for each node.
    node: u64,
    mode: Enforcement,
    /// Whether the tenant has limits that are only observed.
    observes_tenant: bool,
    has_max_share: bool,
    /// Whether two calls of one statement can differ for [`Self::leave_alone`].
    pub read_values: bool,
    pub split_by: Option<SplitBy>,
}

impl Rules {
    pub fn new(
        set: Arc<RuleSet>,
        name: &str,
        serial: u64,
        policy: &TenantPolicy,
        address: IpAddr,
        node: &str,
    ) -> Self {
        let applies = |matcher: &RuleMatcher| matcher.fits_tenant(name) && matcher.fits_address(address);
        let TenantPolicy { mode, limits, split_by, per_node, .. } = policy;
        let applying = set.rules.iter().enumerate().filter(|(_, (_, rule))| applies(&rule.matcher));
        Self {
            read_values: matches!(split_by, Some(SplitBy::Column(_)))
                || applying.clone().any(|(_, (_, rule))| rule.matcher.partition.is_some()),
            applying: applying.map(|(at, _)| at).collect(),
            node: set.hasher.hash_one(node),
            set,
            serial,
            mode: *mode,
            observes_tenant: *mode == Enforcement::Observe && limits.restrict_sending(),
            has_max_share: per_node.max_share.is_some(),
            split_by: split_by.clone(),
        }
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.applying.capacity() * size_of::<usize>()
    }

    /// Each with the number of its table, and its mode.
    fn each(&self) -> impl Iterator<Item = (u16, &Rule, Enforcement)> {
        let rules = self.applying.iter().filter_map(|at| self.set.rules.get(*at));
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

    /// Whether a rule lets one answer serve several reads.
    pub fn may_merge(&self) -> bool {
        self.each().any(|(_, rule, _)| rule.coalesce)
    }

    /// Whether [`Self::finish`] gives every request a claim.
    fn claims_all(&self) -> bool {
        self.observes_tenant || self.set.observes_global || self.has_max_share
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
    pub fn assign(&self, customer: Option<&[u8]>, request: &mut Request) {
        if let Some(customer) = customer.filter(|name| !name.is_empty() && request.customer().is_none()) {
            let key = self.set.hasher.hash_one((self.serial, customer));
            request.claims.insert(0, Claim::new(KeyId { table: KeyId::CUSTOMERS, key }, 0, self.mode));
        }
    }

    /// Adds what one call of a request is subject to.
    pub fn apply(
        &self,
        call: Call<'_>,
        locator: &mut Locator<'_>,
        request: &mut Request,
    ) -> Result<(), Denied> {
        self.assign(self.customer(call), request);
        if self.applying.is_empty() {
            return Ok(());
        }
        if call.statement.first.is_some() {
            return call.try_for_each_piece(|piece| self.apply_to_piece(piece, locator, request));
        }
        // Nothing is known of the statement, so only the rules for all statements apply.
        for (table, rule, mode) in self.each().filter(|(_, rule, _)| !rule.reads_statements()) {
            if meet(rule, mode, request)? {
                self.claim(rule, KeyId { table, key: self.key(rule.per, None) }, mode, request);
            }
        }
        Ok(())
    }

    fn apply_to_piece(
        &self,
        piece: Piece<'_, '_>,
        locator: &mut Locator<'_>,
        request: &mut Request,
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
                self.apply_per_partition(table, rule, mode, located, request)?;
            } else if meet(rule, mode, request)? {
                self.claim(rule, KeyId { table, key: self.key(rule.per, Some(part)) }, mode, request);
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
        request: &mut Request,
    ) -> Result<(), Denied> {
        let key_id = |id: &Digest| KeyId { table, key: self.set.hasher.hash_one(id) };
        let is_cut_short = *reach == Reach::TooMany;
        let wanted = rule.matcher.partition;
        // The partition may be among those that were not visited.
        let fits = wanted.is_none_or(|wanted| is_cut_short || partitions.contains(&wanted));
        if !(fits && meet(rule, mode, request)?) {
            return Ok(());
        }
        if let Some(wanted) = wanted {
            self.claim(rule, key_id(&wanted), mode, request);
            return Ok(());
        }
        partitions.iter().for_each(|id| self.claim(rule, key_id(id), mode, request));
        if is_cut_short {
            request.claims.push(Claim::new(KeyId { table, key: 0 }, 1, mode).on_overflow_key(self.serial));
        }
        Ok(())
    }

    fn claim(&self, rule: &Rule, mut key_id: KeyId, mode: Enforcement, request: &mut Request) {
        if rule.limits.max_share.is_some() {
            key_id.key ^= self.node;
        }
        request.claims.push(Claim::new(key_id, 1, mode));
        if request.claims.len() > MAX_CLAIMS * 2 {
            request.overflow_beyond(MAX_CLAIMS / self.applying.len(), self.serial);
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
        !self.claims_all()
            && self.customer(call).is_none_or(<[u8]>::is_empty)
            && self.each().all(|(_, rule, _)| only.is_some_and(|part| passes_by(&rule.matcher, part)))
    }

    /// Ends the work on a request, once all its statements have been counted and their rules applied.
    pub fn finish(&self, request: &mut Request) {
        // Hashed like all keys, since an observed claim inverts its key, and a small one would become an overflow key.
        let observed =
            |table, per| Claim::new(KeyId { table, key: self.key(per, None) }, 0, Enforcement::Observe);
        if self.observes_tenant {
            request.claims.push(observed(KeyId::TENANTS, Per::Tenant));
        }
        if self.set.observes_global {
            request.claims.push(observed(KeyId::GLOBAL, Per::Rule));
        }
        if self.has_max_share {
            let key = self.key(Per::Tenant, None) ^ self.node;
            request.claims.push(Claim::new(KeyId { table: KeyId::SHARES, key }, 1, self.mode));
        }
        request.finish();
    }

    /// For a rule that does not count by partition.
    fn key(&self, per: Per, part: Option<&Part>) -> u64 {
        let hasher = &self.set.hasher;
        match per {
            Per::Rule => hasher.hash_one(()),
            Per::Tenant => hasher.hash_one(self.serial),
            Per::Keyspace => hasher.hash_one(part.map(|part| &part.keyspace)),
            Per::Statement => hasher.hash_one(part.map(|part| part.digest)),
            Per::Table | Per::Partition => hasher.hash_one(part.map(|part| (&part.keyspace, &part.table))),
        }
    }
}

/// Does what a rule does to a statement that it fits. True if the statement also counts under one of its keys.
fn meet(rule: &Rule, mode: Enforcement, request: &mut Request) -> Result<bool, Denied> {
    if mode == Enforcement::Enforce {
        if rule.deny {
            return Err(Denied(rule.id.scope()));
        }
        request.priority = request.priority.max(rule.priority);
        request.may_merge |= rule.coalesce;
    }
    Ok(rule.deny || rule.has_limits())
}
