//! What one connection tells admission each time that it holds the lock, and what it is told.

use std::{mem, time::Duration};

use super::{
    Admission, Answer, ClientId, Demand, Exceeded, FlowId, Limit, Membership, Outcome, Refusal, RouteId,
    Setting,
    demand::{Claims, PenId},
    flow::Flow,
    meter::Charge,
    policy::{OnLimit, Priority},
    room::NoRoom,
    route::RouteKey,
};
use crate::{moment::Moment, statement::Digest};

/// What a forwarded request holds, until it is given to [`Turn::release`].
#[derive(Debug)]
#[must_use]
pub struct Permit {
    pub(super) shape: Digest,
    pub(super) bytes: u64,
    pub(super) claims: Claims,
    pub(super) charge: Charge,
    pub(super) sent: Moment,
    pub(super) depth: u32,
    pub(super) priority: Priority,
    /// Whether it waited for the node's window.
    pub(super) held_back: bool,
    /// Whether it was let past a full window.
    pub(super) passed_line: bool,
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    Forward(Permit),
    /// It is queued, and [`Mail`] will say what becomes of it.
    Wait,
    Refuse(Refusal),
    /// It is not queued. Read nothing more, and submit it again after [`Mail::Resume`].
    Pause(Limit, Demand),
}

#[derive(Debug)]
pub enum Mail {
    Forward(i16, Permit),
    Refuse(i16, Refusal),
    Resume,
}

/// One connection's access to admission. It must be closed by [`Turn::end`].
#[derive(Debug)]
pub struct Turn<'a> {
    admission: &'a mut Admission,
    client: ClientId,
    route: RouteId,
    key: RouteKey,
    now: Moment,
}

impl Admission {
    pub fn turn(&mut self, membership: &Membership, now: Moment) -> Turn<'_> {
        let client = &mut self.clients[membership.client];
        client.has_turn = true;
        let route = client.route;
        Turn { client: membership.client, route, key: self.routes[route].key, admission: self, now }
    }
}

