//! `colocate`: reads a node's cassandra.yaml, and prints the settings of a proxy that takes over its port.

use std::{
    fmt::Write as _,
    io::{self, Write as _},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
};

use clap::Args;
use yaml_rust2::{Yaml, YamlLoader};

use super::Failure;
use crate::config::{CQL_PORT, read_file};

#[derive(Debug, Args)]
pub(super) struct Colocate {
    /// The node's cassandra.yaml, which is only read
    #[arg(value_name = "FILE", default_value = "/etc/cassandra/cassandra.yaml")]
    file: PathBuf,
    /// Take the port with an nftables redirect, so that the node needs no change and no restart
    #[arg(long)]
    redirect: bool,
    /// The address of this machine at which drivers arrive, if the file does not give it
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
}

/// What cassandra.yaml says of the port for clients.
struct Node<'a> {
    /// `rpc_address`, which can be a wildcard.
    bound: IpAddr,
    broadcast: Option<IpAddr>,
    port: u16,
    yaml: &'a Yaml,
}

impl Colocate {
    pub(super) fn run(self) -> Result<(), Failure> {
        let text = read_file(&self.file)?;
        let settings = self.settings(text.trim_start_matches('\u{feff}'));
        let settings =
            settings.map_err(|problem| Failure::usage(format!("{}: {problem}", self.file.display())))?;
        Ok(io::stdout().write_all(settings.as_bytes())?)
    }

    fn settings(&self, text: &str) -> Result<String, String> {
        let documents = YamlLoader::load_from_str(text).map_err(|error| error.to_string())?;
        let is_cassandras = |yaml: &&Yaml| !yaml["partitioner"].is_badvalue();
        let yaml = documents
            .first()
            .filter(is_cassandras)
            .ok_or("this is no cassandra.yaml; it has no partitioner")?;
        let node = Node::read(yaml, self.address)?;
        let placement = if self.redirect { node.by_redirect()? } else { node.by_moving(self.address) };
        Ok(placement + &node.tls()?)
    }
}

impl<'a> Node<'a> {
    fn read(yaml: &'a Yaml, given: Option<IpAddr>) -> Result<Self, String> {
        let authenticator = &yaml["authenticator"];
        let class =
            scalar(authenticator).or_else(|| scalar(&authenticator["class_name"])).unwrap_or_default();
        if class.contains("MutualTls") {
            return Err(format!(
                "{class} logs clients in by certificate, and behind a proxy the node sees none of theirs; give each application a sidecar"
            ));
        }
        let port =
            |key| scalar(&yaml[key]).map(|port| port.parse().map_err(|_| format!("{key} is not a port")));
        let own_port = port("native_transport_port").unwrap_or(Ok(CQL_PORT))?;
        if port("native_transport_port_ssl").transpose()?.is_some_and(|other: u16| other != own_port) {
            return Err("native_transport_port_ssl is a second port, which would go around the proxy; serve both on one port with `optional: true`".into());
        }
        let bound = address(yaml, "rpc_address")?.or(given).ok_or(
            "rpc_address is not set, so the node's address depends on the machine; give it with --address",
        )?;
        let broadcast = address(yaml, "broadcast_rpc_address")?;
        if bound.is_unspecified() && broadcast.is_none() {
            return Err(
                "rpc_address is a wildcard, for which Cassandra requires broadcast_rpc_address".into()
            );
        }
        Ok(Self { bound, broadcast, port: own_port, yaml })
    }

    /// Whether it listens on loopback and tells drivers another address, which leaves that address to a proxy.
    fn has_moved(&self) -> bool {
        self.bound.is_loopback() && self.broadcast.is_some_and(|told| told != self.bound)
    }

    /// The node moves to a loopback address. It keeps its port, which the other nodes tell drivers.
    fn by_moving(&self, given: Option<IpAddr>) -> String {
        let has_moved = self.has_moved();
        let told = self.broadcast.unwrap_or(self.bound);
        let public =
            given.unwrap_or(if has_moved || self.bound.is_unspecified() { told } else { self.bound });
        let private = if has_moved { self.bound } else { loopback_beside(public) };
        let mut steps = "# The node is set up for this proxy already.\n".to_owned();
        if !has_moved {
            steps = format!("# 1. Set these in cassandra.yaml:\n#\n#      rpc_address: {private}\n");
            if self.broadcast.is_none() {
                _ = writeln!(steps, "#      broadcast_rpc_address: {told}");
            }
            if scalar(&self.yaml["rpc_interface"]).is_some() {
                steps += "#\n#    Remove rpc_interface.\n";
            }
            if self.bound.is_unspecified() {
                _ = writeln!(
                    steps,
                    "#\n#    Only {public} will serve drivers. If they arrive at another, give it with --address."
                );
            }
            steps += "#\n# 2. Stop the node, start the proxy, and start the node.\n#\n\
                      # To go back, undo step 1, stop the proxy and restart the node.\n";
        }
        steps + &config(SocketAddr::new(public, self.port), SocketAddr::new(private, self.port))
    }

