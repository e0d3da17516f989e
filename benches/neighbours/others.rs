//! What must hold where there is no noisy neighbour, or only a hot key.

use std::{io, time::Duration};

use testkit::{
    load::Pulse,
    rig::{
        bench::Bench,
        dataset::{Tenant, Work},
        experiment::{Experiment, Noise, Outcome, POINT_FLOOD},
        rounds::median,
        thousands,
        verdict::Verdict,
    },
};

use crate::haproxy::{self, Comparison, Pair};

type Scenario = fn(&Bench<'_>) -> io::Result<Vec<Verdict>>;

pub const ALL: [(&str, Scenario); 5] =
    [("alone", alone), ("cold", cold), ("fan-out", fan_out), ("half-load", half_load), ("hot-key", hot_key)];

const TOPOLOGIES: &[&str] = &["gateway", "colocated", "sidecar"];
const LENGTH: Duration = Duration::from_secs(4);

fn lone_tenant<'a>(bench: &Bench<'a>, address: &str) -> Experiment<'a> {
    Experiment::new(bench.dataset).flood(&[address], Noise { connections: 4, ..POINT_FLOOD })
}

/// Whether a lone tenant has enough of HAProxy's throughput, by this measure of it.
fn keeps_throughput(pair: &Pair<'_>, what: &str, rate: fn(&Outcome) -> f64) -> Vec<Verdict> {
    let target = if pair.topology == "sidecar" { 85.0 } else { 95.0 };
    let (kept, most) = (pair.ours.percent_of(pair.theirs, rate), thousands(pair.theirs.median(rate)));
    vec![pair.verdict(&format!("{what} {kept}% of HAProxy's {most}/s (target: {target}%)"), kept >= target)]
}

fn alone(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    Comparison { name: "alone", topologies: TOPOLOGIES, length: Duration::from_secs(3), is_cold: false }.run(
        bench,
        |address| lone_tenant(bench, address),
        |pair| keeps_throughput(pair, "a lone tenant has", |outcome| outcome.flood.per_second()),
    )
}

fn cold(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    Comparison { name: "cold", topologies: TOPOLOGIES, length: Duration::from_secs(2), is_cold: true }.run(
        bench,
        |address| lone_tenant(bench, address),
        |pair| {
            keeps_throughput(pair, "from 1 s to 2 s, it has", |outcome| outcome.flood.results_in(1..2) as f64)
        },
    )
}

/// Half the rate of the mix that 16 synchronous clients reach through HAProxy.
fn half_rate(bench: &Bench<'_>) -> io::Result<u32> {
    let haproxy = haproxy::start(bench)?;
    let clients = Noise { work: Work::Mixed, connections: 16, in_flight: 1, pulse: None };
    let full = Experiment::new(bench.dataset).flood(&[&haproxy.listen], clients);
    let outcome = full.run("Finding the full load", bench.length(LENGTH), bench.cancel)?;
    Ok((outcome.flood.per_second() / 2.0) as u32)
}

/// Whether a time, in seconds, is within so many times HAProxy's, with no error.
fn is_as_quick(pair: &Pair<'_>, what: &str, time: fn(&Outcome) -> f64, target: f64) -> Vec<Verdict> {
    let (ratio, theirs) = (pair.ours.over(pair.theirs, time), 1e3 * pair.theirs.median(time));
    let mut errors = pair.ours.errors(|outcome| &outcome.quiet);
    errors.merge(&pair.ours.errors(|outcome| &outcome.flood));
    vec![
        pair.verdict(
            &format!("{what} {ratio:.2} times HAProxy's {theirs:.2} ms (target: {target})"),
            ratio <= target,
        ),
        Verdict::no_errors(&pair.row, pair.variant, "the load", &errors),
    ]
}

/// One tenant sends the mix open-loop at half load, and another sends 200 reads at once each second.
fn fan_out(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    let rate = half_rate(bench)?;
    let pulse = Some(Pulse::burst_every(Duration::from_secs(1)));
    let reads = Noise { work: Work::PointReads, connections: 1, in_flight: 200, pulse };
    let what = format!("beside {}/s, 200 reads take", thousands(rate.into()));
    let time = |outcome: &Outcome| median(outcome.flood.bursts.iter().map(Duration::as_secs_f64));
    Comparison { name: "fan-out", topologies: TOPOLOGIES, length: LENGTH, is_cold: false }.run(
        bench,
        |address| {
            Experiment::new(bench.dataset)
                .paced(Tenant::Quiet, address, Work::Mixed, rate)
                .flood(&[address], reads)
        },
        |pair| is_as_quick(pair, &what, time, 1.3),
    )
}

/// Two tenants send the mix open-loop, together at half load.
fn half_load(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    let rate = half_rate(bench)?;
    let both = |address: &str| {
        let first = Experiment::new(bench.dataset).paced(Tenant::Quiet, address, Work::Mixed, rate / 2);
        first.paced(Tenant::Noisy, address, Work::Mixed, rate / 2)
    };
    let what = format!("at {}/s, p99 is", thousands(rate.into()));
    Comparison { name: "half-load", topologies: &["sidecar"], length: LENGTH, is_cold: false }.run(
        bench,
        both,
        |pair| is_as_quick(pair, &what, Outcome::quiet_p99, 1.2),
    )
}

/// A hard limit decides this, so only the judged variant runs.
fn hot_key(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    const RATE: u32 = 100;
    let (variant, length) = (&bench.variants[0], bench.length(LENGTH));
    let rule =
        format!("rules = [{{ name = 'hot', per = 'partition', rate = '{RATE}/s', on_limit = 'reject' }}]");
    let proxy = variant.start(bench.dataset.node(), &rule, bench.cancel)?;
    let load = Experiment::new(bench.dataset).paced(Tenant::Noisy, &proxy.listen, Work::HotKey, RATE * 55);
    let rounds = bench.compare("hot-key", length, &[(&variant.name, load.watch(&proxy))])?.remove(0);
    let count = |statement, served| -> u64 {
        rounds.outcomes.iter().filter_map(|outcome| outcome.quiet.outcomes.get(&(statement, served))).sum()
    };
    let per_second = |count: u64| count as f64 / (length * bench.options.rounds).as_secs_f64();
    let (served, offered) =
        (per_second(count(0, true)), thousands(per_second(count(0, true) + count(0, false))));
    let (refused, answered) = (count(1, false), count(1, true));
    let hot = format!("of {offered}/s, {served:.1}/s are served (target: within 10% of {RATE})");
    let others =
        format!("{refused} reads of other keys are refused and {answered} served (target: none refused)");
    Ok(vec![
        Verdict::new("hot-key", variant, &hot, (served / f64::from(RATE) - 1.0).abs() <= 0.1),
        Verdict::new("hot-key", variant, &others, refused == 0 && answered > 0),
    ])
}
