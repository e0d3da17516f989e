//! Rates under ten times their load, and backpressure. Each run is counted from its first request.

use std::{thread::sleep, time::Duration};

use testkit::{ALL_STREAMS, Dialect, Load, Node, Request, wire::HEADER_LEN};

use crate::{Figure, Proxy};

const SPAN: Duration = Duration::from_secs(10);
const RATE: u32 = 500;
const MIB: f64 = (1 << 20) as f64;

/// Offers ten times `RATE`, and gives the results that came each second.
fn flood(limits: &str, request: Request) -> f64 {
    let node = Node::start();
    let proxy = Proxy::start(&node, &format!("[defaults]\n{limits}"));
    let load = Load::open(proxy.client("app"), request, 10 * RATE);
    sleep(SPAN);
    let results = load.results();
    load.stop();
    results as f64 / SPAN.as_secs_f64()
}

fn percent_of_limit(served: f64, limit: f64) -> Figure {
    Figure::within("served, % of the limit", 100.0 * served / limit, 98.0, 102.0)
}

pub fn rate(strategy: &str, on_limit: &str) -> Vec<Figure> {
    let limits = format!("rate = '{RATE}/s'\nstrategy = '{strategy}'\non_limit = '{on_limit}'");
    vec![percent_of_limit(flood(&limits, Request::read()), RATE.into())]
}

pub fn bandwidth(on_limit: &str) -> Vec<Figure> {
    const ANSWER_LEN: usize = 2048;
    let request = Request::read_of(ANSWER_LEN);
    let bytes_each = HEADER_LEN + request.envelope(Dialect::V4, 0).body.len() + ANSWER_LEN;
    let served = flood(&format!("bandwidth = '1MiB/s'\non_limit = '{on_limit}'"), request);
    vec![percent_of_limit(served * bytes_each as f64, MIB)]
}

fn backpressure(node: &Node) -> Proxy {
    Proxy::start(node, &format!("[defaults]\nrate = '{RATE}/s'"))
}

pub fn thousand_in_flight() -> Vec<Figure> {
    let node = Node::start();
    let proxy = backpressure(&node);
    let load = Load::closed(proxy.client("app"), Request::read(), 1000);
    sleep(SPAN);
    let report = load.stop();
    let served = report.results as f64 / SPAN.as_secs_f64();
    vec![Figure::at_most("errors", report.errors.count as f64, 0.0), percent_of_limit(served, RATE.into())]
}

pub fn endless_writer() -> Vec<Figure> {
    // Long enough for the queue to fill and turn over once.
    const FILLING: Duration = Duration::from_secs(3);
    let node = Node::start();
    let proxy = backpressure(&node);
    // So large that stream ids outlast the queue and the kernel's buffers.
    let load = Load::closed(proxy.client("app"), Request::write_of(16 << 10, Dialect::V4), ALL_STREAMS);
    sleep(FILLING);
    let filled = proxy.peak_resident_bytes() as f64;
    sleep(SPAN - FILLING);
    let peak = proxy.peak_resident_bytes() as f64;
    let report = load.stop();
    vec![
        Figure::at_least("time blocked by TCP, %", 100.0 * report.time_in_write.div_duration_f64(SPAN), 90.0),
        Figure::at_most("errors", report.errors.count as f64, 0.0),
        Figure::note("peak resident memory at 3 s, MiB", filled / MIB),
        Figure::at_most("peak at 10 s, over that at 3 s", peak / filled, 1.1),
    ]
}
