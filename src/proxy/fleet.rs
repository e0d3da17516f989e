//! Joins a proxy to its fleet and to etcd, on a thread that serves no request.

use std::{
    io,
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};

use super::{
    Proxy,
    reload::{Offer, Prompt},
};
use crate::{
    config::Config,
    fleet::{
        etcd::{self, Cache, Client, Version, WatchEvent},
        member::Member,
        spool,
    },
    liveness::LIVENESS,
};

/// How long a start waits for etcd before it takes the cached policy.
const FIRST_LOOK: Duration = Duration::from_secs(2);

/// It has no runtime if the settings have neither `[fleet]` nor `[etcd]`.
pub(crate) struct Outreach(Option<Runtime>);

fn offer(version: Version, cache: &Cache) -> Offer {
    let (policy, number, cache) = (version.to_published(), version.version, cache.clone());
    let keep = move || {
        if let Err(error) = cache.write(&version) {
            tracing::error!(%error, path = %cache.path.display(), "the policy cannot be cached");
        }
    };
    Offer { version: number, policy, keep: Arc::new(keep) }
}

impl Outreach {
    pub(crate) fn new(config: &Config) -> io::Result<Self> {
        let build =
            || Builder::new_multi_thread().worker_threads(1).thread_name("fleet").enable_all().build();
        (config.fleet.is_some() || config.etcd.is_some()).then(build).transpose().map(Self)
    }

    /// The published policy to start with: etcd's or else the cached one, whichever fits the file first.
    pub(crate) fn first_policy(&self, file: &Path, config: &Config) -> Option<(Offer, Config)> {
        let (runtime, settings) = self.0.as_ref().zip(config.etcd.as_ref())?;
        let cache = Cache::new(config, settings);
        let look =
            async { timeout(FIRST_LOOK, async { Client::connect(settings).await?.current().await }).await };
        let live = runtime.block_on(look).unwrap_or_else(|_| Err("etcd does not answer".into()));
        [("etcd", live), ("the cache", cache.read())].into_iter().find_map(|(from, version)| {
            let version =
                version.inspect_err(|error| tracing::warn!(error, "no policy from {from}")).ok()??;
            let config = Config::load_with(file, Some(&version.to_published()));
            let config = config
                .inspect_err(|error| tracing::error!(%error, "the policy from {from} is not valid"))
                .ok()?;
            tracing::info!(version = version.version, from, "starting with a published policy");
            Some((offer(version, &cache), config))
        })
    }

    pub(crate) fn join(&self, proxy: &Proxy, config: &Config, prompts: mpsc::SyncSender<Prompt>) {
        let Some(runtime) = &self.0 else { return };
        let _inside = runtime.enter();
        LIVENESS.spawn("fleet", LIVENESS.watch_event_loop("the fleet's thread"));
        if let Some(fleet) = &config.fleet {
            let (context, traces, folder) =
                (Arc::clone(&proxy.context), proxy.telemetry.traces.clone(), spool::folder(config, fleet));
            let limits = Arc::clone(&proxy.limits);
            proxy.fleet.get_or_init(|| {
                Member::start(fleet.clone(), &folder, proxy.listen, context, limits, traces, proxy.started)
            });
        }
        if let Some(settings) = config.etcd.clone() {
            let cache = Cache::new(config, &settings);
            LIVENESS.spawn(
                "etcd",
                etcd::follow(settings, move |event| {
                    let prompt = match event {
                        WatchEvent::Policy(version) => Prompt::Published(
                            version.map(|version| version.map(|version| offer(version, &cache))),
                        ),
                        WatchEvent::Unreachable(problem) => Prompt::Unreachable(problem),
                    };
                    // This fails only once the proxy is ending.
                    _ = tokio::task::block_in_place(|| prompts.send(prompt));
                }),
            );
        }
    }

    /// Blocks until the last use is reported or spooled.
    pub(crate) fn leave(self, proxy: &Proxy) {
        let Some(runtime) = self.0 else { return };
        proxy.fleet.get().into_iter().for_each(|member| runtime.block_on(Arc::clone(member).leave()));
        runtime.shutdown_background();
    }
}