    fn by_redirect(&self) -> Result<String, String> {
        if self.has_moved() {
            return Err(
                "the node listens only on loopback, so the proxy can have its port; leave out --redirect"
                    .into(),
            );
        }
        let node = if self.bound.is_unspecified() { loopback_beside(self.bound) } else { self.bound };
        let listen = SocketAddr::new(self.bound, self.port.checked_add(1).unwrap_or(CQL_PORT));
        let steps = "# cassandra.yaml stays as it is. Start the proxy: it takes the node's port, and closes the connections\n\
                     # that are open, once, so that drivers come back through it. They keep their port, which is led to `listen`.\n#\n\
                     # To go back, stop the proxy.\n";
        Ok(format!("{steps}{}redirect = true\n", config(listen, SocketAddr::new(node, self.port))))
    }

    fn tls(&self) -> Result<String, String> {
        let options = &self.yaml["client_encryption_options"];
        let flag = |key| {
            scalar(&options[key]).map(|scalar| ["true", "yes", "on"].contains(&&*scalar.to_lowercase()))
        };
        let enabled = flag("enabled").unwrap_or(false);
        let keystore = scalar(&options["keystore"]);
        // Unless told otherwise, a node without `enabled` takes TLS too if it has its keystore.
        let has_keystore = keystore.as_ref().is_some_and(|path| Path::new(path).exists());
        let optional = flag("optional").unwrap_or(!enabled);
        if !(enabled || (optional && has_keystore)) {
            return Ok(String::new());
        }
        let path = |key: &str| match scalar(&options[key]) {
            Some(path) if Path::new(&path).is_absolute() => Ok(toml::Value::from(path).to_string()),
            _ => Err(format!(
                "client_encryption_options.{key} must be an absolute path for the proxy to share it"
            )),
        };
        let keys =
            format!("keystore = {}\nkeystore_password_env = \"KEYSTORE_PASSWORD\"\n", path("keystore")?);
        let trust_password = "truststore_password_env = \"TRUSTSTORE_PASSWORD\"\n";
        let checks_clients = flag("require_client_auth").unwrap_or(false);
        let mut text = format!(
            "\n# Set the variables below to the passwords in cassandra.yaml.\n[tls]\n{keys}optional = {optional}\n"
        );
        if checks_clients {
            _ = write!(text, "client_truststore = {}\n{trust_password}", path("truststore")?);
        }
        if !optional {
            text += "\n[cassandra.tls]\nverify = \"ca\"\n";
            text += &match scalar(&options["truststore"]) {
                Some(_) => format!("truststore = {}\n{trust_password}", path("truststore")?),
                None => "# Add ca_file or truststore, with what drivers use to check the node.\n".into(),
            };
            if checks_clients {
                text += &keys;
            }
        }
        Ok(text)
    }
}

fn config(listen: SocketAddr, node: SocketAddr) -> String {
    format!(
        "\nlisten = \"{listen}\"\n\n[cassandra]\nnodes = [\"{node}\"]\ntopology = \"colocated\"\n\
         # What follows needs CAP_NET_ADMIN: in a systemd unit, AmbientCapabilities=CAP_NET_ADMIN.\n\
         # Without `transparent`, the node sees the proxy's address for every client.\n\
         transparent = true\n"
    )
}

/// A loopback address of the same family that is not `public`.
fn loopback_beside(public: IpAddr) -> IpAddr {
    match public {
        IpAddr::V4(Ipv4Addr::LOCALHOST) => Ipv4Addr::new(127, 0, 0, 2).into(),
        IpAddr::V6(ip) if !ip.is_loopback() => Ipv6Addr::LOCALHOST.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    }
}

/// A value as Cassandra takes it, with quotes or without.
fn scalar(value: &Yaml) -> Option<String> {
    match value {
        Yaml::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Yaml::Integer(number) => Some(number.to_string()),
        Yaml::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Of a name's addresses, Cassandra takes one of IPv4 if it can.
fn address(yaml: &Yaml, key: &str) -> Result<Option<IpAddr>, String> {
    let Some(host) = scalar(&yaml[key]) else { return Ok(None) };
    let found = (host.trim_matches(['[', ']']), 0).to_socket_addrs();
    let found = found.map_err(|error| format!("cannot look up {key}, {host:?}: {error}"))?;
    Ok(found.map(|address| address.ip()).min_by_key(IpAddr::is_ipv6))
}
