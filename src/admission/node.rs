//! One node: how many requests it may have in flight, and who is using it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    Signal,
    breaker::Breaker,
    flow::Flow,
    line::{Line, Tag},
    meter::Charge,
    report::Samples,
};
use crate::{
    control::{Controller, CostModel, Flight, Profile, Sample, Usage, Wait},
    moment::Moment,
    policy::{Exceeded, KeyId, Limit, Policy, Priority, Request, Setting},
    statement::Digest,
};

/// How long after its last request a sender still counts as using the node.
const ACTIVE_FOR: Duration = Duration::from_secs(60);

/// How long after its last result a tenant still counts as served well.
const SERVED_FOR: Duration = Duration::from_secs(1);

/// How many requests may be in flight past a full window, if that is more than a quarter of it.
const PASSING: u32 = 16;

/// A flow is slight while it has fewer in flight than this, and they take less than the allowed delay in all.
const SLIGHT: u32 = 6;

/// After a recovery the requests in flight may grow from the first number to the second, by equal factors.
const RECOVERY: (f64, f64) = (4.0, 4096.0);
const RECOVERY_STEPS: u32 = 50;

/// A tenant's serial, a priority and a customer. Two that differ may need protecting from each other.
pub(super) type Sender = (u64, Priority, Option<KeyId>);

/// Tells when something other than the latest was last seen.
#[derive(Debug)]
struct Latest<T> {
    latest: Option<(T, Moment)>,
    other: Option<Moment>,
}

impl<T: PartialEq + Copy> Latest<T> {
    const NONE: Self = Self { latest: None, other: None };

    fn note(&mut self, seen: T, now: Moment) {
        if let Some((_, at)) = self.latest.replace((seen, now)).filter(|(before, _)| *before != seen) {
            self.other = Some(at);
        }
    }
}

#[derive(Debug)]
pub(super) struct Node {
    pub name: Arc<str>,
    pub routes: usize,
    pub last_left: Moment,
    pub line: Line,
    /// Requests in flight, and heads of flows that hold a seat while they wait for a global limit.
    flight: Flight,
    /// Those of them that were let past a full window.
    pub passing: u32,
    pub in_flight: u64,
    pub queued: u64,
    pub requests: u64,
    /// Of requests for it, since the last [`super::Activity`].
    pub fresh_refusals: u64,
    pub signals: BTreeMap<Signal, u64>,
    pub latencies: Samples,
    pub controller: Box<dyn Controller>,
    pub costs: CostModel,
    pub breaker: Breaker,
    recovered: Option<Moment>,
    recovery: Duration,
    allowed_delay: Duration,
    senders: Latest<Sender>,
    offered: u64,
    /// The serials of tenants that get results and no failures.
    served: Latest<u64>,
}

impl Node {
    pub fn new(name: Arc<str>, policy: &Policy, profile: Profile, rng: fastrand::Rng) -> Self {
        Self {
            name,
            routes: 0,
            last_left: Moment::START,
            line: Line::default(),
            flight: Flight::default(),
            passing: 0,
            in_flight: 0,
            queued: 0,
            requests: 0,
            fresh_refusals: 0,
            signals: BTreeMap::new(),
            latencies: Samples::default(),
            controller: profile.controller(policy.enforced_adaptive(), rng),
            costs: CostModel::new(policy.adaptive.allowed_delay, profile),
            breaker: Breaker::new(policy.enforced_breaker()),
            recovered: None,
            allowed_delay: policy.adaptive.allowed_delay,
            recovery: policy.breaker.ramp_up,
            senders: Latest::NONE,
            offered: 0,
            served: Latest::NONE,
        }
    }

    /// A window whose settings have changed starts open again.
    pub fn update(&mut self, policy: &Policy, now: Moment) {
        self.controller.update(policy.enforced_adaptive());
        self.costs.update(policy.adaptive.allowed_delay);
        self.breaker.update(policy.enforced_breaker(), now);
        (self.allowed_delay, self.recovery) = (policy.adaptive.allowed_delay, policy.breaker.ramp_up);
        self.recovered = self.recovered.filter(|_| policy.enforced_breaker().enabled);
    }

    pub fn charge(&mut self, serial: u64, request: &Request) -> Charge {
        self.charge_for(serial, request.shape, request.statements, request.bytes)
    }

