//! The limits that are kept by key: one table for customers, and one for each rule. A request holds a [`Claim`]
//! on each key that it counts under.
//!
//! A table's number is not used again for a long time, so a request that was read under an earlier policy
//! finds its own tables or none. Numbers rise with what a rule counts by, which orders every request's claims alike.

use std::sync::Arc;

use super::{
    ids::WaiterId,
    rechecks::{Recheck, Rechecks},
    registry::{Registry, RouteKey, Tenant},
};
use crate::{
    hashing::HashMap,
    limit::{Charge, InUse, KeyState, KeyedLimiter, Price},
    moment::Moment,
    policy::{
        Claim, Claims, Exceeded, KeyId, Limits, OnLimit, Request, Rule, Scope, TenantPolicy, overflow_key,
    },
    queue::{Backlog, Slice},
};

/// How many keys one rule follows at a time, and how many customers all tenants together.
const RULE_KEYS: usize = 16_384;
const CUSTOMER_KEYS: usize = 65_536;

/// How many table numbers each value of `per` has. Far fewer rules than this exist at a time.
const NUMBERS: u16 = 8192;

const ONE_IN_FLIGHT: Limits = Limits { max_in_flight: Some(1), ..Limits::NONE };

pub(super) type Key = KeyState<KeyQueue>;

/// The requests that wait for one key. They hold up nobody who has another key.
#[derive(Debug, Default)]
pub(super) struct KeyQueue {
    /// Tenants take turns in it.
    pub backlog: Backlog<WaiterId>,
    /// What last kept the first in the backlog from passing.
    pub cause: Option<Exceeded>,
    /// The requests that wait here or, for a customer, anywhere; and their size.
    pub queued: u64,
    pub queued_bytes: u64,
    /// If the key is only observed and has a lease, the tenant that opened it.
    pub observed_for: Option<Arc<str>>,
}

impl KeyQueue {
    pub(super) fn add(&mut self, bytes: u64) {
        self.queued += 1;
        self.queued_bytes += bytes;
    }

    pub(super) fn remove(&mut self, bytes: u64) {
        self.queued -= 1;
        self.queued_bytes -= bytes;
    }
}

impl InUse for KeyQueue {
    fn is_in_use(&self) -> bool {
        self.queued > 0
    }
}

/// Whose limits a table keeps.
#[derive(Debug)]
pub(super) enum Purpose {
    Customers,
    /// These two are for limits that are only observed.
    Tenants,
    Global(Box<Limits>),
    /// Each key is one statement of one tenant at one node.
    Runaways,
    /// Each key is one tenant at one node.
    Shares,
    /// With the time at which it ends, if it is temporary.
    Rule(Box<Rule>, Option<Moment>),
    /// Its rule is gone. It limits nothing, and stays until its requests have ended.
    Retired,
}

impl Purpose {
    /// The limits of a key that a request of this tenant meets.
    pub(super) fn limits<'a>(&'a self, tenant: &'a TenantPolicy) -> (Scope, &'a Limits) {
        match self {
            Self::Customers => (Scope::Each, &tenant.each),
            Self::Tenants => (Scope::Tenant, &tenant.limits),
            Self::Global(limits) => (Scope::Global, limits),
            Self::Runaways => (Scope::Runaway, &ONE_IN_FLIGHT),
            Self::Shares => (Scope::Tenant, &tenant.per_node),
            Self::Rule(rule, _) => (rule.id.scope(), &rule.limits),
            Self::Retired => (Scope::Temporary, &Limits::NONE),
        }
    }

    pub(super) fn rule(&self) -> Option<&Rule> {
        if let Self::Rule(rule, _) = self { Some(rule) } else { None }
    }
}

#[derive(Debug)]
struct Table {
    purpose: Purpose,
    keys: KeyedLimiter<KeyQueue>,
}

#[derive(Debug)]
pub(super) struct KeyedLimits {
    tables: HashMap<u16, Table>,
    last_number: u16,
    /// Counts the changes of limits. A key takes on the new ones with its next request.
    revision: u64,
    /// How many requests have counted under an overflow key.
    overflows: u64,
}

/// What a request takes from each of its keys, beside its claim's tokens.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub bytes: u64,
    pub price: Price,
}

fn charge(claim: Claim, bytes: u64) -> Charge {
    Charge { requests: 1, tokens: claim.tokens, bytes, ..Charge::NONE }
}

/// Whether the key's limits have room for the claim, whoever else waits.
pub(super) fn check_key(key: &mut Key, claim: Claim, demand: Demand, now: Moment) -> Result<(), Exceeded> {
    key.check(charge(claim, demand.bytes), demand.price, now)
}

