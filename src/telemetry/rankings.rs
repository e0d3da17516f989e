//! Who and what has sent the most in the last seconds, worked out from samples when it is asked for.

use std::{collections::HashMap, hash::Hash};

use serde::{Deserialize, Serialize};

use super::Spread;
use crate::{
    session::samples::Sample,
    statement::{Digest, Key},
};

/// So many of the first, by each measure, are given.
const PLACES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rankings {
    pub tenants: Vec<Ranked>,
    pub customers: Vec<Ranked>,
    pub addresses: Vec<Ranked>,
    pub statements: Vec<Ranked>,
    pub partitions: Vec<Ranked>,
}

/// Amounts are for one second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ranked {
    /// What `limit` knows it by.
    pub id: String,
    /// A statement's outline, a partition's table, or a customer's tenant.
    pub label: String,
    /// The tenant with the most requests in it, in the proxy with the most.
    pub tenant: String,
    pub key: Option<String>,
    /// With those that were refused.
    pub requests: f64,
    pub refused: f64,
    /// The sum of its requests' times at the nodes.
    pub node_seconds: f64,
    pub bytes: f64,
    pub p99_ms: Option<f64>,
    pub latency_us: Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    /// Time at the nodes
    #[default]
    Time,
    Requests,
    Bytes,
}

impl Measure {
    pub fn sort(self, rows: &mut [Ranked]) {
        let of = |row: &Ranked| match self {
            Self::Time => row.node_seconds,
            Self::Requests => row.requests,
            Self::Bytes => row.bytes,
        };
        rows.sort_by(|a, b| {
            of(b).total_cmp(&of(a)).then(b.requests.total_cmp(&a.requests)).then(a.id.cmp(&b.id))
        });
    }
}

impl Ranked {
    /// Adds the same thing's row from another proxy.
    pub fn add(&mut self, other: Self) {
        self.latency_us.add(&other.latency_us);
        self.p99_ms = self.latency_us.p99_ms();
        if other.requests > self.requests {
            (self.id, self.label, self.tenant, self.key) = (other.id, other.label, other.tenant, other.key);
        }
        self.requests += other.requests;
        self.refused += other.refused;
        self.node_seconds += other.node_seconds;
        self.bytes += other.bytes;
    }

    fn of(samples: &[&Sample], seconds: f64) -> Self {
        let (mut row, mut tenants) = (Self::default(), HashMap::<&str, u64>::new());
        for sample in samples {
            let (weight, rate) = (sample.choice.weight.into(), f64::from(sample.choice.weight) / seconds);
            *tenants.entry(&sample.tenant).or_default() += weight;
            row.requests += rate;
            row.bytes += rate * sample.bytes as f64;
            match sample.sent {
                Some(sent) => {
                    row.node_seconds += rate * (sample.ended - sent).as_secs_f64();
                    row.latency_us.record(sample.ended - sent, weight);
                }
                None => row.refused += rate,
            }
        }
        let tenant = tenants.into_iter().max_by_key(|(name, weight)| (*weight, *name)).unwrap_or_default().0;
        Self { tenant: tenant.into(), p99_ms: row.latency_us.p99_ms(), ..row }
    }
}

/// How much of partitions and customers the one who asks may learn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disclosure {
    /// A key could be guessed from its id, so ids are replaced by ones that say nothing.
    Nothing,
    Ids,
    Keys,
}

impl Rankings {
    pub fn all_mut(&mut self) -> [&mut Vec<Ranked>; 5] {
        [
            &mut self.tenants,
            &mut self.statements,
            &mut self.partitions,
            &mut self.customers,
            &mut self.addresses,
        ]
    }

    /// `samples` ended in the last so many `seconds`. `disguise` makes the ids that say nothing.
    pub(super) fn of(
        samples: &[&Sample],
        seconds: f64,
        disclosure: Disclosure,
        disguise: impl Fn(Digest) -> u64,
    ) -> Self {
        let name = |key: Option<&Key>, label: String| {
            let id = key.map_or(Digest::EMPTY, |key| key.id);
            let id = if disclosure == Disclosure::Nothing {
                format!("hidden-{:08x}", disguise(id) >> 32)
            } else {
                id.to_string()
            };
            (id, label, key.filter(|_| disclosure == Disclosure::Keys).and_then(Key::reveal))
        };
        let table = |sample: &Sample| {
            let part = sample.statement.parts.first();
            part.map(|part| format!("{}.{}", part.keyspace, part.table).escape_debug().to_string())
                .unwrap_or_default()
        };
        Self {
            tenants: rank(
                samples,
                seconds,
                |s| Some(&s.tenant),
                |s| (s.tenant.to_string(), String::new(), None),
            ),
            addresses: rank(
                samples,
                seconds,
                |s| Some(s.client),
                |s| (s.client.to_string(), String::new(), None),
            ),
            statements: rank(
                samples,
                seconds,
                |s| Some(s.digest()),
                |s| (s.digest().to_string(), s.statement.outline.to_string(), None),
            ),
            partitions: rank(
                samples,
                seconds,
                |s| Some(s.partition.as_ref()?.id),
                |s| name(s.partition.as_ref(), table(s)),
            ),
            customers: rank(
                samples,
                seconds,
                |s| Some((&s.tenant, s.customer.as_ref()?.id)),
                |s| name(s.customer.as_ref(), s.tenant.to_string()),
            ),
        }
    }
}

/// `describe` gives a group's id, label and key from one of its samples.
fn rank<'a, K: Hash + Eq>(
    samples: &[&'a Sample],
    seconds: f64,
    group: impl Fn(&'a Sample) -> Option<K>,
    describe: impl Fn(&Sample) -> (String, String, Option<String>),
) -> Vec<Ranked> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (key, sample) in samples.iter().filter_map(|sample| Some((group(sample)?, *sample))) {
        groups.entry(key).or_default().push(sample);
    }
    let row = |samples: &Vec<&Sample>| {
        let (id, label, key) = describe(samples.first()?);
        Some(Ranked { id, label, key, ..Ranked::of(samples, seconds) })
    };
    let (mut rest, mut first): (Vec<_>, _) = (groups.values().filter_map(row).collect(), Vec::new());
    for measure in [Measure::Time, Measure::Requests, Measure::Bytes] {
        measure.sort(&mut rest);
        first.extend(rest.drain(..PLACES.min(rest.len())));
    }
    Measure::Time.sort(&mut first);
    first
}
