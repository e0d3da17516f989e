//! One stretch of load at a time, with its progress on standard error.

use std::{
    io::{self, IsTerminal},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use crate::{
    Options,
    dataset::{Dataset, Tenant},
    load::{Flood, FloodReport, Paced, PacedReport, Schedule},
    poll,
    proxy::Proxy,
    report::{Outcome, milliseconds, thousands},
};

pub const QUIET_RATE: u32 = 500;
pub const FLOOD_CONNECTIONS: usize = 16;
pub const FLOOD_IN_FLIGHT: u16 = 1024;
/// Keeps a cold JVM busy without running into its timeouts.
const WARM_UP_IN_FLIGHT: u16 = 128;
/// Longer than Cassandra's read timeout and the proxy's default `max_wait` together.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub enum Route<'a> {
    Direct(&'a str),
    Through(&'a Proxy),
}

pub struct Runner<'a> {
    pub options: &'a Options,
    pub dataset: &'a Dataset<'a>,
    pub cancel: &'a CancellationToken,
}

impl Runner<'_> {
    pub fn warm_up(&self, route: Route<'_>) -> io::Result<()> {
        if !self.options.warm_up.is_zero() {
            self.run(
                "Warming the JVM",
                route,
                Some(WARM_UP_IN_FLIGHT),
                Duration::ZERO,
                self.options.warm_up,
            )?;
        }
        Ok(())
    }

    pub fn quiet_alone(&self, route: Route<'_>) -> io::Result<Outcome> {
        self.run("Quiet tenant alone", route, None, self.options.lead_in, self.options.measure)
    }

    pub fn both(&self, route: Route<'_>, round: u32) -> io::Result<Outcome> {
        let way = if matches!(route, Route::Direct(_)) { "direct" } else { "through the proxy" };
        let label = format!("Both, {way} ({round}/{})", self.options.rounds);
        self.run(&label, route, Some(FLOOD_IN_FLIGHT), self.options.lead_in, self.options.measure)
    }

    /// Runs the quiet tenant, and beside it a flood with so many in flight on each connection.
    fn run(
        &self,
        label: &str,
        route: Route<'_>,
        flood_in_flight: Option<u16>,
        lead_in: Duration,
        measured: Duration,
    ) -> io::Result<Outcome> {
        let (address, proxy) = match route {
            Route::Direct(address) => (address, None),
            Route::Through(proxy) => (proxy.listen.as_str(), Some(proxy)),
        };
        let (mix, noisy) = (self.dataset.point_reads(), self.dataset.login(Tenant::Noisy, address));
        let quiet = Paced::connect(&self.dataset.login(Tenant::Quiet, address), &mix, QUIET_RATE)?;
        let flood =
            flood_in_flight.map(|each| Flood::connect(&noisy, &mix, FLOOD_CONNECTIONS, each)).transpose()?;
        let answered = flood.as_ref().map(Flood::answered);

        let schedule = Schedule { start: Instant::now(), lead_in, measured, patience: PATIENCE };
        let stop = self.cancel.child_token();
        let mut progress = Progress::new(label, schedule, answered.as_deref(), proxy);
        let (quiet, flood) = thread::scope(|scope| {
            // The scope waits for both loads, so an early return must end them.
            let _stop_on_return = stop.drop_guard_ref();
            let quiet = scope.spawn(|| quiet.run(schedule, &stop));
            let flood = scope.spawn(|| flood.map(|flood| flood.run(schedule, &stop)).transpose());
            poll(self.cancel, || {
                progress.update()?;
                Ok((quiet.is_finished() && flood.is_finished()).then_some(()))
            })?;
            let quiet = quiet.join().expect("the quiet load panicked")?;
            io::Result::Ok((quiet, flood.join().expect("the flood panicked")?.unwrap_or_default()))
        })?;
        progress.finish(&quiet, &flood);
        Ok(Outcome { quiet, flood, windows: std::mem::take(&mut progress.windows) })
    }
}

/// Once a second, samples the flood's rate and the proxy's window.
struct Progress<'a> {
    label: &'a str,
    schedule: Schedule,
    answered: Option<&'a AtomicU64>,
    proxy: Option<&'a Proxy>,
    /// The time and the flood's count at the previous sample.
    previous: (Instant, u64),
    second: u64,
    windows: Vec<f64>,
}

impl<'a> Progress<'a> {
    fn new(
        label: &'a str,
        schedule: Schedule,
        answered: Option<&'a AtomicU64>,
        proxy: Option<&'a Proxy>,
    ) -> Self {
        Self {
            label,
            schedule,
            answered,
            proxy,
            previous: (schedule.start, 0),
            second: 0,
            windows: Vec::new(),
        }
    }

    fn update(&mut self) -> io::Result<()> {
        let now = Instant::now();
        let second = (now - self.schedule.start).as_secs();
        if second == self.second || now >= self.schedule.end() {
            return Ok(());
        }
        self.second = second;
        let total = (self.schedule.end() - self.schedule.start).as_secs();
        let mut line = format!("{:<31}{second:>2}/{total} s", self.label);
        if let Some(answered) = self.answered.map(|answered| answered.load(Relaxed)) {
            let (then, before) = std::mem::replace(&mut self.previous, (now, answered));
            line +=
                &format!(", flood {}/s", thousands((answered - before) as f64 / (now - then).as_secs_f64()));
        }
        if let Some(window) = self.proxy.map(Proxy::window).transpose()? {
            line += &format!(", window {}", thousands(window));
            self.windows.extend(self.schedule.measures(now).then_some(window));
        }
        if io::stderr().is_terminal() {
            eprint!("{CLEAR_LINE}{line}");
        } else if second.is_multiple_of(5) {
            eprintln!("{line}");
        }
        Ok(())
    }

    fn finish(&self, quiet: &PacedReport, flood: &FloodReport) {
        let mut line = format!("{:<31}quiet p99 {} ms", self.label, milliseconds(quiet.latency(0.99)));
        if self.answered.is_some() {
            line += &format!(", flood {}/s", thousands(flood.per_second()));
        }
        clear_line();
        eprintln!("{line}");
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        clear_line();
    }
}

const CLEAR_LINE: &str = "\r\x1b[K";

fn clear_line() {
    if io::stderr().is_terminal() {
        eprint!("{CLEAR_LINE}");
    }
}
