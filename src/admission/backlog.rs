//! Tickets that wait in one place, whose owners take turns: customers in a flow, tenants in a pen.

use std::collections::BTreeSet;

use slab::Slab;

use super::{
    TicketId,
    line::Tag,
    ticket::{OwnerList, Ticket},
};
use crate::hashing::HashMap;

#[derive(Debug)]
struct Owner {
    tickets: OwnerList,
    /// The virtual time at which its first ticket will have had its share.
    due: Tag,
}

/// Owners are ordered by when their next request would finish, not start. They are forgotten as soon as they
/// have nothing waiting, and one that sent a scan at a time would otherwise always go first.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    owners: HashMap<u64, Owner>,
    turns: BTreeSet<(Tag, u64)>,
    now: Tag,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn first(&self) -> Option<TicketId> {
        self.owners.get(&self.turns.first()?.1)?.tickets.first
    }

    /// `stride` is how far the ticket moves its owner's virtual time on.
    pub fn push(&mut self, owner: u64, id: TicketId, stride: Tag, tickets: &mut Slab<Ticket>) {
        let owner = self.owners.entry(owner).or_insert_with(|| {
            self.turns.insert((self.now + stride, owner));
            Owner { tickets: OwnerList::default(), due: self.now + stride }
        });
        owner.tickets.push(id, tickets);
    }

    /// Takes out the ticket whose turn it is.
    pub fn pop(&mut self, tickets: &mut Slab<Ticket>, stride: impl Fn(&Ticket) -> Tag) -> Option<TicketId> {
        let (due, key) = *self.turns.first()?;
        let owner = self.owners.get_mut(&key)?;
        let id = owner.tickets.first?;
        owner.tickets.remove(id, tickets);
        self.now = due;
        match owner.tickets.first {
            None => self.forget(key, due),
            Some(next) => {
                owner.due += stride(&tickets[next]);
                self.turns.pop_first();
                self.turns.insert((owner.due, key));
            }
        }
        Some(id)
    }

    pub fn remove(&mut self, key: u64, id: TicketId, tickets: &mut Slab<Ticket>) {
        let Some(owner) = self.owners.get_mut(&key) else { return };
        owner.tickets.remove(id, tickets);
        if owner.tickets.first.is_none() {
            let due = owner.due;
            self.forget(key, due);
        }
    }

    fn forget(&mut self, key: u64, due: Tag) {
        self.owners.remove(&key);
        self.turns.remove(&(due, key));
    }
}
