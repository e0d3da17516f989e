//! Tells admission all that has happened under one lock, and then acts on what it decided.

use std::{mem, time::Duration};

use cassandra_protocol::frame::message_error::ErrorType;

use super::Traffic;
use crate::{
    admission::{Mail, Permit, Turn, Verdict},
    moment::Moment,
    policy::{Exceeded, Limit, Refusal, Request, Scope, Setting},
    protocol::{envelope::with_stream, response},
    session::{Context, Intake, streams::Expect, wires::Wires},
};

/// What is to be done with a request, once the lock is free.
#[derive(Debug)]
pub(super) enum Submitted {
    /// With the limit that it waited for.
    Send(i16, Option<Permit>, Option<Limit>),
    Keep(i16),
    Refuse(i16, Refusal),
}

impl Traffic {
    /// `paused` is why the client was not read since the last turn, and for how long. Says why it cannot be
    /// read now, if that is so.
    pub fn admit(
        &mut self,
        context: &Context,
        wires: &mut Wires,
        paused: Option<(Limit, Duration)>,
        now: Moment,
    ) -> Option<Intake> {
        let has_news = !(self.released.is_empty() && self.refused.is_empty() && self.pending.is_empty());
        let is_waiting = self.queued > 0 || self.full_queue.is_some();
        let mut waits_for = None;
        if has_news || is_waiting || self.abandoned || paused.is_some() {
            waits_for = self.take_turn(context, paused, now);
            let was_closed = self.barrier.is_closed();
            self.act(context, wires, now);
            if was_closed && !self.barrier.is_closed() {
                waits_for = Some(Intake::Busy);
            }
        }
        if self.queued == 0
            && self.pending.is_empty()
            && let Some(waiting) = self.barrier.take_use()
        {
            self.pending.push_back(waiting);
            return Some(Intake::Busy);
        }
        waits_for
    }

    fn take_turn(
        &mut self,
        context: &Context,
        paused: Option<(Limit, Duration)>,
        now: Moment,
    ) -> Option<Intake> {
        let mut admission = context.admission.lock();
        admission.set_driver_wait(&mut self.membership, self.patience.max_wait(), now);
        let mut turn = admission.turn(&self.membership, now);
        if self.abandoned {
            turn.abandon();
        }
        turn.release_all(&mut self.released);
        self.refused.drain(..).for_each(|limit| turn.note_refusal(limit));
        if let Some((limit, time)) = paused {
            turn.note_pause(limit, time);
        }
        let mut waits_for = None;
        let had_requests = !self.pending.is_empty();
        if had_requests {
            turn.take_mail(&mut self.mail);
            self.open_mail();
            if self.full_queue.is_some() && self.deadline().is_some_and(|deadline| deadline <= now) {
                turn.unpause();
                self.full_queue = None;
            }
            waits_for = self.submit(&mut turn, now);
        }
        turn.end(&mut self.mail);
        drop(admission);
        let resumed = self.open_mail();
        if had_requests {
            self.was_held = self.submitted.iter().any(|each| match each {
                Submitted::Send(..) => false,
                Submitted::Keep(_) => true,
                Submitted::Refuse(_, refusal) => refusal.exceeded.limit != Limit::Rate(Scope::Tenant),
            });
        }
        if resumed { Some(Intake::Busy) } else { waits_for }
    }

    /// True if there is room in a queue that was full.
    fn open_mail(&mut self) -> bool {
        let mut resumed = false;
        for mail in self.mail.drain(..) {
            self.submitted.push(match mail {
                Mail::Forward(stream, permit, waited_for) => {
                    Submitted::Send(stream, Some(permit), waited_for)
                }
                Mail::Refuse(stream, refusal) => Submitted::Refuse(stream, refusal),
                Mail::Resume => {
                    (self.full_queue, resumed) = (None, true);
                    continue;
                }
            });
            self.queued -= 1;
        }
        resumed
    }

    fn submit(&mut self, turn: &mut Turn<'_>, now: Moment) -> Option<Intake> {
        while self.full_queue.is_none() {
            let (stream, demand) = self.pending.pop_front()?;
            let Some(demand) = demand else {
                turn.note_exempt();
                self.submitted.push(Submitted::Send(stream, None, None));
                continue;
            };
            let submitted = match self.submit_watched(turn, stream, demand, now) {
                Verdict::Forward(permit) => Submitted::Send(stream, Some(permit), None),
                Verdict::Refuse(refusal) => Submitted::Refuse(stream, refusal),
                Verdict::Wait => {
                    self.queued += 1;
                    Submitted::Keep(stream)
                }
                Verdict::Pause(limit, demand) => {
                    self.full_queue = Some(limit);
                    self.pending.push_front((stream, Some(demand)));
                    continue;
                }
            };
            self.submitted.push(submitted);
        }
        self.full_queue.filter(|_| !self.pending.is_empty()).map(Intake::Paused)
    }

    fn submit_watched(&mut self, turn: &mut Turn<'_>, stream: i16, demand: Request, now: Moment) -> Verdict {
        let max_wait = self.membership.terms.max_wait;
        let waited = demand.arrived.map(|arrived| now - arrived);
        if waited.is_some_and(|waited| waited >= max_wait) {
            turn.note_refusal(Limit::MaxWait);
            let exceeded = Exceeded::new(Limit::MaxWait, Setting::Time(max_wait));
            return Verdict::Refuse(Refusal { exceeded, waited });
        }
        if let Some(sample) = self.watched.sample(stream) {
            sample.remaining = turn.remaining(&demand);
        }
        let verdict = turn.submit(stream, demand);
        if let Some(foreseen) = turn.foreseen.take() {
            self.watched.note_foreseen(stream, foreseen, &self.membership.terms, now);
        }
        verdict
    }

    fn act(&mut self, context: &Context, wires: &mut Wires, now: Moment) {
        let (mut submitted, mut last_error) = (mem::take(&mut self.submitted), None);
        for step in submitted.drain(..) {
            match step {
                Submitted::Send(stream, permit, waited_for) => {
                    self.watched.note_sent(stream, waited_for, now);
                    if let Some(request) = self.streams.send(stream, permit, now) {
                        wires.to_node.push(&request);
                    }
                }
                Submitted::Keep(stream) => self.streams.keep(stream),
                Submitted::Refuse(stream, refusal) => {
                    if matches!(self.streams.refuse(stream), Some(Expect::Use)) {
                        self.barrier.open();
                    }
                    self.arrivals.on_answer(stream, now);
                    self.watched.note_refused(stream, refusal.exceeded.limit, &context.sampler, now);
                    // In a storm of retries each gets the same words, which take longer to write than all the rest.
                    last_error.take_if(|(last, _)| *last != refusal);
                    let (_, error) = last_error.get_or_insert_with(|| {
                        let terms = &self.membership.terms;
                        let advice = self.patience.advice().filter(|_| terms.follows_driver);
                        let text = refusal.explain(&terms.tenant) + advice.unwrap_or_default();
                        (refusal, response::error(wires.version, stream, ErrorType::Overloaded, text))
                    });
                    *error = with_stream(mem::take(error), stream);
                    let terms = &self.membership.terms;
                    let waited = refusal.waited.filter(|_| terms.follows_driver).unwrap_or_default();
                    wires.answer_after(
                        self.patience.refusal_delay(waited, terms.max_wait),
                        stream,
                        error,
                        now,
                    );
                }
            }
        }
        self.submitted = submitted;
    }
}
