//! What the admin addresses of a proxy and of a quota server share.

mod listener;

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
};
use tokio::time::Instant;

pub(crate) use self::listener::{BoundedListener, Peer};
use crate::liveness::LIVENESS;

pub(crate) async fn live() -> Result<&'static str, (StatusCode, String)> {
    LIVENESS.check(Instant::now()).map(|()| "live\n").map_err(|cause| {
        tracing::error!(cause, "/live fails");
        (StatusCode::SERVICE_UNAVAILABLE, cause + "\n")
    })
}

/// The answer with metrics in Prometheus's text format.
pub(crate) fn metrics(text: String) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
