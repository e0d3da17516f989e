//! Which of a prepared statement's bound values say what it acts on.

use super::{Digest, Kind, Statement};
use crate::protocol::{request::Values, response::Markers};

/// A partition key of more columns than this is treated as unknown.
const MAX_KEY_COLUMNS: usize = 32;

/// A client may give values by position or by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Marker {
    position: usize,
    name: Digest,
    type_id: u16,
}

impl Marker {
    fn value(self, values: Values<'_>) -> &[u8] {
        let found = values.enumerate().find(|(position, (name, _))| {
            name.map_or(*position == self.position, |name| Digest::of(name) == self.name)
        });
        found.map_or(&[], |(_, (_, value))| value)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Bindings {
    partition_key: Box<[Marker]>,
    customer: Option<Marker>,
}

impl Statement {
    /// Learns what the node said on preparing it. `customer_column` tells the tenant's customers apart.
    pub fn bind(&mut self, markers: &Markers<'_>, customer_column: Option<&str>) {
        let marker = |position: usize| {
            let column = markers.columns.get(position)?;
            Some(Marker { position, name: Digest::of(column.name), type_id: column.type_id })
        };
        self.bindings.customer = customer_column.and_then(|wanted| {
            marker(
                markers
                    .columns
                    .iter()
                    .position(|column| column.name.eq_ignore_ascii_case(wanted.as_bytes()))?,
            )
        });
        let Some(key) = markers.partition_key.as_ref().filter(|key| key.len() <= MAX_KEY_COLUMNS) else {
            return;
        };
        self.bindings.partition_key =
            key.iter().map(|at| marker((*at).into())).collect::<Option<_>>().unwrap_or_default();
        if let [part] = self.parts.as_mut_slice()
            && part.kind == Kind::Read
            && part.only_markers
            && key.is_empty()
        {
            part.kind = Kind::Scan;
        }
    }

    /// The columns of the partition key, in the key's order. `None` unless all of them are bound.
    pub fn partition_key<'a>(&self, values: Values<'a>) -> Option<impl Iterator<Item = &'a [u8]>> {
        let key = &self.bindings.partition_key;
        (!key.is_empty()).then(|| key.iter().map(move |marker| marker.value(values)))
    }

    /// The types of those columns.
    pub fn partition_key_types(&self) -> impl Iterator<Item = u16> {
        self.bindings.partition_key.iter().map(|marker| marker.type_id)
    }

    pub fn customer_type(&self) -> Option<u16> {
        Some(self.bindings.customer?.type_id)
    }

    pub fn customer<'a>(&self, values: Values<'a>) -> Option<&'a [u8]> {
        Some(self.bindings.customer?.value(values))
    }
}
