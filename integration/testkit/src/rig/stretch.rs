//! One stretch of load at a time, with its progress on standard error.

use std::{
    io::{self, IsTerminal},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    Options,
    dataset::{Dataset, Tenant, Work},
    milliseconds, poll,
    proxy::Proxy,
    thousands,
};
use crate::load::{Flood, FloodReport, Login, Paced, PacedReport, Schedule};

pub const QUIET_RATE: u32 = 500;
/// Longer than Cassandra's read timeout and the proxy's default `max_wait` together.
const PATIENCE: Duration = Duration::from_secs(30);

/// The noisy tenant's closed-loop load.
#[derive(Clone, Copy)]
pub struct Noise {
    pub work: Work,
    pub connections: usize,
    /// On each connection.
    pub in_flight: u16,
}

pub const POINT_FLOOD: Noise = Noise { work: Work::PointReads, connections: 16, in_flight: 1024 };

/// One run, or several of one route pooled.
#[derive(Default)]
pub struct Outcome {
    /// Of all open-loop loads together.
    pub quiet: PacedReport,
    pub flood: FloodReport,
    /// The proxy's window, sampled in the measured time.
    pub windows: Vec<f64>,
}

impl Outcome {
    pub fn merge(&mut self, other: Self) {
        self.quiet.merge(other.quiet);
        self.flood.merge(other.flood);
        self.windows.extend(other.windows);
    }
}

pub struct Stretch<'a> {
    dataset: &'a Dataset<'a>,
    paced: Vec<(Login, Work, u32)>,
    flood: Option<(Vec<Login>, Noise)>,
    watched: Option<&'a Proxy>,
}

impl<'a> Stretch<'a> {
    pub fn new(dataset: &'a Dataset<'a>) -> Self {
        Self { dataset, paced: Vec::new(), flood: None, watched: None }
    }

    pub fn quiet(self, address: &str) -> Self {
        self.paced(Tenant::Quiet, address, Work::PointReads, QUIET_RATE)
    }

    pub fn paced(mut self, tenant: Tenant, address: &str, work: Work, rate: u32) -> Self {
        self.paced.push((self.dataset.login(tenant, address), work, rate));
        self
    }

    /// Its connections go to the addresses in turn.
    pub fn flood(self, addresses: &[&str], noise: Noise) -> Self {
        let logins = addresses
            .iter()
            .cycle()
            .take(noise.connections)
            .map(|address| self.dataset.login(Tenant::Noisy, address));
        Self { flood: Some((logins.collect(), noise)), ..self }
    }

    /// Samples this proxy's window.
    pub fn watch(self, proxy: impl Into<Option<&'a Proxy>>) -> Self {
        Self { watched: proxy.into(), ..self }
    }

    pub fn run(&self, label: &str, options: &Options, cancel: &CancellationToken) -> io::Result<Outcome> {
        self.run_for(label, options.lead_in, options.measure, cancel).map_err(|error| match self.watched {
            Some(proxy) => proxy.with_log(error),
            None => error,
        })
    }

    pub(super) fn run_for(
        &self,
        label: &str,
        lead_in: Duration,
        measured: Duration,
        cancel: &CancellationToken,
    ) -> io::Result<Outcome> {
        let paced = self
            .paced
            .iter()
            .map(|(login, work, rate)| Paced::connect(login, &self.dataset.mix(*work), *rate));
        let paced = paced.collect::<io::Result<Vec<_>>>()?;
        let connect = |(logins, noise): &(Vec<_>, Noise)| {
            Flood::connect(logins, &self.dataset.mix(noise.work), noise.in_flight)
        };
        let flood = self.flood.as_ref().map(connect).transpose()?;
        let answered = flood.as_ref().map(Flood::answered);

        let schedule = Schedule { start: Instant::now(), lead_in, measured, patience: PATIENCE };
        let stop = &cancel.child_token();
        let mut progress = Progress::new(label, schedule, answered.as_deref(), self.watched);
        let (quiet, flood) = thread::scope(|scope| {
            // The scope waits for all loads, so an early return must end them.
            let _stop_on_return = stop.drop_guard_ref();
            let paced: Vec<_> =
                paced.into_iter().map(|load| scope.spawn(move || load.run(schedule, stop))).collect();
            let flood = scope.spawn(|| flood.map(|flood| flood.run(schedule, stop)).transpose());
            poll(cancel, || {
                progress.update()?;
                Ok((paced.iter().all(|load| load.is_finished()) && flood.is_finished()).then_some(()))
            })?;
            let mut quiet = PacedReport::default();
            for load in paced {
                quiet.merge(load.join().expect("a paced load panicked")?);
            }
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
        let mut line = format!("{:<37}{second:>2}/{total} s", self.label);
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
        let quiet =
            (quiet.requests() > 0).then(|| format!("quiet p99 {} ms", milliseconds(quiet.latency(0.99))));
        let flood = self.answered.map(|_| format!("flood {}/s", thousands(flood.per_second())));
        clear_line();
        eprintln!("{:<37}{}", self.label, quiet.into_iter().chain(flood).collect::<Vec<_>>().join(", "));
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
