//! Changes the policy under running connections.
//!
//! Limits change in place and keep their levels. Each connection is then woken, finds that it is stale, and is
//! matched again in its own task, so that the lock is never held for all of them at once.

use std::sync::{Arc, atomic::Ordering::Release};

use super::{Admission, NodeId, RouteId, dispatch::Recheck, line::Weight};
use crate::{
    hashing::HashMap,
    moment::Moment,
    policy::{Enforcement, KeyId, Policy, Priority, RuleSet, TenantPolicy},
};

/// A policy, ready for use.
#[derive(Debug)]
pub(super) struct Edition {
    pub policy: Policy,
    pub book: Arc<RuleSet>,
    /// Where each listed tenant is in the policy.
    listed: HashMap<String, usize>,
}

impl Edition {
    pub fn new(policy: Policy) -> Self {
        let listed =
            policy.tenants.iter().enumerate().map(|(at, tenant)| (tenant.name.clone(), at)).collect();
        Self { policy, book: Arc::default(), listed }
    }

    pub fn tenant(&self, name: &str) -> &TenantPolicy {
        self.listed.get(name).map_or(&self.policy.defaults, |at| &self.policy.tenants[*at].policy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reloaded {
    /// The policy is in force for every connection.
    Applied,
    Canary,
}

impl Admission {
    /// Puts another policy in force, through a canary if it asks for one. A canary that was under way ends.
    pub fn reload(&mut self, policy: Policy, now: Moment) -> Reloaded {
        let current = &self.edition.policy;
        let outcome = match (policy.canary.connections, &self.canary) {
            (_, Some(canary)) if canary.edition.policy == policy => return Reloaded::Canary,
            (Some(percent), _) if !policy.treats_clients_like(current) => {
                self.start_canary(Edition::new(policy), percent, now);
                Reloaded::Canary
            }
            _ => {
                (self.edition, self.canary) = (Edition::new(policy), None);
                Reloaded::Applied
            }
        };
        self.revise(now);
        outcome
    }

    /// Wakes every connection, as any revision does.
    pub fn wake_connections(&mut self, now: Moment) {
        self.revise(now);
    }

    /// Brings everything into line with the editions and the temporary limits.
    pub(super) fn revise(&mut self, now: Moment) {
        self.revision += 1;
        self.shelve_rules();
        self.update_tenants(now);
        let policy = &self.edition.policy;
        self.global.update(&policy.enforced_limits(), now);
        for priority in Priority::ALL.0 {
            let max = policy.max_queues[priority].filter(|_| policy.mode == Enforcement::Enforce);
            self.classes[priority].requests.set_max(max);
        }
        for (id, node) in &mut self.nodes {
            node.update(policy, now);
            self.rechecks.push(Recheck::Node(NodeId(id)));
        }
        for (id, route) in &mut self.routes {
            route.breakers.update(policy.enforced_breaker(), now);
            self.rechecks.push(Recheck::Route(RouteId(id)));
        }
        for (_, flow) in &mut self.flows {
            flow.weight = Weight::new(self.tenants[flow.key.tenant].weight() * flow.priority.weight());
        }
        self.update_pens_in_use(now);
        self.serve_lines(now);
        self.published.store(self.revision, Release);
        for (_, client) in &mut self.clients {
            client.in_canary &= self.canary.is_some();
            client.waker.wake_by_ref();
        }
    }

    fn shelve_rules(&mut self) {
        let mut taken = Vec::new();
        let global = &self.edition.policy;
        let observes_global = global.mode == Enforcement::Observe && global.global.meter_anything();
        for edition in
            [&mut self.edition].into_iter().chain(self.canary.as_mut().map(|canary| &mut canary.edition))
        {
            let temporary = self.temporaries.iter().map(|temporary| &temporary.rule);
            let rules = edition.policy.rules.iter().chain(temporary).map(|rule| {
                let table = self.tables.shelve(rule, &taken);
                taken.push(table);
                (table, rule.clone())
            });
            edition.book =
                Arc::new(RuleSet { rules: rules.collect(), hasher: self.hasher.clone(), observes_global });
        }
        self.tables.retire_all_but(&taken);
    }

    /// Other pens are brought up to date by their next request.
    fn update_pens_in_use(&mut self, now: Moment) {
        let tables = self.tables.by_number.iter_mut();
        let waiting = tables.flat_map(|(&table, held)| {
            held.pens
                .iter_mut()
                .filter_map(move |(key, pen)| Some((KeyId { table, key }, pen.backlog.first()?)))
        });
        for (pen, ticket) in waiting.collect::<Vec<_>>() {
            self.open_pen(pen, self.flows[self.tickets[ticket].flow].route, now);
            self.recheck(Recheck::Pen(pen));
        }
    }
}
