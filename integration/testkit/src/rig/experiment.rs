//! A set of loads that run together.

use std::{io, slice, thread, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    dataset::{Dataset, Tenant, Work},
    poll,
    progress::Progress,
    proxy::Proxy,
};
use crate::load::{Flood, Paced, Pulse, Report, Schedule, evenly};

pub const QUIET_RATE: u32 = 500;

/// The noisy tenant's closed-loop load.
#[derive(Clone, Copy)]
pub struct Noise {
    pub work: Work,
    pub connections: usize,
    /// On each connection.
    pub in_flight: usize,
    /// `None` if it never stops.
    pub pulse: Option<Pulse>,
}

pub const POINT_FLOOD: Noise =
    Noise { work: Work::PointReads, connections: 16, in_flight: 1024, pulse: None };

/// Of one run.
pub struct Outcome {
    /// Of all open-loop loads together.
    pub quiet: Report,
    pub flood: Report,
    /// The proxy's window, sampled each second.
    pub windows: Vec<f64>,
}

impl Outcome {
    /// In seconds.
    pub fn quiet_p99(&self) -> f64 {
        self.quiet.latency(0.99).as_secs_f64()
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

    pub fn run(&self, label: &str, length: Duration, cancel: &CancellationToken) -> io::Result<Outcome> {
        self.run_loads(label, length, cancel).map_err(|error| match self.watched {
            Some(proxy) => proxy.with_log(error),
            None => error,
        })
    }

    fn connect_flood(&self, accounts: &[Account], noise: Noise) -> io::Result<Flood> {
        let mut clients = accounts.iter().map(Account::connect).collect::<io::Result<Vec<_>>>()?;
        let requests = self.dataset.requests(noise.work, &mut clients)?;
        let requests: Vec<_> = requests.into_iter().map(|(_, request)| request).collect();
        Ok(Flood::over(clients, &requests, noise.in_flight)?.pulsed(noise.pulse))
    }

    fn run_loads(&self, label: &str, length: Duration, cancel: &CancellationToken) -> io::Result<Outcome> {
        let mut paced = Vec::new();
        for (account, work, rate) in &self.paced {
            let mut client = account.connect()?;
            let requests = self.dataset.requests(*work, slice::from_mut(&mut client))?;
            paced.push((Paced::over(client, requests), evenly(*rate)));
        }
        let mut flood =
            self.flood.as_ref().map(|(accounts, noise)| self.connect_flood(accounts, *noise)).transpose()?;

        let schedule = Schedule::from_now(length);
        let stop = &cancel.child_token();
        let mut progress = Progress::new(label, schedule, self.watched);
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
        Ok(progress.finish(quiet, flood))
    }
}
