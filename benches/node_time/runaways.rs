//! Reads of a partition with so many tombstones that the node warns of them, or gives them up.

use std::{thread::sleep, time::Duration};

use testkit::{Load, Login, figures::Figure};

use crate::shop::{POINT, Shop, flood, prepared, run};

pub fn tombstones(shop: &Shop) -> Vec<Figure> {
    let mut figures = Vec::new();
    let mut client = Login::user("web").connect(shop.address);
    for (tombstones, trouble) in [(3000, "tombstone warnings"), (6000, "read failures")] {
        (0..tombstones)
            .for_each(|c| run(&mut client, &format!("DELETE FROM shop.queue WHERE k = 0 AND c = {c}")));
        let [free, held] = [false, true].map(|holds| {
            let proxy = shop.proxy(&format!("breaker.hold_runaways = {holds}"));
            let (client, request) = prepared(proxy.listen, "web", POINT);
            let _runaway = flood(proxy.listen, "web", "SELECT c FROM shop.queue WHERE k = 0", 64);
            let others = Load::open(client, request, 200);
            sleep(Duration::from_secs(6));
            proxy.await_log(&[("message", "runaway statement"), ("trouble", trouble)]);
            others.stop()
        });
        let median = |report: &testkit::load::Report| report.latency(0.5).as_secs_f64();
        figures.push(Figure::at_least(
            &format!("{trouble}: others' median, times lower"),
            median(&free) / median(&held),
            2.0,
        ));
        figures.push(Figure::at_most("their errors", held.errors.count as f64, 0.0));
    }
    figures
}
