//! A quiet tenant beside one kind of flood, directly and through proxies, with the targets for it.

use std::{io, ops::Range, time::Duration};

use super::{
    bench::Bench,
    dataset::Dataset,
    experiment::{Experiment, Noise, Outcome, POINT_FLOOD},
    proxy::Proxy,
    rounds::Rounds,
    variant::{Variant, topology},
    verdict::Verdict,
};
use crate::load::Pulse;

pub const ON_AND_OFF: Pulse = Pulse { on_for: Duration::from_secs(2), period: Duration::from_secs(4) };

/// Where the proxies are. The quiet tenant uses the first.
pub struct Layout {
    pub topology: &'static str,
    pub nodes: usize,
    /// They stand before the nodes in turn.
    pub proxies: usize,
    /// Those that the flood uses.
    pub flooded: Range<usize>,
}

pub const ONE_PROXY: Layout = Layout { topology: "colocated", nodes: 1, proxies: 1, flooded: 0..1 };

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub noise: Noise,
    pub layout: Layout,
    /// How many times lower than direct the quiet p99 must be.
    pub times_lower: f64,
    /// How much of its direct throughput the flood must keep.
    pub percent_kept: f64,
    /// Requests in flight at each proxy, for the curve between the two.
    pub fixed_windows: &'static [u32],
}

/// The row of the demo and the plot.
pub const POINTS: Row = Row {
    name: "points",
    title: "Point reads, 16 x 1,024, on for 2 s in every 4",
    noise: Noise { pulse: Some(ON_AND_OFF), ..POINT_FLOOD },
    layout: ONE_PROXY,
    times_lower: 15.0,
    percent_kept: 80.0,
    fixed_windows: &[150, 400, 1000],
};

pub struct Results {
    pub row: &'static Row,
    /// Of each run.
    pub length: Duration,
    pub direct: Rounds,
    /// One for each variant.
    pub proxied: Vec<Rounds>,
}

impl Row {
    /// Starts proxies of its own, which meet the first round cold and last through the others.
    pub fn run(&'static self, bench: &Bench<'_>) -> io::Result<Results> {
        let (nodes, settings) = (self.nodes(bench.dataset), topology(self.layout.topology));
        let start = |variant: &Variant| -> io::Result<Vec<Proxy>> {
            nodes.iter().map(|node| variant.start(node, &settings, bench.cancel)).collect()
        };
        let proxies = bench.variants.iter().map(start).collect::<io::Result<Vec<_>>>()?;
        let routes = proxies.iter().map(|proxies| {
            let addresses: Vec<_> = proxies.iter().map(|proxy| proxy.listen.as_str()).collect();
            self.experiment(bench.dataset, &addresses).watch(&proxies[self.layout.flooded.start])
        });
        self.beside_direct(bench, routes)
    }

    /// Uses a proxy that is running already.
    pub fn run_through(&'static self, bench: &Bench<'_>, address: &str) -> io::Result<Results> {
        self.beside_direct(bench, [self.experiment(bench.dataset, &vec![address; self.layout.proxies])])
    }

    /// The node behind each proxy.
    fn nodes<'a>(&self, dataset: &Dataset<'a>) -> Vec<&'a str> {
        dataset.nodes().into_iter().cycle().take(self.layout.proxies).collect()
    }

    fn experiment<'a>(&self, dataset: &'a Dataset<'a>, addresses: &[&str]) -> Experiment<'a> {
        Experiment::new(dataset)
            .quiet(addresses[0])
            .flood(&addresses[self.layout.flooded.clone()], self.noise)
    }

    fn beside_direct<'a>(
        &'static self,
        bench: &Bench<'a>,
        proxied: impl IntoIterator<Item = Experiment<'a>>,
    ) -> io::Result<Results> {
        // A flood that pauses must start twice. One that does not is only harder to meet in a shorter run.
        let length = bench.length(self.noise.pulse.map_or(Duration::from_secs(5), |pulse| 2 * pulse.period));
        let mut routes = vec![("direct", self.experiment(bench.dataset, &self.nodes(bench.dataset)))];
        routes.extend(bench.variants.iter().map(|variant| variant.name.as_str()).zip(proxied));
        let mut proxied = bench.compare(self.name, length, &routes)?;
        Ok(Results { row: self, length, direct: proxied.remove(0), proxied })
    }
}

impl Results {
    /// How many times lower than direct a route's quiet p99 is, rounded down.
    pub fn times_lower(&self, route: &Rounds) -> f64 {
        (10.0 * self.direct.over(route, Outcome::quiet_p99)).floor() / 10.0
    }

    pub fn percent_kept(&self, route: &Rounds) -> f64 {
        route.percent_of(&self.direct, |outcome| outcome.flood.per_second())
    }

    pub fn verdicts(&self, variants: &[Variant]) -> Vec<Verdict> {
        let Row { name, times_lower, percent_kept, .. } = self.row;
        let judge = |(variant, route): (&Variant, &Rounds)| {
            let (lower, kept) = (self.times_lower(route), self.percent_kept(route));
            let latency = format!("the quiet p99 is {lower} times lower than direct (target: {times_lower})");
            let throughput = format!("the flood keeps {kept}% of its throughput (target: {percent_kept}%)");
            [
                Verdict::new(name, variant, &latency, lower >= *times_lower),
                Verdict::new(name, variant, &throughput, kept.is_finite() && kept >= *percent_kept),
                Verdict::no_errors(
                    name,
                    variant,
                    "the quiet tenant",
                    &route.errors(|outcome| &outcome.quiet),
                ),
            ]
        };
        variants.iter().zip(&self.proxied).flat_map(judge).collect()
    }
}
