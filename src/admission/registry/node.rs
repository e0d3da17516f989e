//! One node: how many requests it may have in flight, and who is using it.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use super::{flow::Flow, limits::FlowQueue};
use crate::{
    admission::{permit::Permit, stats::NodeStats},
    control::{Capacity, Controller, CostModel, Flight, Profile, Sample, Usage, Wait},
    limit::{Breaker, BreakerState, Charge, Price},
    moment::Moment,
    policy::{Exceeded, KeyId, Limit, Policy, Priority, Request, Setting},
};

/// How long after its last request a sender still counts as using the node.
const ACTIVE_FOR: Duration = Duration::from_secs(60);

/// How long after its last result a tenant still counts as served well.
const SERVED_FOR: Duration = Duration::from_secs(1);

/// How many requests may be in flight past a full window, if that is more than a quarter of it.
const PAST_WINDOW: u32 = 16;

/// A flow is *sparse* while the others have this many times as much waiting, on average. It is not what fills the node.
const SPARSE: u64 = 8;

/// After a recovery the requests in flight may grow from the first number to the second, by equal factors.
const RECOVERY_FROM: f64 = 4.0;
const RECOVERY_TO: f64 = 4096.0;
const RECOVERY_STEPS: u32 = 50;

/// A tenant's serial, a priority and a customer. Two that differ may need protecting from each other.
type Sender = (u64, Priority, Option<KeyId>);

/// Tells when something other than the latest was last seen.
#[derive(Debug)]
struct Latest<T> {
    latest: Option<(T, Moment)>,
    other: Option<Moment>,
}

impl<T: PartialEq + Copy> Latest<T> {
    const NONE: Self = Self { latest: None, other: None };

    fn record(&mut self, seen: T, now: Moment) {
        if let Some((_, at)) = self.latest.replace((seen, now)).filter(|(before, _)| *before != seen) {
            self.other = Some(at);
        }
    }
}

#[derive(Debug)]
pub(in crate::admission) struct Node {
    pub name: Arc<str>,
    pub(super) routes: usize,
    pub(super) last_left: Moment,
    pub waiting: FlowQueue,
    /// Requests in flight, and heads of flows that have passed the window while they wait for a global limit.
    in_window: u32,
    /// Those of them that were let past a full window.
    past_window: u32,
    in_flight: u64,
    pub queued: u64,
    requests: u64,
    pub stats: NodeStats,
    pub controller: Box<dyn Controller>,
    pub costs: CostModel,
    pub measured_capacity: Capacity,
    stated_capacity: Option<NonZeroU32>,
    pub breaker: Breaker,
    recovered: Option<Moment>,
    recovery: Duration,
    allowed_delay: Duration,
    senders: Latest<Sender>,
    /// The serials of tenants that get results and no failures.
    served: Latest<u64>,
    /// The last tenant that others' load has made miss its `target_p99`.
    pub protected: Option<Arc<str>>,
}

fn flight(total: Charge) -> Flight {
    Flight { requests: total.requests, size: total.size, baselines: total.baseline }
}

impl Node {
    pub(crate) fn new(name: Arc<str>, policy: &Policy, profile: Profile) -> Self {
        Self {
            name,
            routes: 0,
            last_left: Moment::START,
            waiting: FlowQueue::default(),
            in_window: 0,
            past_window: 0,
            in_flight: 0,
            queued: 0,
            requests: 0,
            stats: NodeStats::default(),
            controller: profile.controller(policy.enforced_adaptive()),
            costs: CostModel::new(policy.adaptive.allowed_delay, profile),
            measured_capacity: Capacity::default(),
            stated_capacity: policy.adaptive.node_capacity,
            breaker: Breaker::new(policy.enforced_breaker()),
            recovered: None,
            allowed_delay: policy.adaptive.allowed_delay,
            recovery: policy.breaker.ramp_up,
            senders: Latest::NONE,
            served: Latest::NONE,
            protected: None,
        }
    }

