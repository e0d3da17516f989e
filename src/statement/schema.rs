//! The partition keys of tables, as nodes give them in `system_schema.columns`.
//!
//! Only a table that exists gets an entry, so no client can crowd out the others.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::{Digest, Part, literal::type_named};
use crate::{moment::Moment, protocol::rows::Rows, recent::Recent};

/// Between this many tables are kept and twice as many. A cluster is hard to run with a tenth of that.
const TABLES: usize = 16_384;

/// A table may have been dropped and made anew by way of another proxy.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableId(pub(super) Digest);

impl TableId {
    pub fn of(part: &Part) -> Self {
        Self(Digest::EMPTY.with_field(part.keyspace.as_bytes()).with_field(part.table.as_bytes()))
    }
}

#[derive(Debug)]
pub struct KeyColumn {
    pub(super) name: Box<[u8]>,
    /// Zero for a type that is made of others.
    pub(super) type_id: u16,
}

impl KeyColumn {
    /// `ty` is as CQL writes it.
    pub fn new(name: &[u8], ty: &[u8]) -> Self {
        Self { name: name.into(), type_id: type_named(ty).unwrap_or(0) }
    }
}

pub type PartitionKey = Arc<[KeyColumn]>;

/// A table whose key is not known, or has not been confirmed for a while.
#[derive(Debug)]
pub struct Wanted {
    pub table: TableId,
    /// The statement that asks for the key. Any role may run it.
    pub query: String,
    /// Whether a rule cannot be applied without it.
    pub is_urgent: bool,
}

impl Wanted {
    pub(super) fn goes_before(is_urgent: bool, other: Option<&Self>) -> bool {
        other.is_none_or(|other| is_urgent && !other.is_urgent)
    }

    pub(super) fn new(part: &Part, is_urgent: bool) -> Self {
        let [keyspace, table] = [&part.keyspace, &part.table].map(|name| name.replace('\'', "''"));
        let query = format!(
            "SELECT column_name, kind, position, type FROM system_schema.columns \
             WHERE keyspace_name = '{keyspace}' AND table_name = '{table}'"
        );
        Self { table: TableId::of(part), query, is_urgent }
    }
}

/// The key in the answer to a [`Wanted::query`].
pub fn read_key(rows: Rows<'_>) -> Option<PartitionKey> {
    let mut columns = Vec::new();
    let read = rows.read(|row| {
        if let [name, b"partition_key", position, ty] = *row {
            columns.push((position, KeyColumn::new(name, ty)));
        }
    });
    columns.sort_by_key(|(position, _)| *position);
    (read.is_ok() && !columns.is_empty()).then(|| columns.into_iter().map(|(_, column)| column).collect())
}

#[derive(Debug)]
pub struct Schema(Mutex<Recent<TableId, (PartitionKey, Moment)>>);

impl Default for Schema {
    fn default() -> Self {
        Self(Mutex::new(Recent::new(TABLES)))
    }
}

impl Schema {
    /// Also says whether a node should be asked for it.
    pub(super) fn get(&self, table: TableId, now: Moment) -> (Option<PartitionKey>, bool) {
        match self.0.lock().get(&table) {
            Some((key, learnt)) => (Some(Arc::clone(key)), now - *learnt >= ASK_AGAIN_AFTER),
            None => (None, true),
        }
    }

    pub fn learn(&self, table: TableId, key: PartitionKey, now: Moment) {
        self.0.lock().insert(table, (key, now));
    }

    pub fn forget(&self, table: TableId) {
        self.0.lock().remove(&table);
    }
}
