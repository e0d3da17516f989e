//! What `top` knows: the latest rankings, their recent past, and what the operator has chosen.

use std::collections::{HashMap, VecDeque};

use serde::Serialize;

use crate::{
    cli::proxies::{Answers, Unanswered, merge},
    telemetry::rankings::{Measure, Ranked, Rankings},
};

/// How many snapshots a sparkline covers.
pub(super) const TREND: usize = 20;

/// In the order of [`Rankings::all_mut`].
pub(super) const TITLES: [&str; 5] = ["TENANT", "STATEMENT", "PARTITION", "CUSTOMER", "CLIENT ADDRESS"];

/// The rankings of all proxies at one time.
#[derive(Debug, Default, Serialize)]
pub(super) struct Snapshot {
    #[serde(flatten)]
    pub rankings: Rankings,
    pub proxies: usize,
    pub unanswered: Vec<Unanswered>,
}

impl Snapshot {
    pub(super) fn of(Answers { answered, unanswered }: Answers<Rankings>) -> Self {
        let mut snapshot = Self { rankings: Rankings::default(), proxies: answered.len(), unanswered };
        for (_, mut theirs) in answered {
            snapshot
                .rankings
                .all_mut()
                .into_iter()
                .zip(theirs.all_mut())
                .for_each(|(all, more)| all.append(more));
        }
        for (rows, title) in snapshot.rankings.all_mut().into_iter().zip(TITLES) {
            // Two tenants' customers may have the same name.
            let key = |row: &Ranked| (row.id.clone(), (title == "CUSTOMER").then(|| row.label.clone()));
            *rows = merge(rows.drain(..), key, Ranked::add);
        }
        snapshot
    }
}

#[derive(Debug)]
pub(super) struct Board {
    pub snapshot: Snapshot,
    /// The requests a second at each recent snapshot, by ranking and id.
    trends: HashMap<(usize, String), VecDeque<f64>>,
    pub measure: Measure,
    pub keys: bool,
    /// The one ranking that is shown, if it is only one.
    pub focus: Option<usize>,
}

impl Board {
    pub(super) fn new(measure: Measure, keys: bool) -> Self {
        Self { snapshot: Snapshot::default(), trends: HashMap::new(), measure, keys, focus: None }
    }

    pub(super) fn show(&mut self, snapshot: Snapshot) {
        self.snapshot = snapshot;
        self.trends.retain(|_, trend| {
            trend.rotate_left(1);
            trend.back_mut().into_iter().for_each(|latest| *latest = 0.0);
            trend.iter().any(|rate| *rate > 0.0)
        });
        for (ranking, rows) in self.snapshot.rankings.all_mut().into_iter().enumerate() {
            for row in rows {
                let trend =
                    self.trends.entry((ranking, row.id.clone())).or_insert_with(|| [0.0; TREND].into());
                trend.back_mut().into_iter().for_each(|latest| *latest += row.requests);
            }
        }
        self.sort();
    }

    pub(super) fn press(&mut self, key: char) {
        match key {
            's' => {
                self.measure = match self.measure {
                    Measure::Time => Measure::Requests,
                    Measure::Requests => Measure::Bytes,
                    Measure::Bytes => Measure::Time,
                };
                self.sort();
            }
            'k' => self.keys = !self.keys,
            '0'..='5' => {
                self.focus = ('1'..='5').position(|digit| digit == key).filter(|at| Some(*at) != self.focus)
            }
            _ => {}
        }
    }

    /// Each ranking that has rows and is to be shown, with its number and title.
    pub(super) fn shown(&self) -> Vec<(usize, &'static str, &[Ranked])> {
        let Rankings { tenants, statements, partitions, customers, addresses } = &self.snapshot.rankings;
        let all = TITLES.into_iter().zip([tenants, statements, partitions, customers, addresses]).enumerate();
        let all = all.map(|(at, (title, rows))| (at, title, rows.as_slice()));
        all.filter(|(at, _, rows)| self.focus.map_or(!rows.is_empty(), |focus| focus == *at)).collect()
    }

    pub(super) fn trend(&self, ranking: usize, row: &Ranked) -> Vec<f64> {
        self.trends.get(&(ranking, row.id.clone())).into_iter().flatten().copied().collect()
    }

    fn sort(&mut self) {
        self.snapshot.rankings.all_mut().into_iter().for_each(|rows| self.measure.sort(rows));
    }
}
