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
    pub is_write: bool,
    pub is_scan: bool,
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
        let kind = part.map(|part| part.kind);
        let description = Description {
            outline: if statement.outline.is_empty() { outline(text) } else { statement.outline.clone() },
            table: table.unwrap_or_default().escape_debug().to_string().into(),
            is_write: matches!(kind, Some(Kind::Write | Kind::Lwt)),
            is_scan: kind == Some(Kind::Scan),
        };
        self.0.lock().insert(statement.id(), description.into());
    }

    pub fn find(&self, id: Digest) -> Option<Arc<Description>> {
        self.0.lock().get(&id).cloned()
    }
}
