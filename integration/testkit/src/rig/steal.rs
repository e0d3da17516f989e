//! The time that a virtual machine's host takes from it, which no proxy can keep out of a p99.

use std::fs;

/// Half of what would be a p99 by itself.
const NOTABLE: f64 = 0.005;

/// The ticks that the host has taken, and all ticks. `None` on other systems than Linux.
fn ticks() -> Option<(f64, f64)> {
    let text = fs::read_to_string("/proc/stat").ok()?;
    let ticks: Vec<f64> =
        text.split_whitespace().skip(1).take(8).map_while(|word| word.parse().ok()).collect();
    Some((*ticks.get(7)?, ticks.iter().sum()))
}

pub fn warn_of<T>(work: impl FnOnce() -> T) -> T {
    let (before, result, after) = (ticks(), work(), ticks());
    let part = before.zip(after).map(|(before, after)| (after.0 - before.0) / (after.1 - before.1));
    if let Some(part) = part.filter(|part| *part > NOTABLE) {
        eprintln!(
            "The host took {:.1}% of this machine's time, which may have set the p99s. See docs/benchmarks.md.",
            part * 100.0
        );
    }
    result
}
