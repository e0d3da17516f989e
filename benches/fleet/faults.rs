//! Faults of the store, under three tenants at five times their quotas: one for each `on_failure`.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use testkit::{figures::Figure, shard_of};

use crate::{
    demand::{Demand, percent_admitted, skewed},
    rig::{Rig, Route},
};

const QUOTA: f64 = 300.0;

/// When the fault begins and ends, and when the run does.
const SECONDS: [f64; 3] = [4.0, 16.0, 21.0];

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Every answer takes up to 300 ms.
    Slowed,
    Killed,
    Frozen,
    /// The primary that holds the first tenant's quota is killed.
    FailedOver,
    Emptied,
    /// Every other proxy loses its login, or its quota server freezes.
    HalfCutOff,
}

impl Fault {
    pub const ALL: [(&str, Self); 6] = [
        ("slowed", Self::Slowed),
        ("killed", Self::Killed),
        ("frozen", Self::Frozen),
        ("failed-over", Self::FailedOver),
        ("emptied", Self::Emptied),
        ("half-cut-off", Self::HalfCutOff),
    ];

    fn inflict(self, rig: &mut Rig, until: Instant) {
        let wait = || sleep(until.saturating_duration_since(Instant::now()));
        let ask_all = |rig: &Rig, command| rig.cluster.iter().for_each(|server| drop(server.ask(command)));
        let signal_all = |rig: &Rig, name| rig.cluster.iter().for_each(|server| server.signal(name));
        match self {
            Self::Slowed => {
                while Instant::now() < until {
                    signal_all(rig, "STOP");
                    sleep(Duration::from_millis(300));
                    signal_all(rig, "CONT");
                }
            }
            Self::Killed => {
                rig.cluster.iter_mut().for_each(|server| server.kill());
                wait();
                rig.cluster.iter_mut().for_each(|server| server.restart());
                Rig::admit_half(&rig.cluster);
            }
            Self::Frozen => {
                signal_all(rig, "STOP");
                wait();
                signal_all(rig, "CONT");
            }
            Self::FailedOver => {
                let shard = shard_of(&rig.cluster, "tenant:hold");
                rig.cluster[shard].kill();
            }
            Self::Emptied => {
                ["flushall", "script flush"].into_iter().for_each(|command| ask_all(rig, command))
            }
            Self::HalfCutOff if rig.servers.is_empty() => {
                ask_all(rig, "acl deluser half");
                wait();
                Rig::admit_half(&rig.cluster);
            }
            Self::HalfCutOff => {
                rig.servers[0].signal("STOP");
                wait();
                rig.servers[0].signal("CONT");
            }
        }
    }

    pub fn run(self, route: Route) -> Vec<Figure> {
        let modes = ["hold", "open", "closed"];
        let tenants =
            modes.map(|mode| format!("[[tenants]]\nname = '{mode}'\non_failure = '{mode}'\n")).concat();
        let mut rig = Rig::start(
            route,
            &format!("defaults = {{ fleet_rate = '{QUOTA}/s', on_limit = 'reject' }}\n{tenants}"),
        );
        let ([begins, ends, last], start) = (SECONDS, Instant::now());
        let demands =
            modes.map(|tenant| Demand::start(&rig, tenant, &vec![(last, skewed(5.0 * QUOTA))], start));
        sleep(Duration::from_secs_f64(begins));
        self.inflict(&mut rig, start + Duration::from_secs_f64(ends));
        let records = demands.map(Demand::finish);

        let [hold, open, closed] = &records;
        let (least, most) = hold.extremes(10.0, 2.0..last, QUOTA);
        let mut figures = vec![
            Figure::at_most("hold: most in any 10 s, % of the quota", most, 115.0),
            Figure::note("hold: least, %", least),
        ];
        if matches!(self, Self::Killed | Self::Frozen | Self::HalfCutOff) {
            let [open, closed] = [open, closed].map(|record| {
                let during = record.during(begins + 1.5..ends).iter();
                percent_admitted(during.filter(|each| self != Self::HalfCutOff || each.proxy % 2 == 0))
            });
            figures.extend([
                Figure::at_least("open: admitted where cut off, % of demand", open, 100.0),
                Figure::at_most("closed: the same", closed, 0.0),
            ]);
        }
        let recovered = records.iter().map(|record| 100.0 * record.rate(last - 1.0..last) / QUOTA);
        let furthest = recovered.max_by(|a, b| (a - 100.0).abs().total_cmp(&(b - 100.0).abs()));
        figures.push(Figure::within(
            "all three in the last second, % of the quota",
            furthest.unwrap(),
            75.0,
            125.0,
        ));
        let p99 = |seconds: std::ops::Range<f64>| {
            let mut times: Vec<_> = records
                .iter()
                .flat_map(|record| record.during(seconds.clone()))
                .map(|each| each.took)
                .collect();
            times.sort_by(f64::total_cmp);
            times[times.len() * 99 / 100] * 1000.0
        };
        // A wait for the store would take hundreds of milliseconds.
        figures.extend([
            Figure::note("p99 before the fault, ms", p99(1.0..begins)),
            Figure::at_most("p99 during it, ms", p99(begins..ends), 50.0),
        ]);
        figures
    }
}
