//! Each scenario, and what must hold in it.

use std::ops::Range;

use cql_throttle::control::Profile;
use testkit::virtual_node::{Fault, MS, SECOND, Statement, Work};

use super::{
    controls::Rule,
    record::{FLOOR_MS, Record},
    world::{Load, Plan, Source},
};

pub struct Figure {
    pub what: &'static str,
    pub value: f64,
    pub allowed: (f64, f64),
}

pub fn at_most(what: &'static str, value: f64, high: f64) -> Figure {
    Figure { what, value, allowed: (f64::NEG_INFINITY, high) }
}

pub fn at_least(what: &'static str, value: f64, low: f64) -> Figure {
    Figure { what, value, allowed: (low, f64::INFINITY) }
}

/// Finding out that latency is ambient takes holding requests back, which is shown without a threshold.
fn not_starved(record: &Record) -> Vec<Figure> {
    let [whole, _, measured] = record.tenants[0].refused();
    vec![
        at_most("refused once settled, %", measured, 0.5),
        at_most("refused with the onset, %", whole, 100.0),
    ]
}

/// What one run of a scenario is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Setup {
    pub servers: usize,
    pub proxies: usize,
    /// `None` for our controller.
    pub rule: Option<Rule>,
    pub seed: u64,
    /// How long a closed loop waits after a refusal, in nanoseconds.
    pub back_off: u64,
}

pub const LONG: &str = "ten-minutes";

/// These choose their own proxies, whatever the size of the fleet.
pub const OF_ONE_SIZE: [&str; 14] = [
    "onset-scans",
    "onset-scans-sidecar",
    "ring-floods",
    "ring-floods-beside-load",
    "ring-floods-cold",
    "ring-scans",
    "sidecars-share-time",
    "unlike-costs",
    "uneven-costs",
    "only-scans",
    "colocated",
    "gateways",
    "whole-reads",
    "full-queues",
];

