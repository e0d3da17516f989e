//! `quota-server`: serves until SIGTERM or SIGINT.

use std::{io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use clap::Args;
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::{Failure, run::prepare},
    config::{
        self,
        fleet::QUOTA_SERVER_PORT,
        quota_server::{ADMIN_PORT, ServerConfig},
    },
    fleet::server::{Server, Settings},
    liveness::LIVENESS,
    proxy::bind,
    telemetry::logs::Logger,
    tls::{self, Acceptor},
};

const RELOAD_EVERY: Duration = Duration::from_secs(1);

/// How long the calls under way have to end.
const LAST_CALLS: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Args)]
pub(in crate::cli) struct QuotaServer {
    /// The configuration file. Without one, the state is kept in memory
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where gRPC is served [default: 127.0.0.1:9181]
    #[arg(long, value_name = "ADDR", value_parser = |text: &str| config::listener(text, QUOTA_SERVER_PORT))]
    listen: Option<SocketAddr>,
    /// Where metrics and health checks are served [default: 127.0.0.1:9182]
    #[arg(long, value_name = "ADDR", value_parser = |text: &str| config::listener(text, ADMIN_PORT))]
    admin: Option<SocketAddr>,
    /// Validate the settings, and exit
    #[arg(long)]
    check: bool,
}

/// The settings that are read only at the start.
fn needs_restart(running: &ServerConfig, wanted: &ServerConfig) -> Vec<&'static str> {
    let changes = [
        ("quota_server.listen", running.listen != wanted.listen),
        ("admin.listen", running.admin_listen != wanted.admin_listen),
        ("tls", running.tls.is_some() != wanted.tls.is_some()),
        ("log.format", running.log.format != wanted.log.format),
        ("traces", running.traces != wanted.traces),
        ("fleet.store", running.store() != wanted.store()),
    ];
    changes.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
}

/// Whoever can call it can spend and limit every quota.
fn require_authentication(listen: SocketAddr, config: &ServerConfig) -> Result<(), Failure> {
    if listen.ip().to_canonical().is_loopback()
        || config.tls.as_ref().is_some_and(|tls| tls.client_authorities.is_some())
    {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "anyone who reaches {listen} could spend or limit quotas; \
         add [tls] with cert_file, key_file and client_ca_file, or listen on a loopback address"
    )))
}

impl QuotaServer {
    fn load(&self) -> Result<Settings, Failure> {
        let mut config = ServerConfig::load(self.config.as_deref())?;
        config.listen = self.listen.unwrap_or(config.listen);
        config.admin_listen = self.admin.unwrap_or(config.admin_listen);
        require_authentication(config.listen, &config)?;
        config.store().map_or(Ok(()), |store| store.check_files()).map_err(Failure::usage)?;
        let load = |tls: Option<&tls::Server>| tls.map(Acceptor::load).transpose().map_err(Failure::usage);
        let acceptor = load(config.tls.as_ref())?;
        let admin_acceptor = load(config.admin_tls.as_ref())?;
        Ok(Settings { config, acceptor, admin_acceptor })
    }

    pub(crate) fn run(self) -> Result<(), Failure> {
        let settings = self.load()?;
        if self.check {
            return Ok(());
        }
        let logger = prepare(settings.config.log);
        let runtime = Runtime::new()?;
        let outcome = runtime.block_on(self.serve(settings, Arc::clone(&logger)));
        runtime.shutdown_background();
        Ok(outcome?)
    }

    async fn serve(self, settings: Settings, logger: Arc<Logger>) -> io::Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        // The file is followed anyway, and this signal would otherwise end the process.
        let _hang_up = signal(SignalKind::hangup())?;
        let listener = bind(settings.config.listen, false)?;
        let admin = bind(settings.config.admin_listen, false)?;
        tracing::info!(listen = %listener.local_addr()?, admin = %admin.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
        let server = Server::new(settings)?;
        let stop = CancellationToken::new();
        LIVENESS.spawn_finite("reload", self.follow_file(Arc::clone(&server), logger));
        let mut serving = tokio::spawn(Arc::clone(&server).serve(listener, admin, stop.clone()));
        tokio::select! {
            outcome = &mut serving => return outcome?,
            failure = LIVENESS.failure() => return Err(failure),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stop.cancel();
        _ = timeout(LAST_CALLS, serving).await;
        Ok(tokio::task::spawn_blocking(move || server.traces.iter().for_each(|traces| traces.stop())).await?)
    }

    /// Takes up changed quotas and certificates.
    async fn follow_file(self, server: Arc<Server>, logger: Arc<Logger>) {
        let running = server.settings.read().config.clone();
        let mut last = Ok(Vec::new());
        while self.config.is_some() {
            sleep(RELOAD_EVERY).await;
            let outcome = self.reload(&server, &running, &logger).map_err(|failure| failure.text);
            match &outcome {
                _ if outcome == last => {}
                Err(error) => tracing::error!(error, "reload failed; the earlier settings stay in force"),
                Ok(waiting) if waiting.is_empty() => {}
                Ok(waiting) => tracing::warn!(settings = waiting.join(", "), "some changes need a restart"),
            }
            last = outcome;
        }
    }

    /// Gives the settings that wait for a restart.
    fn reload(
        &self,
        server: &Server,
        running: &ServerConfig,
        logger: &Logger,
    ) -> Result<Vec<&'static str>, Failure> {
        let mut settings = self.load()?;
        // The file may name a loopback address by now, while the server still listens where it began.
        require_authentication(running.listen, &settings.config)?;
        let waiting = needs_restart(running, &settings.config);
        logger.set_level(settings.config.log.level);
        let mut current = server.settings.write();
        // Only a restart turns TLS off.
        settings.acceptor = settings.acceptor.or(current.acceptor.take());
        *current = settings;
        Ok(waiting)
    }
}
