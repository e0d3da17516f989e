//! Where a fleet's state is kept: in Redis or Valkey, at a quota server, or in the quota server's own memory.

mod grpc;
mod limits;
mod memory;
pub mod redis;

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub(super) use self::grpc::entry_from_wire;
use self::{grpc::Grpc, memory::Memory, redis::Redis};
use super::seconds_now;
pub use super::wire::quota::{Hour, Use};
use crate::{
    config::fleet::Remote,
    limit::pool::{Drawn, Grant, Report},
    policy::TemporaryLimit,
    session::samples::TraceParent,
};

/// The most entries in one call.
pub const MAX_ENTRIES: usize = 1000;

pub(super) const MAX_LIMITS: usize = 128;

/// The store remembers the ids of this many limits, to tell one that has ended from one that it has lost.
const MAX_KNOWN_IDS: usize = 4096;

/// For how many seconds it remembers an id: twice as long as a limit can last.
const KNOWN_FOR: u32 = 48 * 3600;

/// For this many hours the store can tell use that it has counted from use that it has not.
pub const REPLAY_HOURS: u64 = 7 * 24;

/// For this many it keeps the totals.
const KEPT_HOURS: u64 = 400 * 24;

/// A quota that nobody has used for this many seconds is forgotten.
const POOL_LIFE: u32 = 24 * 3600;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub report: Option<Report>,
    pub used: Option<Use>,
}

#[derive(Clone, Debug)]
pub enum Change {
    /// It takes the place of one on the same subject.
    Put(Box<TemporaryLimit>),
    Remove(String),
    Restore(Restore),
}

/// What a proxy knows of the fleet's limits, for a store that has restarted empty or from an old snapshot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restore {
    /// The store takes those that it has never seen, unless it has another on the same subject.
    pub limits: Vec<TemporaryLimit>,
    /// Ids, with how many seconds ago each was removed. The store drops those that have not been set again since.
    pub removed: BTreeMap<String, f64>,
}

#[derive(Debug)]
pub struct Store(Backend);

#[derive(Debug)]
enum Backend {
    Memory(Mutex<Memory>),
    Redis(Redis),
    Grpc(Grpc),
}

impl Store {
    /// It connects in the background, in the current runtime. With no remote, the state is kept here.
    pub fn open(remote: Option<&Remote>, timeout: Duration) -> Self {
        Self(match remote {
            None => Backend::Memory(Mutex::default()),
            Some(remote) if remote.is_grpc() => Backend::Grpc(Grpc::open(remote.clone(), timeout)),
            Some(remote) => Backend::Redis(Redis::open(remote.clone(), timeout)),
        })
    }

    /// One outcome for each entry. Those for one shard share a connection, and leave together.
    pub async fn report(
        &self,
        fleet: &str,
        entries: &[Entry],
        trace: Option<TraceParent>,
    ) -> Vec<Result<Grant, String>> {
        match &self.0 {
            Backend::Memory(memory) => {
                entries.iter().map(|entry| memory.lock().report(fleet, entry, seconds_now())).collect()
            }
            Backend::Redis(redis) => {
                join_all(entries.iter().map(|entry| redis.report(fleet, entry, None))).await
            }
            Backend::Grpc(grpc) => grpc.report(fleet, entries, trace).await,
        }
    }

    /// `known` is the quota to go by if no proxy reports one.
    pub async fn draw(&self, fleet: &str, name: &str, known: f64, hits: u32) -> Result<Drawn, String> {
        match &self.0 {
            Backend::Memory(memory) => memory.lock().draw(fleet, name, known, hits, seconds_now()),
            Backend::Redis(redis) => redis.draw(fleet, name, known, hits, None).await,
            Backend::Grpc(_) => Err("one quota server cannot draw from another".into()),
        }
    }

    /// The fleet's temporary limits, after the change.
    pub async fn limits(&self, fleet: &str, change: Option<Change>) -> Result<Vec<TemporaryLimit>, String> {
        match &self.0 {
            Backend::Memory(memory) => memory.lock().limits(fleet, change, seconds_now()),
            Backend::Redis(redis) => redis.limits(fleet, change).await,
            Backend::Grpc(grpc) => grpc.limits(fleet, change).await,
        }
    }

    pub async fn usage(
        &self,
        fleet: &str,
        since_hour: u64,
        tenant: Option<&str>,
    ) -> Result<Vec<Hour>, String> {
        let mut hours = match &self.0 {
            Backend::Memory(memory) => memory.lock().usage(fleet, since_hour, tenant),
            Backend::Redis(redis) => redis.usage(fleet, since_hour, tenant).await?,
            Backend::Grpc(grpc) => grpc.usage(fleet, since_hour, tenant).await?,
        };
        hours.sort_by(|a, b| (a.hour, &a.tenant).cmp(&(b.hour, &b.tenant)));
        Ok(hours)
    }
}
