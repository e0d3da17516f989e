//! `system.local`, `system.peers` and `system.peers_v2`, with their columns in Cassandra's order.

use std::net::IpAddr;

use bytes::BufMut;

use super::{Member, Product, Settings};
use crate::notation::{Put, ip_octets};

#[derive(Clone, Copy)]
pub enum Type {
    Blob,
    Inet,
    Int,
    Text,
    TextSet,
    Uuid,
}

impl Type {
    pub fn ids(self) -> &'static [u16] {
        match self {
            Self::Blob => &[0x03],
            Self::Inet => &[0x10],
            Self::Int => &[0x09],
            Self::Text => &[0x0D],
            Self::TextSet => &[0x22, 0x0D],
            Self::Uuid => &[0x0C],
        }
    }
}

pub struct Table {
    pub keyspace: &'static str,
    pub name: String,
    pub columns: Vec<(&'static str, Type)>,
    pub rows: Vec<Vec<Option<Vec<u8>>>>,
}

const LOCAL: &str = "key broadcast_address broadcast_port cluster_name data_center host_id listen_address \
                     listen_port partitioner rack release_version rpc_address rpc_port schema_version tokens";
const PEERS: &str =
    "peer data_center host_id preferred_ip rack release_version rpc_address schema_version tokens";
const PEERS_V2: &str = "peer peer_port data_center host_id native_address native_port preferred_ip \
                        preferred_port rack release_version schema_version tokens";

impl Table {
    /// `peer` keeps only the row with that internode address.
    pub fn system(name: &str, peer: Option<&str>, settings: &Settings) -> Result<Self, String> {
        let has_ports = settings.product == Product::Cassandra5;
        let (names, members) = match name {
            "local" => (LOCAL, std::slice::from_ref(&settings.me)),
            "peers" => (PEERS, &settings.peers[..]),
            "peers_v2" if has_ports => (PEERS_V2, &settings.peers[..]),
            _ => return Err(format!("unconfigured table {name}")),
        };
        let names: Vec<_> = names.split(' ').filter(|name| has_ports || !name.ends_with("_port")).collect();
        let members =
            members.iter().filter(|member| peer.is_none_or(|ip| ip == member.internode.to_string()));
        Ok(Self {
            keyspace: "system",
            name: name.into(),
            columns: names.iter().map(|&name| (name, cell(name, &settings.me).0)).collect(),
            rows: members.map(|member| names.iter().map(|name| cell(name, member).1).collect()).collect(),
        })
    }

    pub fn select(self, names: &[String]) -> Result<Self, String> {
        if names == ["*"] {
            return Ok(self);
        }
        let index = |name: &String| {
            let found = self.columns.iter().position(|(column, _)| column == name);
            found.ok_or_else(|| format!("Undefined column name {name}"))
        };
        let indexes: Vec<_> = names.iter().map(index).collect::<Result<_, _>>()?;
        let columns = indexes.iter().map(|&i| self.columns[i]).collect();
        let rows = self.rows.iter().map(|row| indexes.iter().map(|&i| row[i].clone()).collect()).collect();
        Ok(Self { columns, rows, ..self })
    }
}

fn cell(column: &str, member: &Member) -> (Type, Option<Vec<u8>>) {
    let text = |text: &str| (Type::Text, Some(text.into()));
    let inet = |ip: IpAddr| (Type::Inet, Some(ip_octets(ip)));
    let port = |port: u16| (Type::Int, Some(i32::from(port).to_be_bytes().into()));
    match column {
        "key" => text("local"),
        "cluster_name" => text("mock"),
        "data_center" => text(&member.datacenter),
        "partitioner" => text("org.apache.cassandra.dht.Murmur3Partitioner"),
        "rack" => text("rack1"),
        "release_version" => text("5.0.2"),
        "peer" | "broadcast_address" | "listen_address" => inet(member.internode),
        "peer_port" | "broadcast_port" | "listen_port" => port(7000),
        "rpc_address" | "native_address" => inet(member.advertised.ip()),
        "rpc_port" | "native_port" => port(member.advertised.port()),
        "preferred_ip" => (Type::Inet, None),
        "preferred_port" => (Type::Int, None),
        "host_id" => (Type::Uuid, Some(vec![member.number; 16])),
        "schema_version" => (Type::Uuid, Some(vec![member.schema; 16])),
        "tokens" => {
            let mut set = Vec::new();
            set.put_i32(1);
            set.put_long_bytes((i64::from(member.number) << 56).to_string().as_bytes());
            (Type::TextSet, Some(set))
        }
        other => unreachable!("no table has the column {other}"),
    }
}
