//! How a request begins to wait, and the ways in which that ends without its being sent.

use super::{
    Admission, ClientId, FlowId, Mail, Outcome, RouteId, TicketId, alarms::Alarm, backlog::Progress,
    dispatch::Recheck, room::Room, ticket::Ticket,
};
use crate::{
    moment::Moment,
    policy::{Exceeded, Limit, OnLimit, Priority, Refusal, Request},
    statement::Digest,
};

impl Admission {
    /// Queues a request for which there is room.
    pub(super) fn enqueue(
        &mut self,
        client: ClientId,
        stream: i16,
        flow: FlowId,
        demand: Request,
        cost: u64,
        now: Moment,
    ) {
        let (key, route, bytes) = (self.flows[flow].key, self.flows[flow].route, demand.bytes);
        let customer = demand.customer().filter(|pen| {
            let Some(pen) = self.open_pen(*pen, route, now) else { return false };
            pen.queued += 1;
            pen.queued_bytes += bytes;
            true
        });
        let arrived = demand.arrived.unwrap_or(now);
        let id = TicketId(self.tickets.insert(Ticket {
            client,
            stream,
            demand,
            arrived,
            flow,
            claimed: 0,
            pen: None,
            cause: None,
            cost,
            paid: None,
            customer,
            joined: Progress::default(),
            in_flow: false,
            links: Default::default(),
        }));
        for room in self.rooms(flow) {
            self.queue(room).into_iter().for_each(|queue| queue.add(bytes));
        }
        self.nodes[key.node].queued += 1;
        self.routes[route].tickets.push(id, &mut self.tickets);
        if self.flows[flow].priority == Priority::Background {
            self.tenants[key.tenant].spares.push(id, &mut self.tickets);
            self.spares.push(id, &mut self.tickets);
        }
        let own = &mut self.clients[client].tickets;
        own.push(id, &mut self.tickets);
        if own.first == Some(id) {
            self.alarms.set(Alarm::Expiry(client), arrived + key.max_wait);
        }
        self.pass_pens(id, now);
    }

    /// Puts a ticket that has passed its pens in its flow.
    pub(super) fn enter_flow(&mut self, id: TicketId, now: Moment) {
        let ticket = &mut self.tickets[id];
        let flow = &mut self.flows[ticket.flow];
        if flow.key.on_limit == OnLimit::Reject {
            let tenant = &mut self.tenants[flow.key.tenant];
            let charge = self.nodes[flow.key.node].charge(tenant.serial, &ticket.demand);
            if let Err(exceeded) = tenant.gate.check(charge, now) {
                return self.refuse_ticket(id, exceeded.into(), now);
            }
            tenant.gate.meter.take(charge, now);
            ticket.paid = Some(charge);
        }
        ticket.in_flow = true;
        self.tenants[flow.key.tenant].gate.waiting_tokens += ticket.tokens();
        self.global.waiting_tokens += ticket.tokens();
        let flow_id = ticket.flow;
        flow.backlog.push(ticket.demand.owner(), id, ticket.cost.into(), &mut self.tickets, now);
        self.start(flow_id, now);
    }

    /// Refuses the client's requests that have waited too long.
    pub(super) fn expire(&mut self, client: ClientId, now: Moment) {
        let max_wait = self.routes[self.clients[client].route].key.max_wait;
        while let Some(id) = self.clients[client].tickets.first {
            let arrived = self.tickets[id].arrived;
            let Some(exceeded) = self.waits_for(id).filter(|_| now - arrived >= max_wait) else {
                return self.alarms.set(Alarm::Expiry(client), (arrived + max_wait).max(Moment(now.0 + 1)));
            };
            let Ticket { joined, pen, flow, .. } = self.tickets[id];
            // A short stay says little about the backlog's pace.
            if now - joined.at >= max_wait / 2 {
                let pen = pen.and_then(|pen| self.tables.pen(pen));
                pen.map_or(&mut self.flows[flow].backlog, |pen| &mut pen.backlog).on_expiry(joined, now);
            }
            self.turn_away(id, exceeded, now);
        }
    }

    fn waits_for(&mut self, id: TicketId) -> Option<Exceeded> {
        let flow = self.tickets[id].flow;
        if let Some(pen) = self.tickets[id].pen {
            return self.tables.pen(pen)?.cause;
        }
        if let Some((stage, _)) = self.flows[flow].place {
            self.flows[flow].cause = self.line(self.flows[flow].key, stage).waits_for();
        }
        self.flows[flow].cause
    }

