//! Replaces the nodes' addresses in rows and events with the proxy's.

use std::net::{IpAddr, SocketAddr};

use super::{NodeKey, Ring, learn::Sighting, settings::Mode};
use crate::{
    moment::Moment,
    protocol::{
        Malformed,
        reader::{Reader, ip_address, ip_cell},
        response::{NodeEvent, kind},
        rows::{Cell, ColumnSpec, Rows, type_id},
    },
    statement::system::{RingColumn, RingTable},
};

/// The one node that a gateway shows. Drivers know a node by its id, so it is the same whichever real node
/// answers, and in every gateway behind one load balancer.
const GATEWAY_HOST_ID: [u8; 16] = 0x63716c2d_7468_4272_af74_746c652d6777_u128.to_be_bytes();

/// Longer names are not kept.
const MAX_DATACENTER: usize = 256;

/// The two ends of the connection on which an answer travels.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub node: NodeKey,
    /// The proxy's address that the client dialled.
    pub dialled: IpAddr,
    pub is_gocql: bool,
}

impl Link {
    /// The driver is known only after the login.
    pub fn new(node: NodeKey, dialled: IpAddr) -> Self {
        Self { node, dialled, is_gocql: false }
    }
}

/// What was asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Asked<'a> {
    /// See [`crate::statement::system::Selection`].
    pub selection: &'a [Option<RingColumn>],
    /// Whether the client asked to skip the metadata, which the node was asked to send all the same.
    pub skip_metadata: bool,
}

fn role(spec: &ColumnSpec<'_>, selected: Option<&Option<RingColumn>>) -> Option<RingColumn> {
    let column =
        selected.copied().flatten().or_else(|| RingColumn::find(|name| name.as_bytes() == spec.name))?;
    let wanted = match column {
        RingColumn::Address | RingColumn::Internode => type_id::INET,
        RingColumn::Port => type_id::INT,
        RingColumn::HostId => type_id::UUID,
        RingColumn::Datacenter => type_id::TEXT,
    };
    (spec.type_id == wanted).then_some(column)
}

fn sighting(columns: &[Option<RingColumn>], row: &[Cell<'_>]) -> Sighting {
    let cell = |wanted| {
        columns.iter().zip(row).find_map(|(column, cell)| cell.as_deref().filter(|_| *column == Some(wanted)))
    };
    let address = |column| cell(column).and_then(ip_address).filter(|ip| !ip.is_unspecified());
    let selected_address = columns.contains(&Some(RingColumn::Address));
    Sighting {
        address: address(RingColumn::Address).or(address(RingColumn::Internode).filter(|_| selected_address)),
        port: cell(RingColumn::Port).and_then(|cell| Reader::new(cell).count().ok()?.try_into().ok()),
        host_id: cell(RingColumn::HostId).and_then(|cell| cell.try_into().ok()),
        datacenter: cell(RingColumn::Datacenter)
            .filter(|cell| cell.len() <= MAX_DATACENTER)
            .map(|cell| String::from_utf8_lossy(cell).into_owned()),
    }
}

impl Ring {
    /// The body of a RESULT as the client should see it, or `None` if it is to pass as it is. `message` is
    /// a reader into `body`.
    pub fn rewrite_result(
        &mut self,
        body: &[u8],
        mut message: Reader<'_>,
        asked: Asked<'_>,
        link: Link,
        now: Moment,
    ) -> Result<Option<Vec<u8>>, Malformed> {
        if message.bits()? != kind::ROWS {
            return Ok(None);
        }
        let Some(mut rows) = Rows::parse(message)? else { return Ok(None) };
        let Some(table) = RingTable::find(|name| rows.keyspace == b"system" && rows.table == name.as_bytes())
        else {
            return Ok(None);
        };
        let columns: Vec<_> =
            rows.columns.iter().enumerate().map(|(at, spec)| role(spec, asked.selection.get(at))).collect();
        if asked.skip_metadata {
            rows.skip_metadata();
        }
        if table == RingTable::Peers {
            self.last_listed = now;
            if self.mode() == Mode::Gateway {
                rows.make_last_page();
            }
        }
        let mut out = message.since(Reader::new(body)).to_vec();
        rows.write(&mut out, |row| self.rewrite_row(table, &columns, row, link, now))?;
        Ok(Some(out))
    }

    /// False for a row that the client must not see.
    fn rewrite_row(
        &mut self,
        table: RingTable,
        columns: &[Option<RingColumn>],
        row: &mut [Cell<'_>],
        link: Link,
        now: Moment,
    ) -> bool {
        let seen = sighting(columns, row);
        let real = seen.address;
        let node = match table {
            RingTable::Local => {
                self.learn_local(link.node, seen, now);
                Some(link.node)
            }
            RingTable::Peers => self.learn_peer(link.node, &seen, now),
        };
        let address = match (self.mode(), table) {
            (Mode::Sidecar, _) => match node.and_then(|node| self.local_address(node)) {
                None if real.is_some() => return false,
                address => address,
            },
            // A node behind its proxy may name the loopback address at which only the proxy reaches it.
            (Mode::Colocated, RingTable::Local) => {
                real.filter(|real| link.dialled.is_loopback() || !real.is_loopback()).or(Some(link.dialled))
            }
            (Mode::Colocated, RingTable::Peers) => real,
            (Mode::Gateway, RingTable::Local) => self.settings.advertise_address.or(Some(link.dialled)),
            (Mode::Gateway, RingTable::Peers) => return false,
        };
        // gocql finds the node that an event names, or that it failed to dial, by its internode address. The Java
        // drivers need the real one, since they send it back in queries.
        let hides_internode = link.is_gocql && self.mode() != Mode::Colocated;
        for (column, cell) in columns.iter().zip(row) {
            let value = match (column, address) {
                (Some(RingColumn::Internode), Some(address)) if hides_internode => ip_cell(address),
                (Some(RingColumn::Address), Some(address)) => ip_cell(address),
                (Some(RingColumn::Port), _) => u32::from(self.port()).to_be_bytes().into(),
                (Some(RingColumn::HostId), _) if self.mode() == Mode::Gateway => GATEWAY_HOST_ID.into(),
                _ => continue,
            };
            *cell = Some(value.into());
        }
        true
    }

    /// The body of the event as the client should see it, or `None` if it must not.
    pub fn rewrite_event(&mut self, event: &NodeEvent<'_>, link: Link, now: Moment) -> Option<Vec<u8>> {
        let node = self.learn_event(link.node, event.change, event.address, now);
        let address = match self.mode() {
            Mode::Sidecar => self.local_address(node?)?,
            Mode::Colocated => event.address.ip(),
            Mode::Gateway => return None,
        };
        Some(event.body_with(SocketAddr::new(address, self.port())))
    }
}
