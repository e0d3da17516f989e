//! HAProxy in TCP mode: what any proxy costs.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::{
    fs, io,
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    thread,
    time::Duration,
};

use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

pub struct Haproxy {
    child: Child,
    pub listen: String,
}

impl Haproxy {
    pub fn start(node: &str, cancel: &CancellationToken) -> io::Result<Self> {
        Self::with_threads(node, 1, cancel)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn with_threads(node: &str, threads: usize, cancel: &CancellationToken) -> io::Result<Self> {
        let listen = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let config = NamedTempFile::new()?;
        let timeouts = "timeout connect 5s\ntimeout client 1h\ntimeout server 1h";
        fs::write(
            &config,
            format!(
                "global\nnbthread {threads}\nmaxconn 9000\nlisten cql\nmode tcp\n{timeouts}\nbind {listen}\nserver node {node}\n"
            ),
        )?;
        let child = Command::new("haproxy").args(["-db", "-f"]).arg(config.path()).spawn();
        let child = child.map_err(|error| {
            io::Error::other(format!("cannot run haproxy ({error}); install it, or put it on PATH"))
        })?;
        let mut haproxy = Self { child, listen };
        while TcpStream::connect(&haproxy.listen).is_err() && !cancel.is_cancelled() {
            if let Some(status) = haproxy.child.try_wait()? {
                return Err(io::Error::other(format!("haproxy ended with {status}")));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(haproxy)
    }
}

impl Drop for Haproxy {
    fn drop(&mut self) {
        // These fail only if it has already gone, as it has after Ctrl-C.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
