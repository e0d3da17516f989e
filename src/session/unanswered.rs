//! Requests that the node will not answer, on a connection that otherwise works.
//!
//! Their permits are freed. The client is told nothing, since it would then use the stream id again, and could take a
//! late answer for that of another request. It times out, as it would with no proxy.

use std::time::Duration;

use super::{groups::Notice, samples::Sampler, traffic::Traffic};
use crate::{
    admission::{Answer, Permit, Signal},
    moment::Moment,
};

impl Traffic {
    /// Gives up on what has waited for `timeout` while the node answered later requests. True if there was any.
    pub(super) fn give_up_overdue(&mut self, timeout: Duration, sampler: &Sampler, now: Moment) -> bool {
        let overdue = self.streams.give_up_sent_before(now.earlier_by(timeout).min(self.last_answered));
        let is_any = !overdue.is_empty();
        self.end_unanswered(overdue, Answer::LOST, sampler, now);
        is_any
    }

    /// Some versions of Cassandra answer the requests that they shed on stream 0, whatever their own (CASSANDRA-21508).
    pub(super) fn give_up_shed(&mut self, sampler: &Sampler, now: Moment) {
        let shed = self.streams.give_up_shed();
        self.end_unanswered(shed, Answer { bytes: 0, signal: Signal::Overloaded }, sampler, now);
    }

    fn end_unanswered(
        &mut self,
        ended: Vec<(i16, Option<Permit>)>,
        answer: Answer,
        sampler: &Sampler,
        now: Moment,
    ) {
        for (stream, permit) in ended {
            self.watched.on_answer(stream, answer, sampler, now);
            self.end_lead(stream, || Notice::Regroup);
            permit.into_iter().for_each(|permit| self.exchange.release(permit, answer));
        }
    }
}