impl Demand {
    /// By what is known now, which is more than when the request arrived.
    #[inline]
    pub(super) fn of(request: &Request, route: RouteKey, registry: &mut Registry) -> Self {
        let price = match request.claims.is_empty() {
            true => Price::default(),
            false => registry.nodes[route.node].price(registry.tenants[route.tenant].serial, request),
        };
        Self { bytes: request.bytes, price }
    }
}

impl KeyedLimits {
    pub(super) fn new() -> Self {
        let fixed = [
            (KeyId::CUSTOMERS, Purpose::Customers, CUSTOMER_KEYS),
            (KeyId::TENANTS, Purpose::Tenants, RULE_KEYS),
            (KeyId::GLOBAL, Purpose::Global(Box::default()), RULE_KEYS),
            (KeyId::RUNAWAYS, Purpose::Runaways, RULE_KEYS),
            (KeyId::SHARES, Purpose::Shares, CUSTOMER_KEYS),
        ];
        let tables =
            fixed.map(|(number, purpose, size)| (number, Table { purpose, keys: KeyedLimiter::new(size) }));
        Self { tables: tables.into_iter().collect(), last_number: 0, revision: 0, overflows: 0 }
    }

    pub(super) fn overflows(&self) -> u64 {
        self.overflows
    }

    pub(super) fn purpose(&self, id: KeyId) -> Option<&Purpose> {
        self.tables.get(&id.table).map(|table| &table.purpose)
    }

    pub(super) fn rule(&self, id: KeyId) -> Option<&Rule> {
        self.purpose(id)?.rule()
    }

    /// What becomes of a request at the key's limits, given what would at its tenant's.
    pub(super) fn on_limit(&self, id: KeyId, at_tenant: OnLimit) -> OnLimit {
        self.rule(id).and_then(|rule| rule.on_limit).unwrap_or(at_tenant)
    }

    pub(super) fn find(&mut self, id: KeyId) -> Option<&mut Key> {
        self.tables.get_mut(&id.table)?.keys.find(id.key)
    }

    /// The key, with the limits that are now in force for it. In a full table it is the tenant's overflow key.
    pub(super) fn open(
        &mut self,
        id: KeyId,
        observed: bool,
        tenant: &Tenant,
        now: Moment,
    ) -> Option<&mut Key> {
        let Table { purpose, keys } = self.tables.get_mut(&id.table)?;
        keys.open(
            id.key,
            overflow_key(tenant.serial, observed),
            purpose.limits(&tenant.policy),
            self.revision,
            now,
        )
    }

    /// Visits some keys of each table whose purpose is `wanted`.
    pub(super) fn visit(
        &mut self,
        slice: &mut Slice,
        wanted: impl Fn(&Purpose) -> bool,
        mut visit: impl FnMut(KeyId, &Purpose, &mut Key),
    ) {
        for (&table, Table { purpose, keys }) in
            self.tables.iter_mut().filter(|(_, table)| wanted(&table.purpose))
        {
            keys.visit(slice, |key| visit(KeyId { table, key: key.key() }, purpose, key));
        }
    }

    /// Checks up to `most` of a new request's claims in each table. Gives the first key at which it would have to wait,
    /// and fails if one refuses it.
    pub(super) fn check_arrival(
        &mut self,
        (request, most): (&mut Request, usize),
        demand: Demand,
        tenant: &Tenant,
        at_tenant: OnLimit,
        now: Moment,
    ) -> Result<Option<KeyId>, Exceeded> {
        for at in 0..request.claims.len().min(most) {
            self.place(&mut request.claims, at, tenant.serial, now);
        }
        self.overflows += u64::from(request.claims.iter().any(|claim| claim.id().is_overflow()));
        let mut first = None;
        for claim in request.leading_claims(most) {
            let Some(key) = self.open(claim.id(), claim.observed, tenant, now) else { continue };
            key.limiter.record_demand(claim.tokens);
            let Err(exceeded) = check_in_turn(key, *claim, demand, now) else { continue };
            if self.on_limit(claim.id(), at_tenant) == OnLimit::Reject {
                return Err(exceeded);
            }
            first = first.or(Some(claim.id()));
        }
        Ok(first)
    }

    pub(super) fn check(
        &mut self,
        claim: Claim,
        demand: Demand,
        tenant: &Tenant,
        now: Moment,
    ) -> Result<(), Exceeded> {
        if claim.observed {
            return Ok(());
        }
        self.open(claim.id(), false, tenant, now).map_or(Ok(()), |key| check_in_turn(key, claim, demand, now))
    }

    /// Spends from the key's limits, unless they are only observed: those are spent from on the request's arrival.
    pub(super) fn take(&mut self, claim: &mut Claim, demand: Demand, tenant: &Tenant, now: Moment) {
        if !claim.observed {
            self.spend(claim, demand, tenant, now);
        }
    }

