//! Listeners, nodes and networks. No name is looked up here: `check` works without a network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net};

use crate::topology::settings::Contact;

pub const CQL_PORT: u16 = 9042;

/// Splits `host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address.
fn split_port(text: &str) -> Result<(&str, Option<u16>), String> {
    let text = text.trim();
    if text.contains("://") {
        return Err(format!("{text:?} is a URL; write only the host and port"));
    }
    if text.contains([',', ';', ' ']) {
        return Err(format!("{text:?} is not one address; give each address on its own"));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
        _ => (text, None),
    };
    let port = port.map(str::parse).transpose();
    let port = port.map_err(|_| format!("the port in {text:?} is not valid; write a number up to 65535"))?;
    Ok((host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host), port))
}

/// The address that a host stands for without a look-up.
pub(super) fn literal(host: &str) -> Option<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

pub fn listener(text: &str, usual_port: u16) -> Result<SocketAddr, String> {
    let (host, port) = match text.trim().parse() {
        Ok(port) => ("", Some(port)),
        Err(_) => split_port(text)?,
    };
    match (literal(host), port) {
        (Some(ip), Some(port)) => Ok(SocketAddr::new(ip, port)),
        (Some(ip), None) => {
            Err(format!("{text:?} has no port; write \"{}\"", SocketAddr::new(ip, usual_port)))
        }
        (None, port) => Err(format!(
            "{text:?} has no IP address; write \"127.0.0.1:{0}\" for this machine only, or \"0.0.0.0:{0}\" for every interface",
            port.unwrap_or(usual_port)
        )),
    }
}

/// Whether a connection to `target` is sure to arrive at `listener`.
pub(super) fn accepts(listener: SocketAddr, target: SocketAddr) -> bool {
    let covers_loopback = listener.ip().is_unspecified()
        && target.ip().is_loopback()
        && (listener.is_ipv6() || target.is_ipv4());
    listener.port() != 0
        && listener.port() == target.port()
        && (listener.ip() == target.ip() || covers_loopback)
}

/// `scheme://host:port`, with the port filled in.
pub(super) fn url(text: &str, schemes: &[&str], usual_port: u16) -> Result<String, String> {
    let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    if rest.contains('@') {
        return Err("the address holds a user or password; give those with their own keys".into());
    }
    if !schemes.contains(&scheme.as_str()) {
        return Err(format!("{text:?} must start with {}://", schemes.join(":// or ")));
    }
    Ok(format!("{scheme}://{}", server(rest.trim_end_matches('/'), usual_port)?))
}

pub(super) fn node(text: &str) -> Result<Contact, String> {
    server(text, CQL_PORT)
}

pub fn server(text: &str, usual_port: u16) -> Result<Contact, String> {
    let (host, port) = split_port(text)?;
    let port = port.unwrap_or(usual_port);
    if port == 0 {
        return Err(format!(
            "port 0 in {text:?} cannot be dialled; write the server's port, usually {usual_port}"
        ));
    }
    let host = match host.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() => {
            return Err(format!("{text:?} is a wildcard; write the node's own address"));
        }
        Ok(ip) => ip.to_canonical().to_string(),
        Err(_) if is_host_name(host) => host.to_ascii_lowercase(),
        Err(_) => {
            return Err(format!(
                "{text:?} is not a host name or IP address; write it like \"db1:9042\", \"10.0.0.1:9042\" or \"[fd00::1]:9042\""
            ));
        }
    };
    Ok(Contact { host, port })
}

/// Digits and dots alone are a mistyped address, which a resolver might take for some other one.
fn is_host_name(host: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    host.strip_suffix('.').unwrap_or(host).split('.').all(is_label) && host.contains(char::is_alphabetic)
}

pub(super) fn advertised(text: &str) -> Result<IpAddr, String> {
    match split_port(text).map(|(host, port)| (literal(host), port))? {
        (Some(ip), _) if ip.is_unspecified() => Err(format!(
            "drivers cannot dial the wildcard {ip}; write an address that they can reach, or remove the key"
        )),
        (Some(ip), None) => Ok(ip),
        (Some(ip), Some(port)) => {
            Err(format!("{text:?} has a port; write \"{ip}\", and advertise_port = {port}"))
        }
        (None, _) => Err(format!(
            "{text:?} is not an IP address, and drivers cannot be told a name; write one such as \"10.0.0.5\""
        )),
    }
}

/// A network in CIDR form, or one address.
pub(super) fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    if let Some(ip) = literal(text) {
        return Ok(ip.into());
    }
    match text.parse::<IpNet>() {
        Ok(net) if net == net.trunc() => Ok(net),
        Ok(net) => Err(format!(
            "{text:?} could be one address or its network; write \"{}\" or \"{}\"",
            net.addr(),
            net.trunc()
        )),
        Err(_) => Err(format!(
            "{text:?} is not an IP address or network; write it like \"10.1.2.3\" or \"10.1.0.0/16\""
        )),
    }
}

pub(super) fn loopback_range(text: &str) -> Result<Ipv4Net, String> {
    match text.trim().parse::<Ipv4Net>().map(|net| net.trunc()) {
        Ok(net) if !net.addr().is_loopback() || net.prefix_len() < 8 => Err(format!(
            "{text:?} is not inside 127.0.0.0/8; write a loopback range such as \"127.77.0.0/16\""
        )),
        Ok(net) if net.prefix_len() > 24 => {
            Err(format!("{text:?} is too small for a ring; write a /24 or a larger range"))
        }
        Ok(net) => Ok(net),
        Err(_) => Err(format!("{text:?} is not an IPv4 range; write one such as \"127.77.0.0/16\"")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_read_with_or_without_a_port() {
        for (text, expected) in [
            ("db1", "db1:9042"),
            (" DB1.example.com.:19042 ", "db1.example.com.:19042"),
            ("cassandra_1", "cassandra_1:9042"),
            ("10.0.0.1", "10.0.0.1:9042"),
            ("::1", "[::1]:9042"),
            ("[fd00::1]", "[fd00::1]:9042"),
            ("[FD00:0::1]:9142", "[fd00::1]:9142"),
        ] {
            assert_eq!(node(text).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn mistyped_nodes_are_refused() {
        for text in [
            "",
            "9042",
            ":9042",
            "10.0.1",
            "10.0.0.256",
            "a:b",
            "a:0",
            "a:70000",
            "a,b",
            "cql://a",
            "0.0.0.0",
            "a..b",
            "[::1",
        ] {
            assert!(node(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_listener_is_an_address_and_a_port() {
        assert_eq!(listener("localhost:9043", 1).unwrap().to_string(), "127.0.0.1:9043");
        assert_eq!(listener("[::]:0", 1).unwrap().to_string(), "[::]:0");
        for text in ["9050", ":9050", "myhost:9050"] {
            assert!(listener(text, 1).unwrap_err().contains(r#"write "127.0.0.1:9050""#), "{text}");
        }
        assert!(listener("::1", 9043).unwrap_err().contains(r#"write "[::1]:9043""#));
    }

    #[test]
    fn a_network_with_host_bits_is_ambiguous() {
        assert_eq!(network("10.1.2.3").unwrap().to_string(), "10.1.2.3/32");
        assert!(network("10.1.2.3/16").unwrap_err().contains(r#""10.1.2.3" or "10.1.0.0/16""#));
    }
}
