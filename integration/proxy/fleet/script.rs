//! The script in Redis and the pool in Rust are one algorithm.

use std::time::Duration;

use cql_throttle::{
    config::fleet::Remote,
    fleet::store::{Entry, redis::Redis},
    limit::pool::{Pool, Report},
};

use crate::support::*;

#[tokio::test]
async fn both_answer_alike_to_random_reports_repeats_silences_and_draws() {
    let store = Server::valkey();
    let redis = Redis::open(Remote { urls: vec![store.url("redis")], ..Remote::default() }, DEADLINE);
    for seed in 0..10 {
        let (mut rng, mut pool, mut now) = (fastrand::Rng::with_seed(seed), Pool::default(), 1.8e9);
        let (name, mut sequences) = (format!("rule:{seed}"), [0; 6]);
        for step in 0..400 {
            now += Duration::from_millis(if rng.u8(..20) == 0 { rng.u64(..9000) } else { rng.u64(..200) })
                .as_secs_f64();
            let quota = rng.choice([1000.0, 1000.0, 1000.0, 0.5, 0.0]).unwrap();
            let [ours, theirs] = if step > 0 && rng.u8(..6) == 0 {
                let most = rng.choice([50, 50, 4000]).unwrap();
                let hits = rng.u32(..most);
                let both = [
                    pool.draw(quota, hits.into(), now),
                    redis.draw("f", &name, quota, hits, Some(now)).await.unwrap(),
                ];
                both.map(|drawn| [u8::from(drawn.passed).into(), drawn.quota, drawn.level])
            } else {
                let seat = rng.usize(..sequences.len());
                sequences[seat] += u64::from(rng.u8(..5) != 0);
                let report = Report {
                    seat: u64::MAX - seat as u64,
                    sequence: sequences[seat],
                    host: seat as u64 / 2,
                    quota,
                    admitted: rng.u64(..300),
                    demand: rng.u32(..2000).into(),
                    next_in: 0.1,
                    reserve_for: rng.choice([0.0, 5.0]).unwrap(),
                    holds: rng.choice([0.0, 0.25]).unwrap(),
                    leaving: rng.u8(..15) == 0,
                };
                let entry = Entry { name: name.clone(), report: Some(report), used: None };
                let both = [pool.report(&report, now), redis.report("f", &entry, Some(now)).await.unwrap()];
                both.map(|grant| [grant.share, grant.level, grant.demand])
            };
            assert!(
                ours.iter().zip(theirs).all(|(a, b): (&f64, f64)| (a - b).abs() < 1e-6),
                "seed {seed}, step {step}: {ours:?}, {theirs:?}"
            );
        }
    }
}