    /// A window whose settings have changed starts small again.
    pub(crate) fn update(&mut self, policy: &Policy, now: Moment) {
        self.controller.update(policy.enforced_adaptive());
        self.costs.update(policy.adaptive.allowed_delay);
        self.stated_capacity = policy.adaptive.node_capacity;
        self.breaker.update(policy.enforced_breaker(), now);
        self.allowed_delay = policy.adaptive.allowed_delay;
        self.recovery = policy.breaker.ramp_up;
        self.recovered = self.recovered.filter(|_| policy.enforced_breaker().enabled);
    }

    #[inline]
    pub(crate) fn charge(&mut self, serial: u64, request: &Request) -> Charge {
        let estimate = self.costs.estimate(serial, request.shape, request.statements);
        let each = Charge {
            requests: 1,
            tokens: request.statements,
            bytes: estimate.answer_bytes,
            cost: estimate.cost,
            size: self.controller.size_of(&estimate),
            baseline: estimate.baseline.unwrap_or(0),
        };
        let all = each.times(request.count);
        Charge { bytes: all.bytes + request.bytes, ..all }
    }

    /// What a request takes of a `max_share`.
    pub(crate) fn price(&mut self, serial: u64, request: &Request) -> Price {
        let known = self.costs.known_node_time((serial, request.shape.0));
        Price {
            cost: known
                .unwrap_or_else(|| self.costs.estimate(serial, request.shape, request.statements).cost),
            is_known: known.is_some(),
            capacity: self.capacity(),
            probe_depth: self.measured_capacity.probe_depth(),
        }
    }

    /// The seconds of node time that it can give in a second.
    pub(crate) fn capacity(&self) -> f64 {
        self.stated_capacity.map_or(self.measured_capacity.get(), |stated| stated.get().into())
    }

    /// A request has met a keyed limit. True if that has begun a probe of the capacity, which lets more go.
    pub(crate) fn on_exceeded(&mut self, exceeded: Exceeded, price: Price, now: Moment) -> bool {
        matches!(exceeded.limit, Limit::Share(_))
            && price.is_known
            && self.stated_capacity.is_none()
            && self.measured_capacity.on_limited(Duration::from_nanos(price.cost), now)
    }

    pub(crate) fn in_window(&self) -> u32 {
        self.in_window
    }

    pub(crate) fn in_flight(&self) -> u64 {
        self.in_flight
    }

    /// Whether most of what is in flight is other than these.
    pub(crate) fn is_filled_by_others(&self, own: u32) -> bool {
        u64::from(own) * 2 < self.in_flight
    }

    /// How many it has been sent in all.
    pub(crate) fn requests(&self) -> u64 {
        self.requests
    }

    pub(crate) fn allowed_delay(&self) -> Duration {
        self.allowed_delay
    }

    #[inline]
    fn is_sparse(&self, flow: &Flow) -> bool {
        flow.queued * SPARSE * (self.waiting.len() as u64).max(1) <= self.queued
    }

    #[inline]
    pub(crate) fn enter_window(&mut self, flow: &Flow, total: Charge, now: Moment) {
        self.in_window += total.requests;
        self.controller.on_sent(now, flight(total), if self.is_sparse(flow) { 0 } else { self.queued });
    }

    /// `total` must be the charge with which they entered.
    #[inline]
    pub(crate) fn leave_window(&mut self, total: Charge, sent: Moment) {
        self.in_window -= total.requests;
        self.controller.on_ended(sent, flight(total));
    }

    /// Requests in the window have passed the global limits too.
    pub(crate) fn on_sent(&mut self, count: u32) {
        self.in_flight += u64::from(count);
        self.requests += u64::from(count);
    }

    pub(crate) fn on_ended(&mut self, permit: &Permit) {
        self.leave_window(permit.charge, permit.sent);
        self.in_flight -= u64::from(permit.count());
        self.past_window -= if permit.past_window { permit.count() } else { 0 };
    }

