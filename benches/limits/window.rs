//! The adaptive window with default settings, under two flooding tenants weighted 3 to 1.

use std::{thread::sleep, time::Duration};

use testkit::{Load, Node, Request, Stats};

use crate::{Figure, Proxy};

pub const SERVERS: usize = 16;
pub const SERVICE_TIME: Duration = Duration::from_millis(4);
/// For each tenant: 16 times what the node can serve at once.
const IN_FLIGHT: usize = 256;

const MIN_BUSY_PERCENT: f64 = 90.0;
const MAX_PER_SERVER: f64 = 3.0;
pub const SETTLING: Duration = Duration::from_secs(5);
pub const SPAN: Duration = Duration::from_secs(10);
const SAMPLES_PER_SECOND: usize = 10;

struct Flood {
    heavy: Load,
    light: Load,
    proxy: Proxy,
    node: Node,
}

impl Flood {
    /// Returns once the window has had its time to settle.
    fn start() -> Self {
        let node = Node::start();
        node.set_capacity(SERVERS, SERVICE_TIME);
        let proxy = Proxy::start(&node, "[[tenants]]\nname = 'heavy'\nweight = 3");
        let [heavy, light] =
            ["heavy", "light"].map(|user| Load::closed(proxy.client(user), Request::read(), IN_FLIGHT));
        sleep(SETTLING);
        Self { heavy, light, proxy, node }
    }

    /// Gives the node this capacity, and watches it for `SPAN`.
    fn watch(&self, servers: usize, service_time: Duration) -> Trace {
        self.node.set_capacity(servers, service_time);
        let mut samples = vec![self.node.stats()];
        while samples[samples.len() - 1].age < samples[0].age + SPAN {
            sleep(Duration::from_secs(1) / SAMPLES_PER_SECOND as u32);
            samples.push(self.node.stats());
        }
        Trace { servers: servers as f64, samples }
    }

    fn window(&self) -> f64 {
        self.proxy.metrics().get("node_window", &[]).unwrap()
    }
}

/// The node's own counts over time.
struct Trace {
    servers: f64,
    samples: Vec<Stats>,
}

/// Means over a period of time.
pub struct Usage {
    pub busy_percent: f64,
    pub per_server: f64,
}

impl Usage {
    pub fn between(from: Stats, to: Stats, servers: f64) -> Self {
        let server_time = (to.age - from.age).mul_f64(servers);
        Self {
            busy_percent: 100.0 * (to.busy - from.busy).div_duration_f64(server_time),
            per_server: (to.time_in_flight - from.time_in_flight).div_duration_f64(server_time),
        }
    }
}

impl Trace {
    fn usage(&self, samples: &[Stats]) -> Usage {
        Usage::between(samples[0], samples[samples.len() - 1], self.servers)
    }

    /// The second that begins at each sample.
    fn seconds(&self) -> impl Iterator<Item = Usage> {
        self.samples.windows(SAMPLES_PER_SECOND + 1).map(|second| self.usage(second))
    }

    /// The time from which every second, to the end of the trace, keeps the node busy and its queue short.
    fn seconds_to_settle(&self) -> f64 {
        let good =
            |usage: Usage| usage.busy_percent >= MIN_BUSY_PERCENT && usage.per_server <= MAX_PER_SERVER;
        let seconds: Vec<_> = self.seconds().map(good).collect();
        match seconds.iter().rposition(|good| !good) {
            None => 0.0,
            Some(last) if last + 1 == seconds.len() => f64::INFINITY,
            Some(last) => (self.samples[last + 1].age - self.samples[0].age).as_secs_f64(),
        }
    }
}

pub fn fair_shares() -> Vec<Figure> {
    let flood = Flood::start();
    let results = || [&flood.heavy, &flood.light].map(|load| load.results() as f64);
    let before = results();
    let trace = flood.watch(SERVERS, SERVICE_TIME);
    let after = results();
    let (whole, window) = (trace.usage(&trace.samples), flood.window());
    let worst = trace.seconds().map(|second| second.per_server).fold(0.0, f64::max);
    let errors = [flood.heavy, flood.light].map(|load| load.stop().errors.count);
    let share = (after[0] - before[0]) / (after[1] - before[1]);
    vec![
        Figure::at_least("node busy, %", whole.busy_percent, MIN_BUSY_PERCENT),
        Figure::at_most("requests a server", whole.per_server, MAX_PER_SERVER),
        Figure::at_most("requests a server, worst second", worst, MAX_PER_SERVER),
        Figure::within("heavy tenant's results over the light one's", share, 2.85, 3.15),
        Figure::at_most("errors", errors.iter().sum::<u64>() as f64, 0.0),
        Figure::note("window at the end", window),
    ]
}

/// The node falls to this capacity, and then returns.
pub fn capacity_drop(servers: usize, service_time: Duration) -> Vec<Figure> {
    let flood = Flood::start();
    let mut figures = Vec::new();
    for (change, servers, service_time) in
        [("drop", servers, service_time), ("return", SERVERS, SERVICE_TIME)]
    {
        let trace = flood.watch(servers, service_time);
        let settled = trace.usage(&trace.samples[trace.samples.len() / 2..]);
        figures.extend([
            Figure::at_most(
                &format!("{change}: seconds to follow"),
                trace.seconds_to_settle(),
                SETTLING.as_secs_f64(),
            ),
            Figure::note(&format!("{change}: node busy after 5 s, %"), settled.busy_percent),
            Figure::note(&format!("{change}: requests a server after 5 s"), settled.per_server),
        ]);
    }
    flood.heavy.stop();
    flood.light.stop();
    figures
}
