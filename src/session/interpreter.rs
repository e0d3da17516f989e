//! Reads a request far enough to know what it asks of the limits, and what its answer will hold.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{streams::Expect, wires::Wires};
use crate::{
    admission::Demand,
    moment::Moment,
    protocol::{
        Malformed, Opcode,
        compression::{Unreadable, plain_body},
        envelope::{Envelope, HEADER_LEN},
        reader::Reader,
        request::{self, Parameters, Source},
    },
    recent::Recent,
    statement::{
        Digest, Role, Statement,
        prepared::{MAX_ID, PreparedCache},
    },
};

/// A connection remembers between this many ids that it was told to prepare again, and twice as many.
const TOLD: usize = 64;

/// An id that is still unknown after this long is worth asking for again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Request {
    /// What the node is to get.
    pub bytes: Bytes,
    /// `None` if it is exempt from the limits.
    pub demand: Option<Demand>,
    pub expect: Expect,
}

/// Why a request gets an error from the proxy, whatever the load.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    Malformed,
    Unexpected,
    TooLarge,
    Unprepared(Vec<u8>),
}

impl From<Malformed> for Rejection {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

#[derive(Debug)]
pub(super) struct Interpreter {
    /// As the node last confirmed it.
    pub keyspace: Option<Box<[u8]>>,
    pub prepared: Arc<Mutex<PreparedCache>>,
    pub max_size: usize,
    /// When the client was told to prepare each id again.
    told: Recent<Digest, Moment>,
}

impl Interpreter {
    pub fn new(prepared: Arc<Mutex<PreparedCache>>, max_size: usize) -> Self {
        Self { keyspace: None, prepared, max_size, told: Recent::new(TOLD) }
    }

    pub fn read(&mut self, envelope: Envelope, wires: &Wires, now: Moment) -> Result<Request, Rejection> {
        let (header, version) = (envelope.header, wires.version);
        if header.size() > self.max_size {
            return Err(Rejection::TooLarge);
        }
        let cap = self.max_size - HEADER_LEN;
        let body = plain_body(&envelope, wires.codec, cap).map_err(|unreadable| match unreadable {
            Unreadable::TooLarge(_) => Rejection::TooLarge,
            Unreadable::Malformed => Rejection::Malformed,
        })?;
        let message = request::message(&header, &body)?;
        let size = header.size().max(HEADER_LEN + body.len()) as u64;
        let mut replacement = None;
        let (demand, expect) = match header.opcode() {
            Some(opcode @ (Opcode::Query | Opcode::Execute)) => {
                let parse = if opcode == Opcode::Query { request::query } else { request::execute };
                let (source, parameters) = parse(message, version)?;
                let (statement, known) = self.statement(source, &parameters, now)?;
                let demand = Demand { statements: statement.count, bytes: size, digest: statement.digest };
                // Rows can be rewritten only if they come with their metadata.
                let mut ring = |selection| {
                    replacement = parameters.body_asking_for_metadata(&body);
                    Expect::Ring { selection, skip_metadata: replacement.is_some() }
                };
                match statement.role {
                    Role::Work if known => (Some(demand), Expect::Plain),
                    Role::Work => (Some(demand), ring(None)),
                    Role::Use => (None, Expect::Use),
                    Role::SchemaRead => (None, Expect::Plain),
                    Role::RingRead(selection) => (None, ring(Some(selection))),
                }
            }
            Some(Opcode::Batch) => (Some(self.batch(message, size, now)?), Expect::Plain),
            Some(Opcode::Prepare) => {
                let prepare = request::prepare(message, version)?;
                let keyspace = prepare.keyspace.or(self.keyspace.as_deref());
                (None, Expect::Prepared(Box::new(Statement::classify(prepare.text, keyspace))))
            }
            Some(Opcode::Options) => (None, Expect::Supported),
            Some(Opcode::Register) => (None, Expect::Plain),
            // Cassandra would take a second login, after which the user would not be the tenant's.
            _ => return Err(Rejection::Unexpected),
        };
        let bytes = replacement.map_or(envelope.bytes, |body| Envelope::new(header, &body).bytes);
        Ok(Request { bytes, demand, expect })
    }

    /// The statement, and whether it is known or only a stand-in for an id.
    fn statement(
        &mut self,
        source: Source<'_>,
        parameters: &Parameters<'_>,
        now: Moment,
    ) -> Result<(Statement, bool), Rejection> {
        match source {
            Source::Text(text) => {
                Ok((Statement::classify(text, parameters.keyspace()?.or(self.keyspace.as_deref())), true))
            }
            Source::Prepared(id) => self.look_up(id, now),
        }
    }

    fn look_up(&mut self, id: &[u8], now: Moment) -> Result<(Statement, bool), Rejection> {
        if let Some(statement) = self.prepared.lock().get(id) {
            return Ok((statement.clone(), true));
        }
        let digest = Digest::EMPTY.with(id.iter().copied());
        if id.len() <= MAX_ID && self.told.get(&digest).is_none_or(|told| now - *told >= ASK_AGAIN_AFTER) {
            self.told.insert(digest, now);
            return Err(Rejection::Unprepared(id.into()));
        }
        Ok((Statement { role: Role::Work, count: 1, digest }, false))
    }

    fn batch(&mut self, message: Reader<'_>, bytes: u64, now: Moment) -> Result<Demand, Rejection> {
        let (mut count, mut first, mut rejection) = (0u32, None, None);
        request::batch(message, |source| {
            count += 1;
            match source {
                _ if rejection.is_some() => {}
                Source::Prepared(id) => match self.look_up(id, now) {
                    Ok((statement, _)) => first = first.or(Some(statement.digest)),
                    Err(unprepared) => rejection = Some(unprepared),
                },
                Source::Text(text) => first = first.or_else(|| Some(Statement::classify(text, None).digest)),
            }
        })?;
        // Batches of one statement and about one length take about as long as each other.
        let statements = count.max(1);
        let digest = first.unwrap_or(Digest::EMPTY).with(statements.ilog2().to_be_bytes());
        rejection.map_or(Ok(Demand { statements, bytes, digest }), Err)
    }
}
