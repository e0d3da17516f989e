//! Requests, as the client writes them and the mock node reads them.

use bytes::{Buf, BufMut};

use super::{
    notation::{Get, Put},
    wire::{Dialect, Envelope, HEADER_LEN, flag, opcode},
};

/// An ordinary statement. The mock answers with one cell, its own number.
pub const READ: &str = "SELECT v FROM app.data WHERE k = 1";
/// Followed by a number, makes the mock answer with an envelope of that many bytes.
pub const READ_OF_SIZE: &str = "SELECT v FROM app.blobs WHERE size = ";
/// How many times the service time a statement on `app.heavy` takes.
pub const HEAVY: u32 = 40;
/// The mock gives every prepared statement this result metadata id.
pub const METADATA_ID: [u8; 16] = [0xEE; 16];

const VALUES: u32 = 0x01;
const SKIP_METADATA: u32 = 0x02;
const PAGE_SIZE: u32 = 0x04;
const PAGING_STATE: u32 = 0x08;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Message {
    #[default]
    Options,
    Startup(Vec<(String, String)>),
    AuthResponse(Vec<u8>),
    Register,
    Query(String),
    Prepare(String),
    Execute(Vec<u8>),
    Batch(Vec<Entry>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Consistency {
    #[default]
    One = 0x01,
    All = 0x05,
    LocalQuorum = 0x06,
    LocalOne = 0x0A,
}

/// One statement of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Text(String),
    Prepared(Vec<u8>),
    /// With values. The mock reads it as `Prepared`.
    Bound(Vec<u8>, Vec<Vec<u8>>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub message: Message,
    pub consistency: Consistency,
    pub values: Vec<Vec<u8>>,
    pub skip_metadata: bool,
    pub page_size: Option<usize>,
    pub paging_state: Option<Vec<u8>>,
    pub traced: bool,
    pub custom_payload: Vec<(String, Vec<u8>)>,
}

impl From<Message> for Request {
    fn from(message: Message) -> Self {
        Self { message, ..Self::default() }
    }
}

impl Request {
    pub fn options() -> Self {
        Message::Options.into()
    }

    pub fn query(text: &str) -> Self {
        Message::Query(text.into()).into()
    }

    pub fn prepare(text: &str) -> Self {
        Message::Prepare(text.into()).into()
    }

    pub fn execute(id: &[u8]) -> Self {
        Message::Execute(id.into()).into()
    }

    /// A batch of `statements` plain writes.
    pub fn batch(statements: usize) -> Self {
        let write = |k| Entry::Text(format!("INSERT INTO app.data (k) VALUES ({k})"));
        Message::Batch((0..statements).map(write).collect()).into()
    }

    pub fn read() -> Self {
        Self::query(READ)
    }

    pub fn heavy() -> Self {
        Self::query("SELECT count(*) FROM app.heavy")
    }

    pub fn with_values(self, values: &[&[u8]]) -> Self {
        Self { values: values.iter().map(|value| value.to_vec()).collect(), ..self }
    }

    /// A read whose answer is `len` bytes long, header included, before compression.
    pub fn read_of(len: usize) -> Self {
        Self::query(&format!("{READ_OF_SIZE}{len}"))
    }

    /// A write that is `len` bytes long, header included, before compression.
    pub fn write_of(len: usize, dialect: Dialect) -> Self {
        let empty = Self { values: vec![vec![]], ..Self::query("INSERT INTO app.data (k, v) VALUES (1, ?)") };
        let overhead = HEADER_LEN + empty.envelope(dialect, 0).body.len();
        Self { values: vec![noise(len - overhead)], ..empty }
    }

    pub fn envelope(&self, dialect: Dialect, stream: i16) -> Envelope {
        let mut body = Vec::new();
        let mut flags =
            if dialect.beta { flag::BETA } else { 0 } | if self.traced { flag::TRACING } else { 0 };
        if !self.custom_payload.is_empty() {
            flags |= flag::CUSTOM_PAYLOAD;
            body.put_bytes_map(&self.custom_payload);
        }
        let opcode = self.put_message(&mut body, dialect.version);
        if matches!(opcode, opcode::QUERY | opcode::EXECUTE | opcode::BATCH) {
            self.put_parameters(&mut body, dialect.version);
        }
        Envelope { version: dialect.version, flags, stream, opcode, body }
    }

    fn put_message(&self, body: &mut Vec<u8>, version: u8) -> u8 {
        match &self.message {
            Message::Options => opcode::OPTIONS,
            Message::Startup(options) => {
                body.put_u16(options.len() as u16);
                for (key, value) in options {
                    body.put_string(key);
                    body.put_string(value);
                }
                opcode::STARTUP
            }
            Message::AuthResponse(token) => {
                body.put_long_bytes(token);
                opcode::AUTH_RESPONSE
            }
            Message::Register => {
                body.put_strings(&["TOPOLOGY_CHANGE", "STATUS_CHANGE", "SCHEMA_CHANGE"]);
                opcode::REGISTER
            }
            Message::Query(text) => {
                body.put_long_bytes(text.as_bytes());
                opcode::QUERY
            }
            Message::Prepare(text) => {
                body.put_long_bytes(text.as_bytes());
                if version >= 5 {
                    body.put_u32(0);
                }
                opcode::PREPARE
            }
            Message::Execute(id) => {
                body.put_short_bytes(id);
                if version >= 5 {
                    body.put_short_bytes(&METADATA_ID);
                }
                opcode::EXECUTE
            }
            Message::Batch(entries) => {
                body.put_u8(1);
                body.put_u16(entries.len() as u16);
                for entry in entries {
                    body.put_u8((!matches!(entry, Entry::Text(_))).into());
                    match entry {
                        Entry::Text(text) => body.put_long_bytes(text.as_bytes()),
                        Entry::Prepared(id) | Entry::Bound(id, _) => body.put_short_bytes(id),
                    }
                    body.put_values(if let Entry::Bound(_, values) = entry { values } else { &[] });
                }
                opcode::BATCH
            }
        }
    }

    fn put_parameters(&self, body: &mut Vec<u8>, version: u8) {
        let flags = [
            (VALUES, !self.values.is_empty()),
            (SKIP_METADATA, self.skip_metadata),
            (PAGE_SIZE, self.page_size.is_some()),
            (PAGING_STATE, self.paging_state.is_some()),
        ];
        let flags: u32 = flags.iter().filter(|(_, set)| *set).map(|(bit, _)| bit).sum();
        body.put_u16(self.consistency as u16);
        body.put_uint(flags.into(), if version >= 5 { 4 } else { 1 });
        if !self.values.is_empty() {
            body.put_values(&self.values);
        }
        if let Some(size) = self.page_size {
            body.put_u32(size as u32);
        }
        if let Some(state) = &self.paging_state {
            body.put_long_bytes(state);
        }
    }

    pub fn parse(envelope: &Envelope) -> Self {
        let body = &mut envelope.body.as_slice();
        let mut request = Self { traced: envelope.flags & flag::TRACING != 0, ..Self::default() };
        if envelope.flags & flag::CUSTOM_PAYLOAD != 0 {
            request.custom_payload = body.get_bytes_map();
        }
        request.message = get_message(body, envelope);
        if matches!(envelope.opcode, opcode::QUERY | opcode::EXECUTE | opcode::BATCH) {
            let level = body.get_u16();
            let known =
                [Consistency::One, Consistency::LocalOne].into_iter().find(|known| *known as u16 == level);
            request.consistency = known.expect("a consistency level that tests send");
            let flags = body.get_uint(if envelope.version >= 5 { 4 } else { 1 }) as u32;
            if flags & VALUES != 0 {
                request.values = body.get_list(Get::get_long_bytes);
            }
            request.skip_metadata = flags & SKIP_METADATA != 0;
            request.page_size = (flags & PAGE_SIZE != 0).then(|| body.get_u32() as usize);
            request.paging_state = (flags & PAGING_STATE != 0).then(|| body.get_long_bytes());
        }
        request
    }
}

fn get_message(body: &mut &[u8], envelope: &Envelope) -> Message {
    match envelope.opcode {
        opcode::OPTIONS => Message::Options,
        opcode::STARTUP => Message::Startup(body.get_list(|body| (body.get_string(), body.get_string()))),
        opcode::AUTH_RESPONSE => Message::AuthResponse(body.get_long_bytes()),
        opcode::REGISTER => Message::Register,
        opcode::QUERY => Message::Query(body.get_long_string()),
        opcode::PREPARE => Message::Prepare(body.get_long_string()),
        opcode::EXECUTE => {
            let id = body.get_short_bytes();
            if envelope.version >= 5 {
                assert_eq!(body.get_short_bytes(), METADATA_ID);
            }
            Message::Execute(id)
        }
        opcode::BATCH => {
            body.advance(1);
            Message::Batch(body.get_list(|body| {
                let entry = match body.get_u8() {
                    0 => Entry::Text(body.get_long_string()),
                    _ => Entry::Prepared(body.get_short_bytes()),
                };
                body.get_list(Get::get_long_bytes);
                entry
            }))
        }
        other => panic!("opcode {other:#04x} is not a request"),
    }
}

/// The same `len` bytes every time. Stretches that compress alternate with ones that do not, each long enough
/// to fill a segment, so that LZ4 segments come both packed and stored.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    let mut rng = fastrand::Rng::with_seed(len as u64);
    bytes.chunks_mut(300_000).step_by(2).for_each(|stretch| rng.fill(stretch));
    bytes
}
