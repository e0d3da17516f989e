//! Where the proxy listens, which nodes it dials, and what it tells drivers about them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;

use super::{
    ConfigError, addresses,
    document::{Entry, Table},
    keys,
    words::{self, Word},
};
use crate::topology::settings::{Contact, Mode, Settings};

const DEFAULT_LISTEN: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 9043);
const DEFAULT_LOCAL_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 77, 0, 0), 16);

/// Only Linux answers on all of 127.0.0.0/8 without set-up.
const LOOPBACK_MODE: Mode = if cfg!(target_os = "linux") { Mode::Sidecar } else { Mode::Gateway };

pub(super) fn read(top: &Table<'_>) -> Result<Settings, ConfigError> {
    let cassandra = top.section(&keys::CASSANDRA)?;
    let listen = top.text("listen", |text| addresses::listener(text, DEFAULT_LISTEN.1))?;
    let listen = listen.unwrap_or(DEFAULT_LISTEN.into());
    let contacts = read_contacts(&cassandra, listen)?;
    let mode = read_mode(&cassandra, listen)?;
    if mode == Mode::Colocated && contacts.len() > 1 {
        let problem = "a colocated proxy serves only the node beside it; give that one node, or use the gateway topology";
        return Err(cassandra.error("nodes", problem));
    }
    for (table, key, needs) in [
        (top, "advertise_address", Mode::Gateway),
        (&cassandra, "discover", Mode::Gateway),
        (&cassandra, "local_datacenter", Mode::Gateway),
        (&cassandra, "local_range", Mode::Sidecar),
        (&cassandra, "redirect", Mode::Colocated),
        (&cassandra, "transparent", Mode::Colocated),
    ] {
        if mode != needs && table.get(key).is_some() {
            let fix = cassandra.how_to_set("topology", needs.word());
            return Err(table.error(
                key,
                format!("this has no effect in the {} topology; remove it, or set {fix}", mode.word()),
            ));
        }
    }
    let redirect = read_switch_for_node(&cassandra, "redirect", &contacts)?;
    let redirected_port = contacts.first().filter(|_| redirect).map(|node| node.port);
    if redirected_port == Some(listen.port()) {
        let problem = "the node keeps its port under a redirect, so the proxy needs another, such as 9043";
        return Err(top.error("listen", problem));
    }
    Ok(Settings {
        mode,
        listen,
        advertise_address: top.text("advertise_address", addresses::advertised)?,
        advertise_port: top.text("advertise_port", port)?.or(redirected_port),
        redirect,
        transparent: read_switch_for_node(&cassandra, "transparent", &contacts)?,
        proxy_protocol_from: top
            .read("proxy_protocol_from", |entry| entry.list(addresses::network))?
            .unwrap_or_default(),
        contacts,
        discover: cassandra.read("discover", Entry::boolean)?.unwrap_or(true),
        local_datacenter: cassandra.text("local_datacenter", datacenter)?,
        local_range: cassandra.text("local_range", addresses::loopback_range)?.unwrap_or(DEFAULT_LOCAL_RANGE),
    })
}

/// For a setting that puts the node's address into a rule of the firewall, which takes no name.
fn read_switch_for_node(
    cassandra: &Table<'_>,
    key: &'static str,
    contacts: &[Contact],
) -> Result<bool, ConfigError> {
    let is_on = cassandra.read(key, Entry::boolean)?.unwrap_or(false);
    match contacts.iter().find(|node| node.host.parse::<IpAddr>().is_err()) {
        Some(node) if is_on => Err(cassandra
            .error(key, format!("this needs the node's IP address in `nodes`, and {node} is a name"))),
        _ => Ok(is_on),
    }
}

fn read_contacts(cassandra: &Table<'_>, listen: SocketAddr) -> Result<Vec<Contact>, ConfigError> {
    let Some(nodes) = cassandra.get("nodes") else {
        let fix = cassandra.how_to_set("nodes", "127.0.0.1:9042");
        return Err(cassandra.error("nodes", format!("no node is given; add one, such as {fix}")));
    };
    nodes.list(|text| {
        let node = addresses::node(text)?;
        match addresses::literal(&node.host) {
            Some(ip) if addresses::accepts(listen, SocketAddr::new(ip, node.port)) => Err(format!(
                "the proxy listens on {listen}, so at {node} it would dial itself; give Cassandra's address, or listen on another port"
            )),
            _ => Ok(node),
        }
    })
}

fn read_mode(cassandra: &Table<'_>, listen: SocketAddr) -> Result<Mode, ConfigError> {
    let problem = match (cassandra.text("topology", words::parse)?, listen.ip().is_loopback()) {
        (None, true) => return Ok(LOOPBACK_MODE),
        (None, false) => format!(
            "this is required, since {listen} is not a loopback address; set {}, or \"colocated\" for a proxy beside each node",
            cassandra.how_to_set("topology", "gateway")
        ),
        (Some(Mode::Sidecar), false) => format!(
            "a sidecar serves only its own machine, and {listen} is not a loopback address; listen on 127.0.0.1:{}, or choose \"gateway\" or \"colocated\"",
            listen.port()
        ),
        (Some(mode), _) => return Ok(mode),
    };
    Err(cassandra.error("topology", problem))
}

fn port(text: &str) -> Result<u16, String> {
    let port = text.trim().parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| format!("{text} is not a port; write a number from 1 to 65535, or remove the key"))
}

fn datacenter(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("the name is empty; write it as `nodetool status` shows it, or remove the key".to_owned()),
        name => Ok(name.to_owned()),
    }
}
