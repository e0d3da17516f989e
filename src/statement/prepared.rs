//! One tenant's prepared statements, by the ids that nodes gave them.
//!
//! Each tenant has a cache of its own, so none can evict another's. Forgetting a statement costs one round
//! trip: the driver is told to prepare it again.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::Statement;
use crate::recent::Recent;

/// Ids are 16 bytes. A longer one than this is never cached or sent back.
pub const MAX_ID: usize = 64;

/// A tenant keeps between this many statements and twice as many.
const GENERATION: usize = 8192;

/// Once all tenants together hold this many, each grows no further than [`GUARANTEED`].
const TOTAL: usize = 131_072;
const GUARANTEED: usize = 64;

/// How many statements all caches hold.
#[derive(Clone, Debug, Default)]
pub struct Total(Arc<AtomicUsize>);

#[derive(Debug)]
pub struct PreparedCache {
    statements: Recent<Box<[u8]>, Arc<Statement>>,
    total: Total,
    /// This cache's part of `total`.
    counted: usize,
}

impl PreparedCache {
    pub fn new(total: Total) -> Self {
        Self { statements: Recent::new(GENERATION), total, counted: 0 }
    }

    pub fn get(&mut self, id: &[u8]) -> Option<&Arc<Statement>> {
        self.statements.get(id).map(|statement| &*statement)
    }

    pub fn insert(&mut self, id: &[u8], statement: Statement) {
        if id.len() > MAX_ID {
            return;
        }
        let crowded = self.total.0.load(Relaxed) >= TOTAL;
        let generation = if crowded { (self.counted / 2).clamp(GUARANTEED, GENERATION) } else { GENERATION };
        self.statements.set_generation(generation);
        self.statements.insert(id.into(), Arc::new(statement));
        self.recount(self.statements.count());
    }

    fn recount(&mut self, count: usize) {
        self.total.0.fetch_add(count.wrapping_sub(self.counted), Relaxed);
        self.counted = count;
    }
}

impl Drop for PreparedCache {
    fn drop(&mut self) {
        self.recount(0);
    }
}
