//! The HTTP interface: `/live`, `/ready` and `/metrics`.

use std::{io, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use tokio::{net::TcpListener, sync::Mutex};

use crate::proxy::Proxy;

#[derive(Clone)]
struct Admin {
    proxy: Arc<Proxy>,
    /// Scrapes take turns, so that many of them cost no more memory and threads than one.
    scraping: Arc<Mutex<()>>,
}

pub async fn serve(listener: TcpListener, proxy: Arc<Proxy>) -> io::Result<()> {
    let routes = Router::new()
        .route("/live", get("live\n"))
        .route("/ready", get(ready))
        .route("/metrics", get(metrics))
        .with_state(Admin { proxy, scraping: Arc::default() });
    axum::serve(listener, routes).await
}

async fn ready(State(admin): State<Admin>) -> impl IntoResponse {
    if admin.proxy.context.ring.lock().is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "no node accepts connections\n")
    }
}

async fn metrics(State(Admin { proxy, scraping }): State<Admin>) -> Result<impl IntoResponse, StatusCode> {
    let turn = scraping.lock_owned().await;
    let render = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        proxy.telemetry.render(&proxy.context)
    });
    let text = render.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
