//! Asks the node for a table's partition key, on the client's own connection, since the proxy has no login.
//!
//! A connection has one such query under way at a time. It goes on a stream that the client is not using.

use std::time::Duration;

use bytes::Bytes;

use super::wires::Wires;
use crate::{
    moment::Moment,
    protocol::{
        Opcode,
        envelope::{Envelope, Header},
        own,
        response::{self, kind},
        rows::Rows,
    },
    statement::schema::{PartitionKey, Schema, TableId, Wanted, read_key},
};

/// How long a request may wait for a key. A node that is not in trouble answers in a few milliseconds.
const PATIENCE: Duration = Duration::from_secs(1);

/// A table of which the node gave no key is not asked about again for this long. With this many such tables, none
/// is, so that made-up names cannot turn the proxy's queries into load. The same holds for unanswered queries.
const REST: Duration = Duration::from_secs(5);
const MAX_MISSING: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Asked {
    stream: i16,
    table: TableId,
    at: Moment,
}

#[derive(Debug, Default)]
pub(super) struct Lookup {
    /// Oldest first. An overloaded node may drop one, whose stream then stays taken in case it is only late.
    asked: Vec<Asked>,
    /// With the time at which the node said so.
    missing: Vec<(TableId, Moment)>,
}

impl Lookup {
    #[inline]
    pub(super) fn uses(&self, stream: i16) -> bool {
        self.asked.iter().any(|asked| asked.stream == stream)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.asked.is_empty()
    }

    /// Until when the answer that is owed is worth waiting for.
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.asked.last().map(|asked| asked.at + PATIENCE)
    }

    pub(super) fn missing(&mut self, now: Moment) -> impl Iterator<Item = TableId> {
        self.missing.retain(|(_, at)| now - *at < REST);
        self.missing.iter().map(|(table, _)| *table)
    }

    /// For when the client changes the schema.
    pub(super) fn forget_missing(&mut self) {
        self.missing.clear();
    }

    /// The query to send, if one may be. `like` is the header of one of the client's requests.
    pub(super) fn ask(&mut self, wanted: &Wanted, like: Header, stream: i16, now: Moment) -> Option<Bytes> {
        let is_under_way = self.asked.last().is_some_and(|asked| now - asked.at < REST);
        if is_under_way || self.asked.len() + self.missing.len() >= MAX_MISSING {
            return None;
        }
        self.asked.push(Asked { stream, table: wanted.table, at: now });
        let mut header = like;
        header.stream = stream;
        Some(own::query(&header, &wanted.query))
    }

    /// `cap` is the most bytes that the answer may unpack to.
    pub(super) fn take_answer(
        &mut self,
        answer: &Envelope,
        wires: &Wires,
        cap: usize,
        schema: &Schema,
        now: Moment,
    ) {
        let mut answered = self.asked.extract_if(.., |asked| asked.stream == answer.header.stream);
        let Some(Asked { table, .. }) = answered.next() else { return };
        match key_in(answer, wires, cap) {
            Some(key) => schema.learn(table, key, now),
            None => self.missing.push((table, now)),
        }
    }
}

fn key_in(answer: &Envelope, wires: &Wires, cap: usize) -> Option<PartitionKey> {
    let body = wires.answer_body(answer, cap).ok()?;
    let mut result = response::message(&answer.header, &body).ok()?;
    let has_rows = answer.header.is(Opcode::Result) && result.bits() == Ok(kind::ROWS);
    has_rows.then(|| read_key(Rows::parse(result).ok()??))?
}
