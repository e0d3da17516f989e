//! The nftables rules and routes behind `cassandra.redirect` and `cassandra.transparent`.
//!
//! The rules are in a table that belongs to an `nft` process, and the kernel removes it when that ends. The process
//! reads a pipe from this one, so it ends with the proxy, even one that is killed.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{IpAddr, SocketAddr},
    process::{ChildStdin, Command, Stdio},
    sync::Arc,
    thread,
};

use socket2::SockRef;
use tokio::net::TcpListener;

use super::{direct::Direct, transparent::allow_any_address};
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
    // Another proxy's connections would look the same as direct ones.
    let closes_direct = settings.redirect && is_alone();
    let chains = chains(settings, node, closes_direct);
    if chains.is_empty() {
        return Ok(());
    }
    let table = install(&chains)?;
    if closes_direct {
        let direct = Direct::find(settings.listen, node.port());
        // In the background, so that the drivers whose connections close first are served at once.
        thread::Builder::new().name("redirect".into()).spawn(move || close_direct(direct, &table, node))?;
    }
    Ok(())
}

fn close_direct(direct: io::Result<Direct>, table: &Table, node: SocketAddr) {
    let outcome = direct.and_then(Direct::close);
    // This fails only if `nft` has ended, and the rules with it.
    _ = writeln!(&*table.commands, "flush chain {} direct", table.name);
    match outcome {
        Ok(closed) => tracing::info!(port = node.port(), closed, "redirecting the node's port"),
        Err(error) => tracing::warn!(
            %error,
            "open connections go around the proxy; close them with `nodetool disablebinary` and `enablebinary`"
        ),
    }
}

struct Table {
    name: String,
    commands: Arc<ChildStdin>,
}

fn install(chains: &str) -> io::Result<Table> {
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
    let input = Arc::new(nft.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?);
    // Success prints nothing, so the table is listed to get a line either way. If `nft` has ended, that line says why.
    _ = writeln!(&*input, "add table {table} {{ flags owner; {chains} }}\nlist table {table}");
    let mut output = BufReader::new(output);
    let mut answer = String::new();
    output.read_line(&mut answer)?;
    if !answer.starts_with("table") {
        return Err(failure("nft", &answer));
    }
    let commands = Arc::clone(&input);
    let keep = move || {
        _ = io::copy(&mut output, &mut io::sink());
        drop(input);
        tracing::error!(status = ?nft.wait(), "nft has ended, and its rules with it");
    };
    LIVENESS.spawn_thread("nft".into(), "nft", keep)?;
    Ok(Table { name: table, commands })
}

fn chains(settings: &Settings, node: SocketAddr, holds_direct: bool) -> String {
    let mut chains = String::new();
    if settings.redirect {
        let (listen, port) = (settings.listen, node.port());
        let (address, target) = match listen.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => {
                ("meta nfproto ipv4 fib daddr type local".into(), format!("ip to :{}", listen.port()))
            }
            ip if ip.is_unspecified() => ("fib daddr type local".into(), format!("to :{}", listen.port())),
            IpAddr::V4(ip) => (format!("ip daddr {ip}"), format!("ip to {listen}")),
            IpAddr::V6(ip) => (format!("ip6 daddr {ip}"), format!("ip6 to {listen}")),
        };
        let clients = format!("tcp dport {port} meta mark != {DIALLED_MARK} {address}");
        let direct = if holds_direct { hold_requests() } else { String::new() };
        // Unlike NAT, `tproxy` lets a packet go on to the next rule when nothing listens, as in a drain, and when it
        // belongs to a connection that the node already has.
        chains += &format!(
            "chain direct {{ {direct} }}; \
             chain clients {{ type filter hook prerouting priority mangle; \
             {clients} tproxy {target} accept; {clients} jump direct; }}; "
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

/// Rules that drop the packets with data. The others pass, since the node needs acknowledgements to send its answers.
fn hold_requests() -> String {
    // nftables cannot subtract, so each size of TCP header has its rules. Only IPv4 counts its own header in the length.
    let pass_empty = |words: u8| {
        let (v4, v6) = (20 + 4 * words, 4 * words);
        format!("tcp doff {words} ip length {v4} accept; tcp doff {words} ip6 length {v6} accept; ")
    };
    (5..=15).map(pass_empty).collect::<String>() + "drop;"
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

pub(super) fn run<'a>(program: &str, arguments: impl IntoIterator<Item = &'a str>) -> io::Result<String> {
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
