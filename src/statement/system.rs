//! The tables from which drivers learn the ring, and their columns.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingTable {
    Local,
    /// `peers` or `peers_v2`.
    Peers,
}

impl RingTable {
    /// The table of the `system` keyspace whose name `is_named` accepts.
    pub fn find(is_named: impl Fn(&str) -> bool) -> Option<Self> {
        let tables = [("local", Self::Local), ("peers", Self::Peers), ("peers_v2", Self::Peers)];
        tables.into_iter().find_map(|(name, table)| is_named(name).then_some(table))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingColumn {
    /// The address that clients dial.
    Address,
    /// The port that clients dial.
    Port,
    /// The address between nodes, which drivers dial when [`Self::Address`] is null or a wildcard.
    Internode,
    HostId,
    Datacenter,
}

impl RingColumn {
    /// The column whose name `is_named` accepts.
    pub fn find(is_named: impl Fn(&str) -> bool) -> Option<Self> {
        let columns = [
            ("rpc_address", Self::Address),
            ("native_address", Self::Address),
            ("native_transport_address", Self::Address),
            ("rpc_port", Self::Port),
            ("native_port", Self::Port),
            ("native_transport_port", Self::Port),
            ("peer", Self::Internode),
            ("broadcast_address", Self::Internode),
            ("host_id", Self::HostId),
            ("data_center", Self::Datacenter),
        ];
        columns.into_iter().find_map(|(name, column)| is_named(name).then_some(column))
    }
}

/// The column behind each of a SELECT's selectors, whatever alias it has. Empty for `*`.
pub type Selection = std::sync::Arc<[Option<RingColumn>]>;
