//! The quota server: the store behind gRPC, for proxies and for callers that speak Envoy's protocol.

mod envoy;
mod quotas;

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use futures_util::{Stream, StreamExt, stream};
use opentelemetry::trace::SpanKind;
use parking_lot::{Mutex, RwLock};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::sync::CancellationToken;
use tonic::{Status, metadata::MetadataMap, transport::Server as Grpc};
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{
    store::Store,
    wire::{self, envoy::rate_limit_service_server as rls, quota::quotas_server},
};
use crate::{
    config::{fleet, quota_server::ServerConfig},
    http::{self, BoundedListener},
    liveness::LIVENESS,
    session::samples::TraceParent,
    telemetry::{Page, traces::Traces},
    tls::Acceptor,
};

/// Under the time that a proxy waits, so that one slow shard does not fail a whole batch.
const STORE_TIMEOUT: Duration = Duration::from_millis(600);

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HANDSHAKES: usize = 1024;
const MAX_CALLS_ON_A_CONNECTION: u32 = 256;
const PING_EVERY: Duration = Duration::from_secs(30);

/// How often the store is checked.
const HEALTH_EVERY: Duration = Duration::from_secs(1);

/// What can change without a restart.
#[derive(Debug)]
pub struct Settings {
    pub config: ServerConfig,
    pub acceptor: Option<Acceptor>,
    pub admin_acceptor: Option<Acceptor>,
}

#[derive(Debug)]
pub struct Server {
    pub settings: RwLock<Settings>,
    store: Store,
    pub traces: Option<Traces>,
    /// Why the store does not answer.
    store_error: Mutex<Option<String>>,
    /// How many calls there have been and how long they took, by method and outcome.
    calls: Mutex<BTreeMap<[&'static str; 2], (u64, Duration)>>,
}

impl Server {
    /// It needs a runtime.
    pub fn new(settings: Settings) -> io::Result<Arc<Self>> {
        let config = &settings.config;
        Ok(Arc::new(Self {
            store: Store::open(config.store(), STORE_TIMEOUT),
            traces: config.traces.as_ref().map(Traces::start).transpose()?,
            settings: RwLock::new(settings),
            store_error: Mutex::new(Some("it has not been reached yet".into())),
            calls: Mutex::default(),
        }))
    }

