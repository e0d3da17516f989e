//! Deciding a whole read at once changes no decision, and not the order in which requests are served afterwards.

use super::rig::{Decision, Rig};
use crate::{policy::Request, statement::Digest};

/// Gives the decisions, the tenants' counters, and how many reads were decided at once.
fn play(limits: &str, seed: u64, one_by_one: bool) -> (Vec<Decision>, String, usize) {
    let tenants = "[[tenants]]\nname = 'b'\nweight = 3\n[[tenants]]\nname = 'c'\nweight = 7";
    let mut rig = Rig::new(&format!("{limits}\n{tenants}"), &["a", "b", "c"]);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut at_once = 0;
    for _ in 0..300 {
        rig.wait(rng.u64(..20));
        (0..rng.u8(..16)).for_each(|_| rig.answer());
        let client = rng.usize(..3);
        let statements = rng.u32(1..3);
        let requests = (0..rng.i16(1..12)).map(|stream| Request {
            // Each sampled request is decided alone.
            is_sampled: one_by_one,
            ..Request::new(stream, statements, rng.u64(..400), Digest(rng.u64(1..3)))
        });
        let exchange = &mut rig.clients[client].exchange;
        exchange.requests.extend(requests);
        exchange.all_or_none = true;
        rig.exchange(client);
        let exchange = &mut rig.clients[client].exchange;
        at_once += usize::from(exchange.requests.is_empty());
        exchange.all_or_none = false;
        rig.submit(client, []);
    }
    let counters = rig.admission.tenant_reports().into_iter().map(|tenant| tenant.counters);
    (rig.decisions, format!("{:?}", counters.collect::<Vec<_>>()), at_once)
}

fn compare(limits: &str) {
    for seed in 0..3 {
        let (expected, expected_counters, _) = play(limits, seed, true);
        let (decisions, counters, at_once) = play(limits, seed, false);
        assert!(decisions == expected, "{limits}, seed {seed}");
        assert_eq!(counters, expected_counters, "{limits}, seed {seed}");
        assert!((10..300).contains(&at_once), "{limits}: {at_once} reads were decided at once");
    }
}

#[test]
fn near_each_limit() {
    for on_limit in ["reject", "queue"] {
        for limits in [
            "adaptive.min_in_flight = 14",
            "global.max_in_flight = 14",
            "global = { rate = '1100/s', burst = 30 }",
            "global.max_bytes_in_flight = 7000",
            "defaults.rate = '400/s'\ndefaults.strategy = 'sliding-window'\nglobal.max_in_flight = 20",
            "defaults.bandwidth = '100KB/s'\nadaptive.min_in_flight = 20",
        ] {
            compare(&format!("defaults.on_limit = '{on_limit}'\n{limits}"));
        }
    }
}

#[test]
fn when_the_rate_is_spent() {
    for more in
        ["", "defaults.strategy = 'sliding-window'", "defaults.max_in_flight = 3", "defaults.ramp_up = '1s'"]
    {
        compare(&format!("defaults.on_limit = 'reject'\ndefaults.rate = '10/s'\n{more}"));
    }
}
