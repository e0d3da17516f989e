//! One run: sources send through proxies to a node, on virtual time.

use std::{cmp::Reverse, collections::BinaryHeap, mem, ops::Range, time::Duration};

use cql_throttle::{config::Config, control::Profile, policy::Policy};
use fastrand::Rng;
use slab::Slab;
use smallvec::SmallVec;
use testkit::virtual_node::{Fault, MS, Node, SECOND, Statement, TIMEOUT, Work};

use super::{
    controls::Rule,
    ours::{Decision, Held, Ours, Request},
    record::Record,
    store::Store,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Poisson arrivals, with this part of the node's capacity.
    Open(f64),
    /// So many in flight at each proxy.
    Closed(usize),
    /// So many at once at each proxy.
    Burst(usize),
}

#[derive(Clone, Debug)]
pub struct Source {
    pub load: Load,
    /// How many requests each arrival of an open load brings, in one read.
    pub per_read: usize,
    pub tenant: usize,
    /// `None` if it goes straight to the node.
    pub proxies: Option<Range<usize>>,
    pub seconds: Range<u64>,
    /// From this second on it sends the mix.
    pub mixed_from: u64,
    /// What it sends before that.
    pub statement: Statement,
}

impl Source {
    /// `None` for the mix.
    fn sends(&self, now: u64) -> Option<Statement> {
        (now < self.mixed_from * SECOND).then_some(self.statement)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub servers: usize,
    pub proxies: usize,
    /// Whether each proxy has a node of its own. A request is then served there and at one other, as for a quorum.
    pub is_ring: bool,
    /// A request is refused once it has waited this long.
    pub max_wait: &'static str,
    /// How long a closed loop waits after a refusal.
    pub back_off: u64,
    pub profile: Profile,
    /// For each tenant at each proxy.
    pub max_queue: Option<u64>,
    pub seconds: u64,
    pub sources: Vec<Source>,
    pub weights: [u32; 2],
    pub fault: Option<(Fault, Range<u64>)>,
    pub pauses: bool,
    /// Whether the proxies report to a store.
    pub in_fleet: bool,
    /// How far each proxy's clock may be off, either way.
    pub clock_error: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Answer(u32),
    Arrival(u32),
    /// A source and its proxy.
    Request(u16, u16),
    Timer(u32),
}

struct World<'a> {
    plan: &'a Plan,
    rng: Rng,
    work: Work,
    nodes: Vec<Node>,
    proxies: Vec<Ours>,
    timers: Vec<u64>,
    events: BinaryHeap<Reverse<(u64, Event)>>,
    /// Each with the time at which it was sent.
    in_flight: Slab<(Request, u64, Option<Held>)>,
    decisions: Vec<Decision>,
    record: Record,
    now: u64,
}

impl Plan {
    /// With our controller, unless there is a rule.
    pub fn run(&self, rule: Option<Rule>, seed: u64) -> Record {
        let mut rng = Rng::with_seed(!seed);
        let wall_clock = 1_800_000_000 * SECOND + rng.u64(..600 * SECOND);
        let policy = self.policy();
        let profile = rule.map_or(self.profile, |rule| rule.replace_controller(self.profile));
        let store = Store::default();
        let start_proxy = |_| {
            let clock =
                Duration::from_nanos(wall_clock - self.clock_error + rng.u64(..=2 * self.clock_error));
            let seed = rng.u64(..);
            let mut proxy = Ours::new(policy.clone(), profile, self.weights.len(), clock, seed);
            if self.in_fleet {
                proxy.join_fleet(store.clone(), seed);
            }
            proxy
        };
        World::new(self, (0..self.proxies).map(start_proxy).collect(), seed).run()
    }

    /// The default settings, but for the queues.
    fn policy(&self) -> Policy {
        let max_queue = self.max_queue.map_or("'unlimited'".to_owned(), |count| count.to_string());
        let max_wait = self.max_wait;
        let mut text = format!(
            "[cassandra]\nnodes = ['127.0.0.1']\n[defaults]\nmax_wait = '{max_wait}'\n\
             max_queue = {max_queue}\nmax_queue_bytes = 'unlimited'\n"
        );
        if self.in_fleet {
            text += "[fleet]\nstore = 'redis://store'\n";
        }
        for (tenant, weight) in self.weights.iter().enumerate() {
            text += &format!("[[tenants]]\nname = 't{tenant}'\nweight = {weight}\n");
        }
        Config::parse(&text, "sim").unwrap().policy
    }
}

impl<'a> World<'a> {
    fn new(plan: &'a Plan, proxies: Vec<Ours>, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let work = Work::new(&mut rng);
        let fault =
            plan.fault.clone().map(|(fault, during)| (fault, during.start * SECOND..during.end * SECOND));
        let node = |_| Node::new(plan.servers, fault.clone(), plan.pauses, plan.seconds * SECOND, &mut rng);
        let nodes: Vec<_> = (0..if plan.is_ring { plan.proxies } else { 1 }).map(node).collect();
        let capacities = (0..plan.seconds).map(|second| nodes[0].capacity(second));
        let record = Record::new(capacities, plan.proxies, (work.unloaded(0.5), work.unloaded(0.99)));
        let (events, in_flight, decisions) = Default::default();
        Self {
            plan,
            rng,
            work,
            nodes,
            proxies,
            timers: vec![u64::MAX; plan.proxies],
            events,
            in_flight,
            decisions,
            record,
            now: 0,
        }
    }

