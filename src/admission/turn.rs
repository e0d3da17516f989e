//! What one connection tells admission each time that it holds the lock, and what it is told.

use std::{mem, time::Duration};

use super::{
    Admission, ClientId, Demand, Exceeded, FlowId, Limit, Membership, Outcome, Refusal, Scope,
    alarms::Alarm,
    flow::{FlowKey, Stage, Ticket},
    meter::{Charge, Queue},
    policy::OnLimit,
};
use crate::moment::Moment;

/// What a forwarded request holds, until it is given to [`Turn::release`].
#[derive(Debug)]
#[must_use]
pub struct Permit {
    pub(super) demand: Demand,
    pub(super) charge: Charge,
    pub(super) sent: Moment,
    pub(super) depth: u32,
}

#[derive(Debug)]
#[must_use]
pub enum Verdict {
    Forward(Permit),
    /// It is queued, and [`Mail`] will say what becomes of it.
    Wait,
    Refuse(Refusal),
    /// It is not queued. Read nothing more, and submit it again after [`Mail::Resume`].
    Pause(Limit),
}

#[derive(Debug)]
pub enum Mail {
    Forward(i16, Permit),
    Refuse(i16, Refusal),
    Resume,
}

/// How a forwarded request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Each with the answer's size.
    Result(u64),
    /// An error can be quick because nothing was done, so its latency says nothing about the node's load.
    Error(u64),
    /// The node's connection closed first.
    Lost,
}

/// One connection's access to admission. It must be closed by [`Turn::end`].
#[derive(Debug)]
pub struct Turn<'a> {
    admission: &'a mut Admission,
    client: ClientId,
    flow: FlowId,
    key: FlowKey,
    now: Moment,
}

impl Admission {
    pub fn turn(&mut self, membership: &Membership, now: Moment) -> Turn<'_> {
        let client = &mut self.clients[membership.client];
        client.has_turn = true;
        let flow = client.flow;
        Turn { client: membership.client, flow, key: self.flows[flow].key, admission: self, now }
    }
}

