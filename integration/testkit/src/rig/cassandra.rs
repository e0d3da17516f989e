//! The nodes that a benchmark runs against: those in `CASSANDRA_NODES`, or ones that it starts and stops.

use std::{env, fs, io, os::unix::process::CommandExt, process::Command};

use tokio_util::sync::CancellationToken;

use super::{account::Account, poll};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster/cassandra.sh");

/// As Cassandra's own start script sets the collector. With the JVM's defaults, pauses are several times longer.
const JVM_OPTIONS: &str = "-XX:+AlwaysPreTouch -XX:+PerfDisableSharedMem -XX:+ParallelRefProcEnabled \
    -XX:MaxTenuringThreshold=1 -XX:G1HeapRegionSize=16m -XX:MaxGCPauseMillis=300 -XX:InitiatingHeapOccupancyPercent=70";

pub struct Cassandra {
    /// Each as `host:port`.
    pub nodes: Vec<String>,
    /// A login to the first node that may create keyspaces and roles.
    pub admin: Account,
    /// `Some` if it was started here, and so is discarded with all its data.
    pub folder: Option<String>,
}

/// Those that `CASSANDRA_NODES` gives.
pub fn given_nodes() -> Vec<String> {
    let nodes = env::var("CASSANDRA_NODES").unwrap_or_default();
    nodes.split(',').map(str::trim).filter(|node| !node.is_empty()).map(str::to_owned).collect()
}

impl Cassandra {
    /// With exactly `count` nodes. Of more that are given, it uses the first.
    pub fn find_or_start(count: usize, cancel: &CancellationToken) -> io::Result<Self> {
        let mut nodes = given_nodes();
        if nodes.is_empty() {
            return Self::start("127.0.12", count, &[], cancel);
        }
        if nodes.len() < count {
            return Err(io::Error::other(format!(
                "this needs {count} nodes, and CASSANDRA_NODES has {}",
                nodes.len()
            )));
        }
        nodes.truncate(count);
        eprintln!("Using Cassandra at {}", nodes.join(", "));
        let credential = |name| env::var(name).unwrap_or_else(|_| "cassandra".to_owned());
        let (user, password) = (credential("CASSANDRA_USER"), credential("CASSANDRA_PASSWORD"));
        Ok(Self { admin: Account { address: nodes[0].clone(), user, password }, nodes, folder: None })
    }

    /// `settings` are lines for `cassandra.yaml`.
    pub fn start(
        subnet: &str,
        count: usize,
        settings: &[String],
        cancel: &CancellationToken,
    ) -> io::Result<Self> {
        let nodes: Vec<_> = (1..=count).map(|number| format!("{subnet}.{number}:9042")).collect();
        eprintln!("Starting Cassandra 5.0 at {}", nodes.join(", "));
        // Always the same, so that the script stops a node that a killed run left behind.
        let folder = env::current_exe()?.with_file_name(format!("cassandra-{subnet}")).display().to_string();
        let mut script = Command::new(SCRIPT);
        script.args([
            "start",
            &folder,
            "--version",
            "5.0",
            "--subnet",
            subnet,
            "--nodes",
            &count.to_string(),
        ]);
        script.args(settings.iter().flat_map(|setting| ["--set", setting]));
        let more = env::var("CASSANDRA_JVM_OPTS").unwrap_or_default();
        script.env("CASSANDRA_JVM_OPTS", format!("{JVM_OPTIONS} {more}"));
        let admin = Account {
            address: nodes[0].clone(),
            user: "cassandra".to_owned(),
            password: "cassandra".to_owned(),
        };
        let cassandra = Self { nodes, admin, folder: Some(folder) };
        let mut script = script.spawn()?;
        match poll(cancel, || script.try_wait()) {
            Ok(status) if status.success() => Ok(cassandra),
            Ok(_) => Err(io::Error::other("Cassandra did not start")),
            Err(error) => script.kill().and_then(|()| script.wait()).and(Err(error)),
        }
    }
}

impl Drop for Cassandra {
    fn drop(&mut self) {
        let Some(folder) = &self.folder else { return };
        // In a process group of its own, where a second Ctrl-C does not reach it.
        let stop = Command::new(SCRIPT).args(["stop", folder]).process_group(0).status();
        if stop.is_ok_and(|status| status.success()) && fs::remove_dir_all(folder).is_ok() {
            eprintln!("Stopped Cassandra and removed its data");
        } else {
            eprintln!("Could not clean up; run `{SCRIPT} stop {folder}`, then remove that folder");
        }
    }
}
