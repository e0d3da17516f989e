//! What proxies share: quotas and their stores, counts of use, the quota server, and policy from etcd.
//!
//! No request waits for any of it.

mod channel;
pub mod etcd;
mod limits;
mod link;
pub mod member;
pub mod server;
pub mod spool;
pub mod store;
mod usage;

#[allow(unreachable_pub, clippy::all, clippy::pedantic, clippy::restriction, reason = "generated")]
mod wire {
    pub(super) mod quota {
        tonic::include_proto!("cql_throttle.quota.v1");
    }
    pub(super) mod envoy {
        tonic::include_proto!("envoy.service.ratelimit.v3");
    }
    pub(super) mod etcd {
        tonic::include_proto!("etcdserverpb");
    }
    pub(super) const SERVED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/served.bin"));
}

use std::time::UNIX_EPOCH;

/// Since 1970.
pub fn seconds_now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a time since 1970")]
fn hour_of(seconds: f64) -> u64 {
    (seconds / 3600.0) as u64
}

pub fn hour_now() -> u64 {
    hour_of(seconds_now())
}
