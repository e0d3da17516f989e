//! Real Valkey and etcd servers, each on a loopback address of its own.

use std::{
    fs,
    net::{IpAddr, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use tempfile::TempDir;

use super::{await_eq, eventually, fresh_ip, run, signal};

/// A program that is fetched if it is not on the `PATH`.
pub fn tool(name: &str) -> Command {
    let (code, path, complaint) =
        run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster/tool.sh")).arg(name));
    assert_eq!(code, 0, "{complaint}");
    Command::new(path.trim())
}

/// Killed when dropped.
pub struct Server {
    pub ip: IpAddr,
    port: u16,
    command: Command,
    child: Option<Child>,
    folder: TempDir,
}

impl Server {
    /// `{ip}` in the arguments stands for its address.
    fn start(program: &str, ip: IpAddr, port: u16, arguments: &str) -> Self {
        let (folder, mut command) = (TempDir::new().unwrap(), tool(program));
        command.args(arguments.replace("{ip}", &ip.to_string()).split_whitespace()).current_dir(&folder);
        command.stdout(Stdio::null()).stderr(fs::File::create(folder.path().join("log")).unwrap());
        let mut server = Self { ip, port, command, child: None, folder };
        server.restart();
        server
    }

    pub fn valkey() -> Self {
        Self::valkey_at(fresh_ip(), "")
    }

    /// `more` is further arguments.
    pub fn valkey_at(ip: IpAddr, more: &str) -> Self {
        let own = "--bind {ip} --bind-source-addr {ip} --protected-mode no --repl-diskless-sync-delay 0";
        Self::start("valkey-server", ip, 6379, &format!("{own} {more}"))
    }

    pub fn etcd(ip: IpAddr, scheme: &str, more: &str) -> Self {
        let (clients, peers) = (format!("{scheme}://{{ip}}:2379"), "http://{ip}:2380");
        let own = format!(
            "--listen-client-urls {clients} --advertise-client-urls {clients} --listen-peer-urls {peers}"
        );
        Self::start(
            "etcd",
            ip,
            2379,
            &format!("{own} --initial-advertise-peer-urls {peers} --initial-cluster default={peers} {more}"),
        )
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}:{}", self.ip, self.port)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn restart(&mut self) {
        self.kill();
        self.child = Some(self.command.spawn().unwrap());
        eventually(|| {
            TcpStream::connect((self.ip, self.port))
                .map_err(|error| format!("{error}: {:?}", fs::read_to_string(self.file("log"))))
        });
    }

    /// Such as `STOP` and `CONT`.
    pub fn signal(&self, name: &str) {
        self.child.iter().for_each(|child| signal(child.id(), name));
    }

    /// What a Valkey answers.
    pub fn ask(&self, command: &str) -> String {
        run(tool("valkey-cli").args(["-h", &self.ip.to_string()]).args(command.split_whitespace())).1
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Three shards, whose primaries come first.
pub fn valkey_cluster(replicas: usize) -> Vec<Server> {
    let settings = "--cluster-enabled yes --cluster-announce-ip {ip} --cluster-node-timeout 2000 --cluster-require-full-coverage no";
    let servers: Vec<_> = (0..3 + 3 * replicas).map(|_| Server::valkey_at(fresh_ip(), settings)).collect();
    let addresses = servers.iter().map(|server| format!("{}:6379", server.ip));
    let options = ["--cluster-yes", "--cluster-replicas", &replicas.to_string()];
    let (code, said, _) = run(tool("valkey-cli").args(["--cluster", "create"]).args(addresses).args(options));
    assert_eq!(code, 0, "{said}");
    let is_ready = |server: &Server| {
        server.ask("cluster info").contains("cluster_state:ok")
            && !server.ask("info replication").contains("status:down")
    };
    await_eq("whether the cluster is ready", true, || servers.iter().all(is_ready));
    servers
}

/// The primary that holds a quota of the fleet named `default`.
pub fn shard_of(servers: &[Server], quota: &str) -> usize {
    let holds = |server: &Server| {
        server.ask(&format!("exists cql-throttle:1:default:{{{quota}}}:pool")).trim() == "1"
    };
    eventually(|| servers.iter().position(holds).ok_or(format!("no shard has {quota}")))
}
