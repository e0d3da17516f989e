//! Tickets that wait in one place, whose owners take turns: customers in a flow, tenants in a pen.

use std::{collections::BTreeSet, time::Duration};

use slab::Slab;

use super::{
    TicketId,
    line::Tag,
    ticket::{OwnerList, Ticket},
};
use crate::{hashing::HashMap, moment::Moment, policy::Exceeded};

/// A measured pace is taken to be this much slower, so that those who are let in do not expire by a hair.
const PACE_MARGIN: f64 = 1.1;

#[derive(Debug)]
struct Owner {
    tickets: OwnerList,
    /// The virtual time at which its first ticket will have had its share.
    due: Tag,
    tokens: u64,
}

/// How many tokens a backlog had served at some time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    pub at: Moment,
    served: u64,
}

/// Owners are ordered by when their next request would finish, not start. They are forgotten as soon as they
/// have nothing waiting, and one that sent a scan at a time would otherwise always go first.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    owners: HashMap<u64, Owner>,
    turns: BTreeSet<(Tag, u64)>,
    now: Tag,
    /// The statements of the tickets that wait, and of all that have been served.
    tokens: u64,
    served: u64,
    /// The time that it takes to serve a token. It is known from when a ticket has expired until the backlog is empty,
    /// so a pause of the node that everybody can sit out refuses nobody.
    pace: Option<Duration>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn first(&self) -> Option<TicketId> {
        self.owners.get(&self.turns.first()?.1)?.tickets.first
    }

    /// `stride` is how far the ticket moves its owner's virtual time on.
    pub fn push(&mut self, owner: u64, id: TicketId, stride: Tag, tickets: &mut Slab<Ticket>, now: Moment) {
        let owner = self.owners.entry(owner).or_insert_with(|| {
            self.turns.insert((self.now + stride, owner));
            Owner { tickets: OwnerList::default(), due: self.now + stride, tokens: 0 }
        });
        owner.tickets.push(id, tickets);
        let ticket = &mut tickets[id];
        ticket.joined = Progress { at: now, served: self.served };
        owner.tokens += ticket.tokens();
        self.tokens += ticket.tokens();
    }

    /// Takes out the ticket whose turn it is.
    pub fn pop(&mut self, tickets: &mut Slab<Ticket>, stride: impl Fn(&Ticket) -> Tag) -> Option<TicketId> {
        let (due, key) = *self.turns.first()?;
        let id = self.first()?;
        self.now = due;
        self.serve(key, id, tickets);
        if let Some(owner) = self.owners.get_mut(&key)
            && let Some(next) = owner.tickets.first
        {
            owner.due += stride(&tickets[next]);
            self.turns.pop_first();
            self.turns.insert((owner.due, key));
        }
        Some(id)
    }

    /// Takes out a ticket that is to be sent, whether or not it is its turn.
    pub fn serve(&mut self, key: u64, id: TicketId, tickets: &mut Slab<Ticket>) {
        self.served += tickets[id].tokens();
        self.remove(key, id, tickets);
    }

    pub fn remove(&mut self, key: u64, id: TicketId, tickets: &mut Slab<Ticket>) {
        let Some(owner) = self.owners.get_mut(&key) else { return };
        owner.tickets.remove(id, tickets);
        owner.tokens -= tickets[id].tokens();
        self.tokens -= tickets[id].tokens();
        if owner.tickets.first.is_none() {
            self.turns.remove(&(owner.due, key));
            self.owners.remove(&key);
        }
        if self.is_empty() {
            self.pace = None;
        }
    }

    /// How many tokens would be served before a new ticket of this owner, if all owners take equal turns.
    pub fn tokens_ahead_of(&self, owner: u64) -> u64 {
        let own = self.owners.get(&owner).map_or(0, |owner| owner.tokens);
        own.saturating_mul(self.owners.len() as u64).min(self.tokens)
    }

    /// Learns its pace from a ticket that `joined` it and has not been served in time.
    pub fn on_expiry(&mut self, joined: Progress, now: Moment) {
        let served = (self.served - joined.served).max(1);
        self.pace = Some((now - joined.at).mul_f64(PACE_MARGIN / served as f64));
    }

    /// `cause` with the time that so many tokens take, if its pace is known.
    pub fn wait_behind(&self, ahead: u64, cause: Exceeded) -> Option<Exceeded> {
        let wait = self.pace?.saturating_mul(ahead.try_into().unwrap_or(u32::MAX));
        Some(Exceeded { retry_after: Some(wait), ..cause })
    }
}
