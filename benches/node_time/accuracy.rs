//! Reported node time, and `max_share`, beside the CPU time of the node's process.

use std::{thread::sleep, time::Duration};

use testkit::{Client, Load, Request, figures::Figure};

use crate::{
    Proxy,
    shop::{POINT, SCAN, Shop, WIDE, flood, prepared},
};

/// Each with a rate that takes a part of a core, and another part than the others do.
const KINDS: [(&str, &str, u32); 3] =
    [("point reads", POINT, 3000), ("wide reads", WIDE, 100), ("scans", SCAN, 20)];
const RUN: Duration = Duration::from_secs(5);

/// Each kind runs alone through a new proxy: at a steady rate, as a flood of a statement that has been seen on an idle
/// node, and as a flood of one that has not.
pub fn beside_cpu(shop: &Shop) -> Vec<Figure> {
    let known_flood = |mut client: Client, request: Request, _| {
        (0..10).for_each(|_| _ = client.ask(&request).expect_result());
        Load::closed(client, request, 32)
    };
    let ways = [
        ("steady", Load::open as fn(Client, Request, u32) -> Load),
        ("flood", known_flood),
        ("new flood", |client, request, _| Load::closed(client, request, 32)),
    ];
    let mut figures = Vec::new();
    for (way, start) in ways {
        let measured = KINDS.map(|(_, text, rate)| {
            let proxy = shop.proxy("");
            let (client, request) = prepared(proxy.listen, "web", text);
            shop.await_idle();
            let before = shop.cpu_seconds();
            let _load = start(client, request, rate);
            sleep(RUN);
            [node_time(&proxy), shop.cpu_seconds() - before]
        });
        let [all_reported, all_cpu] = [0, 1].map(|at| measured.iter().map(|both| both[at]).sum::<f64>());
        for ((kind, ..), [reported, cpu]) in KINDS.into_iter().zip(measured) {
            let error = 100.0 * ((reported / all_reported) / (cpu / all_cpu) - 1.0);
            figures.push(Figure::within(
                &format!("{way}, {kind}: error of the share, %"),
                error,
                -25.0,
                25.0,
            ));
            figures.push(Figure::note(&format!("{way}, {kind}: node time over CPU"), reported / cpu));
        }
    }
    figures
}

fn node_time(proxy: &Proxy) -> f64 {
    proxy.metrics().get("node_time_seconds_total", &[("tenant", "web")]).unwrap()
}

/// A flood that is capped at a quarter, from its first request, over the most that one with no cap gets.
pub fn max_share(shop: &Shop) -> Vec<Figure> {
    let kept = |(kind, text, _)| {
        let run = |share, in_flight, length: Duration| {
            let proxy = shop.proxy(&format!("[defaults]\nmax_share = '{share}'\nmax_wait = '1min'"));
            shop.await_idle();
            let load = flood(proxy.listen, "web", text, in_flight);
            sleep(length);
            (
                load.stop().results as f64 / length.as_secs_f64(),
                proxy.metrics().get("node_capacity", &[]).unwrap(),
            )
        };
        let free = run("unlimited", 4, RUN / 2).0.max(run("unlimited", 256, RUN / 2).0);
        let (capped, capacity) = run("25%", 256, RUN * 2);
        [
            Figure::note(&format!("{kind} at 25%, of their uncapped throughput, %"), 100.0 * capped / free),
            Figure::note("the capacity that was found", capacity),
        ]
    };
    KINDS.into_iter().flat_map(kept).collect()
}
