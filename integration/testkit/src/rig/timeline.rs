//! The quiet tenant's latency over one round, in the form that a chart needs.

use std::{ops::Range, time::Duration};

use super::{experiment::Outcome, row::Results, thousands};

pub struct Timeline {
    pub length: Duration,
    pub step: Duration,
    /// When the flood sends.
    pub floods: Vec<Range<Duration>>,
    /// The slowest of the reads that fell due in each step, in milliseconds.
    pub direct: Vec<f64>,
    pub proxied: Vec<f64>,
    /// The powers of ten, of milliseconds, between which all of those lie.
    pub powers: (i32, i32),
}

impl Timeline {
    /// Of the round with the median ratio of the p99s, which is the one that the row is judged by.
    pub fn of(results: &Results, steps: usize) -> Self {
        let Results { row, length, direct, proxied } = results;
        let mut rounds: Vec<_> =
            direct.ratios(&proxied[0], Outcome::quiet_p99).into_iter().enumerate().collect();
        rounds.sort_by(|a, b| a.1.total_cmp(&b.1));
        let (round, _) = rounds[(rounds.len() - 1) / 2];
        let [direct, proxied] = [direct, &proxied[0]].map(|route| {
            let mut slowest = vec![0.0_f64; steps];
            for sample in &route.outcomes[round].quiet.samples {
                let step = &mut slowest[(sample.due.div_duration_f64(*length) * steps as f64) as usize];
                *step = step.max(sample.took.as_secs_f64() * 1e3);
            }
            slowest
        });
        let logs = || direct.iter().chain(&proxied).map(|milliseconds| milliseconds.log10());
        let powers = (logs().fold(0.0, f64::min).floor() as i32, logs().fold(1.0, f64::max).ceil() as i32);
        let floods = row.noise.pulse.iter().flat_map(|pulse| pulse.times(*length)).collect();
        Self { length: *length, step: *length / steps as u32, floods, direct, proxied, powers }
    }

    pub fn middle_of(&self, step: usize) -> Duration {
        self.step.mul_f64(step as f64 + 0.5)
    }

    /// How far up the logarithmic axis a latency is, from 0 to 1.
    pub fn height(&self, milliseconds: f64) -> f64 {
        let (low, high) = self.powers;
        (milliseconds.log10() - f64::from(low)) / f64::from(high - low)
    }

    /// The height and label of each power of ten.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        (self.powers.0..=self.powers.1).map(|power| {
            let value = 10_f64.powi(power);
            let number = if power < 0 { value.to_string() } else { thousands(value) };
            (self.height(value), format!("{number} ms"))
        })
    }
}
