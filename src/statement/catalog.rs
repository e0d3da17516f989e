//! What people know a digest by. Admission counts use by digest, and reports look the digests up here.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Digest, Kind, Statement, outline::outline};
use crate::recent::Recent;

/// It holds between this many statements and twice as many.
const GENERATION: usize = 2048;

/// It holds no value of a client's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub outline: Box<str>,
    /// With its keyspace. Empty if it has none.
    pub table: Arc<str>,
    /// As far as its text shows.
    pub kind: Option<Kind>,
    pub allow_filtering: bool,
}

impl Description {
    pub fn keyspace_and_table(&self) -> (&str, &str) {
        self.table.split_once('.').unwrap_or_default()
    }

    pub fn hides_keyspace(&self) -> bool {
        self.table.starts_with("*.")
    }

    /// For a tenant whose keyspaces are its customers, who appear in no metric, no log and no history.
    pub fn without_keyspace(&self) -> Self {
        let table =
            if self.table.is_empty() { String::new() } else { format!("*.{}", self.keyspace_and_table().1) };
        Self { outline: table.as_str().into(), table: table.into(), ..*self }
    }
}

#[derive(Debug)]
pub struct Catalog(Mutex<Recent<Digest, Arc<Description>>>);

impl Default for Catalog {
    fn default() -> Self {
        Self(Mutex::new(Recent::new(GENERATION)))
    }
}

impl Catalog {
    /// `text` is needed only if the statement has no outline.
    pub fn learn(&self, statement: &Statement, text: &[u8]) {
        if self.find(statement.id()).is_some() || (statement.outline.is_empty() && text.is_empty()) {
            return;
        }
        let part = statement.first.as_ref();
        let table = part
            .filter(|part| !part.table.is_empty())
            .map(|part| format!("{}.{}", part.keyspace, part.table));
        let description = Description {
            outline: if statement.outline.is_empty() { outline(text) } else { statement.outline.clone() },
            table: table.unwrap_or_default().escape_debug().to_string().into(),
            kind: part.map(|part| part.kind),
            allow_filtering: part.is_some_and(|part| part.allow_filtering),
        };
        self.0.lock().insert(statement.id(), description.into());
    }

    pub fn find_for(&self, id: Digest, hides_keyspace: bool) -> Option<Arc<Description>> {
        self.find(id).map(|known| if hides_keyspace { known.without_keyspace().into() } else { known })
    }

    pub fn find(&self, id: Digest) -> Option<Arc<Description>> {
        self.0.lock().get(&id).cloned()
    }
}
