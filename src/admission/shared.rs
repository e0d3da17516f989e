//! Admission as the proxy's tasks share it.
//!
//! Every request needs the lock, so whatever takes longer with more tenants is done here: either without the lock,
//! or as a sweep that holds it for one [`Slice`] at a time.

use std::{sync::Arc, task::Waker};

use super::{
    Admission, Matched,
    handle::ConnectionHandle,
    leases::{self, Outgoing},
    lock::{Lock, Locked},
    registry::ClientOptions,
    reports::{self, NodeReport, Runaway, TenantReport},
    rollout::{CanaryEnd, TooManyLimits},
    stats::Activity,
};
use crate::{
    control::Profile,
    limit::LeaseReport,
    moment::Moment,
    policy::{Exceeded, Identity, Policy, PolicyVersion, Rule, RuleId, TemporaryLimit},
    queue::Slice,
    resources::memory::Pool,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reloaded {
    /// The policy is in force for every connection.
    Applied,
    Canary,
}

#[derive(Debug)]
pub struct SharedAdmission {
    lock: Lock,
    rest: fn(),
}

impl SharedAdmission {
    /// `seed` spreads the requests of proxies that would otherwise keep in step.
    pub fn new(policy: Policy, profile: Profile, seed: u64) -> Self {
        let lock = Lock::new(Admission::new(PolicyVersion::new(policy).into(), profile, seed));
        let shared = Self { lock, rest: || {} };
        shared.apply_policy(Moment::START);
        shared
    }

    /// A change of policy wakes every connection, and a request would wait behind all of them. So it calls `rest` after
    /// each slice.
    pub fn rest_between_wakeups(&mut self, rest: fn()) {
        self.rest = rest;
    }

    pub fn lock(&self) -> Locked<'_> {
        self.lock.lock()
    }

    fn sweep(&self, step: impl FnMut(&mut Locked<'_>, &mut Slice)) {
        self.sweep_with(|| {}, step);
    }

    fn sweep_with(&self, rest: fn(), mut step: impl FnMut(&mut Locked<'_>, &mut Slice)) {
        let mut next = Some(Slice::default());
        while let Some(mut slice) = next {
            let mut locked = self.lock();
            step(&mut locked, &mut slice);
            locked.yield_to_others();
            next = slice.next().inspect(|_| rest());
        }
    }

    /// A sweep that gathers what each step gives. The result grows while the lock is free.
    fn gather<T>(&self, mut step: impl FnMut(&mut Admission, &mut Slice) -> Vec<T>) -> Vec<T> {
        let mut parts = Vec::new();
        self.sweep(|admission, slice| parts.push(step(admission, slice)));
        parts.into_iter().flatten().collect()
    }

    pub fn memory(&self) -> Pool {
        self.lock().registry.memory.clone()
    }

    /// Does what is due, and says when to call again. `waker` is woken if that changes to an earlier time.
    pub fn handle_timeout(&self, now: Moment, waker: &Waker) -> Option<Moment> {
        let mut admission = self.lock();
        admission.handle_timeout(now);
        admission.next_timeout(waker)
    }

    // Connections.

    /// Puts a connection to `node` in its tenant. `waker` is woken when it is due for an exchange, or has become stale.
    pub fn join(
        &self,
        identity: Identity,
        node: &str,
        options: ClientOptions,
        waker: Waker,
    ) -> Result<ConnectionHandle, Exceeded> {
        let matched = self.match_tenant(&identity, |admission| admission.rollout.draw_canary());
        let mut admission = self.lock();
        let handle = admission.join(matched, identity, node, options)?;
        admission.add_waker(handle.id, waker);
        Ok(handle)
    }

    /// Matches a stale connection against the policy that is now in force.
    pub fn rejoin(&self, handle: &mut ConnectionHandle, now: Moment) {
        let matched = self
            .match_tenant(&handle.identity, |admission| admission.registry.connections[handle.id].in_canary);
        let mut admission = self.lock();
        if !admission.registry.connections[handle.id].is_abandoned {
            let tenant = admission.tenant_of(&matched);
            admission.reroute(handle, tenant, now);
        }
        handle.revision = matched.revision;
    }

    /// This may look at many listed tenants, so it runs without the lock. If the policy changes meanwhile, the
    /// connection is stale from the start.
    fn match_tenant(&self, identity: &Identity, in_canary: impl FnOnce(&mut Admission) -> bool) -> Matched {
        let mut admission = self.lock();
        let in_canary = in_canary(&mut admission);
        let version = Arc::clone(&admission.rollout.in_force(in_canary).version);
        let revision = admission.rollout.revision();
        drop(admission);
        Matched { tenant: version.tenant_of(identity), in_canary, revision }
    }

    /// Ends a connection whose permits have all been given back.
    pub fn leave(&self, handle: &ConnectionHandle, now: Moment) {
        let mut admission = self.lock();
        admission.leave(handle, now);
        admission.remove_waker(handle.id);
    }

    pub fn wake_connections(&self) {
        self.wake_connections_with(|| {});
    }

    fn wake_connections_with(&self, rest: fn()) {
        self.sweep_with(rest, |admission, slice| {
            admission.registry.connections.ids(slice).into_iter().for_each(|id| admission.wake(id))
        });
    }

    // Changes of policy.

    /// Puts another policy in force, through a canary if it asks for one. A canary that was under way ends.
    pub fn reload(&self, policy: Policy, now: Moment) -> Reloaded {
        let (stable, on_trial) = self.versions();
        if on_trial.is_some_and(|version| *version.policy() == policy) {
            return Reloaded::Canary;
        }
        let Some(percent) =
            policy.canary.connections.filter(|_| !policy.treats_clients_like(stable.policy()))
        else {
            self.set_policy(policy, now);
            return Reloaded::Applied;
        };
        let version = PolicyVersion::new(policy).into();
        let _outlives_the_lock = self.versions();
        self.lock().rollout.start_canary(version, percent, now);
        self.sweep(|admission, slice| {
            let Admission { rollout, registry, .. } = &mut **admission;
            // In the order of their ids, all control connections could fall on one side.
            let mut ids = registry.connections.ids(slice);
            registry.rng.shuffle(&mut ids);
            ids.into_iter().for_each(|id| registry.connections[id].in_canary = rollout.draw_canary());
        });
        self.apply_policy(now);
        Reloaded::Canary
    }

    /// Puts a policy in force for every connection, with no trial. A canary that was under way ends.
    pub fn set_policy(&self, policy: Policy, now: Moment) {
        let version = PolicyVersion::new(policy).into();
        let _outlives_the_lock = self.versions();
        self.lock().rollout.set_stable(version);
        self.apply_policy(now);
    }

    /// Ends the canary, if it refuses too much or has lasted its time.
    pub fn review_canary(&self, now: Moment) -> Option<CanaryEnd> {
        let _outlives_the_lock = self.versions();
        let end = self.lock().rollout.review_canary(now)?;
        self.apply_policy(now);
        Some(end)
    }

    /// The stable policy, and the one on trial. Whoever replaces one holds these, so that it is not freed under the lock.
    fn versions(&self) -> (Arc<PolicyVersion>, Option<Arc<PolicyVersion>>) {
        let admission = self.lock();
        (Arc::clone(admission.rollout.stable()), admission.rollout.on_trial().cloned())
    }

    /// Brings all limits into line with the roll-out. Each connection is then woken, finds that it is stale, and
    /// rejoins in its own task.
    fn apply_policy(&self, now: Moment) {
        {
            let Admission { rollout, registry, waiters, .. } = &mut *self.lock();
            registry.set_policy(Arc::clone(rollout.stable()), now);
            waiters.queues.update(rollout.stable().policy());
        }
        self.sweep(|admission, slice| {
            let Admission { rollout, registry, .. } = &mut **admission;
            registry.update_tenants(rollout.on_trial(), slice, now);
        });
        self.sweep(|admission, slice| admission.registry.add_permanent_tenants(slice));
        self.lock().update_rules();
        self.sweep(|admission, slice| {
            admission.registry.update_nodes_and_routes(slice, now);
            admission.serve_after_update(slice, now);
        });
        self.lock().rollout.publish();
        self.wake_connections_with(self.rest);
    }

    /// `rule` is what `limit` says.
    pub fn add_temporary(&self, limit: TemporaryLimit, rule: Rule, now: Moment) -> Result<(), TooManyLimits> {
        self.lock().rollout.add_temporary(limit, rule, now)?;
        self.apply_rules(now);
        Ok(())
    }

    pub fn remove_temporary(&self, id: RuleId, now: Moment) -> Option<TemporaryLimit> {
        let removed = self.lock().rollout.remove_temporary(id)?;
        self.apply_rules(now);
        Some(removed)
    }

    pub fn expire_temporaries(&self, now: Moment) -> Vec<TemporaryLimit> {
        let expired = self.lock().rollout.expire_temporaries(now);
        if !expired.is_empty() {
            self.apply_rules(now);
        }
        expired
    }

    /// No connection is woken: each finds that it is stale before it reads its next request.
    fn apply_rules(&self, now: Moment) {
        self.lock().update_rules();
        self.sweep(|admission, slice| admission.serve_after_update(slice, now));
        self.lock().rollout.publish();
    }

    // Upkeep and reports.

    /// Moves on the breakers that no request asks, and forgets what has long been idle.
    pub fn tidy(&self, now: Moment) {
        self.sweep(|admission, slice| admission.registry.tidy(slice, now));
        let mut admission = self.lock();
        admission.keyed.forget_retired();
        admission.waiters.trim();
    }

    /// In the order of their names.
    pub fn tenant_reports(&self) -> Vec<TenantReport> {
        let mut reports = self.gather(|admission, slice| reports::tenants(&admission.registry, slice));
        reports.sort_by(|one, other| one.name.cmp(&other.name));
        // A tenant that is forgotten during the sweep can be met again as its twin.
        reports.dedup_by(|one, other| one.name == other.name);
        reports
    }

    pub fn node_reports(&self) -> Vec<NodeReport> {
        let mut reports = self.gather(|admission, slice| reports::nodes(&admission.registry, slice));
        for (name, state) in
            self.gather(|admission, slice| reports::statement_breakers(&admission.registry, slice))
        {
            let report = reports.iter_mut().find(|report| report.name == name);
            report.into_iter().for_each(|report| report.breaker = report.breaker.max(state));
        }
        reports
    }

    pub fn runaways(&self) -> Vec<Runaway> {
        self.gather(|admission, slice| reports::runaways(&admission.registry, slice))
    }

    pub fn take_activity(&self) -> Activity {
        let mut activity = Activity::default();
        self.sweep(|admission, slice| reports::take_activity(&mut admission.registry, slice, &mut activity));
        activity
    }

    /// The reports to a fleet's store that are due. With `leaving`, every lease gives its share back.
    pub fn take_reports(&self, store_is_down: bool, leaving: bool, now: Moment) -> Vec<Outgoing> {
        let mut rng = self.lock().registry.rng.fork();
        self.gather(|Admission { registry, keyed, .. }, slice| {
            let mut reports = Vec::new();
            leases::visit(registry, keyed, slice, |holder, lease, tenant, name| {
                let is_retry = lease.is_failing();
                if let Some((report, used)) = lease.take_report(store_is_down, leaving, &mut rng, now) {
                    reports.push(Outgoing {
                        holder,
                        name: name(),
                        report,
                        tenant: tenant.cloned(),
                        used,
                        is_retry,
                    });
                }
            });
            reports
        })
    }

    pub fn lease_reports(&self) -> Vec<LeaseReport> {
        self.gather(|Admission { registry, keyed, .. }, slice| {
            let mut reports = Vec::new();
            leases::visit(registry, keyed, slice, |_, lease, _, name| reports.extend(lease.describe(name)));
            reports
        })
    }
}
