//! What one connection tells admission each time that it holds the lock, and what it is told.

use std::{mem, time::Duration};

use super::{
    Admission, Answer, ClientId, ConnectionHandle, FlowId, Outcome, RouteId, Signal, dispatch::Recheck,
    flow::Flow, meter::Charge, observe::ShadowDecision, room::NoRoom, route::RouteKey,
};
use crate::{
    moment::Moment,
    policy::{
        Claims, Enforcement, Exceeded, KeyId, Limit, OnLimit, Policy, Priority, Refusal, Request, Setting,
    },
    statement::Digest,
};

/// What a forwarded request holds, until it is given to [`Turn::release`].
#[derive(Debug)]
#[must_use]
pub struct Permit {
    pub(super) shape: Digest,
    pub(super) bytes: u64,
    pub(super) claims: Claims,
    pub(super) charge: Charge,
    pub(super) arrived: Moment,
    pub(super) sent: Moment,
    pub(super) depth: u32,
    /// Its connection may have moved to another tenant since.
    pub(super) flow: FlowId,
    /// Whether it waited for the node's window.
    pub(super) held_back: bool,
    /// Whether it was let past a full window.
    pub(super) passed_line: bool,
}

impl Permit {
    pub fn sent(&self) -> Moment {
        self.sent
    }
    /// Whether the two are for one statement, and were sent together.
    fn is_like(&self, other: &Self) -> bool {
        (self.flow, self.shape, self.sent, self.arrived, self.held_back)
            == (other.flow, other.shape, other.sent, other.arrived, other.held_back)
    }
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    Forward(Permit),
    /// It is queued, and [`Mail`] will say what becomes of it.
    Wait,
    Refuse(Refusal),
    /// It is not queued. Read nothing more, and submit it again after [`Mail::Resume`].
    Pause(Limit, Request),
}

#[derive(Debug)]
pub enum Mail {
    /// With the limit that it waited for last.
    Forward(i16, Permit, Option<Limit>),
    Refuse(i16, Refusal),
    Resume,
}

/// One connection's access to admission. It must be closed by [`Turn::end`].
#[derive(Debug)]
pub struct Turn<'a> {
    pub(super) admission: &'a mut Admission,
    client: ClientId,
    pub(super) route: RouteId,
    pub(super) key: RouteKey,
    /// Which of the tallies it counts in.
    pub(super) side: usize,
    pub(super) now: Moment,
    /// What limits that are only observed would have done to the last request.
    pub foreseen: Option<ShadowDecision>,
}

impl Admission {
    pub fn turn(&mut self, membership: &ConnectionHandle, now: Moment) -> Turn<'_> {
        let client = &mut self.clients[membership.client];
        client.has_turn = true;
        let (route, side) = (client.route, client.in_canary.into());
        let key = self.routes[route].key;
        Turn { client: membership.client, route, key, side, admission: self, now, foreseen: None }
    }
}