    pub(super) fn spend(
        &mut self,
        claim: &mut Claim,
        Demand { bytes, price }: Demand,
        tenant: &Tenant,
        now: Moment,
    ) {
        let Some(key) = self.open(claim.id(), claim.observed, tenant, now) else { return };
        *claim = claim.with_key(key.key());
        key.limiter.take(charge(*claim, bytes), now);
        key.limiter.take_share(price, now);
        // A key that limits only a rate need not hear of the request again, so nothing keeps it in its table.
        claim.held = key.limiter.needs_answers();
        if !claim.held {
            key.limiter.settle(charge(*claim, bytes), bytes, now);
        }
    }

    /// Ends the claims of a request of `bytes`, which moved `actual` bytes in all.
    pub(super) fn settle(
        &mut self,
        claims: &[Claim],
        bytes: u64,
        actual: u64,
        rechecks: &mut Rechecks,
        now: Moment,
    ) {
        for claim in claims.iter().filter(|claim| claim.held) {
            let Some(key) = self.find(claim.id()) else { continue };
            key.limiter.settle(charge(*claim, bytes), actual, now);
            if !key.value.backlog.is_empty() {
                rechecks.push(Recheck::Key(claim.id()));
            }
        }
    }

    /// If the claim at `at` has no place, it and the later ones of its table that have none become one claim on
    /// the overflow key. That one sorts last, so all requests still meet keys in one order, and none twice.
    pub(super) fn place(&mut self, claims: &mut Claims, at: usize, serial: u64, now: Moment) {
        let Some(claim) = claims.get_mut(at) else { return };
        let KeyId { table, key } = claim.id();
        let Some(Table { keys, .. }) = self.tables.get_mut(&table) else { return };
        if !keys.is_full() || keys.make_room(key, now) {
            return;
        }
        let mut overflow = claim.on_overflow_key(serial);
        if claim.observed {
            // Nobody waits for such a key, so its order does not matter.
            *claim = overflow;
            return;
        }
        overflow.tokens = 0;
        let mut rest: Vec<_> = claims.drain(at..).collect();
        rest.retain(|claim| {
            let id = claim.id();
            let moves =
                id.table == table && !claim.observed && (id.is_overflow() || keys.find(id.key).is_none());
            overflow.tokens = overflow.tokens.saturating_add(if moves { claim.tokens } else { 0 });
            !moves
        });
        rest.insert(rest.partition_point(|claim| claim.id() < overflow.id()), overflow);
        claims.extend(rest);
    }

    /// The table for a rule: the one that it has, else that of its earlier version unless that is `taken`, else
    /// a new one. It is added to `taken`.
    pub(super) fn table_for(&mut self, rule: &Rule, until: Option<Moment>, taken: &mut Vec<u16>) -> u16 {
        let rules =
            || self.tables.iter().filter_map(|(number, table)| Some((*number, table.purpose.rule()?)));
        let is_earlier = |(number, held): &(u16, &Rule)| {
            held.id == rule.id && held.per == rule.per && !taken.contains(number)
        };
        let found = rules().find(|(_, held)| *held == rule).or_else(|| rules().find(is_earlier));
        let number = found.map(|(number, _)| number).unwrap_or_else(|| self.free_number(rule));
        let empty = || Table { purpose: Purpose::Retired, keys: KeyedLimiter::new(RULE_KEYS) };
        self.tables.entry(number).or_insert_with(empty).purpose = Purpose::Rule(rule.clone().into(), until);
        taken.push(number);
        number
    }

    fn free_number(&mut self, rule: &Rule) -> u16 {
        let first = KeyId::RULES + rule.per as u16 * NUMBERS;
        for _ in 0..NUMBERS {
            self.last_number = (self.last_number + 1) % NUMBERS;
            if !self.tables.contains_key(&(first + self.last_number)) {
                break;
            }
        }
        first + self.last_number
    }

    /// Ends a change of policy, after which the tables of all rules are among `taken`.
    pub(super) fn update(&mut self, taken: &[u16], global: &Limits) {
        self.revision += 1;
        for (number, Table { purpose, .. }) in &mut self.tables {
            match purpose {
                Purpose::Global(limits) => global.clone_into(limits),
                Purpose::Rule(..) if !taken.contains(number) => *purpose = Purpose::Retired,
                _ => {}
            }
        }
        self.forget_retired();
    }

    pub(super) fn forget_retired(&mut self) {
        self.tables.retain(|_, table| !matches!(table.purpose, Purpose::Retired) || table.keys.is_in_use());
    }
}

/// Whether a request that does not yet wait for the key may pass, which it may not ahead of those that do.
fn check_in_turn(key: &mut Key, claim: Claim, demand: Demand, now: Moment) -> Result<(), Exceeded> {
    if claim.observed {
        return Ok(());
    }
    check_key(key, claim, demand, now)?;
    key.value.cause.filter(|_| !key.value.backlog.is_empty()).map_or(Ok(()), Err)
}
