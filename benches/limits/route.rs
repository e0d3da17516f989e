//! Ways to a new mock node, directly or in each topology, and scenarios that compare them.

use std::{cell::LazyCell, net::SocketAddr, rc::Rc, time::Duration};

use testkit::{Client, Login, Node, figures::Scenario, rig::variant::topology};

use crate::{Figure, Proxy, window::SERVERS};

const SERVICE_TIME: Duration = Duration::from_millis(2);

pub struct Route {
    topology: Option<&'static str>,
    proxies: Vec<Proxy>,
    pub node: Node,
}

impl Route {
    /// With no topology, it is direct.
    pub fn start(topology: Option<&'static str>) -> Self {
        let node = Node::start();
        node.set_capacity(SERVERS, SERVICE_TIME);
        Self { topology, proxies: Vec::new(), node }
    }

    /// The connections of one more tenant. Tenants share a proxy, unless it is a sidecar.
    pub fn connect(&mut self, tenant: &str, connections: usize) -> Vec<Client> {
        let address = self.address_for_a_tenant();
        (0..connections).map(|_| Login::user(tenant).connect(address)).collect()
    }

    fn address_for_a_tenant(&mut self) -> SocketAddr {
        if let Some(name) = self.topology.filter(|name| *name == "sidecar" || self.proxies.is_empty()) {
            self.proxies.push(Proxy::start(&self.node, &topology(name)));
        }
        self.proxies.last().map_or(self.node.address(), |proxy| proxy.listen)
    }
}

/// A scenario for each topology. `judge` is given what `measure` found directly, which is run only once, and then
/// what it found in that topology.
pub fn in_each_topology<T: 'static>(
    name: &str,
    measure: impl Fn(Option<&'static str>) -> T + Clone + 'static,
    judge: fn(&T, &T) -> Vec<Figure>,
) -> [Scenario; 3] {
    let directly = measure.clone();
    let direct = Rc::new(LazyCell::new(move || directly(None)));
    ["gateway", "colocated", "sidecar"].map(|topology| -> Scenario {
        let (direct, measure) = (Rc::clone(&direct), measure.clone());
        (format!("{name}/{topology}"), Box::new(move || judge(&direct, &measure(Some(topology)))))
    })
}

pub fn milliseconds(what: &str, time: Duration) -> Figure {
    Figure::note(&format!("{what}, ms"), 1e3 * time.as_secs_f64())
}
