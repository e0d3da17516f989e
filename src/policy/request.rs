//! What a request asks of the limits.

use std::time::Duration;

use smallvec::SmallVec;

use super::{priority::Priority, settings::Enforcement};
use crate::{moment::Moment, statement::Digest};

/// Keys from this one on are overflow keys: each stands for all of a tenant's keys that its table has no place for.
const FIRST_OVERFLOW: u64 = u64::MAX << 32;

/// A limit that is only observed must delay nobody, so it sees no more of one request's keys than are quick to check.
const MAX_OBSERVED: usize = 1024;

/// Each tenant has its own, so that one with too many keys holds up no other.
pub fn overflow_key(serial: u64, observed: bool) -> u64 {
    FIRST_OVERFLOW | serial << 1 | u64::from(observed)
}

pub fn is_overflow_key(key: u64) -> bool {
    key >= FIRST_OVERFLOW
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub stream: i16,
    /// How many like requests it stands for. Several are a *bundle*, which is decided as one, so that the work under the
    /// lock does not grow with their number. Only requests that are [plain](Self::is_plain) are bundled.
    pub count: u32,
    /// Of each request. One token is spent for each statement.
    pub statements: u32,
    /// Of all the requests.
    pub bytes: u64,
    /// The same for requests that take about as long as each other.
    pub shape: Digest,
    /// What rules and `limit` know its statement by; of a batch, the first.
    pub statement: Digest,
    /// Given by a rule, in place of the tenant's.
    pub priority: Option<Priority>,
    /// When its driver's timeout began to run, unless the operator has chosen how long it may wait.
    pub arrived: Option<Moment>,
    /// Whether it is within the share that keeps drivers connected, and so passes every limit.
    pub is_exempt: bool,
    /// Whether it is taken as a sample, which tells how near it came to a limit.
    pub is_sampled: bool,
    /// Whether a rule lets one answer serve it and others like it.
    pub may_merge: bool,
    /// In order, with no key twice. All requests meet keys in this one order, which rules out deadlock.
    pub claims: Claims,
}

pub type Claims = SmallVec<[Claim; 2]>;

impl Request {
    pub fn new(stream: i16, statements: u32, bytes: u64, shape: Digest) -> Self {
        Self {
            stream,
            count: 1,
            statements,
            bytes,
            shape,
            statement: shape,
            priority: None,
            arrived: None,
            is_exempt: false,
            is_sampled: false,
            may_merge: false,
            claims: Claims::new(),
        }
    }

    pub fn exempt(stream: i16) -> Self {
        Self { is_exempt: true, ..Self::new(stream, 0, 0, Digest::EMPTY) }
    }

    /// Whether it can be decided together with others: nothing sets it apart but its statement and its size.
    pub fn is_plain(&self) -> bool {
        self.priority.is_none() && self.claims.is_empty() && !self.is_exempt && !self.is_sampled
    }

    /// When it will have waited too long, if that follows from its driver's timeout.
    pub fn deadline(&self, max_wait: Duration) -> Option<Moment> {
        Some(self.arrived? + max_wait)
    }

    pub fn is_overdue(&self, max_wait: Duration, now: Moment) -> bool {
        self.deadline(max_wait).is_some_and(|deadline| deadline <= now)
    }

    pub fn customer(&self) -> Option<KeyId> {
        self.claims.first().map(Claim::id).filter(|id| id.table == KeyId::CUSTOMERS)
    }

    /// Who it takes turns as in its flow.
    pub fn owner(&self) -> u64 {
        self.customer().map_or(0, |id| id.key)
    }

    /// Ends the work on a request, once all its statements have been counted and their rules applied.
    pub fn finish(&mut self) {
        if self.claims.is_empty() {
            return;
        }
        for claim in self.claims.iter_mut().filter(|claim| claim.table < KeyId::RULES) {
            claim.tokens = self.statements;
        }
        self.claims.sort_unstable_by_key(Claim::id);
        self.claims.dedup_by(|later, kept| {
            let same = later.id() == kept.id();
            kept.tokens = kept.tokens.saturating_add(if same { later.tokens } else { 0 });
            same
        });
        if self.claims.len() > MAX_OBSERVED {
            let mut observed = 0;
            self.claims.retain(|claim| {
                observed += usize::from(claim.observed);
                !claim.observed || observed <= MAX_OBSERVED
            });
        }
        self.claims.shrink_to_fit();
    }

    /// Adds a claim to a request that is finished, unless it has one in that table.
    pub fn add_claim(&mut self, claim: Claim) {
        if let Err(at) = self.claims.binary_search_by_key(&claim.table, |other| other.table) {
            self.claims.insert(at, claim);
        }
    }

    /// Leaves each table no more than `most` claims, and one on the overflow key.
    pub fn overflow_beyond(&mut self, most: usize, serial: u64) {
        self.finish();
        for table in self.claims.chunk_by_mut(|one, other| one.id().table == other.id().table) {
            table.iter_mut().skip(most).for_each(|claim| *claim = claim.on_overflow_key(serial));
        }
        self.finish();
    }

    pub fn enforced_claims(&self) -> usize {
        self.claims.iter().filter(|claim| !claim.observed).count()
    }

    /// The first so many of its claims in each table.
    pub fn leading_claims(&self, most: usize) -> impl Iterator<Item = &Claim> {
        self.claims
            .chunk_by(|one, other| one.table == other.table)
            .flat_map(move |table| table.iter().take(most))
    }

    /// Bytes of memory held beside its own size.
    pub fn held(&self) -> usize {
        if self.claims.spilled() { self.claims.capacity() * size_of::<Claim>() } else { 0 }
    }
}

/// Names the limits of one customer, or of one thing that a rule counts by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyId {
    pub table: u16,
    pub key: u64,
}

impl KeyId {
    pub const CUSTOMERS: u16 = 0;
    /// For the limits of tenants that are only observed, and the global ones if those are.
    pub const TENANTS: u16 = 1;
    pub const GLOBAL: u16 = 2;
    pub const RUNAWAYS: u16 = 3;
    /// The first table that a rule can have.
    pub const RULES: u16 = 4;
    /// For the tenants' `max_share`, with a key for each tenant and node.
    pub const SHARES: u16 = u16::MAX;

    pub fn is_overflow(self) -> bool {
        is_overflow_key(self.key)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    table: u16,
    key: u64,
    pub tokens: u32,
    /// Whether the request counts as in flight at its key.
    pub held: bool,
    /// Whether the key's limits only say what they would have done.
    pub observed: bool,
}

impl Claim {
    /// What is only observed has keys of its own, so that it spends nothing that others need.
    pub fn new(KeyId { table, key }: KeyId, tokens: u32, mode: Enforcement) -> Self {
        let observed = mode == Enforcement::Observe;
        Self { table, key: if observed { !key } else { key }, tokens, held: false, observed }
    }

    pub fn with_key(self, key: u64) -> Self {
        Self { key, ..self }
    }

    /// The same claim on the overflow key of the tenant with this serial.
    pub fn on_overflow_key(self, serial: u64) -> Self {
        self.with_key(overflow_key(serial, self.observed))
    }

    pub fn id(&self) -> KeyId {
        KeyId { table: self.table, key: self.key }
    }
}
