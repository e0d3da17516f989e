//! Takes requests through the pens of their customer and their rules, before they enter a flow.
//!
//! A request that waits in a pen holds up nobody who has another key.

use std::mem;

use super::{
    Admission, FlowId, RouteId, TicketId,
    alarms::Alarm,
    dispatch::Recheck,
    line::Tag,
    meter::{Charge, Meter},
    pens::Pen,
    tables::Table,
    ticket::Ticket,
};
use crate::{
    moment::Moment,
    policy::{Claim, Exceeded, KeyId, OnLimit, shared_key},
};

impl Claim {
    pub(super) fn charge(&self, bytes: u64) -> Charge {
        Charge { tokens: self.tokens, bytes, ..Charge::NONE }
    }
}

impl Admission {
    /// The pen, with the limits that are now in force for it. In a full table it is the tenant's shared one.
    pub(super) fn open_pen(&mut self, id: KeyId, route: RouteId, now: Moment) -> Option<&mut Pen> {
        self.open_pen_or_shared(id, false, route, now)
    }

    fn open_pen_or_shared(
        &mut self,
        id: KeyId,
        observed: bool,
        route: RouteId,
        now: Moment,
    ) -> Option<&mut Pen> {
        let Table { purpose, pens } = self.tables.by_number.get_mut(&id.table)?;
        let tenant = &self.tenants[self.routes[route].key.tenant];
        let (scope, limits) = purpose.limits(&tenant.policy, &self.edition.policy);
        let pen = pens.open(id.key, shared_key(tenant.serial, observed), || Meter::new(scope, limits), now);
        if mem::replace(&mut pen.revision, self.revision) != self.revision {
            pen.meter.update(limits, now);
        }
        Some(pen)
    }

    /// What becomes of a request of this route at the pen's limits.
    pub(super) fn on_limit_in(&self, pen: KeyId, route: RouteId) -> OnLimit {
        self.tables.rule(pen).and_then(|rule| rule.on_limit).unwrap_or(self.routes[route].key.on_limit)
    }

    fn check_claim(&mut self, claim: Claim, bytes: u64, route: RouteId, now: Moment) -> Result<(), Exceeded> {
        if claim.observed {
            return Ok(());
        }
        self.open_pen(claim.pen(), route, now).map_or(Ok(()), |pen| pen.check(claim.charge(bytes), now))
    }

    /// A claim that is only observed has been dealt with on the request's arrival.
    pub(super) fn meet_claim(&mut self, claim: Claim, bytes: u64, route: RouteId, now: Moment) -> Claim {
        if claim.observed { claim } else { self.spend(claim, bytes, route, now) }
    }

    /// Spends from the pen's limits. A pen that limits only a rate need not hear of the request again.
    pub(super) fn spend(&mut self, mut claim: Claim, bytes: u64, route: RouteId, now: Moment) -> Claim {
        if let Some(pen) = self.open_pen_or_shared(claim.pen(), claim.observed, route, now) {
            claim = claim.with_key(pen.key);
            pen.meter.take(claim.charge(bytes), now);
            claim.held = pen.meter.needs_answers();
            if !claim.held {
                pen.meter.settle(claim.charge(bytes), bytes, now);
            }
        }
        claim
    }

    /// Ends the claims of a request of `bytes`, which moved `actual` bytes in all.
    pub(super) fn settle_claims(&mut self, claims: &[Claim], bytes: u64, actual: u64, now: Moment) {
        for claim in claims.iter().filter(|claim| claim.held) {
            let Some(pen) = self.tables.pen(claim.pen()) else { continue };
            pen.meter.settle(claim.charge(bytes), actual, now);
            if !pen.backlog.is_empty() {
                self.recheck(Recheck::Pen(claim.pen()));
            }
        }
    }

