//! A proxy under a memory cap, and a well-behaved tenant beside whatever else it serves.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use rlimit::Resource;
use testkit::{Client, Dialect, Login, Request, fast::Node, figures::Figure};

use crate::Proxy;

pub const CAP_MIB: u64 = 512;

pub struct Rig {
    pub proxy: Proxy,
    _node: Node,
}

/// Its other limits are the defaults.
pub fn settings(more: &str) -> String {
    format!(
        "identify_by = 'application'\ncassandra.topology = 'colocated'\n{more}\n[[tenants]]\nname = 'good'\n\
         [[rules]]\nname = 'hot'\nper = 'partition'\nrate = '100000/min'\nburst = 1000"
    )
}

struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Rig {
    /// Past the cap an allocation fails, which ends the process.
    pub fn start() -> Self {
        let node = Node::start();
        let rig = Self { proxy: Proxy::with_contacts(&[node.address], &settings("")), _node: node };
        rig.proxy.cap(Resource::DATA, CAP_MIB << 20);
        rig
    }

    pub fn try_client(&self, tenant: &str, dialect: Dialect) -> Option<Client> {
        Login::user("").application(tenant).dialect(dialect).try_connect(self.proxy.listen)
    }

    pub fn client(&self, tenant: &str) -> Client {
        self.try_client(tenant, Dialect::V4).unwrap()
    }

    pub fn descriptors(&self) -> f64 {
        fs::read_dir(format!("/proc/{}/fd", self.proxy.id())).unwrap().count() as f64
    }

    /// Runs `work` while the good tenant sends a request every 10 ms.
    pub fn beside_a_good_tenant(&self, work: impl FnOnce() -> Vec<Figure>) -> Vec<Figure> {
        let (mut good, stop) = (self.client("good"), AtomicBool::new(false));
        thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let (mut times, mut failed) = (Vec::new(), 0.0);
                while !stop.load(Relaxed) {
                    let began = Instant::now();
                    failed += f64::from(u8::from(!good.ask(&Request::read()).is_result()));
                    times.push(began.elapsed().as_secs_f64() * 1000.0);
                    thread::sleep(Duration::from_millis(10));
                }
                times.sort_by(f64::total_cmp);
                (times[times.len() * 99 / 100], failed)
            });
            let stopper = Stop(&stop);
            let mut figures = work();
            drop(stopper);
            let (p99, failed) = watcher.join().unwrap();
            figures.extend([
                Figure::at_most("the good tenant's failed requests", failed, 0.0),
                Figure::note("its p99, ms", p99),
                Figure::at_most(
                    "most resident, MiB",
                    (self.proxy.peak_resident_bytes() >> 20) as f64,
                    CAP_MIB as f64,
                ),
            ]);
            figures
        })
    }
}
