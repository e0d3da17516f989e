//! Moves the heads of flows through the three stages, as limits lift.

use std::task::Waker;

use super::{
    Admission, ClientId, Demand, Exceeded, FlowId, Mail, NodeId, Outcome, Permit, Refusal, TenantId,
    alarms::Alarm,
    flow::{FlowKey, Stage, Ticket},
    line::{Line, Tag, stride},
    meter::Charge,
    policy::OnLimit,
};
use crate::moment::Moment;

/// How many requests beyond its share a `reject` tenant may have had, and still wait for a global limit.
const REJECT_LEAD: u64 = 8;

/// Flows that may be able to move, because of what a head gave back or passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recheck {
    Tenant(TenantId),
    Node(NodeId),
}

impl Admission {
    /// Does what is due, and says when to call again. `waker` is woken if that changes to an earlier time.
    pub fn ring_alarms(&mut self, now: Moment, waker: &Waker) -> Option<Moment> {
        while let Some(alarm) = self.alarms.pop_due(now) {
            match alarm {
                Alarm::Tenant(tenant) => self.recheck(Recheck::Tenant(tenant)),
                Alarm::Global => {}
                Alarm::Expiry(flow) => self.expire(flow, now),
            }
            self.serve_lines(now);
        }
        self.alarms.sleep(waker)
    }

    /// Serves all who may have waited for something of this flow's.
    pub(super) fn dispatch(&mut self, key: FlowKey, now: Moment) {
        self.recheck(Recheck::Tenant(key.tenant));
        self.recheck(Recheck::Node(key.node));
        self.serve_lines(now);
    }

    fn recheck(&mut self, what: Recheck) {
        if self.rechecks.last() != Some(&what) {
            self.rechecks.push(what);
        }
    }

