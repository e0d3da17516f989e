//! The last minute of each tenant or node that has been active in it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use super::status::Row;
use crate::{hashing::HashMap, moment::Moment, spread::Spread};

const KEPT: Duration = Duration::from_secs(60);

/// Rates and latencies are taken over about this long.
pub(super) const RECENT: Duration = Duration::from_secs(5);

/// What was collected in one second, at the end of the time that it covers.
#[derive(Debug, Default)]
struct Second {
    ended: Moment,
    refused: u64,
    times: Option<Spread>,
}

#[derive(Debug, Default)]
pub(super) struct LastMinute {
    by_name: HashMap<Arc<str>, VecDeque<Second>>,
    /// When each recent second was last collected. The first is where the recent ones begin.
    collected: VecDeque<Moment>,
}

fn is_same_second(a: Moment, b: Moment) -> bool {
    (a - Moment::START).as_secs() == (b - Moment::START).as_secs()
}

impl LastMinute {
    /// Begins a collection, and forgets what is too old.
    pub(super) fn advance(&mut self, now: Moment) {
        self.collected.pop_back_if(|last| is_same_second(*last, now));
        self.collected.push_back(now);
        while self.collected.get(1).is_some_and(|next| now - *next >= RECENT) {
            self.collected.pop_front();
        }
        let since = self.recent_since(now);
        self.by_name.retain(|_, seconds| {
            while seconds.pop_front_if(|second| now - second.ended > KEPT).is_some() {}
            seconds.iter_mut().filter(|second| second.ended <= since).for_each(|second| second.times = None);
            !seconds.is_empty()
        });
    }

    fn recent_since(&self, now: Moment) -> Moment {
        self.collected.front().copied().filter(|first| now - *first >= RECENT).unwrap_or(Moment::START)
    }

    pub(super) fn add(&mut self, name: &Arc<str>, times: Option<&Spread>, refused: u64, now: Moment) {
        let seconds = self.by_name.entry(Arc::clone(name)).or_default();
        let mut second = seconds.pop_back_if(|last| is_same_second(last.ended, now)).unwrap_or_default();
        second.ended = now;
        second.refused += refused;
        if let Some(times) = times {
            second.times.get_or_insert_default().add(times);
        }
        seconds.push_back(second);
    }

    /// The row of a tenant or node, but for its gauges.
    pub(super) fn row(&self, name: &str, now: Moment) -> Row {
        let mut row = Row { name: name.into(), ..Row::default() };
        let since = self.recent_since(now);
        for second in self.by_name.get(name).into_iter().flatten() {
            row.refused_last_minute += second.refused;
            if let Some(times) = &second.times {
                row.rate += times.count() as f64 / (now - since).as_secs_f64().max(1.0);
                row.latency_us.add(times);
            }
        }
        Row { p99_ms: row.latency_us.p99_ms(), ..row }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_recent_and_refusals_last_a_minute_however_often_they_are_collected() {
        for every_ms in [1000, 250] {
            let mut last_minute = LastMinute::default();
            let name = Arc::from("a");
            let mut times = Spread::default();
            times.record(Duration::from_millis(1), every_ms as u64);
            let mut rows = Vec::new();
            for millis in (every_ms..=85_000).step_by(every_ms) {
                let now = Moment(millis as u64 * 1_000_000);
                last_minute.advance(now);
                if millis <= 20_000 {
                    last_minute.add(&name, Some(&times), every_ms as u64, now);
                }
                if [3000, 20_000, 30_000, 85_000].contains(&millis) {
                    let row = last_minute.row("a", now);
                    rows.push((row.rate.round(), row.refused_last_minute));
                }
            }
            assert_eq!(rows, [(1000.0, 3000), (1000.0, 20_000), (0.0, 20_000), (0.0, 0)]);
            assert!(last_minute.by_name.is_empty());
        }
    }
}
