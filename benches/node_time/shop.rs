//! One real node with permissions, its tables and roles, and the statements that the scenarios send.

use std::{fs, net::SocketAddr, thread::sleep, time::Duration};

use testkit::{Client, Load, Login, PASSWORD, Request, eventually, rig::cassandra::Cassandra};
use tokio_util::sync::CancellationToken;

use crate::Proxy;

pub const POINT: &str = "SELECT v FROM shop.items WHERE k = 7";
pub const WIDE: &str = "SELECT c, v FROM shop.wide WHERE k = 0";
pub const SCAN: &str = "SELECT count(*) FROM shop.items";
pub const WRITE: &str = "INSERT INTO shop.events (k, v) VALUES (uuid(), 'an event')";

pub struct Shop {
    cassandra: Cassandra,
    pub address: SocketAddr,
}

pub fn run(client: &mut Client, text: &str) {
    client.ask(&Request::query(text)).expect_result();
}

/// A connection of this role, with the statement prepared on it.
pub fn prepared(address: SocketAddr, role: &str, text: &str) -> (Client, Request) {
    let mut client = Login::user(role).connect(address);
    let request = Request { skip_metadata: true, ..Request::execute(&client.prepare(text)) };
    (client, request)
}

pub fn flood(address: SocketAddr, role: &str, text: &str, in_flight: usize) -> Load {
    let (client, request) = prepared(address, role, text);
    Load::closed(client, request, in_flight)
}

impl Shop {
    pub fn start() -> Self {
        let settings = ["authorizer: CassandraAuthorizer".into(), "tombstone_failure_threshold: 5000".into()];
        let cassandra = Cassandra::start("127.0.12", 1, &settings, &CancellationToken::new()).unwrap();
        let mut admin = eventually(|| cassandra.admin.connect().map_err(|error| error.to_string()));
        let admin = &mut admin;
        run(
            admin,
            "CREATE KEYSPACE shop WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
        );
        for table in [
            "items (k int PRIMARY KEY, v text)",
            "wide (k int, c int, v text, PRIMARY KEY (k, c))",
            "queue (k int, c int, PRIMARY KEY (k, c))",
            "events (k uuid PRIMARY KEY, v text)",
            "counts (k int PRIMARY KEY, n counter)",
        ] {
            run(admin, &format!("CREATE TABLE shop.{table}"));
        }
        for role in ["web", "ingest", "reports", "stranger"] {
            run(admin, &format!("CREATE ROLE {role} WITH LOGIN = true AND PASSWORD = '{PASSWORD}'"));
            if role != "stranger" {
                run(admin, &format!("GRANT ALL ON KEYSPACE shop TO {role}"));
            }
        }
        let value = "x".repeat(100);
        (0..10_000)
            .for_each(|k| run(admin, &format!("INSERT INTO shop.items (k, v) VALUES ({k}, '{value}')")));
        (0..2000)
            .for_each(|c| run(admin, &format!("INSERT INTO shop.wide (k, c, v) VALUES (0, {c}, '{value}')")));
        let address = cassandra.admin.address.parse().unwrap();

        eprintln!("Warming the JVM");
        let warming = [POINT, WIDE, SCAN, WRITE]
            .map(|text| flood(address, "web", text, if text == POINT { 64 } else { 1 }));
        sleep(Duration::from_secs(40));
        drop(warming);
        let shop = Self { cassandra, address };
        shop.await_idle();
        shop
    }

    pub fn proxy(&self, settings: &str) -> Proxy {
        Proxy::with_contacts(&[self.address], &format!("cassandra.topology = 'colocated'\n{settings}"))
    }

    /// Waits until compiling and compacting have ended, which would count as the next load's CPU.
    pub fn await_idle(&self) {
        for _ in 0..300 {
            let before = self.cpu_seconds();
            sleep(Duration::from_millis(400));
            if self.cpu_seconds() - before < 0.04 {
                return;
            }
        }
        panic!("the node does not come to rest");
    }

    /// That of the node's process so far, in the kernel too.
    pub fn cpu_seconds(&self) -> f64 {
        let id =
            fs::read_to_string(format!("{}/node1/pid", self.cassandra.folder.as_ref().unwrap())).unwrap();
        let stat = fs::read_to_string(format!("/proc/{}/stat", id.trim())).unwrap();
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum()
    }
}
