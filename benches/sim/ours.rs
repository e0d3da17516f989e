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
    admission::{Admission, Answer, ConnectionHandle, Mail, Permit, Signal, Verdict, fleet},
    config::Config,
    control::Profile,
    moment::Moment,
    policy::{self, Identity},
    statement::Digest,
};

use super::{
    limiter::{Decision, Limiter, MAX_WAIT, Request},
    store::Store,
};

const REPORT_EVERY: u64 = fleet::PERIOD.as_nanos() as u64;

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
    membership: ConnectionHandle,
    has_mail: Arc<Flag>,
    waiting: VecDeque<Request>,
}

pub struct Ours {
    admission: Admission,
    clients: Vec<Client>,
    alarm: Arc<Flag>,
    alarm_waker: Waker,
    mail: Vec<Mail>,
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
        let mut admission =
            Admission::new(Config::parse(&text, "sim").unwrap().policy, Profile::SIDECAR, seed);
        admission.set_wall_clock(clock, Moment::START);
        let clients = (0..weights.len()).map(|tenant| {
            let has_mail = Arc::<Flag>::default();
            let membership = admission
                .join(identity(tenant), "node", Default::default(), Arc::clone(&has_mail).into())
                .unwrap();
            Client { membership, has_mail, waiting: VecDeque::new() }
        });
        let alarm = Arc::new(Flag(true.into()));
        Self {
            clients: clients.collect(),
            admission,
            alarm_waker: Arc::clone(&alarm).into(),
            alarm,
            mail: Vec::new(),
            store: store.map(|store| (store, seed, seed % REPORT_EVERY)),
        }
    }

    fn open_mail(&mut self, tenant: usize, out: &mut Vec<Decision<Permit>>) {
        for mail in self.mail.drain(..) {
            let request = self.clients[tenant].waiting.pop_front().unwrap();
            out.push(match mail {
                Mail::Forward(_, permit, _) => Decision::Send(request, permit),
                Mail::Refuse(..) => Decision::Refuse(request),
                Mail::Resume => unreachable!("no queue has a bound"),
            });
        }
    }
}

impl Limiter for Ours {
    type Permit = Permit;

    fn submit(&mut self, request: Request, now: u64, out: &mut Vec<Decision<Permit>>) {
        let client = &mut self.clients[request.tenant];
        let mut turn = self.admission.turn(&client.membership, Moment(now));
        match turn.submit(0, policy::Request::new(1, 100, Digest(request.statement as u64 + 1))) {
            Verdict::Forward(permit) => out.push(Decision::Send(request, permit)),
            Verdict::Wait => client.waiting.push_back(request),
            Verdict::Refuse(_) => out.push(Decision::Refuse(request)),
            Verdict::Pause(..) => unreachable!("no queue has a bound"),
        }
        turn.end(&mut self.mail);
        self.open_mail(request.tenant, out);
    }

    fn answer(
        &mut self,
        tenant: usize,
        permit: Permit,
        latency: Option<u64>,
        now: u64,
        out: &mut Vec<Decision<Permit>>,
    ) {
        let mut turn = self.admission.turn(&self.clients[tenant].membership, Moment(now));
        turn.release(
            permit,
            Answer { bytes: 100, signal: if latency.is_some() { Signal::Result } else { Signal::Timeout } },
        );
        turn.end(&mut self.mail);
        self.open_mail(tenant, out);
    }

    fn poll(&mut self, due: bool, now: u64, out: &mut Vec<Decision<Permit>>) -> Option<u64> {
        let mut next = None;
        let mut rings = due;
        if let Some((store, host, at)) = self.store.as_mut().filter(|(.., at)| *at <= now) {
            store.serve(&mut self.admission, *host, true, now);
            (*at, rings) = (now + REPORT_EVERY, true);
        }
        loop {
            if self.alarm.take() || rings {
                let alarm = self.admission.ring_alarms(Moment(now), &self.alarm_waker).map(|at| at.0);
                next = alarm.into_iter().chain(self.store.as_ref().map(|(.., at)| *at)).min();
                rings = false;
            }
            let Some(tenant) = self.clients.iter().position(|client| client.has_mail.take()) else {
                return next;
            };
            self.admission.turn(&self.clients[tenant].membership, Moment(now)).end(&mut self.mail);
            self.open_mail(tenant, out);
        }
    }
}
