//! The few requests of a connection that are followed to their end: samples, and one that is owed a warning.

use super::samples::{Sample, Sampler};
use crate::{
    admission::{Answer, ConnectionPolicy, ShadowDecision},
    hashing::HashMap,
    moment::Moment,
    policy::Limit,
};

#[derive(Debug, Default)]
pub(super) struct Watched {
    /// By stream. Nearly always empty.
    samples: HashMap<i16, Sample>,
    warning: Option<(i16, Box<str>)>,
    last_warned: Option<Moment>,
}

impl Watched {
    pub(super) fn add(&mut self, stream: i16, sample: Sample) {
        self.samples.insert(stream, sample);
    }

    fn sample(&mut self, stream: i16) -> Option<&mut Sample> {
        if self.samples.is_empty() { None } else { self.samples.get_mut(&stream) }
    }

    #[inline]
    pub(super) fn follows(&self, stream: i16) -> bool {
        (!self.samples.is_empty() && self.samples.contains_key(&stream))
            || self.warning.as_ref().is_some_and(|(owed, _)| *owed == stream)
    }

    pub(super) fn on_remaining(&mut self, stream: i16, left: u64, limit: Limit) {
        self.sample(stream).into_iter().for_each(|sample| sample.remaining = Some((left, limit)));
    }

    pub(super) fn on_shadow(
        &mut self,
        stream: i16,
        shadow: ShadowDecision,
        policy: &ConnectionPolicy,
        now: Moment,
    ) {
        self.sample(stream).into_iter().for_each(|sample| sample.shadow = Some(shadow));
        if policy.warn_every.is_some_and(|period| self.last_warned.is_none_or(|last| now - last >= period))
            && self.warning.is_none()
        {
            self.warning = Some((stream, shadow.explain(&policy.tenant).into()));
            self.last_warned = Some(now);
        }
    }

    pub(super) fn on_sent(&mut self, stream: i16, waited_for: Option<Limit>, now: Moment) {
        self.sample(stream).into_iter().for_each(|sample| {
            sample.sent = Some(now);
            sample.limit = waited_for;
        });
    }

    pub(super) fn on_refused(&mut self, stream: i16, limit: Limit, sampler: &Sampler, now: Moment) {
        self.end(stream, sampler, now, |sample| sample.limit = Some(limit));
    }

    /// Gives the warning that the answer is to carry.
    pub(super) fn on_answer(
        &mut self,
        stream: i16,
        answer: Answer,
        sampler: &Sampler,
        now: Moment,
    ) -> Option<Box<str>> {
        self.end(stream, sampler, now, |sample| {
            sample.bytes += answer.bytes;
            sample.signal = Some(answer.signal);
        })
    }

    fn end(
        &mut self,
        stream: i16,
        sampler: &Sampler,
        now: Moment,
        finish: impl FnOnce(&mut Sample),
    ) -> Option<Box<str>> {
        if !self.samples.is_empty()
            && let Some(mut sample) = self.samples.remove(&stream)
        {
            finish(&mut sample);
            sampler.end(Sample { ended: now, ..sample });
        }
        self.warning.take_if(|(owed, _)| *owed == stream).map(|(_, text)| text)
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.samples.capacity() * size_of::<(i16, Sample)>()
    }

    pub(super) fn trim(&mut self) {
        self.samples.shrink_to_fit();
    }
}
