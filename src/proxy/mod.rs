//! The sockets and tasks around the logic: listeners, one relay for each connection pair, and upkeep.

mod client;
mod dial;
mod listeners;
mod relay;
mod upkeep;

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use tokio::time::Instant;

use self::listeners::Homes;
pub use self::listeners::bind;
use crate::{config::Config, moment::Moment, session::Context, telemetry::Telemetry, topology::Entrance};

#[derive(Debug)]
pub struct Proxy {
    pub context: Arc<Context>,
    pub telemetry: Telemetry,
    pub listen: SocketAddr,
    homes: Homes,
    started: Instant,
}

impl Proxy {
    /// Serves clients until the runtime ends.
    pub fn start(config: &Config) -> io::Result<Arc<Self>> {
        let mut topology = config.topology.clone();
        let listener = bind(topology.listen)?;
        topology.listen = listener.local_addr()?;
        let proxy = Arc::new(Self {
            listen: topology.listen,
            context: Arc::new(Context::new(
                config.policy.clone(),
                topology,
                config.timeouts,
                fastrand::u64(..),
            )),
            telemetry: Telemetry::new().map_err(io::Error::other)?,
            homes: Homes::default(),
            started: Instant::now(),
        });
        proxy.read_wall_clock();
        proxy.bind_homes();
        tokio::spawn(Arc::clone(&proxy).accept(listener, Entrance::Listen));
        proxy.start_upkeep();
        Ok(proxy)
    }

    fn now(&self) -> Moment {
        Moment::START + self.started.elapsed()
    }

    fn read_wall_clock(&self) {
        self.context.admission.lock().set_wall_clock(UNIX_EPOCH.elapsed().unwrap_or_default(), self.now());
    }

    fn instant(&self, moment: Moment) -> Instant {
        self.started + Duration::from_nanos(moment.0)
    }
}
