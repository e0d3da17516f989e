//! One proxy's share of a quota that a fleet shares: a local bucket whose rate the store's grants set.
//!
//! The store keeps a [`Pool`](super::pool::Pool) for each quota. Each proxy holds a lease on a share, decides alone,
//! and sends a [`Report`] that is answered by a [`Grant`].

use std::{mem, time::Duration};

use super::pool::{Grant, Report, capacity};
use crate::{
    moment::Moment,
    policy::{Exceeded, Limit, OnFailure, Quota, Rate, Scope, Setting},
};

/// How often [`Lease::take_report`] is to be called.
pub const REPORT_PERIOD: Duration = Duration::from_millis(100);

/// Demand is averaged over this many seconds.
const DEMAND_SPAN: f64 = 0.25;

/// The fleet repays a debt over this many seconds.
const REPAY_OVER: f64 = 0.5;

/// The local bucket holds so many seconds of its rate, and at least so many tokens.
struct Burst {
    seconds: f64,
    least: f64,
}

const TIGHT: Burst = Burst { seconds: 0.1, least: 2.0 };
/// For when the fleet is well within its quota, so that a burst in one proxy is not refused.
const ROOMY: Burst = Burst { seconds: 0.2, least: 6.0 };

/// How long the store may be silent before `on_failure` takes over.
const PATIENCE: Duration = Duration::from_secs(1);

/// How often it reports while the fleet wants under half of the quota.
const SLOW_PERIOD: Duration = Duration::from_secs(1);

/// It gives its share back after this long with no request.
const IDLE_AFTER: Duration = Duration::from_secs(3);

/// In tokens. It bounds what a limit that is only observed can run up.
const MAX_DEBT: f64 = 65_536.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Link {
    /// The store has no seat for it.
    Idle,
    Due(Moment),
    Asked,
}

/// One lease, for the metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct LeaseReport {
    pub name: String,
    pub quota: Rate,
    pub admitted: u64,
    pub share: f64,
    pub is_failing: bool,
}

#[derive(Debug)]
pub struct Lease {
    /// `None` if it only counts use and finds its share.
    quota: Option<Quota>,
    grant: Option<Grant>,
    /// Tokens a second, and how many it holds at most.
    rate: f64,
    burst: f64,
    tokens: f64,
    filled: Moment,
    link: Link,
    unanswered_since: Option<Moment>,
    is_failing: bool,
    seat: u64,
    sequence: u64,
    /// Since the last look: requests that came, and whether any met an empty bucket.
    wanted: u64,
    starved: bool,
    /// Requests sent in all, as of the last look, and as of the last report.
    admitted: u64,
    looked: (Moment, u64),
    reported: u64,
    reported_at: Moment,
    /// Whether the next report may wait for [`SLOW_PERIOD`].
    is_slow: bool,
    demand: f64,
    last_wanted: Moment,
}

impl Lease {
    pub fn new(quota: Option<Quota>) -> Self {
        let mut lease = Self {
            quota,
            grant: None,
            rate: 0.0,
            burst: 0.0,
            tokens: 0.0,
            filled: Moment::START,
            link: Link::Idle,
            unanswered_since: None,
            is_failing: false,
            seat: 0,
            sequence: 0,
            wanted: 0,
            starved: false,
            admitted: 0,
            looked: (Moment::START, 0),
            reported: 0,
            reported_at: Moment::START,
            is_slow: false,
            demand: 0.0,
            last_wanted: Moment::START,
        };
        lease.tune(Moment::START);
        lease.tokens = lease.burst;
        lease
    }

    pub fn set_quota(&mut self, quota: Option<Quota>, now: Moment) {
        let had_none = mem::replace(&mut self.quota, quota).is_none();
        self.tune(now);
        if had_none {
            self.tokens = self.burst;
        }
    }

