//! The columns of `INSERT … JSON`.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Visits each column of a row with its value, which is still JSON. It stops at the first fault.
pub(super) fn read_columns(row: &[u8], visit: impl FnMut(&[u8], &str)) {
    _ = serde_json::Deserializer::from_slice(row).deserialize_map(Columns(visit));
}

/// A string without its quotes, or any other value as it is written.
pub(super) fn unquoted(value: &str) -> String {
    serde_json::from_str(value).unwrap_or_else(|_| value.trim().into())
}

/// It keeps nothing, so that a row of any size takes no memory.
struct Columns<F>(F);

impl<'de, F: FnMut(&[u8], &str)> Visitor<'de> for Columns<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut row: A) -> Result<(), A::Error> {
        while let Some((name, value)) = row.next_entry::<String, &RawValue>()? {
            // As in CQL, only a name in quotes keeps its case.
            let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
            self.0(quoted.map_or_else(|| name.to_lowercase(), Into::into).as_bytes(), value.get());
        }
        Ok(())
    }
}
