//! What the configuration says about the ring.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub mode: Mode,
    pub listen: SocketAddr,
    /// Gateway only. `None` is the address that each client dialled.
    pub advertise_address: Option<IpAddr>,
    /// `None` is the port of `listen`.
    pub advertise_port: Option<u16>,
    /// Never empty.
    pub contacts: Vec<Contact>,
    /// Whether a gateway uses the nodes that it learns of.
    pub discover: bool,
    /// Gateway only. `None` is that of the first contact node.
    pub local_datacenter: Option<String>,
    /// Where a sidecar's nodes get their loopback addresses.
    pub local_range: Ipv4Net,
    /// Colocated only. Whether connections to the node's port are led to `listen`.
    pub redirect: bool,
    /// Colocated only. Whether the node is dialled from each client's own address.
    pub transparent: bool,
    /// The load balancers that name the client with the PROXY protocol.
    pub proxy_protocol_from: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Mode {
    /// Drivers see the real ring, each node at a loopback address of its own.
    Sidecar,
    /// Drivers see the real ring and addresses, at the proxy's port.
    Colocated,
    /// Drivers see one node and no peers.
    Gateway,
}

/// A node as the configuration names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse() {
            Ok(ip) => SocketAddr::new(ip, self.port).fmt(f),
            Err(_) => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