    /// Refuses all of the route's requests for one statement, wherever they wait.
    pub(super) fn turn_away_statement(
        &mut self,
        route: RouteId,
        shape: Digest,
        exceeded: Exceeded,
        now: Moment,
    ) {
        let waiting = self.routes[route].tickets.iter(&self.tickets);
        let failing: Vec<_> = waiting.filter(|id| self.tickets[*id].demand.shape == shape).collect();
        failing.into_iter().for_each(|id| self.turn_away(id, exceeded, now));
    }

    /// Refuses a ticket, wherever it waits.
    pub(super) fn turn_away(&mut self, id: TicketId, exceeded: Exceeded, now: Moment) {
        self.withdraw(id);
        self.refuse_ticket(id, Refusal { exceeded, waited: Some(now - self.tickets[id].arrived) }, now);
    }

    pub(super) fn drop_tickets_of(&mut self, client: ClientId, now: Moment) {
        while let Some(id) = self.clients[client].tickets.first {
            let cause = self.waits_for(id).map(|cause| cause.limit);
            self.withdraw(id);
            self.unqueue(id, Outcome::Abandoned, cause, now);
        }
    }

    fn withdraw(&mut self, id: TicketId) {
        let ticket = &self.tickets[id];
        match ticket.pen {
            Some(pen) => self.withdraw_from_pen(id, pen),
            None if self.flows[ticket.flow].head == Some(id) => self.withdraw_head(ticket.flow),
            None => self.flows[ticket.flow].backlog.remove(ticket.demand.owner(), id, &mut self.tickets),
        }
    }

    /// Refuses a ticket that stands nowhere.
    pub(super) fn refuse_ticket(&mut self, id: TicketId, refusal: Refusal, now: Moment) {
        let ticket = self.unqueue(id, Outcome::Refused, Some(refusal.exceeded.limit), now);
        self.nodes[self.flows[ticket.flow].key.node].fresh_refusals += 1;
        let client = &mut self.clients[ticket.client];
        self.tallies[usize::from(client.in_canary)].refused += 1;
        client.post(Mail::Refuse(ticket.stream, refusal));
    }

    /// Ends the wait of a ticket that stands nowhere.
    pub(super) fn unqueue(
        &mut self,
        id: TicketId,
        outcome: Outcome,
        cause: Option<Limit>,
        now: Moment,
    ) -> Ticket {
        let flow = &self.flows[self.tickets[id].flow];
        let (key, route, sent) = (flow.key, flow.route, outcome == Outcome::Delayed);
        let tenant = &mut self.tenants[key.tenant];
        if flow.priority == Priority::Background {
            tenant.spares.remove(id, &mut self.tickets);
            self.spares.remove(id, &mut self.tickets);
        }
        self.clients[self.tickets[id].client].tickets.remove(id, &mut self.tickets);
        self.routes[route].tickets.remove(id, &mut self.tickets);
        let ticket = self.tickets.remove(id.0);
        if ticket.in_flow {
            tenant.gate.waiting_tokens -= ticket.tokens();
            self.global.waiting_tokens -= ticket.tokens();
        }
        let bytes = ticket.demand.bytes;
        tenant.counters.count(outcome, cause);
        tenant.waits.record(now - ticket.arrived, 1);
        if !sent {
            ticket.paid.into_iter().for_each(|charge| tenant.gate.meter.refund(charge, now));
            self.settle_claims(&ticket.demand.claims, bytes, 0, now);
        }
        if let Some(pen) = ticket.customer.and_then(|pen| self.tables.pen(pen)) {
            pen.queued -= 1;
            pen.queued_bytes -= bytes;
        }
        for room in self.rooms(ticket.flow) {
            self.queue(room).into_iter().for_each(|queue| queue.remove(bytes));
        }
        self.nodes[key.node].queued -= 1;
        self.routes[route].drain.iter_mut().for_each(|drain| drain.update(sent.into(), now));
        self.recheck(Recheck::Route(route));
        ticket
    }

    /// The queues in which a flow's tickets count.
    pub(super) fn rooms(&self, flow: FlowId) -> [Room; 4] {
        let flow = &self.flows[flow];
        [Room::Route(flow.route), Room::Tenant(flow.key.tenant), Room::Class(flow.priority), Room::Global]
    }
}
