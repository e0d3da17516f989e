//! The real binary, running as a child process.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read, Write},
    marker::PhantomData,
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use tempfile::TempDir;
use toml::{Table, Value};

use super::{Client, DEADLINE, Labels, Login, Metrics, Node, await_eq, eventually, fresh_ip};

/// Where the proxy's binary is. Cargo tells only the tests and benchmarks of the binary's own package.
pub trait Binary {
    const PATH: &str;
}

/// `CQL_THROTTLE_BIN` can name another build than Cargo's.
pub(crate) fn chosen_binary(built: &str) -> PathBuf {
    env::var_os("CQL_THROTTLE_BIN").unwrap_or(built.into()).into()
}

/// Declares the type `Proxy`, which runs the binary at this path.
#[macro_export]
macro_rules! proxy_at {
    ($path:expr) => {
        pub(crate) struct BuiltBinary;

        impl $crate::Binary for BuiltBinary {
            const PATH: &str = $path;
        }

        pub(crate) type Proxy = $crate::Proxy<BuiltBinary>;
    };
}

/// Killed when dropped. If a test is failing by then, the log is printed.
pub struct Proxy<B> {
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    process: Process,
    /// Holds `proxy.toml`.
    pub folder: Arc<TempDir>,
    nodes: Vec<String>,
    binary: PhantomData<B>,
}

impl<B: Binary> Proxy<B> {
    pub fn binary() -> Command {
        Command::new(chosen_binary(B::PATH))
    }

    #[track_caller]
    pub fn start(node: &Node, config: &str) -> Self {
        Self::with_contacts(&[node.address()], config)
    }

    /// Runs with `config`, to which the nodes and, unless it names them, free ports are added.
    #[track_caller]
    pub fn with_contacts(nodes: &[impl ToString], config: &str) -> Self {
        Self::in_folder(TempDir::new().unwrap().into(), nodes, config, &[])
    }

    /// The same, in a folder that may hold other files, and with more arguments.
    #[track_caller]
    pub fn in_folder(
        folder: Arc<TempDir>,
        nodes: &[impl ToString],
        config: &str,
        arguments: &[&str],
    ) -> Self {
        let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
        let file = folder.path().join("proxy.toml");
        fs::write(&file, complete(config, &nodes)).unwrap();
        let mut command = Self::binary();
        command.args(["run", "--config"]).arg(file).args(arguments).env("XDG_STATE_HOME", folder.path());
        Self { folder, nodes, ..Self::spawn(&mut command) }
    }

    /// A quota server, whose file is `proxy.toml` in `folder`.
    #[track_caller]
    pub fn quota_server(folder: Arc<TempDir>, config: &str) -> Self {
        let (file, ip) = (folder.path().join("proxy.toml"), fresh_ip());
        fs::write(&file, config).unwrap();
        let addresses = ["--listen", &format!("{ip}:9181"), "--admin", &format!("{ip}:9182")];
        Self {
            folder,
            ..Self::spawn(Self::binary().args(["quota-server", "--config"]).arg(file).args(addresses))
        }
    }

    /// Runs a command such as `usage` with this proxy's file, and gives the exit code, stdout and stderr.
    pub fn with_file(&self, arguments: &[&str]) -> (i32, String, String) {
        run(Self::binary()
            .args(arguments)
            .arg("--config")
            .arg(self.file())
            .env("XDG_STATE_HOME", self.folder.path())
            .current_dir(self.folder.path()))
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("proxy.toml")
    }

    /// The text of a file with these settings.
    pub fn complete(&self, config: &str) -> String {
        complete(config, &self.nodes)
    }

    /// Changes the file, and returns once SIGHUP has had it read.
    #[track_caller]
    pub fn reload(&self, config: &str) {
        let reloads = || self.count_log(&[("message", "reloaded")]);
        let (before, draft) = (reloads(), self.folder.path().join("draft"));
        fs::write(&draft, self.complete(config)).unwrap();
        fs::rename(draft, self.file()).unwrap();
        self.signal("HUP");
        eventually(|| if reloads() > before { Ok(()) } else { Err("there was no reload".into()) });
    }