    pub fn is_idle(&self) -> bool {
        self.link == Link::Idle && self.wanted == 0 && self.admitted <= self.reported
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// How much of its tenant's weight is this proxy's.
    pub fn weight_share(&self) -> f64 {
        self.grant.map_or(1.0, |grant| grant.share.max(1e-6))
    }

    fn share(&self, quota: Quota) -> f64 {
        self.grant.map_or(1.0 / f64::from(quota.terms.expected_proxies.get()), |grant| grant.share)
    }

    /// Sets the local bucket by the last grant.
    fn tune(&mut self, now: Moment) {
        self.fill(now);
        let Some(quota) = self.quota else { return };
        let whole = quota.rate.per_second();
        let level = self.grant.filter(|_| !self.is_failing).map(|grant| grant.level / capacity(whole));
        // A full bucket adds a fifth, which makes up for the shares that others leave unused.
        let pace = (1.0 + level.unwrap_or(0.0) * 0.1 / REPAY_OVER).max(0.0);
        let Burst { seconds, least } = if level.is_some_and(|level| level > 0.5) { ROOMY } else { TIGHT };
        self.rate = whole * self.share(quota) * pace;
        self.burst = (self.rate * seconds).max(least.min(capacity(whole)));
        self.tokens = self.tokens.min(self.burst);
    }

    fn fill(&mut self, now: Moment) {
        self.tokens = (self.tokens + self.rate * (now - self.filled).as_secs_f64()).min(self.burst);
        self.filled = self.filled.max(now);
    }

    pub fn record_demand(&mut self, count: u32) {
        self.wanted += u64::from(count);
    }

    /// Its share can change with each grant, so nobody is told to wait longer than until the next.
    pub fn check(&mut self, scope: Scope, count: u32, now: Moment) -> Result<(), Exceeded> {
        let Some(quota) = self.quota else { return Ok(()) };
        let exceeded = |setting, wait| {
            Err(Exceeded { limit: Limit::FleetRate(scope), setting, retry_after: Some(wait) })
        };
        match quota.terms.on_failure {
            OnFailure::Open if self.is_failing => return Ok(()),
            OnFailure::Closed if self.is_failing => {
                return exceeded(Setting::Words("closed while the store is unreachable"), REPORT_PERIOD);
            }
            _ => self.fill(now),
        }
        let missing = f64::from(count).min(self.burst) - self.tokens;
        if missing <= 0.0 {
            return Ok(());
        }
        self.starved = true;
        let wait = Duration::try_from_secs_f64(missing / self.rate).unwrap_or(REPORT_PERIOD);
        exceeded(Setting::Rate(quota.rate), wait.clamp(Duration::from_micros(1), REPORT_PERIOD))
    }

    /// Whether so many would pass one by one.
    pub fn holds(&mut self, count: u32, now: Moment) -> bool {
        self.fill(now);
        self.quota.is_none() || (!self.is_failing && self.tokens >= f64::from(count))
    }

    pub fn take(&mut self, count: u32) {
        self.admitted += u64::from(count);
        if self.quota.is_some_and(|quota| !(self.is_failing && quota.terms.on_failure == OnFailure::Open)) {
            self.tokens = (self.tokens - f64::from(count)).max(-MAX_DEBT);
        }
    }

    /// A reload can give a limiter its lease after a request was charged, so more may come back than was taken.
    pub fn give_back(&mut self, count: u32) {
        let taken = self.admitted.min(count.into());
        self.admitted -= taken;
        self.tokens += taken as f64;
    }

    /// Clients that wait for their answers ask for no more than they get, so a starved lease claims double.
    fn follow_demand(&mut self, now: Moment) -> bool {
        let (at, admitted) = mem::replace(&mut self.looked, (now, self.admitted));
        let (starved, came) = (mem::take(&mut self.starved), mem::take(&mut self.wanted));
        let wanted = if starved { came.max(2 * self.admitted.saturating_sub(admitted)).max(1) } else { came };
        let seconds = (now - at)
            .clamp(REPORT_PERIOD / 2, if self.link == Link::Idle { REPORT_PERIOD } else { SLOW_PERIOD })
            .as_secs_f64();
        self.demand += (wanted as f64 / seconds - self.demand) * (1.0 - (-seconds / DEMAND_SPAN).exp());
        if wanted > 0 {
            self.last_wanted = now;
        }
        starved
    }

    fn set_failing(&mut self, is_failing: bool, now: Moment) {
        if mem::replace(&mut self.is_failing, is_failing) != is_failing {
            self.tune(now);
        }
    }

    /// The report, if one is due, and the requests that have been sent since the last.
    pub fn take_report(
        &mut self,
        store_is_down: bool,
        leaving: bool,
        rng: &mut fastrand::Rng,
        now: Moment,
    ) -> Option<(Report, u64)> {
        if self.is_idle() {
            self.set_failing(store_is_down, now);
            return None;
        }
        let earlier = self.looked.1.saturating_sub(self.reported);
        let starved = self.follow_demand(now);
        if self.unanswered_since.is_some_and(|since| now - since >= PATIENCE) {
            self.set_failing(true, now);
        }
        self.fill(now);
        // If a surge had to empty every proxy's bucket before the store heard of it, the fleet would overshoot.
        let is_surging = starved || self.tokens < self.burst / 2.0;
        let is_due = match self.link {
            Link::Idle => true,
            Link::Due(at) => now >= at || (is_surging && self.unanswered_since.is_none()),
            Link::Asked => false,
        };
        if !(is_due || leaving) {
            return None;
        }
        if self.seat == 0 {
            self.seat = rng.u64(1..);
        }
        let used = self.admitted.saturating_sub(self.reported);
        let charged = self.charge(used, earlier, now);
        self.link = Link::Asked;
        self.sequence += 1;
        self.reported += used;
        self.unanswered_since.get_or_insert(now);
        let holds = self.quota.map(|quota| quota.terms).filter(|terms| terms.on_failure == OnFailure::Hold);
        let report = Report {
            seat: self.seat,
            sequence: self.sequence,
            host: 0,
            quota: self.quota.map_or(0.0, |quota| quota.rate.per_second()),
            admitted: charged,
            demand: self.demand,
            next_in: self.period().as_secs_f64(),
            reserve_for: holds.map_or(0.0, |terms| terms.reserve_for.as_secs_f64()),
            holds: self.grant.map_or(0.0, |grant| grant.share),
            leaving: leaving || now - self.last_wanted >= IDLE_AFTER,
        };
        Some((report, used))
    }

    /// As much of `used` as the fleet's bucket is to pay for. `earlier` of them are from before the last look.
    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "positive; the cast saturates"
    )]
    fn charge(&mut self, used: u64, earlier: u64, now: Moment) -> u64 {
        let unreported_for = (now - mem::replace(&mut self.reported_at, now)).saturating_sub(REPORT_PERIOD);
        match self.quota {
            // Charging for what was used while the store was away would make its return stop everyone.
            _ if self.is_failing => 0,
            // Between slow reports the bucket is full, and spills the tokens that this share has used.
            Some(quota) if self.is_slow => {
                let spilled = quota.rate.per_second() * self.share(quota) * unreported_for.as_secs_f64();
                used.saturating_sub(earlier.min(spilled as u64))
            }
            _ => used,
        }
    }

    fn period(&self) -> Duration {
        let is_slack =
            |quota: Quota| self.grant.is_some_and(|grant| grant.demand < quota.rate.per_second() / 2.0);
        if self.quota.is_none_or(is_slack) { SLOW_PERIOD } else { REPORT_PERIOD }
    }

    pub fn on_grant(&mut self, report: &Report, grant: Option<Grant>, now: Moment) {
        if (report.seat, report.sequence) != (self.seat, self.sequence) {
            return;
        }
        let next_in = match grant {
            Some(_) => self.period().min(Duration::from_secs_f64(report.next_in)) - REPORT_PERIOD,
            // Each lease has a pause of its own, so that they do not all come back at once.
            None => Duration::from_millis(200 + self.seat % 600),
        };
        self.is_slow = grant.is_some() && !report.leaving && !next_in.is_zero();
        let holds = self.quota.is_some_and(|quota| quota.terms.on_failure == OnFailure::Hold);
        // Under `hold` a share is given up only to a store that answers, since no other could be had meanwhile.
        let keeps_share = grant.is_none() && self.grant.is_some() && holds;
        let has_left = report.leaving && !keeps_share;
        self.link = if has_left { Link::Idle } else { Link::Due(now + next_in) };
        if grant.is_some() || has_left {
            self.grant = grant.filter(|_| !has_left);
            self.unanswered_since = None;
            self.is_failing &= grant.is_none();
            self.tune(now);
        }
    }

    pub fn describe(&self, name: &dyn Fn() -> String) -> Option<LeaseReport> {
        let (quota, Self { reported, is_failing, .. }) = (self.quota?, self);
        Some(LeaseReport {
            name: name(),
            quota: quota.rate,
            admitted: *reported,
            share: self.share(quota),
            is_failing: *is_failing,
        })
    }
}