    pub(crate) fn on_dial(&mut self, connected: bool, now: Moment) {
        if !connected {
            self.last_left = now;
        }
        if connected && self.breaker.state() != BreakerState::Closed {
            self.breaker.change(BreakerState::Closed, now);
            self.recover(now);
        } else {
            self.breaker.record(!connected, now, now);
        }
    }

    pub(crate) fn on_offered(&mut self, sender: Sender, now: Moment) {
        self.senders.record(sender, now);
    }

    pub(crate) fn on_served(&mut self, serial: u64, now: Moment) {
        self.served.record(serial, now);
    }

    pub(crate) fn has_served_since(&self, time: Moment) -> bool {
        self.served.latest.is_some_and(|(_, at)| at > time)
    }

    pub(crate) fn serves_others_than(&self, serial: u64, now: Moment) -> bool {
        let latest = self.served.latest.filter(|(served, _)| *served != serial).map(|(_, at)| at);
        latest.or(self.served.other).is_some_and(|at| now - at < SERVED_FOR)
    }

    pub(crate) fn on_answer(&mut self, sample: &Sample, epoch: Duration, now: Moment) {
        let is_shared = self.senders.other.is_some_and(|at| now - at < ACTIVE_FOR);
        let usage =
            Usage { in_flight: self.in_window, is_shared, is_holding_back: !self.waiting.is_empty(), epoch };
        self.controller.on_answer(now, sample, &usage);
    }

    pub(crate) fn recover(&mut self, now: Moment) {
        self.recovered = Some(now);
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "at most RECOVERY_TO")]
    fn check_recovery(&mut self, now: Moment) -> Result<(), Exceeded> {
        self.recovered.take_if(|since| now - *since >= self.recovery);
        let Some(since) = self.recovered else { return Ok(()) };
        let progress = (now - since).div_duration_f64(self.recovery);
        let allowed = (RECOVERY_FROM * (RECOVERY_TO / RECOVERY_FROM).powf(progress)) as u32;
        if self.in_window < allowed {
            return Ok(());
        }
        let retry_after = Some((self.recovery / RECOVERY_STEPS).max(Duration::from_millis(1)));
        Err(Exceeded { limit: Limit::Recovery, setting: Setting::Count(allowed.into()), retry_after })
    }

    /// Whether so many may pass the window at once.
    #[inline]
    pub(crate) fn has_room(&self, total: Charge, now: Moment) -> bool {
        self.recovered.is_none()
            && self.waiting.is_empty()
            && self.controller.has_room(now, self.in_window, flight(total))
    }

    /// How many requests like this one may pass the window as one.
    pub(crate) fn largest_bundle(&self, each: Charge) -> u32 {
        if self.recovered.is_some() { 1 } else { self.controller.largest_bundle(each.size) }
    }

    /// Whether the first flow that waits may pass the window.
    pub(crate) fn check_window(&mut self, now: Moment) -> Result<(), Exceeded> {
        self.check_recovery(now)?;
        self.controller.check(now, self.in_window, self.queued).map_err(|Wait { window, retry_after }| {
            Exceeded { limit: Limit::NodeWindow, setting: Setting::Count(window), retry_after }
        })
    }

    /// What a flow that has just come to the window waits for. Only the usual load of a sparse one passes those that wait.
    pub(crate) fn holds_back(&mut self, flow: &Flow, now: Moment) -> Option<Exceeded> {
        if self.is_sparse(flow) && self.controller.is_usual(now, self.queued) {
            return self.check_recovery(now).err();
        }
        self.check_window(now).err().or(self.waiting.cause())
    }

    /// Whether one more request may be let past a full window.
    pub(crate) fn has_room_past_window(&mut self, now: Moment) -> bool {
        self.past_window < PAST_WINDOW.max(self.in_window / 4) && self.check_recovery(now).is_ok()
    }

    pub(crate) fn on_past_window(&mut self, count: u32) {
        self.past_window += count;
    }
}
