//! A set of loads that run together, with their progress on standard error.

use std::{
    io::{self, IsTerminal},
    slice, thread,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    Options,
    account::Account,
    dataset::{Dataset, Tenant, Work},
    milliseconds, mix, poll,
    proxy::Proxy,
    thousands,
};
use crate::load::{self, Flood, Paced, Report, Schedule, evenly};

pub const QUIET_RATE: u32 = 500;

/// The noisy tenant's closed-loop load.
#[derive(Clone, Copy)]
pub struct Noise {
    pub work: Work,
    pub connections: usize,
    /// On each connection.
    pub in_flight: usize,
    /// For how much of each [`load::PERIOD`] it sends. `None` if it never stops.
    pub on_for: Option<Duration>,
}

pub const POINT_FLOOD: Noise =
    Noise { work: Work::PointReads, connections: 16, in_flight: 1024, on_for: None };

/// One run, or several of one route pooled.
#[derive(Default)]
pub struct Outcome {
    /// Of all open-loop loads together.
    pub quiet: Report,
    pub flood: Report,
    /// The proxy's window, sampled each second.
    pub windows: Vec<f64>,
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub quiet_p99: Duration,
    pub flood_per_second: f64,
}

impl Outcome {
    /// How many times lower the quiet p99 is than on another route, and what part of that route's throughput the flood
    /// has. Each is the median over the rounds.
    pub fn ratios(&self, other: &Self) -> (f64, f64) {
        let median = |ratio: fn((&Run, &Run)) -> f64| {
            let mut ratios: Vec<_> = self.runs.iter().zip(&other.runs).map(ratio).collect();
            ratios.sort_by(f64::total_cmp);
            ratios[(ratios.len() - 1) / 2]
        };
        let lower = median(|(own, other)| other.quiet_p99.div_duration_f64(own.quiet_p99));
        let kept = median(|(own, other)| own.flood_per_second / other.flood_per_second);
        (lower, kept)
    }

    pub fn merge(&mut self, other: Self) {
        self.quiet.merge(other.quiet);
        self.flood.merge(other.flood);
        self.windows.extend(other.windows);
        self.runs.extend(other.runs);
    }
}

pub struct Experiment<'a> {
    dataset: &'a Dataset<'a>,
    paced: Vec<(Account, Work, u32)>,
    flood: Option<(Vec<Account>, Noise)>,
    watched: Option<&'a Proxy>,
}

impl<'a> Experiment<'a> {
    pub fn new(dataset: &'a Dataset<'a>) -> Self {
        Self { dataset, paced: Vec::new(), flood: None, watched: None }
    }

    pub fn quiet(self, address: &str) -> Self {
        self.paced(Tenant::Quiet, address, Work::PointReads, QUIET_RATE)
    }

    pub fn paced(mut self, tenant: Tenant, address: &str, work: Work, rate: u32) -> Self {
        self.paced.push((self.dataset.account(tenant, address), work, rate));
        self
    }

    /// Its connections go to the addresses in turn.
    pub fn flood(self, addresses: &[&str], noise: Noise) -> Self {
        let accounts = addresses
            .iter()
            .cycle()
            .take(noise.connections)
            .map(|address| self.dataset.account(Tenant::Noisy, address));
        Self { flood: Some((accounts.collect(), noise)), ..self }
    }

    /// Samples this proxy's window.
    pub fn watch(self, proxy: impl Into<Option<&'a Proxy>>) -> Self {
        Self { watched: proxy.into(), ..self }
    }

    pub fn run(&self, label: &str, options: &Options, cancel: &CancellationToken) -> io::Result<Outcome> {
        self.run_for(label, options.measure, cancel).map_err(|error| match self.watched {
            Some(proxy) => proxy.with_log(error),
            None => error,
        })
    }

    fn connect_flood(&self, accounts: &[Account], noise: Noise) -> io::Result<Flood> {
        let mut clients = accounts.iter().map(Account::connect).collect::<io::Result<Vec<_>>>()?;
        let requests = mix::prepare(&self.dataset.mix(noise.work), &mut clients)?;
        let requests: Vec<_> = requests.into_iter().map(|(_, request)| request).collect();
        Ok(Flood::over(clients, &requests, noise.in_flight)?.on_for(noise.on_for))
    }

    pub(super) fn run_for(
        &self,
        label: &str,
        length: Duration,
        cancel: &CancellationToken,
    ) -> io::Result<Outcome> {
        let mut paced = Vec::new();
        for (account, work, rate) in &self.paced {
            let mut client = account.connect()?;
            let requests = mix::prepare(&self.dataset.mix(*work), slice::from_mut(&mut client))?;
            paced.push((Paced::over(client, requests), evenly(*rate)));
        }
        let mut flood =
            self.flood.as_ref().map(|(accounts, noise)| self.connect_flood(accounts, *noise)).transpose()?;
        let answered = flood.as_ref().map(Flood::progress);

        let schedule = Schedule::from_now(length);
        let stop = &cancel.child_token();
        let mut progress = Progress::new(label, schedule, answered, self.watched);
        let (quiet, flood) = thread::scope(|scope| {
            // The scope waits for all loads, so an early return must end them.
            let _stop_on_return = stop.drop_guard_ref();
            let paced: Vec<_> = paced
                .into_iter()
                .map(|(load, times)| scope.spawn(move || load.run(times, schedule, stop)))
                .collect();
            let flood = scope.spawn(|| flood.as_mut().map(|flood| flood.run(schedule, stop)).transpose());
            poll(cancel, || {
                progress.update()?;
                Ok((paced.iter().all(|load| load.is_finished()) && flood.is_finished()).then_some(()))
            })?;
            let mut quiet = Report::default();
            for load in paced {
                quiet.merge(load.join().expect("a paced load panicked")?);
            }
            io::Result::Ok((quiet, flood.join().expect("the flood panicked")?.unwrap_or_default()))
        })?;
        progress.finish(&quiet, &flood);
        let runs = vec![Run { quiet_p99: quiet.latency(0.99), flood_per_second: flood.per_second() }];
        Ok(Outcome { quiet, flood, runs, windows: std::mem::take(&mut progress.windows) })
    }
}

/// Once a second, samples the flood's rate and the proxy's window.
struct Progress<'a> {
    label: &'a str,
    schedule: Schedule,
    answered: Option<load::Progress>,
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
        answered: Option<load::Progress>,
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
        let total = self.schedule.length.as_secs();
        let mut line = format!("{:<37}{second:>2}/{total} s", self.label);
        if let Some(answered) = self.answered.as_ref().map(load::Progress::results) {
            let (then, before) = std::mem::replace(&mut self.previous, (now, answered));
            line +=
                &format!(", flood {}/s", thousands((answered - before) as f64 / (now - then).as_secs_f64()));
        }
        if let Some(window) = self.proxy.map(Proxy::window).transpose()? {
            line += &format!(", window {}", thousands(window));
            self.windows.push(window);
        }
        if io::stderr().is_terminal() {
            eprint!("{CLEAR_LINE}{line}");
        } else if second.is_multiple_of(5) {
            eprintln!("{line}");
        }
        Ok(())
    }

    fn finish(&self, quiet: &Report, flood: &Report) {
        let quiet =
            (quiet.requests() > 0).then(|| format!("quiet p99 {} ms", milliseconds(quiet.latency(0.99))));
        let flood = self.answered.as_ref().map(|_| format!("flood {}/s", thousands(flood.per_second())));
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
