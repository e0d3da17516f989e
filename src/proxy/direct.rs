//! Closing the connections that reached the node before the redirect, each once the node has answered it.
//!
//! Drivers keep a connection for months, and would go around the proxy for as long. But a driver may send a request
//! again when its connection closes, so one that the node has received must be answered first, or it could be applied
//! twice. The proxy cannot read these connections, and judges by what the kernel knows of them.

use std::{
    collections::HashSet,
    io,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

use super::netfilter::run;

/// How long after one answer another may still come. The requests that are held back wait as long, and the Java driver
/// gives them up after 2 s.
const QUIET: Duration = Duration::from_secs(1);

/// By default a node answers every write within 5 s, if only with a timeout.
const MAX_WAIT: Duration = Duration::from_millis(5500);

const LOOK_EVERY: Duration = Duration::from_millis(50);

/// The kernel limits the size of a filter.
const PEERS_IN_A_FILTER: usize = 200;

/// The node's connections at one moment.
pub(super) struct Direct {
    /// The node's address, as `ss` takes it.
    local: String,
    peers: HashSet<String>,
}

impl Direct {
    /// Call it before the proxy accepts a client, since the proxy's connections would look the same.
    pub(super) fn find(listen: SocketAddr, port: u16) -> io::Result<Self> {
        let local = match listen.ip() {
            ip if ip.is_unspecified() => format!("*:{port}"),
            ip => SocketAddr::new(ip, port).to_string(),
        };
        let listed = ss(&local, [])?;
        let peers = listed.lines().filter_map(Connection::parse).map(|each| each.peer.to_owned()).collect();
        Ok(Self { local, peers })
    }

    /// Blocks until all are closed, and says how many it closed. No more requests may reach the node meanwhile.
    pub(super) fn close(mut self) -> io::Result<usize> {
        let (started, mut closed) = (Instant::now(), 0);
        loop {
            let is_late = started.elapsed() > MAX_WAIT;
            let listed = ss(&self.local, ["--info"])?;
            let (answered, busy): (Vec<_>, Vec<_>) = listed
                .lines()
                .filter_map(Connection::parse)
                .filter(|each| self.peers.contains(each.peer))
                .partition(|each| each.is_answered || is_late);
            let unanswered = answered.iter().filter(|each| !each.is_answered).count();
            if unanswered > 0 {
                tracing::warn!(unanswered, "closing connections on which the node may still owe an answer");
            }
            for some in answered.chunks(PEERS_IN_A_FILTER) {
                closed += self.reset(some)?;
            }
            if busy.is_empty() {
                return Ok(closed);
            }
            self.peers = busy.iter().map(|each| each.peer.to_owned()).collect();
            thread::sleep(LOOK_EVERY);
        }
    }

    fn reset(&self, connections: &[Connection<'_>]) -> io::Result<usize> {
        let peers: Vec<_> = connections.iter().map(|each| format!("dst {}", each.peer)).collect();
        let filter = format!("( {} )", peers.join(" or "));
        let closed = ss(&self.local, ["--kill", &filter])?.lines().count();
        // It passes over, without a word, the sockets that it cannot close.
        if closed == 0 && !ss(&self.local, [filter.as_str()])?.is_empty() {
            return Err(io::Error::other("this kernel lacks CONFIG_INET_DIAG_DESTROY"));
        }
        Ok(closed)
    }
}

fn ss<'a>(local: &'a str, more: impl IntoIterator<Item = &'a str>) -> io::Result<String> {
    let options = ["--tcp", "--numeric", "--no-header", "--oneline", "state", "established", "src", local];
    run("ss", options.into_iter().chain(more))
}

struct Connection<'a> {
    peer: &'a str,
    /// The node has read all, was the last to send, and has been quiet since.
    is_answered: bool,
}

impl<'a> Connection<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let [unread, unacknowledged, _local, peer, info @ ..] = words.as_slice() else { return None };
        // `ss` leaves out a time of zero.
        let since = |name| {
            let millis = info.iter().find_map(|word| word.strip_prefix(name)?.parse().ok());
            Duration::from_millis(millis.unwrap_or(0))
        };
        let (sent, received) = (since("lastsnd:"), since("lastrcv:"));
        let is_answered = *unread == "0" && *unacknowledged == "0" && sent <= received && sent >= QUIET;
        Some(Self { peer, is_answered })
    }
}

#[cfg(test)]
mod tests {
    use super::Connection;

    #[test]
    fn a_connection_is_answered_once_the_node_has_sent_last_and_is_quiet() {
        for (queues, times, expected) in [
            ("0 0", "lastsnd:1000 lastrcv:1004", true),
            ("0 0", "lastsnd:9000 lastrcv:9000", true),
            ("0 0", "lastsnd:996 lastrcv:9000", false),
            ("0 0", "lastrcv:9000", false),
            ("0 0", "lastsnd:9000 lastrcv:3000", false),
            ("9 0", "lastsnd:3000 lastrcv:9000", false),
            ("0 9", "lastsnd:3000 lastrcv:9000", false),
        ] {
            let line = format!("{queues}   10.0.0.1:9042   10.0.0.7:40000 cubic rto:204 {times} lastack:4");
            let connection = Connection::parse(&line).unwrap();
            assert_eq!((connection.peer, connection.is_answered), ("10.0.0.7:40000", expected), "{line}");
        }
    }
}
