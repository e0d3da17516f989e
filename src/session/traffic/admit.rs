//! Tells admission all that has happened under one lock, and then acts on what it decided.

use std::{mem, time::Duration};

use cassandra_protocol::frame::message_error::ErrorType;

use super::Traffic;
use crate::{
    admission::{ClientOptions, Event},
    moment::Moment,
    policy::{Limit, Scope},
    protocol::{envelope::with_stream, response},
    session::{Context, Intake, streams::Expect, wires::Wires},
};

impl Traffic {
    /// `paused` is why the client was not read since the last step, and for how long. Says why it cannot be
    /// read now, if that is so.
    pub fn admit(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        paused: Option<(Limit, Duration)>,
        now: Moment,
    ) -> Option<Intake> {
        self.exchange.paused = paused;
        let mut intake = None;
        if self.exchange.is_due() {
            let had_requests = !self.exchange.requests.is_empty();
            self.call_admission(context, false, now);
            if had_requests {
                self.was_held = self.exchange.events.iter().any(|(_, event)| match event {
                    Event::Queued => true,
                    Event::Refuse(refusal) => refusal.exceeded.limit != Limit::Rate(Scope::Tenant),
                    _ => false,
                });
            }
            let was_closed = self.barrier.is_closed();
            self.handle_events(context, wires, now);
            if was_closed && !self.barrier.is_closed() {
                intake = Some(Intake::Busy);
            } else if !self.exchange.requests.is_empty() {
                intake = Some(self.exchange.full_queue.map_or(Intake::Busy, Intake::Paused));
            }
        }
        if self.exchange.queued == 0
            && self.exchange.requests.is_empty()
            && let Some(request) = self.barrier.take_use()
        {
            self.exchange.requests.push_back(request);
            return Some(Intake::Busy);
        }
        intake
    }

    /// The one place where a request's path takes the admission lock.
    pub(super) fn call_admission(&mut self, context: &Context, all_or_none: bool, now: Moment) {
        let options = ClientOptions { max_wait: self.patience.max_wait(), ..self.handle.options() };
        if options != self.handle.options() {
            context.admission.lock().set_options(&mut self.handle, options, now);
        }
        self.exchange.all_or_none = all_or_none;
        context.admission.lock().exchange(&self.handle, now, &mut self.exchange);
    }

    fn handle_events(&mut self, context: &Context, wires: &mut Wires, now: Moment) {
        let mut last_error = None;
        for (stream, event) in self.exchange.events.drain(..) {
            match event {
                Event::Forward { permit, waited_for } => {
                    self.watched.on_sent(stream, waited_for, now);
                    if let Some(request) = self.streams.send(stream, permit, now) {
                        wires.to_node.push(&request);
                    }
                }
                Event::Queued => self.streams.keep(stream),
                Event::Refuse(refusal) => {
                    if matches!(self.streams.refuse(stream), Some(Expect::Use)) {
                        self.barrier.open();
                    }
                    self.arrivals.on_answer(stream, now);
                    self.watched.on_refused(stream, refusal.exceeded.limit, &context.sampler, now);
                    // In a storm of retries each gets the same words, which take longer to write than all the rest.
                    last_error.take_if(|(last, _)| *last != refusal);
                    let (_, error) = last_error.get_or_insert_with(|| {
                        let policy = &self.handle.policy;
                        let advice = self.patience.advice().filter(|_| policy.follows_driver);
                        let text = refusal.explain(&policy.tenant) + advice.unwrap_or_default();
                        (refusal, response::error(wires.version, stream, ErrorType::Overloaded, text))
                    });
                    *error = with_stream(mem::take(error), stream);
                    let policy = &self.handle.policy;
                    let waited = refusal.waited.filter(|_| policy.follows_driver).unwrap_or_default();
                    wires.answer_after(
                        self.patience.refusal_delay(waited, policy.max_wait),
                        stream,
                        error,
                        now,
                    );
                }
                Event::Remaining(left, limit) => self.watched.on_remaining(stream, left, limit),
                Event::Shadow(decision) => self.watched.on_shadow(stream, decision, &self.handle.policy, now),
            }
        }
    }
}
