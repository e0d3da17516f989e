//! Reads a request far enough to know what it asks of the limits, and what its answer will hold.

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;

use super::{
    Context, Ends,
    allowance::{Allowance, Control},
    lookup::Lookup,
    reprepared::{Reprepared, Unprepared},
    samples::{Choice, Sample, Sampler, TraceParent},
    streams::Expect,
    touched::{Gathering, Partitions},
    wires::Wires,
};
use crate::{
    admission::ConnectionPolicy,
    moment::Moment,
    policy::{Denied, Request, SplitBy},
    protocol::{
        Malformed, Opcode, Version,
        compression::{Unreadable, plain_body},
        envelope::{Envelope, HEADER_LEN, Header, flag},
        reader::Reader,
        request::{self, Entries, Parameters, Source, Values},
        response::Markers,
        rows::type_id,
    },
    statement::{
        Call, Catalog, Digest, Key, Kind, Locator, Role, Statement,
        schema::{TableId, Wanted},
    },
};

/// Below this many bytes, its size makes no difference to how long a request takes.
pub(super) const SMALL_REQUEST: usize = 4096;

/// A longer read is not merged.
const MAX_QUESTION: usize = 4096;

#[derive(Debug)]
pub(super) struct Parsed {
    /// What the node is to get.
    pub bytes: Bytes,
    /// `None` if it is exempt from the limits.
    pub request: Option<Request>,
    pub expect: Expect,
    pub purpose: Purpose,
    /// If it is a read that may be merged, all in it that its answer depends on.
    pub question: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// It keeps the driver connected.
    Control,
    Read,
    /// Anything that may change data.
    Write,
}

/// Why a request gets an error from the proxy, whatever the load.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    Malformed,
    Unexpected,
    TooLarge,
    Unprepared(Vec<u8>),
    Rules(Denied),
}

impl From<Malformed> for Rejection {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<Unprepared> for Rejection {
    fn from(Unprepared(id): Unprepared) -> Self {
        Self::Unprepared(id)
    }
}

impl From<Denied> for Rejection {
    fn from(denied: Denied) -> Self {
        Self::Rules(denied)
    }
}

#[derive(Debug)]
pub(super) struct Interpreter {
    /// As the node last confirmed it.
    pub keyspace: Option<Box<[u8]>>,
    /// Whether the client has asked for events, as a driver's control connection does.
    pub registered: bool,
    /// A table whose partition key the last request lacked.
    pub wanted: Option<Box<Wanted>>,
    /// From when it first asks the node for a key.
    pub lookup: Option<Box<Lookup>>,
    pub reprepared: Reprepared,
    client: IpAddr,
    allowance: Allowance,
    rng: fastrand::Rng,
    /// A number for the sampler that [`Self::is_passed_over`] has drawn and stopped at.
    drawn: Option<u64>,
}

/// One request that is being read.
struct Reading<'a> {
    policy: &'a ConnectionPolicy,
    catalog: &'a Catalog,
    request: Request,
    /// The customer that its custom payload names.
    customer: Option<&'a [u8]>,
    /// Whether it is taken as a sample.
    choice: Option<Choice>,
    locator: Locator<'a>,
    sample: &'a mut Option<Sample>,
    /// Its partitions, if it is.
    gathering: Option<Gathering>,
    now: Moment,
}

impl Interpreter {
    pub(super) fn new(ends: &Ends) -> Self {
        Self {
            keyspace: None,
            registered: false,
            wanted: None,
            lookup: None,
            reprepared: Reprepared::default(),
            client: ends.client.to_canonical(),
            allowance: Allowance::default(),
            rng: fastrand::Rng::new(),
            drawn: None,
        }
    }

    /// Whether the proxy's own query has this stream.
    #[inline]
    pub(super) fn asks_on(&self, stream: i16) -> bool {
        self.lookup.as_ref().is_some_and(|lookup| lookup.uses(stream))
    }

