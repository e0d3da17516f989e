//! The real binary, running as a child process.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tempfile::NamedTempFile;
use toml::{Table, Value};

use super::{Client, DEADLINE, Labels, Login, Metrics, Node, await_eq, eventually};

pub fn binary() -> Command {
    Command::new(env!("CARGO_BIN_EXE_cql-throttle"))
}

/// Killed when dropped. If a test is failing by then, the log is printed.
pub struct Proxy {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    process: Process,
}

impl Proxy {
    #[track_caller]
    pub fn start(node: &Node, config: &str) -> Self {
        Self::with_contacts(&[node.address()], config)
    }

    /// Runs with `config`, to which the nodes and, unless it names them, free ports are added.
    #[track_caller]
    pub fn with_contacts(nodes: &[impl ToString], config: &str) -> Self {
        let mut config: Table = config.parse().unwrap();
        config.entry("listen").or_insert("127.0.0.1:0".into());
        section(&mut config, "admin").entry("listen").or_insert("127.0.0.1:0".into());
        let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
        section(&mut config, "cassandra").insert("nodes".into(), nodes.into());
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, config.to_string()).unwrap();
        Self::spawn(binary().args(["run", "--config"]).arg(file.path()))
    }

    /// Returns once the proxy has logged its addresses.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let line = eventually(|| {
            if let Some(status) = process.child.try_wait().unwrap() {
                process.log_reader.take().unwrap().join().unwrap();
                panic!("the proxy ended with {status}");
            }
            process.find_log(&[("message", "listening")])
        });
        let address = |key: &str| line[key].as_str().unwrap().parse().unwrap();
        Self { listen: address("listen"), admin: address("admin"), process }
    }

    /// A v4 client, logged in as `user`.
    #[track_caller]
    pub fn client(&self, user: &str) -> Client {
        Login::user(user).connect(self.listen)
    }

    /// The status and body of a page of the admin address.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(self.admin).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut response = String::new();
        socket.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    pub fn metrics(&self) -> Metrics {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200);
        Metrics::parse(&text)
    }

    /// Waits until the series with these labels exist and add up to `expected`.
    #[track_caller]
    pub fn await_metric(&self, name: &str, labels: Labels, expected: u32) {
        await_eq(&format!("{name}{labels:?}"), Some(expected.into()), || self.metrics().get(name, labels));
    }

    #[track_caller]
    pub fn await_decisions(&self, tenant: &str, outcome: &str, limit: &str, expected: u32) {
        let labels = [("tenant", tenant), ("outcome", outcome), ("limit", limit)];
        self.await_metric("decisions_total", &labels, expected);
    }

    /// Waits until the series with these labels add up to more than zero.
    #[track_caller]
    pub fn await_positive(&self, name: &str, labels: Labels) {
        eventually(|| match self.metrics().get(name, labels) {
            Some(value) if value > 0.0 => Ok(()),
            seen => Err(format!("{name}{labels:?} is {seen:?}")),
        });
    }

    /// Waits until every gauge of use is back at zero.
    #[track_caller]
    pub fn await_idle(&self) {
        const GAUGES: [&str; 9] = [
            "connections",
            "queue_depth",
            "queue_bytes",
            "in_flight_requests",
            "in_flight_bytes",
            "node_in_flight_requests",
            "node_queue_depth",
            "node_connections",
            "memory_bytes",
        ];
        await_eq("the list of gauges not at zero", vec![], || {
            let metrics = self.metrics();
            let values = GAUGES.map(|name| (name, metrics.get(name, &[])));
            values.into_iter().filter(|(_, value)| *value != Some(0.0)).collect()
        });
    }

    /// Waits for a log line with these fields.
    #[track_caller]
    pub fn await_log(&self, fields: Labels) -> serde_json::Value {
        eventually(|| self.process.find_log(fields))
    }

    /// The most memory that the process has had resident, in bytes.
    pub fn peak_resident_bytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
        kib.unwrap().parse::<u64>().unwrap() << 10
    }

    /// Sends a signal such as `TERM`, waits for the end, and gives the exit status and the whole log.
    #[track_caller]
    pub fn stop(mut self, signal: &str) -> (ExitStatus, Vec<String>) {
        let Process { child, log, log_reader } = &mut self.process;
        assert!(
            Command::new("kill").args(["-s", signal, &child.id().to_string()]).status().unwrap().success()
        );
        let status = eventually(|| child.try_wait().unwrap().ok_or("the proxy still runs".into()));
        log_reader.take().unwrap().join().unwrap();
        (status, log.lock().clone())
    }
}

fn section<'a>(config: &'a mut Table, name: &str) -> &'a mut Table {
    config.entry(name).or_insert(Value::Table(Table::new())).as_table_mut().unwrap()
}

struct Process {
    child: Child,
    log: Arc<Mutex<Vec<String>>>,
    log_reader: Option<JoinHandle<()>>,
}

impl Process {
    fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&log);
        let log_reader = thread::spawn(move || lines.for_each(|line| sink.lock().push(line.unwrap())));
        Self { child, log, log_reader: Some(log_reader) }
    }

    fn find_log(&self, fields: Labels) -> Result<serde_json::Value, String> {
        let log = self.log.lock();
        let mut lines = log.iter().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        lines
            .find(|line| fields.iter().all(|(key, value)| line[key] == *value))
            .ok_or_else(|| format!("no log line has {fields:?}"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if let Some(reader) = self.log_reader.take() {
            reader.join().unwrap();
        }
        let log = self.log.lock();
        if thread::panicking() {
            eprintln!("the end of the proxy's log:\n{}", log[log.len().saturating_sub(30)..].join("\n"));
        } else {
            assert!(!log.iter().any(|line| line.contains("panicked at")), "{}", log.join("\n"));
        }
    }
}
