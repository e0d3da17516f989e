//! The proxy's own admission, as a sidecar with the default settings but for the wait.

use std::{
    collections::VecDeque,
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Wake, Waker},
    time::Duration,
};

use cql_throttle::{
    admission::{Answer, ConnectionHandle, Event, Exchange, Permit, SharedAdmission, Signal},
    config::Config,
    control::Profile,
    limit::REPORT_PERIOD,
    moment::Moment,
    policy::{self, Identity},
    statement::Digest,
};

use super::{
    limiter::{Decision, Limiter, MAX_WAIT, Request},
    store::Store,
};

const REPORT_EVERY: u64 = REPORT_PERIOD.as_nanos() as u64;

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl Flag {
    fn take(&self) -> bool {
        self.0.load(Relaxed) && self.0.swap(false, Relaxed)
    }
}

/// A tenant's one connection. Those of its requests that wait are decided in the order in which they came.
struct Client {
    handle: ConnectionHandle,
    is_woken: Arc<Flag>,
    undecided: VecDeque<(i16, Request)>,
}

pub struct Ours {
    admission: SharedAdmission,
    clients: Vec<Client>,
    timer: Arc<Flag>,
    timer_waker: Waker,
    exchange: Exchange,
    /// With this proxy's name there, and when it next reports.
    store: Option<(Store, u64, u64)>,
}

pub fn identity(tenant: usize) -> Identity {
    Identity {
        user: Some(format!("t{tenant}")),
        application: None,
        address: Ipv4Addr::LOCALHOST.into(),
        certificate: Vec::new(),
    }
}

impl Ours {
    /// `clock` is what its wall clock shows at the start.
    pub fn new(weights: &[u32], clock: Duration, store: Option<Store>, seed: u64) -> Self {
        let mut text = format!(
            "[cassandra]\nnodes = ['127.0.0.1']\n[defaults]\nmax_wait = '{MAX_WAIT}ns'\n\
             max_queue = 'unlimited'\nmax_queue_bytes = 'unlimited'\n"
        );
        if store.is_some() {
            text += "[fleet]\nstore = 'redis://store'\n";
        }
        for (tenant, weight) in weights.iter().enumerate() {
            text += &format!("[[tenants]]\nname = 't{tenant}'\nweight = {weight}\n");
        }
        let admission =
            SharedAdmission::new(Config::parse(&text, "sim").unwrap().policy, Profile::SIDECAR, seed);
        admission.lock().set_wall_clock(clock, Moment::START);
        let clients = (0..weights.len()).map(|tenant| {
            let is_woken = Arc::<Flag>::default();
            let handle = admission
                .join(identity(tenant), "node", Default::default(), Arc::clone(&is_woken).into())
                .unwrap();
            Client { handle, is_woken, undecided: VecDeque::new() }
        });
        let timer = Arc::new(Flag(true.into()));
        Self {
            clients: clients.collect(),
            admission,
            timer_waker: Arc::clone(&timer).into(),
            timer,
            exchange: Exchange::default(),
            store: store.map(|store| (store, seed, seed % REPORT_EVERY)),
        }
    }

    fn exchange(&mut self, tenant: usize, now: u64, out: &mut Vec<Decision<Permit>>) {
        let Client { handle, undecided, .. } = &mut self.clients[tenant];
        self.admission.lock().exchange(handle, Moment(now), &mut self.exchange);
        for (stream, event) in self.exchange.events.drain(..) {
            let mut request = || {
                let newest = undecided.pop_back_if(|(its, _)| *its == stream);
                newest.or_else(|| undecided.pop_front()).unwrap().1
            };
            match event {
                Event::Forward { permit, .. } => out.push(Decision::Send(request(), permit.unwrap())),
                Event::Refuse(_) => out.push(Decision::Refuse(request())),
                _ => {}
            }
        }
    }
}

impl Limiter for Ours {
    type Permit = Permit;

    fn submit(&mut self, request: Request, now: u64, out: &mut Vec<Decision<Permit>>) {
        let undecided = &mut self.clients[request.tenant].undecided;
        let stream = undecided.back().map_or(0, |(last, _)| last.wrapping_add(1));
        undecided.push_back((stream, request));
        self.exchange.requests.push_back(policy::Request::new(
            stream,
            1,
            100,
            Digest(request.statement as u64 + 1),
        ));
        self.exchange(request.tenant, now, out);
    }

    fn answer(
        &mut self,
        tenant: usize,
        permit: Permit,
        latency: Option<u64>,
        now: u64,
        out: &mut Vec<Decision<Permit>>,
    ) {
        let signal = if latency.is_some() { Signal::Result } else { Signal::Timeout };
        self.exchange.released.push((permit, Answer { bytes: 100, signal }));
        self.exchange(tenant, now, out);
    }

    fn poll(&mut self, due: bool, now: u64, out: &mut Vec<Decision<Permit>>) -> Option<u64> {
        let mut next = None;
        let mut fires = due;
        if let Some((store, host, at)) = self.store.as_mut().filter(|(.., at)| *at <= now) {
            store.serve(&self.admission, *host, true, now);
            (*at, fires) = (now + REPORT_EVERY, true);
        }
        loop {
            if self.timer.take() || fires {
                let timer = self.admission.handle_timeout(Moment(now), &self.timer_waker).map(|at| at.0);
                next = timer.into_iter().chain(self.store.as_ref().map(|(.., at)| *at)).min();
                fires = false;
            }
            let Some(tenant) = self.clients.iter().position(|client| client.is_woken.take()) else {
                return next;
            };
            self.exchange(tenant, now, out);
        }
    }
}