impl Turn<'_> {
    pub fn release(&mut self, permit: Permit, answer: Answer) {
        let Admission { tenants, nodes, routes, flows, global, .. } = self.admission;
        let (tenant, node, now) = (&mut tenants[self.key.tenant], &mut nodes[self.key.node], self.now);
        let moved = permit.bytes + answer.bytes;
        tenant.gate.meter.settle(permit.charge, moved, now);
        global.meter.settle(permit.charge, moved, now);
        tenant.ledger.in_flight -= 1;
        tenant.ledger.bytes_in_flight -= permit.charge.bytes;
        routes[self.route].flows[permit.priority].into_iter().for_each(|flow| flows[flow].in_flight -= 1);
        node.seats -= 1;
        node.in_flight -= 1;
        node.passing -= u32::from(permit.passed_line);
        self.admission.settle_claims(&permit.claims, permit.bytes, moved, now);
        self.admission.learn(self.route, &permit, answer, now);
    }

    /// Gives what was released to the requests that wait, and takes this connection's mail. Call it before
    /// [`Self::submit`], so that new requests find the queues as short as they can be.
    pub fn take_mail(&mut self, mail: &mut Vec<Mail>) {
        self.admission.dispatch(self.route, self.now);
        mail.append(&mut self.admission.clients[self.client].mail);
    }

    pub fn submit(&mut self, stream: i16, demand: Demand) -> Verdict {
        self.try_submit(stream, demand).unwrap_or_else(|exceeded| {
            self.note_refusal(exceeded.limit);
            Verdict::Refuse(exceeded.into())
        })
    }

    fn try_submit(&mut self, stream: i16, demand: Demand) -> Result<Verdict, Exceeded> {
        let priority = demand.priority.unwrap_or(self.admission.tenants[self.key.tenant].policy.priority);
        self.check_load(priority)?;
        self.admission.check_breakers(self.route, self.now)?;
        let pen = self.check_claims(&demand)?;
        let flow_id = self.flow(priority);

        let Admission { tenants, nodes, flows, global, .. } = self.admission;
        let (tenant, node, now) = (&mut tenants[self.key.tenant], &mut nodes[self.key.node], self.now);
        let flow = &flows[flow_id];
        node.note_sender((tenant.serial, priority, demand.customer()), now);
        tenant.ramp(now);
        let charge = node.shapes.charge(tenant.serial, &demand);
        let tenant_check = tenant.gate.check(charge, now);
        if self.key.on_limit == OnLimit::Reject {
            tenant_check?;
        }
        let global_check = global.check(charge, now);
        if pen.is_none() && flow.is_empty() && tenant_check.is_ok() && global_check.is_ok() {
            let in_turn = node.check_in_turn(now).is_ok();
            if in_turn || node.let_pass(flow, charge.cost, now) {
                let permit = self.admission.pass_at_once(flow_id, demand, charge, now);
                return Ok(Verdict::Forward(Permit { passed_line: !in_turn, ..permit }));
            }
        }
        if global_check.is_err() && !self.admission.may_wait_for_global(flow_id, charge) {
            global_check?;
        }
        match self.admission.find_room(self.client, flow_id, &demand, pen, now) {
            Ok(()) => self.admission.enqueue(self.client, stream, flow_id, demand, charge.cost, now),
            Err(NoRoom::Refuse(exceeded)) => return Err(exceeded),
            Err(NoRoom::Pause(limit)) => return Ok(Verdict::Pause(limit, demand)),
        }
        Ok(Verdict::Wait)
    }

    fn check_load(&self, priority: Priority) -> Result<(), Exceeded> {
        let shedding = &self.admission.policy.shedding;
        let above = shedding.above[priority];
        if shedding.enabled && self.admission.load() > f64::from(above) / 100.0 {
            return Err(Exceeded::new(Limit::Shedding(priority), Setting::Percent(above)));
        }
        Ok(())
    }

    /// The first pen in which the request would have to wait.
    fn check_claims(&mut self, demand: &Demand) -> Result<Option<PenId>, Exceeded> {
        let mut first = None;
        for claim in &demand.claims {
            match self.admission.check_claim(*claim, demand.bytes, self.route, self.now) {
                Ok(()) => {}
                Err(exceeded) if self.admission.on_limit_in(claim.pen(), self.route) == OnLimit::Reject => {
                    return Err(exceeded);
                }
                Err(_) => first = first.or(Some(claim.pen())),
            }
        }
        Ok(first)
    }

    fn flow(&mut self, priority: Priority) -> FlowId {
        let Admission { routes, flows, tenants, .. } = self.admission;
        *routes[self.route].flows[priority].get_or_insert_with(|| {
            FlowId(flows.insert(Flow::new(self.key, self.route, priority, tenants[self.key.tenant].weight())))
        })
    }

    /// Spends from the allowance for requests that pass the limits, and says when this one may go.
    pub fn submit_exempt(&mut self) -> Moment {
        let tenant = &mut self.admission.tenants[self.key.tenant];
        let due = tenant.allowance.check(1, self.now).err().unwrap_or(self.now);
        tenant.allowance.take(1, self.now);
        tenant.ledger.count(Outcome::Exempt, None);
        due
    }

    /// Counts a request that the connection refused by itself.
    pub fn note_refusal(&mut self, limit: Limit) {
        self.admission.tenants[self.key.tenant].ledger.count(Outcome::Refused, Some(limit));
    }

    /// Counts time in which the connection was not read.
    pub fn note_pause(&mut self, limit: Limit, time: Duration) {
        *self.admission.tenants[self.key.tenant].ledger.paused.entry(limit).or_default() += time;
    }

    /// Drops all that the connection has waiting, because its client has gone.
    pub fn abandon(&mut self) {
        let (me, client) = (self.client, &mut self.admission.clients[self.client]);
        if mem::replace(&mut client.gone, true) {
            return;
        }
        self.admission.tenants[self.key.tenant].gate.connections.used -= 1;
        let paused = client.paused.take();
        for mail in mem::take(&mut client.mail) {
            if let Mail::Forward(_, permit) = mail {
                self.release(permit, Answer::UNSENT);
            }
        }
        if let Some(queue) = paused.and_then(|room| self.admission.queue(room)) {
            queue.paused.retain(|(client, _)| *client != me);
        }
        self.admission.drop_tickets_of(me, self.now);
    }

    pub fn end(mut self, mail: &mut Vec<Mail>) {
        self.admission.clients[self.client].resumed = false;
        self.take_mail(mail);
        self.admission.clients[self.client].has_turn = false;
    }
}
