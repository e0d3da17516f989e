//! Runs a load through HAProxy, which is what any proxy costs, and through ours.

use std::{io, iter, time::Duration};

use testkit::rig::{
    bench::Bench,
    experiment::Experiment,
    other_proxy::OtherProxy,
    rounds::Rounds,
    variant::{Variant, topology},
    verdict::Verdict,
};

pub struct Comparison {
    pub name: &'static str,
    pub topologies: &'static [&'static str],
    /// Of each run.
    pub length: Duration,
    /// Whether every round has new proxies, and not only the first.
    pub is_cold: bool,
}

/// One of our routes, beside HAProxy's.
pub struct Pair<'a> {
    /// The comparison's name and the topology.
    pub row: String,
    pub topology: &'a str,
    pub variant: &'a Variant,
    pub ours: &'a Rounds,
    pub theirs: &'a Rounds,
}

impl Pair<'_> {
    pub fn verdict(&self, seen: &str, is_met: bool) -> Verdict {
        Verdict::new(&self.row, self.variant, seen, is_met)
    }
}

pub fn start(bench: &Bench<'_>) -> io::Result<OtherProxy> {
    OtherProxy::haproxy(bench.dataset.node(), 1, bench.cancel)
}

impl Comparison {
    /// `load` is given the address to send to.
    pub fn run<'a>(
        &self,
        bench: &Bench<'a>,
        load: impl Fn(&str) -> Experiment<'a>,
        judge: impl Fn(&Pair<'_>) -> Vec<Verdict>,
    ) -> io::Result<Vec<Verdict>> {
        let routes: Vec<_> = bench
            .variants
            .iter()
            .flat_map(|variant| self.topologies.iter().map(move |name| (*name, variant)))
            .collect();
        let start_ours = |(name, variant): &(&str, &Variant)| {
            variant.start(bench.dataset.node(), &topology(name), bench.cancel)
        };
        let haproxy = start(bench)?;
        let lasting =
            routes.iter().filter(|_| !self.is_cold).map(start_ours).collect::<io::Result<Vec<_>>>()?;
        let names = routes.iter().map(|(topology, variant)| format!("{topology} {}", variant.name));
        let length = bench.length(self.length);
        let all = bench.in_turns(self.name, iter::once("HAProxy".to_owned()).chain(names), |at, label| {
            let Some(at) = at.checked_sub(1) else {
                return load(&haproxy.listen).run(label, length, bench.cancel);
            };
            let proxy = if self.is_cold { &start_ours(&routes[at])? } else { &lasting[at] };
            load(&proxy.listen).watch(proxy).run(label, length, bench.cancel)
        })?;
        let verdicts = routes.iter().zip(&all[1..]).flat_map(|((topology, variant), ours)| {
            judge(&Pair {
                row: format!("{}, {topology}", self.name),
                topology,
                variant,
                ours,
                theirs: &all[0],
            })
        });
        Ok(verdicts.collect())
    }
}
