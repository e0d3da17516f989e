//! A quiet tenant's p99.9, while its thread also serves long work.

use std::{
    fmt::Write,
    process::{self, Command},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use testkit::{
    Authority, Client, Dialect, Entry, Login, Message, Request,
    fast::{APART, LARGE_ANSWER, NESTED_TYPE, Node, give_way},
    figures::{Figure, Scenario},
    load::{Paced, Schedule, evenly},
    rig::rounds::median,
    run,
};
use tokio::{net::TcpStream, runtime::Builder, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    Proxy,
    load::Workload,
    routes::{BY_PARTITION, SETTINGS},
};

const QUIET_RATE: u32 = 2000;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_millis(1500);

const LARGE: usize = 16 << 20;

struct Rig {
    proxy: Proxy,
    authority: Authority,
    settings: String,
    _node: Node,
}

/// Prepares a piece of work, which is then done over and over.
type Cause = for<'a> fn(&'a Rig) -> Work<'a>;
type Work<'a> = Box<dyn FnMut() + Send + 'a>;

pub fn scenarios() -> impl Iterator<Item = Scenario> {
    let causes: [(_, usize, Cause); 10] = [
        ("16MiB-lz4-v4", 0, |rig| rig.asking(Dialect::V4.lz4(), |_| vec![zeros()])),
        ("16MiB-lz4-v5", 0, |rig| rig.asking(Dialect::V5.lz4(), |_| vec![zeros()])),
        ("16MiB-v5", 0, |rig| rig.asking(Dialect::V5, |_| vec![zeros()])),
        ("large-pages", 0, |rig| rig.asking(Dialect::V5.lz4(), |_| vec![Request::query(LARGE_ANSWER); 32])),
        ("nested-types", 0, |rig| rig.asking(Dialect::V4, |_| nested_types())),
        ("batches", 0, |rig| rig.asking(Dialect::V4, longest_batches)),
        ("batches-by-partition", 0, batches_by_partition),
        ("handshakes", 0, handshakes),
        ("scrapes", 10_000, scrapes),
        ("reloads", 10_000, reloads),
    ];
    causes.into_iter().map(|(name, tenants, cause)| -> Scenario {
        (format!("stalls/{name}"), Box::new(move || measure(&Rig::start(tenants), cause)))
    })
}

fn zeros() -> Request {
    Request::query("INSERT INTO app.data (k, v) VALUES (1, ?)").with_values(&[&vec![0; LARGE]])
}

/// In a node's answer, and in statements.
fn nested_types() -> Vec<Request> {
    vec![
        Request::prepare(NESTED_TYPE),
        Request::query(&format!("CREATE TABLE t (k {})", "frozen<list<".repeat(300_000))),
        Request::prepare(&format!("SELECT v FROM t WHERE k = {}", "([{".repeat(300_000))),
    ]
}

fn longest_batches(client: &mut Client) -> Vec<Request> {
    let id = client.prepare("INSERT INTO app.data (k, v) VALUES (?, ?)");
    let bound =
        (0..u16::MAX).map(|key| Entry::Bound(id.clone(), vec![key.to_be_bytes().into(), vec![0; 20]]));
    vec![Request::batch(u16::MAX.into()), Message::Batch(bound.collect()).into()]
}

fn batches_by_partition(rig: &Rig) -> Work<'_> {
    rig.proxy.reload(&format!("{}{BY_PARTITION}", rig.settings));
    rig.asking(Dialect::V4, longest_batches)
}

fn handshakes(rig: &Rig) -> Work<'_> {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    Box::new(move || {
        let mut all = JoinSet::new();
        for _ in 0..256 {
            // A new one has no session to resume.
            let (connector, address) = (rig.authority.connector(None), rig.proxy.listen);
            let handshake = async move {
                connector
                    .connect("proxy".try_into().unwrap(), TcpStream::connect(address).await?)
                    .await
                    .map(drop)
            };
            all.spawn_on(handshake, runtime.handle());
        }
        runtime.block_on(all.join_all()).into_iter().for_each(Result::unwrap);
    })
}

