//! The keyspace, rows and roles, and the statements that loads send.

use std::{
    io,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
    account::Account,
    cassandra::Cassandra,
    mix::{self, Statement},
    poll,
};
use crate::{Client, Consistency, Request};

const ROWS: i32 = 10_000;
const ROW_BYTES: usize = 100;
/// The most partitions that Cassandra takes in an unlogged batch without a warning.
const ROWS_PER_BATCH: i32 = 10;
/// For a new table or role to reach every node of a cluster.
const SETTLE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub enum Tenant {
    Quiet,
    Noisy,
}

#[derive(Clone, Copy)]
pub enum Work {
    PointReads,
    Scans,
    /// Of 100 writes to one partition.
    Batches,
    /// 800 point reads and 199 writes to each scan.
    Mixed,
    /// Ten reads of one key to each of another.
    HotKey,
}

/// Has as many replicas as there are nodes.
pub struct Dataset<'a> {
    cassandra: &'a Cassandra,
    /// Makes the names unique on a cluster that is not ours.
    suffix: String,
    password: String,
}

impl<'a> Dataset<'a> {
    pub fn create(cassandra: &'a Cassandra, cancel: &CancellationToken) -> io::Result<Self> {
        let mut admin = cassandra.admin.connect()?;
        let suffix = if cassandra.folder.is_some() {
            String::new()
        } else {
            format!("_{:012x}", fastrand::u64(..1 << 48))
        };
        let password = (0..24).map(|_| fastrand::alphanumeric()).collect();
        let dataset = Self { cassandra, suffix, password };
        let keyspace = dataset.keyspace();
        let (quiet, noisy) = (dataset.role(Tenant::Quiet), dataset.role(Tenant::Noisy));
        eprintln!(
            "Creating {ROWS} rows of {ROW_BYTES} bytes in {keyspace}, and the roles {quiet} and {noisy}"
        );

        query(
            &mut admin,
            &format!(
                "CREATE KEYSPACE {keyspace} WITH replication = {{'class': 'NetworkTopologyStrategy', 'replication_factor': {}}}",
                cassandra.nodes.len()
            ),
        )?;
        query(&mut admin, &format!("CREATE TABLE {keyspace}.rows (id int PRIMARY KEY, value blob)"))?;
        query(
            &mut admin,
            &format!(
                "CREATE TABLE {keyspace}.events (bucket int, id int, value int, PRIMARY KEY (bucket, id))"
            ),
        )?;
        for role in [quiet, noisy] {
            query(
                &mut admin,
                &format!("CREATE ROLE {role} WITH LOGIN = true AND PASSWORD = '{}'", dataset.password),
            )?;
            match query(&mut admin, &format!("GRANT ALL ON KEYSPACE {keyspace} TO {role}")) {
                // That authorizer has no grants, since every role may read.
                Err(error) if error.to_string().contains("AllowAllAuthorizer") => {}
                result => result?,
            }
        }

        let insert = Request::prepare(&format!("INSERT INTO {keyspace}.rows (id, value) VALUES (?, ?)"));
        let insert = admin.call(&insert)?.prepared_id();
        for first in (0..ROWS).step_by(ROWS_PER_BATCH as usize) {
            let row =
                |id: i32| vec![id.to_be_bytes().to_vec(), (0..ROW_BYTES).map(|_| fastrand::u8(..)).collect()];
            let batch = mix::batch(&insert, (first..first + ROWS_PER_BATCH).map(row));
            // Or the first reads would have to repair the rows.
            let batch = Request { consistency: Consistency::All, ..batch };
            once_settled(cancel, || admin.call(&batch))?;
        }
        for tenant in [Tenant::Quiet, Tenant::Noisy] {
            for node in &cassandra.nodes {
                once_settled(cancel, || dataset.account(tenant, node).connect())?;
            }
        }
        Ok(dataset)
    }

    fn keyspace(&self) -> String {
        format!("cql_throttle_demo{}", self.suffix)
    }

    fn role(&self, tenant: Tenant) -> String {
        match tenant {
            Tenant::Quiet => format!("quiet{}", self.suffix),
            Tenant::Noisy => format!("noisy{}", self.suffix),
        }
    }

    pub fn account(&self, tenant: Tenant, address: &str) -> Account {
        Account { address: address.to_owned(), user: self.role(tenant), password: self.password.clone() }
    }

    pub fn node(&self) -> &'a str {
        &self.cassandra.admin.address
    }

    pub fn nodes(&self) -> Vec<&'a str> {
        self.cassandra.nodes.iter().map(String::as_str).collect()
    }

    /// Prepares the work on the clients, and gives its requests, each with its statement's place in the mix.
    pub fn requests(&self, work: Work, clients: &mut [Client]) -> io::Result<Vec<(usize, Request)>> {
        let is_replicated = self.cassandra.nodes.len() > 1;
        let consistency = if is_replicated { Consistency::LocalQuorum } else { Consistency::LocalOne };
        mix::prepare(&self.mix(work), consistency, clients)
    }

    fn mix(&self, work: Work) -> Vec<Statement> {
        let keyspace = self.keyspace();
        let statement = |cql, weight, values| Statement { cql, weight, values, batch: None };
        let read = |weight, values| {
            statement(format!("SELECT value FROM {keyspace}.rows WHERE id = ?"), weight, values)
        };
        let any_row = |rng: &mut fastrand::Rng| vec![rng.i32(0..ROWS).to_be_bytes().to_vec()];
        let scan = statement(format!("SELECT count(*) FROM {keyspace}.rows"), 1, |_| Vec::new());
        let write = statement(
            format!("INSERT INTO {keyspace}.events (bucket, id, value) VALUES (?, ?, ?)"),
            199,
            |rng| {
                [rng.i32(0..1000), rng.i32(0..1000), rng.i32(..)]
                    .map(|value| value.to_be_bytes().to_vec())
                    .into()
            },
        );
        match work {
            Work::PointReads => vec![read(1, any_row)],
            Work::Scans => vec![scan],
            Work::Batches => vec![Statement { batch: Some(100), ..write }],
            Work::Mixed => vec![read(800, any_row), write, scan],
            Work::HotKey => vec![
                read(10, |_| vec![vec![0; 4]]),
                read(1, |rng| vec![rng.i32(1..ROWS).to_be_bytes().to_vec()]),
            ],
        }
    }
}

impl Drop for Dataset<'_> {
    fn drop(&mut self) {
        if self.cassandra.folder.is_some() {
            return;
        }
        let drops = [
            format!("DROP ROLE IF EXISTS {}", self.role(Tenant::Quiet)),
            format!("DROP ROLE IF EXISTS {}", self.role(Tenant::Noisy)),
            format!("DROP KEYSPACE IF EXISTS {}", self.keyspace()),
        ];
        let run = |cql| query(&mut self.cassandra.admin.connect()?, cql);
        let failures: Vec<_> = drops.iter().filter_map(|cql| Some((cql, run(cql).err()?))).collect();
        if failures.is_empty() {
            eprintln!("Dropped the keyspace and the roles");
        }
        for (cql, error) in failures {
            eprintln!("Could not clean up ({error}); run `{cql}` yourself");
        }
    }
}

fn query(client: &mut Client, cql: &str) -> io::Result<()> {
    client.call(&Request::query(cql)).map(drop)
}

fn once_settled<T>(cancel: &CancellationToken, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let deadline = Instant::now() + SETTLE;
    poll(cancel, || match attempt() {
        Err(_) if Instant::now() < deadline => Ok(None),
        result => result.map(Some),
    })
}