    /// `None` if it is left for a long step. `sample` is filled if it is taken as one, whatever becomes of it.
    pub(super) fn read(
        &mut self,
        envelope: &Envelope,
        policy: &ConnectionPolicy,
        Context { sampler, schema, catalog, .. }: &Context,
        wires: &mut Wires,
        sample: &mut Option<Sample>,
        now: Moment,
    ) -> Result<Option<Parsed>, Rejection> {
        let (header, version) = (envelope.header, wires.version);
        if header.size() > policy.max_request_size {
            return Err(Rejection::TooLarge);
        }
        let cap = policy.max_request_size - HEADER_LEN;
        let body = plain_body(envelope, wires.codec, cap).map_err(|unreadable| match unreadable {
            Unreadable::TooLarge(_) => Rejection::TooLarge,
            Unreadable::Malformed => Rejection::Malformed,
        })?;
        let message = request::message(&header, &body)?;
        let payload = |key: &str| request::payload(&header, &body, key.as_bytes());
        let parent =
            if sampler.traces() { payload(TraceParent::KEY)?.and_then(TraceParent::parse) } else { None };
        let mut reading = Reading {
            policy,
            catalog,
            request: Request::new(
                header.stream,
                1,
                header.size().max(HEADER_LEN + body.len()) as u64,
                Digest::EMPTY,
            ),
            customer: if let Some(SplitBy::Payload(key)) = &policy.rules.split_by {
                payload(key)?
            } else {
                None
            },
            choice: sampler.choose(self.draw(), parent),
            locator: Locator::new(
                schema,
                self.lookup.iter_mut().flat_map(|lookup| lookup.missing(now)),
                body.len(),
                now,
            ),
            sample,
            gathering: None,
            now,
        };
        policy.rules.assign(reading.customer, &mut reading.request);
        let mut replacement = None;
        let mut question = None;
        let mut purpose = Purpose::Control;
        let (request, expect) = match header.opcode() {
            Some(opcode @ (Opcode::Query | Opcode::Execute)) => {
                let parse = if opcode == Opcode::Query { request::query } else { request::execute };
                let (source, parameters) = parse(message, version)?;
                let (statement, known) = self.statement(source, &parameters, &reading)?;
                if !wires.request_quantum.admits_text_of(&statement) {
                    return Ok(None);
                }
                // Rows can be rewritten only if they come with their metadata.
                let mut ring = |selection| {
                    replacement = parameters.body_asking_for_metadata(&body);
                    Expect::Ring { selection, skip_metadata: replacement.is_some() }
                };
                match &statement.role {
                    Role::Work => {
                        if let Some(part) = statement.first.as_ref().filter(|part| part.kind == Kind::Ddl) {
                            schema.forget(TableId::of(part));
                            self.lookup.iter_mut().for_each(|lookup| lookup.forget_missing());
                        }
                        self.apply(&statement, source, parameters.values(), false, &mut reading)?;
                        let reads = !statement.is_batch
                            && statement
                                .first
                                .as_ref()
                                .is_some_and(|part| matches!(part.kind, Kind::Read | Kind::Scan));
                        purpose = if reads { Purpose::Read } else { Purpose::Write };
                        let request = reading.finish(statement.count, statement.digest, &parameters);
                        if request.may_merge
                            && statement.first.as_ref().is_some_and(|part| part.is_repeatable)
                            && reads
                        {
                            question = self.question(header, &body, &parameters);
                        }
                        let expect = if statement.is_ddl() { Expect::Schema(now) } else { Expect::Plain };
                        (Some(request), if known { expect } else { ring(None) })
                    }
                    Role::Use => (self.control(Control::Connection, "USE", reading)?, Expect::Use),
                    Role::SchemaRead => {
                        (self.system_read(&statement, source, &parameters, reading)?, Expect::Plain)
                    }
                    Role::RingRead(selection) => (
                        self.system_read(&statement, source, &parameters, reading)?,
                        ring(Some(selection.clone())),
                    ),
                }
            }
            Some(Opcode::Batch) => {
                let (entries, parameters) = request::batch(message, version)?;
                purpose = Purpose::Write;
                (Some(self.batch(entries, &parameters, reading)?), Expect::Plain)
            }
            Some(Opcode::Prepare) => {
                let prepare = request::prepare(message, version)?;
                let statement =
                    Statement::classify(prepare.text, prepare.keyspace.or(self.keyspace.as_deref()));
                let expect = Expect::Prepared(Box::new(statement.prepared(prepare.text)));
                (self.control(Control::Prepare, "PREPARE", reading)?, expect)
            }
            Some(Opcode::Options) => {
                (self.control(Control::Connection, "OPTIONS", reading)?, Expect::Supported)
            }
            Some(Opcode::Register) => {
                self.registered = true;
                (self.control(Control::Connection, "REGISTER", reading)?, Expect::Plain)
            }
            // Cassandra would take a second login, after which the user would not be the tenant's.
            _ => return Err(Rejection::Unexpected),
        };
        let bytes =
            replacement.map_or_else(|| envelope.bytes.clone(), |body| Envelope::new(header, &body).bytes);
        Ok(Some(Parsed { bytes, request, expect, purpose, question }))
    }

