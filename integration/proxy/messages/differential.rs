//! Random sessions of valid requests get the same answers through a default proxy as directly.

use std::ops::Range;

use fastrand::Rng;

use crate::support::*;

/// Each session prepares this many statements.
const STATEMENTS: usize = 2000;
const ROUNDS: usize = 5;

/// One client at the node and one at the proxy, which are sent the same bytes.
struct Twins {
    clients: [Client; 2],
    dialect: Dialect,
    rng: Rng,
    ids: Vec<Vec<u8>>,
}

impl Twins {
    /// Sends the requests at once, on streams of any number, and gives the replies.
    #[track_caller]
    fn ask(&mut self, requests: &[Request]) -> Vec<Reply> {
        let last = if self.rng.bool() { i16::MAX } else { self.rng.i16(requests.len() as i16..) };
        let streams = last - (requests.len() as i16 - 1)..=last;
        let sender = &self.clients[0].sender;
        let envelopes = streams.zip(requests).map(|(stream, request)| request.envelope(self.dialect, stream));
        let bytes = sender.framing.encode(envelopes);
        let [direct, proxied] = self.clients.each_mut().map(|Client { sender, receiver, .. }| {
            std::thread::scope(|scope| {
                scope.spawn(|| std::io::Write::write_all(&mut sender.socket, &bytes).unwrap());
                let mut replies: Vec<_> = receiver.take(requests.len()).collect();
                replies.sort_by_key(|reply| reply.stream);
                replies
            })
        });
        assert_eq!([direct.len(), proxied.len()], [requests.len(); 2], "{:?}", self.dialect);
        for (direct, proxied) in direct.iter().zip(&proxied) {
            assert_eq!(proxied, direct, "{:?}", self.dialect);
        }
        direct
    }

    /// As often small as large.
    fn size(&mut self, bits: Range<u32>) -> usize {
        let least = 1 << self.rng.u32(bits);
        self.rng.usize(least..2 * least)
    }

    fn write_text(&mut self) -> String {
        let (table, column, key) = (self.rng.u16(..200), self.rng.u16(..), self.rng.u8(..));
        match self.rng.u8(..4) {
            0 => format!("INSERT INTO t{table} (k, c{column}) VALUES ({key}, 'it''s; DELETE')"),
            1 => format!("UPDATE app.t{table} SET c{column} = ? WHERE k = ?"),
            2 => format!("DELETE c{column} FROM \"T{table}\" WHERE k IN ({key}, ?) /* é */"),
            _ => format!("UPDATE app.missing SET c{column} = {{'a': 1}} WHERE k = {key} IF EXISTS"),
        }
    }

    fn text(&mut self) -> String {
        match self.rng.u8(..40) {
            0 => {
                let writes: Vec<_> = (0..self.size(0..8)).map(|_| self.write_text()).collect();
                format!("BEGIN BATCH {} APPLY BATCH", writes.join("; "))
            }
            1 => "SELECT * FROM system_schema.tables".into(),
            2..20 => self.write_text(),
            _ => format!("SELECT c{} FROM t{} WHERE k = ? LIMIT 9", self.rng.u16(..), self.rng.u8(..)),
        }
    }

    fn id(&mut self) -> Vec<u8> {
        self.rng.choice(&self.ids).unwrap().clone()
    }

    fn entry(&mut self) -> Entry {
        match self.rng.u8(..3) {
            0 => Entry::Text(self.write_text()),
            1 => Entry::Prepared(self.id()),
            _ => Entry::Bound(self.id(), vec![vec![self.rng.u8(..)]]),
        }
    }

    fn request(&mut self) -> Request {
        let mut request = match self.rng.u8(..100) {
            0 => return Request::write_of(self.size(7..20), self.dialect),
            1 => return Request::read_of(self.size(7..20)),
            2..5 => return Message::Batch((0..self.size(0..9)).map(|_| self.entry()).collect()).into(),
            5..8 => return Request::prepare(&self.text()),
            8..25 => Request::query(&self.text()),
            _ => Request::execute(&self.id()),
        };
        request.values = (0..self.rng.u8(..4)).map(|_| noise(self.size(0..8))).collect();
        request.skip_metadata = self.rng.bool();
        request.page_size = self.rng.bool().then(|| self.size(0..13));
        request.traced = self.rng.u8(..20) == 0;
        if self.dialect.version >= 4 && self.rng.u8(..20) == 0 {
            request.custom_payload = vec![("key".into(), noise(self.size(0..8)))];
        }
        request
    }

    fn prepare(&mut self, count: usize) {
        let prepares: Vec<_> = (0..count).map(|_| Request::prepare(&self.text())).collect();
        let replies = self.ask(&prepares);
        self.ids.extend(replies.iter().map(Reply::prepared_id));
    }

    /// The one table of a mock node that has several rows, and no address in them.
    fn read_in_pages(&mut self) {
        let text = "SELECT * FROM system_schema.columns WHERE keyspace_name = 'app' AND table_name = 'data'";
        let mut read = Request { page_size: Some(self.rng.usize(1..3)), ..Request::query(text) };
        let mut rows = 0;
        while rows == 0 || read.paging_state.is_some() {
            let page = self.ask(std::slice::from_ref(&read))[0].rows();
            rows += page.cells.len();
            read.paging_state = page.paging_state;
        }
        assert_eq!(rows, 3);
    }
}

#[test]
fn random_sessions_get_the_same_answers_as_directly() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    for (seed, dialect) in (1..).zip(Dialect::ALL) {
        let login = Login::user("app").dialect(dialect);
        let clients = [node.address(), proxy.listen].map(|address| login.connect(address));
        let mut twins = Twins { clients, dialect, rng: Rng::with_seed(seed), ids: Vec::new() };
        for round in 0..ROUNDS {
            twins.ask(&[Request::query(&format!("USE keyspace{}", round % 3))]);
            twins.prepare(STATEMENTS / ROUNDS);
            let requests: Vec<_> = (0..twins.size(5..9)).map(|_| twins.request()).collect();
            assert!(twins.ask(&requests).iter().all(Reply::is_result));
            twins.read_in_pages();
        }
        let executions: Vec<_> = twins.ids.iter().map(|id| Request::execute(id)).collect();
        executions.chunks(500).for_each(|round| drop(twins.ask(round)));
    }
}

#[test]
fn the_largest_mutation_passes_even_in_hexadecimal() {
    let node = Node::start();
    let proxy = Proxy::start(&node, "");
    let mut client = proxy.client("app");
    client.ask(&Request::write_of((32 << 20) + 1000, Dialect::V4)).expect_result();
}
