//! The nftables rules and routes behind `cassandra.redirect` and `cassandra.transparent`.
//!
//! The rules are in a table that belongs to an `nft` process, and the kernel removes it when that ends. The process
//! reads a pipe from this one, so it ends with the proxy, even one that is killed.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{IpAddr, SocketAddr},
    process::{Command, Stdio},
};

use socket2::SockRef;
use tokio::net::TcpListener;

use super::transparent::allow_any_address;
use crate::{
    liveness::LIVENESS,
    topology::settings::{Contact, Settings},
};

/// On the proxy's own connections to the node, which must not be redirected to it.
pub(super) const DIALLED_MARK: u32 = 0x21;
/// On the node's answers to them, which are addressed to the client and must stay on this machine.
const RETURN_MARK: u32 = 0x22;
/// The number of the routing table that keeps them there, and the priority of the rules that lead to it.
const ROUTES: &str = "9042";

/// Sets up what the settings need, for as long as the process lasts. `is_alone` says whether no other proxy listens at
/// the same address.
pub(super) fn set_up(
    settings: &Settings,
    listener: &TcpListener,
    is_alone: impl FnOnce() -> bool,
) -> io::Result<()> {
    let address = |node: &Contact| Some(SocketAddr::new(node.host.parse().ok()?, node.port));
    let node = settings.contacts.first().and_then(address);
    let Some(node) = node.filter(|_| settings.redirect || settings.transparent) else { return Ok(()) };
    // A listener needs this only for a redirect, but it also shows at once whether the process has the right.
    allow_any_address(&SockRef::from(listener))
        .map_err(|error| failure("IP_TRANSPARENT", &error.to_string()))?;
    if settings.transparent {
        route_answers_home(node)?;
    }
    let chains = chains(settings, node);
    if !chains.is_empty() {
        install(&chains)?;
    }
    // Another proxy's connections would look the same as direct ones.
    if settings.redirect && is_alone() {
        match close_direct_connections(settings.listen, node) {
            Ok(closed) => tracing::info!(port = node.port(), closed, "redirecting the node's port"),
            Err(error) => tracing::warn!(
                %error,
                "open connections go around the proxy; close them with `nodetool disablebinary` and `enablebinary`"
            ),
        }
    }
    Ok(())
}

fn install(chains: &str) -> io::Result<()> {
    let table = format!("inet cql_throttle_{}", std::process::id());
    let (output, writer) = io::pipe()?;
    // A service manager signals every process of the service, and the rules are needed to the end of a drain.
    let mut nft = Command::new("sh")
        .args(["-c", "trap '' HUP INT TERM USR2; exec nft --interactive"])
        .env("HOME", "/nonexistent")
        .stdin(Stdio::piped())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let mut input = nft.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    // Success prints nothing, so the table is listed to get a line either way. If `nft` has ended, that line says why.
    _ = writeln!(input, "add table {table} {{ flags owner; {chains} }}\nlist table {table}");
    let mut output = BufReader::new(output);
    let mut answer = String::new();
    output.read_line(&mut answer)?;
    if !answer.starts_with("table") {
        return Err(failure("nft", &answer));
    }
    let keep = move || {
        _ = io::copy(&mut output, &mut io::sink());
        drop(input);
        tracing::error!(status = ?nft.wait(), "nft has ended, and its rules with it");
    };
    LIVENESS.spawn_thread("nft".into(), "nft", keep).map(drop)
}

fn chains(settings: &Settings, node: SocketAddr) -> String {
    let mut chains = String::new();
    if settings.redirect {
        let (listen, port) = (settings.listen, node.port());
        // Unlike NAT, `tproxy` lets a packet go its way when nothing listens, as in a drain.
        let redirect = match listen.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => {
                format!("meta nfproto ipv4 fib daddr type local tproxy ip to :{}", listen.port())
            }
            ip if ip.is_unspecified() => format!("fib daddr type local tproxy to :{}", listen.port()),
            IpAddr::V4(ip) => format!("ip daddr {ip} tproxy ip to {listen}"),
            IpAddr::V6(ip) => format!("ip6 daddr {ip} tproxy ip6 to {listen}"),
        };
        chains += &format!(
            "chain clients {{ type filter hook prerouting priority mangle; \
             tcp dport {port} meta mark != {DIALLED_MARK} {redirect}; }}; "
        );
    }
    if settings.transparent && !node.ip().is_loopback() {
        chains += &format!(
            "chain answers {{ type route hook output priority mangle; \
             meta mark {DIALLED_MARK} ct mark set {DIALLED_MARK}; \
             ct direction reply ct mark {DIALLED_MARK} meta mark set {RETURN_MARK}; }}; "
        );
    }
    chains
}

/// These stay when the proxy stops, since another process may need them. Without a proxy they change nothing: no
/// packet has the mark, and none from a loopback address can leave the machine anyway.
fn route_answers_home(node: SocketAddr) -> io::Result<()> {
    let family = if node.is_ipv4() { "-4" } else { "-6" };
    let ip = |words: String| run("ip", [family].into_iter().chain(words.split(' ')));
    let selector = if node.ip().is_loopback() {
        format!("from {} ipproto tcp sport {}", node.ip(), node.port())
    } else {
        format!("fwmark {RETURN_MARK}")
    };
    ip(format!("route replace local default dev lo table {ROUTES}"))?;
    match ip(format!("rule add priority {ROUTES} {selector} lookup {ROUTES}")) {
        Err(error) if !error.to_string().contains("File exists") => Err(error),
        _ => Ok(()),
    }
}

/// Closes the connections that reached the node before the redirect, and says how many. Drivers keep a connection for
/// months, and would go around the proxy for as long.
fn close_direct_connections(listen: SocketAddr, node: SocketAddr) -> io::Result<usize> {
    let local = match listen.ip() {
        ip if ip.is_unspecified() => format!("*:{}", node.port()),
        ip => SocketAddr::new(ip, node.port()).to_string(),
    };
    let filter = ["--tcp", "--numeric", "--no-header", "state", "established", "src", &local];
    let open = run("ss", filter)?.lines().count();
    let closed = run("ss", ["--kill"].into_iter().chain(filter))?.lines().count();
    // It passes over, without a word, the sockets that it cannot close.
    if open > 0 && closed == 0 {
        return Err(io::Error::other("this kernel lacks CONFIG_INET_DIAG_DESTROY"));
    }
    Ok(closed)
}

fn run<'a>(program: &str, arguments: impl IntoIterator<Item = &'a str>) -> io::Result<String> {
    let output = Command::new(program).args(arguments).env("LC_ALL", "C").output();
    let output = output.map_err(|error| failure(program, &error.to_string()))?;
    if !output.status.success() {
        return Err(failure(program, &String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn failure(what: &str, problem: &str) -> io::Error {
    io::Error::other(format!(
        "{what} failed: {}; cassandra.redirect and cassandra.transparent need Linux 5.12, CAP_NET_ADMIN, nftables and iproute2",
        problem.trim()
    ))
}
