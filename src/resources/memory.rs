//! Shares `max_memory` between connections.
//!
//! One rule does it: a tenant may grow only while it holds no more than is left free. One heavy tenant thus
//! stops at a half, two at a third each, and there is always room for a lighter one and for answers.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// A connection that holds no more than this is never held up for its tenant's sake, so heartbeats go on.
const LIGHT: usize = 16 * 1024;

/// The bytes that one party holds. The count guards no other memory, so its order is relaxed.
#[derive(Clone, Debug, Default)]
pub struct Holder(Arc<AtomicUsize>);

impl Holder {
    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    fn change(&self, from: usize, to: usize) {
        self.0.fetch_add(to.wrapping_sub(from), Relaxed);
    }
}

#[derive(Clone, Debug)]
pub struct Pool {
    max: usize,
    all: Holder,
    /// Connections count as one tenant until they have logged in.
    strangers: Holder,
}

impl Pool {
    pub fn new(max: u64) -> Self {
        Self {
            max: usize::try_from(max).unwrap_or(usize::MAX),
            all: Holder::default(),
            strangers: Holder::default(),
        }
    }

    pub fn max(&self) -> usize {
        self.max
    }

    pub fn used(&self) -> usize {
        self.all.get()
    }

    /// How much is used, from 0 to 1.
    pub fn load(&self) -> f64 {
        self.used() as f64 / self.max as f64
    }

    pub fn account(&self) -> Account {
        Account { pool: self.clone(), tenant: self.strangers.clone(), held: 0 }
    }

    /// Counts bytes that are no tenant's, for as long as the account lives.
    pub fn charge(&self, bytes: usize) -> Account {
        let mut account = Account { pool: self.clone(), tenant: Holder::default(), held: 0 };
        account.set(bytes);
        account
    }

    /// The same, if a quarter of the pool is then still free for the connections that are open.
    pub fn reserve(&self, bytes: usize) -> Option<Account> {
        (self.used() + bytes <= self.max / 4 * 3).then(|| self.charge(bytes))
    }
}

/// One connection's part, given back when it is dropped.
#[derive(Debug)]
pub struct Account {
    pool: Pool,
    tenant: Holder,
    held: usize,
}

impl Account {
    pub fn max(&self) -> usize {
        self.pool.max
    }

    pub fn free(&self) -> usize {
        self.pool.max.saturating_sub(self.pool.used())
    }

    pub fn is_short(&self) -> bool {
        self.free() < self.pool.max / 2
    }

    pub fn move_to(&mut self, tenant: Holder) {
        self.tenant.change(self.held, 0);
        tenant.change(0, self.held);
        self.tenant = tenant;
    }

    /// Takes `more` bytes, if the rule allows. With zero, says whether the connection may go on being read.
    pub fn try_grow(&mut self, more: usize) -> bool {
        let Some(left) = self.free().checked_sub(more) else { return false };
        let allowed = left > 0 && (self.held + more <= LIGHT || self.tenant.get() + more <= left);
        if allowed {
            self.set(self.held + more);
        }
        allowed
    }

    /// Records what is really held.
    pub fn set(&mut self, held: usize) {
        if held != self.held {
            self.pool.all.change(self.held, held);
            self.tenant.change(self.held, held);
            self.held = held;
        }
    }

    /// How many bytes of answers may wait for the connection's client, or be expected for it.
    pub fn room_for_answers(&self) -> usize {
        (self.free() / 4).max(LIGHT)
    }

    /// Whether answers of this size, which cannot be refused, must go because nothing is left.
    pub fn is_outgrown_by(&self, unread: usize) -> bool {
        unread > LIGHT && self.free() == 0
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set(0);
    }
}
