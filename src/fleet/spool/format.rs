//! The text of a spool: a heading with its version, then one count a line, each after its checksum.
//!
//! A line says that one run of a proxy had sent `total` for a tenant in an hour. So lines can be merged by taking
//! the greatest, and replayed any number of times.

use std::collections::BTreeMap;

pub(super) const HEADING: &str = "cql-throttle spool 1\n";

/// Ordered from the oldest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// Hours since 1970.
    pub hour: u64,
    pub tenant: String,
    pub run: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    /// As much of the total as the store is known to have.
    pub from: u64,
    pub total: u64,
}

impl Count {
    /// At most this many requests are missing from the store.
    pub fn undelivered(self) -> u64 {
        self.total.saturating_sub(self.from)
    }
}

pub type Counts = BTreeMap<Key, Count>;

pub(super) fn merge(counts: &mut Counts, key: Key, more: Count) {
    let count = counts.entry(key).or_insert(more);
    *count = Count { from: count.from.min(more.from), total: count.total.max(more.total) };
}

pub(super) fn line(key: &Key, count: &Count) -> String {
    let text = serde_json::json!([key.hour, key.tenant, key.run, count.from, count.total]).to_string();
    format!("{:08x} {text}\n", crc32fast::hash(text.as_bytes()))
}

/// The counts, and how many lines were damaged. `None` if it is no spool of this version.
pub fn parse(bytes: &[u8]) -> Option<(Counts, u64)> {
    let mut counts = Counts::new();
    let mut damaged = 0;
    let read = |line: &[u8]| {
        let (sum, text) = str::from_utf8(line).ok()?.split_once(' ')?;
        (u32::from_str_radix(sum, 16).ok()? == crc32fast::hash(text.as_bytes()))
            .then(|| serde_json::from_str(text).ok())?
    };
    for line in
        bytes.strip_prefix(HEADING.as_bytes())?.split(|byte| *byte == b'\n').filter(|line| !line.is_empty())
    {
        match read(line) {
            Some((hour, tenant, run, from, total)) => {
                merge(&mut counts, Key { hour, tenant, run }, Count { from, total })
            }
            None => damaged += 1,
        }
    }
    Some((counts, damaged))
}
