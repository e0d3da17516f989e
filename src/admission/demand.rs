//! What a request asks of the limits.

use smallvec::SmallVec;

use super::policy::Priority;
use crate::statement::Digest;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    /// One token is spent for each.
    pub statements: u32,
    pub bytes: u64,
    /// The same for requests that take about as long as each other.
    pub shape: Digest,
    /// Given by a rule, in place of the tenant's.
    pub priority: Option<Priority>,
    /// In order, with no pen twice. All requests enter pens in this one order, which rules out deadlock.
    pub(super) claims: Claims,
}

pub(super) type Claims = SmallVec<[Claim; 2]>;

impl Demand {
    pub fn new(statements: u32, bytes: u64, shape: Digest) -> Self {
        Self { statements, bytes, shape, priority: None, claims: Claims::new() }
    }

    pub(super) fn customer(&self) -> Option<PenId> {
        self.claims.first().map(Claim::pen).filter(|pen| pen.table == PenId::CUSTOMERS)
    }

    /// Ends the work on a request, once all its statements have been counted and their rules applied.
    pub fn finish(&mut self) {
        if self.claims.is_empty() {
            return;
        }
        if self.customer().is_some() {
            self.claims[0].tokens = self.statements;
        }
        self.claims.sort_unstable_by_key(Claim::pen);
        self.claims.dedup_by(|later, kept| {
            let same = later.pen() == kept.pen();
            kept.tokens = kept.tokens.saturating_add(if same { later.tokens } else { 0 });
            same
        });
        self.claims.shrink_to_fit();
    }

    /// Bytes of memory held beside its own size.
    pub fn held(&self) -> usize {
        if self.claims.spilled() { self.claims.capacity() * size_of::<Claim>() } else { 0 }
    }
}

/// Names the limits of one customer, or of one thing that a rule counts by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct PenId {
    pub table: u16,
    pub key: u64,
}

impl PenId {
    /// The tables of the rules follow this one.
    pub const CUSTOMERS: u16 = 0;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Claim {
    table: u16,
    key: u64,
    pub tokens: u32,
    /// Whether the request counts as in flight in the pen.
    pub held: bool,
}

impl Claim {
    pub fn new(PenId { table, key }: PenId, tokens: u32) -> Self {
        Self { table, key, tokens, held: false }
    }

    pub fn pen(&self) -> PenId {
        PenId { table: self.table, key: self.key }
    }
}
