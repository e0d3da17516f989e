//! The node that the demo runs against: the one in `CASSANDRA_NODES`, or one that it starts and stops.

use std::{env, fs, io, os::unix::process::CommandExt, process::Command};

use tokio_util::sync::CancellationToken;

use crate::{load::Login, poll};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integration/cluster/cassandra.sh");
/// Always the same folder, so that the script stops a node that a killed demo left behind.
const FOLDER: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/demo-cassandra");
const SUBNET: &str = "127.0.12";

pub struct Cassandra {
    /// A login that may create keyspaces and roles.
    pub admin: Login,
    /// Whether the demo started it, and so discards it with all its data.
    pub is_ours: bool,
}

impl Cassandra {
    pub fn find_or_start(cancel: &CancellationToken) -> io::Result<Self> {
        let nodes = env::var("CASSANDRA_NODES").unwrap_or_default();
        let Some(node) = nodes.split(',').map(str::trim).find(|node| !node.is_empty()) else {
            return Self::start(cancel);
        };
        eprintln!("Using the Cassandra node at {node}");
        let credential = |name| env::var(name).unwrap_or_else(|_| "cassandra".to_owned());
        let (user, password) = (credential("CASSANDRA_USER"), credential("CASSANDRA_PASSWORD"));
        Ok(Self { admin: Login { address: node.to_owned(), user, password }, is_ours: false })
    }

    fn start(cancel: &CancellationToken) -> io::Result<Self> {
        let address = format!("{SUBNET}.1:9042");
        eprintln!("Starting Cassandra 5.0 at {address}");
        let admin = Login { address, user: "cassandra".to_owned(), password: "cassandra".to_owned() };
        let cassandra = Self { admin, is_ours: true };
        let mut script =
            Command::new(SCRIPT).args(["start", FOLDER, "--version", "5.0", "--subnet", SUBNET]).spawn()?;
        match poll(cancel, || script.try_wait()) {
            Ok(status) if status.success() => Ok(cassandra),
            Ok(_) => Err(io::Error::other("Cassandra did not start")),
            Err(error) => script.kill().and_then(|()| script.wait()).and(Err(error)),
        }
    }
}

impl Drop for Cassandra {
    fn drop(&mut self) {
        if !self.is_ours {
            return;
        }
        // In a process group of its own, where a second Ctrl-C does not reach it.
        let stop = Command::new(SCRIPT).args(["stop", FOLDER]).process_group(0).status();
        if stop.is_ok_and(|status| status.success()) && fs::remove_dir_all(FOLDER).is_ok() {
            eprintln!("Stopped Cassandra and removed its data");
        } else {
            eprintln!("Could not clean up; run `{SCRIPT} stop {FOLDER}`, then remove that folder");
        }
    }
}
