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
    proxy::bind,
    tls::Acceptor,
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

impl QuotaServer {
    fn load(&self) -> Result<Settings, Failure> {
        let config = ServerConfig::load(self.config.as_deref())?;
        let store = config.fleet.as_ref().and_then(|fleet| fleet.store.as_ref());
        store.map_or(Ok(()), |store| store.check_files()).map_err(Failure::usage)?;
        Ok(Settings {
            acceptor: config.tls.as_ref().map(Acceptor::load).transpose().map_err(Failure::usage)?,
            config,
        })
    }

    pub fn run(self) -> Result<(), Failure> {
        let settings = self.load()?;
        if self.check {
            return Ok(());
        }
        let (_logger, runtime) = (prepare(settings.config.log), Runtime::new()?);
        let outcome = runtime.block_on(self.serve(settings));
        runtime.shutdown_background();
        Ok(outcome?)
    }

    async fn serve(self, settings: Settings) -> io::Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // The file is followed anyway, and this signal would otherwise end the process.
        let _hang_up = signal(SignalKind::hangup())?;
        let listener = bind(self.listen.unwrap_or(settings.config.listen), false)?;
        let admin = bind(self.admin.unwrap_or(settings.config.admin_listen), false)?;
        tracing::info!(listen = %listener.local_addr()?, admin = %admin.local_addr()?, version = env!("CARGO_PKG_VERSION"), "listening");
        let (server, stop) = (Server::new(settings)?, CancellationToken::new());
        tokio::spawn(self.follow_file(Arc::clone(&server)));
        let mut serving = tokio::spawn(Arc::clone(&server).serve(listener, admin, stop.clone()));
        tokio::select! {
            outcome = &mut serving => return outcome?,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stop.cancel();
        _ = timeout(LAST_CALLS, serving).await;
        Ok(tokio::task::spawn_blocking(move || server.traces.iter().for_each(|traces| traces.stop())).await?)
    }

    /// Takes up changed quotas and certificates.
    async fn follow_file(self, server: Arc<Server>) {
        let mut last_error = None;
        while self.config.is_some() {
            sleep(RELOAD_EVERY).await;
            let error = self.load().map(|mut settings| {
                let mut current = server.settings.write();
                // Only a restart turns TLS off.
                settings.acceptor = settings.acceptor.or(current.acceptor.take());
                *current = settings;
            });
            let error = error.err().map(|failure| failure.text);
            if error.is_some() && error != last_error {
                tracing::error!(error, "reload failed; the earlier settings stay in force");
            }
            last_error = error;
        }
    }
}
