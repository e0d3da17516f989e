//! An answer's way out: it is matched to its request, whose permit is released, and passed to the client. The few
//! that name nodes or statements are read, and may be rewritten.

use super::{
    Context,
    agreement::LONGEST_WAIT,
    ending::NodeFault,
    groups::Notice,
    merging::MAX_SHARED,
    streams::Expect,
    traffic::{Passing, Traffic},
    wires::Wires,
};
use crate::{
    admission::{Answer, Permit, Signal},
    moment::Moment,
    protocol::{
        Broken, Opcode,
        decoder::Frame,
        envelope::{CONNECTION_STREAM, Envelope, Header, flag},
        response::{self, Event, Warning, code, kind},
    },
    topology::{
        rewrite::{Asked, Link},
        settings::Mode,
    },
};

/// What reading an answer needs.
#[derive(Clone, Copy, Debug)]
struct Surroundings<'a> {
    context: &'a Context,
    link: Link,
    /// The most bytes that one answer may take, if it has to be held whole.
    cap: usize,
    now: Moment,
}

impl Traffic {
    /// True if the ring may have changed.
    pub(super) fn take_answers(
        &mut self,
        context: &Context,
        link: Link,
        wires: &mut Wires,
        free_memory: usize,
        now: Moment,
    ) -> Result<bool, NodeFault> {
        let at = Surroundings { context, link, cap: free_memory / 2, now };
        let mut about_ring = false;
        while let Some(frame) = self.pass_answers(wires, now).and_then(|()| wires.from_node.next_frame())? {
            match frame {
                Frame::Whole(envelope) if !self.may_read(&envelope, wires) => {
                    wires.from_node.put_back(envelope);
                    break;
                }
                Frame::Whole(envelope) if self.interpreter.asks_on(envelope.header.stream) => {
                    if let Some(lookup) = &mut self.interpreter.lookup {
                        lookup.take_answer(&envelope, wires, at.cap, &context.schema, now);
                    }
                }
                Frame::Large(header)
                    if self.interpreter.asks_on(header.stream) && header.size() <= at.cap =>
                {
                    wires.from_node.collect();
                }
                Frame::Large(header)
                    if self.leads(header.stream) && header.size() <= MAX_SHARED.min(at.cap) =>
                {
                    wires.from_node.collect();
                }
                Frame::Whole(envelope) => about_ring |= self.take_answer(&envelope, wires, at)?,
                Frame::Large(header) => match self.streams.expected(header.stream) {
                    expect @ (None | Some(Expect::Plain)) => {
                        self.passing = Some(expect.map_or(Passing::Stray, |_| Passing::Answer(header)));
                        if expect.is_some() {
                            self.end_lead(header.stream, || Notice::Disband);
                        }
                        wires.from_node.stream();
                    }
                    Some(_) if header.size() <= at.cap => wires.from_node.collect(),
                    Some(_) => return Err(NodeFault::TooLarge),
                },
                Frame::Piece { bytes, first, last } => {
                    if let Some(Passing::Answer(header)) = self.passing {
                        wires.answer_piece(&bytes, first, last);
                        if last {
                            self.end_request(&header, plain_signal(&header), at);
                        }
                    }
                }
            }
        }
        self.give_up_shed(&context.sampler, now);
        Ok(about_ring)
    }

    fn may_read(&self, answer: &Envelope, wires: &mut Wires) -> bool {
        wires.answer_quantum.admits(answer, wires.codec)
            && match self.streams.expected(answer.header.stream) {
                Some(Expect::Prepared(statement)) => wires.answer_quantum.admits_text_of(statement),
                _ => true,
            }
    }

