//! The PROXY protocol, from the load balancers that the operator names.

use std::{net::IpAddr, sync::Arc};

use tempfile::TempDir;

use crate::{
    discovery::*,
    support::{wire::opcode, *},
};

const TEXT: &[u8] = b"PROXY TCP4 10.0.0.7 10.0.0.1 12345 9042\r\n";
/// The same from 10.0.0.8, with an extension.
const BINARY: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x11\x0a\0\0\x08\x0a\0\0\x01\x30\x39\x23\x52\x04\0\x02\0\0";
const HEALTH_CHECK: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

fn config(balancer: IpAddr) -> String {
    format!("identify_by = 'address'\nproxy_protocol_from = ['{balancer}']\ncassandra.topology = 'gateway'\n")
}

fn open_node() -> Node {
    let node = Node::start();
    node.configure(|node| node.passwords = false);
    node
}

fn dial(proxy: &Proxy, from: IpAddr, header: &[u8]) -> Client {
    let mut client = Login::user("app").source(from).dial(proxy.listen).unwrap();
    client.write(header);
    client
}

#[test]
fn the_header_names_the_client_and_the_address_that_it_dialled() {
    let (node, balancer) = (open_node(), fresh_ip());
    let proxy = Proxy::start(&node, &config(balancer));
    let own = balancer.to_string();
    for (header, tenant, shown) in
        [(TEXT, "10.0.0.7", "10.0.0.1"), (BINARY, "10.0.0.8", "10.0.0.1"), (HEALTH_CHECK, &own, "127.0.0.1")]
    {
        let mut client = dial(&proxy, balancer, header);
        client.startup().unwrap().expect(opcode::READY);
        client.read();
        proxy.await_decisions(tenant, "admitted", "none", 1);
        assert_eq!(client.select("SELECT * FROM system.local").ips("rpc_address")[0].to_string(), shown);
    }
}

#[test]
fn a_named_address_must_send_the_header_and_no_other_may() {
    let (node, balancer) = (open_node(), fresh_ip());
    let proxy = Proxy::start(&node, &config(balancer));
    assert_eq!(dial(&proxy, balancer, b"").startup(), None);
    proxy.await_log(&[("reason", "proxy_protocol")]);
    for header in [TEXT, BINARY] {
        dial(&proxy, fresh_ip(), header).receiver.next().unwrap().error(code::PROTOCOL);
    }
    assert_eq!(node_behind(proxy.listen), Some(0));
}

#[test]
fn tls_starts_after_the_header() {
    let (node, authority, folder) = (open_node(), Authority::new("ca"), Arc::new(TempDir::new().unwrap()));
    authority.write(folder.path(), "proxy", &["proxy", "proxy"]);
    let config = config([127, 0, 0, 1].into()) + "[tls]\ncert_file = 'proxy.pem'\nkey_file = 'proxy.key'";
    let proxy = Proxy::in_folder(folder, &[node.address()], &config, &[]);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let mut socket = tokio::net::TcpStream::connect(proxy.listen).await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut socket, BINARY).await.unwrap();
        authority.connector(None).connect("proxy".try_into().unwrap(), socket).await.unwrap();
    });
}