    fn serve_lines(&mut self, now: Moment) {
        loop {
            while let Some(what) = self.rechecks.pop() {
                match what {
                    Recheck::Tenant(tenant) => {
                        while self.serve_first(self.tenants[tenant].gate.line.first(), Stage::Tenant, now) {}
                        if let Some(client) = self.tenants[tenant].gate.queue.resume() {
                            self.resume(client);
                        }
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
        if let Some(client) = self.global.queue.resume() {
            self.resume(client);
        }
    }

    fn resume(&mut self, client: ClientId) {
        let client = &mut self.clients[client];
        (client.paused, client.resumed) = (false, true);
        client.post(Mail::Resume);
    }

    /// Lets the first flow in a line through, if what it waits for has lifted.
    fn serve_first(&mut self, first: Option<(Tag, FlowId)>, stage: Stage, now: Moment) -> bool {
        let Some((tag, flow)) = first else { return false };
        let key = self.flows[flow].key;
        let Some(charge) = self.head_charge(flow) else { return false };
        let check = match stage {
            Stage::Tenant => self.tenants[key.tenant].gate.meter.check(charge, now),
            Stage::Node => self.nodes[key.node].check_seat(),
            Stage::Global => self.global.meter.check(charge, now),
        };
        if let Err(cause) = check {
            self.line(key, stage).set_cause(cause);
            self.set_alarm(key, stage, cause, now);
            return false;
        }
        self.step_out(flow);
        let next = self.pass(flow, stage, tag, charge, now);
        self.advance(flow, next, now);
        true
    }

    /// Moves a flow that stands in no line on from `stage`, until it has to wait or is empty.
    pub(super) fn advance(&mut self, flow: FlowId, mut stage: Stage, now: Moment) {
        let key = self.flows[flow].key;
        while let (Some(charge), Some(&head)) = (self.head_charge(flow), self.flows[flow].tickets.front()) {
            let (tenant, node) = (&mut self.tenants[key.tenant], &mut self.nodes[key.node]);
            let (check, tag) = match stage {
                Stage::Tenant if head.paid.is_some() => (Ok(()), 0),
                // A tenant's flows take turns, in the order in which their heads came.
                Stage::Tenant => (tenant.gate.check(charge, now), head.arrived.0.into()),
                Stage::Node => (node.check_newcomer(false), node.line.tag(self.flows[flow].finish)),
                Stage::Global => (self.global.check(charge, now), self.global.line.tag(tenant.finish)),
            };
            match check {
                Ok(()) => stage = self.pass(flow, stage, tag, charge, now),
                Err(cause) if stage == Stage::Global && !self.may_wait_for_global(key, head.demand) => {
                    self.free_seat(key.node);
                    self.refuse_head(flow, cause.into(), now);
                    stage = Stage::Tenant;
                }
                Err(cause) => {
                    self.line(key, stage).join(tag, flow, cause);
                    self.set_alarm(key, stage, cause, now);
                    let flow = &mut self.flows[flow];
                    (flow.place, flow.cause) = (Some((stage, tag)), Some(cause));
                    return;
                }
            }
        }
    }

    /// Gives the flow's head what `stage` guards. Returns the next stage, which after the last is the first
    /// one for the next head.
    fn pass(&mut self, flow: FlowId, stage: Stage, tag: Tag, charge: Charge, now: Moment) -> Stage {
        let key = self.flows[flow].key;
        let Some(head) = self.flows[flow].tickets.front_mut() else { return Stage::Tenant };
        let demand = head.demand;
        match stage {
            Stage::Tenant => {
                if head.paid.replace(charge).is_none() {
                    self.tenants[key.tenant].gate.meter.take(charge, now);
                }
                Stage::Node
            }
            Stage::Node => {
                self.take_seat(flow, tag, demand);
                Stage::Global
            }
            Stage::Global => {
                let permit = self.send(key, tag, demand, charge, now);
                match self.flows[flow].tickets.pop_front() {
                    Some(ticket) => {
                        self.unqueue(flow, &ticket, Outcome::Delayed, now);
                        self.clients[ticket.client].post(Mail::Forward(ticket.stream, permit));
                    }
                    None => drop(permit),
                }
                Stage::Tenant
            }
        }
    }

    /// Takes a request through all stages, which the caller has checked.
    pub(super) fn pass_at_once(
        &mut self,
        flow: FlowId,
        demand: Demand,
        charge: Charge,
        now: Moment,
    ) -> Permit {
        let key = self.flows[flow].key;
        let tenant = &mut self.tenants[key.tenant];
        tenant.gate.meter.take(charge, now);
        tenant.ledger.admitted += 1;
        let global_tag = self.global.line.tag(tenant.finish);
        self.take_seat(flow, self.nodes[key.node].line.tag(self.flows[flow].finish), demand);
        self.send(key, global_tag, demand, charge, now)
    }

    fn take_seat(&mut self, flow: FlowId, tag: Tag, demand: Demand) {
        let flow = &mut self.flows[flow];
        let node = &mut self.nodes[flow.key.node];
        node.seats += 1;
        node.line.serve(tag);
        flow.finish = tag + stride(demand.statements.into(), self.tenants[flow.key.tenant].weight());
    }

    fn free_seat(&mut self, node: NodeId) {
        self.nodes[node].seats -= 1;
        self.recheck(Recheck::Node(node));
    }

    fn send(&mut self, key: FlowKey, tag: Tag, demand: Demand, charge: Charge, now: Moment) -> Permit {
        let (tenant, node) = (&mut self.tenants[key.tenant], &mut self.nodes[key.node]);
        self.global.meter.take(charge, now);
        self.global.line.serve(tag);
        tenant.finish = tenant.finish.max(tag) + stride(demand.statements.into(), tenant.weight());
        tenant.ledger.in_flight += 1;
        tenant.ledger.bytes_in_flight += charge.bytes;
        node.in_flight += 1;
        node.requests += 1;
        Permit { demand, charge, sent: now, depth: node.seats }
    }

    /// Under `reject` a request does not wait for a global limit. But a tenant that is content to wait would
    /// then take all of it, so behind such a one it may, while its own tenant is within its share.
    pub(super) fn may_wait_for_global(&self, key: FlowKey, demand: Demand) -> bool {
        let tenant = &self.tenants[key.tenant];
        let allowed = stride(REJECT_LEAD.max(demand.statements.into()), tenant.weight());
        let behind_another = self.global.line.flows().any(|flow| self.flows[flow].key.tenant != key.tenant);
        key.on_limit != OnLimit::Reject || (behind_another && self.global.line.lead(tenant.finish) <= allowed)
    }

    /// Refuses the requests that have waited too long.
    fn expire(&mut self, flow: FlowId, now: Moment) {
        let key = self.flows[flow].key;
        let max_wait = self.tenants[key.tenant].max_wait(key.on_limit);
        let overdue = |admission: &Self| {
            let waited = now - admission.flows[flow].tickets.front()?.arrived;
            (waited >= max_wait).then_some(waited)
        };
        if let (Some(_), Some((stage, _))) = (overdue(self), self.flows[flow].place)
            && let Some(exceeded) = self.line(key, stage).waits_for()
        {
            self.withdraw_head(flow);
            while let Some(waited) = overdue(self) {
                self.refuse_head(flow, Refusal { exceeded, waited: Some(waited) }, now);
            }
            self.advance(flow, Stage::Tenant, now);
        }
        if let Some(head) = self.flows[flow].tickets.front() {
            self.alarms.set(Alarm::Expiry(flow), head.arrived + max_wait);
        }
    }

    pub(super) fn drop_tickets_of(&mut self, client: ClientId, flow: FlowId, now: Moment) {
        let loses_head = self.flows[flow].tickets.front().is_some_and(|head| head.client == client);
        if loses_head {
            self.withdraw_head(flow);
        }
        let mut tickets = std::mem::take(&mut self.flows[flow].tickets);
        tickets.retain(|ticket| {
            if ticket.client == client {
                self.unqueue(flow, ticket, Outcome::Abandoned, now);
            }
            ticket.client != client
        });
        self.flows[flow].tickets = tickets;
        if loses_head {
            self.advance(flow, Stage::Tenant, now);
        }
    }

    /// Takes a flow out of its line, because its head will not be sent.
    fn withdraw_head(&mut self, flow: FlowId) {
        let key = self.flows[flow].key;
        if self.step_out(flow) == Some(Stage::Global) {
            self.free_seat(key.node);
        }
    }

    fn step_out(&mut self, flow: FlowId) -> Option<Stage> {
        let (stage, tag) = self.flows[flow].place.take()?;
        self.line(self.flows[flow].key, stage).leave(tag, flow);
        Some(stage)
    }

    fn refuse_head(&mut self, flow: FlowId, refusal: Refusal, now: Moment) {
        if let Some(ticket) = self.flows[flow].tickets.pop_front() {
            self.flows[flow].cause = Some(refusal.exceeded);
            self.unqueue(flow, &ticket, Outcome::Refused, now);
            self.clients[ticket.client].post(Mail::Refuse(ticket.stream, refusal));
        }
    }

    /// Accounts for a ticket that has left its flow.
    fn unqueue(&mut self, flow: FlowId, ticket: &Ticket, outcome: Outcome, now: Moment) {
        let flow = &self.flows[flow];
        let (key, tenant) = (flow.key, &mut self.tenants[flow.key.tenant]);
        if let Some(charge) = ticket.paid.filter(|_| outcome != Outcome::Delayed) {
            tenant.gate.meter.refund(charge, now);
        }
        tenant.gate.queue.remove(ticket.demand.bytes);
        tenant.ledger.count(outcome, flow.cause.map(|cause| cause.limit));
        tenant.waits.record(now - ticket.arrived);
        self.global.queue.remove(ticket.demand.bytes);
        self.nodes[key.node].queued -= 1;
        self.clients[ticket.client].queued -= 1;
        self.recheck(Recheck::Tenant(key.tenant));
    }

    /// What the flow's head has paid, or would pay now that more is known of its answer.
    fn head_charge(&mut self, flow: FlowId) -> Option<Charge> {
        let flow = &self.flows[flow];
        let (head, serial) = (flow.tickets.front()?, self.tenants[flow.key.tenant].serial);
        Some(head.paid.unwrap_or_else(|| self.nodes[flow.key.node].charge(serial, head.demand)))
    }

    fn line(&mut self, key: FlowKey, stage: Stage) -> &mut Line {
        match stage {
            Stage::Tenant => &mut self.tenants[key.tenant].gate.line,
            Stage::Node => &mut self.nodes[key.node].line,
            Stage::Global => &mut self.global.line,
        }
    }

    fn set_alarm(&mut self, key: FlowKey, stage: Stage, cause: Exceeded, now: Moment) {
        if let Some(retry_after) = cause.retry_after {
            let alarm = if stage == Stage::Tenant { Alarm::Tenant(key.tenant) } else { Alarm::Global };
            self.alarms.set(alarm, now + retry_after);
        }
    }
}
