//! `run`: serves until a signal says to stop.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, mpsc},
    thread,
};

use clap::Args;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::{Failure, Settings};
use crate::{
    admin,
    config::{Config, Secrets},
    proxy::{
        Proxy, bind,
        reload::{Prompt, Reloader},
    },
    telemetry::logs::Logger,
};

/// How many tasks run between two looks at the sockets. A task's round can take 100 µs, so the runtime's
/// usual 61 would let a flood keep a quiet connection waiting for milliseconds.
const EVENT_INTERVAL: u32 = 16;

#[derive(Debug, Args)]
pub(super) struct Run {
    #[command(flatten)]
    settings: Settings,
    /// Share the ports with a running proxy, which SIGUSR2 then tells to hand over
    #[arg(long)]
    take_over: bool,
}

impl Run {
    pub fn run(self) -> Result<(), Failure> {
        let file = self.settings.config.clone();
        let (config, secrets) = self.settings.load()?;
        let (logger, runtime) = prepare(&config)?;
        let outcome = runtime.block_on(serve(config, secrets, file, self.take_over, Arc::clone(&logger)));
        // A name that is being resolved must not delay the exit.
        runtime.shutdown_background();
        Ok(outcome?)
    }
}

/// Sets up what a server needs.
pub(super) fn prepare(config: &Config) -> io::Result<(Arc<Logger>, Runtime)> {
    let logger = Logger::start(config.log);
    // Each client takes two descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let threads = config.threads.get();
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    Ok((logger.into(), builder.worker_threads(threads).event_interval(EVENT_INTERVAL).enable_all().build()?))
}

async fn serve(
    config: Config,
    secrets: Secrets,
    file: Option<PathBuf>,
    take_over: bool,
    logger: Arc<Logger>,
) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (mut hand_over, mut hang_up) = (signal(SignalKind::user_defined2())?, signal(SignalKind::hangup())?);
    let admin = bind(config.admin_listen, take_over)?;
    let proxy = Proxy::start(&config, secrets, take_over)?;

    let (prompts, prompted) = mpsc::sync_channel(4);
    let reloader = Reloader::new(Arc::clone(&proxy), logger, file, config);
    let reloader = thread::Builder::new().name("reload".into()).spawn(move || reloader.run(&prompted))?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(listen = %proxy.listen, admin = %admin.local_addr()?, version, "listening");
    let stop_admin = CancellationToken::new();
    tokio::spawn(admin::serve(admin, Arc::clone(&proxy), stop_admin.clone()));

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
        _ = interrupt.recv() => {}
    }
    let last_words = move || {
        proxy.telemetry.collect(&proxy.context, proxy.now());
        proxy.telemetry.traces.iter().for_each(|traces| traces.stop());
        // It shares the log, which is written out when its last holder ends.
        _ = reloader.join();
    };
    tokio::task::spawn_blocking(last_words).await?;
    tracing::info!("stopped");
    Ok(())
}
