//! A blocking connection with one request at a time, for logging in and setting up.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    time::Duration,
};

use super::wire::{self, Answer, Values};

/// Enough for a schema change on a cold, busy node.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Where to connect, and as whom.
#[derive(Clone)]
pub struct Login {
    /// `host:port`
    pub address: String,
    pub user: String,
    pub password: String,
}

pub struct Connection {
    pub(super) socket: TcpStream,
}

impl Connection {
    pub fn open(login: &Login) -> io::Result<Self> {
        let open = || {
            let socket = TcpStream::connect(&login.address)?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(TIMEOUT))?;
            let mut connection = Self { socket };
            if connection.call(&wire::startup(), |answer| answer.opcode == wire::AUTHENTICATE)? {
                connection.call(&wire::auth_response(&login.user, &login.password), |_| ())?;
            }
            Ok(connection)
        };
        open().map_err(|error: io::Error| {
            io::Error::new(
                error.kind(),
                format!("cannot log in to {} as {}: {error}", login.address, login.user),
            )
        })
    }

    pub fn query(&mut self, cql: &str) -> io::Result<()> {
        self.call(&wire::query(cql), |_| ())
    }

    /// Returns the statement's id.
    pub fn prepare(&mut self, cql: &str) -> io::Result<Vec<u8>> {
        let id = self.call(&wire::prepare(cql), |answer| answer.prepared_id().map(<[u8]>::to_vec))?;
        id.ok_or_else(|| io::Error::other("the answer to PREPARE has no id"))
    }

    /// Runs a prepared statement once for each row, in one unlogged batch.
    pub fn batch(&mut self, id: &[u8], rows: &[Values]) -> io::Result<()> {
        self.call(&wire::batch(id, rows), |_| ())
    }

    fn call<T>(&mut self, request: &[u8], read: impl FnOnce(&Answer<'_>) -> T) -> io::Result<T> {
        self.socket.write_all(request)?;
        let mut received = Vec::new();
        let mut chunk = [0; 4096];
        loop {
            match Answer::take(&mut received.as_slice()) {
                Some(answer) if answer.opcode == wire::ERROR => {
                    return Err(io::Error::other(answer.problem()));
                }
                Some(answer) => return Ok(read(&answer)),
                None => match self.socket.read(&mut chunk)? {
                    0 => return Err(io::Error::other("the server closed the connection")),
                    length => received.extend_from_slice(&chunk[..length]),
                },
            }
        }
    }
}
