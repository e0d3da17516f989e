//! Floods that come and go, replicas, and latency that jumps. Each is compared with a run that has no limiter.

use cql_throttle::control::Profile;
use testkit::virtual_node::{Fault, MS, Statement};

use super::{
    controls::Rule,
    record::{MEASURED, Record},
    scenarios::{Figure, Setup, at_least, at_most},
    world::{Load, Plan, Source},
};

impl Setup {
    /// All of it is measured. One proxy is a shared one, and more are sidecars.
    fn short_plan(self, sources: Vec<Source>) -> Plan {
        let profile = if self.proxies == 1 { Profile::SHARED } else { Profile::SIDECAR };
        Plan { profile, seconds: MEASURED, pauses: false, max_wait: "10s", ..self.plan(sources) }
    }

    fn ours_and_direct(self, plan: &Plan) -> [Record; 2] {
        [self.run(plan), plan.run(Some(Rule::Unlimited), self.seed)]
    }

    /// A quiet tenant has the first proxy, and the floods have the others, if there are others.
    fn beside(self, floods: impl IntoIterator<Item = Source>) -> Plan {
        let quiet = Source { proxies: Some(0..1), ..self.source(Load::Open(0.005)) };
        let proxies = Some(1.min(self.proxies - 1)..self.proxies);
        let floods = floods.into_iter().map(|flood| Source { tenant: 1, proxies: proxies.clone(), ..flood });
        self.short_plan([quiet].into_iter().chain(floods).collect())
    }

    fn isolation(self, plan: &Plan, times: f64, percent: f64) -> Vec<Figure> {
        let [[quiet, flood], [direct_quiet, direct_flood]] =
            self.ours_and_direct(plan).map(|record| record.tenants);
        let kept = if let Load::Burst(_) = plan.sources[1].load {
            direct_flood.mean() / flood.mean()
        } else {
            flood.total() / direct_flood.total()
        };
        vec![
            at_least("quiet p99, times lower", direct_quiet.p99() / quiet.p99(), times),
            at_least("the flood keeps, %", 100.0 * kept, percent),
            at_most("quiet refused, %", quiet.refused()[0], 0.0),
        ]
    }

    /// Of all floods together, for each flooding proxy.
    fn each(self, count: usize) -> usize {
        (count * self.servers / 16).div_ceil((self.proxies - 1).max(1))
    }

    pub fn on_and_off(self) -> Vec<Figure> {
        let flood = |from| Source { seconds: from..from + 2, ..self.source(Load::Closed(self.each(16_384))) };
        self.isolation(&self.beside((1..MEASURED - 3).step_by(4).map(flood)), 15.0, 90.0)
    }

    /// A burst keeps as much of its speed as its mean latency does.
    pub fn bursts(
        self,
        statement: Statement,
        count: usize,
        every: usize,
        (times, percent): (f64, f64),
    ) -> Vec<Figure> {
        let burst = |from| Source {
            statement,
            seconds: from..from + 1,
            ..self.source(Load::Burst(self.each(count)))
        };
        self.isolation(&self.beside((1..MEASURED - 3).step_by(every).map(burst)), times, percent)
    }

    fn on_a_ring(plan: Plan) -> Plan {
        Plan { is_ring: true, profile: Profile::SHARED, ..plan }
    }

    /// From that second on, a flood goes through each of three `colocated` proxies. It is alone at two, and the third also
    /// has a tenant with the `quiet` part of a node's capacity.
    fn flooded_ring(self, quiet: f64, from: u64) -> Plan {
        let ring = Self { proxies: 3, ..self };
        let mut plan =
            Self::on_a_ring(ring.beside([Source {
                seconds: from..MEASURED,
                ..ring.source(Load::Closed(256 * self.servers))
            }]));
        plan.sources[0].load = Load::Open(quiet);
        plan.sources[1].proxies = Some(0..3);
        plan
    }

    pub fn ring_floods(self, quiet: f64) -> Vec<Figure> {
        self.isolation(&self.flooded_ring(quiet, 1), 3.0, 90.0)
    }

    /// The floods begin with the proxies. All statements take about 2 ms, as they do on a ring that is short of CPU.
    pub fn ring_floods_on_new_proxies(self) -> Vec<Figure> {
        let mut plan = self.flooded_ring(0.07, 0);
        plan.sources.iter_mut().for_each(|source| source.statement = Statement::Slice);
        self.isolation(&plan, 10.0, 90.0)
    }

    /// Scans go through one coordinator, and the quiet tenant through another.
    pub fn ring_scans(self) -> Vec<Figure> {
        let ring = Self { proxies: 3, ..self };
        let scans = ring.source(Load::Closed(10 * self.servers));
        let mut plan = Self::on_a_ring(ring.beside([Source {
            statement: Statement::Heavy,
            seconds: 1..MEASURED,
            ..scans
        }]));
        plan.sources[1].proxies = Some(1..2);
        ring.isolation(&plan, 10.0, 85.0)
    }

    /// Measured from a second after the jump, which is by 60 ms on a node that is far from full.
    pub fn latency_jumps(self, percent: u8) -> Vec<Figure> {
        let run = |load| {
            let fault = Some((Fault::SlowReplica { percent, delay: 60 * MS }, 2..MEASURED + 3));
            let plan = Plan { seconds: MEASURED + 3, fault, ..self.short_plan(vec![self.source(load)]) };
            self.ours_and_direct(&plan).map(|Record { tenants: [tenant, _], .. }| tenant)
        };
        let ([steady, direct], [closed, closed_direct]) =
            (run(Load::Open(0.05)), run(Load::Closed(self.servers.div_ceil(self.proxies))));
        vec![
            at_most("steady p99, over no limiter's", steady.p99() / direct.p99(), 1.3),
            at_least("a closed loop keeps, %", 100.0 * closed.total() / closed_direct.total(), 95.0),
        ]
    }

    /// Two sidecars flood, one with statements that cost 40 times the other's.
    pub fn sidecars_share_time(self) -> Vec<Figure> {
        let pair = Self { proxies: 2, ..self };
        let flood = |tenant: usize| Source {
            tenant,
            proxies: Some(tenant..tenant + 1),
            statement: [Statement::Steady, Statement::Heavy][tenant],
            ..pair.source(Load::Closed(4 * self.servers))
        };
        let record = pair.run(&Plan { seconds: 60, ..pair.short_plan(vec![flood(0), flood(1)]) });
        let [quick, slow] = record.tenants.each_ref().map(|tenant| tenant.total());
        vec![at_least("the smaller share of the work, %", 100.0 * quick.min(slow) / (quick + slow), 40.0)]
    }
}
