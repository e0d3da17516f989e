//! `run`: serves until SIGTERM or SIGINT.

use std::io;

use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};

use crate::{
    admin,
    config::Config,
    proxy::{Proxy, bind},
    telemetry::logs,
};

/// How many tasks run between two looks at the sockets. A task's round can take 100 µs, so the runtime's
/// usual 61 would let a flood keep a quiet connection waiting for milliseconds.
const EVENT_INTERVAL: u32 = 16;

pub(super) fn run(config: &Config) -> io::Result<()> {
    let _log = logs::start(config.log);
    // Each client takes two descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let threads = config.threads.get();
    let mut builder = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(threads).event_interval(EVENT_INTERVAL).enable_all().build()?;
    let outcome = runtime.block_on(serve(config));
    // A name that is being resolved must not delay the exit.
    runtime.shutdown_background();
    outcome
}

async fn serve(config: &Config) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let admin = bind(config.admin_listen)?;
    let proxy = Proxy::start(config)?;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(listen = %proxy.listen, admin = %admin.local_addr()?, version, "listening");
    tokio::select! {
        outcome = admin::serve(admin, proxy) => outcome?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    Ok(())
}
