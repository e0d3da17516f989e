//! Moves the heads of flows through the three stages, as limits lift.

use std::{task::Waker, time::Duration};

use super::{
    Admission, FlowId, Mail, NodeId, Outcome, Permit, RouteId, TenantId, TicketId,
    alarms::Alarm,
    flow::Stage,
    line::{Line, Tag},
    meter::Charge,
    room::Room,
    route::RouteKey,
    ticket::Ticket,
};
use crate::{
    moment::Moment,
    policy::{KeyId, Limit, OnLimit, Priority, Request},
};

/// How many requests beyond its share a `reject` tenant may have had, and still wait for a global limit.
const REJECT_LEAD: u64 = 8;

/// A flow that waits for a window sends from one connection for this long. In the order of arrival, each of
/// many connections would get a request or two at a time, and system calls would take the node's CPU and ours.
const RUN: Duration = Duration::from_millis(10);

/// Where requests may be able to move, because of what another gave back or passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recheck {
    Pen(KeyId),
    /// It has lost its head.
    Flow(FlowId),
    Route(RouteId),
    Tenant(TenantId),
    Node(NodeId),
}

impl Admission {
    /// Does what is due, and says when to call again. `waker` is woken if that changes to an earlier time.
    pub fn ring_alarms(&mut self, now: Moment, waker: &Waker) -> Option<Moment> {
        while let Some(alarm) = self.alarms.pop_due(now) {
            match alarm {
                Alarm::Pen(pen) => self.recheck(Recheck::Pen(pen)),
                Alarm::Tenant(tenant) => self.recheck(Recheck::Tenant(tenant)),
                Alarm::Node(node) => self.recheck(Recheck::Node(node)),
                Alarm::Global => {}
                Alarm::Expiry(client) => self.expire(client, now),
            }
            self.serve_lines(now);
        }
        self.alarms.sleep(waker)
    }

    /// Serves all who may have waited for something of this route's.
    pub(super) fn dispatch(&mut self, route: RouteId, now: Moment) {
        self.recheck(Recheck::Route(route));
        self.recheck(Recheck::Node(self.routes[route].key.node));
        self.serve_lines(now);
    }

    pub(super) fn recheck(&mut self, what: Recheck) {
        if self.rechecks.last() != Some(&what) {
            self.rechecks.push(what);
        }
    }

    pub(super) fn serve_lines(&mut self, now: Moment) {
        loop {
            while let Some(what) = self.rechecks.pop() {
                match what {
                    Recheck::Pen(pen) => self.serve_pen(pen, now),
                    Recheck::Flow(flow) => self.start(flow, now),
                    Recheck::Route(route) => {
                        self.resume(Room::Route(route));
                        self.recheck(Recheck::Tenant(self.routes[route].key.tenant));
                    }
                    Recheck::Tenant(tenant) => {
                        while self.serve_first(self.tenants[tenant].gate.line.first(), Stage::Tenant, now) {}
                        self.resume(Room::Tenant(tenant));
                    }
                    Recheck::Node(node) => {
                        while self.serve_first(self.nodes[node].line.first(), Stage::Node, now) {}
                    }
                }
            }
            if !self.serve_first(self.global.line.first(), Stage::Global, now) {
                break;
            }
        }
        Priority::ALL.0.into_iter().for_each(|priority| self.resume(Room::Class(priority)));
        self.resume(Room::Global);
    }

    /// Lets the first flow in a line through, if what it waits for has lifted.
    fn serve_first(&mut self, first: Option<(Tag, FlowId)>, stage: Stage, now: Moment) -> bool {
        let Some((tag, flow)) = first else { return false };
        let key = self.flows[flow].key;
        let Some((head, charge)) = self.head(flow, now) else { return false };
        let check = match stage {
            Stage::Tenant => {
                self.tenants[key.tenant].ramp(now);
                self.tenants[key.tenant].gate.meter.check(charge, now)
            }
            Stage::Node => self.nodes[key.node].check_seat(now),
            Stage::Global => self.global.meter.check(charge, now),
        };
        if let Err(cause) = check {
            self.line(key, stage).set_cause(cause);
            self.alarms.set_for(alarm_for(key, stage), cause, now);
            return false;
        }
        self.step_out(flow);
        let next = self.pass(head, stage, tag, charge, now);
        self.advance(flow, next, now);
        true
    }

    /// Sets a flow moving, unless it is.
    pub(super) fn start(&mut self, flow: FlowId, now: Moment) {
        if self.flows[flow].head.is_none() {
            self.advance(flow, Stage::Tenant, now);
        }
    }

