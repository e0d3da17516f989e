//! Eight proxies before one mock node, and their store.

use std::sync::Arc;

use tempfile::TempDir;
use testkit::{Node, Server, valkey_cluster};

use crate::Proxy;

pub const PROXIES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// Straight to three shards. Every other proxy logs in as `half`.
    Cluster,
    /// Through two quota servers, each for every other proxy.
    Servers,
}

pub struct Rig {
    pub proxies: Vec<Proxy>,
    pub servers: Vec<Proxy>,
    /// Three primaries and their replicas.
    pub cluster: Vec<Server>,
    _node: Node,
}

impl Rig {
    pub fn start(route: Route, policy: &str) -> Self {
        let (node, cluster) = (Node::start(), valkey_cluster(1));
        let rig_folder = || Arc::new(TempDir::new().unwrap());
        let direct =
            format!("store = {:?}", cluster.iter().map(|server| server.url("redis")).collect::<Vec<_>>());
        let servers = (0..if route == Route::Servers { 2 } else { 0 })
            .map(|_| Proxy::quota_server(rig_folder(), &format!("[fleet]\n{direct}")));
        let servers: Vec<_> = servers.collect();
        Self::admit_half(&cluster);
        let start = |at: usize| {
            let store = match servers.get(at % 2) {
                Some(server) => format!("store = 'grpc://{}'", server.listen),
                None if at.is_multiple_of(2) => {
                    format!("{direct}\nuser = 'half'\npassword_file = 'password'")
                }
                None => direct.clone(),
            };
            let (folder, config) =
                (rig_folder(), format!("{policy}\n[fleet]\nexpected_proxies = {PROXIES}\n{store}"));
            std::fs::write(folder.path().join("password"), "half").unwrap();
            Proxy::in_folder(folder, &[node.address()], &config, &[])
        };
        Self { proxies: (0..PROXIES).map(start).collect(), servers, cluster, _node: node }
    }

    pub fn admit_half(cluster: &[Server]) {
        cluster.iter().for_each(|server| drop(server.ask("acl setuser half on >half ~* +@all")));
    }
}
