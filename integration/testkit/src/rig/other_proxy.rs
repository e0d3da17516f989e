//! Other proxies to compare with: HAProxy in TCP mode, which is what any proxy costs, and Shotover.

use std::{
    ffi::OsStr,
    fs, io,
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    thread,
    time::Duration,
};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

pub struct OtherProxy {
    child: Child,
    pub listen: String,
}

fn free_address() -> io::Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

impl OtherProxy {
    pub fn haproxy(node: &str, threads: usize, cancel: &CancellationToken) -> io::Result<Self> {
        Self::haproxy_with(node, threads, ["", ""], cancel)
    }

    /// With more words for its `bind` and `server` lines, as for TLS.
    pub fn haproxy_with(
        node: &str,
        threads: usize,
        [bind, server]: [&str; 2],
        cancel: &CancellationToken,
    ) -> io::Result<Self> {
        let (listen, timeouts) =
            (free_address()?, "timeout connect 5s\ntimeout client 1h\ntimeout server 1h");
        let config = format!(
            "global\nnbthread {threads}\nmaxconn 9950\nlisten cql\nmode tcp\n{timeouts}\n\
             bind {listen} {bind}\nserver node {node} {server}\n"
        );
        Self::start(
            Command::new("haproxy").args(["-db", "-f", "config"]),
            &[("config", &config)],
            listen,
            cancel,
        )
    }

    /// On one thread, with a limit that never trips.
    pub fn shotover(binary: &OsStr, node: &str) -> io::Result<Self> {
        let listen = free_address()?;
        let topology = format!(
            "sources:\n- Cassandra:\n    name: cql\n    listen_addr: '{listen}'\n    chain:\n    \
             - RequestThrottling: {{ max_requests_per_second: 100000000 }}\n    \
             - CassandraSinkSingle: {{ remote_address: '{node}', connect_timeout_ms: 5000 }}\n"
        );
        let arguments = ["--core-threads", "1", "--topology-file", "topology", "--config-file", "config"];
        let files = [("topology", topology.as_str()), ("config", "main_log_level: error")];
        Self::start(Command::new(binary).args(arguments), &files, listen, &CancellationToken::new())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    fn start(
        command: &mut Command,
        files: &[(&str, &str)],
        listen: String,
        cancel: &CancellationToken,
    ) -> io::Result<Self> {
        let (folder, name) = (TempDir::new()?, command.get_program().display().to_string());
        files.iter().try_for_each(|(file, text)| fs::write(folder.path().join(file), text))?;
        let child = command.current_dir(&folder).spawn();
        let child = child.map_err(|error| {
            io::Error::other(format!("cannot run {name} ({error}); install it, or put it on PATH"))
        })?;
        let mut other = Self { child, listen };
        while TcpStream::connect(&other.listen).is_err() && !cancel.is_cancelled() {
            if let Some(status) = other.child.try_wait()? {
                return Err(io::Error::other(format!("{name} ended with {status}")));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(other)
    }
}

impl Drop for OtherProxy {
    fn drop(&mut self) {
        // These fail only if it has already gone, as it has after Ctrl-C.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
