//! What can stand between the load and the node, and what it costs.

use std::{env, fs, net::SocketAddr, path::Path, process::Command, sync::Arc, time::Duration};

use tempfile::TempDir;
use testkit::{
    Authority, Tunnel,
    fast::Node,
    load::Flood,
    rig::{other_proxy::OtherProxy, rounds::median},
    run,
};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;

use crate::{
    Proxy,
    load::{self, Outcome, Workload},
};

/// Tenants, limits that never trip, a rule that each statement is held against, and the window and metrics as they
/// always are.
pub const SETTINGS: &str = "identify_by = 'application'\ncassandra.topology = 'colocated'\n\
    [global]\nrate = '100000000/s'\nmax_in_flight = 1000000\n\
    [defaults]\nrate = '100000000/s'\nmax_in_flight = 1000000\n\
    [[rules]]\nname = 'scans'\nmatch = { keyspace = 'app', kind = 'scan' }\nmax_in_flight = 4\n";

/// A rule under which every request counts.
pub const BY_PARTITION: &str = "[[rules]]\nname = 'hot'\nper = 'partition'\nrate = '100000000/s'";

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(500);

pub struct Route {
    pub address: SocketAddr,
    process: Option<u32>,
    tls: Option<TlsConnector>,
    ours: Option<Proxy>,
    _other: Option<OtherProxy>,
}

impl Route {
    pub fn direct(node: &Node) -> Self {
        Self { address: node.address, process: None, tls: None, ours: None, _other: None }
    }

    pub fn haproxy(node: SocketAddr, threads: usize) -> Self {
        Self::through(OtherProxy::haproxy(&node.to_string(), threads, &CancellationToken::new()).unwrap())
    }

    /// HAProxy and ours, each with TLS on both sides. The node must have that for as long as the tunnel lives.
    pub fn both_with_tls(node: SocketAddr) -> ([Self; 2], Tunnel) {
        let (authority, folder) = (Authority::new("ca"), Arc::new(TempDir::new().unwrap()));
        let tunnel = Tunnel::for_open_node(node, &authority, &["node", "node"]);
        authority.write(folder.path(), "proxy", &["proxy", "proxy"]);
        let path = |name| folder.path().join(name).display().to_string();
        fs::write(path("ca.pem"), authority.pem()).unwrap();
        fs::copy(path("proxy.key"), path("proxy.pem.key")).unwrap();
        let bind = format!("ssl crt {}", path("proxy.pem"));
        let server = format!("ssl ca-file {}", path("ca.pem"));
        let haproxy = OtherProxy::haproxy_with(
            &tunnel.address.to_string(),
            1,
            [&bind, &server],
            &CancellationToken::new(),
        );
        let keys = "cert_file = 'proxy.pem', key_file = 'proxy.key'";
        let settings = format!(
            "threads = 1\ntls = {{ {keys} }}\ncassandra.tls = {{ ca_file = 'ca.pem', server_name = 'node' }}\n{SETTINGS}"
        );
        let ours = Self::of(Proxy::in_folder(folder, &[tunnel.address], &settings, &[]));
        let routes = [Self::through(haproxy.unwrap()), ours];
        (routes.map(|route| Self { tls: Some(authority.connector(None)), ..route }), tunnel)
    }

    /// If `SHOTOVER` names its binary.
    pub fn shotover(node: &Node) -> Option<Self> {
        Some(Self::through(
            OtherProxy::shotover(&env::var_os("SHOTOVER")?, &node.address.to_string()).unwrap(),
        ))
    }

    fn through(other: OtherProxy) -> Self {
        Self {
            address: other.listen.parse().unwrap(),
            process: Some(other.id()),
            tls: None,
            ours: None,
            _other: Some(other),
        }
    }

    /// As root a `colocated` proxy lowers its niceness. It would then be woken for each read while HAProxy gathers several,
    /// so it gets HAProxy's back.
    fn of(proxy: Proxy) -> Self {
        let threads = fs::read_dir(format!("/proc/{}/task", proxy.id())).unwrap();
        let threads = threads.filter_map(|thread| Some(thread.ok()?.file_name()));
        run(Command::new("renice").args(["0", "--pid"]).args(threads));
        Self::unchanged(proxy)
    }

