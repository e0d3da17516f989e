//! The little CQL that a mock node understands, and its results.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::BufMut;

use super::{
    Settings,
    tables::{Table, Type},
};
use crate::{
    Request, code, noise,
    notation::Put,
    request::{HEAVY, METADATA_ID, READ_OF_SIZE},
    wire::{HEADER_LEN, opcode},
};

/// An opcode and a message.
pub type Answer = (u8, Vec<u8>);

const VOID: i32 = 1;
const ROWS: i32 = 2;
const SET_KEYSPACE: i32 = 3;
const PREPARED: i32 = 4;
const SCHEMA_CHANGE: i32 = 5;
const UNAUTHORIZED: i32 = 0x2100;

const GLOBAL_TABLE: i32 = 0x01;
const MORE_PAGES: i32 = 0x02;
const NO_METADATA: i32 = 0x04;

#[derive(Clone, Debug, Hash)]
pub struct Statement {
    text: String,
    /// As in Cassandra, it is part of the id of a text that names none.
    keyspace: Option<String>,
    kind: Kind,
}

#[derive(Clone, Debug, Hash)]
enum Kind {
    Use(String),
    /// `SELECT columns FROM system.table [WHERE peer = 'address']`, of `local`, `peers` or `peers_v2`.
    Topology {
        table: String,
        columns: Vec<String>,
        peer: Option<String>,
    },
    /// A read of one table's rows in `system_schema.columns`.
    Columns(String),
    /// Any other read of `system_schema`, which is empty.
    Schema,
    /// Any other SELECT, with the length of its answer if that was chosen.
    Read(Option<usize>),
    Write,
}

impl Statement {
    pub fn parse(text: &str, keyspace: Option<&str>) -> Self {
        let lower = text.to_lowercase().replace(',', " ");
        let kind = match lower.split_whitespace().collect::<Vec<_>>()[..] {
            ["use", keyspace] => Kind::Use(keyspace.into()),
            ["select", ref rest @ ..] => {
                let from = rest.iter().position(|word| *word == "from").unwrap();
                let name = rest[from + 1];
                match name.split_once('.').unwrap_or((keyspace.unwrap_or_default(), name)) {
                    ("system", table @ ("local" | "peers" | "peers_v2")) => Kind::Topology {
                        table: table.into(),
                        columns: rest[..from].iter().map(|&column| column.into()).collect(),
                        peer: match rest[from + 2..] {
                            ["where", "peer", "=", peer] => Some(peer.trim_matches('\'').into()),
                            _ => None,
                        },
                    },
                    ("system_schema", _) => match rest[from + 1..] {
                        ["system_schema.columns", .., "table_name", "=", table] => {
                            Kind::Columns(table.trim_matches('\'').into())
                        }
                        _ => Kind::Schema,
                    },
                    _ => Kind::Read(text.strip_prefix(READ_OF_SIZE).map(|len| len.parse().unwrap())),
                }
            }
            _ => Kind::Write,
        };
        Self { text: text.into(), keyspace: keyspace.filter(|_| !text.contains('.')).map(Into::into), kind }
    }

    pub fn id(&self) -> Vec<u8> {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish().to_be_bytes().repeat(2)
    }

    /// So that a test can hold it up, a read of the columns of the table `slow` is work too.
    pub fn is_work(&self) -> bool {
        match &self.kind {
            Kind::Columns(table) => table == "slow",
            kind => matches!(kind, Kind::Read(_) | Kind::Write),
        }
    }

    pub fn reads_peers(&self) -> bool {
        matches!(&self.kind, Kind::Topology { table, .. } if table != "local")
    }

    pub fn used_keyspace(&self) -> Option<&str> {
        if let Kind::Use(keyspace) = &self.kind { Some(keyspace) } else { None }
    }

    pub fn prepare(&self, version: u8, settings: &Settings) -> Answer {
        let mut body = PREPARED.to_be_bytes().to_vec();
        body.put_short_bytes(&self.id());
        if version >= 5 {
            body.put_short_bytes(&METADATA_ID);
        }
        self.put_markers(&mut body, version);
        match self.table(settings) {
            Ok(Some(table)) => put_metadata(&mut body, &table, false, None),
            Ok(None) => body.put_slice(&[NO_METADATA.to_be_bytes(), [0; 4]].concat()),
            Err(answer) => return answer,
        }
        (opcode::RESULT, body)
    }

    /// Each `name = ?` is a marker. Those whose names start with `k` make up the partition key.
    fn put_markers(&self, body: &mut Vec<u8>, version: u8) {
        let words: Vec<_> = self.text.split_whitespace().collect();
        let names: Vec<_> =
            words.windows(3).filter(|words| words[1..] == ["=", "?"]).map(|words| words[0]).collect();
        body.put_i32(if names.is_empty() { 0 } else { GLOBAL_TABLE });
        body.put_u32(names.len() as u32);
        if version >= 4 {
            let key: Vec<_> = (0..).zip(&names).filter(|(_, name)| name.starts_with('k')).collect();
            body.put_u32(key.len() as u32);
            key.into_iter().for_each(|(at, _)| body.put_u16(at));
        }
        if !names.is_empty() {
            body.put_string("app");
            body.put_string("data");
        }
        for name in names {
            body.put_string(name);
            Type::Blob.ids().iter().for_each(|id| body.put_u16(*id));
        }
    }

