//! One tenant's prepared statements, by the ids that nodes gave them.
//!
//! All tenants share one budget of bytes, and each has a cache of its own. A cache that may grow no further
//! makes room among its own statements, so no tenant evicts another's.

use std::sync::{
    Arc,
    atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use indexmap::IndexMap;
use smallvec::SmallVec;

use super::{Role, Statement};
use crate::hashing::Quick;

/// Ids are 16 bytes. A longer one than this is never cached or sent back.
pub const MAX_ID: usize = 64;

pub type Id = SmallVec<[u8; 16]>;

/// The budget is half of `max_memory`, up to this. One tenant gets half of it, about 100,000 statements, which
/// is more than a node with the largest usual heap keeps by default.
const MAX_BUDGET: usize = 96 << 20;

/// A tenant may hold this much even when the budget is spent, so that its commonest statements are known.
const GUARANTEED: usize = 8 << 10;

/// What a statement costs in the map, which is half empty at times.
const MAP_OVERHEAD: usize = 112;

/// A cache is full if it has no room for a statement of this size, which is twice the usual.
const LARGE_STATEMENT: usize = 1024;

/// How many statements are looked at for one that has not been used lately.
const SEARCH: usize = 8;

/// What all caches share.
#[derive(Clone, Debug)]
pub struct Total(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    budget: usize,
    held: AtomicUsize,
    misses: AtomicU64,
}

impl Total {
    pub fn new(max_memory: u64) -> Self {
        let budget = usize::try_from(max_memory / 2).unwrap_or(usize::MAX).min(MAX_BUDGET);
        Self(Arc::new(Counts { budget, ..Counts::default() }))
    }

    /// Bytes of memory held.
    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    /// How often an id was not found in a full cache.
    pub fn misses(&self) -> u64 {
        self.0.misses.load(Relaxed)
    }

    /// The most that a cache may hold, which holds `own` bytes now: two thirds of what the others leave. The last
    /// quarter of the budget is kept for small caches, so that a late tenant finds room.
    fn share(&self, own: usize) -> usize {
        let budget = self.0.budget;
        let left = budget.saturating_sub(self.held().saturating_sub(own));
        let large = left.saturating_sub(budget / 4) / 3 * 2;
        let small = left.min(budget / 256);
        large.max(small).max(GUARANTEED)
    }
}

#[derive(Debug)]
struct Entry {
    statement: Arc<Statement>,
    used_lately: bool,
}

/// Bytes of memory that a statement takes in a map.
pub fn size(statement: &Statement) -> usize {
    statement.held() + MAP_OVERHEAD
}

#[derive(Debug)]
pub struct PreparedCache {
    entries: IndexMap<Id, Entry, Quick>,
    total: Total,
    /// This cache's part of `total`.
    held: usize,
    rng: fastrand::Rng,
}

impl PreparedCache {
    pub fn new(total: Total) -> Self {
        Self { entries: IndexMap::default(), total, held: 0, rng: fastrand::Rng::with_seed(0) }
    }

    #[inline]
    pub fn get(&mut self, id: &[u8]) -> Option<&Arc<Statement>> {
        let entry = self.entries.get_mut(id)?;
        entry.used_lately = true;
        Some(&entry.statement)
    }

    /// For an id that was not found. True if that is because the cache is full, so that learning the statement
    /// would only push out another.
    pub fn record_miss(&self) -> bool {
        let is_full = self.held + LARGE_STATEMENT > self.total.share(self.held);
        self.total.0.misses.fetch_add(is_full.into(), Relaxed);
        is_full
    }

    /// False if there was no room: the statement was left out, or has pushed others out.
    pub fn insert(&mut self, id: &[u8], statement: Arc<Statement>) -> bool {
        // What it holds already is its own, however much the others have grown since.
        let most = self.total.share(self.held).max(self.held);
        let Some(others) = most.checked_sub(size(&statement)).filter(|_| id.len() <= MAX_ID) else {
            return false;
        };
        let earlier = self.entries.swap_remove(id);
        let mut held = self.held - earlier.map_or(0, |entry| size(&entry.statement));
        let had_room = held <= others;
        while held > others
            && let Some(evicted) = self.evict()
        {
            held -= size(&evicted.statement);
        }
        self.recount(held + size(&statement));
        self.entries.insert(id.into(), Entry { statement, used_lately: true });
        if self.entries.len() < self.entries.capacity() / 4 {
            self.entries.shrink_to_fit();
        }
        had_room
    }

    /// It picks at random: evicting the oldest would make every statement miss for a tenant that cycles through
    /// a few more than fit.
    fn evict(&mut self) -> Option<Entry> {
        let mut at = 0;
        for _ in 0..SEARCH {
            at = self.rng.choice(0..self.entries.len())?;
            let (_, Entry { statement, used_lately }) = self.entries.get_index_mut(at)?;
            // An unknown id passes for one statement of an application's, so it is these that are cheap to forget.
            let is_ordinary = statement.count == 1 && statement.role == Role::Work;
            if !std::mem::take(used_lately) && is_ordinary {
                break;
            }
        }
        self.entries.swap_remove_index(at).map(|(_, entry)| entry)
    }

    fn recount(&mut self, held: usize) {
        self.total.0.held.fetch_add(held.wrapping_sub(self.held), Relaxed);
        self.held = held;
    }
}

impl Drop for PreparedCache {
    fn drop(&mut self) {
        self.recount(0);
    }
}