    /// Serves until `stop` is cancelled and the calls under way have ended.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        admin: TcpListener,
        stop: CancellationToken,
    ) -> io::Result<()> {
        let (health, health_service) = tonic_health::server::health_reporter();
        LIVENESS.spawn("store check", Arc::clone(&self).watch_store(health));
        let server = Arc::clone(&self);
        let admin = BoundedListener::new(admin, move || {
            Some(Arc::clone(&server.settings.read().admin_acceptor.as_ref()?.config))
        });
        let routes = Router::new()
            .route("/live", get(http::live))
            .route("/ready", get(ready))
            .route("/metrics", get(metrics));
        LIVENESS.spawn("admin", axum::serve(admin, routes.with_state(Arc::clone(&self))).into_future());

        let reflection = || {
            let builder = tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(wire::SERVED);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let router = Grpc::builder()
            .max_concurrent_streams(MAX_CALLS_ON_A_CONNECTION)
            .http2_keepalive_interval(Some(PING_EVERY))
            .add_service(health_service)
            .add_service(reflection().build_v1().map_err(io::Error::other)?)
            .add_service(reflection().build_v1alpha().map_err(io::Error::other)?)
            .add_service(quotas_server::QuotasServer::from_arc(Arc::clone(&self)))
            .add_service(rls::RateLimitServiceServer::from_arc(Arc::clone(&self)));
        let outcome = if self.settings.read().acceptor.is_some() {
            let handshakes = sockets(listener).map(move |socket| Arc::clone(&self).secure(socket));
            let secured = handshakes.buffer_unordered(MAX_HANDSHAKES).flat_map(stream::iter);
            router.serve_with_incoming_shutdown(secured.map(io::Result::Ok), stop.cancelled()).await
        } else {
            router.serve_with_incoming_shutdown(sockets(listener).map(io::Result::Ok), stop.cancelled()).await
        };
        outcome.map_err(io::Error::other)
    }

    async fn secure(self: Arc<Self>, socket: TcpStream) -> Option<TlsStream<TcpStream>> {
        let mut config = (*self.settings.read().acceptor.as_ref()?.config).clone();
        config.alpn_protocols = vec![b"h2".into()];
        let peer = socket.peer_addr().ok()?;
        let handshake = TlsAcceptor::from(Arc::new(config)).accept(socket);
        let outcome = timeout(HANDSHAKE_TIMEOUT, handshake).await.unwrap_or_else(|late| Err(late.into()));
        self.record_call("handshake", if outcome.is_ok() { "ok" } else { "failed" }, Duration::ZERO);
        outcome.inspect_err(|error| tracing::debug!(%peer, %error, "the TLS handshake failed")).ok()
    }

    async fn watch_store(self: Arc<Self>, health: HealthReporter) {
        loop {
            let store_error = self.store.limits("default", None).await.err();
            if std::mem::replace(&mut *self.store_error.lock(), store_error.clone()) != store_error {
                tracing::info!(
                    error = store_error,
                    "the store {}",
                    if store_error.is_some() { "is unreachable" } else { "answers" }
                );
            }
            let status =
                if store_error.is_some() { ServingStatus::NotServing } else { ServingStatus::Serving };
            for service in ["", quotas_server::SERVICE_NAME, rls::SERVICE_NAME] {
                health.set_service_status(service, status).await;
            }
            sleep(HEALTH_EVERY).await;
        }
    }

    fn record_call(&self, method: &'static str, outcome: &'static str, took: Duration) {
        let mut calls = self.calls.lock();
        let (count, time) = calls.entry([method, outcome]).or_default();
        *count += 1;
        *time += took;
    }

    /// Counts and traces one call. `work` gives its outcome's label with its answer.
    async fn handle<T>(
        &self,
        method: &'static str,
        metadata: &MetadataMap,
        fleet: &str,
        work: impl Future<Output = Result<(&'static str, T), Status>>,
    ) -> Result<tonic::Response<T>, Status> {
        let parent = metadata.get(TraceParent::KEY).and_then(|value| TraceParent::parse(value.as_bytes()));
        let began = Instant::now();
        let _span = self.traces.as_ref().and_then(|traces| traces.begin(method, SpanKind::Server, parent));
        let outcome = match fleet::name(fleet) {
            Ok(_) => work.await,
            Err(_) => Err(Status::invalid_argument("no fleet can have this name")),
        };
        self.record_call(method, outcome.as_ref().map_or("failed", |(label, _)| label), began.elapsed());
        outcome.map(|(_, answer)| tonic::Response::new(answer))
    }
}

fn sockets(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    stream::unfold(listener, async |mut listener| {
        let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
        // This fails only for a socket that has closed, which its first read shows.
        _ = socket.set_nodelay(true);
        Some((socket, listener))
    })
}

async fn ready(State(server): State<Arc<Server>>) -> Result<&'static str, (StatusCode, &'static str)> {
    let is_ready = server.store_error.lock().is_none();
    is_ready.then_some("ready\n").ok_or((StatusCode::SERVICE_UNAVAILABLE, "the store does not answer\n"))
}

async fn metrics(State(server): State<Arc<Server>>) -> impl axum::response::IntoResponse {
    let mut page = Page::new();
    for ([method, outcome], (count, time)) in server.calls.lock().iter() {
        let labels = [("method", *method), ("outcome", outcome)];
        page.counter("quota_server_calls_total", "Calls that have ended.", &labels, *count);
        let help = "The time that they took.";
        page.counter("quota_server_call_seconds_total", help, &labels, time.as_secs_f64());
    }
    page.gauge(
        "fleet_store_up",
        "0 while the store does not answer.",
        &[],
        server.store_error.lock().is_none(),
    );
    http::metrics(page.render())
}