    fn run(mut self) -> Record {
        for (at, source) in self.plan.sources.iter().enumerate() {
            let start = source.seconds.start * SECOND;
            let (Load::Closed(depth) | Load::Burst(depth)) = source.load else {
                self.events.push(Reverse((start, Event::Arrival(at as u32))));
                continue;
            };
            for proxy in source.proxies.clone().unwrap_or(0..1) {
                let start = start + self.rng.u64(..10 * MS);
                self.events
                    .extend((0..depth).map(|_| Reverse((start, Event::Request(at as u16, proxy as u16)))));
            }
        }
        while let Some(Reverse((now, event))) =
            self.events.pop().filter(|event| event.0.0 < self.plan.seconds * SECOND)
        {
            self.now = now;
            match event {
                Event::Answer(slot) => self.answer(slot as usize),
                Event::Arrival(source) => self.arrive(source as usize),
                Event::Request(source, proxy) => self.submit(source.into(), proxy.into(), 1),
                Event::Timer(proxy) if self.timers[proxy as usize] == now => self.act(proxy as usize, true),
                Event::Timer(_) => {}
            }
        }
        self.record.counts = self.proxies.iter().map(|proxy| proxy.counts).collect();
        self.record
    }

    fn arrive(&mut self, at: usize) {
        let source = &self.plan.sources[at];
        let (Load::Open(load), true) = (source.load, self.now < source.seconds.end * SECOND) else { return };
        let gap =
            Work::mean(source.sends(self.now)) * source.per_read as f64 / (load * self.plan.servers as f64);
        self.events.push(Reverse((
            self.now + (-gap * (1.0 - self.rng.f64()).ln()) as u64,
            Event::Arrival(at as u32),
        )));
        let proxy = self.rng.usize(source.proxies.clone().unwrap_or(0..1));
        self.submit(at, proxy, source.per_read);
    }

    fn submit(&mut self, at: usize, proxy: usize, count: usize) {
        let source = &self.plan.sources[at];
        if self.now >= source.seconds.end * SECOND {
            return;
        }
        let draw = |_| {
            let (statement, work) = self.work.draw(source.sends(self.now), &mut self.rng);
            Request { source: at, proxy, tenant: source.tenant, statement, work, arrived: self.now }
        };
        let read: SmallVec<[Request; 1]> = (0..count).map(draw).collect();
        if source.proxies.is_none() {
            return read.into_iter().for_each(|request| self.send(request, None));
        }
        self.proxies[proxy].submit(source.tenant, &read, self.now, &mut self.decisions);
        self.act(proxy, false);
    }

    /// Carries out what a proxy has decided.
    fn act(&mut self, proxy: usize, due: bool) {
        if let Some(next) = self.proxies[proxy].poll(due, self.now, &mut self.decisions)
            && (mem::replace(&mut self.timers[proxy], next) != next || due)
        {
            self.events.push(Reverse((next, Event::Timer(proxy as u32))));
        }
        let mut decisions = mem::take(&mut self.decisions);
        for decision in decisions.drain(..) {
            match decision {
                Decision::Send(request, held) => self.send(request, Some(held)),
                Decision::Refuse(request) => {
                    self.record.end(&request, true);
                    if let Load::Closed(_) = self.plan.sources[request.source].load {
                        self.events.push(Reverse((
                            self.now + self.plan.back_off,
                            Event::Request(request.source as u16, proxy as u16),
                        )));
                    }
                }
            }
        }
        self.decisions = decisions;
    }

    fn send(&mut self, request: Request, held: Option<Held>) {
        let (own, count) = (request.proxy % self.nodes.len(), self.nodes.len());
        let other = (count > 1).then(|| (own + self.rng.usize(1..count)) % count);
        let serve = |at: usize| self.nodes[at].serve(request.work, self.now, &mut self.rng);
        let answered = [own].into_iter().chain(other).map(serve).max().unwrap().min(self.now + TIMEOUT);
        let slot = self.in_flight.insert((request, self.now, held));
        self.events.push(Reverse((answered, Event::Answer(slot as u32))));
    }

    fn answer(&mut self, slot: usize) {
        let (request, sent, held) = self.in_flight.remove(slot);
        let latency = Some(self.now - sent).filter(|latency| *latency < TIMEOUT);
        if latency.is_some() {
            self.record.answer(&request, sent, held.is_some(), self.now);
        }
        if let Some(held) = held {
            self.record.end(&request, latency.is_none());
            self.proxies[request.proxy].answer(
                request.tenant,
                held,
                latency.is_none(),
                self.now,
                &mut self.decisions,
            );
            self.act(request.proxy, false);
        }
        if let Load::Closed(_) = self.plan.sources[request.source].load {
            self.submit(request.source, request.proxy, 1);
        }
    }
}
