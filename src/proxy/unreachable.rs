//! Says why a node cannot be reached, and what to look at.

use std::io::{self, ErrorKind};

pub(crate) fn explain(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::ConnectionRefused => {
            "nothing listens there; check that Cassandra runs, and its rpc_address and native_transport_port"
                .into()
        }
        ErrorKind::TimedOut => {
            "no answer within timeouts.connect; check the address, and any firewall on the way".into()
        }
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            "no route leads there; check the address, and that its machine is up".into()
        }
        // What fails in TLS comes with its own advice.
        ErrorKind::Other => error.to_string(),
        _ => format!("{error}; check the name or address in cassandra.nodes"),
    }
}
