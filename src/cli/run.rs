//! `run`: serves until a signal says to stop.

use std::{
    io,
    sync::{Arc, mpsc},
    time::Duration,
};

use clap::Args;
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{Failure, Settings};
use crate::{
    admin,
    config::Log,
    liveness::LIVENESS,
    proxy::{
        Proxy, bind,
        reload::{Prompt, Reloader},
        runtime,
    },
    telemetry::logs::Logger,
};

/// A disk that hangs must not keep the process from ending.
const LAST_REPORTS: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub(super) struct Run {
    #[command(flatten)]
    settings: Settings,
    /// Share the ports with a running proxy, which SIGUSR2 then tells to hand over
    #[arg(long)]
    take_over: bool,
}

impl Run {
    pub(super) fn run(self) -> Result<(), Failure> {
        let file = self.settings.config.clone();
        let (config, secrets) = self.settings.load()?;
        let logger = prepare(config.log);
        let runtime = runtime()?;
        #[cfg(feature = "fleet")]
        let outreach = crate::proxy::fleet::Outreach::new(&config)?;
        #[cfg(feature = "fleet")]
        let first = file.as_ref().and_then(|file| outreach.first_policy(file, &config));
        #[cfg(not(feature = "fleet"))]
        let first = None;
        let (published, config) = first.map_or((None, config), |(offer, config)| (Some(offer), config));

        let inside = runtime.enter();
        let signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::user_defined2())?,
            signal(SignalKind::hangup())?,
        ];
        let admin = bind(config.admin_listen, self.take_over)?;
        let proxy = Proxy::start(&config, secrets, self.take_over)?;
        drop(inside);
        let (prompts, prompted) = mpsc::sync_channel(4);
        #[cfg(feature = "fleet")]
        outreach.join(&proxy, &config, prompts.clone());
        let reloader = Reloader::new(Arc::clone(&proxy), Arc::clone(&logger), file, config, published);
        let reloader = LIVENESS.spawn_thread("reload".into(), "reload", move || reloader.run(&prompted))?;

        let outcome = runtime.block_on(serve(&proxy, admin, signals, &prompts));
        #[cfg(feature = "fleet")]
        outreach.leave(&proxy);
        let last_reports = runtime.spawn_blocking(move || proxy.stop_telemetry());
        _ = runtime.block_on(async { timeout(LAST_REPORTS, last_reports).await });
        // The reloader holds the logger, which flushes only when its last holder has dropped it.
        _ = prompts.send(Prompt::Stop).map(|()| reloader.join());
        tracing::info!("stopped");
        // A name that is being resolved must not delay the exit.
        runtime.shutdown_background();
        Ok(outcome?)
    }
}

/// Starts the log, and raises the limit on open files.
pub(super) fn prepare(log: Log) -> Arc<Logger> {
    let logger = Logger::start(log);
    // Each client takes two descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    logger.into()
}

async fn serve(
    proxy: &Arc<Proxy>,
    admin: TcpListener,
    [mut terminate, mut interrupt, mut hand_over, mut hang_up]: [Signal; 4],
    prompts: &mpsc::SyncSender<Prompt>,
) -> io::Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(listen = %proxy.listen, admin = %admin.local_addr()?, version, "listening");
    let stop_admin = CancellationToken::new();
    LIVENESS.spawn_finite("admin", admin::serve(admin, Arc::clone(proxy), stop_admin.clone()));

    let stop_gently = async {
        let notice = async {
            terminate.recv().await;
            tracing::info!("stopping");
            proxy.give_notice().await;
        };
        tokio::select! {
            () = notice => {}
            _ = hand_over.recv() => {
                tracing::info!("handing over");
                stop_admin.cancel();
            }
        }
        proxy.drain().await;
    };
    let reload = async move {
        while hang_up.recv().await.is_some() {
            // If it is full, a reload is on its way.
            _ = prompts.try_send(Prompt::Signal);
        }
    };
    tokio::select! {
        () = stop_gently => {}
        () = reload => {}
        failure = LIVENESS.failure() => return Err(failure),
        _ = interrupt.recv() => {}
    }
    Ok(())
}