    /// It holds the version, since each lays out rows and paging states in its own way.
    fn question(&self, header: Header, body: &[u8], parameters: &Parameters<'_>) -> Option<Vec<u8>> {
        if header.has(flag::TRACING | flag::CUSTOM_PAYLOAD) || body.len() > MAX_QUESTION {
            return None;
        }
        let keyspace = self.keyspace.as_deref().filter(|_| header.is(Opcode::Query)).unwrap_or_default();
        let mut question = vec![header.version, header.flags & flag::BETA, header.opcode()?.into()];
        question.extend(keyspace.len().to_be_bytes().iter().chain(keyspace));
        parameters.write_without_timestamp(body, &mut question).ok()?;
        Some(question)
    }

    /// Beyond the allowance it meets the rules that are for all statements, and rankings know it by `name`.
    fn control(
        &mut self,
        control: Control,
        name: &str,
        mut reading: Reading<'_>,
    ) -> Result<Option<Request>, Denied> {
        if self.allowance.covers(control, &reading.policy.allowance, reading.now) {
            return Ok(None);
        }
        let text = name.as_bytes();
        let statement = Arc::new(Statement::unknown(text).outlined(text));
        self.apply(&statement, Source::Text(text), Parameters::NONE.values(), false, &mut reading)?;
        Ok(Some(reading.finish(1, statement.digest, &Parameters::NONE)))
    }

    fn system_read(
        &mut self,
        statement: &Arc<Statement>,
        source: Source<'_>,
        parameters: &Parameters<'_>,
        mut reading: Reading<'_>,
    ) -> Result<Option<Request>, Denied> {
        if self.allowance.covers(Control::SystemRead, &reading.policy.allowance, reading.now) {
            return Ok(None);
        }
        self.apply(statement, source, parameters.values(), false, &mut reading)?;
        Ok(Some(reading.finish(1, statement.digest, parameters)))
    }

    /// The sampler's number for the next request.
    #[inline]
    fn draw(&mut self) -> u64 {
        self.drawn.take().unwrap_or_else(|| self.rng.u64(..))
    }

    /// Whether the next request is no sample. If it is one, [`Self::read`] will draw the same number.
    #[inline]
    pub(super) fn is_passed_over(&mut self, sampler: &Sampler) -> bool {
        let random = self.draw();
        self.drawn = (!sampler.passes_over(random)).then_some(random);
        self.drawn.is_none()
    }

    /// Applies the rules to one statement of a request. The first stands for the request in a sample.
    fn apply(
        &mut self,
        statement: &Arc<Statement>,
        source: Source<'_>,
        values: Values<'_>,
        in_batch: bool,
        reading: &mut Reading<'_>,
    ) -> Result<(), Denied> {
        let call = Call { statement, source, values, in_batch };
        if reading.request.statement == Digest::EMPTY {
            reading.request.statement = statement.id();
            if let Source::Text(text) = source {
                reading.catalog.learn(statement, text);
            }
        }
        if !in_batch {
            reading.locator.allow_for_text_of(call);
        }
        if let Some(choice) = reading.choice.take() {
            *reading.sample = Some(self.take_sample(choice, statement, call, reading));
            reading.gathering = Some(Gathering::default());
        }
        if let (Some(gathering), Some(sample)) = (&mut reading.gathering, &mut *reading.sample) {
            gathering.add(call, &mut reading.locator, &mut sample.partitions, &mut self.rng);
        }
        let outcome = reading.policy.rules.apply(call, &mut reading.locator, &mut reading.request);
        reading.locator.report(&mut self.wanted);
        outcome
    }

