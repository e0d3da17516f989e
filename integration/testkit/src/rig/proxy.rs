//! The release binary, run as a user would run it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::TcpStream,
    path::Path,
    process::{Child, Command},
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::poll;

const LOG: &str = "proxy.log";
const ANY_PORT: &str = "127.0.0.1:0";
const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Proxy {
    child: Child,
    pub listen: String,
    pub admin: String,
    folder: TempDir,
}

/// The settings, with what a benchmark must decide itself.
fn config_file(mut settings: toml::Table, node: &str) -> String {
    settings.insert("listen".to_owned(), ANY_PORT.into());
    for (section, key, value) in
        [("cassandra", "nodes", node), ("admin", "listen", ANY_PORT), ("log", "format", "json")]
    {
        if let Some(table) = settings.entry(section).or_insert(toml::Table::new().into()).as_table_mut() {
            table.insert(key.to_owned(), value.into());
        }
    }
    settings.to_string()
}

impl Proxy {
    pub fn start(
        binary: &Path,
        node: &str,
        settings: toml::Table,
        cancel: &CancellationToken,
    ) -> io::Result<Self> {
        let folder = TempDir::new()?;
        let (config, log) = (folder.path().join("proxy.toml"), folder.path().join(LOG));
        let mut command = Command::new(binary);
        fs::write(&config, config_file(settings, node))?;
        command.args(["run", "--config"]).arg(config);
        command.env("XDG_STATE_HOME", folder.path());
        let child = command.stderr(File::create(&log)?).spawn();
        let child =
            child.map_err(|error| io::Error::other(format!("cannot run {} ({error})", binary.display())))?;
        let mut proxy = Self { child, listen: String::new(), admin: String::new(), folder };
        let deadline = Instant::now() + TIMEOUT;
        let addresses = poll(cancel, || {
            if proxy.child.try_wait()?.is_some() || Instant::now() > deadline {
                return Err(io::Error::other("the proxy did not log that it is listening"));
            }
            Ok(fs::read_to_string(&log)?.lines().find_map(listening))
        });
        (proxy.listen, proxy.admin) = addresses.map_err(|error| proxy.with_log(error))?;
        Ok(proxy)
    }

    /// The node's window right now, if it reports one.
    pub fn window(&self) -> io::Result<Option<f64>> {
        let mut socket = TcpStream::connect(&self.admin)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let mut page = String::new();
        socket.read_to_string(&mut page)?;
        let line = page.lines().find(|line| line.starts_with("cql_throttle_node_window{"));
        Ok(line.and_then(|line| line.rsplit(' ').next()?.parse().ok()))
    }

    /// Adds the end of the proxy's log, which usually holds the cause.
    pub fn with_log(&self, error: io::Error) -> io::Error {
        let log = fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        io::Error::other(format!(
            "{error}\nThe proxy's log ends with:\n{}",
            lines[lines.len().saturating_sub(10)..].join("\n")
        ))
    }
}

/// The client and admin addresses, if this is the log line that gives them.
fn listening(line: &str) -> Option<(String, String)> {
    let line: serde_json::Value = serde_json::from_str(line).ok()?;
    let field = |name| line.get(name)?.as_str().map(str::to_owned);
    (field("message")? == "listening").then(|| field("listen").zip(field("admin")))?
}

impl Drop for Proxy {
    fn drop(&mut self) {
        // These fail only if it has already gone, as it has after Ctrl-C.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