pub type Scenario = (&'static str, fn(Setup) -> Vec<Figure>);

pub const ALL: [Scenario; 42] = [
    ("half-load", |setup| setup.light(0.5)),
    ("80%-load", |setup| setup.light(0.8)),
    ("half-load-scans", Setup::light_with_scans),
    ("overload-open", Setup::open_overload),
    ("overload-slight", Setup::slight_overload),
    ("overload-closed", |setup| setup.overload(&setup.run(&setup.plan([setup.flood()])), 0)),
    ("overload-slow", Setup::slow_overload),
    ("overload-cold", |setup| setup.overload_of_new(32, false)),
    ("overload-new", |setup| setup.overload_of_new(32, true)),
    ("overload-of-light", |setup| setup.overload_of_new(16, true)),
    (LONG, Setup::ten_minutes),
    ("late-starters", |setup| setup.late_starters(5 * MS)),
    ("clock-error", |setup| setup.late_starters(20 * MS)),
    ("weights", Setup::weights),
    ("fewer-servers", |setup| setup.capacity_halves(Fault::HalfTheServers)),
    ("slower-servers", |setup| setup.capacity_halves(Fault::HalfTheSpeed)),
    ("shift-to-mix", Setup::shift_to_mix),
    ("point-flood", Setup::point_flood),
    ("quiet-sidecar", Setup::quiet_sidecar),
    ("unlike-costs", |setup| setup.unlike_costs([Statement::Steady, Statement::Heavy], 1.67)),
    ("uneven-costs", |setup| setup.unlike_costs([Statement::Slice, Statement::Scan], 6.0)),
    ("only-scans", |setup| setup.unlike_costs([Statement::Scan; 2], 1.67)),
    ("colocated", |setup| Setup { proxies: 1, ..setup }.shared_proxies()),
    ("gateways", |setup| Setup { proxies: 3, ..setup }.shared_proxies()),
    ("whole-reads", Setup::whole_reads),
    ("full-queues", Setup::full_queues),
    ("burst", Setup::burst),
    ("onset-on-and-off", Setup::on_and_off),
    ("onset-bursts", |setup| setup.bursts(Statement::Point, 16_384, 2, (10.0, 85.0))),
    ("onset-scans", |setup| Setup { proxies: 1, ..setup }.bursts(Statement::Heavy, 160, 4, (15.0, 90.0))),
    ("onset-scans-sidecar", |setup| {
        Setup { proxies: 2, ..setup }.bursts(Statement::Heavy, 160, 4, (15.0, 80.0))
    }),
    ("ring-floods", |setup| setup.ring_floods(0.005)),
    ("ring-floods-beside-load", |setup| setup.ring_floods(0.1)),
    ("ring-floods-cold", Setup::ring_floods_on_new_proxies),
    ("ring-scans", Setup::ring_scans),
    ("latency-jumps", |setup| setup.latency_jumps(100)),
    ("latency-jumps-for-some", |setup| setup.latency_jumps(30)),
    ("sidecars-share-time", Setup::sidecars_share_time),
    ("slow-replica-half-load", Setup::slow_replica_at_half_load),
    ("slow-replica-flood", Setup::slow_replica_under_flood),
    ("bypass-flood", Setup::beside_a_bypassing_flood),
    ("bypass-half-load", Setup::beside_bypassing_half_load),
];

/// Each with its numbers of proxies. All have thresholds.
pub const OF_FLEETS: [(Scenario, &[usize]); 6] = [
    (("quota-step", Setup::quota_step), &[10, 1000]),
    (("quota-demand-moves", Setup::quota_moves), &[10, 1000]),
    (("quota-80%", Setup::quota_under), &[10, 1000]),
    (("quota-store-down", |setup| setup.quota_cut_off(1)), &[10, 1000]),
    (("quota-half-cut-off", |setup| setup.quota_cut_off(2)), &[10, 1000]),
    (("fleet-weights", Setup::many_pods_and_two), &[202]),
];

const MEASURED: Range<usize> = 30..60;
const SETTLED: Range<usize> = 22..30;
const ALWAYS: Range<u64> = 0..3600;

impl Setup {
    pub fn plan(self, sources: impl Into<Vec<Source>>) -> Plan {
        let Self { servers, proxies, back_off, .. } = self;
        Plan {
            servers,
            proxies,
            is_ring: false,
            max_wait: "500ms",
            back_off,
            profile: Profile::SIDECAR,
            max_queue: None,
            seconds: 60,
            sources: sources.into(),
            weights: [1, 1],
            fault: None,
            pauses: true,
            in_fleet: false,
            clock_error: 5 * MS,
        }
    }

    pub fn run(self, plan: &Plan) -> Record {
        plan.run(self.rule, self.seed)
    }

    pub fn source(self, load: Load) -> Source {
        Source {
            load,
            per_read: 1,
            tenant: 0,
            proxies: Some(0..self.proxies),
            seconds: ALWAYS,
            mixed_from: ALWAYS.end,
            statement: Statement::Point,
        }
    }

    /// 128 in flight for each server, and at least 32 at each proxy.
    fn flood(self) -> Source {
        self.source(Load::Closed((128 * self.servers / self.proxies).max(32)))
    }

    /// Two tenants that flood, each through half of the proxies or both through the only one.
    fn halves(self) -> [Source; 2] {
        let middle = self.proxies / 2;
        let half = |tenant, proxies| Source { tenant, proxies: Some(proxies), ..self.flood() };
        [half(0, 0..middle.max(1)), half(1, middle..self.proxies)]
    }

    fn by_proxies(self, [one, ten, hundred]: [f64; 3]) -> f64 {
        match self.proxies {
            1 => one,
            2..=10 => ten,
            _ => hundred,
        }
    }

    fn light(self, load: f64) -> Vec<Figure> {
        let plan = self.plan([self.source(Load::Open(load))]);
        let ([tenant, _], [free, _]) =
            (self.run(&plan).tenants, plan.run(Some(Rule::Unlimited), self.seed).tenants);
        vec![
            at_most("refused, %", tenant.refused()[0], 0.01),
            at_most(
                "p99 less the floor, over no limiter's",
                (tenant.p99() - FLOOR_MS).max(0.0) / free.p99(),
                1.2,
            ),
        ]
    }

    fn light_with_scans(self) -> Vec<Figure> {
        let record = self.run(&self.plan([Source { mixed_from: 0, ..self.source(Load::Open(0.5)) }]));
        vec![at_most("work refused, %", record.tenants[0].refused()[1], 0.5)]
    }

    fn open_overload(self) -> Vec<Figure> {
        let step = Source { seconds: 10..60, ..self.source(Load::Open(1.5)) };
        self.overload(&self.run(&self.plan([self.source(Load::Open(0.5)), step])), 10)
    }

    /// With 100 sidecars, each asks for as little as a quiet tenant's does, except one that floods.
    fn slight_overload(self) -> Vec<Figure> {
        let (last, small) = (self.proxies - 1, self.source(Load::Open(1.3)));
        let sources = [
            Source { proxies: Some(0..last.max(1)), ..small },
            Source { proxies: Some(last..last + 1), ..self.flood() },
        ];
        let record = self.run(&self.plan(sources));
        let tenant = &record.tenants[0];
        vec![
            at_most("median, ms", record.median(MEASURED), record.allowed(3.0)),
            at_least("Jain index", tenant.jain(), 0.95),
            at_least(
                "the flood's work, over the mean",
                tenant.work[last] * self.proxies as f64 / tenant.total(),
                0.5,
            ),
        ]
    }

    /// Floods of 4 ms statements after some light load, measured from their fifth second.
    fn slow_overload(self) -> Vec<Figure> {
        let steady = |source, seconds| Source { statement: Statement::Steady, seconds, ..source };
        let sources = [steady(self.source(Load::Open(0.05)), 0..3), steady(self.flood(), 3..38)];
        let record = self.run(&Plan { seconds: 38, pauses: false, ..self.plan(sources) });
        vec![at_least("Jain index", record.tenants[0].jain(), 0.8)]
    }

    /// New proxies flood together, each with so few 4 ms statements in flight that it could pass for a light load. Unless
    /// they `have_seen` the node idle, they take each other's queue for their baselines.
    fn overload_of_new(self, in_flight: usize, have_seen: bool) -> Vec<Figure> {
        // Together they must be able to fill the node.
        let in_flight = in_flight.max(self.servers / self.proxies);
        let steady = |load, seconds| Source { statement: Statement::Steady, seconds, ..self.source(load) };
        let (first, flood) =
            (steady(Load::Open(0.3), 0..have_seen.into()), steady(Load::Closed(in_flight), 1..46));
        let point_reads = Source { tenant: 1, proxies: None, ..self.source(Load::Open(0.005)) };
        let record = self.run(&Plan { seconds: 46, pauses: false, ..self.plan([first, flood, point_reads]) });
        vec![
            at_most("the node's queue from 5 s on, ms", record.median(6..46), 12.0),
            at_least("goodput, %", record.goodput(6..46), 90.0),
            at_least("Jain index from 15 s on", record.tenants[0].jain(), 0.8),
        ]
    }

    fn overload(self, record: &Record, from: usize) -> Vec<Figure> {
        vec![
            at_least("goodput, %", record.goodput(MEASURED), 93.0),
            at_most("median, ms", record.median(MEASURED), record.allowed(self.by_proxies([1.8, 2.2, 3.0]))),
            at_most("settled, s", record.settled(from..60), 5.0),
            at_least("Jain index", record.tenants[0].jain(), 0.95),
        ]
    }

    fn ten_minutes(self) -> Vec<Figure> {
        let record = self.run(&Plan { seconds: 600, ..self.plan([self.flood()]) });
        let value = record.median(570..600) / record.median(MEASURED);
        vec![Figure { what: "median, last minute over first", value, allowed: (0.9, 1.1) }]
    }

    fn late_starters(self, clock_error: u64) -> Vec<Figure> {
        let [early, late] = self.halves();
        let [early, late] =
            self.run(&Plan { clock_error, ..self.plan([early, Source { seconds: 15..60, ..late }]) }).tenants;
        vec![Figure {
            what: "work, late over early",
            value: late.total() / early.total(),
            allowed: (0.75, 1.35),
        }]
    }

    fn weights(self) -> Vec<Figure> {
        let [heavy, light] = self.run(&Plan { weights: [3, 1], ..self.plan(self.halves()) }).tenants;
        vec![Figure {
            what: "work, weight 3 over 1",
            value: heavy.total() / light.total(),
            allowed: (2.6, 3.4),
        }]
    }

    /// Two tenants of equal weight flood, one from two pods and the other from the rest.
    fn many_pods_and_two(self) -> Vec<Figure> {
        let few = Source { proxies: Some(0..2), ..self.source(Load::Closed(32 * self.servers)) };
        let many = Source { tenant: 1, proxies: Some(2..self.proxies), ..self.flood() };
        let record = self.run(&Plan { in_fleet: true, ..self.plan([few, many]) });
        let value = record.tenants[1].total() / record.tenants[0].total();
        vec![
            Figure { what: "work, the many pods over the two", value, allowed: (0.67, 1.5) },
            at_least("goodput, %", record.goodput(MEASURED), 90.0),
        ]
    }

    fn capacity_halves(self, fault: Fault) -> Vec<Figure> {
        let record = self.run(&Plan { fault: Some((fault, 20..40)), ..self.plan([self.flood()]) });
        vec![
            at_least("goodput, %", record.goodput(20..40).min(record.goodput(40..60)), 90.0),
            at_most("settled either way, s", record.settled(20..40).max(record.settled(40..60)), 3.0),
        ]
    }

    fn shift_to_mix(self) -> Vec<Figure> {
        let record = self.run(&self.plan([Source { mixed_from: 15, ..self.flood() }]));
        vec![
            at_least("goodput, %", record.goodput(MEASURED), 90.0),
            at_most("median, ms", record.median(MEASURED), record.allowed(3.0)),
            at_most("settled, s", record.settled(15..60), 10.0),
        ]
    }

    fn point_flood(self) -> Vec<Figure> {
        let flood = Source { tenant: 1, seconds: 10..60, ..self.flood() };
        self.beside_a_flood(self.source(Load::Open(0.05)), flood)
    }

    /// A tenant sends 500 reads a second through a sidecar of its own, and the others flood from the same moment.
    /// It sends less if that is more than its share, which it nearly is with 100 sidecars on 16 servers.
    fn quiet_sidecar(self) -> Vec<Figure> {
        let load = 500.0 * Work::mean(Some(Statement::Point)) / (SECOND * self.servers as u64) as f64;
        let load = Load::Open(load.min(1.0 / self.proxies as f64));
        let quiet = Source { proxies: Some(0..1), ..self.source(load) };
        let flood =
            Source { tenant: 1, proxies: Some(1.min(self.proxies - 1)..self.proxies), ..self.flood() };
        self.beside_a_flood(quiet, flood)
    }

    fn beside_a_flood(self, quiet: Source, flood: Source) -> Vec<Figure> {
        let record = self.run(&Plan { pauses: false, ..self.plan([quiet, flood]) });
        let (quiet, growth) = (&record.tenants[0], self.by_proxies([1.25, 1.6, 1.6]));
        vec![
            at_most("quiet p99, ms", quiet.p99(), record.unloaded.1 * growth + FLOOR_MS),
            at_most("quiet refused, %", quiet.refused()[0], 0.0),
        ]
    }

    /// After light load, two tenants' floods begin together at one proxy, and queue seconds of work. Their shares
    /// may be up to `apart`.
    fn unlike_costs(self, statements: [Statement; 2], apart: f64) -> Vec<Figure> {
        let sources = [0, 1].map(|tenant| {
            let (statement, proxies) = (statements[tenant], Some(0..1));
            let source = |load, seconds| Source {
                tenant,
                statement,
                seconds,
                proxies: proxies.clone(),
                ..self.source(load)
            };
            [
                source(Load::Closed(1), tenant as u64..tenant as u64 + 1),
                source(Load::Closed(11 * self.servers), 3..60),
            ]
        });
        let record = self.run(&self.plan(sources.concat()));
        let [quick, slow] = record.tenants.each_ref().map(|tenant| tenant.total());
        vec![
            Figure { what: "work, quick over slow", value: quick / slow, allowed: (0.6, apart) },
            at_least("goodput, %", record.goodput(MEASURED), 85.0),
        ]
    }

    /// Shared proxies, for ten seconds of load that end the run. `colocated` and `gateway` differ only in their number.
    fn shared_plan(self, sources: [Source; 2]) -> Plan {
        let sources = sources.map(|source| Source { seconds: 20..30, ..source });
        Plan { profile: Profile::SHARED, seconds: 30, pauses: false, ..self.plan(sources) }
    }

    fn shared_proxies(self) -> Vec<Figure> {
        let plan = self.shared_plan([self.source(Load::Open(0.05)), Source { tenant: 1, ..self.flood() }]);
        let record = self.run(&plan);
        vec![
            at_least("goodput, %", record.goodput(SETTLED), 93.0),
            // Unlike sidecars, they do not probe together, so each takes the others' queue as ambient and adds its own.
            at_most("median, ms", record.median(SETTLED), record.allowed(6.0) * self.proxies as f64),
            at_most("quiet refused, %", record.tenants[0].refused()[0], 0.0),
        ]
    }

    /// Two tenants at 40% load in all, whose reads bring 16 requests each.
    fn whole_reads(self) -> Vec<Figure> {
        let source = |tenant| Source { tenant, per_read: 16, ..self.source(Load::Open(0.2)) };
        let plan = self.shared_plan([0, 1].map(source));
        let record = self.run(&plan);
        let direct = plan.run(Some(Rule::Unlimited), self.seed);
        let as_one = record.counts[0].whole_reads as f64 / direct.counts[0].whole_reads as f64;
        vec![
            at_least("reads admitted at once, %", 100.0 * as_one, 90.0),
            at_most("p99, over no limiter's", record.tenants[0].p99() / direct.tenants[0].p99(), 1.2),
        ]
    }

    /// Two floods of weights 3 and 1, each with far more outstanding than its queue holds.
    fn full_queues(self) -> Vec<Figure> {
        let plan = Plan {
            profile: Profile::SHARED,
            max_queue: Some(64),
            weights: [3, 1],
            ..self.plan(self.halves())
        };
        let record = self.run(&plan);
        let [heavy, light] = &record.tenants;
        vec![
            at_least("pauses of reading", record.counts[0].pauses as f64, 1.0),
            at_least("goodput, %", record.goodput(MEASURED), 93.0),
            at_most("refused, %", heavy.refused()[0].max(light.refused()[0]), 0.0),
            Figure {
                what: "work, weight 3 over 1",
                value: heavy.total() / light.total(),
                allowed: (2.6, 3.4),
            },
        ]
    }

    /// A flood of one second, three times, on a node at 1% load.
    fn burst(self) -> Vec<Figure> {
        const STARTS: [usize; 3] = [15, 30, 45];
        let bursts =
            STARTS.map(|start| Source { tenant: 1, seconds: start as u64..start as u64 + 1, ..self.flood() });
        let record = self.run(&self.plan([&[self.source(Load::Open(0.01))], &bursts[..]].concat()));
        vec![
            at_least("goodput in the bursts, %", record.goodput(STARTS), 90.0),
            at_most("quiet refused, %", record.tenants[0].refused()[0], 0.0),
        ]
    }

    fn slow_replica(self, source: Source) -> Record {
        self.run(&Plan {
            fault: Some((Fault::SlowReplica { percent: 33, delay: 20 * MS }, 15..60)),
            ..self.plan([source])
        })
    }

    fn slow_replica_at_half_load(self) -> Vec<Figure> {
        not_starved(&self.slow_replica(self.source(Load::Open(0.5))))
    }

    fn slow_replica_under_flood(self) -> Vec<Figure> {
        vec![at_least("goodput, %", self.slow_replica(self.flood()).goodput(MEASURED), 90.0)]
    }

    /// The tenants want a tenth of a node that another client keeps 64 requests a server deep.
    fn beside_a_bypassing_flood(self) -> Vec<Figure> {
        let bypass =
            Source { proxies: None, seconds: 15..60, ..self.source(Load::Closed(64 * self.servers)) };
        let record = self.run(&self.plan([self.source(Load::Open(0.1)), bypass]));
        not_starved(&record)
    }

    fn beside_bypassing_half_load(self) -> Vec<Figure> {
        let bypass = Source { proxies: None, seconds: 15..60, ..self.source(Load::Open(0.5)) };
        vec![at_least("goodput, %", self.run(&self.plan([self.flood(), bypass])).goodput(MEASURED), 90.0)]
    }
}
