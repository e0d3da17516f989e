//! What a client receives. Rows, Prepared and SUPPORTED are read by cassandra-protocol, as a second opinion.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
};

use bytes::Buf;
use cassandra_protocol::frame::{Opcode, Version, message_response::ResponseBody};

use super::{
    notation::{Get, ip_from},
    wire::{Envelope, HEADER_LEN, RESPONSE, flag, opcode},
};

/// Error codes.
pub mod code {
    pub const SERVER: i32 = 0x0000;
    pub const PROTOCOL: i32 = 0x000A;
    pub const BAD_CREDENTIALS: i32 = 0x0100;
    pub const UNAVAILABLE: i32 = 0x1000;
    pub const OVERLOADED: i32 = 0x1001;
    pub const IS_BOOTSTRAPPING: i32 = 0x1002;
    pub const READ_TIMEOUT: i32 = 0x1200;
    pub const INVALID: i32 = 0x2200;
    pub const UNPREPARED: i32 = 0x2500;
}

#[derive(Clone, PartialEq, Eq)]
pub struct Reply {
    /// Without the response bit.
    pub version: u8,
    pub stream: i16,
    pub opcode: u8,
    /// Of the whole envelope, not compressed.
    pub len: usize,
    pub trace_id: Option<Vec<u8>>,
    pub warnings: Vec<String>,
    pub custom_payload: Vec<(String, Vec<u8>)>,
    pub message: Vec<u8>,
}

impl From<Envelope> for Reply {
    fn from(Envelope { version, flags, stream, opcode, body }: Envelope) -> Self {
        assert_ne!(version & RESPONSE, 0, "a reply is not marked as a response");
        let len = HEADER_LEN + body.len();
        let body = &mut body.as_slice();
        let trace_id = (flags & flag::TRACING != 0).then(|| body.get_vec(16));
        let warnings = if flags & flag::WARNING != 0 { body.get_list(Get::get_string) } else { vec![] };
        let custom_payload = if flags & flag::CUSTOM_PAYLOAD != 0 { body.get_bytes_map() } else { vec![] };
        let (version, message) = (version & !RESPONSE, body.to_vec());
        Self { version, stream, opcode, len, trace_id, warnings, custom_payload, message }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, stream, opcode, len, .. } = self;
        let start = self.message[..self.message.len().min(200)].escape_ascii();
        write!(f, "v{version} opcode {opcode:#04x} on stream {stream}, {len} bytes: {start}")
    }
}

impl Reply {
    pub fn is_result(&self) -> bool {
        self.opcode == opcode::RESULT
    }

    #[track_caller]
    pub fn expect(&self, opcode: u8) -> &Self {
        assert_eq!(self.opcode, opcode, "unexpected {self:?}");
        self
    }

    #[track_caller]
    pub fn expect_result(&self) -> &Self {
        self.expect(opcode::RESULT)
    }

    /// What went wrong, for a reply that is not the one expected.
    pub fn problem(&self) -> String {
        if self.opcode != opcode::ERROR {
            return format!("a message with opcode {:#04x}", self.opcode);
        }
        let mut body = self.message.as_slice();
        format!("error {:#06x}: {}", body.get_i32(), body.get_string())
    }

    /// The text of an error that must have this code.
    #[track_caller]
    pub fn error(&self, code: i32) -> String {
        let mut body = self.expect(opcode::ERROR).message.as_slice();
        assert_eq!(body.get_i32(), code, "unexpected {self:?}");
        body.get_string()
    }

    /// The text of an Overloaded error, with each number of milliseconds replaced by `N`.
    #[track_caller]
    pub fn overloaded(&self) -> String {
        let mask = |clause: &str| match clause.strip_suffix(" ms").and_then(|rest| rest.rsplit_once(' ')) {
            Some((words, number)) if number.parse::<u64>().is_ok() => format!("{words} N ms"),
            _ => clause.to_owned(),
        };
        self.error(code::OVERLOADED).split("; ").map(mask).collect::<Vec<_>>().join("; ")
    }

    /// The number that follows `words` in the text of an Overloaded error.
    #[track_caller]
    pub fn millis_after(&self, words: &str) -> u64 {
        let text = self.error(code::OVERLOADED);
        let (_, rest) = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in {text:?}"));
        rest.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The id that an Unprepared error names.
    #[track_caller]
    pub fn unprepared_id(&self) -> Vec<u8> {
        let text = self.error(code::UNPREPARED);
        (&self.message[4 + 2 + text.len()..]).get_short_bytes()
    }

    #[track_caller]
    pub fn supported(&self) -> BTreeMap<String, Vec<String>> {
        match self.expect(opcode::SUPPORTED).parse() {
            ResponseBody::Supported(supported) => supported.data.into_iter().collect(),
            other => panic!("unexpected {other:?}"),
        }
    }

    #[track_caller]
    pub fn prepared_id(&self) -> Vec<u8> {
        self.expect_result().parse().into_prepared().expect("a Prepared result").id.into_bytes().unwrap()
    }

    #[track_caller]
    pub fn rows(&self) -> Rows {
        let body = self.expect_result().parse();
        let rows = body.as_cols().expect("a Rows result").clone();
        Rows {
            columns: rows.metadata.col_specs.into_iter().map(|column| column.name).collect(),
            paging_state: rows.metadata.paging_state.and_then(|state| state.into_bytes()),
            cells: (rows.rows_content.into_iter())
                .map(|row| row.into_iter().map(|cell| cell.into_bytes().unwrap_or_default()).collect())
                .collect(),
        }
    }

    /// The change and the node that a topology or status event names.
    #[track_caller]
    pub fn event(&self) -> (String, SocketAddr) {
        assert_eq!(self.expect(opcode::EVENT).stream, -1);
        let mut body = self.message.as_slice();
        let (_kind, change, address) = (body.get_string(), body.get_string(), body.get_inet());
        assert!(body.is_empty(), "bytes follow the event");
        (change, address)
    }

    fn parse(&self) -> ResponseBody {
        let (opcode, version) = (Opcode::try_from(self.opcode), Version::try_from(self.version));
        ResponseBody::try_from(&self.message, opcode.unwrap(), version.unwrap()).unwrap()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rows {
    /// Empty when the metadata was skipped.
    pub columns: Vec<String>,
    /// A null cell is empty.
    pub cells: Vec<Vec<Vec<u8>>>,
    pub paging_state: Option<Vec<u8>>,
}

impl Rows {
    #[track_caller]
    pub fn column(&self, name: &str) -> Vec<Vec<u8>> {
        let index = self.columns.iter().position(|column| column == name);
        let index = index.unwrap_or_else(|| panic!("no column {name} among {:?}", self.columns));
        self.cells.iter().map(|row| row[index].clone()).collect()
    }

    #[track_caller]
    pub fn ips(&self, name: &str) -> Vec<IpAddr> {
        self.column(name).iter().map(|cell| ip_from(cell)).collect()
    }

    #[track_caller]
    pub fn ports(&self, name: &str) -> Vec<u16> {
        self.column(name).iter().map(|cell| cell.as_slice().get_i32().try_into().unwrap()).collect()
    }

    #[track_caller]
    pub fn addresses(&self, ip: &str, port: &str) -> Vec<SocketAddr> {
        self.ips(ip).into_iter().zip(self.ports(port)).map(SocketAddr::from).collect()
    }
}
