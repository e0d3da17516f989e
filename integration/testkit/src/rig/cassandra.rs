//! The node that a benchmark runs against: the one in `CASSANDRA_NODES`, or one that it starts and stops.

use std::{env, fs, io, os::unix::process::CommandExt, process::Command};

use tokio_util::sync::CancellationToken;

use super::{account::Account, poll};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster/cassandra.sh");

/// As Cassandra's own start script sets the collector. With the JVM's defaults, pauses are several times longer.
const JVM_OPTIONS: &str = "-XX:+AlwaysPreTouch -XX:+PerfDisableSharedMem -XX:+ParallelRefProcEnabled \
    -XX:MaxTenuringThreshold=1 -XX:G1HeapRegionSize=16m -XX:MaxGCPauseMillis=300 -XX:InitiatingHeapOccupancyPercent=70";

pub struct Cassandra {
    /// A login that may create keyspaces and roles.
    pub admin: Account,
    /// `Some` if it was started here, and so is discarded with all its data.
    pub folder: Option<String>,
}

impl Cassandra {
    pub fn find_or_start(cancel: &CancellationToken) -> io::Result<Self> {
        let nodes = env::var("CASSANDRA_NODES").unwrap_or_default();
        let Some(node) = nodes.split(',').map(str::trim).find(|node| !node.is_empty()) else {
            return Self::start("127.0.12", &[], cancel);
        };
        eprintln!("Using the Cassandra node at {node}");
        let credential = |name| env::var(name).unwrap_or_else(|_| "cassandra".to_owned());
        let (user, password) = (credential("CASSANDRA_USER"), credential("CASSANDRA_PASSWORD"));
        Ok(Self { admin: Account { address: node.to_owned(), user, password }, folder: None })
    }

    /// `settings` are lines for `cassandra.yaml`.
    pub fn start(subnet: &str, settings: &[String], cancel: &CancellationToken) -> io::Result<Self> {
        let address = format!("{subnet}.1:9042");
        eprintln!("Starting Cassandra 5.0 at {address}");
        // Always the same, so that the script stops a node that a killed run left behind.
        let folder = env::current_exe()?.with_file_name(format!("cassandra-{subnet}")).display().to_string();
        let mut script = Command::new(SCRIPT);
        script.args(["start", &folder, "--version", "5.0", "--subnet", subnet]);
        script.args(settings.iter().flat_map(|setting| ["--set", setting]));
        let more = env::var("CASSANDRA_JVM_OPTS").unwrap_or_default();
        script.env("CASSANDRA_JVM_OPTS", format!("{JVM_OPTIONS} {more}"));
        let admin = Account { address, user: "cassandra".to_owned(), password: "cassandra".to_owned() };
        let cassandra = Self { admin, folder: Some(folder) };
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
