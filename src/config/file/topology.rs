//! `[cassandra]`, and with it where the proxy listens and what it tells drivers.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;

use super::prelude::*;
use super::{File, tls::NodeTls};
use crate::{
    config::{addresses, words::Word},
    topology::settings::{Contact, Mode, Settings},
};

const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9043);
const DEFAULT_LOCAL_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 77, 0, 0), 16);

/// Only Linux answers on all of 127.0.0.0/8 without set-up.
const LOOPBACK_MODE: Mode = if cfg!(target_os = "linux") { Mode::Sidecar } else { Mode::Gateway };

form!(Listen => SocketAddr, |text| addresses::listener(text, DEFAULT_LISTEN.port()));
form!(Advertised => IpAddr, addresses::advertised);
form!(number Port => u16, port, number);
form!(Contact, addresses::node);
form!(LoopbackRange => Ipv4Net, addresses::loopback_range);
form!(Datacenter => String, datacenter);

#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct Cassandra {
    /// Contact points, such as "db1" or "10.0.0.1:9042". Required.
    #[schemars(transform = needs_restart)]
    nodes: Key<Vec<Contact>>,
    /// Where the proxy runs. Required unless `listen` is a loopback address.
    #[schemars(transform = needs_restart)]
    topology: Key<Mode>,
    /// Sidecar only. Where nodes get their loopback addresses: a /24 or larger, inside 127.0.0.0/8.
    #[schemars(transform = needs_restart)]
    local_range: Key<LoopbackRange>,
    /// Gateway only. `false` uses only `nodes`.
    #[schemars(transform = needs_restart)]
    discover: Key<bool>,
    /// Colocated only. Leads connections to the node's port to `listen`, while the proxy runs.
    #[schemars(transform = needs_restart)]
    redirect: Key<bool>,
    /// Colocated only. Dials the node from each client's address.
    #[schemars(transform = needs_restart)]
    transparent: Key<bool>,
    /// Gateway only. The datacenter whose nodes are used, by default that of the first contact node.
    #[schemars(transform = needs_restart)]
    local_datacenter: Key<Datacenter>,
    /// Turns on TLS towards nodes.
    pub tls: Table<NodeTls>,
}

pub(super) fn resolve(file: &mut File) -> Result<Settings> {
    let cassandra = &mut *file.cassandra;
    let listen = file.listen.or(DEFAULT_LISTEN);
    let contacts = cassandra.contacts(listen)?;
    let mode = cassandra.mode(listen)?;
    if mode == Mode::Colocated && contacts.len() > 1 {
        let problem = "a colocated proxy serves only the node beside it; give that one node, or use the gateway topology";
        return Err(cassandra.nodes.error(problem));
    }
    let only = OnlyIn { mode, topology: &cassandra.topology };
    let mut settings = Settings {
        mode,
        listen,
        advertise_address: only.get(Mode::Gateway, &file.advertise_address)?,
        advertise_port: file.advertise_port.get(),
        discover: only.or(Mode::Gateway, &mut cassandra.discover, true)?,
        local_datacenter: only.get(Mode::Gateway, &cassandra.local_datacenter)?,
        local_range: only.or(Mode::Sidecar, &mut cassandra.local_range, DEFAULT_LOCAL_RANGE)?,
        redirect: only.or(Mode::Colocated, &mut cassandra.redirect, false)?,
        transparent: only.or(Mode::Colocated, &mut cassandra.transparent, false)?,
        proxy_protocol_from: file.proxy_protocol_from.get().unwrap_or_default(),
        contacts,
    };
    // These put the node's address into a rule of the firewall, which takes no name.
    for key in [&cassandra.redirect, &cassandra.transparent].into_iter().filter(|key| key.get() == Some(true))
    {
        if let Some(node) = settings.contacts.iter().find(|node| node.host.parse::<IpAddr>().is_err()) {
            return Err(
                key.error(format!("this needs the node's IP address in `nodes`, and {node} is a name"))
            );
        }
    }
    if settings.redirect
        && let Some(node) = settings.contacts.first()
    {
        if node.port == listen.port() {
            let problem =
                "the node keeps its port under a redirect, so the proxy needs another, such as 9043";
            return Err(file.listen.error(problem));
        }
        settings.advertise_port = Some(file.advertise_port.or(node.port));
    }
    Ok(settings)
}

/// Reads the keys that have an effect in one topology, and refuses them in the others.
struct OnlyIn<'a> {
    mode: Mode,
    topology: &'a Key<Mode>,
}

impl OnlyIn<'_> {
    fn get<F: Form>(&self, needs: Mode, key: &Key<F>) -> Result<Option<F::Value>> {
        if self.mode != needs {
            let fix = self.topology.location.how_to_set(needs.word());
            key.refuse(format!(
                "this has no effect in the {} topology; remove it, or set {fix}",
                self.mode.word()
            ))?;
        }
        Ok(key.get())
    }

    fn or<F: Form>(&self, needs: Mode, key: &mut Key<F>, default: F::Value) -> Result<F::Value> {
        self.get(needs, key)?;
        Ok(if self.mode == needs { key.or(default) } else { default })
    }
}

impl Cassandra {
    fn contacts(&self, listen: SocketAddr) -> Result<Vec<Contact>> {
        let fix = self.nodes.location.how_to_set("127.0.0.1:9042");
        let nodes = self.nodes.require(format!("no node is given; add one, such as {fix}"))?;
        for node in &nodes {
            if addresses::literal(&node.host)
                .is_some_and(|ip| addresses::accepts(listen, (ip, node.port).into()))
            {
                return Err(self.nodes.error(format!(
                    "the proxy listens on {listen}, so at {node} it would dial itself; give Cassandra's address, or listen on another port"
                )));
            }
        }
        Ok(nodes)
    }

    fn mode(&mut self, listen: SocketAddr) -> Result<Mode> {
        let problem = match self.topology.get() {
            None if !listen.ip().is_loopback() => format!(
                "this is required, since {listen} is not a loopback address; set {}, or \"colocated\" for a proxy beside each node",
                self.topology.location.how_to_set("gateway")
            ),
            Some(Mode::Sidecar) if !listen.ip().is_loopback() => format!(
                "a sidecar serves only its own machine, and {listen} is not a loopback address; listen on 127.0.0.1:{}, or choose \"gateway\" or \"colocated\"",
                listen.port()
            ),
            _ => return Ok(self.topology.or(LOOPBACK_MODE)),
        };
        Err(self.topology.error(problem))
    }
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
