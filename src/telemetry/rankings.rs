//! Who and what has sent the most in the last seconds, worked out from samples when it is asked for.

use std::{collections::HashMap, fmt::Display, hash::Hash};

use serde::{Deserialize, Serialize};

use crate::{
    session::{
        samples::Sample,
        touched::{Partitions, Touched},
    },
    spread::Spread,
    statement::{Digest, Key},
};

/// A ranking holds this many of the top rows by each measure.
const MAX_ROWS: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rankings {
    pub tenants: Vec<Ranked>,
    pub customers: Vec<Ranked>,
    pub addresses: Vec<Ranked>,
    pub statements: Vec<Ranked>,
    pub partitions: Vec<Ranked>,
}

/// Amounts are for one second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Ranked {
    /// What `limit` knows it by.
    pub id: String,
    /// A statement's outline, a partition's table, or a customer's tenant.
    pub label: String,
    /// The tenant with the most requests in it, in the proxy with the most.
    pub tenant: String,
    pub key: Option<String>,
    /// Includes those that were refused.
    pub requests: f64,
    pub refused: f64,
    /// The sum of its requests' times at the nodes.
    pub node_seconds: f64,
    pub bytes: f64,
    pub p99_ms: Option<f64>,
    pub latency_us: Spread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Measure {
    /// Time at the nodes
    #[default]
    Time,
    Requests,
    Bytes,
}

impl Measure {
    pub(crate) fn sort(self, rows: &mut [Ranked]) {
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

/// A sample, as it counts in one row.
#[derive(Clone, Copy)]
struct Member<'a> {
    sample: &'a Sample,
    /// Set only in the ranking of partitions.
    partition: Option<&'a Touched>,
    /// For how many of the request's partitions it stands, if only some were kept.
    stands_for: f64,
    /// Its part of the request's time and bytes.
    share: f64,
}

impl<'a> Member<'a> {
    fn whole(sample: &'a Sample) -> Self {
        Self { sample, partition: None, stands_for: 1.0, share: 1.0 }
    }

    /// The name of its partition's table, as text that is safe to show.
    fn table(self) -> Option<String> {
        let part = self.partition?.part.as_deref().or(self.sample.statement.first.as_ref())?;
        Some(format!("{}.{}", part.keyspace, part.table).escape_debug().to_string())
    }

    fn for_each_partition(sample: &'a Sample) -> impl Iterator<Item = Self> {
        let Partitions { kept, count } = &sample.partitions;
        let stands_for = *count as f64 / kept.len() as f64;
        let share = 1.0 / *count as f64;
        kept.iter().map(move |touched| Self { sample, partition: Some(touched), stands_for, share })
    }
}

impl Ranked {
    /// Adds the same thing's row from another proxy.
    pub(crate) fn add(&mut self, other: Self) {
        self.latency_us.add(&other.latency_us);
        self.p99_ms = self.latency_us.p99_ms();
        if other.requests > self.requests {
            self.id = other.id;
            self.label = other.label;
            self.tenant = other.tenant;
            self.key = other.key;
        }
        self.requests += other.requests;
        self.refused += other.refused;
        self.node_seconds += other.node_seconds;
        self.bytes += other.bytes;
    }

    fn with_amounts(mut self, members: &[Member<'_>], seconds: f64) -> Self {
        let mut tenants = HashMap::<&str, u64>::new();
        for Member { sample, stands_for, share, .. } in members {
            let weight = sample.choice.weight.into();
            let rate = f64::from(sample.choice.weight) * stands_for / seconds;
            *tenants.entry(&sample.tenant).or_default() += weight;
            self.requests += rate;
            self.bytes += rate * share * sample.bytes as f64;
            match sample.sent {
                Some(sent) => {
                    self.node_seconds += rate * share * (sample.ended - sent).as_secs_f64();
                    self.latency_us.record(sample.ended - sent, weight);
                }
                None => self.refused += rate,
            }
        }
        let tenant = tenants.into_iter().max_by_key(|(name, weight)| (*weight, *name)).unwrap_or_default().0;
        Self { tenant: tenant.into(), p99_ms: self.latency_us.p99_ms(), ..self }
    }
}

/// How much of partitions and customers the one who asks may learn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disclosure {
    /// A key could be guessed from its id, so ids are replaced by ones that say nothing.
    Nothing,
    Ids,
    Keys,
}

impl Rankings {
    pub(crate) fn all_mut(&mut self) -> [&mut Vec<Ranked>; 5] {
        [
            &mut self.tenants,
            &mut self.statements,
            &mut self.partitions,
            &mut self.customers,
            &mut self.addresses,
        ]
    }

    /// `samples` cover the last `seconds`. `hash_id` gives the stand-in for an id that must be hidden.
    pub(super) fn of(
        samples: &[&Sample],
        seconds: f64,
        disclosure: Disclosure,
        hash_id: impl Fn(Digest) -> u64,
    ) -> Self {
        let named = |id: &dyn Display| Ranked { id: id.to_string(), ..Ranked::default() };
        let keyed = |key: &Key, label: String| {
            let id = match disclosure {
                Disclosure::Nothing => format!("hidden-{:08x}", hash_id(key.id) >> 32),
                Disclosure::Ids | Disclosure::Keys => key.id.to_string(),
            };
            let key = if disclosure == Disclosure::Keys { key.reveal() } else { None };
            Ranked { id, label, key, ..Ranked::default() }
        };
        let whole = || samples.iter().copied().map(Member::whole);
        let partitions = samples.iter().copied().flat_map(Member::for_each_partition);
        Self {
            tenants: rank(whole(), seconds, |m| Some(&m.sample.tenant), |m| Some(named(&m.sample.tenant))),
            addresses: rank(whole(), seconds, |m| Some(m.sample.client), |m| Some(named(&m.sample.client))),
            statements: rank(
                whole(),
                seconds,
                |m| Some(m.sample.digest()),
                |m| {
                    Some(Ranked {
                        label: m.sample.statement.outline.to_string(),
                        ..named(&m.sample.digest())
                    })
                },
            ),
            partitions: rank(
                partitions,
                seconds,
                |m| Some(m.partition?.key.id),
                |m| Some(keyed(&m.partition?.key, m.table().unwrap_or_default())),
            ),
            customers: rank(
                whole(),
                seconds,
                |m| Some((&m.sample.tenant, m.sample.customer.as_ref()?.id)),
                |m| Some(keyed(m.sample.customer.as_ref()?, m.sample.tenant.to_string())),
            ),
        }
    }
}

/// Makes a row for each `group`. `describe` gives the row's id, label and key from one of its members.
fn rank<'a, K: Hash + Eq>(
    members: impl Iterator<Item = Member<'a>>,
    seconds: f64,
    group: impl Fn(Member<'a>) -> Option<K>,
    describe: impl Fn(Member<'a>) -> Option<Ranked>,
) -> Vec<Ranked> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for (key, member) in members.filter_map(|member| Some((group(member)?, member))) {
        groups.entry(key).or_default().push(member);
    }
    let row = |members: &Vec<Member<'a>>| Some(describe(*members.first()?)?.with_amounts(members, seconds));
    let mut rest: Vec<_> = groups.values().filter_map(row).collect();
    let mut first = Vec::new();
    for measure in [Measure::Time, Measure::Requests, Measure::Bytes] {
        measure.sort(&mut rest);
        first.extend(rest.drain(..MAX_ROWS.min(rest.len())));
    }
    Measure::Time.sort(&mut first);
    first
}