    fn unchanged(proxy: Proxy) -> Self {
        Self { address: proxy.listen, process: Some(proxy.id()), tls: None, ours: Some(proxy), _other: None }
    }

    /// `before` and `after` are further lines of its file. It has one thread unless they say otherwise.
    pub fn ours(node: SocketAddr, before: &str, after: &str) -> Self {
        Self::of(start(node, before, after))
    }

    /// With the niceness that it takes by itself.
    pub fn ours_as_started(node: SocketAddr) -> Self {
        Self::unchanged(start(node, "", ""))
    }

    /// Another build of the proxy, with the file that `self` has.
    pub fn other_build(&self, binary: &Path) -> Self {
        Self::of(Proxy::spawn(Command::new(binary).args(["run", "--config"]).arg(self.proxy().file())))
    }

    pub fn proxy(&self) -> &Proxy {
        self.ours.as_ref().expect("it is not ours")
    }

    pub fn connect(&self, workload: Workload) -> Flood {
        workload.connect(self.address, self.tls.as_ref())
    }

    /// Of all its threads, in the kernel too.
    fn cpu_nanoseconds(&self) -> f64 {
        let tasks = self.process.iter().flat_map(|id| fs::read_dir(format!("/proc/{id}/task")).unwrap());
        let stats = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok());
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    pub fn resident_kib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.unwrap())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok())
            .unwrap()
    }
}

fn start(node: SocketAddr, before: &str, after: &str) -> Proxy {
    let threads = if before.contains("threads") { "" } else { "threads = 1" };
    Proxy::with_contacts(&[node], &format!("{threads}\n{before}\n{SETTINGS}{after}"))
}

/// One route's rounds.
#[derive(Debug, Default)]
pub struct Rounds(Vec<(f64, Outcome)>);

impl Rounds {
    /// In microseconds, for each request.
    pub fn cpu(&self) -> f64 {
        median(self.0.iter().map(|(cpu, _)| *cpu))
    }

    /// The median of the ratios within each round.
    pub fn cpu_over(&self, other: &Self) -> f64 {
        median(self.0.iter().zip(&other.0).map(|((ours, _), (theirs, _))| ours / theirs))
    }

    pub fn per_second(&self) -> f64 {
        median(
            self.0.iter().map(|(_, outcome)| outcome.report.requests() as f64 / outcome.took.as_secs_f64()),
        )
        .round()
    }

    pub fn throughput_over(&self, other: &Self) -> f64 {
        let rate = |outcome: &Outcome| outcome.report.results as f64 / outcome.took.as_secs_f64();
        median(self.0.iter().zip(&other.0).map(|((_, ours), (_, theirs))| rate(ours) / rate(theirs)))
    }

    /// In microseconds.
    pub fn latency(&self, quantile: f64) -> f64 {
        median(self.0.iter().map(|(_, outcome)| outcome.report.latency(quantile).as_secs_f64() * 1e6))
    }

    pub fn percent_refused(&self) -> f64 {
        median(self.0.iter().map(|(_, outcome)| {
            100.0 * outcome.report.errors.count as f64 / outcome.report.requests() as f64
        }))
    }
}

/// Runs the cases in turn, many times over, so that a machine whose speed drifts favours none.
pub fn compare<const N: usize>(cases: [(&Route, Workload); N]) -> [Rounds; N] {
    let (mut loads, mut all) = (
        cases.map(|(route, workload)| (route, route.connect(workload))),
        [(); N].map(|()| Rounds::default()),
    );
    loads.iter_mut().for_each(|(_, flood)| drop(load::run(flood, ROUND)));
    for _ in 0..ROUNDS {
        for ((route, flood), rounds) in loads.iter_mut().zip(&mut all) {
            let (before, outcome) = (route.cpu_nanoseconds(), load::run(flood, ROUND));
            rounds.0.push((
                (route.cpu_nanoseconds() - before) / 1000.0 / outcome.report.requests() as f64,
                outcome,
            ));
        }
    }
    all
}
