//! What sampled requests have named lately, so that `limit` can warn of a limit that matches none of it.

use std::net::IpAddr;

use crate::{
    policy::RuleMatcher,
    recent::Recent,
    session::samples::Sample,
    statement::{Digest, schema::TableId},
};

/// Each set remembers at least this many, and at most twice as many.
const KEPT: usize = 8192;
/// Tables are kept with their names, and a cluster has far fewer.
const KEPT_TABLES: usize = 2048;

#[derive(Debug)]
pub(super) struct Seen {
    addresses: Recent<IpAddr, ()>,
    /// Each with its keyspace and name.
    tables: Recent<TableId, (String, String)>,
    statements: Recent<Digest, ()>,
    partitions: Recent<Digest, ()>,
}

impl Default for Seen {
    fn default() -> Self {
        Self {
            addresses: Recent::new(KEPT),
            tables: Recent::new(KEPT_TABLES),
            statements: Recent::new(KEPT),
            partitions: Recent::new(KEPT),
        }
    }
}

impl Seen {
    pub(super) fn add(&mut self, sample: &Sample) {
        self.addresses.insert(sample.client, ());
        let touched = &sample.partitions.kept;
        touched.iter().for_each(|partition| self.partitions.insert(partition.key.id, ()));
        let in_batch = touched.iter().filter_map(|partition| partition.part.as_deref());
        for part in sample.statement.first.iter().chain(in_batch) {
            self.statements.insert(part.digest, ());
            if self.tables.get(&TableId::of(part)).is_none() {
                self.tables.insert(TableId::of(part), (part.keyspace.clone(), part.table.clone()));
            }
        }
    }

    /// The flags of `limit` whose values in `matcher` fit nothing that has been seen, and none of the `tenants`.
    pub(super) fn unmatched_flags<'a>(
        &self,
        matcher: &RuleMatcher,
        mut tenants: impl Iterator<Item = &'a str>,
    ) -> Vec<&'static str> {
        let has_address = || self.addresses.iter().any(|(address, ())| matcher.fits_address(*address));
        let has_table =
            || self.tables.iter().any(|(_, (keyspace, table))| matcher.fits_table(keyspace, table));
        let has =
            |seen: &Recent<Digest, ()>, wanted: &Digest| seen.iter().any(|(digest, ())| digest == wanted);
        let found = [
            ("tenant", matcher.tenant.is_empty() || tenants.any(|name| matcher.fits_tenant(name))),
            ("address", matcher.address.is_none() || has_address()),
            ("table", matcher.table.is_empty() || has_table()),
            ("statement", matcher.statement.iter().all(|digest| has(&self.statements, digest))),
            ("partition", matcher.partition.iter().all(|id| has(&self.partitions, id))),
        ];
        found.into_iter().filter(|(_, is_found)| !is_found).map(|(flag, _)| flag).collect()
    }
}
