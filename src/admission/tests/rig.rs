//! Connections to one node, whose window is fixed unless a profile is given. Like sessions, they run only when they are woken.

use std::{collections::VecDeque, net::Ipv4Addr, sync::Arc, time::Duration};

use crate::{
    admission::{Answer, ConnectionHandle, Event, Exchange, Permit, SharedAdmission, Signal},
    config::Config,
    control::{Controller, Flight, Phase, Profile, Sample, Usage, Wait},
    moment::Moment,
    policy::{Identity, Limit, Policy, Request},
    statement::Digest,
    wakeup::Wakeup,
};

/// Its size is `adaptive.min_in_flight`.
#[derive(Debug)]
struct FixedWindow(u32);

impl Controller for FixedWindow {
    fn check(&mut self, _: Moment, in_flight: u32, _: u64) -> Result<(), Wait> {
        if in_flight < self.0 { Ok(()) } else { Err(Wait { window: self.0.into(), retry_after: None }) }
    }

    fn has_room(&self, _: Moment, in_flight: u32, more: Flight) -> bool {
        in_flight + more.requests <= self.0
    }

    fn on_answer(&mut self, _: Moment, _: &Sample, _: &Usage) {}

    fn window(&self) -> Option<f64> {
        Some(self.0.into())
    }

    fn has_met_limit(&self) -> bool {
        true
    }

    fn phase(&self, _: Moment) -> Phase {
        Phase::Steady
    }
}

pub(super) fn policy(text: &str) -> Policy {
    Config::parse(&format!("cassandra.nodes = 'db'\n{text}"), "test").unwrap().policy
}

pub(super) fn request(stream: i16) -> Request {
    Request::new(stream, 1, 100, Digest(1))
}

pub(super) struct Client {
    pub handle: ConnectionHandle,
    pub exchange: Exchange,
    pub wakeup: Wakeup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Decision {
    pub client: usize,
    pub stream: i16,
    pub millis: u64,
    pub refused_by: Option<Limit>,
}

pub(super) struct Rig {
    pub admission: Arc<SharedAdmission>,
    pub clients: Vec<Client>,
    pub now: Moment,
    pub decisions: Vec<Decision>,
    pub in_flight: VecDeque<(usize, Permit)>,
    timer: Wakeup,
}

impl Rig {
    /// There is a connection for each of `users`.
    pub(super) fn new(config: &str, users: &[&str]) -> Self {
        let profile = Profile::SHARED.with_controller(|settings, _| {
            Box::new(FixedWindow(settings.min_in_flight.map_or(u32::MAX, |size| size.get())))
        });
        Self::with_profile(profile, config, users)
    }

    pub(super) fn with_profile(profile: Profile, config: &str, users: &[&str]) -> Self {
        let admission = Arc::new(SharedAdmission::new(policy(config), profile, 1));
        let join = |user: &&str| {
            let address = Ipv4Addr::LOCALHOST.into();
            let identity =
                Identity { user: Some((*user).into()), application: None, address, certificate: vec![] };
            let wakeup = Wakeup::new();
            let handle = admission.join(identity, "node", Default::default(), wakeup.waker()).unwrap();
            Client { handle, exchange: Exchange::default(), wakeup }
        };
        let clients = users.iter().map(join).collect();
        let mut rig = Self {
            admission,
            clients,
            now: Moment::START,
            decisions: Vec::new(),
            in_flight: VecDeque::new(),
            timer: Wakeup::new(),
        };
        rig.run_woken();
        rig
    }

    pub(super) fn exchange(&mut self, at: usize) {
        let Client { handle, exchange, wakeup } = &mut self.clients[at];
        if handle.is_stale() {
            self.admission.rejoin(handle, self.now);
        }
        self.admission.lock().exchange(handle, self.now, exchange);
        if !exchange.all_or_none && !exchange.requests.is_empty() && exchange.full_queue.is_none() {
            wakeup.wake();
        }
        for (stream, event) in exchange.events.drain(..) {
            let refused_by = match event {
                Event::Forward { permit, .. } => {
                    self.in_flight.extend(permit.map(|permit| (at, permit)));
                    None
                }
                Event::Refuse(refusal) => Some(refusal.exceeded.limit),
                _ => continue,
            };
            self.decisions.push(Decision { client: at, stream, millis: self.now.0 / 1_000_000, refused_by });
        }
    }

    pub(super) fn run_woken(&mut self) {
        loop {
            if self.timer.take(self.now) {
                self.timer.timer = self.admission.handle_timeout(self.now, &self.timer.waker());
            } else if let Some(at) = self.clients.iter_mut().position(|client| client.wakeup.take(self.now)) {
                self.exchange(at);
            } else {
                return;
            }
        }
    }

    pub(super) fn submit(&mut self, at: usize, requests: impl IntoIterator<Item = Request>) {
        self.clients[at].exchange.requests.extend(requests);
        self.exchange(at);
        self.run_woken();
    }

    /// The node answers its oldest request, if it has one.
    pub(super) fn answer(&mut self) {
        let Some((at, permit)) = self.in_flight.pop_front() else { return };
        self.clients[at].exchange.release(permit, Answer { bytes: 200, signal: Signal::Result });
        self.exchange(at);
        self.run_woken();
    }

    pub(super) fn wait(&mut self, millis: u64) {
        for _ in 0..millis {
            self.now = self.now + Duration::from_millis(1);
            self.run_woken();
        }
    }

    /// The node answers one request each millisecond.
    pub(super) fn serve(&mut self, count: usize) {
        for _ in 0..count {
            self.wait(1);
            self.answer();
        }
    }

    /// How many requests of each connection have been forwarded.
    pub(super) fn forwarded(&self) -> Vec<usize> {
        let of =
            |at| self.decisions.iter().filter(|each| each.client == at && each.refused_by.is_none()).count();
        (0..self.clients.len()).map(of).collect()
    }

    pub(super) fn refusals(&self) -> Vec<(i16, Limit)> {
        self.decisions.iter().filter_map(|each| Some((each.stream, each.refused_by?))).collect()
    }
}