    /// Moves a flow that stands in no line on from `stage`, until it has to wait or is empty.
    fn advance(&mut self, id: FlowId, mut stage: Stage, now: Moment) {
        while let Some((head, charge)) = self.head(id, now) {
            let flow = &self.flows[id];
            let key = flow.key;
            let (tenant, node) = (&mut self.tenants[key.tenant], &mut self.nodes[key.node]);
            let (check, tag) = match stage {
                Stage::Tenant if self.tickets[head].paid.is_some() => (Ok(()), 0),
                Stage::Tenant => (tenant.gate.check(charge, now), tenant.gate.line.tag(flow.tenant_finish)),
                Stage::Node => {
                    (node.check_in_turn(now), node.line.tag(self.shares[flow.share].finish[flow.priority]))
                }
                Stage::Global => {
                    (self.global.check(charge, now), self.global.line.tag(tenant.finish[flow.priority]))
                }
            };
            match check {
                Ok(()) => stage = self.pass(head, stage, tag, charge, now),
                Err(cause) if stage == Stage::Global && !self.may_wait_for_global(id, charge) => {
                    self.free_seat(key.node, charge);
                    self.flows[id].head = None;
                    self.refuse_ticket(head, cause.into(), now);
                    stage = Stage::Tenant;
                }
                Err(cause) => {
                    let weight = self.flows[id].weight_in(stage);
                    self.line(key, stage).join(tag, id, weight, cause);
                    self.alarms.set_for(alarm_for(key, stage), cause, now);
                    let flow = &mut self.flows[id];
                    (flow.place, flow.cause) = (Some((stage, tag)), Some(cause));
                    return;
                }
            }
        }
        self.flows[id].cause = None;
    }

    /// Gives a flow's head what `stage` guards. Returns the next stage, which after the last is the first one
    /// for the next head.
    fn pass(&mut self, head: TicketId, stage: Stage, tag: Tag, charge: Charge, now: Moment) -> Stage {
        let id = self.tickets[head].flow;
        match stage {
            Stage::Tenant => {
                if self.tickets[head].paid.replace(charge).is_none() {
                    let flow = &mut self.flows[id];
                    let gate = &mut self.tenants[flow.key.tenant].gate;
                    gate.meter.take(charge, now);
                    gate.line.serve(tag);
                    flow.tenant_finish = tag + flow.weight_in(stage).stride(charge.tokens.into());
                }
                Stage::Node
            }
            Stage::Node => {
                self.take_seat(id, tag, charge, now);
                Stage::Global
            }
            Stage::Global => {
                self.flows[id].head = None;
                let cause = self.flows[id].cause.map(|cause| cause.limit);
                let waited_for = cause.or(self.tickets[head].cause);
                let ticket = self.unqueue(head, Outcome::Delayed, waited_for, now);
                let mut permit = self.send(id, tag, ticket.demand, charge, now);
                (permit.held_back, permit.arrived) = (cause == Some(Limit::NodeWindow), ticket.arrived);
                self.clients[ticket.client].post(Mail::Forward(ticket.stream, permit, waited_for));
                Stage::Tenant
            }
        }
    }

    /// Takes a request through its pens and all stages, which the caller has checked.
    pub(super) fn pass_at_once(
        &mut self,
        id: FlowId,
        mut demand: Request,
        charge: Charge,
        now: Moment,
    ) -> Permit {
        for claim in &mut demand.claims {
            *claim = self.meet_claim(*claim, demand.bytes, self.flows[id].route, now);
        }
        let flow = &self.flows[id];
        let tenant = &mut self.tenants[flow.key.tenant];
        tenant.gate.meter.take(charge, now);
        tenant.counters.admitted += 1;
        let global_tag = self.global.line.tag(tenant.finish[flow.priority]);
        let node_tag = self.nodes[flow.key.node].line.tag(self.shares[flow.share].finish[flow.priority]);
        self.take_seat(id, node_tag, charge, now);
        self.send(id, global_tag, demand, charge, now)
    }

    fn take_seat(&mut self, flow: FlowId, tag: Tag, charge: Charge, now: Moment) {
        let flow = &self.flows[flow];
        let node = &mut self.nodes[flow.key.node];
        node.take_seats(1, charge, now);
        node.line.serve(tag);
        let finish = &mut self.shares[flow.share].finish[flow.priority];
        *finish = tag.max(*finish) + flow.weight.stride(charge.cost);
    }

    fn free_seat(&mut self, node: NodeId, charge: Charge) {
        self.nodes[node].free_seat(charge);
        self.recheck(Recheck::Node(node));
    }

