//! Load for a new node, until its JVM has compiled what the floods need.

use std::io;

use tokio_util::sync::CancellationToken;

use super::{
    Options,
    dataset::Dataset,
    experiment::{Experiment, Noise},
};

/// The node is warm once so many steps running have not beaten the best one by this factor.
const STEADY: (u32, f64) = (2, 1.1);
const MAX_STEPS: u32 = 20;

/// Sends each of the floods with a few requests at a time, since under a full one the JVM's compiler would get no
/// CPU. The first gets the whole time, the others a quarter each, and the first more quarters until its rate is steady.
pub fn warm_up(
    dataset: &Dataset<'_>,
    floods: &[Noise],
    options: &Options,
    cancel: &CancellationToken,
) -> io::Result<()> {
    let Some(first) = floods.first().filter(|_| !options.warm_up.is_zero()) else { return Ok(()) };
    let nodes = dataset.nodes();
    let run = |noise: &Noise, on_each_node: usize, fewer: usize, time| {
        let (connections, in_flight) = (on_each_node * nodes.len(), noise.in_flight.div_ceil(fewer));
        let noise = Noise { connections, in_flight, pulse: None, ..*noise };
        let experiment = Experiment::new(dataset).quiet(dataset.node()).flood(&nodes, noise);
        experiment.run("Warming the JVM", time, cancel).map(|outcome| outcome.flood.per_second())
    };
    for (at, noise) in floods.iter().enumerate() {
        let time = options.warm_up / if at == 0 { 1 } else { 4 };
        run(noise, 1, 128, time * 2 / 3)?;
        run(noise, 2, 16, time / 3)?;
    }
    let (mut best, mut steady) = (0.0, 0);
    for _ in 0..MAX_STEPS {
        let rate = run(first, 2, 32, options.warm_up / 4)?;
        (best, steady) = if rate > best * STEADY.1 { (rate, 0) } else { (best, steady + 1) };
        if steady == STEADY.0 {
            return Ok(());
        }
    }
    Err(io::Error::other("the node is still getting faster; give a longer --warm-up"))
}
