//! HAProxy in TCP mode on one thread: what any proxy costs.

use std::{
    fs, io,
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::poll;

pub struct Haproxy {
    child: Child,
    pub listen: String,
}

impl Haproxy {
    pub fn start(node: &str, cancel: &CancellationToken) -> io::Result<Self> {
        let listen = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let config = NamedTempFile::new()?;
        let timeouts = "timeout connect 5s\ntimeout client 1h\ntimeout server 1h";
        fs::write(
            &config,
            format!(
                "global\nnbthread 1\nmaxconn 4000\nlisten cql\nmode tcp\n{timeouts}\nbind {listen}\nserver node {node}\n"
            ),
        )?;
        let child = Command::new("haproxy").args(["-db", "-f"]).arg(config.path()).spawn();
        let child = child.map_err(|error| {
            io::Error::other(format!("cannot run haproxy ({error}); install it, or put it on PATH"))
        })?;
        let mut haproxy = Self { child, listen };
        poll(cancel, || match haproxy.child.try_wait()? {
            Some(status) => Err(io::Error::other(format!("haproxy ended with {status}"))),
            None => Ok(TcpStream::connect(&haproxy.listen).ok()),
        })?;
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
