//! What the tests and the benchmarks share. docs/testing.md says which part to use for what.
//!
//! The strict [`Client`] and the faithful [`Node`] use none of the proxy's protocol code, so a mistake there cannot
//! cancel itself out.

mod client;
mod collector;
pub mod fast;
pub mod figures;
pub mod load;
mod metrics;
mod node;
mod notation;
pub mod parsers;
mod process;
mod reply;
mod request;
pub mod rig;
mod ring;
mod servers;
mod tls;
pub mod virtual_node;
pub mod wire;

use std::{
    fmt::Debug,
    net::{IpAddr, Ipv4Addr},
    sync::atomic::{AtomicU16, Ordering},
    thread,
    time::{Duration, Instant},
};

pub use self::{
    client::{Client, Login, PASSWORD, Receiver, Sender},
    collector::Collector,
    load::{ALL_STREAMS, Load},
    metrics::{Labels, Metrics},
    node::{Executed, Member, Node, Product, Stats},
    notation::ip_octets,
    process::{Binary, Proxy, run, signal},
    reply::{Reply, Rows, code},
    request::{Consistency, Entry, HEAVY, Message, READ, Request, noise},
    ring::Ring,
    servers::{Server, shard_of, tool, valkey_cluster},
    tls::{Authority, Tunnel},
    wire::{Compression, Dialect},
};

/// How long anything that must happen may take. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(20);

/// Polls until `probe` gives a value, and fails with its last complaint at the deadline.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(complaint) => assert!(start.elapsed() < DEADLINE, "after {DEADLINE:?}: {complaint}"),
        }
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// Polls until `probe` gives `expected`.
#[track_caller]
pub fn await_eq<T: PartialEq + Debug>(what: &str, expected: T, mut probe: impl FnMut() -> T) {
    eventually(|| {
        let seen = probe();
        if seen == expected { Ok(()) } else { Err(format!("{what} is {seen:?}, not {expected:?}")) }
    });
}

/// A loopback address that nothing else in this process has, so a port on it stays free while its owner is down.
pub fn fresh_ip() -> IpAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let n = NEXT.fetch_add(1, Ordering::Relaxed);
    let process = 100 + (std::process::id() % 100) as u8;
    Ipv4Addr::new(127, process, (n / 250) as u8, 1 + (n % 250) as u8).into()
}