    /// Passes on the plain results at the start of the buffer.
    fn pass_answers(&mut self, wires: &mut Wires, now: Moment) -> Result<(), Broken> {
        let mut len = 0;
        for (header, _) in wires.from_node.peek_small()? {
            let is_followed = self.watched.follows(header.stream) || self.leads(header.stream);
            if !header.is(Opcode::Result) || header.has(flag::WARNING) || is_followed {
                break;
            }
            if !self.streams.on_plain_result(header.stream, header.size()) {
                break;
            }
            self.count_answer(header.stream, header.size(), now);
            len += header.size();
        }
        if len > 0 {
            self.last_answered = now;
            self.streams.take_results(|permit, bytes| {
                let signal = unless_read_late(Signal::Result, &permit, self.node_paused);
                self.exchange.release(permit, Answer { bytes, signal });
            });
            let answers = wires.from_node.take_small(len);
            wires.answer(&answers);
        }
        Ok(())
    }

    /// Keeps what an answer shows, and its permit for the next exchange.
    fn on_answer(&mut self, header: &Header, permit: Option<Permit>, signal: Signal, now: Moment) {
        self.last_answered = now;
        self.count_answer(header.stream, header.size(), now);
        let Some(permit) = permit else { return };
        let signal = unless_read_late(signal, &permit, self.node_paused);
        self.exchange.release(permit, Answer { bytes: header.size() as u64, signal });
    }

    /// Every answer counts towards pacing the client, also one that is shared from another request.
    #[inline]
    pub(super) fn count_answer(&mut self, stream: i16, size: usize, now: Moment) {
        self.usual_answer = (self.usual_answer * 7 + size) / 8;
        self.arrivals.on_answer(stream, now);
    }

    /// `None` if the node owed no answer on this stream.
    fn end_request(&mut self, header: &Header, signal: Signal, at: Surroundings<'_>) -> Option<Expect> {
        let (mut expect, permit) = self.streams.answer(header.stream)?;
        let answer = Answer { bytes: header.size() as u64, signal };
        // Protocol version 3 has no warnings.
        if let Some(warning) = self.watched.on_answer(header.stream, answer, &at.context.sampler, at.now)
            && matches!(expect, Expect::Plain)
            && header.protocol() >= 4
        {
            expect = Expect::Warning(warning);
        }
        self.on_answer(header, permit, signal, at.now);
        if matches!(expect, Expect::Use) {
            self.barrier.open();
        }
        Some(expect)
    }

    fn take_answer(
        &mut self,
        answer: &Envelope,
        wires: &mut Wires,
        at: Surroundings<'_>,
    ) -> Result<bool, NodeFault> {
        let signal = read_signal(answer, wires, at.cap).unwrap_or(plain_signal(&answer.header));
        let expected = self.end_request(&answer.header, signal, at);
        if let (Some(_), Some(merging)) = (&expected, &mut self.merging) {
            merging.share(answer, wires);
        }
        match expected {
            None if signal == Signal::Overloaded && answer.header.stream == CONNECTION_STREAM => {
                self.streams.on_shed()
            }
            None => {
                match self.agreement.as_mut().filter(|agreement| agreement.awaits(answer.header.stream)) {
                    Some(agreement) => agreement.take_answer(answer, at.context, wires, at.now),
                    None => return take_unasked(answer, wires, at),
                }
            }
            Some(Expect::Plain) => wires.answer(&answer.bytes),
            Some(Expect::Warning(warning)) => {
                let body = wires.answer_body(answer, at.cap).ok();
                let warned =
                    body.and_then(|body| response::with_warning(answer.header, &body, &warning).ok());
                wires.answer(&warned.as_ref().unwrap_or(answer).bytes);
            }
            Some(Expect::Supported) => wires.answer_options(answer, at.cap.max(answer.bytes.len()))?,
            Some(expect) if answer.header.opcode() == Some(Opcode::Result) => {
                return self.take_result(answer, expect, wires, at);
            }
            Some(_) => wires.answer(&answer.bytes),
        }
        Ok(false)
    }

