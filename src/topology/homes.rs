//! The loopback address, or *home*, at which a sidecar serves each node.
//!
//! A home follows from the node's own address alone, so it is the same after a restart and in every pod.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;

use crate::statement::Digest;

/// The homes that `host` may have, best first.
pub(super) fn candidates(host: &str, range: Ipv4Net) -> impl Iterator<Item = Ipv4Addr> {
    let mask = range.hostmask().to_bits();
    let hash = |bytes: &[u8]| {
        let [a, b, c, d, e, f, g, h] = Digest::EMPTY.with(bytes.iter().copied()).0.to_be_bytes();
        u32::from_be_bytes([a, b, c, d]) ^ u32::from_be_bytes([e, f, g, h])
    };
    let first = match host.parse() {
        // Nodes of one network keep their distance from each other, so they cannot collide.
        Ok(IpAddr::V4(ip)) => hash(&(ip.to_bits() & !mask).to_be_bytes()).wrapping_add(ip.to_bits()),
        Ok(IpAddr::V6(ip)) => hash(&ip.octets()),
        Err(_) => hash(host.as_bytes()),
    };
    (0..=mask)
        .map(move |step| Ipv4Addr::from_bits(range.network().to_bits() | (first.wrapping_add(step) & mask)))
        .filter(move |home| ![range.network(), range.broadcast()].contains(home))
}