fn scrapes(rig: &Rig) -> Work<'_> {
    let clients = rig.connect_tenants();
    Box::new(move || assert!(rig.proxy.get("/metrics").1.lines().count() > clients.len()))
}

fn reloads(rig: &Rig) -> Work<'_> {
    let (clients, mut weights) = (rig.connect_tenants(), [2, 3].into_iter().cycle());
    Box::new(move || {
        let changed = format!("[defaults]\nweight = {}\n", weights.next().unwrap());
        rig.proxy.reload(&rig.settings.replace("[defaults]\n", &changed));
        assert!(!clients.is_empty());
    })
}

impl Rig {
    /// With so many listed tenants.
    fn start(tenants: usize) -> Self {
        let (node, authority, folder) =
            (Node::start(), Authority::new("ca"), Arc::new(TempDir::new().unwrap()));
        authority.write(folder.path(), "proxy", &["proxy", "proxy"]);
        let tls = "tls = { cert_file = 'proxy.pem', key_file = 'proxy.key', optional = true }";
        let mut settings = format!("threads = 1\n{tls}\n{SETTINGS}");
        (0..tenants).for_each(|number| writeln!(settings, "[[tenants]]\nname = 'tenant{number}'").unwrap());
        let proxy = Proxy::in_folder(folder, &[node.address], &settings, &[]);
        Self { proxy, authority, settings, _node: node }
    }

    fn client(&self, tenant: &str, dialect: Dialect) -> Client {
        Login::user("").application(tenant).dialect(dialect).connect(self.proxy.listen)
    }

    /// Each has sent a request, so that it has all its metrics.
    fn connect_tenants(&self) -> Vec<std::net::TcpStream> {
        let connect = |number| {
            let mut client = self.client(&format!("tenant{number}"), Dialect::V4);
            client.ask(&Request::read()).expect_result();
            client.sender.socket
        };
        (0..Workload::most_connections()).map(connect).collect()
    }

    fn asking(&self, dialect: Dialect, requests: fn(&mut Client) -> Vec<Request>) -> Work<'_> {
        let mut client = self.client(APART, dialect);
        let requests = requests(&mut client);
        let encode = |(stream, request)| client.sender.encode([stream], request);
        let bytes: Vec<_> = (0..).zip(&requests).flat_map(encode).collect();
        Box::new(move || {
            client.write(&bytes);
            assert!(client.receive_many(requests.len()).iter().all(|reply| reply.is_result()));
        })
    }

    /// In milliseconds.
    fn quiet_p999(&self) -> f64 {
        let quiet = Paced::over(self.client("quiet", Dialect::V4), vec![(0, Request::read())]);
        let report =
            quiet.run(evenly(QUIET_RATE), Schedule::from_now(ROUND), &CancellationToken::new()).unwrap();
        assert_eq!(report.errors.first, None);
        report.latency(0.999).as_secs_f64() * 1e3
    }
}

/// Keeps all threads of a process, and those that they start, to these cores.
fn pin(process: u32, cores: &str) {
    let process = process.to_string();
    let try_once =
        || run(Command::new("taskset").args(["--all-tasks", "--cpu-list", "--pid", cores, &process]));
    // It fails if a thread ends meanwhile.
    assert!((0..10).any(|_| try_once().0 == 0), "{}", try_once().2);
}

/// The proxy has one core for all its threads, and the rest has another. A client that shared the proxy's would wait for
/// that, and not for its answer.
fn measure(rig: &Rig, cause: Cause) -> Vec<Figure> {
    let mut work = cause(rig);
    let cores = format!("0-{}", thread::available_parallelism().unwrap().get() - 1);
    pin(rig.proxy.id(), "0");
    pin(process::id(), "1");
    let rounds = [(); ROUNDS].map(|()| {
        let (usual, end) = (rig.quiet_p999(), Instant::now() + ROUND);
        thread::scope(|scope| {
            scope.spawn(|| {
                give_way();
                while Instant::now() < end {
                    work();
                }
            });
            [usual, rig.quiet_p999()]
        })
    });
    pin(process::id(), &cores);
    let [usual, beside] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
    vec![
        Figure::note("the usual p99.9, ms", usual),
        Figure::at_most("more than that, ms", beside - usual, 5.0),
    ]
}
