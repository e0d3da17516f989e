//! Runs routes in turns, so that a machine whose speed drifts favours none.

use std::{io, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    Options,
    dataset::Dataset,
    experiment::{Experiment, Outcome},
    rounds::Rounds,
    variant::Variant,
};

pub struct Bench<'a> {
    pub options: &'a Options,
    pub variants: &'a [Variant],
    pub dataset: &'a Dataset<'a>,
    pub cancel: &'a CancellationToken,
}

impl Bench<'_> {
    /// The length of a run, given the row's own.
    pub fn length(&self, usual: Duration) -> Duration {
        self.options.measure.unwrap_or(usual)
    }

    pub fn compare(
        &self,
        row: &str,
        length: Duration,
        routes: &[(&str, Experiment<'_>)],
    ) -> io::Result<Vec<Rounds>> {
        let names = routes.iter().map(|(name, _)| (*name).to_owned());
        self.in_turns(row, names, |at, label| routes[at].1.run(label, length, self.cancel))
    }

    /// `run` is given a route's place, and a label for the run.
    pub fn in_turns(
        &self,
        row: &str,
        routes: impl Iterator<Item = String>,
        run: impl Fn(usize, &str) -> io::Result<Outcome>,
    ) -> io::Result<Vec<Rounds>> {
        let mut all: Vec<_> = routes.map(|route| Rounds { route, outcomes: Vec::new() }).collect();
        for round in 1..=self.options.rounds {
            for (at, Rounds { route, outcomes }) in all.iter_mut().enumerate() {
                outcomes.push(run(at, &format!("{row} {round}/{}, {route}", self.options.rounds))?);
            }
        }
        Ok(all)
    }
}
