//! The proxy's own admission, with one connection for each tenant. No other file here calls it.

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
    control::Profile,
    limit::{REPORT_PERIOD, pool::Report},
    moment::Moment,
    policy::{self, Identity, Policy},
    statement::Digest,
};
use testkit::virtual_node::Statement;

use super::store::Store;

const REPORT_EVERY: u64 = REPORT_PERIOD.as_nanos() as u64;

/// Of each request and each answer.
const BYTES: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub source: usize,
    pub proxy: usize,
    pub tenant: usize,
    pub statement: Statement,
    pub work: u64,
    pub arrived: u64,
}

impl Request {
    fn shape(&self) -> Digest {
        Digest(self.statement as u64 + 1)
    }
}

/// What a request holds while it is in flight.
pub struct Held(Permit);

pub enum Decision {
    Send(Request, Held),
    Refuse(Request),
}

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

/// A tenant's one connection. Its requests are decided in the order in which they came.
struct Client {
    handle: ConnectionHandle,
    is_woken: Arc<Flag>,
    exchange: Exchange,
    /// In admission's queue, or still in the socket because that is full. Each has its stream.
    undecided: VecDeque<(i16, Request)>,
}

pub struct Ours {
    admission: SharedAdmission,
    clients: Vec<Client>,
    timer: Arc<Flag>,
    timer_waker: Waker,
    /// With this proxy's name there, and when it next reports.
    store: Option<(Store, u64, u64)>,
    pub counts: Counts,
}

/// Shows that a scenario has taken the paths that it is for.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub whole_reads: u64,
    pub pauses: u64,
}

impl Ours {
    /// Its tenants are named `t0`, `t1` and so on. `clock` is what its wall clock shows at the start.
    pub fn new(policy: Policy, profile: Profile, tenants: usize, clock: Duration, seed: u64) -> Self {
        let admission = SharedAdmission::new(policy, profile, seed);
        admission.lock().set_wall_clock(clock, Moment::START);
        let clients = (0..tenants).map(|tenant| {
            let identity = Identity {
                user: Some(format!("t{tenant}")),
                application: None,
                address: Ipv4Addr::LOCALHOST.into(),
                certificate: Vec::new(),
            };
            let is_woken = Arc::<Flag>::default();
            let handle =
                admission.join(identity, "node", Default::default(), Arc::clone(&is_woken).into()).unwrap();
            Client { handle, is_woken, exchange: Exchange::default(), undecided: VecDeque::new() }
        });
        let timer = Arc::new(Flag(true.into()));
        Self {
            clients: clients.collect(),
            admission,
            timer_waker: Arc::clone(&timer).into(),
            timer,
            store: None,
            counts: Counts::default(),
        }
    }

    /// Makes [`Self::poll`] report to the store, under the name `host`.
    pub fn join_fleet(&mut self, store: Store, host: u64) {
        self.store = Some((store, host, host % REPORT_EVERY));
    }

    /// One round of reports, to a store that may be out of reach.
    pub fn report(&mut self, store: Option<&Store>, host: u64, now: u64) {
        for sent in self.admission.take_reports(store.is_none(), false, Moment(now)) {
            let grant = store.map(|store| store.answer(&sent.name, &Report { host, ..sent.report }, now));
            self.admission.lock().on_grant(&sent, grant, Moment(now));
        }
    }

    /// `read` is what one read from the tenant's socket brings.
    pub fn submit(&mut self, tenant: usize, read: &[Request], now: u64, out: &mut Vec<Decision>) {
        let Client { exchange, undecided, .. } = &mut self.clients[tenant];
        for request in read {
            let stream = undecided.back().map_or(0, |(last, _)| last.wrapping_add(1));
            undecided.push_back((stream, *request));
            exchange.requests.push_back(policy::Request::new(stream, 1, BYTES, request.shape()));
        }
        self.exchange(tenant, now, out);
    }

    pub fn answer(&mut self, tenant: usize, held: Held, timed_out: bool, now: u64, out: &mut Vec<Decision>) {
        let signal = if timed_out { Signal::Timeout } else { Signal::Result };
        self.clients[tenant].exchange.release(held.0, Answer { bytes: BYTES, signal });
        self.exchange(tenant, now, out);
    }

    /// Does what is due. Gives the time of the next call, if that has changed.
    pub fn poll(&mut self, due: bool, now: u64, out: &mut Vec<Decision>) -> Option<u64> {
        let mut next = None;
        let mut fires = due;
        if let Some((store, host, _)) = self.store.take_if(|(.., at)| *at <= now) {
            self.report(Some(&store), host, now);
            self.store = Some((store, host, now + REPORT_EVERY));
            fires = true;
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

    /// One wake-up of a connection.
    fn exchange(&mut self, tenant: usize, now: u64, out: &mut Vec<Decision>) {
        let Client { handle, exchange, undecided, .. } = &mut self.clients[tenant];
        let was_paused = exchange.full_queue.is_some();
        let is_alone = undecided.len() == exchange.requests.len();
        self.admission.lock().exchange(handle, Moment(now), exchange);
        self.counts.pauses += u64::from(!was_paused && exchange.full_queue.is_some());
        self.counts.whole_reads += u64::from(is_alone && exchange.events.len() > 1 && exchange.queued == 0);
        for (stream, event) in exchange.events.drain(..) {
            let mut request = || {
                let newest = undecided.pop_back_if(|(its, _)| *its == stream);
                newest.or_else(|| undecided.pop_front()).unwrap().1
            };
            match event {
                Event::Forward { permit, .. } => out.push(Decision::Send(request(), Held(permit.unwrap()))),
                Event::Refuse(_) => out.push(Decision::Refuse(request())),
                _ => {}
            }
        }
    }
}
