//! A request that waits, and the lists that it stands in. It can leave any of them from the middle.

use slab::Slab;

use super::{ClientId, FlowId, TicketId, backlog::Progress, meter::Charge, pens::Pen};
use crate::{
    moment::Moment,
    policy::{KeyId, Limit, Request},
};

#[derive(Debug)]
pub(super) struct Ticket {
    pub client: ClientId,
    pub stream: i16,
    pub demand: Request,
    pub arrived: Moment,
    /// The flow that it is in, or will enter after its pens.
    pub flow: FlowId,
    /// How many of its claims have been met.
    pub claimed: usize,
    /// The pen that it waits in.
    pub pen: Option<KeyId>,
    /// The limit of the last pen that it waited in.
    pub cause: Option<Limit>,
    /// What it is expected to cost its node.
    pub cost: u64,
    /// What has been taken from the tenant's limits: for a flow's head, and under `reject` for all in a flow.
    pub paid: Option<Charge>,
    /// The customer's pen, in whose queue it counts wherever it waits.
    pub customer: Option<KeyId>,
    /// Of the backlog that it last entered, when it did.
    pub joined: Progress,
    /// Whether it has passed its pens.
    pub in_flow: bool,
    pub links: [Link; 5],
}

impl Ticket {
    pub fn counts_in(&self, pen: KeyId) -> bool {
        self.customer == Some(pen)
    }

    pub fn leave_pen(&mut self, pen: &mut Pen) {
        if self.pen.take().is_some_and(|id| !self.counts_in(id)) {
            pen.queued -= 1;
            pen.queued_bytes -= self.demand.bytes;
        }
    }

    pub fn tokens(&self) -> u64 {
        self.demand.statements.into()
    }
}

/// A ticket's neighbours in one list.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Link {
    before: Option<TicketId>,
    after: Option<TicketId>,
}

pub(super) type OwnerList = List<0>;
pub(super) type ClientList = List<1>;
/// Background requests, which critical ones may evict.
pub(super) type TenantSpares = List<2>;
pub(super) type GlobalSpares = List<3>;
pub(super) type RouteList = List<4>;

/// Tickets in the order in which they came, joined by the links at `LINK`.
#[derive(Debug, Default)]
pub(super) struct List<const LINK: usize> {
    pub first: Option<TicketId>,
    pub last: Option<TicketId>,
}

impl<const LINK: usize> List<LINK> {
    pub fn iter(&self, tickets: &Slab<Ticket>) -> impl Iterator<Item = TicketId> {
        std::iter::successors(self.first, |id| tickets[*id].links[LINK].after)
    }
    pub fn push(&mut self, id: TicketId, tickets: &mut Slab<Ticket>) {
        tickets[id].links[LINK] = Link { before: self.last, after: None };
        match self.last.replace(id) {
            Some(last) => tickets[last].links[LINK].after = Some(id),
            None => self.first = Some(id),
        }
    }

    pub fn remove(&mut self, id: TicketId, tickets: &mut Slab<Ticket>) {
        let Link { before, after } = tickets[id].links[LINK];
        *before.map_or(&mut self.first, |before| &mut tickets[before].links[LINK].after) = after;
        *after.map_or(&mut self.last, |after| &mut tickets[after].links[LINK].before) = before;
    }
}