    #[cold]
    fn take_sample(
        &self,
        choice: Choice,
        statement: &Arc<Statement>,
        call: Call<'_>,
        reading: &Reading<'_>,
    ) -> Sample {
        let customer =
            reading.customer.or(reading.policy.rules.customer(call)).filter(|name| !name.is_empty());
        let customer_type = statement.customer_type().unwrap_or(type_id::TEXT);
        Sample {
            choice,
            tenant: Arc::clone(&reading.policy.tenant),
            client: self.client,
            node: Arc::clone(&reading.policy.node),
            statement: statement.without_text().map_or_else(|| Arc::clone(statement), Arc::new),
            partitions: Partitions::default(),
            customer: customer.map(|name| Key::new(Digest::EMPTY.with_field(name), [(customer_type, name)])),
            bytes: reading.request.bytes,
            arrived: reading.now,
            sent: None,
            ended: reading.now,
            signal: None,
            limit: None,
            remaining: None,
            shadow: None,
        }
    }

    /// The statement, and whether it is known or only a stand-in for an id.
    fn statement(
        &mut self,
        source: Source<'_>,
        parameters: &Parameters<'_>,
        &Reading { policy, choice, now, .. }: &Reading<'_>,
    ) -> Result<(Arc<Statement>, bool), Rejection> {
        let id = match source {
            Source::Text(text) => {
                let statement =
                    Statement::classify(text, parameters.keyspace()?.or(self.keyspace.as_deref()));
                return Ok((
                    if choice.is_some() { statement.outlined(text) } else { statement }.into(),
                    true,
                ));
            }
            Source::Prepared(id) => id,
        };
        Ok(match self.reprepared.find(id, policy, now)? {
            Some(statement) => (statement, true),
            None => (Statement::unknown(id).into(), false),
        })
    }

    /// Learns from the node's answer to PREPARE, which `result` reads from the id on.
    pub(super) fn learn_prepared(
        &mut self,
        mut statement: Statement,
        mut result: Reader<'_>,
        version: Version,
        policy: &ConnectionPolicy,
        context: &Context,
        now: Moment,
    ) -> Result<(), Malformed> {
        let id = result.string()?;
        // A type that is not known here hides the markers after it. The statement still works.
        if let Ok(markers) = Markers::parse(result, version) {
            statement.bind(&markers, policy.rules.customer_column());
        }
        context.catalog.learn(&statement, &[]);
        self.reprepared.learn(id, statement, policy, &context.memory, now);
        Ok(())
    }

    fn batch(
        &mut self,
        entries: Entries<'_>,
        parameters: &Parameters<'_>,
        mut reading: Reading<'_>,
    ) -> Result<Request, Rejection> {
        let (mut count, mut first) = (0, None);
        let mut last: Option<(Source<'_>, Arc<Statement>)> = None;
        for (source, values) in entries {
            count += 1;
            let reads_all = reading.gathering.is_some() || reading.policy.rules.read_statements();
            if first.is_some() && matches!(source, Source::Text(_)) && !reads_all {
                continue;
            }
            let statement = match last.take() {
                Some((same, statement)) if same == source => statement,
                _ => self.statement(source, parameters, &reading)?.0,
            };
            self.apply(&statement, source, values, true, &mut reading)?;
            first.get_or_insert(statement.digest);
            last = Some((source, statement));
        }
        Ok(reading.finish(count.max(1), first.unwrap_or(Digest::EMPTY), parameters))
    }
}

impl Reading<'_> {
    fn finish(self, statements: u32, digest: Digest, parameters: &Parameters<'_>) -> Request {
        let mut request = self.request;
        request.statements = statements;
        request.shape = shape(digest, statements, request.bytes, parameters);
        self.policy.rules.finish(&mut request);
        request
    }
}

/// Requests take about as long as each other if they share a digest and a consistency level, and are of about one
/// length.
#[inline]
pub(super) fn shape(digest: Digest, statements: u32, bytes: u64, parameters: &Parameters<'_>) -> Digest {
    let [.., consistency] = parameters.consistency.to_be_bytes();
    let [.., count] = statements.leading_zeros().to_be_bytes();
    digest.with([consistency, count, size_class(bytes)])
}

#[inline]
pub(super) fn size_class(bytes: u64) -> u8 {
    let [.., class] = (bytes / SMALL_REQUEST as u64).leading_zeros().to_be_bytes();
    class
}
