//! The sockets and tasks around the logic: listeners, one relay for each connection pair, reloads and stopping.

mod background;
mod balancer;
mod client;
mod crowding;
mod dial;
mod direct;
#[cfg(feature = "fleet")]
pub(crate) mod fleet;
mod greet;
mod handover;
mod heap;
mod listeners;
mod netfilter;
mod relay;
pub(crate) mod reload;
mod reports;
mod rollout;
mod scheduling;
mod socket;
mod stop;
mod transparent;
pub(crate) mod unreachable;
mod upkeep;
mod workers;

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    thread,
    time::{Duration, UNIX_EPOCH},
};

use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::{background::Background, listeners::Homes, workers::Workers};
pub(crate) use self::{listeners::bind, workers::runtime};
use crate::{
    config::{Config, Secrets, Shutdown},
    liveness::LIVENESS,
    moment::Moment,
    resources::connections::ConnectionTable,
    session::{Context, samples::Sampler},
    state::{History, StateFile, TemporaryLimits, state_dir},
    telemetry::{Telemetry, status::ConfigStatus},
    topology::{
        Entrance,
        settings::{Mode, Settings},
    },
};

/// A reload wakes the connections a slice at a time. This is long enough for one slice to take on the new policy.
const REST_BETWEEN_WAKEUPS: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(crate) struct Proxy {
    pub context: Arc<Context>,
    pub telemetry: Telemetry,
    pub listen: SocketAddr,
    topology: Settings,
    pub limits: Arc<TemporaryLimits>,
    canary_file: StateFile,
    pub history: History,
    #[cfg(feature = "fleet")]
    pub fleet: std::sync::OnceLock<Arc<crate::fleet::member::Member>>,
    secrets: RwLock<Arc<Secrets>>,
    config_status: Mutex<ConfigStatus>,
    shutdown: Mutex<Shutdown>,
    homes: Homes,
    workers: Workers,
    background: Background,
    last_complaint: Mutex<Option<Moment>>,
    connections: Mutex<ConnectionTable<crowding::Displacer>>,
    /// Whether another process may hold its addresses.
    takes_over: bool,
    /// Which of the names for this address it has, at which another process can hand over to it.
    place: Option<u8>,
    /// Once it is stopping, the process that takes its connections.
    successor: OnceLock<handover::Channel>,
    stopping: AtomicBool,
    /// Cancelled when it accepts no more clients.
    closed: CancellationToken,
    started: Instant,
}

impl Proxy {
    /// Serves clients until the runtime ends.
    pub(crate) fn start(config: &Config, secrets: Secrets, takes_over: bool) -> io::Result<Arc<Self>> {
        heap::tune();
        // A sidecar would wake more often for smaller reads, and has no other application to keep waiting.
        #[cfg(target_os = "linux")]
        if config.topology.mode != Mode::Sidecar {
            scheduling::take_short_slices();
        }
        if config.topology.mode == Mode::Colocated {
            scheduling::go_ahead_of_node();
        }
        let mut topology = config.topology.clone();
        let listener = bind(topology.listen, takes_over)?;
        let listen = listener.local_addr()?;
        topology.listen = listen;
        let mut context =
            Context::new(config.policy.clone(), topology.clone(), config.timeouts, fastrand::u64(..));
        context.sampler = Sampler::new(config.traces.as_ref().map(|traces| traces.sample));
        context.admission.rest_between_wakeups(|| thread::sleep(REST_BETWEEN_WAKEUPS));
        let context = Arc::new(context);
        let started = Instant::now();
        let (place, handovers) = handover::take_place(listen).unzip();
        netfilter::set_up(&topology, &listener, || handover::others(listen, place).next().is_none())?;
        let telemetry = Telemetry::new(config.traces.as_ref())?;
        let proxy = Arc::new(Self {
            listen,
            topology,
            limits: TemporaryLimits::start(config, listen, Arc::clone(&context), started)?,
            canary_file: StateFile::new(&state_dir(config), listen, "canary"),
            #[cfg(feature = "fleet")]
            fleet: std::sync::OnceLock::new(),
            context,
            history: History::new(&state_dir(config), listen, Arc::clone(&telemetry.recorder)),
            telemetry,
            secrets: RwLock::new(secrets.into()),
            config_status: Mutex::new(reload::first_status()),
            shutdown: Mutex::new(config.shutdown),
            homes: Homes::default(),
            workers: Workers::start(config.threads.get())?,
            background: Background::new(config.threads.get()),
            last_complaint: Mutex::default(),
            connections: Mutex::default(),
            takes_over,
            place,
            successor: OnceLock::new(),
            stopping: AtomicBool::new(false),
            closed: CancellationToken::new(),
            started,
        });
        proxy.telemetry.set_decision_rate(config.log.decisions);
        proxy.read_wall_clock();
        proxy.bind_homes();
        LIVENESS.spawn_finite("accept", Arc::clone(&proxy).accept(listener, Entrance::Listen));
        if let Some(handovers) = handovers {
            LIVENESS.spawn("handover", Arc::clone(&proxy).receive_sessions(handovers));
        }
        proxy.start_upkeep();
        Ok(proxy)
    }

    pub(crate) fn now(&self) -> Moment {
        Moment::START + self.started.elapsed()
    }

    pub(crate) fn secrets(&self) -> Arc<Secrets> {
        Arc::clone(&self.secrets.read())
    }

    fn read_wall_clock(&self) {
        self.context.admission.lock().set_wall_clock(UNIX_EPOCH.elapsed().unwrap_or_default(), self.now());
    }

    fn instant(&self, moment: Moment) -> Instant {
        self.started + Duration::from_nanos(moment.0)
    }
}
