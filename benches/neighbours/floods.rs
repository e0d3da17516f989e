//! A quiet tenant beside each kind of flood.

use std::io;

use testkit::rig::{
    cassandra::Cassandra,
    dataset::{Dataset, Work},
    experiment::{Experiment, Noise, Outcome, POINT_FLOOD},
    milliseconds, thousands,
    warm_up::warm_up,
};

use crate::{Bench, Verdict};

const SCANS: Noise = Noise { work: Work::Scans, connections: 4, in_flight: 16, on_for: None };
const BATCHES: Noise = Noise { work: Work::Batches, connections: 4, in_flight: 64, on_for: None };
pub const WARM_UP: [Noise; 3] = [POINT_FLOOD, SCANS, BATCHES];

/// Cassandra's limiter is set to this part of the point reads that the node can do.
const LIMITER_SHARE: f64 = 0.7;

pub const DIRECT: &str = "direct";
pub const LIMITER: &str = "Cassandra's limiter";
pub const PROXY: &str = "cql-throttle";

pub struct Flood {
    pub name: &'static str,
    pub title: &'static str,
    noise: Noise,
    /// Whether each of its connections has a sidecar of its own, as the quiet tenant then has.
    sidecars: bool,
    /// How many times lower the quiet p99 must be, and how many percent of its throughput the flood must keep.
    targets: (f64, f64),
}

pub const ALL: [Flood; 4] = [
    Flood {
        name: "points",
        title: "Point reads, 16 x 1,024",
        noise: POINT_FLOOD,
        sidecars: false,
        targets: (25.0, 60.0),
    },
    Flood { name: "scans", title: "64 table scans", noise: SCANS, sidecars: false, targets: (50.0, 70.0) },
    Flood {
        name: "sidecars",
        title: "Point reads, 16 sidecars",
        noise: POINT_FLOOD,
        sidecars: true,
        targets: (10.0, 60.0),
    },
    Flood {
        name: "batches",
        title: "256 batches of 100 writes",
        noise: BATCHES,
        sidecars: false,
        targets: (10.0, 60.0),
    },
];

pub struct Row {
    pub flood: &'static Flood,
    /// The first is direct, and the last through the proxy.
    pub routes: Vec<(&'static str, Outcome)>,
}

#[derive(Default)]
pub struct Results {
    pub rows: Vec<Row>,
    limiter_rate: Option<f64>,
}

pub fn run(bench: &Bench<'_>, floods: &[&'static Flood], with_limiter: bool) -> io::Result<Results> {
    let Bench { options, dataset, cancel } = *bench;
    let mut results = Results::default();
    let mut limited = None;
    if with_limiter && !floods.is_empty() {
        let most = Experiment::new(dataset).flood(&[dataset.node()], POINT_FLOOD).run(
            "Finding the limiter's rate",
            options,
            cancel,
        )?;
        let rate = *results.limiter_rate.insert((most.flood.per_second() * LIMITER_SHARE).round());
        let settings = [
            "native_transport_rate_limiting_enabled: true".to_owned(),
            format!("native_transport_max_requests_per_second: {rate}"),
        ];
        limited = Some(Cassandra::start("127.0.14", &settings, cancel)?);
    }
    let limited = limited.as_ref().map(|node| Dataset::create(node, cancel)).transpose()?;
    limited.iter().try_for_each(|dataset| warm_up(dataset, &WARM_UP, options, cancel))?;

    for flood in floods {
        let count = if flood.sidecars { flood.noise.connections + 1 } else { 1 };
        let settings = if flood.sidecars { "" } else { "cassandra.topology = 'colocated'" };
        let proxies = (0..count).map(|_| bench.start_proxy(settings)).collect::<io::Result<Vec<_>>>()?;
        let addresses: Vec<_> = proxies.iter().map(|proxy| proxy.listen.as_str()).collect();
        let mut routes = vec![(DIRECT, flood.at_node(dataset))];
        routes.extend(limited.as_ref().map(|dataset| (LIMITER, flood.at_node(dataset))));
        let proxied = Experiment::new(dataset).quiet(addresses[count - 1]).flood(&addresses, flood.noise);
        routes.push((PROXY, proxied.watch(&proxies[0])));
        let outcomes = bench.compare(flood.name, &routes)?;
        results.rows.push(Row { flood, routes: routes.iter().map(|(way, _)| *way).zip(outcomes).collect() });
    }
    Ok(results)
}

impl Flood {
    fn at_node<'a>(&self, dataset: &'a Dataset<'a>) -> Experiment<'a> {
        Experiment::new(dataset).quiet(dataset.node()).flood(&[dataset.node()], self.noise)
    }
}

impl Row {
    /// How many times lower than direct the quiet p99 is, and how many percent of direct the flood keeps.
    pub fn ratios(&self, outcome: &Outcome) -> (f64, f64) {
        let (_, direct) = &self.routes[0];
        let lower = direct.quiet.latency(0.99).div_duration_f64(outcome.quiet.latency(0.99));
        (
            (lower * 10.0).floor() / 10.0,
            (100.0 * outcome.flood.per_second() / direct.flood.per_second()).floor(),
        )
    }

    pub fn verdicts(&self) -> [Verdict; 3] {
        let ((_, proxied), Flood { name, targets, .. }) = (&self.routes[self.routes.len() - 1], self.flood);
        let ((lower, kept), errors) = (self.ratios(proxied), &proxied.quiet.errors);
        let first = errors.first.as_ref().map(|error| format!("; the first: {error}")).unwrap_or_default();
        [
            (
                format!("{name}: the quiet p99 is {lower} times lower (target: {})", targets.0),
                lower >= targets.0,
            ),
            (format!("{name}: the flood keeps {kept}% (target: {}%)", targets.1), kept >= targets.1),
            (
                format!("{name}: the quiet tenant sees {} errors (target: 0){first}", errors.count),
                errors.count == 0,
            ),
        ]
    }
}

impl Results {
    pub fn table(&self) -> String {
        let mut text = String::from(
            "| Flood | Route | Quiet p50, ms | Quiet p99, ms | Times lower | Flood, /s | Of direct | Errors, quiet / flood |\n",
        );
        text += "|---|---|--:|--:|--:|--:|--:|--:|\n";
        for row in &self.rows {
            for (way, outcome @ Outcome { quiet, flood, .. }) in &row.routes {
                let (lower, kept) = row.ratios(outcome);
                let [p50, p99] = [0.5, 0.99].map(|quantile| milliseconds(quiet.latency(quantile)));
                let (title, rate) =
                    (if *way == DIRECT { row.flood.title } else { "" }, thousands(flood.per_second()));
                let errors = format!("{} / {}", quiet.errors.count, flood.errors.count);
                text += &format!(
                    "| {title:<25} | {way:<19} | {p50:>7} | {p99:>7} | {lower:>5.1} | {rate:>7} | {kept:>3}% | {errors} |\n"
                );
            }
        }
        text + &self
            .limiter_rate
            .map(|rate| format!("\n{LIMITER} was set to {}/s.\n", thousands(rate)))
            .unwrap_or_default()
    }
}
