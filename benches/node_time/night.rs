//! Five minutes stand for an hour of three tenants, one of which floods the node with scans once. A restarted proxy must
//! name that flood, and suggest limits that hold back floods and nothing else.

use std::{
    fs,
    sync::Arc,
    thread::sleep,
    time::{Duration, UNIX_EPOCH},
};

use tempfile::TempDir;
use testkit::{Load, figures::Figure, fresh_ip, load::Report};

use crate::{
    Proxy,
    shop::{POINT, SCAN, Shop, WIDE, WRITE, flood, prepared},
};

/// Each with its requests a second.
const USUAL: [(&str, &str, u32); 5] = [
    ("web", POINT, 500),
    ("web", WIDE, 5),
    ("ingest", WRITE, 200),
    ("reports", POINT, 20),
    ("reports", SCAN, 2),
];

fn traffic(proxy: &Proxy, times: u32) -> [Load; 5] {
    let clients = USUAL.map(|(role, text, rate)| (prepared(proxy.listen, role, text), rate));
    clients.map(|((client, request), rate)| Load::open(client, request, rate * times))
}

fn run_for(seconds: u64, loads: [Load; 5]) -> [Report; 5] {
    sleep(Duration::from_secs(seconds));
    loads.map(Load::stop)
}

pub fn run(shop: &Shop) -> Vec<Figure> {
    let folder = Arc::new(TempDir::new().unwrap());
    let settings = format!("listen = '{}:9043'\ncassandra.topology = 'colocated'", fresh_ip());
    let start = || Proxy::in_folder(Arc::clone(&folder), &[shop.address], &settings, &[]);
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();

    let proxy = start();
    let usual = traffic(&proxy, 1);
    sleep(Duration::from_secs(150));
    let (began, scans) = (now(), flood(proxy.listen, "reports", SCAN, 64));
    sleep(Duration::from_secs(15));
    drop(scans);
    let ended = now();
    run_for(135, usual);
    proxy.stop("TERM");

    let proxy = start();
    let text = proxy.command(&["top", "--since", "1h"]);
    eprintln!("{text}");
    let past = proxy.json(&["top", "--since", "1h"]);
    let stretches = past["stretches"].as_array().unwrap();
    let largest = stretches.iter().max_by_key(|stretch| stretch["delayed"].as_u64()).unwrap();
    let times = [&largest["began"], &past["tenants"]["reports"]["total"]["peak_at"]];
    let is_named = largest["tenant"] == "reports"
        && largest["outline"] == "SELECT count (*) FROM shop.items"
        && times.iter().all(|time| (began - 2..=ended + 2).contains(&time.as_u64().unwrap()));

    let suggested = proxy.command(&["suggest", "--config", proxy.file().to_str().unwrap()]);
    eprintln!("{suggested}");
    fs::write(proxy.file(), &suggested).unwrap();
    let check = proxy.with_file(&["check"]).0;
    eprintln!("{}", proxy.command(&["suggest", "--try", proxy.file().to_str().unwrap()]));
    proxy.reload(&suggested);
    let errors: u64 = run_for(30, traffic(&proxy, 1)).iter().map(|report| report.errors.count).sum();
    let floods = run_for(20, traffic(&proxy, 10));

    let mut figures = vec![
        Figure::at_least(
            "the flood's tenant, statement and minute are named",
            f64::from(u8::from(is_named)),
            1.0,
        ),
        Figure::at_most("exit code of check on the suggestion", check.into(), 0.0),
        Figure::at_most("refused of the usual traffic under it", errors as f64, 0.0),
    ];
    for (what, rows) in [("web", 0..2), ("ingest", 2..3), ("reports", 3..5), ("reports' scans", 4..5)] {
        let served: u64 = floods[rows.clone()].iter().map(|report| report.results).sum();
        let usual: u32 = USUAL[rows].iter().map(|(.., rate)| rate).sum();
        let times = served as f64 / 20.0 / f64::from(usual);
        figures.push(Figure::at_most(&format!("tenfold flood of {what}, served over its usual"), times, 2.5));
    }
    figures
}