    fn send(&mut self, id: FlowId, tag: Tag, demand: Request, charge: Charge, now: Moment) -> Permit {
        let flow = &mut self.flows[id];
        flow.in_flight += 1;
        let (tenant, node) = (&mut self.tenants[flow.key.tenant], &mut self.nodes[flow.key.node]);
        self.global.meter.take(charge, now);
        self.global.line.serve(tag);
        let finish = &mut tenant.finish[flow.priority];
        *finish = tag.max(*finish) + flow.weight.stride(charge.tokens.into());
        tenant.counters.in_flight += 1;
        tenant.counters.bytes_in_flight += charge.bytes;
        node.in_flight += 1;
        node.requests += 1;
        Permit {
            shape: demand.shape,
            bytes: demand.bytes,
            claims: demand.claims,
            charge,
            arrived: now,
            sent: now,
            depth: node.flight().requests,
            flow: id,
            held_back: false,
            passed_line: false,
        }
    }

    /// Under `reject` a request does not wait for a global limit. But a tenant that is content to wait would
    /// then take all of it, so behind such a one it may, while its own tenant is within its share.
    pub(super) fn may_wait_for_global(&self, flow: FlowId, charge: Charge) -> bool {
        let flow = &self.flows[flow];
        let allowed = flow.weight.stride(REJECT_LEAD.max(charge.tokens.into()));
        let lead = self.global.line.lead(self.tenants[flow.key.tenant].finish[flow.priority]);
        let behind_another =
            self.global.line.flows().any(|other| self.flows[other].key.tenant != flow.key.tenant);
        flow.key.on_limit != OnLimit::Reject || (behind_another && lead <= allowed)
    }

    /// Takes a flow out of its line, because its head will not be sent.
    pub(super) fn withdraw_head(&mut self, flow: FlowId) {
        let paid = self.flows[flow].head.take().and_then(|head| self.tickets[head].paid);
        if let (Some(Stage::Global), Some(charge)) = (self.step_out(flow), paid) {
            self.free_seat(self.flows[flow].key.node, charge);
        }
        self.recheck(Recheck::Flow(flow));
    }

    fn step_out(&mut self, flow: FlowId) -> Option<Stage> {
        let (stage, tag) = self.flows[flow].place.take()?;
        self.line(self.flows[flow].key, stage).leave(tag, flow);
        Some(stage)
    }

    /// The flow's head, and what it has paid or would pay now that more is known of its statement.
    fn head(&mut self, flow: FlowId, now: Moment) -> Option<(TicketId, Charge)> {
        if self.flows[flow].head.is_none() {
            self.flows[flow].head = self.next_head(flow, now);
        }
        let flow = &self.flows[flow];
        let (head, serial) = (flow.head?, self.tenants[flow.key.tenant].serial);
        let ticket = &self.tickets[head];
        Some((head, ticket.paid.unwrap_or_else(|| self.nodes[flow.key.node].charge(serial, &ticket.demand))))
    }

    /// The oldest ticket, unless the last one's connection has another and its run is not over.
    fn next_head(&mut self, id: FlowId, now: Moment) -> Option<TicketId> {
        let flow = &mut self.flows[id];
        let client =
            flow.run.filter(|(_, until)| now < *until).and_then(|(client, _)| self.clients.get(client.0));
        if let Some(next) = client.and_then(|client| client.tickets.first)
            && let Ticket { flow: its_flow, pen: None, demand, .. } = &self.tickets[next]
            && *its_flow == id
            && demand.claims.is_empty()
        {
            flow.backlog.serve(0, next, &mut self.tickets);
            return Some(next);
        }
        let oldest = flow.backlog.pop(&mut self.tickets, |next| next.cost.into())?;
        let for_window = flow.cause.is_some_and(|cause| cause.limit == Limit::NodeWindow);
        flow.run = for_window.then_some((self.tickets[oldest].client, now + RUN));
        Some(oldest)
    }

    pub(super) fn line(&mut self, key: RouteKey, stage: Stage) -> &mut Line {
        match stage {
            Stage::Tenant => &mut self.tenants[key.tenant].gate.line,
            Stage::Node => &mut self.nodes[key.node].line,
            Stage::Global => &mut self.global.line,
        }
    }
}

fn alarm_for(key: RouteKey, stage: Stage) -> Alarm {
    match stage {
        Stage::Tenant => Alarm::Tenant(key.tenant),
        Stage::Node => Alarm::Node(key.node),
        Stage::Global => Alarm::Global,
    }
}
