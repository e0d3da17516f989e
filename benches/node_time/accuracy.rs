//! Reported node time, and `max_share`, beside the CPU time of the node's process.

use std::{thread::sleep, time::Duration};

use testkit::figures::Figure;

use crate::shop::{POINT, SCAN, Shop, WIDE, flood};

const KINDS: [(&str, &str); 3] = [("point reads", POINT), ("wide reads", WIDE), ("scans", SCAN)];
const RUN: Duration = Duration::from_secs(6);

/// Each kind runs alone, first with one in flight and then with enough to fill the node.
pub fn beside_cpu(shop: &Shop) -> Vec<Figure> {
    let mut figures = Vec::new();
    for in_flight in [1, 32] {
        let measured = KINDS.map(|(_, text)| {
            let proxy = shop.proxy("");
            let load = flood(proxy.listen, "web", text, in_flight);
            let before = shop.cpu_seconds();
            sleep(RUN);
            let cpu = shop.cpu_seconds() - before;
            let reported = proxy.metrics().get("node_time_seconds_total", &[("tenant", "web")]).unwrap();
            drop(load);
            [reported, cpu]
        });
        let [all_reported, all_cpu] = [0, 1].map(|at| measured.iter().map(|both| both[at]).sum::<f64>());
        for ((kind, _), [reported, cpu]) in KINDS.into_iter().zip(measured) {
            let error = 100.0 * ((reported / all_reported) / (cpu / all_cpu) - 1.0);
            let what = format!("{in_flight} in flight, {kind}");
            figures.push(Figure::within(&format!("{what}: error of the share, %"), error, -25.0, 25.0));
            figures.push(Figure::note(&format!("{what}: node time over CPU"), reported / cpu));
        }
    }
    figures
}

/// A flood that is capped at a quarter, from its first request, over the same flood with no cap.
pub fn max_share(shop: &Shop) -> Vec<Figure> {
    let kept = |(kind, text)| {
        let [free, capped] = ["unlimited", "25%"].map(|share| {
            let proxy = shop.proxy(&format!("[defaults]\nmax_share = '{share}'\nmax_wait = '1min'"));
            let load = flood(proxy.listen, "web", text, 64);
            sleep(RUN);
            load.stop().results as f64
        });
        Figure::note(&format!("{kind} at 25%, of their uncapped throughput, %"), 100.0 * capped / free)
    };
    KINDS.map(kept).into()
}
