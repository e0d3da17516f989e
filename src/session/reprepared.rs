//! Has a driver prepare again the statements that its tenant's cache lacks.
//!
//! A request's statements may not fit in that cache, alone or together, and the driver would be asked for ever. Rules
//! cannot be applied to a statement that is not known, so the connection that asked keeps them for a while, as part of
//! its tenant's share of `max_memory`.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;

use crate::{
    admission::ConnectionPolicy,
    hashing::HashMap,
    moment::Moment,
    recent::Recent,
    resources::memory::{Account, Pool},
    statement::{
        Statement,
        prepared::{Id, MAX_ID, PreparedCache, size},
    },
};

/// A connection remembers between this many ids that it was told to prepare again, and twice as many.
const TOLD: usize = 64;

/// An id that is still unknown after this long is worth asking for again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// Longer than a driver tries one request. Statements that are still in use are then prepared once more.
const KEEP_FOR: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Reprepared {
    /// When the client was told to prepare each id again.
    told: Option<Box<Recent<Id, Moment>>>,
    kept: Option<Box<Kept>>,
}

#[derive(Debug)]
struct Kept {
    statements: HashMap<Id, Arc<Statement>>,
    /// The cache that had no room. A reload replaces it if what was learnt of its statements no longer holds.
    cache: Weak<Mutex<PreparedCache>>,
    memory: Account,
    until: Moment,
}

/// The client must prepare the statement with this id again.
#[derive(Debug)]
pub(super) struct Unprepared(pub Vec<u8>);

impl Reprepared {
    fn told_at(&mut self, id: &[u8]) -> Option<Moment> {
        self.told.as_mut()?.get(id).copied()
    }

    /// The statement with this id, or `None` if it is to be forwarded unknown.
    pub(super) fn find(
        &mut self,
        id: &[u8],
        policy: &ConnectionPolicy,
        now: Moment,
    ) -> Result<Option<Arc<Statement>>, Unprepared> {
        let mut cache = policy.prepared.lock();
        let kept = || self.kept.as_ref().filter(|kept| kept.is_for(policy))?.statements.get(id);
        if let Some(statement) = cache.get(id).or_else(kept) {
            return Ok(Some(Arc::clone(statement)));
        }
        let is_full = cache.record_miss();
        drop(cache);
        let is_worth_asking = !is_full && self.told_at(id).is_none_or(|told| now - told >= ASK_AGAIN_AFTER);
        // A client must not get around a rule by sending the id again, or by filling its cache.
        let asks = is_worth_asking || policy.rules.need_known_statements();
        if asks && id.len() <= MAX_ID {
            self.told.get_or_insert_with(|| Recent::new(TOLD).into()).insert(id.into(), now);
            return Err(Unprepared(id.into()));
        }
        Ok(None)
    }

    /// Learns the id that a node has given a statement.
    pub(super) fn learn(
        &mut self,
        id: &[u8],
        statement: Statement,
        policy: &ConnectionPolicy,
        memory: &Pool,
        now: Moment,
    ) {
        let statement = Arc::new(statement);
        let had_room = policy.prepared.lock().insert(id, Arc::clone(&statement));
        if had_room || self.told_at(id).is_none() {
            return;
        }
        let mut kept = self.kept.take().filter(|kept| kept.is_for(policy));
        // If the tenant is short of memory, the earlier statements make way.
        if !kept.as_mut().is_some_and(|kept| kept.insert(id, &statement)) {
            drop(kept.take());
            kept.insert(Kept::new(policy, memory, now).into()).insert(id, &statement);
        }
        self.kept = kept;
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.kept.as_ref().map(|kept| kept.until)
    }

    pub(super) fn expire(&mut self, now: Moment) {
        self.kept.take_if(|kept| kept.until <= now);
    }
}

impl Kept {
    fn new(policy: &ConnectionPolicy, memory: &Pool, now: Moment) -> Self {
        let mut memory = memory.account();
        memory.move_to(policy.memory.clone());
        Self {
            statements: HashMap::default(),
            cache: Arc::downgrade(&policy.prepared),
            memory,
            until: now + KEEP_FOR,
        }
    }

    fn is_for(&self, policy: &ConnectionPolicy) -> bool {
        self.cache.as_ptr() == Arc::as_ptr(&policy.prepared)
    }

    /// False if there is no memory for it.
    fn insert(&mut self, id: &[u8], statement: &Arc<Statement>) -> bool {
        if self.statements.contains_key(id) {
            return true;
        }
        let fits = self.memory.try_grow(size(statement));
        if fits {
            self.statements.insert(id.into(), Arc::clone(statement));
        }
        fits
    }
}
