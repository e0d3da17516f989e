//! One tenant's quota over many proxies. Demand is Poisson, and skewed over the proxies by Zipf's law.

use std::{ops::Range, time::Duration};

use cql_throttle::{config::Config, control::Profile};
use fastrand::Rng;
use testkit::virtual_node::{MS, SECOND, Statement};

use super::{
    ours::{Decision, Ours, Request},
    scenarios::{Figure, Setup, at_least, at_most},
    store::Store,
};

const QUOTA: f64 = 10_000.0;
const SECONDS: u64 = 32;

/// When each case's change comes.
const CHANGE: u64 = 10;

/// What a case is like at one time.
struct Conditions {
    /// In quotas.
    demand: f64,
    /// Whether the proxies that had the least demand now have the most.
    reversed: bool,
    /// Every so many proxies, one cannot reach the store.
    cut_off: Option<usize>,
}

const CALM: Conditions = Conditions { demand: 3.0, reversed: false, cut_off: None };

/// The requests that were offered and admitted, in each 10 ms.
struct Counts(Vec<[f64; 2]>);

impl Counts {
    /// The least and the most that were admitted in any span of this length, in percent of the quota.
    fn extremes(&self, span: usize, seconds: Range<u64>) -> (f64, f64) {
        let spans = self.0[seconds.start as usize * 100..seconds.end as usize * 100].windows(span * 100);
        let percents = spans.map(|steps| {
            steps.iter().map(|[_, admitted]| admitted).sum::<f64>() * 100.0 / QUOTA / span as f64
        });
        percents.fold((f64::MAX, 0.0), |(least, most), each| (least.min(each), most.max(each)))
    }
}

impl Setup {
    /// `after` holds from second 10 to 20, or to the end if the store is whole in it.
    fn play(self, before: &Conditions, after: &Conditions) -> Counts {
        let text = format!(
            "cassandra.nodes = 'db'\nadaptive.enabled = false\nfleet = {{ store = 'redis://s', expected_proxies = {} }}\n\
             defaults = {{ fleet_rate = '{QUOTA}/s', on_limit = 'reject' }}",
            self.proxies
        );
        let (policy, store, mut rng) =
            (Config::parse(&text, "sim").unwrap().policy, Store::default(), Rng::with_seed(self.seed));
        let mut proxies: Vec<_> = (0..self.proxies)
            .map(|_| (Ours::new(policy.clone(), Profile::SIDECAR, 1, Duration::ZERO, rng.u64(..)), 0))
            .collect();
        let mut decisions = Vec::new();
        proxies.iter_mut().for_each(|(.., phase)| *phase = rng.u64(..100));
        let ranks = (1..=self.proxies)
            .scan(0.0, |sum, rank| Some(*sum + 1.0 / rank as f64).inspect(|next| *sum = *next));
        let (ranks, mut counts, mut next) =
            (ranks.collect::<Vec<_>>(), vec![[0.0; 2]; SECONDS as usize * 100], 0);
        for millis in 0..SECONDS * 1000 {
            let until = if after.cut_off.is_some() { CHANGE + 10 } else { SECONDS };
            let conditions = if (CHANGE..until).contains(&(millis / 1000)) { after } else { before };
            for (at, (ours, _)) in
                proxies.iter_mut().enumerate().filter(|(_, (.., phase))| *phase == millis % 100)
            {
                let is_up = conditions.cut_off.is_none_or(|every| at % every != 0);
                ours.report(is_up.then_some(&store), at as u64, millis * MS);
            }
            while next < (millis + 1) * MS {
                let drawn = rng.f64() * ranks[self.proxies - 1];
                let rank = ranks.partition_point(|sum| *sum < drawn);
                let proxy = if conditions.reversed { self.proxies - 1 - rank } else { rank };
                let (ours, _) = &mut proxies[proxy];
                let request = Request {
                    source: 0,
                    proxy,
                    tenant: 0,
                    statement: Statement::Point,
                    work: 0,
                    arrived: next,
                };
                ours.submit(0, &[request], next, &mut decisions);
                let count = &mut counts[millis as usize / 10];
                count[0] += 1.0;
                if let Some(Decision::Send(_, held)) = decisions.pop() {
                    ours.answer(0, held, false, next, &mut decisions);
                    count[1] += 1.0;
                }
                next += (-(1.0 - rng.f64()).ln() * SECOND as f64 / QUOTA / conditions.demand) as u64;
            }
        }
        Counts(counts)
    }

    fn held(self, before: &Conditions, after: &Conditions) -> Vec<Figure> {
        let counts = self.play(before, after);
        vec![
            at_most("most in 10 s, % of the quota", counts.extremes(10, 5..SECONDS).1, 105.0),
            at_most("most in 1 s, %", counts.extremes(1, 5..SECONDS).1, 125.0),
            at_least("least in 10 s, from 1 s after, %", counts.extremes(10, CHANGE + 1..SECONDS).0, 95.0),
            // A span that begins just after a burst holds its repayment and not the burst.
            at_least("least in 10 s, from the change, %", counts.extremes(10, CHANGE..SECONDS).0, 0.0),
        ]
    }

    pub fn quota_step(self) -> Vec<Figure> {
        self.held(&Conditions { demand: 0.5, ..CALM }, &Conditions { demand: 10.0, ..CALM })
    }

    pub fn quota_moves(self) -> Vec<Figure> {
        self.held(&CALM, &Conditions { reversed: true, ..CALM })
    }

    pub fn quota_under(self) -> Vec<Figure> {
        let under = Conditions { demand: 0.8, ..CALM };
        let Counts(counts) = self.play(&under, &under);
        let [offered, admitted] = [0, 1].map(|at| counts[500..].iter().map(|count| count[at]).sum::<f64>());
        vec![at_most("refused at 80% of the quota, %", 100.0 - 100.0 * admitted / offered, 0.1)]
    }

    pub fn quota_cut_off(self, every: usize) -> Vec<Figure> {
        let (least, most) =
            self.play(&CALM, &Conditions { cut_off: Some(every), ..CALM }).extremes(10, 5..SECONDS);
        vec![at_most("most in 10 s, % of the quota", most, 115.0), at_least("least in 10 s, %", least, 85.0)]
    }
}