    /// Moves a ticket that stands nowhere on, until it has to wait in a pen or has entered its flow.
    pub(super) fn pass_pens(&mut self, id: TicketId, now: Moment) {
        let (route, bytes) = (self.flows[self.tickets[id].flow].route, self.tickets[id].demand.bytes);
        while let Some(claim) = self.next_claim(id, now) {
            match self.check_claim(claim, bytes, route, now) {
                Ok(()) => self.meet_next_claim(id, now),
                Err(cause) if self.on_limit_in(claim.pen(), route) == OnLimit::Reject => {
                    return self.refuse_ticket(id, cause.into(), now);
                }
                Err(cause) => return self.wait_in_pen(id, claim.pen(), cause, now),
            }
        }
        self.enter_flow(id, now);
    }

    /// Its table may have filled up since the ticket arrived.
    fn next_claim(&mut self, id: TicketId, now: Moment) -> Option<Claim> {
        let Ticket { demand, claimed, flow, .. } = &mut self.tickets[id];
        demand.claims.get(*claimed)?;
        self.tables.place(
            &mut demand.claims,
            *claimed,
            self.tenants[self.flows[*flow].key.tenant].serial,
            now,
        );
        demand.claims.get(*claimed).copied()
    }

    fn meet_next_claim(&mut self, id: TicketId, now: Moment) {
        let ticket = &self.tickets[id];
        let at = ticket.claimed;
        let met = self.meet_claim(
            ticket.demand.claims[at],
            ticket.demand.bytes,
            self.flows[ticket.flow].route,
            now,
        );
        let ticket = &mut self.tickets[id];
        (ticket.demand.claims[at], ticket.claimed) = (met, at + 1);
    }

    /// Who the ticket takes turns as in a pen, and how far it moves that one's virtual time on.
    fn turn_in_pen(&self, id: TicketId) -> (u64, Tag) {
        let ticket = &self.tickets[id];
        (self.pen_owner(ticket.flow), self.flows[ticket.flow].weight.stride(ticket.tokens()))
    }

    pub(super) fn pen_owner(&self, flow: FlowId) -> u64 {
        let flow = &self.flows[flow];
        self.tenants[flow.key.tenant].serial << 2 | flow.priority as u64
    }

    fn wait_in_pen(&mut self, id: TicketId, pen_id: KeyId, cause: Exceeded, now: Moment) {
        let (owner, stride) = self.turn_in_pen(id);
        let Some(pen) = self.tables.pen(pen_id) else { return };
        let ticket = &mut self.tickets[id];
        (ticket.pen, ticket.cause, pen.cause) = (Some(pen_id), Some(cause.limit), Some(cause));
        if !ticket.counts_in(pen_id) {
            pen.queued += 1;
            pen.queued_bytes += ticket.demand.bytes;
        }
        pen.backlog.push(owner, id, stride, &mut self.tickets, now);
        self.alarms.set_for(Alarm::Pen(pen_id), cause, now);
    }

    /// Lets the first tickets of a pen through, while its limits allow.
    pub(super) fn serve_pen(&mut self, pen_id: KeyId, now: Moment) {
        loop {
            let Some(pen) = self.tables.pen(pen_id) else { return };
            let Some(id) = pen.backlog.first() else { return };
            let ticket = &self.tickets[id];
            if let Err(cause) =
                pen.meter.check(ticket.demand.claims[ticket.claimed].charge(ticket.demand.bytes), now)
            {
                pen.cause = Some(cause);
                return self.alarms.set_for(Alarm::Pen(pen_id), cause, now);
            }
            pen.backlog.pop(&mut self.tickets, |next| {
                self.flows[next.flow].weight.stride(next.demand.statements.into())
            });
            self.tickets[id].leave_pen(pen);
            self.meet_next_claim(id, now);
            self.pass_pens(id, now);
        }
    }

    /// Takes a ticket that will not be sent out of its pen.
    pub(super) fn withdraw_from_pen(&mut self, id: TicketId, pen_id: KeyId) {
        let (owner, _) = self.turn_in_pen(id);
        let Some(pen) = self.tables.pen(pen_id) else { return };
        pen.backlog.remove(owner, id, &mut self.tickets);
        self.tickets[id].leave_pen(pen);
        if pen.backlog.is_empty() {
            self.alarms.cancel(Alarm::Pen(pen_id));
        }
        self.recheck(Recheck::Pen(pen_id));
    }
}