    pub fn cost(&self) -> u32 {
        if self.text.contains("app.heavy") { HEAVY } else { 1 }
    }

    pub fn run(&self, request: &Request, settings: &Settings) -> Answer {
        if let Some((_, code)) =
            settings.failing.filter(|(text, _)| self.is_work() && self.text.contains(text))
        {
            return error(code, "The node failed");
        }
        if self.text.starts_with("LIST ROLES") && !(settings.passwords || settings.logs_in_by_certificate) {
            return error(UNAUTHORIZED, "You have to be logged in and not anonymous to perform this request");
        }
        if self.text.starts_with("CREATE TABLE") {
            let mut body = SCHEMA_CHANGE.to_be_bytes().to_vec();
            ["CREATED", "TABLE", "app", "new"].into_iter().for_each(|word| body.put_string(word));
            return (opcode::RESULT, body);
        }
        if let Kind::Use(keyspace) = &self.kind {
            let mut body = SET_KEYSPACE.to_be_bytes().to_vec();
            body.put_string(keyspace);
            return (opcode::RESULT, body);
        }
        match self.table(settings) {
            Ok(Some(mut table)) => {
                if let Kind::Read(Some(len)) = self.kind {
                    table.rows[0][0] = Some(vec![]);
                    table.rows[0][0] = Some(noise(len - HEADER_LEN - page(&table, request).len()));
                }
                (opcode::RESULT, page(&table, request))
            }
            Ok(None) => (opcode::RESULT, VOID.to_be_bytes().into()),
            Err(answer) => answer,
        }
    }

    /// What the statement selects, if it is a SELECT.
    fn table(&self, settings: &Settings) -> Result<Option<Table>, Answer> {
        let one_column = |keyspace, name: &str, rows| {
            Some(Table { keyspace, name: name.into(), columns: vec![("v", Type::Blob)], rows })
        };
        Ok(match &self.kind {
            Kind::Use(_) | Kind::Write => None,
            Kind::Columns(table) => Some(columns_of(table)),
            Kind::Schema => one_column("system_schema", "tables", vec![]),
            Kind::Read(_) => one_column("app", "data", vec![vec![Some(vec![settings.me.number])]]),
            Kind::Topology { table, columns, peer } => {
                let table =
                    Table::system(table, peer.as_deref(), settings).and_then(|all| all.select(columns));
                Some(table.map_err(|text| error(code::INVALID, &text))?)
            }
        })
    }
}

/// Every table has the partition key `k int`, but `pairs` has `(k1 text, k2 bigint)`, and `missing` does not exist.
fn columns_of(table: &str) -> Table {
    let columns: &[_] = match table {
        "missing" => &[],
        "pairs" => &[("k2", "partition_key", 1, "bigint"), ("k1", "partition_key", 0, "text")],
        _ => &[("c", "clustering", 0, "int"), ("k", "partition_key", 0, "int"), ("v", "regular", -1, "blob")],
    };
    let row = |&(name, kind, position, ty): &(&str, &str, i32, &str)| {
        [name.as_bytes(), kind.as_bytes(), &position.to_be_bytes(), ty.as_bytes()]
            .map(|cell| Some(cell.into()))
            .into()
    };
    Table {
        keyspace: "system_schema",
        name: "columns".into(),
        columns: vec![
            ("column_name", Type::Text),
            ("kind", Type::Text),
            ("position", Type::Int),
            ("type", Type::Text),
        ],
        rows: columns.iter().map(row).collect(),
    }
}

/// The paging state is one byte, the index of the next row.
fn page(table: &Table, request: &Request) -> Vec<u8> {
    let start = request.paging_state.as_ref().map_or(0, |state| usize::from(state[0]));
    let end = request.page_size.map_or(usize::MAX, |size| start + size).min(table.rows.len());
    let mut body = ROWS.to_be_bytes().to_vec();
    put_metadata(&mut body, table, request.skip_metadata, (end < table.rows.len()).then_some(end as u8));
    body.put_u32((end - start) as u32);
    for cell in table.rows[start..end].iter().flatten() {
        match cell {
            Some(bytes) => body.put_long_bytes(bytes),
            None => body.put_i32(-1),
        }
    }
    body
}

fn put_metadata(body: &mut Vec<u8>, table: &Table, skip: bool, next_row: Option<u8>) {
    // As in Cassandra, the flag for one table stays set when no names follow.
    body.put_i32(GLOBAL_TABLE | if skip { NO_METADATA } else { 0 } | next_row.map_or(0, |_| MORE_PAGES));
    body.put_u32(table.columns.len() as u32);
    if let Some(row) = next_row {
        body.put_long_bytes(&[row]);
    }
    if !skip {
        body.put_string(table.keyspace);
        body.put_string(&table.name);
        for (name, kind) in &table.columns {
            body.put_string(name);
            kind.ids().iter().for_each(|id| body.put_u16(*id));
        }
    }
}

pub fn error(code: i32, text: &str) -> Answer {
    let mut body = code.to_be_bytes().to_vec();
    body.put_string(text);
    (opcode::ERROR, body)
}

pub fn unprepared(id: &[u8]) -> Answer {
    let (opcode, mut body) = error(code::UNPREPARED, "Prepared query not found");
    body.put_short_bytes(id);
    (opcode, body)
}