    fn take_result(
        &mut self,
        answer: &Envelope,
        expect: Expect,
        wires: &mut Wires,
        at: Surroundings<'_>,
    ) -> Result<bool, NodeFault> {
        let body = wires.answer_body(answer, at.cap)?;
        let message = response::message(&answer.header, &body)?;
        let mut result = message;
        match (result.bits()?, expect) {
            (kind::SET_KEYSPACE, _) => self.interpreter.keyspace = Some(result.string()?.into()),
            (kind::PREPARED, Expect::Prepared(statement)) => {
                let policy = &self.handle.policy;
                self.interpreter.learn_prepared(
                    *statement,
                    result,
                    wires.version,
                    policy,
                    at.context,
                    at.now,
                )?;
            }
            (kind::SCHEMA_CHANGE, expect)
                if !self.exchange.abandoned && at.context.ring.lock().mode() == Mode::Gateway =>
            {
                let arrived = if let Expect::Schema(arrived) = expect { arrived } else { at.now };
                let longest = self.patience.longest_hold(self.handle.policy.max_wait).min(LONGEST_WAIT);
                self.agreement.get_or_insert_default().hold(answer, arrived + longest);
                return Ok(false);
            }
            (kind::ROWS, Expect::Ring { selection, skip_metadata }) => {
                let asked = Asked { selection: selection.as_deref().unwrap_or_default(), skip_metadata };
                let rewritten =
                    at.context.ring.lock().rewrite_result(&body, message, asked, at.link, at.now)?;
                if let Some(body) = rewritten {
                    wires.answer(&Envelope::new(answer.header, &body).bytes);
                    return Ok(true);
                }
            }
            _ => {}
        }
        wires.answer(&answer.bytes);
        Ok(false)
    }
}

fn unless_read_late(signal: Signal, permit: &Permit, node_paused: Option<Moment>) -> Signal {
    let was_left_unread = node_paused.is_some_and(|paused| permit.sent() <= paused);
    if was_left_unread && signal == Signal::Result { Signal::ReadLate } else { signal }
}

fn plain_signal(answer: &Header) -> Signal {
    if answer.opcode() == Some(Opcode::Error) { Signal::Error } else { Signal::Result }
}

/// What an error or a warning says about the node's load, if anything.
fn read_signal(answer: &Envelope, wires: &Wires, cap: usize) -> Option<Signal> {
    let (header, is_error) = (&answer.header, plain_signal(&answer.header) == Signal::Error);
    if !is_error && !header.has(flag::WARNING) {
        return None;
    }
    let body = wires.answer_body(answer, cap).ok()?;
    if !is_error {
        return response::warning(header, &body).ok()?.map(|warning| match warning {
            Warning::Backpressure => Signal::Backpressure,
            Warning::Tombstones => Signal::Tombstones,
        });
    }
    match response::message(header, &body).ok()?.bits().ok()? {
        code::OVERLOADED => Some(Signal::Overloaded),
        code::READ_TIMEOUT | code::WRITE_TIMEOUT => Some(Signal::Timeout),
        code::READ_FAILURE => Some(Signal::ReadFailure),
        code::UNAVAILABLE => Some(Signal::Unavailable),
        _ => None,
    }
}

/// Passes on events, and the error with which a node closes a connection. Anything else could be taken for
/// the answer to a later request.
fn take_unasked(envelope: &Envelope, wires: &mut Wires, at: Surroundings<'_>) -> Result<bool, NodeFault> {
    let header = &envelope.header;
    match header.opcode() {
        Some(Opcode::Event) if header.stream < 0 => {
            let body = wires.answer_body(envelope, at.cap)?;
            match Event::parse(header, &body)? {
                Event::Node(event) => {
                    let rewritten = at.context.ring.lock().rewrite_event(&event, at.link, at.now);
                    if let Some(body) = rewritten {
                        wires.answer(&Envelope::new(*header, &body).bytes);
                    }
                    return Ok(true);
                }
                Event::Schema => wires.answer(&envelope.bytes),
                Event::Unknown => {}
            }
        }
        Some(Opcode::Error) if header.stream == CONNECTION_STREAM => {
            let body = wires.answer_body(envelope, at.cap)?;
            if response::message(header, &body)?.bits()? == code::PROTOCOL {
                wires.answer(&envelope.bytes);
                return Err(NodeFault::Complaint);
            }
        }
        _ => {}
    }
    Ok(false)
}