    #[inline]
    pub fn charge_for(&mut self, serial: u64, shape: Digest, statements: u32, bytes: u64) -> Charge {
        let estimate = self.costs.estimate(serial, shape, statements);
        Charge {
            tokens: statements,
            bytes: bytes + estimate.answer_bytes,
            cost: estimate.cost,
            size: self.controller.size_of(&estimate),
        }
    }

    pub fn flight(&self) -> Flight {
        self.flight
    }

    pub fn take_seats(&mut self, count: u32, total: Charge, now: Moment) {
        let sent = Flight { requests: count, size: total.size };
        self.flight = self.flight.plus(sent);
        self.controller.on_sent(now, sent);
    }

    /// `charge` must be the one with which the seat was taken.
    pub fn free_seat(&mut self, charge: Charge) {
        self.flight = self.flight.minus(Flight::one(charge.size));
    }

    pub fn note_offered(&mut self, count: u64, sender: Sender, now: Moment) {
        self.offered += count;
        self.senders.note(sender, now);
    }

    pub fn note_served(&mut self, serial: u64, now: Moment) {
        self.served.note(serial, now);
    }

    pub fn has_served_since(&self, time: Moment) -> bool {
        self.served.latest.is_some_and(|(_, at)| at > time)
    }

    pub fn serves_others_than(&self, serial: u64, now: Moment) -> bool {
        let latest = self.served.latest.filter(|(served, _)| *served != serial).map(|(_, at)| at);
        latest.or(self.served.other).is_some_and(|at| now - at < SERVED_FOR)
    }

    pub fn observe(&mut self, sample: &Sample, epoch: Duration, now: Moment) {
        let shared = self.senders.other.is_some_and(|at| now - at < ACTIVE_FOR);
        let usage = Usage {
            flight: self.flight,
            shared,
            offered: self.offered,
            sent: self.requests,
            backlog: self.queued + self.in_flight,
            epoch,
        };
        self.controller.on_answer(now, sample, &usage);
    }

    pub fn recover(&mut self, now: Moment) {
        self.recovered = Some(now);
    }

    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "within RECOVERY")]
    fn check_recovery(&mut self, now: Moment) -> Result<(), Exceeded> {
        self.recovered.take_if(|since| now - *since >= self.recovery);
        let Some(since) = self.recovered else { return Ok(()) };
        let (first, last) = RECOVERY;
        let allowed = (first * (last / first).powf((now - since).div_duration_f64(self.recovery))) as u32;
        if self.flight.requests < allowed {
            return Ok(());
        }
        let retry_after = Some((self.recovery / RECOVERY_STEPS).max(Duration::from_millis(1)));
        Err(Exceeded { limit: Limit::Recovery, setting: Setting::Count(allowed.into()), retry_after })
    }

    /// Whether so many may have seats at once.
    #[inline]
    pub fn has_room(&self, count: u32, total: Charge, now: Moment) -> bool {
        self.recovered.is_none()
            && self.line.waits_for().is_none()
            && self.controller.has_room(now, self.flight.plus(Flight { requests: count, size: total.size }))
    }

    /// Whether the first in line may have a seat.
    pub fn check_seat(&mut self, now: Moment) -> Result<(), Exceeded> {
        self.check_recovery(now)?;
        self.controller.check(now, self.flight).map_err(|Wait { window, retry_after }| Exceeded {
            limit: Limit::NodeWindow,
            setting: Setting::Count(window),
            retry_after,
        })
    }

    /// Whether a request that is not yet in line may have a seat, which it may not ahead of those that are.
    pub fn check_in_turn(&mut self, now: Moment) -> Result<(), Exceeded> {
        self.check_seat(now)?;
        self.line.waits_for().map_or(Ok(()), Err)
    }

    /// Lets a request of a flow with nothing waiting past the line and a full window, if the flow is owed the
    /// next turn or has next to nothing in flight. So a quiet tenant does not wait for a flood's requests.
    pub fn let_pass(&mut self, flow: &Flow, finish: Tag, cost: u64, now: Moment) -> bool {
        let is_slight = flow.in_flight < SLIGHT
            && Duration::from_nanos(cost) * (flow.in_flight + 1) <= self.allowed_delay;
        let passes = (is_slight || self.line.owes(finish))
            && self.passing < PASSING.max(self.flight.requests / 4)
            && self.check_recovery(now).is_ok();
        self.passing += u32::from(passes);
        passes
    }
}
