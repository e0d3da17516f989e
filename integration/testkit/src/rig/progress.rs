//! Samples the proxy's window during a run, and tells on standard error how the run goes.

use std::{
    io::{self, IsTerminal},
    mem,
    time::{Duration, Instant},
};

use super::{experiment::Outcome, milliseconds, proxy::Proxy, thousands};
use crate::load::{Report, Schedule};

const CLEAR_LINE: &str = "\r\x1b[K";
/// Floods start and stop on whole seconds, so samples are taken between them.
const FIRST_SAMPLE: Duration = Duration::from_millis(500);

pub struct Progress<'a> {
    label: &'a str,
    schedule: Schedule,
    proxy: Option<&'a Proxy>,
    samples: u64,
    windows: Vec<f64>,
}

impl<'a> Progress<'a> {
    pub fn new(label: &'a str, schedule: Schedule, proxy: Option<&'a Proxy>) -> Self {
        Self { label, schedule, proxy, samples: 0, windows: Vec::new() }
    }

    pub fn update(&mut self) -> io::Result<()> {
        let due = self.schedule.start + FIRST_SAMPLE + Duration::from_secs(self.samples);
        if !(due..self.schedule.end()).contains(&Instant::now()) {
            return Ok(());
        }
        self.samples += 1;
        self.windows.extend(self.proxy.map(Proxy::window).transpose()?.flatten());
        if io::stderr().is_terminal() {
            eprint!("{CLEAR_LINE}{:<44} {}/{} s", self.label, self.samples, self.schedule.length.as_secs());
        }
        Ok(())
    }

    pub fn finish(mut self, quiet: Report, flood: Report) -> Outcome {
        let mut parts = Vec::new();
        if quiet.requests() > 0 {
            let [p50, p99] = [0.5, 0.99].map(|quantile| milliseconds(quiet.latency(quantile)));
            parts.push(format!("quiet p50 {p50} ms, p99 {p99} ms"));
        }
        if flood.requests() > 0 {
            parts.push(format!("flood {}/s", thousands(flood.per_second())));
        }
        for (tenant, errors) in [("quiet", quiet.errors.count), ("flood", flood.errors.count)] {
            parts.extend((errors > 0).then(|| format!("{errors} {tenant} errors")));
        }
        if !self.windows.is_empty() {
            // A sidecar's window can be a fraction of a request.
            let show =
                |window: &f64| if *window < 10.0 { format!("{window:.1}") } else { thousands(*window) };
            parts.push(format!("windows {}", self.windows.iter().map(show).collect::<Vec<_>>().join(" ")));
        }
        clear_line();
        eprintln!("{:<44} {}", self.label, parts.join(", "));
        Outcome { quiet, flood, windows: mem::take(&mut self.windows) }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        clear_line();
    }
}

fn clear_line() {
    if io::stderr().is_terminal() {
        eprint!("{CLEAR_LINE}");
    }
}
