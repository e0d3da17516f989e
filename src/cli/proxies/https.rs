//! TLS under the HTTP client, with the same checks of certificates as everywhere else in the proxy.
//!
//! The client's own TLS would check the name in the URL, which is one of the many addresses that a name can have.

use std::{
    io::{Read, Write},
    sync::Arc,
};

use rustls::{ClientConnection, StreamOwned};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport, TransportAdapter,
};

use crate::tls;

#[derive(Debug)]
pub(super) struct Https {
    pub connector: Arc<tls::Connector>,
    /// What the certificate must be for.
    pub host: String,
}

pub(super) struct Secured {
    buffers: LazyBuffers,
    stream: StreamOwned<ClientConnection, TransportAdapter>,
}

impl std::fmt::Debug for Secured {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.stream.conn.fmt(f)
    }
}

impl<In: Transport> Connector<In> for Https {
    type Out = Secured;

    fn connect(&self, details: &ConnectionDetails, tcp: Option<In>) -> Result<Option<Secured>, ureq::Error> {
        let Some(tcp) = tcp else { return Ok(None) };
        let socket = TransportAdapter::new(tcp.boxed(), Arc::clone(&details.current_time));
        Ok(Some(Secured {
            buffers: LazyBuffers::new(
                details.config.input_buffer_size(),
                details.config.output_buffer_size(),
            ),
            stream: StreamOwned::new(self.connector.begin(&self.host)?, socket),
        }))
    }
}

impl Transport for Secured {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        Ok(self.stream.write_all(self.buffers.output().get(..amount).unwrap_or_default())?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }
}
