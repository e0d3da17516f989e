//! `/live`, `/ready` and the metrics that describe nodes.

use std::{fs, io, process::Command, ptr};

use crate::{discovery::node_behind, support::*};

/// One thread of a proxy, stopped as a debugger would stop it, until this is dropped.
struct Stopped(libc::pid_t);

#[allow(unsafe_code, reason = "only ptrace stops a single thread; these calls touch no memory")]
impl Stopped {
    fn thread(proxy: &Proxy, name: &str) -> Self {
        let id = eventually(|| {
            let threads = fs::read_dir(format!("/proc/{}/task", proxy.id())).unwrap();
            let is_named = |thread: &fs::DirEntry| {
                fs::read_to_string(thread.path().join("comm")).is_ok_and(|comm| comm.trim() == name)
            };
            let thread = threads.map(Result::unwrap).find(is_named).ok_or(format!("no thread is {name}"))?;
            Ok(thread.file_name().to_str().unwrap().parse().unwrap())
        });
        eventually(|| {
            let stopped = Self(id);
            assert_eq!(stopped.trace(libc::PTRACE_SEIZE), 0, "{}", io::Error::last_os_error());
            assert_eq!(stopped.trace(libc::PTRACE_INTERRUPT), 0);
            assert_eq!(unsafe { libc::waitpid(id, ptr::null_mut(), libc::__WALL) }, id);
            // Outside a system call it may hold a lock, and stall the thread that is to answer.
            let call = fs::read_to_string(format!("/proc/{id}/syscall")).unwrap();
            if call.starts_with("-1") { Err("the thread is at work".into()) } else { Ok(stopped) }
        })
    }

    fn trace(&self, request: libc::c_uint) -> libc::c_long {
        unsafe { libc::ptrace(request, self.0, 0usize, 0usize) }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.trace(libc::PTRACE_DETACH);
    }
}

#[track_caller]
fn await_stalled(proxy: &Proxy, what: &str) {
    eventually(|| match proxy.get("/live") {
        (503, why) if why.contains(&format!("{what} has been stalled")) => Ok(()),
        answer => Err(format!("/live says {answer:?}")),
    });
}

#[test]
fn live_fails_while_any_thread_is_stalled() {
    let node = Node::start();
    let mut cases = vec![("threads = 3".to_owned(), "worker-2", "worker-2")];
    if cfg!(feature = "fleet") {
        cases.push((format!("fleet.store = 'redis://{}'", fresh_ip()), "fleet", "the fleet's thread"));
    }
    std::thread::scope(|scope| {
        for (config, thread, what) in &cases {
            let proxy = Proxy::start(&node, config);
            scope.spawn(move || {
                await_eq("/live", 200, || proxy.get("/live").0);
                let stopped = Stopped::thread(&proxy, thread);
                await_stalled(&proxy, what);
                drop(stopped);
                await_eq("/live", 200, || proxy.get("/live").0);
            });
        }
    });
}

#[test]
fn live_fails_while_the_reloader_hangs_on_its_file() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let pipe = proxy.folder.path().join("pipe");
    assert_eq!(run(Command::new("mkfifo").arg(&pipe)).0, 0);
    fs::rename(pipe, proxy.file()).unwrap();
    await_stalled(&proxy, "the reloader");
    proxy.await_log(&[("message", "/live fails")]);
}

#[test]
#[cfg(debug_assertions)]
fn the_process_exits_when_a_background_task_or_thread_panics_or_ends() {
    let node = Node::start();
    let settings = Proxy::start(&node, "threads = 2");
    for task in ["timer", "upkeep", "node check", "worker", "temporary limits"] {
        for fault in ["panic", "end"] {
            let mut command = binary();
            command.args(["run", "--config"]).arg(settings.file());
            command.env("XDG_STATE_HOME", settings.folder.path());
            let (code, _, log) = run(command.env("CQL_THROTTLE_FAULT", format!("{fault}:{task}")));
            assert_eq!(code, 1, "{log}");
            assert!(log.contains(&format!("the {task} task has failed")), "{log}");
        }
    }
}

#[test]
fn a_proxy_started_before_its_node_is_live_and_becomes_ready() {
    let node = Node::start();
    node.stop();
    let proxy = Proxy::start(&node, "");
    assert_eq!([proxy.get("/live").0, proxy.get("/ready").0], [200, 503]);
    assert_eq!(node_behind(proxy.listen), None);

    node.restart();
    await_eq("/ready", 200, || proxy.get("/ready").0);
    assert_eq!(node_behind(proxy.listen), Some(0));

    node.stop();
    await_eq("/ready", 503, || proxy.get("/ready").0);
    assert_eq!(proxy.get("/live").0, 200);
}

#[test]
fn one_node_of_several_is_enough_to_be_ready() {
    let ring = Ring::new(2);
    ring[0].stop();
    let proxy = Proxy::with_contacts(&[ring[0].address(), ring[1].address()], "");
    await_eq("/ready", 200, || proxy.get("/ready").0);
    for number in [0, 1] {
        proxy.await_metric("node_up", &[("node", &ring[number].address().to_string())], number.into());
    }
}

#[test]
fn an_unknown_page_is_not_found() {
    let node = Node::start();
    assert_eq!(Proxy::start(&node, "").get("/nothing").0, 404);
}

#[test]
fn gauges_show_what_is_queued_and_in_flight() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "[defaults]\nmax_in_flight = 2\nmax_wait = '1m'");
    let mut client = proxy.client("app");
    node.hold();
    client.send(0..5, &Request::write_of(10_000, Dialect::V4));
    let address = node.address().to_string();
    let (tenant, at_node) = ([("tenant", "app")], [("node", address.as_str())]);
    proxy.await_metric("queue_depth", &tenant, 3);
    proxy.await_metric("queue_bytes", &tenant, 30_000);
    proxy.await_metric("in_flight_requests", &tenant, 2);
    proxy.await_metric("connections", &tenant, 1);
    proxy.await_metric("node_in_flight_requests", &at_node, 2);
    proxy.await_metric("node_connections", &at_node, 1);
    let metrics = proxy.metrics();
    assert!(metrics.get("in_flight_bytes", &tenant).unwrap() >= 20_000.0);
    assert!(metrics.get("memory_bytes", &[]).unwrap() >= 30_000.0);
    assert_eq!(metrics.get("node_window", &at_node), Some(2.0));
}
