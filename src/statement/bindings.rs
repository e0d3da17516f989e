//! Which of a prepared statement's bound values say what it acts on.

use super::{
    Digest, Kind, Statement,
    lexer::Lexer,
    relations::{self, Given},
};
use crate::protocol::{request::Values, response::Markers};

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
    /// Empty unless each column of the key is equal to one marker.
    partition_key: Box<[Marker]>,
    customer: Option<Marker>,
}

impl Bindings {
    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        size_of_val(&*self.partition_key)
    }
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
        let key = markers.partition_key.as_deref().unwrap_or_default();
        if self.is_batch || !names_one_partition(&self.text, key) {
            return;
        }
        let Some(key) = key.iter().map(|at| marker((*at).into())).collect() else { return };
        self.bindings.partition_key = key;
        self.text = Box::default();
        if let Some(part) = self.first.as_mut().filter(|part| part.depends_on_key) {
            part.kind = Kind::Read;
            part.depends_on_key = false;
        }
    }

    /// The types and values of the partition key's columns, in the key's order, if the node has said which
    /// markers give them.
    pub(super) fn bound_key<'a>(&self, values: Values<'a>) -> Option<impl Iterator<Item = (u16, &'a [u8])>> {
        let key = &self.bindings.partition_key;
        (!key.is_empty()).then(|| key.iter().map(move |marker| (marker.type_id, marker.value(values))))
    }

    pub fn customer_type(&self) -> Option<u16> {
        Some(self.bindings.customer?.type_id)
    }

    pub fn customer<'a>(&self, values: Values<'a>) -> Option<&'a [u8]> {
        Some(self.bindings.customer?.value(values))
    }
}

/// A node gives the position of a marker for a column of the key also if that is one of a list, or a bound of a
/// range.
fn names_one_partition(text: &[u8], key: &[u16]) -> bool {
    let mut unmet = key.len();
    relations::read(Lexer::new(text), |_, given| {
        if let Given::Term(term) = given
            && let Some(position) = term.only().and_then(|lexeme| lexeme.position)
            && key.iter().any(|at| usize::from(*at) == position)
        {
            unmet = unmet.saturating_sub(1);
        }
    });
    !key.is_empty() && unmet == 0
}