impl Turn<'_> {
    pub fn release(&mut self, permit: Permit, answer: Answer) {
        self.release_alike(&[(permit, answer)]);
    }

    /// Empties `ended`. Results that are alike are learnt from together, which is most of the work.
    pub fn release_all(&mut self, ended: &mut Vec<(Permit, Answer)>) {
        let alike = |(one, first): &(Permit, Answer), (other, second): &(Permit, Answer)| {
            one.is_like(other) && [first.signal, second.signal] == [Signal::Result; 2]
        };
        for run in ended.chunk_by(alike) {
            // A breaker that has seen failures counts each success.
            let is_sound = |(permit, _): &(Permit, Answer)| self.admission.is_sound(permit);
            let together = if run.len() > 1 && run.first().is_some_and(is_sound) { run.len() } else { 1 };
            run.chunks(together).for_each(|part| self.release_alike(part));
        }
        ended.clear();
    }

    fn release_alike(&mut self, ended: &[(Permit, Answer)]) {
        let Some((first, _)) = ended.first() else { return };
        let Admission { tenants, nodes, flows, global, .. } = self.admission;
        let flow = &mut flows[first.flow];
        let (tenant, node, now) = (&mut tenants[flow.key.tenant], &mut nodes[flow.key.node], self.now);
        for (permit, answer) in ended {
            tenant.gate.meter.settle(permit.charge, permit.bytes + answer.bytes, now);
            global.meter.settle(permit.charge, permit.bytes + answer.bytes, now);
            tenant.counters.in_flight -= 1;
            tenant.counters.bytes_in_flight -= permit.charge.bytes;
            flow.in_flight -= 1;
            node.free_seat(permit.charge);
            node.in_flight -= 1;
            node.passing -= u32::from(permit.passed_line);
        }
        if let Some(former) = Some(flow.route).filter(|route| *route != self.route) {
            self.admission.recheck(Recheck::Route(former));
        }
        for (permit, answer) in ended.iter().filter(|(permit, _)| !permit.claims.is_empty()) {
            self.admission.settle_claims(&permit.claims, permit.bytes, permit.bytes + answer.bytes, now);
        }
        self.admission.learn(ended, now);
    }

    /// Gives what was released to the requests that wait, and takes this connection's mail. Call it before
    /// [`Self::submit`], so that new requests find the queues as short as they can be.
    pub fn take_mail(&mut self, mail: &mut Vec<Mail>) {
        self.admission.dispatch(self.route, self.now);
        mail.append(&mut self.admission.clients[self.client].mail);
    }

    pub fn submit(&mut self, stream: i16, demand: Request) -> Verdict {
        self.try_submit(stream, demand).unwrap_or_else(|exceeded| {
            self.note_refusal(exceeded.limit);
            Verdict::Refuse(exceeded.into())
        })
    }

    /// The limit that would let the fewest more of such requests pass at once, and how many that is.
    pub fn remaining(&mut self, demand: &Request) -> Option<(u64, Limit)> {
        let (Admission { tenants, global, .. }, now) = (&*self.admission, self.now);
        let own = tenants[self.key.tenant].gate.meter.remaining(now).chain(global.meter.remaining(now));
        let pens = demand.claims.iter().filter_map(|claim| {
            self.admission.open_pen(claim.pen(), self.route, now)?.meter.remaining(now).min()
        });
        own.chain(pens).min()
    }

    /// Counts a request that will be sent or queued, and shows it to the limits that are only observed.
    fn accept(&mut self, demand: &mut Request) {
        self.admission.tallies[self.side].requests += 1;
        if demand.claims.iter().any(|claim| claim.observed) {
            self.foreseen = self.admission.foresee(demand, self.route, self.now);
        }
    }

    fn try_submit(&mut self, stream: i16, mut demand: Request) -> Result<Verdict, Exceeded> {
        let priority = demand.priority.unwrap_or(self.admission.tenants[self.key.tenant].policy.priority);
        self.check_load(priority)?;
        self.admission.check_breakers(self.route, demand.shape, self.now)?;
        self.admission.tenants[self.key.tenant].gate.meter.want(demand.statements);
        self.admission.place_claims(&mut demand.claims, self.route, self.now);
        let pen = self.check_claims(&demand)?;
        let flow_id = self.flow(priority);

        let Admission { tenants, nodes, flows, shares, global, .. } = self.admission;
        let (tenant, node, now) = (&mut tenants[self.key.tenant], &mut nodes[self.key.node], self.now);
        let flow = &flows[flow_id];
        node.note_offered(1, (tenant.serial, priority, demand.customer()), now);
        tenant.ramp(now);
        let charge = node.charge(tenant.serial, &demand);
        let tenant_check = tenant.gate.check(charge, now);
        if self.key.on_limit == OnLimit::Reject {
            tenant_check?;
        }
        global.meter.want(charge.tokens);
        let global_check = global.check(charge, now);
        if pen.is_none() && flow.is_empty() && tenant_check.is_ok() && global_check.is_ok() {
            let in_turn = node.has_room(1, charge, now) || node.check_in_turn(now).is_ok();
            if in_turn || node.let_pass(flow, shares[flow.share].finish[priority], charge.cost, now) {
                self.accept(&mut demand);
                let permit = self.admission.pass_at_once(flow_id, demand, charge, now);
                return Ok(Verdict::Forward(Permit { passed_line: !in_turn, ..permit }));
            }
        }
        if global_check.is_err() && !self.admission.may_wait_for_global(flow_id, charge) {
            global_check?;
        }
        self.admission.check_deadline(flow_id, &demand, now)?;
        match self.admission.find_room(self.client, flow_id, &demand, pen, now) {
            Ok(()) => self.accept(&mut demand),
            Err(NoRoom::Refuse(exceeded)) => return Err(exceeded),
            Err(NoRoom::Pause(limit)) => return Ok(Verdict::Pause(limit, demand)),
        }
        self.admission.enqueue(self.client, stream, flow_id, demand, charge.cost, now);
        Ok(Verdict::Wait)
    }

    fn check_load(&self, priority: Priority) -> Result<(), Exceeded> {
        let Policy { shedding, mode, .. } = &self.admission.edition.policy;
        let above = shedding.above[priority];
        if shedding.enabled
            && *mode == Enforcement::Enforce
            && self.admission.load() > f64::from(above) / 100.0
        {
            return Err(Exceeded::new(Limit::Shedding(priority), Setting::Percent(above)));
        }
        Ok(())
    }

    /// The first pen in which the request would have to wait.
    fn check_claims(&mut self, demand: &Request) -> Result<Option<KeyId>, Exceeded> {
        let mut first = None;
        for claim in &demand.claims {
            let Some(pen) = self.admission.open_pen(claim.pen(), self.route, self.now) else { continue };
            pen.meter.want(claim.tokens);
            match if claim.observed { Ok(()) } else { pen.check(claim.charge(demand.bytes), self.now) } {
                Ok(()) => {}
                Err(exceeded) if self.admission.on_limit_in(claim.pen(), self.route) == OnLimit::Reject => {
                    return Err(exceeded);
                }
                Err(_) => first = first.or(Some(claim.pen())),
            }
        }
        Ok(first)
    }

    pub(super) fn flow(&mut self, priority: Priority) -> FlowId {
        let Admission { routes, flows, tenants, .. } = self.admission;
        let route = &mut routes[self.route];
        *route.flows[priority].get_or_insert_with(|| {
            let weight = tenants[self.key.tenant].weight();
            FlowId(flows.insert(Flow::new(self.key, self.route, route.share, priority, weight)))
        })
    }

    /// Counts a request that is within its connection's guaranteed share, and so passes the limits.
    pub fn note_exempt(&mut self) {
        self.admission.tenants[self.key.tenant].counters.count(Outcome::Exempt, None);
    }

    /// Counts a request that the connection refused by itself.
    pub fn note_refusal(&mut self, limit: Limit) {
        self.note_refusals(limit, 1);
    }

    pub(super) fn note_refusals(&mut self, limit: Limit, count: u64) {
        self.admission.tenants[self.key.tenant].counters.count_many(Outcome::Refused, Some(limit), count);
        self.admission.nodes[self.key.node].fresh_refusals += count;
        self.admission.tallies[self.side].count_refusals(count);
    }

    /// Gives up the connection's place among those that wait for room in a full queue.
    pub fn unpause(&mut self) {
        self.admission.unpause(self.client);
    }

    /// Counts time in which the connection was not read.
    pub fn note_pause(&mut self, limit: Limit, time: Duration) {
        *self.admission.tenants[self.key.tenant].counters.paused.entry(limit).or_default() += time;
    }

    /// Drops all that the connection has waiting, because its client has gone.
    pub fn abandon(&mut self) {
        let (me, client) = (self.client, &mut self.admission.clients[self.client]);
        if mem::replace(&mut client.gone, true) {
            return;
        }
        self.admission.tenants[self.key.tenant].gate.connections.used -= 1;
        for mail in mem::take(&mut client.mail) {
            if let Mail::Forward(_, permit, _) = mail {
                self.release(permit, Answer::UNSENT);
            }
        }
        self.admission.unpause(me);
        self.admission.drop_tickets_of(me, self.now);
    }

    pub fn end(mut self, mail: &mut Vec<Mail>) {
        self.admission.clients[self.client].resumed = false;
        self.take_mail(mail);
        self.end_unchanged();
    }

    /// In place of [`Self::end`], if nothing has been released or queued since the mail was taken.
    pub fn end_unchanged(self) {
        self.admission.clients[self.client].has_turn = false;
    }
}
