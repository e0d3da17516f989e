//! Logging in to a real node, where a failure is for the user to read and no reason to panic.

use std::{io, net::ToSocketAddrs, time::Duration};

use crate::{Client, Login, wire::opcode};

/// Enough for a schema change on a cold, busy node.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Where to connect, and as whom.
#[derive(Clone)]
pub struct Account {
    /// `host:port`
    pub address: String,
    pub user: String,
    pub password: String,
}

impl Account {
    pub fn connect(&self) -> io::Result<Client> {
        self.log_in().map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot log in to {} as {}: {error}", self.address, self.user),
            )
        })
    }

    fn log_in(&self) -> io::Result<Client> {
        let mut dialled = Err(io::Error::other("the name has no address"));
        for address in self.address.to_socket_addrs()? {
            dialled = dialled.or_else(|_| Login::user(&self.user).dial(address));
        }
        let mut client = dialled?;
        client.sender.socket.set_read_timeout(Some(TIMEOUT))?;
        let mut reply = client.startup();
        if reply.as_ref().is_some_and(|reply| reply.opcode == opcode::AUTHENTICATE) {
            reply = client.authenticate(&self.user, &self.password);
        }
        match reply {
            Some(reply) if reply.opcode == opcode::ERROR => Err(io::Error::other(reply.problem())),
            Some(_) => Ok(client),
            None => Err(io::Error::other("the server closed the connection")),
        }
    }
}
