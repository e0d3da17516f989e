//! The ways in which drivers ask about the ring, for the tests of each topology.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::support::*;

pub const GOCQL: &str = "github.com/apache/cassandra-gocql-driver";

/// Client addresses by node number.
pub type Addresses = BTreeMap<u8, SocketAddr>;

fn addresses(rows: &Rows, ip: &str, port: &str) -> Addresses {
    rows.column("host_id").iter().map(|id| id[0]).zip(rows.addresses(ip, port)).collect()
}

/// What `system.local` and `system.peers_v2` say.
#[track_caller]
pub fn discover(client: &mut Client) -> Addresses {
    let mut ring = addresses(&client.select("SELECT * FROM system.local"), "rpc_address", "rpc_port");
    ring.extend(addresses(&client.select("SELECT * FROM system.peers_v2"), "native_address", "native_port"));
    ring
}

/// The number of the node that serves a new connection, if any does.
#[track_caller]
pub fn node_behind(address: SocketAddr) -> Option<u8> {
    Login::user("app").try_connect(address).map(|mut client| client.read())
}

#[derive(Clone, Copy, Debug)]
struct Manner {
    prepared: bool,
    skip_metadata: bool,
    page_size: Option<usize>,
    traced: bool,
}

impl Manner {
    fn all() -> impl Iterator<Item = Self> {
        (0..16).map(|bits| Self {
            prepared: bits & 1 != 0,
            skip_metadata: bits & 2 != 0,
            page_size: (bits & 4 != 0).then_some(1),
            traced: bits & 8 != 0,
        })
    }

    /// The rows of all pages together.
    fn select(self, client: &mut Client, text: &str) -> Rows {
        let Self { prepared, skip_metadata, page_size, traced } = self;
        let plain = if prepared { Request::execute(&client.prepare(text)) } else { Request::query(text) };
        let mut request = Request { skip_metadata, page_size, traced, ..plain };
        let mut cells = Vec::new();
        loop {
            let reply = client.ask(&request);
            assert_eq!(reply.trace_id.is_some(), traced);
            let page = reply.rows();
            cells.extend(page.cells);
            request.paging_state = page.paging_state;
            if request.paging_state.is_none() {
                return Rows { cells, columns: page.columns, paging_state: None };
            }
        }
    }
}

/// Asks node 0 about the ring in every way, directly and through the proxy. `expect` is given each statement
/// and turns its direct rows into those that the proxy must give.
pub fn compare_with_direct(ring: &Ring, proxy: &Proxy, expect: impl Fn(&str, &mut Rows)) {
    ring[0].configure(|node| node.warning = Some("a prefix before the rows".into()));
    let one_peer = format!("SELECT * FROM system.peers_v2 WHERE peer = '{}'", ring[2].member().internode);
    let statements = [
        "SELECT * FROM system.local WHERE key='local'",
        "SELECT * FROM system.peers",
        "SELECT * FROM system.peers_v2",
        "SELECT rpc_port, tokens, rpc_address FROM system.local",
        "SELECT tokens, rpc_address, host_id FROM system.peers",
        "select native_port, preferred_ip, native_address from SYSTEM.PEERS_V2",
        "SELECT rpc_address FROM peers",
        "SELECT * FROM local",
        &one_peer,
    ];
    for dialect in Dialect::ALL {
        let login = Login::user(&format!("{dialect:?}")).dialect(dialect);
        let mut clients = [ring[0].address(), proxy.listen].map(|address| login.connect(address));
        for client in &mut clients {
            client.ask(&Request::query("USE system")).expect_result();
        }
        for text in statements {
            // Without names from PREPARE or in the answer, no driver could read the columns of `*`.
            let readable = |manner: &Manner| manner.prepared || !manner.skip_metadata || !text.contains('*');
            for manner in Manner::all().filter(readable) {
                let [mut direct, proxied] = clients.each_mut().map(|client| manner.select(client, text));
                assert!(!direct.cells.is_empty());
                expect(text, &mut direct);
                assert_eq!(proxied, direct, "{text}, {manner:?}, {dialect:?}");
            }
        }
    }
}

/// Changes each cell that holds the IP address or the port of `real` to that of `shown`.
pub fn replace_address(rows: &mut Rows, real: SocketAddr, shown: SocketAddr) {
    let cells =
        |address: SocketAddr| [ip_octets(address.ip()), i32::from(address.port()).to_be_bytes().into()];
    for (from, to) in cells(real).into_iter().zip(cells(shown)) {
        rows.cells.iter_mut().flatten().filter(|cell| **cell == from).for_each(|cell| cell.clone_from(&to));
    }
}
