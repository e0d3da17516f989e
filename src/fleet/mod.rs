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

#[allow(clippy::all, clippy::pedantic, clippy::restriction, reason = "generated")]
mod wire {
    pub mod quota {
        tonic::include_proto!("cql_throttle.quota.v1");
    }
    pub mod envoy {
        tonic::include_proto!("envoy.service.ratelimit.v3");
    }
    pub mod etcd {
        tonic::include_proto!("etcdserverpb");
    }
    pub const SERVED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/served.bin"));
}

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use crate::config::Config;

/// Since 1970.
pub fn seconds_now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

pub fn hour_now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 3600
}

/// Where the spool and the cached policy are kept.
pub fn state_dir(config: &Config) -> PathBuf {
    let own = || {
        dirs::state_dir()
            .or_else(dirs::data_local_dir)
            .unwrap_or("/var/lib".into())
            .join(env!("CARGO_PKG_NAME"))
    };
    config.state_dir.clone().unwrap_or_else(own)
}

/// After a crash the file is whole, as it was or as it is to be.
fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (folder, draft) =
        (path.parent().unwrap_or(path), path.with_extension(format!("{}.draft", std::process::id())));
    fs::create_dir_all(folder)?;
    let written =
        File::create(&draft).and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()));
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))?;
    File::open(folder)?.sync_all()
}

/// An error with its causes, which libraries often leave out of their own text.
fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<_> =
        std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    parts.dedup();
    parts.join(": ")
}