    /// Runs a command such as `status` against this proxy. It must succeed.
    #[track_caller]
    pub fn command(&self, arguments: &[&str]) -> String {
        let (code, stdout, stderr) =
            run(Self::binary().args(arguments).args(["--admin", &self.admin.to_string()]));
        assert_eq!(code, 0, "{stdout}{stderr}");
        stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> serde_json::Value {
        serde_json::from_str(&self.command(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// Returns once the proxy has logged its addresses. Unless `command` says where its state goes, it has its own.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        if command.get_envs().all(|(name, _)| name != "XDG_STATE_HOME") {
            command.env("XDG_STATE_HOME", folder.path());
        }
        let mut process = Process::spawn(command);
        let line = eventually(|| {
            if let Some(status) = process.child.try_wait().unwrap() {
                process.log_reader.take().unwrap().join().unwrap();
                panic!("the proxy ended with {status}");
            }
            process.find_log(&[("message", "listening")])
        });
        let address = |key: &str| line[key].as_str().unwrap().parse().unwrap();
        Self {
            listen: address("listen"),
            admin: address("admin"),
            process,
            folder: folder.into(),
            nodes: vec![],
            binary: PhantomData,
        }
    }

    /// A v4 client, logged in as `user`.
    #[track_caller]
    pub fn client(&self, user: &str) -> Client {
        Login::user(user).connect(self.listen)
    }

    /// The status and body of a page of the admin address.
    pub fn get(&self, path: &str) -> (u16, String) {
        self.http(&format!("GET {path}"), "", "")
    }

    /// Each line of `headers` ends in CRLF.
    pub fn http(&self, request: &str, headers: &str, body: &str) -> (u16, String) {
        let mut socket = TcpStream::connect(self.admin).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let text = format!("{request} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        socket.write_all(text.as_bytes()).unwrap();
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
        self.memory("VmHWM:")
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory("VmRSS:")
    }

    /// Lowers one of the process's limits.
    pub fn cap(&self, resource: rlimit::Resource, most: u64) {
        rlimit::prlimit(self.id() as i32, resource, Some((most, most)), None).unwrap();
    }

    fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.child.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
        kib.unwrap().parse::<u64>().unwrap() << 10
    }

    pub fn count_log(&self, fields: Labels) -> usize {
        self.process.lines_with(fields).len()
    }

    pub fn log(&self) -> String {
        self.process.log.lock().join("\n")
    }

    pub fn id(&self) -> u32 {
        self.process.child.id()
    }

    /// Sends a signal such as `TERM`.
    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    #[track_caller]
    pub fn stop(self, signal: &str) -> (ExitStatus, Vec<String>) {
        self.signal(signal);
        self.await_exit()
    }

    /// Gives the exit status and the whole log.
    #[track_caller]
    pub fn await_exit(mut self) -> (ExitStatus, Vec<String>) {
        let Process { child, log, log_reader } = &mut self.process;
        let status = eventually(|| child.try_wait().unwrap().ok_or("the proxy still runs".into()));
        log_reader.take().unwrap().join().unwrap();
        (status, log.lock().clone())
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(Command::new("kill").args(["-s", name, &process.to_string()]).status().unwrap().success());
}

/// Runs a command to its end, and gives the exit code, stdout and stderr.
pub fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

/// Adds the nodes and, unless the settings say otherwise, free ports and a quick stop.
fn complete(config: &str, nodes: &[String]) -> String {
    let mut config: Table = config.parse().unwrap();
    config.entry("listen").or_insert("127.0.0.1:0".into());
    section(&mut config, "admin").entry("listen").or_insert("127.0.0.1:0".into());
    section(&mut config, "shutdown").entry("grace").or_insert("0s".into());
    section(&mut config, "shutdown").entry("drain").or_insert("3s".into());
    section(&mut config, "cassandra").insert("nodes".into(), nodes.to_vec().into());
    config.to_string()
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

    fn lines_with(&self, fields: Labels) -> Vec<serde_json::Value> {
        let log = self.log.lock();
        let lines = log.iter().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        lines.filter(|line| fields.iter().all(|(key, value)| line[key] == *value)).collect()
    }

    fn find_log(&self, fields: Labels) -> Result<serde_json::Value, String> {
        self.lines_with(fields).into_iter().next().ok_or_else(|| format!("no log line has {fields:?}"))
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
