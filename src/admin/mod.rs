//! The HTTP interface.

mod guard;
mod limits;

use std::{io, sync::Arc};

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, Query, State},
    http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE},
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use serde::Deserialize;
use tokio::{net::TcpListener, sync::Mutex};
use tokio_util::sync::CancellationToken;

use crate::{
    history,
    http::{self, BoundedListener, Peer},
    proxy::Proxy,
    telemetry::{
        rankings::{Disclosure, Rankings},
        status::Status,
    },
};

/// A header of every answer. It tells a proxy that is reached at two addresses from two proxies.
pub(crate) const INSTANCE: &str = "cql-throttle-instance";

const MAX_BODY: usize = 16 * 1024;

type HttpError = (StatusCode, String);

#[derive(Clone)]
struct Admin {
    proxy: Arc<Proxy>,
    is_loopback: bool,
    /// Reports take turns, so that many of them cost no more memory and threads than one.
    reporting: Arc<Mutex<()>>,
    /// The same for the history, so that a slow disk holds up no scrape.
    reading_history: Arc<Mutex<()>>,
}

impl Admin {
    fn authorize(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        guard::check(headers, self.proxy.secrets().token.as_ref(), self.is_loopback)
    }

    async fn report<T: Send + 'static>(
        &self,
        make: impl FnOnce(&Proxy) -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        self.work(&self.reporting, make).await
    }

    /// Works away from the threads that serve requests.
    async fn work<T: Send + 'static>(
        &self,
        turns: &Arc<Mutex<()>>,
        make: impl FnOnce(&Proxy) -> T + Send + 'static,
    ) -> Result<T, HttpError> {
        let proxy = Arc::clone(&self.proxy);
        let turn = Arc::clone(turns).lock_owned().await;
        let report = tokio::task::spawn_blocking(move || (make(&proxy), turn).0);
        report.await.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}

/// Serves until `stop` is cancelled.
pub(crate) async fn serve(
    listener: TcpListener,
    proxy: Arc<Proxy>,
    stop: CancellationToken,
) -> io::Result<()> {
    let is_loopback = listener.local_addr()?.ip().is_loopback();
    let instance = HeaderValue::from(fastrand::u64(..));
    let owner = Arc::clone(&proxy);
    let listener = BoundedListener::new(listener, move || {
        Some(Arc::clone(&owner.secrets().admin_acceptor.as_ref()?.config))
    });
    let routes = Router::new()
        .route("/live", get(http::live))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .route("/top", get(top))
        .route("/history", get(history))
        .route("/limits", get(limits::list).post(limits::add))
        .route("/limits/{id}", delete(limits::remove))
        .route("/unseen", post(limits::unseen))
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(map_response(move |mut response: Response| {
            response.headers_mut().insert(INSTANCE, instance.clone());
            async { response }
        }))
        .with_state(Admin { proxy, is_loopback, reporting: Arc::default(), reading_history: Arc::default() });
    let service = routes.into_make_service_with_connect_info::<Peer>();
    axum::serve(listener, service).with_graceful_shutdown(stop.cancelled_owned()).await
}

async fn ready(State(admin): State<Admin>) -> Result<&'static str, HttpError> {
    admin
        .proxy
        .readiness()
        .map(|()| "ready\n")
        .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")))
}

async fn metrics(State(admin): State<Admin>) -> Result<impl IntoResponse, HttpError> {
    admin.report(Proxy::metrics).await.map(http::metrics)
}

async fn status(State(admin): State<Admin>, headers: HeaderMap) -> Result<Json<Status>, HttpError> {
    let mut status = admin.report(Proxy::status).await?;
    if admin.authorize(&headers).is_err() {
        limits::redact(&mut status.limits);
    }
    Ok(Json(status))
}

async fn history(
    State(admin): State<Admin>,
    Query(query): Query<history::Query>,
) -> Result<impl IntoResponse, HttpError> {
    // A long report takes long to write out, too.
    let json = move |proxy: &Proxy| Ok(serde_json::to_vec(&proxy.history.report(query)?)?);
    let report: io::Result<_> = admin.work(&admin.reading_history, json).await?;
    let report =
        report.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("the history: {error}\n")))?;
    Ok(([(CONTENT_TYPE, "application/json")], report))
}

#[derive(Deserialize)]
struct TopQuery {
    #[serde(default)]
    keys: bool,
}

async fn top(
    State(admin): State<Admin>,
    Query(query): Query<TopQuery>,
    headers: HeaderMap,
) -> Result<Json<Rankings>, HttpError> {
    let disclosure = match (admin.authorize(&headers), query.keys) {
        (trust, true) => trust.map(|()| Disclosure::Keys)?,
        (Ok(()), false) => Disclosure::Ids,
        (Err(_), false) => Disclosure::Nothing,
    };
    admin.report(move |proxy| proxy.rankings(disclosure)).await.map(Json)
}
