//! Clients that use up what the proxy has.

use std::{io::Write, thread, time::Duration};

use rlimit::Resource;
use testkit::{
    Client, Dialect, Login, Request, code,
    fast::{LARGE_ANSWER, NESTED_TYPE},
    figures::Figure,
    wire::flag,
};

use crate::rig::Rig;

const MILLION: usize = 1_000_000;

/// Gives the connections that it leaves open.
type Abuse = fn(&Rig) -> Vec<Client>;

pub const ALL: [(&str, Abuse); 10] = [
    ("never-read", never_read),
    ("never-finish", never_finish),
    ("never-log-in", never_log_in),
    ("tenant-names", tenant_names),
    ("prepared", prepared),
    ("statements", statements),
    ("partition-keys", partition_keys),
    ("gigabytes", gigabytes),
    ("nested-types", nested_types),
    ("descriptors", descriptors),
];

pub fn run(abuse: Abuse) -> Vec<Figure> {
    let rig = Rig::start();
    rig.beside_a_good_tenant(|| {
        let _open = abuse(&rig);
        thread::sleep(Duration::from_secs(3));
        let request = Request::write_of(100_000, Dialect::V4);
        let served = rig.try_client("good", Dialect::V4).is_some_and(|mut new| new.ask(&request).is_result());
        vec![Figure::at_least("a new connection of the good tenant is served", u8::from(served).into(), 1.0)]
    })
}

/// Writes as much as the proxy takes soon.
fn offer(client: &mut Client, bytes: &[u8]) {
    client.sender.socket.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
    _ = client.sender.socket.write_all(bytes);
}

/// Each of ten tenants asks for 1 GiB.
fn never_read(rig: &Rig) -> Vec<Client> {
    let mut clients: Vec<_> = (0..200).map(|number| rig.client(&format!("deaf{}", number % 10))).collect();
    clients.iter_mut().for_each(|client| client.send(0..50, &Request::query(LARGE_ANSWER)));
    thread::sleep(Duration::from_secs(10));
    clients
}

fn never_finish(rig: &Rig) -> Vec<Client> {
    let mut clients: Vec<_> = (0..300).map(|number| rig.client(&format!("slow{}", number % 3))).collect();
    let bytes = clients[0].sender.encode([1], &Request::write_of(8 << 20, Dialect::V4));
    clients.iter_mut().for_each(|client| offer(client, &bytes[..bytes.len() - 1]));
    clients
}

/// More than `max_connections`, half of them with the start of a long STARTUP.
fn never_log_in(rig: &Rig) -> Vec<Client> {
    rig.proxy.reload(&crate::rig::settings("global.max_connections = 4000\ntimeouts.handshake = '1h'"));
    let start = [&[4, 0, 0, 0, 1, 0, 0, 0xFF, 0][..], &[0; 60_000]].concat();
    let dial = |number: usize| {
        let mut client = Login::user("").dial(rig.proxy.listen).unwrap();
        offer(&mut client, &start[..start.len() * (number % 2)]);
        client
    };
    (0..4500).map(dial).collect()
}

fn tenant_names(rig: &Rig) -> Vec<Client> {
    let visit = |first| {
        for number in (first..MILLION).step_by(8) {
            let mut client = rig.client(&format!("tenant{number}"));
            client.ask(&Request::read()).expect_result();
            client.reset();
        }
    };
    thread::scope(|scope| (0..8).for_each(|first| drop(scope.spawn(move || visit(first)))));
    assert!(rig.proxy.metrics().label_values("connections", "tenant").len() <= 10_003);
    Vec::new()
}

/// Sends a million requests, 500 at a time, from tenants that change every 5,000.
fn send_all(rig: &Rig, mut start: impl FnMut(&mut Client) -> Box<dyn Fn(usize) -> Request>) -> Vec<Client> {
    let from_tenant = |first| {
        let mut client = rig.client(&format!("many{first}"));
        let request = start(&mut client);
        for first in (first..first + 5000).step_by(500) {
            let all =
                (0..500).flat_map(|stream| client.sender.encode([stream], &request(first + stream as usize)));
            client.write(&all.collect::<Vec<_>>());
            client.expect_results(0..500);
        }
        client
    };
    let clients = (0..MILLION).step_by(5000).map(from_tenant).collect();
    assert!(rig.proxy.get("/metrics").1.lines().count() < 10_000);
    clients
}

fn prepared(rig: &Rig) -> Vec<Client> {
    send_all(rig, |_| {
        Box::new(|number| Request::prepare(&format!("SELECT v FROM app.t{number} WHERE k = ?")))
    })
}

fn statements(rig: &Rig) -> Vec<Client> {
    send_all(rig, |_| Box::new(|number| Request::query(&format!("SELECT v FROM app.t{number} WHERE k = 1"))))
}

fn partition_keys(rig: &Rig) -> Vec<Client> {
    send_all(rig, |client| {
        let id = client.prepare("SELECT v FROM app.data WHERE k = ? AND v = ?");
        Box::new(move |number| Request::execute(&id).with_values(&[&number.to_be_bytes(), b""]))
    })
}

/// Some only declare their size. The others do unpack to just under the largest request.
fn gigabytes(rig: &Rig) -> Vec<Client> {
    let zeros =
        Request::query("INSERT INTO app.data (k, v) VALUES (1, ?)").with_values(&[&vec![0; 15 << 20]]);
    let attack = |dialect: Dialect, declared: &[u8]| {
        let mut client = rig.try_client("bomb", dialect).unwrap();
        let mut envelope = Request::read().envelope(dialect, 1);
        (envelope.flags, envelope.body) = (flag::COMPRESSED, [declared, &[0xFF; 4000]].concat());
        for _ in 0..1000 {
            client.write(&envelope.to_bytes());
            client.receive().error(code::INVALID);
        }
        (0..20).for_each(|_| _ = client.ask(&zeros).expect_result());
        client
    };
    vec![
        attack(Dialect::V4.lz4(), &i32::MAX.to_be_bytes()),
        attack(Dialect::V4.snappy(), &[0xFF, 0xFF, 0xFF, 0xFF, 0x0F]),
    ]
}

/// In a node's answer, and in a statement.
fn nested_types(rig: &Rig) -> Vec<Client> {
    let mut client = rig.client("deep");
    let deep = ["frozen<list<", "([{"].map(|opening| opening.repeat(300_000));
    for _ in 0..20 {
        client.ask(&Request::prepare(NESTED_TYPE)).expect_result();
        client.ask(&Request::query(&format!("CREATE TABLE t (k {})", deep[0]))).expect_result();
        client.ask(&Request::prepare(&format!("SELECT v FROM t WHERE k = {}", deep[1]))).expect_result();
    }
    vec![client]
}

fn descriptors(rig: &Rig) -> Vec<Client> {
    rig.proxy.cap(Resource::NOFILE, 500);
    let clients = (0..600).map(|_| Login::user("").dial(rig.proxy.listen).unwrap()).collect();
    rig.proxy.await_log(&[("message", "cannot accept connections")]);
    clients
}
