//! The whole proxy but its sockets, on virtual time, with seeded random clients, limits, reloads, splits, hang-ups and
//! faults of nodes. `CQL_THROTTLE_SEEDS`, as `7` or `0..100000`, says which seeds to run.

mod allocations;
mod bundles;
mod long_steps;
mod pair;
mod peer;
mod scripted;
mod settings;

use std::{
    env,
    hash::{DefaultHasher, Hasher},
    ops::Range,
    panic,
    sync::Arc,
    thread,
    time::Duration,
};

use fastrand::Rng;

use self::{
    pair::Pair,
    settings::{Promises, RATE, TENANT_IN_FLIGHT},
};
use super::Context;
use crate::{admission::Outcome, config::Config, moment::Moment, topology::settings::Mode, wakeup::Wakeup};

/// Its sampler takes few requests, as it does under load.
fn context(config: Config, rng: &mut Rng) -> Arc<Context> {
    let context = Context::new(config.policy, config.topology, config.timeouts, rng.u64(..));
    (0..8000).for_each(|_| _ = context.sampler.choose(rng.u64(..), None));
    context.sampler.next_round();
    context.into()
}

#[derive(Debug, PartialEq, Eq)]
struct Run {
    seed: u64,
    executed: usize,
    refused: usize,
    merged: u64,
    /// It differs if any request was decided otherwise, or at another time.
    trace: u64,
}

fn run(seed: u64) -> Run {
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(!seed);
    let promises = Promises::new(&mut rng);
    let mut config = promises.config(&mut rng);
    config.topology.mode = rng.choice([Mode::Gateway, Mode::Colocated, Mode::Sidecar]).unwrap();
    let context = context(config, &mut rng);
    let mut timer = Wakeup::new();
    let mut trace = DefaultHasher::new();
    let (mut now, mut pairs, mut to_connect) = (Moment::START, Vec::new(), 8);
    // The burst, and what a timer that is late may make up for.
    let capacity = RATE * 0.11 + 1.0;
    let (mut executed, mut refused, mut sent, mut tokens) = (0, 0, 0, capacity);
    while to_connect > 0 || !pairs.is_empty() {
        let step = Duration::from_micros(rng.u64(..2000));
        now = now + step;
        assert!(now < Moment::START + Duration::from_secs(120), "a request was never answered");
        if to_connect > 0 && rng.u8(..20) == 0 {
            to_connect -= 1;
            pairs.push(Pair::new(&context, &mut rng, now));
        }
        if rng.u16(..200) == 0 {
            context.reload(promises.config(&mut rng).policy, now);
        }
        if rng.u16(..200) == 0 {
            context.change_policy(|admission| admission.review_canary(now));
            context.admission.expire_temporaries(now);
            context.admission.tidy(now);
        }
        if rng.u16(..400) == 0 {
            let (limit, rule) = settings::temporary_limit(&mut rng);
            // One that is there already is lifted instead.
            if context.admission.remove_temporary(rule.id, now).is_none() {
                context.admission.add_temporary(limit, rule, now).unwrap();
            }
        }
        if timer.take(now) {
            timer.timer = context.admission.handle_timeout(now, &timer.waker());
        }
        assert!(!context.admission.lock().has_timer_due(now), "the timer's wake-up was lost");
        for pair in pairs.extract_if(.., |pair| !pair.play(&mut rng, now)) {
            executed += pair.executed.len();
            refused += pair.refused.len();
            trace.write_u64(pair.trace.finish());
        }

        assert!(
            pairs.iter().map(|pair: &Pair| pair.work_at_node(now)).sum::<usize>() as u64
                <= promises.in_flight,
            "too many in flight"
        );
        let admission = &context.admission;
        let before =
            std::mem::replace(&mut sent, admission.node_reports().iter().map(|node| node.requests).sum());
        tokens = (tokens + RATE * step.as_secs_f64()).min(capacity) - (sent - before) as f64;
        assert!(!promises.has_rate || tokens >= 0.0, "the rate was exceeded");
        if promises.limits_tenants && sent > before {
            assert!(
                admission.tenant_reports().iter().all(|tenant| tenant.counters.in_flight <= TENANT_IN_FLIGHT)
            );
        }
    }
    let admission = &context.admission;
    let mut merged = 0;
    for tenant in admission.tenant_reports() {
        merged += tenant.counters.decisions.get(&(Outcome::Merged, None)).unwrap_or(&0);
        let (counters, queues) = (&tenant.counters, [tenant.queued, tenant.queued_bytes]);
        assert_eq!([[counters.in_flight, counters.bytes_in_flight], queues], [[0; 2]; 2]);
        assert_eq!(tenant.connections, 0);
        trace.write(format!("{:?}", (counters.admitted, &counters.decisions, &counters.observed)).as_bytes());
    }
    assert!(admission.node_reports().iter().all(|node| node.in_flight + node.queued == 0));
    assert_eq!(context.memory.used(), 0);
    assert!(context.groups.is_empty());
    Run { seed, executed, refused, merged, trace: trace.finish() }
}

fn seeds() -> Range<u64> {
    let text = env::var("CQL_THROTTLE_SEEDS").unwrap_or("0..300".into());
    let numbers: Vec<u64> = text.split("..").map(|number| number.parse().unwrap()).collect();
    numbers[0]..*numbers.get(1).unwrap_or(&(numbers[0] + 1))
}

#[test]
fn every_request_gets_exactly_one_answer_no_limit_is_exceeded_and_every_gauge_returns_to_zero() {
    let threads = thread::available_parallelism().unwrap().get();
    let share = |first| {
        let attempt = |seed| {
            panic::catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("CQL_THROTTLE_SEEDS={seed} fails"))
        };
        seeds().skip(first).step_by(threads).map(attempt).collect::<Vec<_>>()
    };
    let mut runs: Vec<_> = thread::scope(|scope| {
        let handles: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        handles.into_iter().flat_map(|handle| handle.join().unwrap()).collect()
    });
    runs.sort_by_key(|run| run.seed);
    runs.iter().take(1000).for_each(|run| println!("{run:?}"));
    let executed: usize = runs.iter().map(|run| run.executed).sum();
    let refused: usize = runs.iter().map(|run| run.refused).sum();
    let merged: u64 = runs.iter().map(|run| run.merged).sum();
    println!("{} seeds: {executed} requests executed, {refused} refused, {merged} merged", runs.len());
    assert!(runs.len() < 100 || merged > runs.len() as u64);
    assert!(runs.len() < 100 || executed.min(refused) > 50 * runs.len());
}

#[test]
fn a_seed_replays() {
    (0..10).for_each(|seed| assert_eq!(run(seed), run(seed), "seed {seed}"));
}