impl Turn<'_> {
    pub fn release(&mut self, permit: Permit, answer: Answer) {
        let Admission { tenants, nodes, global, .. } = self.admission;
        let (tenant, node, now) = (&mut tenants[self.key.tenant], &mut nodes[self.key.node], self.now);
        let Permit { demand, charge, sent, depth } = permit;
        let answer_bytes = match answer {
            Answer::Result(bytes) | Answer::Error(bytes) => bytes,
            Answer::Lost => 0,
        };
        tenant.gate.meter.settle(charge, demand.bytes + answer_bytes, now);
        global.meter.settle(charge, demand.bytes + answer_bytes, now);
        tenant.ledger.in_flight -= 1;
        tenant.ledger.bytes_in_flight -= charge.bytes;
        node.seats -= 1;
        node.in_flight -= 1;
        if answer != Answer::Lost {
            node.latencies.record(now - sent);
        }
        if let Answer::Result(bytes) = answer {
            node.learn((tenant.serial, demand.digest.0), bytes, sent, depth, now);
        }
    }

    /// Gives what was released to the requests that wait, and takes this connection's mail. Call it before
    /// [`Self::submit`], so that new requests find the queues as short as they can be.
    pub fn take_mail(&mut self, mail: &mut Vec<Mail>) {
        self.admission.dispatch(self.key, self.now);
        mail.append(&mut self.admission.clients[self.client].mail);
    }

    pub fn submit(&mut self, stream: i16, demand: Demand) -> Verdict {
        let Admission { tenants, nodes, flows, global, .. } = self.admission;
        let (tenant, node, now) = (&mut tenants[self.key.tenant], &mut nodes[self.key.node], self.now);
        let flow = &flows[self.flow];
        let reject = self.key.on_limit == OnLimit::Reject;
        node.note_sender(tenant.serial, now);

        let charge = node.charge(tenant.serial, demand);
        let tenant_check = tenant.gate.check(charge, now);
        if reject && let Err(exceeded) = tenant_check {
            return self.refuse(exceeded);
        }
        let global_check = global.check(charge, now);
        if flow.tickets.is_empty()
            && tenant_check.is_ok()
            && global_check.is_ok()
            && node.check_newcomer(node.line.lead(flow.finish) == 0).is_ok()
        {
            return Verdict::Forward(self.admission.pass_at_once(self.flow, demand, charge, now));
        }
        if let Err(exceeded) = global_check
            && !self.admission.may_wait_for_global(self.key, demand)
        {
            return self.refuse(exceeded);
        }
        if let Some(verdict) = self.check_queues(demand.bytes) {
            return verdict;
        }
        let paid = reject.then_some(charge);
        self.enqueue(Ticket { client: self.client, stream, demand, arrived: now, paid });
        Verdict::Wait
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
        let client = &mut self.admission.clients[self.client];
        if mem::replace(&mut client.gone, true) {
            return;
        }
        self.admission.tenants[self.key.tenant].gate.connections.used -= 1;
        let (paused, queued) = (mem::take(&mut client.paused), client.queued);
        for mail in mem::take(&mut client.mail) {
            if let Mail::Forward(_, permit) = mail {
                self.release(permit, Answer::Lost);
            }
        }
        if paused {
            for scope in [Scope::Tenant, Scope::Global] {
                let me = self.client;
                self.queue(scope).paused.retain(|(client, _)| *client != me);
            }
        }
        if queued > 0 {
            self.admission.drop_tickets_of(self.client, self.flow, self.now);
        }
    }

    pub fn end(mut self, mail: &mut Vec<Mail>) {
        self.admission.clients[self.client].resumed = false;
        self.take_mail(mail);
        self.admission.clients[self.client].has_turn = false;
    }

    fn queue(&mut self, scope: Scope) -> &mut Queue {
        match scope {
            Scope::Tenant => &mut self.admission.tenants[self.key.tenant].gate.queue,
            Scope::Global => &mut self.admission.global.queue,
        }
    }

    fn refuse(&mut self, exceeded: Exceeded) -> Verdict {
        self.note_refusal(exceeded.limit);
        Verdict::Refuse(exceeded.into())
    }

    /// `None` if there is room to wait.
    fn check_queues(&mut self, bytes: u64) -> Option<Verdict> {
        let (me, pauses) = (self.client, self.key.on_limit == OnLimit::Backpressure);
        let resumed = self.admission.clients[me].resumed;
        for scope in [Scope::Tenant, Scope::Global] {
            let queue = self.queue(scope);
            let limit = match queue.check(bytes) {
                Err(exceeded) if !pauses => return Some(self.refuse(exceeded)),
                Err(exceeded) => exceeded.limit,
                Ok(()) if pauses && !resumed && !queue.paused.is_empty() => Limit::Queue(scope),
                Ok(()) => continue,
            };
            queue.paused.push_back((me, bytes));
            self.admission.clients[me].paused = true;
            return Some(Verdict::Pause(limit));
        }
        None
    }

    fn enqueue(&mut self, ticket: Ticket) {
        let Admission { tenants, nodes, flows, global, clients, alarms, .. } = self.admission;
        let (tenant, flow) = (&mut tenants[self.key.tenant], &mut flows[self.flow]);
        if let Some(charge) = ticket.paid {
            tenant.gate.meter.take(charge, self.now);
        }
        tenant.gate.queue.add(ticket.demand.bytes);
        global.queue.add(ticket.demand.bytes);
        nodes[self.key.node].queued += 1;
        clients[self.client].queued += 1;
        flow.tickets.push_back(ticket);
        if flow.tickets.len() == 1 {
            alarms.set(Alarm::Expiry(self.flow), self.now + tenant.max_wait(self.key.on_limit));
            self.admission.advance(self.flow, Stage::Tenant, self.now);
        }
    }
}
