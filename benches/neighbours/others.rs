//! What must hold where there is no noisy neighbour, or only a hot key.

use std::io;

use testkit::rig::{
    dataset::{Tenant, Work},
    experiment::{Experiment, Noise, POINT_FLOOD},
    milliseconds,
    other_proxy::OtherProxy,
    thousands,
};

use crate::{Bench, Verdict};

type Scenario = fn(&Bench<'_>) -> io::Result<Vec<Verdict>>;

pub const ALL: [(&str, Scenario); 3] = [("alone", alone), ("hot-key", hot_key), ("half-load", half_load)];

fn alone(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    const TARGETS: [(&str, f64); 3] = [("gateway", 90.0), ("colocated", 90.0), ("sidecar", 65.0)];
    let haproxy = OtherProxy::haproxy(bench.dataset.node(), 1, bench.cancel)?;
    let proxies =
        TARGETS.iter().map(|(topology, _)| bench.start_proxy(&format!("cassandra.topology = '{topology}'")));
    let proxies = proxies.collect::<io::Result<Vec<_>>>()?;
    let flood =
        |address| Experiment::new(bench.dataset).flood(&[address], Noise { connections: 4, ..POINT_FLOOD });
    let mut routes = vec![("HAProxy", flood(&haproxy.listen))];
    routes.extend(
        TARGETS
            .iter()
            .zip(&proxies)
            .map(|((topology, _), proxy)| (*topology, flood(&proxy.listen).watch(proxy))),
    );
    let outcomes = bench.compare("alone", &routes)?;
    let most = outcomes[0].flood.per_second();
    let verdicts = TARGETS.iter().zip(&outcomes[1..]).map(|((topology, target), outcome)| {
        let kept = (100.0 * outcome.flood.per_second() / most).floor();
        (
            format!(
                "alone: a {topology} proxy keeps {kept}% of HAProxy's {}/s (target: {target}%)",
                thousands(most)
            ),
            kept >= *target,
        )
    });
    Ok(verdicts.collect())
}

fn hot_key(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    const RATE: u32 = 100;
    let proxy = bench.start_proxy(&format!(
        "rules = [{{ name = 'hot', per = 'partition', rate = '{RATE}/s', on_limit = 'reject' }}]"
    ))?;
    let experiment =
        Experiment::new(bench.dataset).paced(Tenant::Noisy, &proxy.listen, Work::HotKey, RATE * 55);
    let outcomes = &bench.compare("hot-key", &[("proxy", experiment.watch(&proxy))])?[0].quiet.outcomes;
    let count = |statement, served| outcomes.get(&(statement, served)).copied().unwrap_or(0);
    let per_second = |count: u64| count as f64 / (bench.options.measure * bench.options.rounds).as_secs_f64();
    let (served, offered) = (per_second(count(0, true)), per_second(count(0, true) + count(0, false)));
    Ok(vec![
        (
            format!(
                "hot-key: of {}/s, {served:.1}/s are served (target: within 10% of {RATE})",
                thousands(offered)
            ),
            (served / f64::from(RATE) - 1.0).abs() <= 0.1,
        ),
        (
            format!(
                "hot-key: {} reads of other keys are refused and {} served (target: none refused)",
                count(1, false),
                count(1, true)
            ),
            count(1, false) == 0 && count(1, true) > 0,
        ),
    ])
}

/// Two tenants send the mix open-loop, at half the rate that 16 synchronous clients reach through HAProxy.
fn half_load(bench: &Bench<'_>) -> io::Result<Vec<Verdict>> {
    let (haproxy, proxy) =
        (OtherProxy::haproxy(bench.dataset.node(), 1, bench.cancel)?, bench.start_proxy("")?);
    let full = Experiment::new(bench.dataset)
        .flood(&[&haproxy.listen], Noise { work: Work::Mixed, connections: 16, in_flight: 1, on_for: None });
    let each =
        (full.run("Finding the full load", bench.options, bench.cancel)?.flood.per_second() / 4.0) as u32;
    let half = |address| {
        Experiment::new(bench.dataset).paced(Tenant::Quiet, address, Work::Mixed, each).paced(
            Tenant::Noisy,
            address,
            Work::Mixed,
            each,
        )
    };
    let outcomes = bench.compare(
        "half-load",
        &[("HAProxy", half(&haproxy.listen)), ("proxy", half(&proxy.listen).watch(&proxy))],
    )?;
    let ([theirs, ours], errors) =
        ([0, 1].map(|at| outcomes[at].quiet.latency(0.99)), outcomes[1].quiet.errors.count);
    let (ratio, rate) = (ours.div_duration_f64(theirs), thousands((each * 2).into()));
    Ok(vec![
        (
            format!(
                "half-load: at {rate}/s, p99 is {ratio:.2} times HAProxy's {} ms (target: 1.2)",
                milliseconds(theirs)
            ),
            ratio <= 1.2,
        ),
        (format!("half-load: {errors} requests fail (target: 0)"), errors == 0),
    ])
}
