//! How long a request may have lain in a socket that was not being read. Its driver's timeout has been running.
//!
//! A request was sent no earlier than the reading stopped, than the request before it, or than the last answer on its
//! stream id. Drivers use their ids again at once, so that bound stays close however long the reading lags behind.

use crate::{hashing::HashMap, moment::Moment};

/// Empty while requests are read as they come.
#[derive(Debug, Default)]
pub(super) struct Arrivals(Option<Box<Behind>>);

#[derive(Debug, Default)]
struct Behind {
    /// The earliest that the next request can have been sent.
    earliest: Moment,
    /// When each stream was last answered, since the reading fell behind.
    answered: HashMap<i16, Moment>,
    /// When the connection last waited for nothing but its own answers.
    self_paced: Moment,
}

impl Arrivals {
    pub(super) fn is_behind(&self) -> bool {
        self.0.is_some()
    }

    pub(super) fn on_pause(&mut self, since: Moment) {
        self.0.get_or_insert_with(|| Behind { earliest: since, ..Behind::default() }.into());
    }

    /// It follows [`Self::on_pause`].
    pub(super) fn on_self_paced(&mut self, now: Moment) {
        self.0.iter_mut().for_each(|behind| behind.self_paced = now);
    }

    pub(super) fn on_caught_up(&mut self) {
        self.0 = None;
    }

    #[inline]
    pub(super) fn on_answer(&mut self, stream: i16, now: Moment) {
        if let Some(behind) = &mut self.0 {
            behind.answered.insert(stream, now);
        }
    }

    /// The earliest that the request which is being read can have been sent.
    pub(super) fn next(&mut self, stream: i16, now: Moment) -> Moment {
        let Some(Behind { earliest, answered, .. }) = self.0.as_deref_mut() else { return now };
        *earliest = answered.get(&stream).map_or(*earliest, |answered| *answered.max(earliest));
        *earliest
    }

    /// A read does not age while its connection only waits for earlier answers to be taken. It would wait as long with
    /// no proxy, and it changes nothing if it runs late.
    pub(super) fn of_read(&self, sent: Moment) -> Moment {
        self.0.as_ref().map_or(sent, |behind| sent.max(behind.self_paced))
    }

    /// Bytes of memory held.
    pub(super) fn held(&self) -> usize {
        self.0.as_ref().map_or(0, |behind| behind.answered.capacity() * size_of::<(i16, Moment)>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_as_old_as_the_pause_unless_its_stream_or_an_earlier_request_shows_otherwise() {
        let mut arrivals = Arrivals::default();
        assert_eq!(arrivals.next(1, Moment(5)), Moment(5));
        arrivals.on_pause(Moment(10));
        arrivals.on_pause(Moment(20));
        arrivals.on_answer(1, Moment(30));
        assert_eq!([2, 1, 3].map(|stream| arrivals.next(stream, Moment(50))), [10, 30, 30].map(Moment));
        arrivals.on_caught_up();
        assert_eq!(arrivals.next(4, Moment(60)), Moment(60));
    }
}
