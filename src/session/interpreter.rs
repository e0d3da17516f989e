//! Reads a request far enough to know what it asks of the limits, and what its answer will hold.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{streams::Expect, wires::Wires};
use crate::{
    admission::{
        Demand, Membership,
        policy::SplitBy,
        rules::{Call, Objection, Rules},
    },
    moment::Moment,
    protocol::{
        Malformed, Opcode, Version,
        compression::{Unreadable, plain_body},
        envelope::{Envelope, HEADER_LEN},
        reader::Reader,
        request::{self, Entries, Parameters, Source},
        response::Markers,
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

/// Below this many bytes, its size makes no difference to how long a request takes.
const SMALL_REQUEST: u64 = 4096;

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
    Rules(Objection),
}

impl From<Malformed> for Rejection {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<Objection> for Rejection {
    fn from(objection: Objection) -> Self {
        Self::Rules(objection)
    }
}

#[derive(Debug)]
pub(super) struct Interpreter {
    /// As the node last confirmed it.
    pub keyspace: Option<Box<[u8]>>,
    pub max_size: usize,
    prepared: Arc<Mutex<PreparedCache>>,
    rules: Arc<Rules>,
    /// When the client was told to prepare each id again.
    told: Recent<Digest, Moment>,
}

impl Interpreter {
    pub fn new(membership: &Membership, max_size: usize) -> Self {
        let (prepared, rules) = (Arc::clone(&membership.prepared), Arc::clone(&membership.rules));
        Self { keyspace: None, max_size, prepared, rules, told: Recent::new(TOLD) }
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
        let mut demand = Demand::new(1, header.size().max(HEADER_LEN + body.len()) as u64, Digest::EMPTY);
        if let Some(SplitBy::Payload(key)) = &self.rules.split_by {
            self.rules.assign(request::payload(&header, &body, key.as_bytes())?, &mut demand);
        }
        let mut replacement = None;
        let (demand, expect) = match header.opcode() {
            Some(opcode @ (Opcode::Query | Opcode::Execute)) => {
                let parse = if opcode == Opcode::Query { request::query } else { request::execute };
                let (source, parameters) = parse(message, version)?;
                let (statement, known) = self.statement(source, &parameters, now)?;
                // Rows can be rewritten only if they come with their metadata.
                let mut ring = |selection| {
                    replacement = parameters.body_asking_for_metadata(&body);
                    Expect::Ring { selection, skip_metadata: replacement.is_some() }
                };
                match &statement.role {
                    Role::Work => {
                        let call = Call {
                            statement: &statement,
                            source: source.bytes(),
                            values: parameters.values(),
                            in_batch: false,
                        };
                        self.rules.apply(call, &mut demand)?;
                        let demand = finish(demand, statement.count, statement.digest, &parameters);
                        (Some(demand), if known { Expect::Plain } else { ring(None) })
                    }
                    Role::Use => (None, Expect::Use),
                    Role::SchemaRead => (None, Expect::Plain),
                    Role::RingRead(selection) => (None, ring(Some(selection.clone()))),
                }
            }
            Some(Opcode::Batch) => {
                let (entries, parameters) = request::batch(message, version)?;
                (Some(self.batch(entries, &parameters, demand, now)?), Expect::Plain)
            }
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

    /// Learns from the node's answer to PREPARE, which `result` reads from the id on.
    pub fn learn_prepared(
        &self,
        mut statement: Statement,
        mut result: Reader<'_>,
        version: Version,
    ) -> Result<(), Malformed> {
        let id = result.string()?;
        // A type that is not known here hides the markers after it. The statement still works.
        if let Ok(markers) = Markers::parse(result, version) {
            statement.bind(&markers, self.rules.customer_column());
        }
        self.prepared.lock().insert(id, statement);
        Ok(())
    }

    /// The statement, and whether it is known or only a stand-in for an id.
    fn statement(
        &mut self,
        source: Source<'_>,
        parameters: &Parameters<'_>,
        now: Moment,
    ) -> Result<(Arc<Statement>, bool), Rejection> {
        let id = match source {
            Source::Text(text) => {
                let keyspace = parameters.keyspace()?.or(self.keyspace.as_deref());
                return Ok((Statement::classify(text, keyspace).into(), true));
            }
            Source::Prepared(id) => id,
        };
        if let Some(statement) = self.prepared.lock().get(id) {
            return Ok((statement, true));
        }
        // Where rules apply, a client must not get around them by sending the id again.
        let digest = Digest::of(id);
        let asks = self.rules.read_statements()
            || self.told.get(&digest).is_none_or(|told| now - *told >= ASK_AGAIN_AFTER);
        if asks && id.len() <= MAX_ID {
            self.told.insert(digest, now);
            return Err(Rejection::Unprepared(id.into()));
        }
        Ok((Statement::unknown(id).into(), false))
    }

    fn batch(
        &mut self,
        entries: Entries<'_>,
        parameters: &Parameters<'_>,
        mut demand: Demand,
        now: Moment,
    ) -> Result<Demand, Rejection> {
        let (mut count, mut first) = (0, None);
        let mut last: Option<(Source<'_>, Arc<Statement>)> = None;
        for (source, values) in entries {
            count += 1;
            if first.is_some() && matches!(source, Source::Text(_)) && !self.rules.read_statements() {
                continue;
            }
            let statement = match last.take() {
                Some((same, statement)) if same == source => statement,
                _ => self.statement(source, parameters, now)?.0,
            };
            self.rules.apply(
                Call { statement: &statement, source: source.bytes(), values, in_batch: true },
                &mut demand,
            )?;
            first.get_or_insert(statement.digest);
            last = Some((source, statement));
        }
        Ok(finish(demand, count.max(1), first.unwrap_or(Digest::EMPTY), parameters))
    }
}

/// Requests take about as long as each other if they share a digest and a consistency level, and are of about
/// one length.
fn finish(mut demand: Demand, statements: u32, digest: Digest, parameters: &Parameters<'_>) -> Demand {
    let [.., consistency] = parameters.consistency.to_be_bytes();
    let [.., count] = statements.leading_zeros().to_be_bytes();
    let [.., size] = (demand.bytes / SMALL_REQUEST).leading_zeros().to_be_bytes();
    (demand.statements, demand.shape) = (statements, digest.with([consistency, count, size]));
    demand.finish();
    demand
}
